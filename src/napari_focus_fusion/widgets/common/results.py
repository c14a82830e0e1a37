"""Saving and reopening results, and the base of the widgets that work on one."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

from magicgui.widgets import Widget
from napari.layers import Layer
from qtpy.compat import isalive
from qtpy.QtCore import QTimer

from ...core.base.errors import FusionError
from ...core.base.run import Progress
from ...io.reading import read_stack
from ...io.saved import SavedResult, WrongSource
from ...io.writing import saved_paths
from ..specimen.canvas import one_view
from ..specimen.layers import main_specs
from ..specimen.reader import DERIVED, ORIGIN, LayerData, channel_layers, loaded, name_of
from ..specimen.recognition import file_of, guess_stack
from ..specimen.saving import IMAGE_FILES, proposed_path, save_fusion
from ..specimen.session import Frame, FuseRequest, settle_calibration
from ..specimen.specimen import ROLES, FinishedFusion, LayerInput, fusions_in
from ..tasks import notifying
from .controls import button, choice, offer
from .panel import PLUGIN, Panel
from .stack_picker import image_layers

_SAVED: "WeakKeyDictionary[Any, SavedResult | None]" = WeakKeyDictionary()


def add_stack(viewer: Any, layers: Sequence[Any]) -> None:
    """Add layers and fit the view to them.

    One of the plugin's samples gives way, with its results, unless the user has added anything.
    Its units and its Z step would otherwise disturb those of the new stack.
    """
    one_view(viewer)
    if len(viewer.layers) and all(map(_is_sample, viewer.layers)):
        viewer.layers.clear()
    for layer in layers:
        viewer.add_layer(layer)
    # napari cannot fit the view to layers that lack some of its dimensions.
    viewer.fit_to_view(layers=layers if layers[0].ndim == viewer.dims.ndim else None)


def _is_sample(layer: Any) -> bool:
    if layer not in ROLES:
        return bool(layer.source.sample and layer.source.sample[0] == PLUGIN)
    fusion = ROLES[layer].fusion
    sources = [member.layer() for member in fusion.source.members]
    return not fusion.retouch.edited and all(x is not None and _is_sample(x) for x in sources)


class ReopenOffer:
    """A button that appears when napari has opened a saved result as a plain image."""

    _tried: ClassVar[SavedResult | None] = None

    def __init__(self, panel: Panel) -> None:
        self._panel = panel
        self.saved: SavedResult | None = None
        self.button = button("", self.accept, "Bring back its stack, its maps and its strokes.")
        self.button.native.setMinimumWidth(1)  # A long name must not widen the dock.

    def follow_layers(self) -> None:
        """Offer the topmost."""
        found = map(_saved_behind, reversed(_originals(self._panel.viewer)))
        self.saved = next(filter(None, found), None)
        self.button.visible = self.saved is not None
        if self.saved is not None:
            self.button.text = f"Go on with {self.saved.path.name}".replace("&", "&&")

    def accept(self, *, once: bool = False) -> None:
        """Reopen the result that is on offer: with `once`, only if that has not been tried."""
        saved = self.saved
        if saved is None or self._panel.busy or (once and saved is ReopenOffer._tried):
            return
        ReopenOffer._tried = saved
        QTimer.singleShot(0, self._begin)  # A dialog must wait until the dock is in its place.

    def _begin(self) -> None:
        if self.saved is not None and isalive(self._panel.native):
            with notifying(self._panel.native):
                Reopening(self._panel, self.saved).begin()


class Reopening:
    """Looks for the source in the viewer, then on the disk, and then asks the user."""

    def __init__(self, panel: Panel, saved: SavedResult) -> None:
        self._panel, self._viewer, self._saved = panel, panel.viewer, saved

    def begin(self) -> None:
        """Start. The rest follows in the background."""
        paths = self._saved.locate_source()
        on_disk = partial(self._read, paths) if paths else self._ask
        if (source := self._in_viewer(paths)) is not None:
            self._restore(source, [], lambda _: on_disk())
        else:
            on_disk()

    def _in_viewer(self, paths: list[Path] | None) -> LayerInput | None:
        """The open layers of these files. Any stack is worth a try if no files are on record."""
        wanted = [path.absolute() for path in paths or self._saved.recorded_paths]
        layers = [x for x in _originals(self._viewer) if not wanted or _paths(x) == wanted]
        try:
            source = LayerInput.of(guess_stack(layers))
        except FusionError:
            return None
        alike = source.calibration.scale == self._saved.record.calibration.scale
        return source if alike else None

    def _read(self, paths: list[Path]) -> None:
        name = name_of(Path(os.path.commonpath(paths)))

        def work(progress: Progress) -> list[LayerData] | FusionError:
            try:
                stack = self._saved.open_source(paths)
                return channel_layers(stack, name, loaded(stack, progress))
            except FusionError as error:
                return error

        def done(found: list[LayerData] | FusionError) -> None:
            if isinstance(found, FusionError):
                self._ask(found)
                return
            layers = [Layer.create(*each) for each in found]
            try:
                source = LayerInput.of(layers, "".join(layers[0].axis_labels) + "S" * layers[0].rgb)
            except FusionError as error:
                self._ask(error)
            else:
                self._restore(source, layers, self._ask)

        self._panel.start(f"Opening {name}", work, done)

    def _restore(
        self, source: LayerInput, new: list[Any], failed: Callable[[FusionError], None]
    ) -> None:
        saved = self._saved

        def work(progress: Progress) -> Frame | FusionError:
            try:
                part = source.cropped(saved.region)
            except FusionError as error:
                return error
            try:
                retouch, _ = saved.restore(part.stack, progress)
            except WrongSource as error:
                return error
            job = retouch.job
            fusion = FinishedFusion(part, job.settings, job, retouch.result, retouch)
            fusion.saved_as = saved.path
            return fusion, main_specs(fusion)

        def done(frame: Frame | FusionError) -> Iterator[None]:
            if isinstance(frame, FusionError):
                failed(frame)
                return
            for layer in self._plain_layers():
                self._viewer.layers.remove(layer)
            if new:
                add_stack(self._viewer, new)
                yield
            yield from FuseRequest.behind(frame[0]).showing(self._viewer, frame)
            self._panel.say(
                f"Opened {saved.path.name}{' with its strokes' * frame[0].retouch.edited}."
            )
            self._panel.on_reopened(frame[0].settings)

        self._panel.start(f"Opening {saved.path.name}", work, done)

    def _plain_layers(self) -> list[Any]:
        return [x for x in _originals(self._viewer) if _paths(x) == [self._saved.path.absolute()]]

    def _ask(self, error: FusionError | None = None) -> None:
        panel, saved = self._panel, self._saved
        was = "".join(f" It was {path}." for path in saved.recorded_paths[:1])
        why = error or f"The stack from which {saved.path.name} was fused cannot be found.{was}"
        choices = ("Choose files…", "Choose folder…", "The image alone")
        answer = panel.ask_which("Where is the stack?", f"{why}\n\nRetouching needs it.", choices)
        if answer == 0 and (paths := panel.ask_for_files("Choose the stack's file or files")):
            self._read(paths)
        elif answer == 1 and (folder := panel.ask_for_folder("Choose the stack's folder")):
            self._read([folder])
        elif answer == 2 and not self._plain_layers():
            found = channel_layers(read_stack(saved.path), name_of(saved.path))
            add_stack(self._viewer, [Layer.create(*each) for each in found])


def _originals(viewer: Any) -> Sequence[Any]:
    return [layer for layer in image_layers(viewer) if DERIVED not in layer.metadata]


def _paths(layer: Any) -> list[Path]:
    names = layer.metadata.get(ORIGIN, {}).get("paths", [file_of(layer)])
    return [Path(name).absolute() for name in names if name]


def _saved_behind(layer: Any) -> SavedResult | None:
    if layer not in _SAVED:
        _SAVED[layer] = SavedResult.among(_paths(layer))
    return _SAVED[layer]


def save_result(panel: Panel, fusion: FinishedFusion, *, with_maps: bool) -> None:
    """With its maps, and its strokes if it has any, a result can be opened again to go on."""
    settle_calibration(panel.viewer)
    ending = "_preview.ome.tif" if fusion.preview else "_fused.ome.tif"
    proposed = fusion.saved_as or proposed_path(fusion, ending)
    if not (path := panel.ask_to_save("Save the result", str(proposed), IMAGE_FILES)):
        return
    _, *beside = saved_paths(path, with_maps or fusion.series is not None).values()
    # An earlier result's files go with the image that the user has given up.
    if not (SavedResult.find(path) or panel.may_replace(beside)):
        return

    def done(_: None) -> None:
        fusion.saved_as = path
        note = " Open it in Fuse to go on another day."
        panel.say(f"Saved {path.name}{' and its maps' * with_maps}.{note}")

    panel.start("Saving", partial(save_fusion, fusion, path, with_maps), done)


class ResultPanel(Panel):
    """A panel with a drop-down of results, which jumps to each new one."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.result = choice("Result", "A result of the Fuse widget or of fuse_layer.")
        self._shown: FinishedFusion | None = None
        self.offer = ReopenOffer(self)
        self.result.changed.connect(self._notice)

    def lay_out(
        self, body: Iterable[Any], footer: Iterable[Widget] = (), starters: Sequence[Widget] = ()
    ) -> None:
        """Lead with the offer to go on with a saved result."""
        super().lay_out([self.offer.button, *body], footer, starters)

    @property
    def fusion(self) -> FinishedFusion | None:
        """The chosen result."""
        layer = self.result.value
        return ROLES[layer].fusion if layer is not None else None

    @property
    def channel(self) -> int:
        """The channel of the selected layer, which matters if each has a map of its own."""
        active = self.viewer.layers.selection.active
        return ROLES[active].channel if active in self.layers("") else 0

    def required(self) -> FinishedFusion:
        """The chosen result, for an action that needs one."""
        if (fusion := self.fusion) is None:
            raise FusionError(
                "There is no result yet. Fuse a stack first, or open a saved result in Fuse."
            )
        return fusion

    def follow_layers(self) -> None:
        """List each result by its fused layer."""
        known = {ROLES[layer].fusion for layer in self.result.choices}
        layers = [
            (fusion.layers_in(self.viewer, "fused") or fusion.layers_in(self.viewer))[0]
            for fusion in fusions_in(self.viewer)
        ]
        offer(self.result, [(layer.name, layer) for layer in reversed(layers)])
        with self.result.changed.blocked():
            for layer in layers:
                if ROLES[layer].fusion not in known:
                    self.result.value = layer
        self._notice()
        self.offer.follow_layers()

    def on_show(self) -> None:
        """Leave the view of a result beside its maps, in which nothing can be drawn.

        With no result to work on, go on with a saved one that is open as a plain image.
        """
        one_view(self.viewer)
        if self.fusion is None:
            self.offer.accept(once=True)

    def on_result(self) -> None:
        """Show another result, or none."""

    def layers(self, kind: str) -> list[Any]:
        """The chosen result's layers of one kind that are in the viewer."""
        return self.fusion.layers_in(self.viewer, kind) if self.fusion else []

    def _notice(self) -> None:
        if self.fusion is not self._shown:
            self._shown = self.fusion
            self.on_result()
