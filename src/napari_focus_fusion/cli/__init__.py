"""The `focus-fusion` command: arguments in, calls of io and core out."""

from .process import main

__all__ = ["main"]
