"""The dialogs and background steps of opening, saving, closing and recovering specimens."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

from napari.layers import Layer
from qtpy.compat import isalive
from qtpy.QtCore import QTimer

from ...core.base.errors import FusionError
from ...core.base.run import Progress
from ...core.drawing import Drawing
from ...io.marks import MARKS, Marks, read_marks
from ...io.reading import FileStack, read_provenance
from ...io.recovery import Saved, SavedMarks
from ...io.saved import SavedResult, WrongSource, recovery_folder
from ...io.writing import saved_paths
from ..specimen.reader import LayerData, channel_layers, loaded, name_of, read_dropped
from ..specimen.recognition import DERIVED, ORIGIN, guess_stack, originals, paths_of, shared_name
from ..specimen.saving import IMAGE_FILES, Reopened, Snapshot, proposed_path, restore_teaching
from ..specimen.specimen import Fusion, Specimen, State
from ..tasks import notifying
from .controls import button, distinct
from .panel import Panel, ask_which

Reader = Callable[[Sequence[Path]], FileStack]

_ENDING = ".ome.tif"


def layers_of(
    paths: Sequence[Path], progress: Progress, read: Reader = read_dropped
) -> list[LayerData]:
    """Read files or folders as one stack. A series that was chosen lends the layers its name."""
    stack, name = read(paths), name_of(Path(os.path.commonpath(paths)))
    if len(paths) > 1:  # Some of a folder's files, which may have more in common.
        name = f"{name} {shared_name([path.stem for path in paths])}".strip()
    if "series" in stack.request and len(stack.calibration.position_names) == 1:
        name += f" {stack.calibration.position_names[0]}"
    return channel_layers(stack, name, loaded(stack, progress))


def created(found: list[LayerData]) -> list[Any]:
    """The layers that `layers_of` has described."""
    return [Layer.create(*each) for each in found]


def open_paths(panel: Panel, paths: Sequence[Path], read: Reader = read_dropped) -> None:
    """Read files or folders as one stack in the background, and make it the current specimen.

    Saved results come back whole, each with the stack that it was made of.
    """
    if saved := _saved_among(paths):
        reopen(panel, saved)
    else:
        work = partial(layers_of, paths, read=read)
        panel.start("Opening", work, lambda found: panel.session.open(created(found)))


def _saved_among(paths: Sequence[Path]) -> list[SavedResult]:
    """The results that some files are, if each file belongs to one."""
    found: list[SavedResult] = []
    left = sorted(paths, key=lambda path: len(path.name))  # An image comes before its maps.
    while left and (saved := SavedResult.among(left[:1])):
        found.append(saved)
        left = [path for path in left[1:] if not _goes_with(path, saved)]
    return [] if left else sorted(found, key=lambda saved: saved.path)


def _goes_with(path: Path, saved: SavedResult) -> bool:
    stem = saved.path.stem.removesuffix(".ome")
    return path.name.startswith(stem) and SavedResult.among([saved.path, path]) is not None


def reopen(panel: Panel, waiting: Sequence[Saved]) -> None:
    """Bring saved work back in turn, in the background."""
    if waiting:
        saved, go_on = waiting[0], partial(reopen, panel, waiting[1:])
        if isinstance(saved, SavedMarks):
            _recover_marks(panel, saved, go_on)
        else:
            Reopening(panel, saved, go_on).begin()


def _recover_marks(panel: Panel, saved: SavedMarks, go_on: Callable[[], None]) -> None:
    """Put them on their own stack or, if that is gone, on the one that the user has opened."""
    session = panel.session

    def read(progress: Progress) -> tuple[Marks, list[LayerData] | FusionError]:
        marks = read_marks(saved.path / MARKS)
        try:
            stack = marks.open_stack()
            return marks, channel_layers(stack, saved.name, loaded(stack, progress))
        except FusionError as error:
            return marks, error

    def stand_in(marks: Marks, error: FusionError) -> Specimen | None:
        text = f"The stack of {saved.name} cannot be opened. {error}\n\n"
        text += "Open it yourself, and recover the work again."
        now = session.current
        is_free = now and not (now.teaching or now.drawing.shapes) and marks.fit(now.pixels())
        answers = [f"Put the work on {now.name}"] if now and is_free else []
        return now if ask_which(panel.native, "Where is the stack?", text, answers) == 0 else None

    def show(outcome: tuple[Marks, list[LayerData] | FusionError]) -> None:
        marks, found = outcome
        if not isinstance(found, FusionError):
            specimen = _specimen_of(found)
            session.open(specimen.layers, specimen)
        elif (other := stand_in(marks, found)) is not None:
            (specimen := other).calibrate(other.calibration.with_steps(**marks.steps))
        else:
            go_on()
            return
        restore_teaching(session, specimen, marks)
        specimen.drawing = marks.drawing
        specimen.mark_recovered()
        panel.say(f"Recovered {saved.name}. It is not saved yet.")
        panel.autosaver.give_up([saved])
        go_on()

    panel.start(f"Opening {saved.name}", read, show)


def _specimen_of(found: list[LayerData]) -> Specimen:
    """The specimen of a stack that was reopened. An autosave's copy will go, so it is no source."""
    layers = created(found)
    for layer in layers:
        if any(path.is_relative_to(recovery_folder()) for path in paths_of(layer)):
            layer.metadata[ORIGIN]["paths"] = []
    return Specimen(layers, "".join(layers[0].axis_labels) + "S" * layers[0].rgb)


