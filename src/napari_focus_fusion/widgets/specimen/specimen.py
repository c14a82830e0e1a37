"""What the user works on: a stack, its calibration, settings, results, strokes and drawing.

A `Specimen` knows no viewer and no window. Layers and docks show it, and follow its signals.
Its results are `Fusion`s, which hold all that the widgets ask of the engine.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from psygnal import Signal

from ...core.api import compose_job, fuse
from ...core.base.arrays import Array, is_dask, to_numpy
from ...core.base.budgets import LAYER_BYTES
from ...core.base.errors import FusionError, FusionWarning, check_choice, warn
from ...core.base.run import Progress, Run
from ...core.compose.slab import Slab
from ...core.drawing import Drawing
from ...core.engine.inspect import AlignedStack, focus_curve, patch_codes, side_view
from ...core.engine.job import check_offsets
from ...core.engine.retouch import Retouch
from ...core.methods.cnnsr.explanation import PatchCode
from ...core.result import FusionResult
from ...core.settings import FusionSettings
from ...core.stack.axes import Layout, Position
from ...core.stack.blocks import DaskBlocks
from ...core.stack.calibration import Calibration
from ...core.stack.stack import Stack, as_array, chunk_shape, is_masked
from .geometry import Axis, Geometry
from .recognition import calibration_of, checked_axes, colour_of, paths_of, shared_name

Region = Mapping[str, range]
"""A part of a stack, by axis letter. Steps along Y and X stand for a level of a pyramid."""

WHOLE: Region = {}
EXTRAS = ("height", "confidence", "stages", "surface", "doubtful")
PICTURES = ("fused", "slab")


def full_resolution(layer: Any) -> Any:
    """A layer's pixels. NumPy would read the coarsest level of a multiscale layer."""
    return as_array(layer.data[0] if layer.multiscale else layer.data)


class LayerStack(Stack):
    """A region of arrays of one shape, stacked along a new first axis if there are several.

    It is never a dask array itself, so that fusing it does the work at once.
    """

    def __init__(
        self,
        parts: Sequence[Any],
        axes: str,
        calibration: Calibration,
        region: Region,
    ) -> None:
        self.parts = [DaskBlocks(part) if is_dask(part) else part for part in parts]
        self.axes = axes
        self.calibration = calibration
        leading = (len(parts),) if len(parts) > 1 else ()
        self._spans = [
            region.get(letter, range(length))
            for letter, length in zip(axes, (*leading, *parts[0].shape), strict=True)
        ]
        self._part_axes = axes[len(leading) :]
        self.shape = tuple(map(len, self._spans))
        self.dtype = np.dtype(parts[0].dtype)
        stored = chunk_shape(parts[0])
        self.chunks = stored and (1,) * len(leading) + stored
        self.masked = any(map(is_masked, parts))
        self.cache_bytes = LAYER_BYTES if stored else 0

    def __getitem__(self, key: Any) -> Array:
        key = key if isinstance(key, tuple) else (key,)
        key += (slice(None),) * (len(self.shape) - len(key))
        chosen = [span[index] for span, index in zip(self._spans, key, strict=True)]
        numbers = chosen.pop(0) if len(self.parts) > 1 else 0
        inner = [slice(i.start, i.stop, i.step) if isinstance(i, range) else i for i in chosen]
        if isinstance(numbers, range):
            join = np.ma.stack if self.masked else np.stack
            return join([self._read(number, inner) for number in numbers])
        return self._read(numbers, inner)

    def _read(self, number: int, key: list[Any]) -> Array:
        return to_numpy(self.parts[number][tuple(key)], keep_mask=self.masked)


class Teaching(NamedTuple):
    """Strokes of "this" and "not this", as (Z, Y, X) labels on one stack of a series."""

    labels: Array
    region: Region

    @property
    def at(self) -> dict[str, int]:
        """The index of that stack on each axis of the series."""
        return {letter: span.start for letter, span in self.region.items()}


