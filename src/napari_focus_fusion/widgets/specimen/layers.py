"""A fusion as the data and keywords of layers. Nothing here touches the viewer."""

import math
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from napari.utils.colormaps import Colormap, CyclicLabelColormap, ensure_colormap

from ...core.base.arrays import Array, to_numpy
from ...core.base.budgets import STAGE_BYTES
from ...core.base.run import Progress, Run
from ...core.engine.inspect import DOUBTFUL
from ...core.heights import height_unit, physical_height
from ...core.topography.surface import Topography, part_of, triangulate, without_spikes
from ...core.topography.view import Look, displayed
from .mosaic import Mosaic
from .reader import LOADED_BYTES, PLANE_COLOURS
from .recognition import DERIVED
from .specimen import Fusion, Region, Request, Specimen, Teaching

MAP_OPACITY = 0.4
THIS_COLOUR, NOT_THIS_COLOUR = "#3fa7ff", "#ff9f1c"

_TOP_LEVEL = 1024
_LOOKS = ("rgb", "colormap", "contrast_limits", "gamma", "blending", "interpolation2d")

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


class Outcome(NamedTuple):
    """A new result and its layers, ready to be shown."""

    fusion: Fusion
    specs: list[LayerSpec]


def carry_out(
    request: Request, point: Any, progress: Progress | None, workers: int | None = None
) -> Outcome:
    """Do the slow part of a request, on any thread. `point` is where the viewer's sliders are."""
    if request.trial:
        request = replace(request, settings=request.settings.unstitched())
    if request.settings.stitch:
        fusion: Fusion = Mosaic.stitched(request, progress, workers)
    else:
        fusion = request.fuse(point, progress, workers)
    return Outcome(fusion, main_specs(fusion) + extra_specs(fusion, request.extras, progress))


def image_specs(
    specimen: Specimen, region: Region, image: Any, suffix: str, axes: str = "", kind: str = ""
) -> list[LayerSpec]:
    """Layers that look like the specimen's and cover a region. By default, for a fused image."""
    specs = []
    for channel, data, keywords in placed(
        specimen, region, image, axes or specimen.axes.replace("Z", "")
    ):
        source = specimen.layers[channel]
        name = source.name if specimen.across == "C" else specimen.name
        keywords |= {look: getattr(source, look) for look in _LOOKS}
        keywords["name"] = f"{name} {suffix}"
        # An additive bottom layer would be added to the source beneath it.
        if channel == 0 and keywords["blending"] not in ("translucent", "opaque"):
            keywords["blending"] = "translucent_no_depth"
        specs.append(LayerSpec(data, keywords, "image", kind, channel))
    return specs


def placed(
    specimen: Specimen, region: Region, array: Any, axes: str
) -> Iterator[tuple[int, Any, dict[str, Any]]]:
    """Lay an array on a region: its channel, view and keywords for each layer that it needs."""
    split = specimen.across == "C" and "C" in axes
    for channel in range(len(specimen.layers) if split else 1):
        key = tuple(channel if split and letter == "C" else slice(None) for letter in axes)
        left = axes.replace("C", "") if split else axes
        data, keywords = specimen.geometry(region, channel).place(array[key], left)
        yield channel, data, keywords | {"metadata": {DERIVED: {}}}


def main_specs(fusion: Fusion) -> list[LayerSpec]:
    """The fused image, its index map and any slab. A comparison needs no map."""
    result, trial = fusion.result, fusion.request.trial
    title = "preview" if trial == "preview" else "fused"
    title = "stitched" if isinstance(fusion, Mosaic) else title
    specs = image_specs(fusion.specimen, fusion.region, result.image, title, result.axes, "fused")
    specs = [_in_levels(fusion, spec) for spec in specs]
    for spec in specs:
        spec.keywords["metadata"] = {DERIVED: result.provenance}
    return [*specs, *(() if trial == "comparison" else index_specs(fusion)), *slab_specs(fusion)]


def index_specs(fusion: Fusion) -> list[LayerSpec]:
    """The map that users paint on."""
    return list(_plane_map(fusion, fusion.retouch.index_map, "index", "index map"))


