"""A fusion as the data and keywords of layers. Nothing here touches the viewer."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from napari.utils.colormaps import Colormap, CyclicLabelColormap, ensure_colormap

from ...core.base.arrays import Array, to_numpy
from ...core.base.budgets import STAGE_BYTES
from ...core.base.run import Progress, Run
from ...core.decision.inspection import DOUBTFUL
from ...core.heights import height_unit, physical_height
from ...core.topography.colours import Look, displayed
from ...core.topography.surface import Topography, part_of, triangulate, without_spikes
from .reader import DERIVED, PLANE_COLOURS
from .specimen import FinishedFusion, LayerInput

EXTRAS = ("height", "confidence", "stages", "surface", "doubtful")
MAP_OPACITY = 0.4

# The meshes of a series share what can be drawn smoothly.
_MOST_VERTICES, _FEWEST_VERTICES = 250_000, 4096
_DOUBT_COLOURS = Colormap(
    [(1, 0, 1, 0.6), (0, 0, 0, 0)], name="doubtful", controls=[0, 0.5, 1], interpolation="zero"
)


class LayerSpec(NamedTuple):
    """The arguments of `Layer.create`, and what the layer will show."""

    data: Any
    keywords: dict[str, Any]
    layer_type: str
    kind: str = ""
    channel: int = 0


def image_specs(source: LayerInput, image: Any, suffix: str, axes: str = "") -> list[LayerSpec]:
    """Layers that look like the source's and cover them. By default, for a fused image."""
    specs = []
    for channel, data, keywords in placed(
        source, image, axes or source.stack.axes.replace("Z", "")
    ):
        member = source.members[channel]
        name = member.name if source.across == "C" else source.name
        keywords |= {**member.looks, "name": f"{name} {suffix}"}
        # An additive bottom layer would be added to the source beneath it.
        if channel == 0 and keywords["blending"] not in ("translucent", "opaque"):
            keywords["blending"] = "translucent_no_depth"
        specs.append(LayerSpec(data, keywords, "image", "fused", channel))
    return specs


def placed(source: LayerInput, array: Any, axes: str) -> Iterator[tuple[int, Any, dict[str, Any]]]:
    """Lay an array on the source: its channel, view and keywords for each layer that it needs."""
    split = source.across == "C" and "C" in axes
    for channel in range(len(source.members) if split else 1):
        key = tuple(channel if split and letter == "C" else slice(None) for letter in axes)
        left = axes.replace("C", "") if split else axes
        data, keywords = source.geometry(channel).place(array[key], left)
        yield channel, data, keywords | {"metadata": {DERIVED: {}}}


def main_specs(fusion: FinishedFusion) -> list[LayerSpec]:
    """The fused image, its index map and any slab."""
    specs = image_specs(
        fusion.source, fusion.result.image, "preview" if fusion.preview else "fused"
    )
    for spec in specs:
        spec.keywords["metadata"] = {DERIVED: fusion.result.provenance}
    index = _plane_map(fusion, fusion.retouch.index_map, "index", "index map")
    return [*specs, *index, *slab_specs(fusion)]


def slab_specs(fusion: FinishedFusion) -> list[LayerSpec]:
    """The projected slab, if there is one."""
    if (made := fusion.projection) is None or (slab := fusion.settings.slab) is None:
        return []
    title = "preview " * fusion.preview + ("flattened" if slab.kept else "slab")
    specs = image_specs(fusion.source, made.image, title, made.axes)
    for spec in specs:
        spec.keywords["metadata"] = {DERIVED: made.provenance}
        if slab.reduce == "sum":
            limits = spec.keywords["contrast_limits"]
            spec.keywords["contrast_limits"] = [slab.thickness * limit for limit in limits]
    return [spec._replace(kind="slab") for spec in specs]


