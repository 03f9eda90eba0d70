"""The papers' problems, declared in the language."""
