"""The Batch widget: a folder of stacks, one set of settings."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from magicgui.types import FileDialogMode
from magicgui.widgets import CheckBox, FileEdit
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QAbstractItemView, QHeaderView, QTableWidgetItem

from ..core.base.errors import FusionError, gathered_warnings
from ..core.base.run import Progress
from ..core.maps import MAPS
from ..io.batch.discovery import Survey, survey
from ..io.batch.running import BatchItem, run_batch
from ..io.opening import Opening
from .common.controls import button, choice, column, form, row, table
from .common.files import created, layers_of
from .common.forms import OptionForm, SettingsForm
from .common.panel import Lookup, Panel
from .specimen.specimen import Specimen
from .tasks import Task, Work, worded

_FORMATS = (".ome.tif", ".tif", ".ome.zarr", ".png", ".jpg")
_COLUMNS = ("stack", "status", "axes", "seconds", "message")
_CHANNELS_OFFERED = 8
_NAME_WIDTH, _STATUS_WIDTH = 125, 56
_FOLDER = FileDialogMode.EXISTING_DIRECTORY


@dataclass(frozen=True)
class _Listing:
    """What was found, in a line, and the first cells of each stack's row."""

    report: str = ""
    rows: tuple[dict[str, str], ...] = ()


class BatchWidget(Panel):
    """Fuses every stack in a folder. A second run does only what is missing."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.items: list[BatchItem] = []
        self._listing = self._shown = _Listing()
        self._ended = 0
        self._opener: Task | None = None
        self._opened: Specimen | None = None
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
        self.table.native.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
        self.table.native.setWordWrap(False)
        self.table.native.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.table.native.horizontalHeader().setStretchLastSection(True)
        self.table.native.cellClicked.connect(self._on_click)
        self.run_button = button("Run batch", self._run, main=True)
        files = (self.folder, self.output, self.suffix, *self.opening.controls.values())
        *first, last = self.maps.values()
        maps = column(row(*first), last, label="Maps")  # One row would be wider than the dock.
        main = form(*files, maps, self.overwrite, *self.settings.main)
        self.settings.list_channels(["channel"] * _CHANNELS_OFFERED)
        self.lay_out(
            [main, *self.settings.sections], [self.table, self.run_button], [self.run_button]
        )
        deciding = [self.opening.controls[n] for n in ("pattern", "axes", "series", "common_part")]
        self._lookup = Lookup(self, [self.folder.line_edit, *deciding], self._search, self._found)

    def on_close(self) -> None:
        """Stop searching."""
        self._lookup.cancel()

    def watch(self, task: Task) -> None:
        """List the stacks when they are found, and their outcomes as they end."""
        super().watch(task)
        self._tabulate()

    def _folders(self) -> list[Path | None]:
        texts = (edit.line_edit.value.strip() for edit in (self.folder, self.output))
        return [Path(text).expanduser() if text else None for text in texts]

    def _search(self) -> Work | None:
        (folder, output), opening = self._folders(), self.opening.values()
        if folder is None:
            return None
        wanted = {name: opening[name] for name in ("pattern", "axes", "series")}

        def work(progress: Progress) -> _Listing:
            found = survey(folder, **wanted, skip=output, pulse=partial(progress, 0, 1))
            return _described(found, opening, progress)

        return work

    def _found(self, outcome: _Listing | FusionError | None) -> None:
        self.items = []
        self._listing = outcome if isinstance(outcome, _Listing) else _Listing()
        self._tabulate()
        if outcome is None:
            self.say("Looking for stacks…" if self._folders()[0] else "")
        else:
            self.say(worded(outcome) if isinstance(outcome, FusionError) else outcome.report)

    def _tabulate(self) -> None:
        # The listing is taken last, because the batch's thread sets it before it adds items.
        items, listing = list(self.items), self._listing
        if listing is not self._shown:
            self._shown, self._ended = listing, 0
            self.table.native.setRowCount(len(listing.rows))
            for line, cells in enumerate(listing.rows):
                self._fill(line, dict.fromkeys(_COLUMNS, "") | cells)
            header = self.table.native.horizontalHeader()
            header.resizeSections(QHeaderView.ResizeMode.ResizeToContents)
            header.resizeSection(0, min(header.sectionSize(0), _NAME_WIDTH))
            header.resizeSection(1, max(header.sectionSize(1), _STATUS_WIDTH))
        for line, item in enumerate(items[self._ended :], self._ended):
            message = " ".join(map(worded, item.problems))
            seconds = f"{item.seconds:.1f}"
            self._fill(line, {"status": item.status, "seconds": seconds, "message": message})
        self._ended = len(items)

    def _fill(self, line: int, cells: dict[str, str]) -> None:
        for name, text in cells.items():
            self.table.native.setItem(line, _COLUMNS.index(name), QTableWidgetItem(text))

    def _on_click(self, line: int) -> None:
        name, *_, message = (self.table.native.item(line, n).text() for n in range(len(_COLUMNS)))
        self.say(message or name)
        if line < len(self.items) and self.items[line].status != "failed":
            self._open(self.items[line].output.absolute())

    def _open(self, result: Path) -> None:
        """Open a result in place of the last that was looked at. A running batch goes on."""

        def replace(found: Any) -> None:
            before = self._opened
            self.session.open(created(found))
            self._opened = self.session.current
            if before in self.session.specimens and before and not before.results:
                self.session.close(before)

        if self._opener is not None:
            self._opener.cancel()
        self._opener = Task(partial(layers_of, [result]), replace, owner=self.native)

    def _run(self) -> None:
        (folder, output), opening = self._folders(), self.opening.values()
        if folder is None or output is None:
            raise FusionError("Choose the folder of stacks, and a folder for the results.")
        maps: dict[str, Any] = {key: box.value for key, box in self.maps.items()}
        run = partial(
            run_batch,
            folder,
            output,
            self.settings.value(),
            **opening,
            suffix=self.suffix.value,
            **maps,
            overwrite=self.overwrite.value,
        )
        self._lookup.cancel()
        self._found(None)
        items = self.items

        def work(progress: Progress) -> list[BatchItem]:
            def note(found: Survey) -> None:
                listing = _described(found, opening, progress)
                if items is self.items:  # and not those of a later run
                    self._listing = listing

            return run(progress=progress, on_found=note, on_item=items.append)

        self.start("Fusing the stacks", work, self._sum_up)

    def _sum_up(self, items: list[BatchItem]) -> None:
        statuses = [item.status for item in items]
        counts = ", ".join(f"{statuses.count(s)} {s}" for s in ("done", "skipped", "failed"))
        self.say(f"{counts}. Click a row to open its result, or to read its message.")


def _described(found: Survey, opening: dict[str, Any], progress: Progress) -> _Listing:
    rows = []
    for stack in found.stacks:
        progress(0, 1)
        try:
            with gathered_warnings():
                opened = stack.open(**opening)
            cells = {"axes": f"{opened.axes} {'×'.join(map(str, opened.shape))}"}
        except FusionError as error:
            cells = {"axes": "cannot be read", "message": worded(error)}
        rows.append({"stack": stack.name, **cells})
    return _Listing(f"Found {found.report}.", tuple(rows))
