"""What all widgets share: a scrolling body, a progress bar with Cancel, and dialogs."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from magicgui.widgets import Container, ProgressBar, Widget
from napari.utils.history import get_open_history, update_open_history
from napari.utils.theme import get_theme
from qtpy.compat import isalive
from qtpy.QtCore import Qt, QTimer
from qtpy.QtWidgets import (
    QDockWidget,
    QFileDialog,
    QFrame,
    QMessageBox,
    QScrollArea,
)

from ...core.base import jit
from ...core.base.errors import FusionError
from .canvas import guard_removals
from .controls import button, column, note, row
from .docking import join_tabs
from .tasks import Task, Work
from .wording import worded

_BAR_STEPS = 1000
_LAYOUT_MILLISECONDS = 50


def unwrapped(item: Any) -> Any:
    """The viewer or layer behind the proxy that napari hands to plugins, for identity tests."""
    return getattr(item, "__wrapped__", item)


def _remembered(name: str) -> Path | None:
    """A dialog's answer. The next dialog for opening, on any day, starts in its folder."""
    if name:
        update_open_history(name)
    return Path(name) if name else None


class Panel(Container[Widget]):
    """A dock widget that runs one task at a time. Subclasses override `follow_layers`."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(labels=False)
        self.viewer = unwrapped(napari_viewer)
        guard_removals(self.viewer)
        self.status = note()
        # napari shows one notification at a time, and only its first words.
        self.warnings, self.error = note(), note()
        theme = get_theme(self.viewer.theme)
        self.warnings.native.setStyleSheet(f"color: {theme.warning.as_hex()}")
        self.error.native.setStyleSheet(f"border: 2px solid {theme.error.as_hex()}; padding: 3px")
        self.error.hide()
        self.native.complain = self._complain
        self.bar = ProgressBar(min=0, max=_BAR_STEPS)
        self.cancel_button = button("Cancel", self.cancel)
        self._progress = row(self.bar, self.cancel_button)
        self._task: Task | None = None
        self._starters: Sequence[Widget] = ()
        self._parts: list[Any] = []
        self._closed = self._in_view = False
        # A closed dock sends its widget no close event, but it does let go of it.
        self.native_parent_changed.connect(self._on_new_parent)

    def lay_out(
        self, body: Iterable[Any], footer: Iterable[Widget] = (), starters: Sequence[Widget] = ()
    ) -> None:
        """Put `body` in a scrolling area above `footer`. `starters` are off while a task runs."""
        self._parts = [*body, self.warnings, self.error]
        self._starters = starters
        content = column()
        for part in self._parts:
            content.native.layout().addWidget(getattr(part, "native", part))
        content.native.layout().addStretch()
        content.margins = (0, 0, 4, 0)
        self._parts.append(content)
        self._area = area = QScrollArea()
        selected = get_theme(self.viewer.theme).current.as_hex()
        marked = "QListWidget::item:selected, QPushButton[tool=true]:checked"
        area.setStyleSheet(f"{marked} {{ background: {selected} }}")
        area.setWidgetResizable(True)
        area.setFrameShape(QFrame.Shape.NoFrame)
        area.setWidget(content.native)
        area.setMinimumWidth(330)
        self.extend([self.status, self._progress, *footer])
        self.native.layout().insertWidget(0, area, stretch=1)
        self.margins = (6, 4, 6, 4)
        self._progress.hide()
        self.follow_layers()

    def reset_choices(self, *_: Any) -> None:
        """Answer napari, which calls this whenever the layer list changes, even after closing."""
        if self._parts and not self._closed:
            self.follow_layers()

    def follow_layers(self) -> None:
        """Bring the choices up to date with the layer list."""

    def on_show(self) -> None:
        """Get ready, because the dock was opened or its tab was chosen."""

    def on_hide(self) -> None:
        """Tidy up, because another tab was chosen."""

    def on_reopened(self, settings: Any) -> None:
        """Take note of the settings of a saved result that this panel has opened."""

    def on_close(self) -> None:
        """Let go of the viewer, because the dock was closed."""

    @property
    def busy(self) -> bool:
        """Whether a task is running."""
        return self._task is not None and self._task.active

    def say(self, text: str) -> None:
        """Put a line under the controls."""
        self.status.value = text

    def start(self, title: str, work: Work, done: Callable[[Any], object]) -> None:
        """Do ``work(progress)`` in the background in place of any running task, then `done`."""
        self._abandon()
        self._task = Task(work, done, self.watch, owner=self.native)
        self.status.value = f"{title}…"
        self.bar.value, self.warnings.value = 0, ""
        self._complain("")
        self._show_busy(True)

    def cancel(self) -> None:
        """Stop the running task."""
        if self.busy:
            self._abandon()
            self._show_busy(False)
            self.status.value = "Cancelled."

    def watch(self, task: Task) -> None:
        """Show how far a task has come."""
        self.bar.value = int(task.fraction * _BAR_STEPS)
        if jit.UNDER_WAY and not self.status.value.endswith(jit.NOTICE):
            self.status.value += f" {jit.NOTICE}"
        if not task.active:
            self._show_busy(False)
            self.status.value = ""
            self.warnings.value = "\n".join(f"⚠ {worded(warning)}" for warning in task.warnings)
            if task.warnings:
                self._scroll_to(self.warnings)

    def _complain(self, error: str) -> None:
        self.error.value, self.error.visible = error, bool(error)
        if error:
            self._scroll_to(self.error)

    def _scroll_to(self, message: Widget) -> None:
        def scroll() -> None:
            if isalive(self._area):
                self._area.ensureWidgetVisible(message.native, 0, 0)

        QTimer.singleShot(_LAYOUT_MILLISECONDS, scroll)  # It is not laid out yet.

    def _show_busy(self, busy: bool) -> None:
        self._progress.visible = busy
        for starter in self._starters:
            starter.enabled = not busy

    def _abandon(self) -> None:
        if self._task is not None:
            self._task.cancel()

    def _on_new_parent(self) -> None:
        dock = self.native.parent()
        self._closed = dock is None
        if self._closed:
            self.cancel()
            self.on_close()
        elif isinstance(dock, QDockWidget):
            dock.visibilityChanged.connect(self._on_visibility)
            QTimer.singleShot(0, partial(join_tabs, self.native))  # It is not in the window yet.

    def _on_visibility(self, visible: bool) -> None:
        self._in_view = visible
        if visible:
            self.on_show()
        else:  # A dock is also hidden for a moment as it becomes a tab.
            QTimer.singleShot(0, self._on_hidden)

    def _on_hidden(self) -> None:
        if not self._in_view and isalive(self.native):
            self.on_hide()

    def ask_to_open(self, title: str, kinds: str) -> Path | None:
        """Ask for a file to read."""
        name, _ = QFileDialog.getOpenFileName(self.native, title, get_open_history()[0], kinds)
        return _remembered(name)

    def ask_for_files(self, title: str) -> list[Path]:
        """Ask for several files to read."""
        names, _ = QFileDialog.getOpenFileNames(self.native, title, get_open_history()[0])
        _remembered(names[0] if names else "")
        return [Path(name) for name in names]

    def ask_for_folder(self, title: str) -> Path | None:
        """Ask for a folder to read."""
        name = QFileDialog.getExistingDirectory(self.native, title, get_open_history()[0])
        return _remembered(name)

    def ask_which(self, title: str, text: str, answers: Sequence[str]) -> int | None:
        """The number of the answer that the user presses, or None for Cancel."""
        box = QMessageBox(self.native)
        box.setWindowTitle(title)
        box.setTextFormat(Qt.TextFormat.PlainText)
        box.setText(text)
        buttons = [box.addButton(answer, QMessageBox.ButtonRole.ActionRole) for answer in answers]
        box.addButton(QMessageBox.StandardButton.Cancel)
        box.exec()
        return next((n for n, each in enumerate(buttons) if each is box.clickedButton()), None)

    def ask_to_save(self, title: str, name: str, kinds: str) -> Path | None:
        """Ask for a file to write. If it exists, the user has agreed to replace it."""
        chosen, kind = QFileDialog.getSaveFileName(self.native, title, name, kinds)
        if (path := _remembered(chosen)) is None:
            return None
        if not path.suffix[1:].isalpha():  # "cells_0.5um" has no ending.
            path = path.with_name(path.name + (kind or kinds).split("*")[1].split(")")[0].strip())
            if path.exists():  # The dialog has not asked about this name.
                raise FusionError(f"{path} exists. Choose it by its full name to replace it.")
        return path

    def may_replace(self, paths: Iterable[Path]) -> bool:
        """Ask before files are replaced that no dialog has asked about."""
        if not (taken := [path.name for path in paths if path.exists()]):
            return True
        answer = QMessageBox.question(self.native, "Replace files", f"Replace {', '.join(taken)}?")
        return bool(answer == QMessageBox.StandardButton.Yes)
