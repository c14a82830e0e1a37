"""Warnings on their way to the user: issued at once, or gathered as data."""

import inspect
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from .errors import FusionWarning

_PACKAGE = __name__.partition(".")[0]
_gathered: ContextVar[list[FusionWarning] | None] = ContextVar("gathered", default=None)


def distinct(found: Iterable[FusionWarning]) -> tuple[FusionWarning, ...]:
    """Each message once, in order."""
    return tuple({str(warning): warning for warning in found}.values())


def warn(*found: FusionWarning) -> None:
    """Issue each distinct warning, unless this thread is gathering them."""
    if (gathered := _gathered.get()) is not None:
        gathered[:] = distinct([*gathered, *found])
        return
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith(_PACKAGE):
        level, frame = level + 1, frame.f_back  # Up to the user's own line.
    for warning in distinct(found):
        warnings.warn(warning, stacklevel=level)


@contextmanager
def gathered_warnings() -> Iterator[list[FusionWarning]]:
    """Hold back what `warn` is given in this block. Other threads are not affected."""
    gathered: list[FusionWarning] = []
    token = _gathered.set(gathered)
    try:
        yield gathered
    finally:
        _gathered.reset(token)


def mute_thread() -> None:
    """Issue no warning from this worker, whose caller gets them as data."""
    _gathered.set([])