def extra_specs(
    fusion: FinishedFusion, extras: Iterable[str], progress: Progress | None = None
) -> list[LayerSpec]:
    """The layers of some of `EXTRAS`. They start hidden, so that they cover nothing."""
    makers: dict[str, Callable[[FinishedFusion], Iterator[LayerSpec]]] = {
        "height": _height,
        "confidence": _confidence,
        "stages": partial(_stages, progress=progress),
        "surface": _surface,
        "doubtful": _doubtful,
    }
    return [spec for extra in extras for spec in makers[extra](fusion)]


def plane_colours(depth: int) -> Array:
    """One RGBA colour for each plane, in an order that reads as height."""
    margin = max(0.05, 0.4 / max(depth, 1))  # The ends are dark, so few planes avoid them.
    return ensure_colormap(PLANE_COLOURS).map(np.linspace(margin, 1 - margin, depth))


def _maps(
    fusion: FinishedFusion, array: Any, kind: str, title: str, axes: str = "", **looks: Any
) -> Iterator[LayerSpec]:
    source, axes = fusion.source, axes or fusion.result.map_axes
    layer_type = "image" if "contrast_limits" in looks else "labels"
    for channel, data, keywords in placed(source, array, axes):
        name = source.members[channel].name if source.across == "C" and "C" in axes else source.name
        name += " preview" * fusion.preview
        keywords |= {"name": f"{name} {title}", "visible": False, **looks}
        if layer_type == "image":
            keywords["rgb"] = False
        yield LayerSpec(data, keywords, layer_type, kind, channel)


def _plane_map(
    fusion: FinishedFusion, array: Any, kind: str, title: str, opacity: float = MAP_OPACITY
) -> Iterator[LayerSpec]:
    array = array.astype(fusion.retouch.index_map.dtype, copy=False)
    for spec in _maps(fusion, array, kind, title, opacity=opacity):
        spec.keywords["colormap"] = _plane_colormap(fusion.job.layout.depth, array.dtype)
        yield spec


