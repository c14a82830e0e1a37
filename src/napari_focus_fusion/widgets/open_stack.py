"""The Open stack widget: files as layers, with the axes and calibration that napari drops."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from magicgui.widgets import LineEdit
from napari.layers import Layer
from qtpy.QtWidgets import QListWidget

from ..core.base.errors import FusionError
from ..core.base.run import Progress
from ..io.opening import Opening
from ..io.reading import SeriesInfo, list_series, read_stack
from ..io.saved import SavedResult
from ..io.stack import FileStack
from .common.controls import button, form, note, row
from .common.forms import OptionForm
from .common.panel import DropTarget, Lookup, Panel
from .common.results import Reopening, add_stack
from .specimen.reader import LayerData, channel_layers, loaded, name_of, read_dropped
from .tasks import Work

Reader = Callable[[Sequence[Path]], FileStack]


def layers_of(
    paths: Sequence[Path], progress: Progress, read: Reader = read_dropped
) -> list[LayerData]:
    """Read files or folders as one stack. A series that was chosen lends the layers its name."""
    stack, name = read(paths), name_of(Path(os.path.commonpath(paths)))
    if "series" in stack.request and len(stack.calibration.position_names) == 1:
        name += f" {stack.calibration.position_names[0]}"
    return channel_layers(stack, name, loaded(stack, progress))


def add_opened(viewer: Any, layers: list[LayerData]) -> None:
    """Show what `layers_of` has read."""
    add_stack(viewer, [Layer.create(*each) for each in layers])


def open_paths(panel: Panel, paths: Sequence[Path], read: Reader = read_dropped) -> None:
    """Read files or folders as one stack in the background, and add its layers.

    A result that was saved with its maps comes back whole, with the stack that it was made of.
    """
    if saved := SavedResult.among(paths):
        Reopening(panel, saved).begin()
        return
    panel.start("Opening", partial(layers_of, paths, read=read), partial(add_opened, panel.viewer))


class OpenStackWidget(Panel):
    """Opens a file, a folder of planes or a Zarr store."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.path = LineEdit(label="Path", tooltip="A file, a folder of planes or a Zarr store.")
        self.opening = OptionForm(Opening)
        self.pattern, self.axes = (self.opening.controls[name] for name in ("pattern", "axes"))
        self.open_button = button("Open", self._open, main=True)
        for field in (self.path, self.pattern, self.axes):
            field.native.returnPressed.connect(self.open_button.native.click)
        DropTarget(self.native, self._on_drop)
        browse = row(button("File…", self._choose_file), button("Folder…", self._choose_folder))
        browse.label = " "
        hint = note(
            "Choose a stack, or drop its files or folder here. It keeps its axis names, pixel "
            "size, Z step and channel colours."
        )
        self.series_hint = note("It holds these series. Click one to choose it.")
        self.series_list = QListWidget()
        self.series_list.setWordWrap(True)
        self.series_list.setSpacing(2)
        self.series_list.currentRowChanged.connect(self._choose_series)
        self.series_list.itemDoubleClicked.connect(self.open_button.native.click)
        fields = form(self.path, browse, *self.opening.controls.values())
        body = [hint, fields, self.series_hint, self.series_list]
        self.lay_out(body, [self.open_button], [self.open_button])
        self._show_series(None)
        self._lookup = Lookup(self, [self.path, self.pattern], self._search, self._show_series)

    def _search(self) -> Work | None:
        path, pattern = self.path.value.strip(), self.pattern.value
        return (lambda _: list_series(path, pattern=pattern)) if path else None

    def _show_series(self, found: list[SeriesInfo] | FusionError | None) -> None:
        """Open will say what is wrong with files that cannot be listed."""
        if self.series_list.currentRow() >= 0:  # That choice was among other series.
            self.opening.controls["series"].value = ""
        self.series_list.clear()
        found = found if isinstance(found, list) else []
        self._series_names = [series.name for series in found]
        self.series_list.addItems([*map(str, found)])
        for part in (self.series_hint.native, self.series_list):
            part.setVisible(self.series_list.count() > 1)

    def _choose_series(self, number: int) -> None:
        if number >= 0:
            name = self._series_names[number]
            is_telling = name and self._series_names.count(name) == 1
            self.opening.controls["series"].value = name if is_telling else str(number)

    def _choose_file(self) -> None:
        if path := self.ask_to_open("Open a stack", "Any file (*)"):
            self.path.value = str(path)

    def _choose_folder(self) -> None:
        if path := self.ask_for_folder("Open a folder of planes"):
            self.path.value = str(path)

    def _open(self) -> None:
        if not self.path.value.strip():
            raise FusionError("Choose a file or a folder first.")
        self._read([Path(self.path.value.strip()).expanduser()])

    def _on_drop(self, paths: list[Path]) -> None:
        self.path.value = str(paths[0]) if len(paths) == 1 else ""
        self._read(paths)

    def _read(self, paths: list[Path]) -> None:
        open_paths(self, paths, partial(read_stack, **self.opening.values()))
