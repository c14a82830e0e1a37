"""A look at files in the background, whenever the fields that name them have changed."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from magicgui.widgets import LineEdit

from ...core.base.errors import FusionError, gathered_warnings
from ...core.base.run import Progress
from ..kit.panel import Panel
from ..kit.tasks import Task, Work


class Lookup:
    """Calls `prepare` for some work, if there is any, and `show` with its outcome.

    The outcome is None without work, and a `FusionError` is an outcome too: nobody has pressed a
    button, so nothing is worth a notification. The panel's own task is left alone.
    """

    def __init__(
        self,
        panel: Panel,
        fields: Iterable[Any],
        prepare: Callable[[], Work | None],
        show: Callable[[Any], object],
    ) -> None:
        self._panel, self._prepare, self._show = panel, prepare, show
        self._fields = list(fields)
        self._task: Task | None = None
        self._seen = [field.value for field in self._fields]
        for field in self._fields:
            field.changed.connect(self._on_change)
            if isinstance(field, LineEdit):
                field.native.editingFinished.connect(self.refresh)

    def refresh(self) -> None:
        """Look again, unless the fields hold what they held last time."""
        values = [field.value for field in self._fields]
        if values == self._seen or self._panel.busy:
            return
        self._seen = values
        self.cancel()
        try:
            work = self._prepare()
        except FusionError as error:
            self._show(error)
            return
        self._show(None)
        if work is not None:
            self._task = Task(partial(_quietly, work), self._show, owner=self._panel.native)

    def cancel(self) -> None:
        """Stop looking."""
        if self._task is not None:
            self._task.cancel()

    def _on_change(self) -> None:
        # A path that is half typed may be the root of the disk.
        texts = [field.native for field in self._fields if isinstance(field, LineEdit)]
        if not any(text.hasFocus() and text.isModified() for text in texts):
            self.refresh()


def _quietly(work: Work, progress: Progress) -> Any:
    with gathered_warnings():
        try:
            return work(progress)
        except FusionError as error:
            return error