def slab_specs(fusion: Fusion) -> list[LayerSpec]:
    """The projected slab, if there is one."""
    if (made := fusion.projection) is None or (slab := fusion.settings.slab) is None:
        return []
    title = _prefix(fusion) + ("flattened" if slab.kept else "slab")
    specs = image_specs(fusion.specimen, fusion.region, made.image, title, made.axes, "slab")
    for spec in specs:
        spec.keywords["metadata"] = {DERIVED: made.provenance}
        if slab.reduce == "sum":
            limits = spec.keywords["contrast_limits"]
            spec.keywords["contrast_limits"] = [slab.thickness * limit for limit in limits]
    return specs


def aligned_specs(fusion: Fusion, progress: Progress) -> list[LayerSpec]:
    """The planes as they were fused."""
    planes = fusion.planes()
    pixels = _computed(planes, planes.axes.index("Z") + 1, progress, LOADED_BYTES)
    return image_specs(fusion.specimen, fusion.region, pixels, "aligned", planes.axes, "aligned")


def teaching_spec(specimen: Specimen, teaching: Teaching) -> LayerSpec:
    """The layer on which "this" and "not this" are painted. A stroke shows in all channels."""
    data, keywords = specimen.geometry(teaching.region).place(teaching.labels, "ZYX")
    colours = CyclicLabelColormap(colors=["transparent", THIS_COLOUR, NOT_THIS_COLOUR])
    keywords |= {"name": "this and not this", "colormap": colours, "opacity": 0.35}
    return LayerSpec(data, keywords, "labels")


def _prefix(fusion: Fusion) -> str:
    return "preview " * (fusion.request.trial == "preview")


def extra_specs(
    fusion: Fusion, extras: Iterable[str], progress: Progress | None = None
) -> list[LayerSpec]:
    """The layers of some of `EXTRAS`. They start hidden, so that they cover nothing."""
    makers: dict[str, Callable[[Fusion], Iterator[LayerSpec]]] = {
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
    fusion: Fusion, array: Any, kind: str, title: str, axes: str = "", **looks: Any
) -> Iterator[LayerSpec]:
    specimen, axes = fusion.specimen, axes or fusion.result.map_axes
    layer_type = "image" if "contrast_limits" in looks else "labels"
    for channel, data, keywords in placed(specimen, fusion.region, array, axes):
        own = specimen.across == "C" and "C" in axes
        name = specimen.layers[channel].name if own else specimen.name
        keywords |= {"name": f"{name} {_prefix(fusion)}{title}", "visible": False, **looks}
        if layer_type == "image":
            keywords["rgb"] = False
        yield _in_levels(fusion, LayerSpec(data, keywords, layer_type, kind, channel))


def _in_levels(fusion: Fusion, spec: LayerSpec) -> LayerSpec:
    """A mosaic's layer as a pyramid of views, so that napari draws only what is on screen."""
    if not isinstance(fusion, Mosaic):
        return spec
    count = max(math.ceil(math.log2(max(fusion.layout.plane_shape) / _TOP_LEVEL)), 1) + 1
    colour = (slice(None),) * spec.keywords.get("rgb", False)
    return spec._replace(data=[spec.data[..., :: 2**n, :: 2**n, *colour] for n in range(count)])


def _plane_map(
    fusion: Fusion, array: Any, kind: str, title: str, opacity: float = MAP_OPACITY
) -> Iterator[LayerSpec]:
    array = array.astype(fusion.retouch.index_map.dtype, copy=False)
    for spec in _maps(fusion, array, kind, title, opacity=opacity):
        spec.keywords["colormap"] = _plane_colormap(fusion.layout.depth, array.dtype)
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


def _height(fusion: Fusion) -> Iterator[LayerSpec]:
    result = fusion.result
    known, depth = result.calibration, fusion.layout.depth
    heights = physical_height(result.height, known, result.map_axes)
    each = [known.at(p) for p in range(len(known.z_by_position))] or [known]
    ends = [physical_height(np.array([0.0, depth - 1]), one) for one in each]
    limits = float(np.min(ends)), float(np.max(ends))
    title = f"height ({height_unit(known)})"
    return _maps(fusion, heights, "height", title, colormap=PLANE_COLOURS, contrast_limits=limits)


