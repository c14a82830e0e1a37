"""Moved to `errors.py`."""

from .errors import distinct, gathered_warnings, mute_thread, warn

__all__ = ["distinct", "gathered_warnings", "mute_thread", "warn"]