class Specimen:
    """A stack, and all that the user has done to it.

    Parameters
    ----------
    layers
        One layer that holds the stack, several that are its planes, or several that are its
        channels. The specimen keeps their pixels, even if they leave the viewer.
    axes
        The axis letters of each layer's data. By default they are guessed.

    Attributes
    ----------
    across
        The letter of the axis that runs across the layers: "Z", "C", or "" for one layer.
    calibration, recorded
        The one calibration of the stack and its results, and what it was at first.
    geometries
        Where each layer lay when it was last looked at.
    settings
        Those for the next fusion, once any have been chosen.
    results, result
        All fusions, and the one that is being worked on.
    drawing, teaching
        What was drawn for measuring, in pixels of the whole stack, and painted for teaching.
    annotations
        The layers that show those two, under "drawing" and "teaching".
    revision
        Counts the changes to anything that is saved with a result.
    """

    calibrated = Signal(object)
    drawn = Signal(object)
    changed = Signal()
    """Follows the other two, and any change to the results or to what is unsaved."""

    def __init__(self, layers: Sequence[Any], axes: str | None = None) -> None:
        self.layer_axes, self.across = checked_axes(layers, axes)
        self.layers = tuple(layers)
        self._data = [layer.data for layer in layers]
        self._levels = [
            [*map(as_array, layer.data if layer.multiscale else [layer.data])] for layer in layers
        ]
        self.geometries = [Geometry.of(layer, self.layer_axes) for layer in layers]
        self.calibration = self.recorded = calibration_of(layers, self.layer_axes, self.across)
        self.settings: FusionSettings | None = None
        self.results: list[Fusion] = []
        self.result: Fusion | None = None
        self.teaching: Teaching | None = None
        self.annotations: dict[str, Any] = {}
        self.revision = 0
        self._drawing = Drawing()
        self._drawn_at = self._calibrated_at = self._saved_at = 0

    def is_of(self, layers: Sequence[Any], axes: str | None = None) -> bool:
        """Whether it is made of just these layers, with the pixels that they hold now."""
        same = tuple(layers) == self.layers and axes in (None, self.layer_axes)
        return same and all(x.data is data for x, data in zip(layers, self._data, strict=True))

    @property
    def name(self) -> str:
        """What the layers' names have in common."""
        names = [str(layer.name) for layer in self.layers]
        return (len(names) > 1 and shared_name(names)) or names[0]

    @property
    def paths(self) -> list[Path]:
        """The files and folders that the layers were opened from, each once."""
        return list(dict.fromkeys(path for layer in self.layers for path in paths_of(layer)))

    @property
    def axes(self) -> str:
        """The axis letters of the whole stack."""
        return self.across + self.layer_axes

    @property
    def series_axes(self) -> str:
        """The axes, such as time, along which there are several stacks."""
        axes = self.geometry().axes
        return "".join(a.letter for a in axes if a.letter not in "ZCYX" and a.length > 1)

    @property
    def channel_names(self) -> tuple[str, ...]:
        """A name for each channel, or nothing if there is no channel axis."""
        count = self.geometry()["C"].length if "C" in self.layer_axes else 0
        count = len(self.layers) if self.across == "C" else count
        known = self.calibration.channel_names
        return known if len(known) == count else ("channel",) * count

    def geometry(self, region: Region = WHOLE, channel: int = 0) -> Geometry:
        """Where a region lies on one of the layers. Planes that are layers get a Z."""
        geometry = self.geometries[channel].cropped(region)
        if self.across == "Z":
            z = Geometry((Axis("Z", len(self.layers), label="Z"),), geometry.affine)
            in_pixels = geometry.axes[-1].unit == "pixel"
            return geometry.with_leading((z if in_pixels else z.calibrated(self.calibration))["Z"])
        return geometry

    def check(self, region: Region = WHOLE) -> None:
        """Refuse a specimen that is one picture, and a region that it does not have."""
        if "Z" not in self.axes:
            raise FusionError(
                f"Layer {self.name!r} is one picture. Select a stack, or two or more planes."
            )
        for letter, span in region.items():
            if letter in "ZCS" or letter not in self.layer_axes:
                raise FusionError(
                    f"A region cannot limit {letter!r}. Use Y, X or an axis such as time; these "
                    f"layers have {self.layer_axes!r}."
                )
            length, steps = self.geometry()[letter].length, self.steps if letter in "YX" else [1]
            if not (isinstance(span, range) and span.step in steps and 0 <= span.start < span.stop):
                raise FusionError(f"The region of {letter} must be like range(0, {length}).")
            if span.stop > length:
                raise FusionError(f"The region of {letter} must end at {length} or before.")

    @property
    def steps(self) -> dict[int, int]:
        """The levels of a pyramid that hold every plane, by the side of their pixels."""
        found: dict[int, int] = {}
        whole = self._levels[0][0].shape
        for level, arrays in enumerate(zip(*self._levels, strict=False)):
            step = round(whole[(x := self.layer_axes.index("X"))] / arrays[0].shape[x])
            sides = zip(self.layer_axes, whole, arrays[0].shape, strict=True)
            if all(abs(n / (step if a in "YX" else 1) - kept) < 1 for a, n, kept in sides):
                found.setdefault(step, level)
        return found

    def stack(self, region: Region = WHOLE) -> LayerStack:
        """The pixels of a region, with their axes and calibration."""
        self.check(region)
        step, spans = region.get("X", range(1)).step, dict(region)
        for letter in region.keys() & {"Y", "X"}:
            first = region[letter].start // step
            spans[letter] = range(first, first + len(region[letter]))
        arrays = [levels[self.steps[step]] for levels in self._levels]
        return LayerStack(arrays, self.axes, self.calibration_of(region), spans)

    def pixels(self) -> LayerStack:
        """All of them, even if they are one picture."""
        arrays = [levels[0] for levels in self._levels]
        return LayerStack(arrays, self.axes, self.calibration_of(WHOLE), WHOLE)

    def calibration_of(self, region: Region) -> Calibration:
        """The calibration of a region, with the colours that channel layers have now."""
        known = self.calibration
        if len(region.get("P", ())) == 1:
            known = known.at(region["P"].start)
        known = known.shifted({letter: span.start for letter, span in region.items()})
        coarse = {a: known.scale.get(a, 1) * s.step for a, s in region.items() if s.step > 1}
        colours = map(colour_of, self.layers) if self.across == "C" else known.channel_colors
        return replace(known, scale={**known.scale, **coarse}, channel_colors=tuple(colours))

    def placement(self, region: Region) -> Array | None:
        """The transforms of planes that the user has moved against each other, or None."""
        if self.across != "Z" or not self.layer_axes.removesuffix("S").endswith("YX"):
            return None
        to_world = np.array([each.cropped(region).matrix[-3:, -3:] for each in self.geometries])
        transforms = np.linalg.inv(to_world[0]) @ to_world
        if np.allclose(transforms, np.eye(3), atol=1e-6):
            return None
        sides = [self.geometry(region)[letter].length for letter in "YX"]
        if (np.abs(transforms[:, :2, 2]) >= sides).any():
            raise FusionError(
                "Some of these planes lie beside the first, and not on it. Move them onto each "
                "other, or reset their transforms."
            )
        return transforms

    def stack_at(self, point: Sequence[float]) -> dict[str, range]:
        """The region of a series that is the one stack at a point in the viewer."""
        index = self.geometry().nearest(point)
        return {letter: range(index[letter], index[letter] + 1) for letter in self.series_axes}

    def calibrate(self, calibration: Calibration) -> None:
        """Give the stack and all its results another calibration."""
        if calibration != self.calibration:
            is_new = self._saved_at or calibration.steps(unlike=self.recorded)
            self._calibrated_at = self.revision + 1 if is_new else 0
        self.calibration = calibration
        self.calibrated.emit(self)
        self.touch()

    @property
    def drawing(self) -> Drawing:
        """The lines and regions, in pixels of the whole stack, and how heights are read."""
        return self._drawing

    @drawing.setter
    def drawing(self, drawing: Drawing) -> None:
        if drawing != self._drawing:
            self._drawing = drawing
            self.drawn.emit(self)
            self.touch(by_hand=True)

    def erase(self, kind: str) -> None:
        """Give up the shapes of the "drawing", or the strokes of "teaching"."""
        if kind == "drawing":
            self.drawing = replace(self.drawing, lines=(), base=(), regions=())
        else:
            self.teaching = None
            self.touch()

    def touch(self, *, by_hand: bool = False) -> None:
        """Note a change that is not saved. Drawing and teaching are work `by_hand`."""
        self.revision += 1
        self._drawn_at = self.revision if by_hand else self._drawn_at
        self.changed.emit()

    def use(self, settings: FusionSettings) -> None:
        """Choose the settings for the next fusion."""
        self.settings = settings
        self.changed.emit()

    def add(self, fusion: "Fusion") -> None:
        """Take a new result, and work on it."""
        self.results.append(fusion)
        self.select(fusion)

    def remove(self, fusion: "Fusion") -> None:
        """Give up a result."""
        self.results.remove(fusion)
        self.select(next(reversed(self.results), None) if fusion is self.result else self.result)

    def select(self, fusion: "Fusion | None") -> None:
        """Work on one of the results."""
        self.result = fusion
        self.changed.emit()

    @property
    def main_result(self) -> "Fusion | None":
        """The result in hand or, if that is only a trial, the last one that is not."""
        kept = [each for each in self.results if not each.request.trial or each.painted]
        return self.result if self.result in kept or not kept else kept[-1]

    @property
    def unsaved(self) -> list["Fusion"]:
        """What saving all would write: the main result, and any other with work at risk."""
        own, at_risk = self.main_result, self.at_risk
        changed = own and not own.request.trial and own.saved != own.state
        return [each for each in self.results if each in at_risk or (changed and each is own)]

    @property
    def at_risk(self) -> list["Fusion"]:
        """The results with unsaved work that no button would make again."""
        bearer = self.main_result if self.marks_unsaved else None
        return [each for each in self.results if each.painted or each is bearer]

    @property
    def marks_unsaved(self) -> bool:
        """Whether there is a drawing, teaching or a typed step that no result was saved with."""
        drawn = self._drawn_at if self.teaching or self._drawing != Drawing() else 0
        return max(drawn, self._calibrated_at) > self._saved_at

    def mark_recovered(self) -> None:
        """Note that its work has come from an autosave, and so is in no file of the user's."""
        self._calibrated_at = self.revision + 1
        self.touch(by_hand=True)

    def mark_saved(self, fusion: "Fusion", state: "State", path: Path) -> None:
        """Note that one of the results was saved, or opened, in some state."""
        fusion.saved, fusion.saved_as, self._saved_at = state, path, state.specimen
        fusion.painted = fusion.retouch.revision != state.strokes
        self.changed.emit()

    def mark_replaced(self, fusion: "Fusion") -> None:
        """Note that the file of one of the results now holds another."""
        fusion.saved = fusion.saved_as = None
        fusion.painted = fusion.retouch.edited
        self._saved_at = max((f.saved.specimen for f in self.results if f.saved), default=0)
        self.changed.emit()

    def abandon(self) -> None:
        """Note that the user does not want the unsaved work."""
        self._drawn_at = self._calibrated_at = 0
        for fusion in self.results:
            fusion.painted = False


