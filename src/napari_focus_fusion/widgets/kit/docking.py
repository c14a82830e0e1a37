"""How a widget sits in napari's window: in a tab, and open to dropped files."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from npe2 import PluginManager
from qtpy.compat import isalive
from qtpy.QtCore import QEvent, QObject, Qt
from qtpy.QtWidgets import QDockWidget, QMainWindow, QTabBar, QWidget

from .tasks import notifying

PLUGIN = "napari-focus-fusion"

_TABBED = "focus_fusion_tab"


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
