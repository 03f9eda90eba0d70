"""From a declared objective and constraints to a Program, with the way back."""

from chanceglm.compiler.compile import Compiler, compile_problem
from chanceglm.compiler.compiled import Compiled, Declared

__all__ = ["Compiled", "Compiler", "Declared", "compile_problem"]