def mark_spec(fusion: Fusion, colour: str) -> LayerSpec:
    """An empty layer for the ring around an inspected pixel."""
    keywords = fusion.geometry().keywords(2) | {
        "name": "inspected pixel",
        "ndim": 2,
        "face_color": "transparent",
        "border_color": colour,
        "border_width": 0.12,
        "size": max(fusion.layout.plane_shape) / 15,
        "canvas_size_limits": (5, 20),
    }
    return LayerSpec(np.empty((0, 2)), keywords, "points", "mark")


def _confidence(fusion: Fusion) -> Iterator[LayerSpec]:
    looks = {"colormap": "magma", "contrast_limits": (0, 1)}
    return _maps(fusion, fusion.result.confidence, "confidence", "confidence", "", **looks)


def doubt_limits(threshold: float) -> tuple[float, float]:
    """The contrast limits at which the overlay colours any confidence below `threshold`."""
    return 0.0, 2 * threshold


def _doubtful(fusion: Fusion) -> Iterator[LayerSpec]:
    looks = {"colormap": _DOUBT_COLOURS, "contrast_limits": doubt_limits(DOUBTFUL), "visible": True}
    return _maps(fusion, fusion.result.confidence, "doubtful", "doubtful areas", "", **looks)


def _stages(fusion: Fusion, progress: Progress | None) -> Iterator[LayerSpec]:
    map_axes = fusion.result.map_axes
    for name, stage in fusion.result.stages.items():
        kind, title = f"stage {name}", f"stage: {name.replace('_', ' ')}"
        if stage.ndim == len(map_axes):
            yield from _plane_map(fusion, stage, kind, title, opacity=1)
            continue
        planes = _computed(stage, map_axes.index("Y") + 1, progress, STAGE_BYTES)
        looks = {"colormap": "magma", "contrast_limits": (0, float(planes.max()) or 1)}
        yield from _maps(fusion, planes, kind, title, map_axes.replace("Y", "ZY"), **looks)


def _computed(stage: Any, leading: int, progress: Progress | None, most_bytes: int) -> Array:
    """Lazy planes in memory or, if large, on disk. napari would compute on the main thread."""
    keys = list(np.ndindex(stage.shape[:leading]))
    with Run(progress=progress) as run:
        planes = run.map(lambda key: to_numpy(stage[key]), keys)
        if math.prod(stage.shape) * stage.dtype.itemsize <= most_bytes:
            whole = np.empty(stage.shape, stage.dtype)
            for key, plane in zip(keys, planes, strict=True):
                whole[key] = plane
            return whole
        # Written and then mapped: writing through a map would crash on a full disk.
        with tempfile.TemporaryFile() as file:
            file.writelines(plane.tobytes() for plane in planes)
            file.flush()
            return np.memmap(file, stage.dtype, "r", shape=stage.shape)


def _surface(fusion: Fusion) -> Iterator[LayerSpec]:
    """One mesh per position. napari shows those whose vertices lie on the sliders."""
    specimen, result, layout = fusion.specimen, fusion.result, fusion.layout
    geometry, looks = fusion.geometry(), channel_looks(specimen, layout.size("C"))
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
        "name": f"{specimen.name} surface",
        "vertex_colors": np.concatenate(colours),
        "shading": "none",
        "blending": "opaque",
        "visible": False,
        "metadata": {DERIVED: {}},
    }
    yield LayerSpec(
        (np.concatenate(vertices), np.concatenate(faces)), keywords, "surface", "surface"
    )


def channel_looks(specimen: Specimen, count: int) -> list[Look]:
    """How the specimen's layers show each of its `count` channels."""
    return [look_of(specimen.layers[c if specimen.across == "C" else 0]) for c in range(count)]


def look_of(layer: Any) -> Look:
    """A layer's display settings, for the core."""
    colours = layer.colormap.map(np.linspace(0, 1, 256))[:, :3]
    return Look(tuple(layer.contrast_limits), colours, layer.gamma)
