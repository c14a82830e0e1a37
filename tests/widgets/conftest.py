"""A viewer without a window for logic, and one real window for the docks.

The window is emptied between tests, because opening one takes seconds.
"""

import gc
import os
import sys
import time
from functools import partial

import numpy as np
import pytest
from scipy import ndimage

PLUGIN = "napari-focus-fusion"
PATIENCE_SECONDS = 60  # The first run compiles.


class User:
    """Opens widgets, presses buttons, answers dialogs and reads notifications."""

    def __init__(self, viewer, monkeypatch):
        self.viewer, self._monkeypatch = viewer, monkeypatch
        self.notifications = []

    def open(self, name):
        if (widget := self.viewer.window.dock_widgets.get(f"{name} (Focus Fusion)")) is not None:
            return widget  # The plugin has opened it, under its name in napari's menus.
        return self.viewer.window.add_plugin_dock_widget(PLUGIN, name)[1]

    def press(self, button, *, wait=True):
        from qtpy.QtCore import Qt
        from qtpy.QtTest import QTest
        from superqt import QCollapsible

        for section in button.native.window().findChildren(QCollapsible):
            if section.isAncestorOf(button.native) and not section.isExpanded():
                section.toggleButton().click()
                self.wait(lambda section=section: section.content().height() > 20)
        assert button.native.isEnabled()
        QTest.mouseClick(button.native, Qt.MouseButton.LeftButton)
        if wait:
            self.wait()

    def wait(self, until=None):
        """Until a condition holds or, without one, until all work is done and laid out."""
        from qtpy.QtCore import QCoreApplication

        from napari_focus_fusion.widgets.common.panel import finish_layouts
        from napari_focus_fusion.widgets.tasks import Task

        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            was_idle = not Task.running
            QCoreApplication.processEvents()  # What was put off may start a task.
            finish_layouts()
            if until() if until else was_idle and not Task.running:
                return
            assert time.monotonic() < deadline
            time.sleep(0.002)

    def fuse(self, data=None, **keywords):
        """Add a layer if one is given, press Fuse, and return the widget."""
        if data is not None:
            self.viewer.add_image(data, **{"name": "stack", **keywords})
        widget = self.open("Fuse")
        self.press(widget.fuse_button)
        return widget

    def will_choose(self, *paths):
        from qtpy.QtWidgets import QFileDialog

        names = [str(path) for path in paths]
        for dialog, answer in [
            ("OpenFileName", names[0]),
            ("SaveFileName", names[0]),
            ("OpenFileNames", names),
        ]:
            self._monkeypatch.setattr(QFileDialog, f"get{dialog}", lambda *_, a=answer: (a, ""))
        self._monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: names[0])

    def will_answer(self, *answers):
        """Press these buttons in the next message boxes. Returns the texts that they will show."""
        from qtpy.QtWidgets import QMessageBox

        texts, waiting = [], list(answers)

        def answer(box):
            texts.append(box.text())
            wanted = waiting.pop(0)
            next(each for each in box.buttons() if wanted in each.text()).click()

        self._monkeypatch.setattr(QMessageBox, "exec", answer)
        return texts

    def type(self, control, text):
        """Replace what a number box holds, and press Return."""
        from qtpy.QtCore import Qt
        from qtpy.QtTest import QTest

        control.box.selectAll()
        QTest.keyClick(control.box, Qt.Key.Key_Delete)
        QTest.keyClicks(control.box, text + "\r")

    def drag(self, *points):
        """Press the mouse at the first (y, x) of the world, and release it at the last."""
        from qtpy.QtCore import QPoint, Qt
        from qtpy.QtTest import QTest
        from qtpy.QtWidgets import QWidget

        def follow(_, event):
            while event.type != "mouse_release":
                yield
                moves.append(event.type)

        moves = []
        self.wait()
        window = next(iter(self.viewer.window.dock_widgets.values())).native.window()
        (canvas,) = (w for w in window.findChildren(QWidget) if w.inherits("QOpenGLWidget"))
        camera, middle = self.viewer.scene.camera, np.array([canvas.height(), canvas.width()]) / 2
        places = [middle + (np.array(point) - camera.center[-2:]) * camera.zoom for point in points]
        first, *rest = [QPoint(round(x), round(y)) for y, x in places]
        self.viewer.mouse_drag_callbacks.append(follow)
        QTest.mousePress(canvas, Qt.MouseButton.LeftButton, pos=first)
        self.viewer.mouse_drag_callbacks.remove(follow)
        for place in rest:
            moves.clear()
            time.sleep(0.011)  # vispy drops a move within 10 ms of the last.
            QTest.mouseMove(canvas, place)
            self.wait(lambda: moves)  # napari passes it on from a timer.
        self.wait()
        self.before_release()
        QTest.mouseRelease(canvas, Qt.MouseButton.LeftButton, pos=[first, *rest][-1])
        self.wait()

    def drop(self, widget, *paths):
        """Drop files on a widget, and return the action that their sender is told of."""
        from qtpy.QtCore import QMimeData, QPoint, QPointF, Qt, QUrl
        from qtpy.QtGui import QDragEnterEvent, QDropEvent
        from qtpy.QtWidgets import QApplication

        data = QMimeData()
        data.setUrls([QUrl.fromLocalFile(str(path)) for path in paths])
        actions = Qt.DropAction.MoveAction | Qt.DropAction.CopyAction
        rest = (actions, data, Qt.MouseButton.LeftButton, Qt.KeyboardModifier.ShiftModifier)
        for event in (QDragEnterEvent(QPoint(9, 9), *rest), QDropEvent(QPointF(9, 9), *rest)):
            QApplication.sendEvent(widget.native, event)
        self.wait()
        return event.dropAction()

    def before_release(self):
        """Tests replace this to look at the viewer in mid-stroke."""

    def errors(self):
        """Take the messages of the errors that were shown. One that is left fails the test."""
        shown = [note for note in self.notifications if str(note.severity) == "error"]
        self.notifications[:] = [note for note in self.notifications if note not in shown]
        return [
            repr(note.exception) if hasattr(note, "exception") else note.message for note in shown
        ]


