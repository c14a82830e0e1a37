"""What the command says on standard error: notes, warnings and progress."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from ..core.base.errors import FusionWarning, Problem, Setting
from ..core.base.options import declared
from ..core.base.run import Progress


def as_flag(setting: Setting) -> str:
    """A setting as it is typed on the command line."""
    from ..core.settings import METHODS
    from ..io.settings import flag_of, quoted

    name, value = setting
    if any(name in declared(type(method)) for method in METHODS.values()):
        return name if value is ... else f"-p {name}={value}"
    if value is ... or isinstance(value, bool):
        return flag_of(f"no_{name}" if value is False else name)
    return f"{flag_of(name)} {quoted(str(value))}"


def say(heading: str, problem: BaseException | None = None) -> None:
    """Print a line on standard error, with any advice in the command line's own terms."""
    text = problem.worded(as_flag) if isinstance(problem, Problem) else str(problem or "")
    print(heading + text, file=sys.stderr)


@contextmanager
def plain_warnings() -> Iterator[None]:
    """Show each warning once, as a plain line."""
    shown = set()

    def show(message: Any, *_: Any, **__: Any) -> None:
        if str(message) not in shown:
            shown.add(str(message))
            say("Warning: ", message)

    with warnings.catch_warnings(action="always", category=FusionWarning):
        warnings.showwarning = show
        yield


@contextmanager
def _compiling_announced() -> Iterator[None]:
    from ..core.base.jit import LISTENERS

    @cache
    def announce() -> None:
        say("Compiling for this computer. This happens once; later runs start faster.")

    LISTENERS.append(announce)
    try:
        yield
    finally:
        LISTENERS.remove(announce)


@contextmanager
def working(label: str) -> Iterator[Progress | None]:
    """Long work: a progress bar if there is a terminal, and a note if kernels must compile."""
    with _compiling_announced():
        if not sys.stderr.isatty():
            yield None
            return
        from rich import progress
        from rich.console import Console

        columns = (
            progress.TextColumn(label, markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeRemainingColumn(),
        )
        console = Console(stderr=True, soft_wrap=True)
        with progress.Progress(
            *columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty()
        ) as bar:
            task = bar.add_task(label, total=None)
            yield lambda done, total: bar.update(task, completed=done, total=total)
