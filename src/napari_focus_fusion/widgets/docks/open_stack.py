"""The Open stack widget: files as layers, with the axes and calibration that napari drops."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from magicgui.widgets import LineEdit
from qtpy.QtWidgets import QFileDialog

from ...core.base.errors import FusionError
from ...core.base.run import Progress
from ...io.opening import Opening
from ...io.reading import read_stack
from ...io.stack import FileStack
from ..forms.option_form import OptionForm
from ..kit.controls import button, form, note, row
from ..kit.docking import DropTarget
from ..kit.panel import Panel
from ..opening.file_layers import LayerData, channel_layers, loaded, name_of, read_dropped


def open_paths(
    panel: Panel, paths: Sequence[Path], read: Callable[[Sequence[Path]], FileStack] = read_dropped
) -> None:
    """Read files or folders as one stack in the background, and add its layers."""
    name = name_of(Path(os.path.commonpath(paths)))

    def work(progress: Progress) -> list[LayerData]:
        stack = read(paths)
        return channel_layers(stack, name, loaded(stack, progress))

    def add(layers: list[LayerData]) -> None:
        for data, keywords, _ in layers:
            panel.viewer.add_image(data, **keywords)

    panel.start("Opening", work, add)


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
        DropTarget(self.native, self._read)
        browse = row(button("File…", self._choose_file), button("Folder…", self._choose_folder))
        browse.label = " "
        hint = note(
            "Choose a stack, or drop its files or folder here. It keeps its axis names, pixel "
            "size, Z step and channel colours."
        )
        body = [hint, form(self.path, browse, *self.opening.controls.values())]
        self.lay_out(body, [self.open_button], [self.open_button])

    def _choose_file(self) -> None:
        if path := self.ask_to_open("Open a stack", "Any file (*)"):
            self.path.value = str(path)

    def _choose_folder(self) -> None:
        if name := QFileDialog.getExistingDirectory(self.native, "Open a folder of planes"):
            self.path.value = name

    def _open(self) -> None:
        if not self.path.value.strip():
            raise FusionError("Choose a file or a folder first.")
        self._read([Path(self.path.value.strip()).expanduser()])

    def _read(self, paths: list[Path]) -> None:
        open_paths(self, paths, partial(read_stack, **self.opening.values()))
