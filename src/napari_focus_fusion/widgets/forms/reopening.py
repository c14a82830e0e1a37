"""Bring a saved result back with its source, its maps and its strokes."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

from napari.layers import Layer
from qtpy.compat import isalive
from qtpy.QtCore import QTimer

from ...core.base.errors import FusionError
from ...core.base.run import Progress
from ...io.reading import read_stack
from ...io.saved import SavedResult, WrongSource
from ..inputs.file_metadata import file_of
from ..inputs.guessing import guess_stack
from ..inputs.layer_input import LayerInput
from ..kit.controls import button
from ..kit.panel import Panel
from ..kit.tasks import notifying
from ..opening.file_layers import DERIVED, ORIGIN, LayerData, channel_layers, loaded, name_of
from ..outputs.browsing import Frame
from ..outputs.finished import FinishedFusion
from ..outputs.layers import main_specs
from ..outputs.request import FuseRequest
from .arrival import add_stack
from .stack_picker import image_layers

_SAVED: "WeakKeyDictionary[Any, SavedResult | None]" = WeakKeyDictionary()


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
                retouch = saved.restore(part.stack, progress)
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
