"""The `focus-fusion` command: arguments in, calls of io and core out."""

from .process import main, program

__all__ = ["main", "program"]
