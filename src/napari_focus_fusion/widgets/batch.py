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
from ..io.batch.running import run_batch
from ..io.batch.summary import BatchItem
from ..io.batch.watching import watch_batch
from ..io.read_options import ReadOptions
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
    """Fuses every stack in a folder. A second run does only what is missing.

    When it watches the folder, it goes on until it is stopped, and shows the latest result.
    """

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.items: list[BatchItem] = []
        self._listing = self._shown = _Listing()
        self._ended = 0
        self._lines: dict[str, int] = {}
        self._watching = self._has_shown = False
        self._opener: Task | None = None
        self._opened: Specimen | None = None
        self.folder = FileEdit(
            mode=_FOLDER, label="Stacks in", tooltip="Files, or folders of planes."
        )
        self.output = FileEdit(mode=_FOLDER, label="Results to", tooltip="Made if it is missing.")
        for edit in (self.folder, self.output):
            edit.choose_btn.text = "…"
            edit.line_edit.value = ""
        self.opening = OptionForm(ReadOptions)
        self.suffix = choice("Format", "The format of the fused images.", _FORMATS)
        self.maps = {key: CheckBox(text=m.name, tooltip=m.help) for key, m in MAPS.items()}
        self.overwrite = CheckBox(
            text="Replace differing results",
            tooltip="Replace results of other settings or versions. Finished stacks are skipped.",
        )
        self.keep_watching = CheckBox(
            text="Watch for new stacks",
            tooltip="Fuse each stack when the instrument has written it, and show the latest.",
        )
        self.keep_watching.changed.connect(self._on_watching)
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
        starters = [self.keep_watching, self.run_button]
        self.lay_out([main, *self.settings.sections], [self.table, *starters], starters)
        deciding = [self.opening.controls[n] for n in ("pattern", "axes", "series", "common_part")]
        self._lookup = Lookup(self, [self.folder.line_edit, *deciding], self._search, self._found)

    def on_close(self) -> None:
        """Stop searching."""
        self._lookup.cancel()

    def watch(self, task: Task) -> None:
        """List the stacks when they are found, and their outcomes as they end."""
        super().watch(task)
        news = self._tabulate()
        if self._watching and task.active and news:
            self.say(f"Watching. {self._tally()}.")
            self._show_latest(news)

    def cancel(self) -> None:
        """Stop the batch, which is how watching ends."""
        was_watching = self.busy and self._watching
        super().cancel()
        if was_watching:
            self._tabulate()
            self._sum_up()

    def _on_watching(self, on: bool) -> None:
        self.run_button.text = "Start watching" if on else "Run batch"
        self.cancel_button.text = "Stop" if on else "Cancel"

    def _show_latest(self, news: list[BatchItem]) -> None:
        """Show the newest result, unless the user has turned to something else."""
        current = self.session.current
        is_free = current is None or (current is self._opened and not current.results)
        made = [item for item in news if item.status != "failed"]
        if made and (is_free or not self._has_shown):
            self._has_shown = True
            self._open(made[-1].output.absolute())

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
        self.items, self._watching = [], False
        self._listing = outcome if isinstance(outcome, _Listing) else _Listing()
        self._tabulate()
        if outcome is None:
            self.say("Looking for stacks…" if self._folders()[0] else "")
        else:
            self.say(worded(outcome) if isinstance(outcome, FusionError) else outcome.report)

    def _tabulate(self) -> list[BatchItem]:
        """Bring the table up to date, and return the outcomes that are new in it."""
        # The listing is taken last, because the batch's thread sets it before it adds items.
        items, listing, native = list(self.items), self._listing, self.table.native
        if listing is not self._shown:
            self._shown, self._ended, self._lines = listing, 0, {}
            native.setRowCount(0)
            for cells in listing.rows:
                self._fill(cells)
            self._fit_columns()
        news, self._ended = items[self._ended :], len(items)
        for item in news:
            message = " ".join(filter(None, [item.plane, *map(worded, item.problems)]))
            seconds = f"{item.seconds:.1f}"
            outcome = {"status": item.status, "seconds": seconds, "message": message}
            self._fill({"stack": item.name, **outcome})
        if news and self._watching:
            self._fit_columns()
            native.scrollToItem(native.item(self._lines[news[-1].name], 0))
        return news

    def _fit_columns(self) -> None:
        header = self.table.native.horizontalHeader()
        header.setSectionHidden(_COLUMNS.index("axes"), self._watching)
        header.resizeSections(QHeaderView.ResizeMode.ResizeToContents)
        header.resizeSection(0, min(header.sectionSize(0), _NAME_WIDTH))
        header.resizeSection(1, max(header.sectionSize(1), _STATUS_WIDTH))

    def _fill(self, cells: dict[str, str]) -> None:
        line = self._lines.setdefault(cells["stack"], len(self._lines))
        if line == self.table.native.rowCount():
            self.table.native.insertRow(line)
            cells = dict.fromkeys(_COLUMNS, "") | cells
        for name, text in cells.items():
            self.table.native.setItem(line, _COLUMNS.index(name), QTableWidgetItem(text))

    def _on_click(self, line: int) -> None:
        name, *_, message = (self.table.native.item(line, n).text() for n in range(len(_COLUMNS)))
        self.say(message or name)
        item = {item.name: item for item in self.items}.get(name)
        if item is not None and item.status != "failed":
            self._open(item.output.absolute())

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
            watch_batch if self.keep_watching.value else run_batch,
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
        if self.keep_watching.value:
            self._watching, self._has_shown = True, False
            self.start("Watching", lambda p: run(progress=p, on_item=items.append), self._sum_up)
            return

        def work(progress: Progress) -> list[BatchItem]:
            def note(found: Survey) -> None:
                listing = _described(found, opening, progress)
                if items is self.items:  # and not those of a later run
                    self._listing = listing

            return run(progress=progress, on_found=note, on_item=items.append)

        self.start("Fusing the stacks", work, self._sum_up)

    def _tally(self) -> str:
        statuses = list({item.name: item.status for item in self.items}.values())
        return ", ".join(f"{statuses.count(s)} {s}" for s in ("done", "skipped", "failed"))

    def _sum_up(self, _: object = None) -> None:
        self.say(f"{self._tally()}. Click a row to open its result, or to read its message.")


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
