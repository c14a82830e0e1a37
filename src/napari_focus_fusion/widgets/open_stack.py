"""The Open stack widget: files as layers, with the axes and calibration that napari drops."""

from functools import partial
from pathlib import Path
from typing import Any

from magicgui.widgets import LineEdit
from qtpy.QtWidgets import QListWidget

from ..core.base.errors import FusionError
from ..io.read_options import ReadOptions
from ..io.reading import SeriesInfo, list_series, read_stack
from .common.controls import button, form, note, row
from .common.files import open_paths
from .common.forms import OptionForm
from .common.panel import DropTarget, Lookup, Panel
from .tasks import Work


class OpenStackWidget(Panel):
    """Opens a file, a folder of planes or a Zarr store."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.path = LineEdit(label="Path", tooltip="A file, a folder of planes or a Zarr store.")
        self.opening = OptionForm(ReadOptions)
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
