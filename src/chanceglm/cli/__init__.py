"""The `chanceglm` command. A command imports the library only when it runs, so that `--help` is quick."""

from chanceglm.cli.app import main

__all__ = ["main"]
