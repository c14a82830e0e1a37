"""What all widgets share: a tab, a scrolling body, a progress bar with Cancel, and dialogs."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import napari
from magicgui.widgets import Container, LineEdit, ProgressBar, Widget
from napari.utils.history import get_open_history, update_open_history
from napari.utils.theme import get_theme
from npe2 import PluginManager
from qtpy.compat import isalive
from qtpy.QtCore import QCoreApplication, QEvent, QObject, Qt, QThread, QTimer
from qtpy.QtWidgets import (
    QDockWidget,
    QFileDialog,
    QFrame,
    QMainWindow,
    QMessageBox,
    QScrollArea,
    QTabBar,
    QWidget,
)

from ...core.base import jit
from ...core.base.errors import FusionError, gathered_warnings
from ...core.base.run import Progress
from ..specimen.autosave import Autosaver
from ..specimen.canvas import guard_removals, unbox_brush
from ..specimen.session import Session
from ..tasks import Background, Task, Work, notifying, worded
from .controls import button, column, note, row

PLUGIN = "napari-focus-fusion"

_TABBED = "focus_fusion_tab"

_BAR_STEPS = 1000
_LAYOUT_DEPTH = 12
_SESSIONS: "WeakKeyDictionary[Any, tuple[Session, Autosaver]]" = WeakKeyDictionary()


def session_of(viewer: Any) -> tuple[Session, Autosaver]:
    """The one session of a viewer, which begins on first use, and what keeps its unsaved work."""
    if viewer not in _SESSIONS:
        guard_removals(viewer)
        unbox_brush(viewer)
        session = Session(viewer, Background() if isinstance(viewer, napari.Viewer) else None)
        _SESSIONS[viewer] = session, Autosaver(session)
    return _SESSIONS[viewer]


class QuitGuard(QObject):
    """Writes unsaved work before napari's window closes, and tells the user of it."""

    def __init__(self, window: QWidget, session: Session, autosaver: Autosaver) -> None:
        super().__init__(window)
        self._window, self._session, self._autosaver = window, session, autosaver
        window.installEventFilter(self)

    def eventFilter(self, _: Any, event: Any) -> bool:
        """Hold the window open if the user would rather save first."""
        if event.type() != QEvent.Type.Close:
            return False
        self._autosaver.flush()
        specimens, thread = self._session.specimens, QThread.currentThread()
        by_hand = [each for each in specimens if each.at_risk or each.marks_unsaved]
        fused = [each for each in specimens if each.unsaved and not each.layers[0].source.sample]
        names = ", ".join(each.name for each in specimens if each in by_hand + fused)
        # A script has nobody to answer. Its `viewer.close()` has removed the layers by now.
        by_user = event.spontaneous() or (
            thread and thread.loopLevel() and self._session.viewer.layers
        )
        if not (names and by_user):
            return False
        text = f"The work on {names} is not saved."
        if by_hand:
            text += " If you quit, Fuse will offer to recover the strokes and drawings."
        if ask_which(self._window, "Unsaved work", text, ["Quit without saving"]) is None:
            event.ignore()
            return True
        return False


def ask_which(parent: QWidget, title: str, text: str, answers: Sequence[str]) -> int | None:
    """The number of the answer that the user presses, or None for Cancel."""
    box = QMessageBox(parent)
    box.setWindowTitle(title)
    box.setTextFormat(Qt.TextFormat.PlainText)
    box.setText(text)
    buttons = [box.addButton(answer, QMessageBox.ButtonRole.ActionRole) for answer in answers]
    box.addButton(QMessageBox.StandardButton.Cancel)
    box.exec()
    pressed = box.clickedButton()
    box.deleteLater()
    return next((n for n, each in enumerate(buttons) if each is pressed), None)


def finish_layouts() -> None:
    """Give all widgets their places now. Qt lays out one level of them in each turn of its loop."""
    for _ in range(_LAYOUT_DEPTH):
        QCoreApplication.sendPostedEvents(None, QEvent.Type.LayoutRequest)


def join_tabs(widget: QWidget) -> None:
    """Make the widget's dock a tab beside the plugin's others.

    napari would stack them, which leaves each a few rows of a laptop's screen.
    """
    dock = widget.parentWidget() if isalive(widget) else None
    if not isinstance(dock, QDockWidget) or not isinstance(window := dock.parent(), QMainWindow):
        return
    siblings = [
        other
        for other in window.findChildren(QDockWidget)
        if other.property(_TABBED)
        and not (other.isHidden() or other.isFloating())
        and window.dockWidgetArea(other) == window.dockWidgetArea(dock)
    ]
    dock.setProperty(_TABBED, True)
    dock.setWindowTitle(dock.windowTitle().split()[0])  # The plugin's name would fill a tab.
    if siblings:
        window.tabifyDockWidget(siblings[-1], dock)
        dock.show()
        dock.raise_()
        for tabs in window.findChildren(QTabBar, options=Qt.FindChildOption.FindDirectChildrenOnly):
            tabs.setElideMode(Qt.TextElideMode.ElideNone)  # Too many scroll, and keep their names.