class Reopening:
    """Brings a saved result back. It looks for the stack in napari, on disk, and then asks."""

    def __init__(self, panel: Panel, saved: SavedResult, go_on: Callable[[], None]) -> None:
        self._panel, self._session = panel, panel.session
        self._saved, self._go_on = saved, go_on

    def begin(self) -> None:
        """Start. The rest follows in the background."""
        results = self._session.results
        same = [f for f in results if f.saved_as == self._saved.path and f.saved == f.state]
        if same and not same[0].painted:
            self._session.select(same[0])
            self._go_on()
        else:
            self._try(lambda _: self._saved.locate_source(), self._located)

    def _try(self, work: Any, done: Any, wrong: Any = None) -> None:
        """Do a step. An error means another stack if `wrong` takes it, and else a damaged file."""

        def guarded(progress: Progress) -> Any:
            try:
                return work(progress)
            except FusionError as error:
                return error

        def ended(outcome: Any) -> Any:
            if not isinstance(outcome, FusionError):
                return done(outcome)
            return (wrong if wrong and isinstance(outcome, WrongSource) else self._alone)(outcome)

        self._panel.start(f"Opening {self._saved.name}", guarded, ended)

    def _located(self, paths: list[Path] | None) -> None:
        def on_disk(_: object = None) -> None:
            if paths:
                self._read(paths)
            else:
                self._try(lambda _: self._saved.read(), lambda _: self._ask())

        self._restore_on(self._open_already(paths), on_disk)

    def _open_already(self, paths: list[Path] | None) -> list[Specimen]:
        """The specimens of these files. Any is worth a try if no files are on record."""
        wanted = [path.absolute() for path in paths or self._saved.recorded_paths]
        layers = originals(self._session.viewer.layers)
        found = list(self._session.specimens)
        if stack := guess_stack([x for x in layers if not wanted or paths_of(x) == wanted]):
            with suppress(FusionError):
                found.append(self._session.specimen_of(stack))
        scale = self._saved.record.calibration.scale
        return [
            each
            for each in dict.fromkeys(reversed(found))
            if (not wanted or each.paths == wanted) and each.calibration.scale == scale
        ]

    def _restore_on(self, specimens: list[Specimen], otherwise: Callable[[], None]) -> None:
        def work(progress: Progress) -> Reopened | None:
            for specimen in specimens:
                try:
                    reopened = Reopened.read(self._saved, specimen, progress)
                except WrongSource:
                    continue
                # A specimen has one drawing, which another must not replace.
                fusion = reopened.outcome.fusion
                if specimen.drawing == Drawing() or fusion.drawing == reopened.work.result.drawing:
                    return reopened
            return None

        if specimens:
            self._try(work, lambda found: self._show(found) if found else otherwise())
        else:
            otherwise()

    def _read(self, paths: list[Path]) -> None:
        saved, name = self._saved, name_of(Path(os.path.commonpath(paths)))

        def read(progress: Progress) -> list[LayerData]:
            try:
                stack = saved.open_source(paths)
                return channel_layers(stack, name, loaded(stack, progress))
            except FusionError as error:
                raise WrongSource(*error.parts) from error

        def restore(found: list[LayerData]) -> None:
            specimen = _specimen_of(found)
            show = partial(self._show, layers=specimen.layers)
            self._try(partial(Reopened.read, saved, specimen), show, self._ask)

        self._try(read, restore, self._ask)

    def _show(self, reopened: Reopened, layers: Sequence[Any] = ()) -> Iterator[None]:
        session, saved, fusion = self._session, self._saved, reopened.outcome.fusion
        for layer in self._plain_layers():
            session.viewer.layers.remove(layer)
        if layers:
            session.open(layers, fusion.specimen)
        else:
            session.switch(fusion.specimen)
        yield
        yield from reopened.showing(session)
        if saved.is_autosave:
            self._panel.say(f"Recovered {saved.name}. It is not saved yet.")
            self._panel.autosaver.give_up([saved])
        else:
            self._panel.say(f"Opened {saved.name}.")
        self._go_on()

    def _plain_layers(self) -> list[Any]:
        path = self._saved.path.absolute()
        return [x for x in originals(self._session.viewer.layers) if paths_of(x) == [path]]

    def _alone(self, error: FusionError | None = None) -> None:
        """Open just the image, and then say why."""

        def show(found: list[LayerData]) -> None:
            if found:
                self._session.open(created(found))
            self._go_on()
            if error is not None:
                raise error

        if self._saved.is_autosave or self._plain_layers():
            show([])
        else:
            self._panel.start("Opening", partial(layers_of, [self._saved.path]), show)

    def _ask(self, error: FusionError | None = None) -> None:
        panel, saved = self._panel, self._saved
        was = "".join(f" Its name was {path.name}." for path in saved.recorded_paths[:1])
        why = error or f"The stack from which {saved.name} was fused cannot be found.{was}"
        choices = [
            "Choose files…",
            "Choose folder…",
            *["The image alone"] * (not saved.is_autosave),
        ]
        text = f"{why}\n\nRetouching and measuring need it."
        answer = ask_which(panel.native, "Where is the stack?", text, choices)
        if answer == 0 and (paths := panel.ask_for_files("Choose the stack's file or files")):
            self._read(paths)
        elif answer == 1 and (folder := panel.ask_for_folder("Choose the stack's folder")):
            self._read([folder])
        elif answer == 2:
            self._alone()
        else:
            self._go_on()