@pytest.fixture(scope="session", autouse=True)
def _napari_settings(tmp_path_factory):
    """Their file can only be chosen before the first layer is made."""
    from napari.settings import get_settings

    get_settings(tmp_path_factory.mktemp("napari") / "settings.yaml")


@pytest.fixture(scope="session")
def window():
    if sys.platform == "linux" and not {"DISPLAY", "WAYLAND_DISPLAY"} & set(os.environ):
        pytest.skip("napari needs a display: run the tests under xvfb-run")
    import napari

    viewer = napari.Viewer()
    viewer.window.resize(1280, 720)
    gc.freeze()  # napari collects garbage for each layer that it removes.
    yield viewer
    viewer.close()
    gc.unfreeze()


@pytest.fixture
def user(window, monkeypatch, qtbot):
    from napari.utils.notifications import notification_manager
    from qtpy.QtCore import QCoreApplication, QEvent
    from qtpy.QtWidgets import QApplication

    from napari_focus_fusion.widgets.common.forms import SHELF
    from napari_focus_fusion.widgets.common.panel import session_of

    person = User(window, monkeypatch)
    monkeypatch.setattr("napari_focus_fusion.widgets.fuse.widget._get_ready", lambda _: None)
    monkeypatch.setattr(notification_manager, "dispatch", person.notifications.append)
    yield person
    gc.freeze()
    frame = next(w for w in QApplication.topLevelWidgets() if w.inherits("QMainWindow"))
    frame.setUpdatesEnabled(False)  # Without a graphics card, each frame takes 50 ms or more.
    panels = [widget.native for widget in window.window.dock_widgets.values()]
    window.window.remove_dock_widget("all")
    person.wait()
    for panel in panels:
        panel.deleteLater()
    window.canvas.grid.enabled = False
    session, autosaver = session_of(window)
    for specimen in session.specimens:
        specimen.abandon()
    session.take_out(session.layers)
    for specimen in list(session.specimens):
        session.close(specimen)
    autosaver.give_up(autosaver.found)
    person.wait()
    window.dims.ndisplay = 2
    # Outside its event loop Qt deletes nothing, and old layer controls would slow each test.
    QCoreApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
    frame.setUpdatesEnabled(True)
    SHELF.names.clear()
    SHELF.paths.clear()
    assert person.errors() == []


@pytest.fixture
def viewer(user):
    return user.viewer


@pytest.fixture(scope="session")
def _plugins():
    from npe2 import PluginManager

    PluginManager.instance().discover()  # Which a window does when it opens.


@pytest.fixture
def model(_plugins):
    from napari.components import ViewerModel

    return ViewerModel()


@pytest.fixture
def session(model):
    from napari_focus_fusion.widgets.common.panel import session_of

    return session_of(model)[0]


@pytest.fixture
def fuse(model):
    """`fuse_layer` without a window."""
    import napari_focus_fusion as ff

    return partial(ff.fuse_layer, viewer=model)


@pytest.fixture(scope="session")
def make_stack():
    """Planes that are sharp in one vertical band each, and the truth. No band is at an end."""

    def make(seed=0, dtype=np.uint8):
        noise = np.random.default_rng(seed).uniform(0, 250, (64, 96))
        sharp = ndimage.gaussian_filter(noise, 0.6)
        focus = 1 + np.arange(96) // 32
        blurs = np.stack([ndimage.gaussian_filter(sharp, 1.2 * steps) for steps in range(4)])
        planes = [blurs[abs(focus - z), :, np.arange(96)].T for z in range(5)]
        return np.stack(planes).astype(dtype), sharp.astype(dtype)

    return make


@pytest.fixture
def stack(make_stack):
    return make_stack()[0]


@pytest.fixture
def gate():
    """Wraps an array so that the plugin's threads wait to read it until `gate.open()`."""
    import threading

    class Gate:
        def __init__(self):
            self.reached, self._opened = threading.Event(), threading.Event()
            self.open, self.close, self.reads = self._opened.set, self._opened.clear, 0

        def around(self, array):
            import dask.array

            def read(block):
                if threading.current_thread().name.startswith("focus-fusion"):
                    self.reads += 1
                    self.reached.set()
                    assert self._opened.wait(PATIENCE_SECONDS)
                return block

            planes = dask.array.from_array(array, (1,) * (array.ndim - 2) + (-1, -1))
            return planes.map_blocks(read, meta=array[:0], name=f"gate-{time.monotonic_ns()}")

    made = Gate()
    yield made
    made.open()