def _plane_colormap(depth: int, dtype: np.dtype[Any]) -> CyclicLabelColormap:
    """Colours for planes, with plane 0 as visible as any. The eraser paints `depth`.

    A DirectLabelColormap would be plainer, but napari compiles code for it on the main thread,
    for seconds. In a cycle whose length divides the dtype's range, label 0 takes the last colour.
    """
    highest = np.iinfo(dtype).max
    cycle = min((highest + 1) // 2 if 2 * depth <= highest else highest, 2**15)
    colours = np.zeros((cycle + 1, 4))
    colours[depth + 1 :] = 1  # The strokes of soft brushes and of other results.
    colours[(np.arange(depth) - 1) % cycle + 1] = plane_colours(depth)
    return CyclicLabelColormap(colors=colours, background_value=depth)


def _height(fusion: FinishedFusion) -> Iterator[LayerSpec]:
    known = fusion.source.calibration
    heights = physical_height(fusion.result.height, known)
    limits = sorted(physical_height(np.array([0.0, fusion.job.layout.depth - 1]), known))
    title = f"height ({height_unit(known)})"
    return _maps(fusion, heights, "height", title, colormap=PLANE_COLOURS, contrast_limits=limits)


def mark_spec(fusion: FinishedFusion, colour: str) -> LayerSpec:
    """An empty layer for the ring around an inspected pixel."""
    keywords = fusion.source.geometry().keywords(2) | {
        "name": "inspected pixel",
        "ndim": 2,
        "face_color": "transparent",
        "border_color": colour,
        "border_width": 0.12,
        "size": max(fusion.job.layout.plane_shape) / 15,
        "canvas_size_limits": (5, 20),
    }
    return LayerSpec(np.empty((0, 2)), keywords, "points", "mark")


def _confidence(fusion: FinishedFusion) -> Iterator[LayerSpec]:
    looks = {"colormap": "magma", "contrast_limits": (0, 1)}
    return _maps(fusion, fusion.result.confidence, "confidence", "confidence", "", **looks)


def doubt_limits(threshold: float) -> tuple[float, float]:
    """The contrast limits at which the overlay colours any confidence below `threshold`."""
    return 0.0, 2 * threshold


def _doubtful(fusion: FinishedFusion) -> Iterator[LayerSpec]:
    looks = {"colormap": _DOUBT_COLOURS, "contrast_limits": doubt_limits(DOUBTFUL), "visible": True}
    return _maps(fusion, fusion.result.confidence, "doubtful", "doubtful areas", "", **looks)


def _stages(fusion: FinishedFusion, progress: Progress | None) -> Iterator[LayerSpec]:
    map_axes = fusion.result.map_axes
    for name, stage in fusion.result.stages.items():
        kind, title = f"stage {name}", f"stage: {name.replace('_', ' ')}"
        if stage.ndim == len(map_axes):
            yield from _plane_map(fusion, stage, kind, title, opacity=1)
            continue
        planes = _computed(stage, map_axes.index("Y") + 1, progress)
        looks = {"colormap": "magma", "contrast_limits": (0, float(planes.max()) or 1)}
        yield from _maps(fusion, planes, kind, title, map_axes.replace("Y", "ZY"), **looks)


def _computed(stage: Any, leading: int, progress: Progress | None) -> Array:
    """A lazy stage in memory or, if large, on disk. napari would compute on the main thread."""
    keys = list(np.ndindex(stage.shape[:leading]))
    with Run(progress=progress) as run:
        planes = run.map(lambda key: to_numpy(stage[key]), keys)
        if stage.nbytes <= STAGE_BYTES:
            return np.stack(list(planes)).reshape(stage.shape)
        # Written and then mapped: writing through a map would crash on a full disk.
        with tempfile.TemporaryFile() as file:
            file.writelines(plane.tobytes() for plane in planes)
            file.flush()
            return np.memmap(file, stage.dtype, "r", shape=stage.shape)


def _surface(fusion: FinishedFusion) -> Iterator[LayerSpec]:
    """One mesh per position. napari shows those whose vertices lie on the sliders."""
    source, result, layout = fusion.source, fusion.result, fusion.job.layout
    geometry, looks = source.geometry(), channel_looks(source, layout.size("C"))
    positions = [p for p in layout.positions if layout.channels_of(p).start == 0]
    grid = triangulate(layout.plane_shape, max(_MOST_VERTICES / len(positions), _FEWEST_VERTICES))
    vertices: list[Array] = []
    faces, colours = [], []
    for position in positions:
        at = dict(zip(layout.position_axes, position, strict=True))
        height = without_spikes(Topography.of(result, at=at), grid).planes
        where = at | {"Z": height, "Y": grid.rows, "X": grid.columns}
        columns = [where.get(letter, 0) for letter in geometry.letters]
        faces.append(grid.faces + len(height) * len(vertices))
        vertices.append(np.column_stack(np.broadcast_arrays(*columns)).astype(np.float32))
        pixels = part_of(result.image, result.axes, at, "YXCS")[None, grid.rows, grid.columns]
        colours.append(displayed(pixels, looks)[0] / 255)
    keywords = geometry.keywords() | {
        "name": f"{source.name} surface",
        "vertex_colors": np.concatenate(colours),
        "shading": "none",
        "blending": "opaque",
        "visible": False,
        "metadata": {DERIVED: {}},
    }
    yield LayerSpec(
        (np.concatenate(vertices), np.concatenate(faces)), keywords, "surface", "surface"
    )


def channel_looks(source: LayerInput, count: int) -> list[Look]:
    """How the source's layers showed each of its `count` channels."""
    members = (source.members[c if source.across == "C" else 0].looks for c in range(count))
    return [look_of(m["contrast_limits"], m["colormap"], m["gamma"]) for m in members]


def look_of(limits: Any, colormap: Colormap, gamma: float) -> Look:
    """A layer's display settings, for the core."""
    return Look(tuple(limits), colormap.map(np.linspace(0, 1, 256))[:, :3], gamma)
