"""The Batch widget: a folder of stacks, one set of settings."""

from functools import partial
from pathlib import Path
from typing import Any

from magicgui.types import FileDialogMode
from magicgui.widgets import CheckBox, FileEdit
from qtpy.QtWidgets import QHeaderView

from ...core.base.errors import FusionError
from ...core.base.run import Progress
from ...core.maps import MAPS
from ...io.batch.running import BatchItem, run_batch
from ...io.opening import Opening
from ..forms.option_form import OptionForm
from ..forms.settings_form import SettingsForm
from ..kit.controls import button, choice, column, form, row, table
from ..kit.panel import Panel
from ..kit.tasks import Task

_FORMATS = (".ome.tif", ".tif", ".ome.zarr", ".png", ".jpg")
_COLUMNS = ("stack", "status", "seconds", "message")
_CHANNELS_OFFERED = 8
_FOLDER = FileDialogMode.EXISTING_DIRECTORY


class BatchWidget(Panel):
    """Fuses every stack in a folder. A second run does only what is missing."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.items: list[BatchItem] = []
        self._listed = 0
        self.folder = FileEdit(
            mode=_FOLDER, label="Stacks in", tooltip="Files, or folders of planes."
        )
        self.output = FileEdit(mode=_FOLDER, label="Results to", tooltip="Made if it is missing.")
        for edit in (self.folder, self.output):
            edit.choose_btn.text = "…"
            edit.line_edit.value = ""
        self.opening = OptionForm(Opening)
        self.suffix = choice("Format", "The format of the fused images.", _FORMATS)
        self.maps = {key: CheckBox(text=m.name, tooltip=m.help) for key, m in MAPS.items()}
        self.overwrite = CheckBox(
            text="Replace differing results",
            tooltip="Replace files made with other settings. Finished stacks are always skipped.",
        )
        self.settings = SettingsForm(self, self.opening)
        self.table = table(_COLUMNS)
        self.table.native.verticalHeader().hide()
        header = self.table.native.horizontalHeader()
        header.setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        header.setStretchLastSection(True)
        self.table.native.cellClicked.connect(self._show_message)
        self.run_button = button("Run batch", self._run, main=True)
        files = (self.folder, *self.opening.controls.values(), self.output, self.suffix)
        *first, last = self.maps.values()
        maps = column(row(*first), last, label="Maps")  # One row would be wider than the dock.
        main = form(*files, maps, self.overwrite, *self.settings.main)
        self.settings.list_channels(["channel"] * _CHANNELS_OFFERED)
        self.lay_out(
            [main, *self.settings.sections], [self.table, self.run_button], [self.run_button]
        )

    def watch(self, task: Task) -> None:
        """List the stacks as they end."""
        super().watch(task)
        if len(self.items) != self._listed:
            self._tabulate()

    def _tabulate(self) -> None:
        rows = [[i.name, i.status, f"{i.seconds:.1f}", i.message] for i in list(self.items)]
        self._listed = len(rows)
        self.table.value = {"data": rows, "columns": _COLUMNS, "index": range(len(rows))}

    def _show_message(self, line: int) -> None:
        self.say(self.items[line].message)

    def _run(self) -> None:
        folder, output = (edit.line_edit.value.strip() for edit in (self.folder, self.output))
        if not folder or not output:
            raise FusionError("Choose the folder of stacks, and a folder for the results.")
        self.items = []
        self._tabulate()
        maps: dict[str, Any] = {key: box.value for key, box in self.maps.items()}
        run = partial(
            run_batch,
            Path(folder).expanduser(),
            Path(output).expanduser(),
            self.settings.value(),
            **self.opening.values(),
            suffix=self.suffix.value,
            **maps,
            overwrite=self.overwrite.value,
            on_item=self.items.append,
        )

        def work(progress: Progress) -> list[BatchItem]:
            return run(progress=progress)

        self.start("Fusing the stacks", work, self._sum_up)

    def _sum_up(self, items: list[BatchItem]) -> None:
        statuses = [item.status for item in items]
        counts = ", ".join(f"{statuses.count(s)} {s}" for s in ("done", "skipped", "failed"))
        self.say(f"{counts}." + " Click a row for its message." * any(i.message for i in items))
