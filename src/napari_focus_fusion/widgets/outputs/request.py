"""One way from layers to layers, for the widgets and for the console."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from napari.layers import Layer

from ...core.base.errors import check_choice
from ...core.base.run import Progress
from ...core.differences import differences
from ...core.settings import FusionSettings
from ..inputs.layer_input import LayerInput
from ..kit.grid import one_view
from .browsing import Frame, SeriesBrowser, point_in_view
from .calibrating import follow_calibration, settle_calibration
from .finished import ROLES, FinishedFusion, Role, fusions_in
from .following import PaintFollower
from .layers import EXTRAS, LayerSpec, extra_specs, main_specs
from .view import bring_out, reveal


@dataclass(frozen=True)
class FuseRequest:
    """What to fuse and what to add.

    Attributes
    ----------
    browse
        Fuse each stack of a series only when it comes into view.
    preview
        The layers replace those of the last preview.
    """

    source: LayerInput
    settings: FusionSettings
    extras: tuple[str, ...] = ()
    browse: bool = False
    preview: bool = False

    def __post_init__(self) -> None:
        for extra in self.extras:
            check_choice("An extra layer", extra, EXTRAS)

    @classmethod
    def behind(cls, fusion: FinishedFusion) -> "FuseRequest":
        """The request that would make this fusion again."""
        source = fusion.requested
        return cls(source, fusion.settings, (*fusion.extras,), fusion.series is not None)

    def compute(self, point: Any, progress: Progress | None, workers: int | None = None) -> Frame:
        """Do the slow part, on any thread. `point` is where the viewer's sliders are."""
        source = self.source
        if self._browses:
            source = source.cropped({**source.region, **point_in_view(source, point)})
        fusion = FinishedFusion.compute(source, self.settings, progress, workers)
        fusion.extras, fusion.preview = list(self.extras), self.preview
        return fusion, main_specs(fusion) + extra_specs(fusion, self.extras, progress)

    def show(self, viewer: Any, frame: Frame) -> None:
        """Add the layers, on the main thread."""
        for _ in self.showing(viewer, frame):
            pass

    def showing(self, viewer: Any, frame: Frame) -> Iterator[None]:
        """`show`, with a yield between layers: napari takes 0.1 s or more to add each."""
        fusion, specs = frame
        one_view(viewer)
        follow_calibration(viewer)
        _remove_previews(viewer)
        _tell_apart(viewer, fusion, specs)
        first, *others = [_create(spec, fusion) for spec in specs]
        viewer.add_layer(first)
        if self._browses:
            SeriesBrowser(viewer, frame, self.source)
        else:
            fusion.follower = PaintFollower(fusion, viewer.dims)
        for layer in others:
            yield
            viewer.add_layer(layer)
        if first in viewer.layers:
            viewer.layers.selection.active = first
        settle_calibration(viewer)  # It may have changed during the run.
        if not fusion.preview:
            reveal(viewer, fusion, source=False)
            bring_out(viewer, fusion, fusion.layers_in(viewer, "slab"))

    @property
    def _browses(self) -> bool:
        return self.browse and bool(self.source.series_axes)


def _tell_apart(viewer: Any, fusion: FinishedFusion, specs: list[LayerSpec]) -> None:
    """If an earlier result has these names, add the settings that differ from its own."""
    name = specs[0].keywords["name"]
    if name in viewer.layers and (earlier := ROLES.get(viewer.layers[name])):
        theirs, ours = differences([earlier.fusion.result.provenance, fusion.result.provenance])
        for spec in specs if ours or theirs else ():
            spec.keywords["name"] += f" ({ours or f'without {theirs}'})"


def _remove_previews(viewer: Any) -> None:
    stale = [old for old in fusions_in(viewer) if old.preview and not old.retouch.edited]
    layers = [layer for old in stale for layer in old.layers() if layer in viewer.layers]
    if layers:
        with viewer.layers.batched_update():  # Or napari collects garbage after each layer.
            for layer in layers:
                viewer.layers.remove(layer)


def add_layers(
    viewer: Any, specs: Iterable[LayerSpec], fusion: FinishedFusion | None = None
) -> list[Any]:
    """Add new layers. napari numbers a name that is taken, so nothing is replaced."""
    return [viewer.add_layer(_create(spec, fusion)) for spec in specs]


def _create(spec: LayerSpec, fusion: FinishedFusion | None) -> Any:
    layer = Layer.create(spec.data, spec.keywords, spec.layer_type)
    if spec.kind in ("height", "confidence"):
        layer.colorbar.size, layer.colorbar.font_size, layer.colorbar.visible = (12, 100), 8, True
    if fusion is not None:
        ROLES[layer] = Role(fusion, spec.kind, spec.channel)
    return layer