def open_widget(viewer: Any, name: str) -> Any:
    """Bring one of the plugin's widgets to the front, and return it."""
    manifest, docked = PluginManager.instance().get_manifest(PLUGIN), viewer.window.dock_widgets
    # napari's menus and its Python call name a dock differently, and each would open a second.
    in_menu, in_python = (f"{name} ({plugin})" for plugin in (manifest.display_name, PLUGIN))
    if (widget := docked.get(in_menu, docked.get(in_python))) is None:
        (offered,) = (w for w in manifest.contributions.widgets or () if w.display_name == name)
        viewer.window.add_dock_widget(widget := offered.get_callable()(viewer), name=in_menu)
    dock = widget.native.parentWidget()
    dock.show()
    dock.raise_()
    return widget


class DropTarget(QObject):
    """Hands the files and folders that are dropped on a widget to `receive`."""

    def __init__(self, widget: Any, receive: Callable[[list[Path]], object]) -> None:
        super().__init__(widget)
        self._receive = receive
        widget.setAcceptDrops(True)
        widget.installEventFilter(self)

    def eventFilter(self, _: Any, event: Any) -> bool:
        """Take a drag of local files."""
        if event.type() not in (QEvent.Type.DragEnter, QEvent.Type.Drop):
            return False
        paths = [Path(url.toLocalFile()) for url in event.mimeData().urls() if url.isLocalFile()]
        if not paths:
            return False
        event.setDropAction(Qt.DropAction.CopyAction)  # After a move, the sender deletes them.
        event.accept()
        if event.type() == QEvent.Type.Drop:
            with notifying(self):
                self._receive(paths)
        return True


def unwrapped(item: Any) -> Any:
    """The viewer or layer behind the proxy that napari hands to plugins, for identity tests."""
    return getattr(item, "__wrapped__", item)


def _remembered(name: str) -> Path | None:
    """A dialog's answer. The next dialog for opening, on any day, starts in its folder."""
    if name:
        update_open_history(name)
    return Path(name) if name else None


class Panel(Container[Widget]):
    """A dock widget that runs one task at a time. Subclasses override `follow`."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(labels=False)
        self.viewer = unwrapped(napari_viewer)
        self.session, self.autosaver = session_of(self.viewer)
        self.status = note()
        # napari shows one notification at a time, and only its first words.
        self.warnings, self.error = note(), note()
        theme = get_theme(self.viewer.theme)
        self.highlight = theme.warning.as_hex()
        self.warnings.native.setStyleSheet(f"color: {self.highlight}")
        self.error.native.setStyleSheet(f"border: 2px solid {theme.error.as_hex()}; padding: 3px")
        self.error.hide()
        self.warnings.hide()
        self.native.complain = self._complain
        self.bar = ProgressBar(min=0, max=_BAR_STEPS)
        self.cancel_button = button("Cancel", self.cancel)
        self._progress = row(self.bar, self.cancel_button)
        self._task: Task | None = None
        self._about = id(self.session.current)
        self._starters: Sequence[Widget] = ()
        self._parts: list[Any] = []
        self._closed = self._in_view = self._listening = False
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
        self._listen(True)
        self.follow()

    def reset_choices(self, *_: Any) -> None:
        """Do nothing. napari calls this amid a change of layers, and the session after it."""

    def follow(self) -> None:
        """Bring the controls up to date with the session."""

    def _on_session(self) -> None:
        if not isalive(self.native):
            self._listen(False)
            return
        if self._about != (about := id(self.session.current)) and not self._own_turn:
            self.say("")  # It was about another specimen.
            self._warn("")
        self._about = about
        self.follow()

    @property
    def _own_turn(self) -> bool:
        """Whether this panel's task is running, or is showing what it has made."""
        return self._task in Task.running

    def _listen(self, listening: bool) -> None:
        if listening != self._listening:
            self._listening = listening
            self.session.docks += 1 if listening else -1
            for signal in (self.session.changed, self.autosaver.changed):
                (signal.connect if listening else signal.disconnect)(self._on_session)

    def on_show(self) -> None:
        """Get ready, because the dock was opened or its tab was chosen."""

    def on_hide(self) -> None:
        """Tidy up, because another tab was chosen."""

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
        self.bar.value = 0
        self._warn("")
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
            self._warn("\n".join(f"⚠ {worded(warning)}" for warning in task.warnings))

    def _warn(self, text: str) -> None:
        self.warnings.value, self.warnings.visible = text, bool(text)
        if text:
            self._scroll_to(self.warnings)

    def _complain(self, error: str) -> None:
        self.error.value, self.error.visible = error, bool(error)
        if error:
            self._scroll_to(self.error)

    def _scroll_to(self, message: Widget) -> None:
        def scroll() -> None:
            finish_layouts()
            if isalive(self._area):
                self._area.ensureWidgetVisible(message.native, 0, 0)

        QTimer.singleShot(0, scroll)  # The status may change too, and take some of the room.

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
        self._listen(not self._closed)
        if self._closed:
            self.cancel()
            self.on_close()
        elif isinstance(dock, QDockWidget):
            dock.visibilityChanged.connect(self._on_visibility)
            QTimer.singleShot(0, self._on_docked)  # It is not in the window yet.

    def _on_docked(self) -> None:
        if isalive(self.native) and not self._closed:
            join_tabs(self.native)
            if not (window := self.native.window()).findChild(QuitGuard):
                QuitGuard(window, self.session, self.autosaver)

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