class Offers:
    """Buttons that appear when there is work to come back to."""

    _behind: ClassVar["WeakKeyDictionary[Any, SavedResult | None]"] = WeakKeyDictionary()
    _tried: ClassVar[SavedResult | None] = None

    def __init__(self, panel: Panel) -> None:
        self._panel = panel
        self.saved: SavedResult | None = None
        self.reopen_button = button("", self.reopen, "Bring back its stack, and all work on it.")
        self.recover_button = button("", self._recover, "Work that was never saved.")
        self.buttons = (self.reopen_button, self.recover_button)
        for each in self.buttons:
            each.native.setMinimumWidth(1)  # A long name must not widen the dock.
            each.native.setStyleSheet(f"color: {panel.highlight}")

    def follow(self) -> None:
        """Offer the topmost result that napari has opened as a plain image, and any autosaves."""
        layers, found = originals(self._panel.viewer.layers), self._panel.autosaver.found
        for layer in layers:
            if layer not in self._behind:
                self._behind[layer] = SavedResult.among(paths_of(layer))
        self.saved = next(filter(None, map(self._behind.get, reversed(layers))), None)
        self.reopen_button.visible, self.recover_button.visible = bool(self.saved), bool(found)
        if self.saved is not None:
            self.reopen_button.text = f"Reopen the work on {self.saved.name}".replace("&", "&&")
        self.recover_button.text = f"Recover unsaved work ({len(found)})…"

    def reopen(self, *, once: bool = False) -> None:
        """Reopen the result that is on offer: with `once`, only if that has not been tried."""
        saved = self.saved
        if saved is None or self._panel.busy or (once and saved is Offers._tried):
            return
        Offers._tried = saved
        QTimer.singleShot(0, self._begin)  # A dialog must wait until the dock is in its place.

    def _begin(self) -> None:
        if self.saved is not None and isalive(self._panel.native):
            with notifying(self._panel.native):
                reopen(self._panel, [self.saved])

    def _recover(self) -> None:
        panel, found = self._panel, list(self._panel.autosaver.found)
        text = "This work was never saved:\n\n" + "\n".join(f"• {each.name}" for each in found)
        answer = ask_which(panel.native, "Unsaved work", text, ["Recover", "Delete"])
        if answer == 0:
            reopen(panel, found[::-1])
        elif answer == 1:
            panel.autosaver.give_up(found)


def save_result(
    panel: Panel, fusion: Fusion, *, with_maps: bool, then: Callable[[], object] = lambda: None
) -> None:
    """Ask where a result is to go, and save it there with all work on it."""
    panel.session.catch_up()
    proposed = fusion.saved_as or proposed_path(fusion, _kind(fusion) + _ENDING)
    if path := panel.ask_to_save("Save the result", str(proposed), IMAGE_FILES):
        files = saved_paths(path, with_maps or fusion.browsed)
        maps = [file for key, file in files.items() if key not in ("image", "work")]
        # An earlier result's files go with the image that the user has given up.
        if panel.may_replace(
            filter(_is_foreign, maps) if SavedResult.find(path) else [*maps, files["work"]]
        ):
            _save(panel, {fusion: path}, with_maps, then)


