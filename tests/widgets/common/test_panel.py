import threading

from qtpy.QtWidgets import QTabBar

from napari_focus_fusion.core.base import jit


def test_an_error_can_be_read_whole_in_its_widget_until_the_next_action(user, viewer, stack):
    viewer.add_image(stack)
    widget = user.open("Fuse")
    for planes in ("x", "9"):  # One is refused at once, and one by the running task.
        widget.settings.exclude.value = planes
        user.press(widget.fuse_button)
        assert [widget.error.value] == user.errors()
        user.wait(lambda: not widget.error.native.visibleRegion().isEmpty())
    widget.settings.exclude.value = ""
    user.press(widget.fuse_button)
    assert not widget.error.visible


def test_a_wait_for_the_compiler_is_explained(user, monkeypatch):
    widget, names = user.open("Fuse"), {}
    exec("def never_cached(x): return x + 1", names)
    seen = threading.Event()
    monkeypatch.setattr(jit, "LISTENERS", [lambda: seen.wait(60)])  # It takes that long.
    widget.start("Fusing", lambda _: jit.kernel(names["never_cached"])(1), lambda _: None)
    user.wait(lambda: widget.status.value != "Fusing…")
    seen.set()
    assert widget.status.value == f"Fusing… {jit.NOTICE}"
    user.wait()
    assert jit.UNDER_WAY == []


def test_the_tabs_of_six_widgets_can_be_read(user):
    names = ["Fuse", "Inspect", "Retouch", "Measure", "Evaluate", "Train dictionary"]
    for name in names:
        window = user.open(name).native.window()
        user.wait()

    def bars():
        return [bar for bar in window.findChildren(QTabBar) if bar.isVisible() and bar.count() == 6]

    user.wait(bars)
    user.wait()
    (bar,), names[-1] = bars(), "Train"
    assert [bar.tabText(n) for n in range(6)] == names
    width = bar.fontMetrics().horizontalAdvance
    assert all(bar.tabRect(n).width() > width(name) for n, name in enumerate(names))
    assert bar.tabRect(5).right() <= bar.width()
