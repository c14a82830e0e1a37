"""A finished fusion, and which layers show it."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np

from ...core.base.run import Progress
from ...core.compose.slab import Slab
from ...core.engine.job import FusionJob
from ...core.engine.questions import projected
from ...core.engine.retouch import Retouch
from ...core.engine.whole import fuse_whole
from ...core.result import FusionResult
from ...core.settings import FusionSettings
from ...core.stack.axes import Position
from ..inputs.layer_input import LayerInput


@dataclass(eq=False)
class FinishedFusion:
    """A result with all that Inspect, Retouch and Copy as Python need to know about it.

    Attributes
    ----------
    source
        The part of the layers that the result lies on.
    uncropped
        The part that was asked for, if the result was cropped after aligning.
    retouch
        Owns the index map that users paint on.
    projection
        The result with the slab of `settings` for its image, if they have one. `job` has none.
    extras
        The optional layers that were asked for.
    series
        The whole series, if this is the time point that a user is browsing.
    follower
        What keeps the layers up to date. napari only holds its callbacks weakly.
    saved_as
        The file that it was last saved to, or opened from.
    z_down
        Whether the user has said that Z grows downwards; see `Topography`.
    """

    source: LayerInput
    settings: FusionSettings
    job: FusionJob
    result: FusionResult
    retouch: Retouch
    extras: list[str] = field(default_factory=list)
    preview: bool = False
    series: LayerInput | None = None
    follower: Any = None
    z_down: bool = False
    uncropped: LayerInput | None = None
    saved_as: Path | None = None
    projection: FusionResult | None = None

    def __post_init__(self) -> None:
        if self.settings.crop and self.uncropped is None:
            self.source, self.uncropped = self.source.narrowed(self.job.window), self.source

    @classmethod
    def compute(
        cls,
        source: LayerInput,
        settings: FusionSettings,
        progress: Progress | None = None,
        workers: int | None = None,
    ) -> Self:
        """Fuse. This touches no layer, so it can run on any thread."""
        job = FusionJob(source.stack, None, settings.with_slab(None))
        job.check_offsets(settings.slab)
        result = fuse_whole(job, workers, progress)
        made = cls(source, settings, job, result, Retouch(job, result))
        if settings.slab:
            at_the_end = progress and (lambda _, total: progress(total, total))
            made.projection = made.project(settings.slab, at_the_end)
        return made

    def project(self, slab: Slab, progress: Progress | None = None) -> FusionResult:
        """The result with a slab for its image. Retouched pixels lie in their painted planes."""
        with self.retouch.settled() as result:
            painted = result.index_map != self.result.index_map
            height = np.where(painted, result.index_map, result.height)
        image, axes = projected(self.job, height, slab, progress)
        provenance = result.provenance | self.settings.with_slab(slab).to_dict()
        return replace(result, image=image, axes=axes, height=height, provenance=provenance)

    @property
    def requested(self) -> LayerInput:
        """What the user chose to fuse."""
        return self.series or self.uncropped or self.source

    def layers(self, kind: str = "") -> list[Any]:
        """The living layers that show this fusion, or those of one kind, such as "fused"."""
        return [
            layer
            for layer, role in list(ROLES.items())
            if role.fusion is self and kind in ("", role.kind)
        ]

    def layers_in(self, viewer: Any, kind: str = "") -> list[Any]:
        """Those of `layers` that are in a viewer, from the bottom up."""
        own = self.layers(kind)
        return [layer for layer in viewer.layers if layer in own]

    def position(self, point: Any, channel: int = 0) -> Position:
        """The position of the maps at a point in the viewer."""
        index = {"C": channel, **self.source.geometry().nearest(point)}
        return tuple(index[letter] for letter in self.job.layout.position_axes)


class Role(NamedTuple):
    """What a layer shows: `kind` of `fusion`, for one of the source's channel layers."""

    fusion: FinishedFusion
    kind: str
    channel: int = 0


# Not in `layer.metadata`, which napari copies with a layer and hands to writers.
ROLES: "WeakKeyDictionary[Any, Role]" = WeakKeyDictionary()


def fusions_in(viewer: Any) -> list[FinishedFusion]:
    """The fusions that have a layer in the viewer, from the bottom up."""
    return list(dict.fromkeys(ROLES[layer].fusion for layer in viewer.layers if layer in ROLES))


def relatives(viewer: Any, source: LayerInput) -> list[FinishedFusion]:
    """The fusions in the viewer that were made from any of a source's layers."""
    own = {id(member.layer() or member.data) for member in source.members}
    return [
        fusion
        for fusion in fusions_in(viewer)
        if own & {id(member.layer() or member.data) for member in fusion.source.members}
    ]


def current_fusion(viewer: Any) -> FinishedFusion | None:
    """The fusion of the selected layer, or else the topmost."""
    active = viewer.layers.selection.active
    if active is not None and active in ROLES:
        return ROLES[active].fusion
    return next(reversed(fusions_in(viewer)), None)
