"""Long work off the main thread, with progress, cancelling and plain notifications."""

import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, ClassVar

from napari.utils.notifications import notification_manager, show_error, show_warning
from qtpy.compat import isalive
from qtpy.QtCore import QObject, QTimer

from ..core.base.errors import FusionError, FusionWarning, Problem, Setting, gathered_warnings
from ..core.base.options import declared
from ..core.base.run import Progress
from ..core.settings import FusionSettings
from .specimen.following import Scheduler

Work = Callable[[Progress], Any]

_POLL_MILLISECONDS = 10
_NO_MEMORY = "There is not enough memory for this. Try a region or one time point."


def worded(problem: BaseException) -> str:
    """A message that names controls where Python's would name keywords."""
    return problem.worded(_as_control) if isinstance(problem, Problem) else str(problem)


def _as_control(setting: Setting) -> str:
    name, value = setting
    option = declared(FusionSettings).get(name)
    label = option.label if option else name.replace("_", " ").capitalize()
    if isinstance(value, bool):
        return f"“{label}” {'ticked' if value else 'unticked'}"
    return label if value is ... else f"{label} “{value}”"


class _Cancelled(BaseException):
    """Unwinds cancelled work, also through code that survives any `Exception`."""


@contextmanager
def notifying(origin: Any = None) -> Iterator[None]:
    """Show an error as a notification. Only a fault of the program keeps its traceback.

    A notification shows just its first words, so the panel around `origin` gets the error too.
    """
    try:
        yield
    except (FusionError, OSError, MemoryError) as error:
        text = _NO_MEMORY if isinstance(error, MemoryError) else worded(error)
        show_error(text)
        tell_panel(origin, text)
    except Exception as error:
        notification_manager.receive_error(type(error), error, error.__traceback__)


def tell_panel(origin: Any, error: str) -> None:
    """Put an error in the panel that holds a Qt object, or take the last one away with ""."""
    while origin is not None and isalive(origin):
        if hasattr(origin, "complain"):
            origin.complain(error)
        origin = origin.parent()


class Task:
    """Run ``work(progress)`` on a thread, and call back on the main thread.

    `done` gets the outcome, unless the work failed or was cancelled. `watch` is called with the
    task many times a second, and a last time when `active` has turned False. The task is
    cancelled when Qt deletes its `owner`. `warnings` lists those that the work gave.
    If `done` is a generator, the window draws and answers at each of its yields.

    napari's own workers can only be stopped between the yields of a generator, and they hang
    on a RuntimeError. Polling also means that the thread never touches a Qt object, which
    may be gone by the time that it ends.
    """

    running: ClassVar[set["Task"]] = set()
    """The tasks whose threads or last steps have not ended, cancelled ones included."""

    def __init__(
        self,
        work: Work,
        done: Callable[[Any], object],
        watch: Callable[["Task"], object] = lambda _: None,
        *,
        owner: QObject | None = None,
    ) -> None:
        self._owner = owner
        self.active = True
        self.fraction = 0.0
        self.warnings: list[FusionWarning] = []
        self._done, self._watch = done, watch
        self._outcome: Any = None
        self._error: Exception | None = None
        Task.running.add(self)
        self._thread = threading.Thread(target=self._run, args=(work,), name="focus-fusion-task")
        self._thread.start()
        QTimer.singleShot(_POLL_MILLISECONDS, self._poll)

    def cancel(self) -> None:
        """Drop the outcome and all callbacks. The work stops at its next report of progress."""
        self.active = False

    def _run(self, work: Work) -> None:
        try:
            with gathered_warnings() as self.warnings:
                self._outcome = work(self._report)
        except _Cancelled:
            pass
        except Exception as error:
            self._error = error

    def _report(self, done: int, total: int) -> None:
        if not self.active or not threading.main_thread().is_alive():
            raise _Cancelled
        self.fraction = done / max(total, 1)

    def _poll(self) -> None:
        ended = not self._thread.is_alive()
        if self._owner is not None and not isalive(self._owner):
            self.cancel()
        if not ended:
            QTimer.singleShot(_POLL_MILLISECONDS, self._poll)
            if self.active:
                self._watch(self)
            return
        steps = None
        if self.active:
            self.active = False
            for warning in self.warnings:
                show_warning(worded(warning))
            with notifying(self._owner):
                self._watch(self)
                if self._error is not None:
                    raise self._error
                steps = self._done(self._outcome)
        self._outcome = self._error = None
        del self._done, self._watch  # They may hold a specimen, and a panel keeps its last task.
        self._step(steps)

    def _step(self, steps: object) -> None:
        if isinstance(steps, Generator) and (self._owner is None or isalive(self._owner)):
            with notifying(self._owner):
                for _ in steps:
                    QTimer.singleShot(_POLL_MILLISECONDS, partial(self._step, steps))
                    return
        Task.running.discard(self)


class Background(Scheduler):
    """The scheduler of a viewer that has a window."""

    def start(
        self,
        work: Work,
        done: Callable[[Any], object],
        watch: Callable[[Any], object] = lambda _: None,
    ) -> Task:
        """Do the work on a thread."""
        return Task(work, done, watch)

    def later(self, call: Callable[[], object], seconds: float = 0) -> None:
        """Call from Qt's event loop."""

        def guarded() -> None:
            with notifying():
                call()

        QTimer.singleShot(round(1000 * seconds), guarded)