@dataclass(frozen=True)
class Request:
    """What to fuse and how.

    Attributes
    ----------
    extras
        The optional layers, from `EXTRAS`.
    browse
        Fuse each stack of a series only when it comes into view.
    trial
        "preview" or "comparison" for a result that gives way to the next, unless it is retouched.
    transforms
        The alignment, if it is not to be found.
    """

    specimen: Specimen
    settings: FusionSettings
    region: Region = field(default_factory=dict)
    extras: tuple[str, ...] = ()
    browse: bool = False
    trial: str = ""
    transforms: Array | None = None

    def __post_init__(self) -> None:
        self.specimen.check(self.region)
        for extra in self.extras:
            check_choice("An extra layer", extra, EXTRAS)

    def fuse(
        self, point: Sequence[float], progress: Progress | None, workers: int | None = None
    ) -> "Fusion":
        """Fuse, on any thread. `point` is where the viewer's sliders are."""
        specimen, settings, earlier = self.specimen, self.settings, self.specimen.main_result
        region = {**self.region, **(specimen.stack_at(point) if self.browse else {})}
        transforms = specimen.placement(region) if self.transforms is None else self.transforms
        stack = specimen.stack(region)
        check_offsets(settings.slab, Layout(stack.axes, stack.shape))
        options = settings.with_slab(None).keywords()  # The picture stays, beneath any slab.
        result = fuse(stack, transforms=transforms, workers=workers, progress=progress, **options)
        fusion = Fusion(self, Retouch(result), region)
        at_the_end = progress and (lambda _, total: progress(total, total))
        if not (self.trial or fusion.browsed):
            fusion.inherit(earlier, at_the_end)
        if settings.slab:
            fusion.projection = fusion.project(settings.slab, at_the_end)
        return fusion