def save_all(
    panel: Panel,
    specimens: Sequence[Specimen],
    *,
    with_maps: bool,
    then: Callable[[], object] = lambda: None,
) -> None:
    """Save what is unsaved: over its own file, or else into a folder that is asked for once."""
    panel.session.catch_up()
    if not (unsaved := [fusion for specimen in specimens for fusion in specimen.unsaved]):
        panel.say(_left_unsaved(specimens) or "Everything is saved.")
        return
    # A file that was opened twice can take only one of its results.
    owners = {fusion.saved_as.resolve(): fusion for fusion in unsaved if fusion.saved_as}
    paths = {fusion: fusion.saved_as for fusion in owners.values() if fusion.saved_as}
    if new := [fusion for fusion in unsaved if fusion not in paths]:
        if not (folder := panel.ask_for_folder("Choose a folder for the results")):
            return
        used = [f.saved_as for f in panel.session.results if f.saved_as]
        taken = [path.name.removesuffix(_ENDING) for path in used if path.parent == folder]
        names = distinct([*taken, *(proposed_path(f, _kind(f)).name for f in new)])[len(taken) :]
        paths |= {f: folder / (name + _ENDING) for f, name in zip(new, names, strict=True)}
        if not panel.may_replace(p for f in new for p in saved_paths(paths[f], with_maps).values()):
            return
    _save(panel, paths, with_maps, then)


def _left_unsaved(specimens: Sequence[Specimen]) -> str:
    names = ", ".join(each.name for each in specimens if each.marks_unsaved and not each.results)
    return f"The work on {names} can only be saved with a result. Fuse it first." * bool(names)


def _is_foreign(path: Path) -> bool:
    try:
        return not read_provenance(path)
    except FusionError:
        return True


def _kind(fusion: Fusion) -> str:
    return (
        "_preview"
        if fusion.request.trial == "preview"
        else "_slab"
        if fusion.shown_slab()
        else "_fused"
    )


def _save(
    panel: Panel, paths: dict[Fusion, Path], with_maps: bool, then: Callable[[], object]
) -> None:
    """One result after another, so that a failure leaves the earlier ones marked as saved."""
    waiting = list(paths.items())

    def start() -> None:
        fusion, path = waiting.pop(0)
        work = partial(Snapshot.of(fusion).save, path, with_maps)
        panel.start(f"Saving {path.name}", work, partial(done, fusion, path))

    def done(fusion: Fusion, path: Path, state: State) -> None:
        for other in panel.session.results:
            if (
                other is not fusion
                and other.saved_as
                and other.saved_as.resolve() == path.resolve()
            ):
                other.specimen.mark_replaced(other)
        fusion.specimen.mark_saved(fusion, state, path)
        panel.autosaver.catch_up()
        if waiting:
            start()
            return
        then()
        saved = path.name if len(paths) == 1 else f"{len(paths)} results"
        panel.say(f"Saved {saved}. {_left_unsaved(panel.session.specimens)}".strip())

    start()


def close_specimen(panel: Panel, specimen: Specimen, *, with_maps: bool) -> None:
    """Close a specimen with all its layers, after asking about anything that is not saved."""
    session, close = panel.session, partial(panel.session.close, specimen)
    own = session.own_layers(specimen)
    others = [x for x in session.closing(specimen) if x not in own and DERIVED not in x.metadata]
    added = [layer.name for layer in others if not (layer.source.path or paths_of(layer))]
    is_unsaved = bool(specimen.unsaved or specimen.marks_unsaved)
    if not (is_unsaved or added):
        close()
        return
    text = f"The work on {specimen.name} is not saved." * is_unsaved
    if added:
        text += f" These layers close with it, and Save does not write them: {', '.join(added)}."
    answers = ["Close without saving", *["Save and close"] * bool(specimen.unsaved)]
    answer = ask_which(panel.native, f"Close {specimen.name}", text.strip(), answers)
    if answer == 0:
        specimen.abandon()
        close()
    elif answer == 1 and len(specimen.unsaved) == 1:
        save_result(panel, specimen.unsaved[0], with_maps=with_maps, then=close)
    elif answer == 1:
        save_all(panel, [specimen], with_maps=with_maps, then=close)