class Role(NamedTuple):
    """What a layer shows of a result, and for which of the specimen's channel layers."""

    kind: str
    channel: int = 0


class State(NamedTuple):
    """Tells whether a result has changed since it was saved."""

    specimen: int
    strokes: int
    slab: Slab | None


@dataclass(eq=False)
class Fusion:
    """One result of a specimen.

    Attributes
    ----------
    retouch
        Owns the image, and the index map that users paint on.
    fused_region
        The part that was fused: of a series that is browsed, the stack in view.
    projection
        The result with the slab of `settings` for its image, if they have one.
    roles
        The layers that show it.
    painted
        Whether it has strokes that are saved nowhere.
    heir_of
        The result whose strokes it has taken over, until the specimen has been told.
    saved, saved_as
        Its state when it was last saved or opened, and the file.
    """

    request: Request
    retouch: Retouch
    fused_region: Region
    projection: FusionResult | None = None
    roles: dict[Any, Role] = field(default_factory=dict)
    painted: bool = False
    heir_of: "Fusion | None" = None
    saved: State | None = None
    saved_as: Path | None = None
    _projected: tuple[Any, Any] = (None, None)

    @property
    def specimen(self) -> Specimen:
        """What it was made from."""
        return self.request.specimen

    @property
    def settings(self) -> FusionSettings:
        """How it was made."""
        return self.request.settings

    @property
    def layout(self) -> Layout:
        """The axes and sizes of its planes, image and maps."""
        return self.retouch.job.layout

    @property
    def browsed(self) -> bool:
        """Whether it is one time point of a series, which changes with the slider."""
        return self.request.browse and bool(self.specimen.series_axes)

    @property
    def coarse(self) -> bool:
        """Whether it was fused from a coarse level of a pyramid."""
        return any(span.step > 1 for span in self.fused_region.values())

    @property
    def corrected(self) -> bool:
        """Whether the planes were moved or evened out, and so look unlike the stack's layers."""
        return self.retouch.job.corrected

    @property
    def name(self) -> str:
        """That of its picture's layer."""
        layers = self.layers("fused") or self.layers()
        return str(layers[0].name) if layers else self.specimen.name

    @property
    def state(self) -> State:
        """What saving it now would save."""
        return State(self.specimen.revision, self.retouch.revision, self.settings.slab)

    @property
    def region(self) -> Region:
        """The part of the stack that it lies on, after any crop to the overlap."""
        region, whole = dict(self.fused_region), self.specimen.geometry()
        for letter, part in zip("YX", self.retouch.job.window.slices, strict=True):
            region[letter] = region.get(letter, range(whole[letter].length))[part]
        return region

    @property
    def drawing(self) -> Drawing:
        """The specimen's drawing, in this result's pixels. Setting it sets the specimen's."""
        rows, columns = (self.region[letter] for letter in "YX")
        step = columns.step
        return self.specimen.drawing.shifted(-rows.start / step, -columns.start / step, 1 / step)

    @drawing.setter
    def drawing(self, drawing: Drawing) -> None:
        if drawing != self.drawing:
            rows, columns = (self.region[letter] for letter in "YX")
            self.specimen.drawing = drawing.shifted(rows.start, columns.start, columns.step)

    @property
    def result(self) -> FusionResult:
        """The image with its strokes, and the automatic maps."""
        return self._dressed(self.retouch.result)

    @contextmanager
    def settled(self, slab: Slab | None = None) -> Iterator[FusionResult]:
        """The result with every stroke so far, or a `slab` of it. Later strokes wait."""
        with self.retouch.settled() as result:
            yield self.project(slab) if slab else self._dressed(result)

    def _dressed(self, result: FusionResult) -> FusionResult:
        known = self.specimen.calibration_of(self.region)
        return replace(result, calibration=known, drawing=self.drawing)

    def layers(self, kind: str = "") -> list[Any]:
        """The layers that show it, or those of one kind, such as "fused"."""
        return [layer for layer, role in self.roles.items() if kind in ("", role.kind)]

    def shown_slab(self) -> Slab | None:
        """The slab, if that is the picture in view and not the fused image."""
        slab, fused = (any(x.visible for x in self.layers(kind)) for kind in ("slab", "fused"))
        return self.settings.slab if slab or not fused else None

    def geometry(self, channel: int = 0) -> Geometry:
        """Where it lies in the viewer."""
        return self.specimen.geometry(self.region, channel)

    def position(self, point: Sequence[float], channel: int = 0) -> Position:
        """The position of the maps at a point in the viewer."""
        index = {"C": channel, **self.geometry().nearest(point)}
        return tuple(index[letter] for letter in self.layout.position_axes)

    def inherit(self, earlier: "Fusion | None", progress: Progress | None) -> None:
        """Repeat the strokes of an earlier result of the same part of the stack."""
        if earlier is None or earlier.fused_region != self.fused_region:
            return
        if not earlier.retouch.edited:
            return
        if self.retouch.adopt(earlier.retouch, progress):
            self.painted, self.heir_of = True, earlier
        else:
            where = "is aligned or cropped in another way, or has other maps for its channels"
            warn(FusionWarning(f"The strokes stay on {earlier.name!r}: the new result {where}."))

    def project(self, slab: Slab, progress: Progress | None = None) -> FusionResult:
        """The result with a slab for its image. Retouched pixels lie in their painted planes."""
        retouch = self.retouch
        job = retouch.job.with_blend(slab)
        with self.settled() as result:
            height = retouch.heights()
            if self._projected[0] != (key := (retouch, retouch.revision, slab)):
                with Run(progress=progress) as run:
                    self._projected = key, compose_job(job, height, run)
        image, axes = self._projected[1], job.layout.image_axes.upper()
        provenance = result.provenance | self.settings.with_slab(slab).to_dict()
        return replace(result, image=image, axes=axes, height=height, provenance=provenance)

    def planes(self, *, filled: bool = False) -> Stack:
        """The planes as they were fused. Outside a plane is 0 or, if `filled`, the fused image."""
        return AlignedStack(self.retouch.job, self.retouch.result.image if filled else None)

    def focus_at(
        self, position: Position, y: int, x: int, near: int, progress: Progress
    ) -> tuple[Array, dict[int, PatchCode]]:
        """The focus at a pixel in every plane, and its patch in the planes `near` one."""
        job = self.retouch.job
        focus = focus_curve(job, position, y, x, progress)
        return focus, patch_codes(job, position, y, x, near, progress)

    def side_view(self, position: Position, row: int, progress: Progress) -> Array:
        """The (Z, X, C, S) pixels of one row, as they are aligned."""
        return side_view(self.retouch.job, position, row, progress)
