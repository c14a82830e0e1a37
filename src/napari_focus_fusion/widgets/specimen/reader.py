"""Files and samples as layers, with their axes, calibration and channel colours."""

from collections.abc import Callable
from functools import partial
from importlib.resources import as_file, files
from pathlib import Path
from typing import Any

import numpy as np

from ...core.base.arrays import is_dask, to_numpy
from ...core.base.errors import FusionError
from ...core.base.run import Progress, Run
from ...core.stack.axes import rearranged
from ...io.reading import FileStack, read_stack
from .geometry import calibrated_keywords
from .recognition import DERIVED, ORIGIN, RECORDED

LayerData = tuple[Any, dict[str, Any], str]

PLANE_COLOURS = "turbo"

LOADED_BYTES = 512 * 2**20
_SAMPLE_SIDE = 2048
_COLOURS = ("green", "magenta", "cyan", "yellow", "red", "blue")


def channel_layers(stack: FileStack, name: str, data: Any = None) -> list[LayerData]:
    """One layer for each channel of `stack`. The pixels stay lazy unless `data` holds them."""
    data = stack.data if data is None else data
    if stack.masked and is_dask(data):  # So that the planes that are missing stay so.
        data = data.map_blocks(np.ma.asanyarray, meta=np.ma.empty((0,) * data.ndim, data.dtype))
    known = stack.calibration
    count = stack.shape[stack.axes.index("C")] if "C" in stack.axes else 1
    axes = stack.axes.replace("C", "")
    order = [axes.index(letter) for letter in sorted(axes, key="ZYXS".find)]
    shown_axes = "".join(axes[n] for n in order)
    rgb = "S" in axes
    content = record.content if (record := stack.sources[0].record) else "image"
    is_map = content != "image"
    layers, levels = [], [data, *_smaller_levels(stack)]
    for channel in range(count):
        key = tuple(channel if a == "C" else slice(None) for a in stack.axes)
        pixels, *smaller = (level[key].transpose(order) for level in levels)
        origin = {**stack.request, "axes": stack.axes, "channel": channel}
        origin["pasted_tiles"] = stack.pasted_tiles
        origin["provenance"] = record and record.provenance
        keywords = calibrated_keywords(shown_axes, known)
        keywords.update(name=name, rgb=rgb, metadata={ORIGIN: origin, RECORDED: known})
        if is_map:
            keywords["colormap"] = "magma" if content == "confidence map" else PLANE_COLOURS
        if pixels.dtype != np.uint8 or is_map:
            keywords["contrast_limits"] = _contrast([pixels, *smaller][-1], shown_axes)
        if count > 1:
            title = known.channel_names[channel] if known.channel_names else f"channel {channel}"
            colours = known.channel_colors or _COLOURS
            origin["channel_name"] = title
            keywords["name"] = f"{name} {title}"
            keywords["blending"] = "additive" if channel else "translucent_no_depth"
            if not rgb:
                keywords["colormap"] = colours[channel % len(colours)]
        layers.append(([pixels, *smaller] if smaller else pixels, keywords, "image"))
    return layers


def _smaller_levels(stack: FileStack) -> list[Any]:
    """The lower levels of a mosaic that was saved as a pyramid, as dask arrays with its axes."""
    record, (path, *others) = stack.sources[0].record, stack.paths
    if not (record and "mosaic" in (record.provenance or ())) or others or "P" in stack.axes:
        return []
    import dask.array
    import tifffile
    import zarr

    found: list[tuple[Any, str]] = []
    if path.is_dir():
        arrays: Any = zarr.open_group(path, mode="r").arrays()
        for _, array in sorted(arrays, key=lambda each: -each[1].size):
            axes = "".join(array.metadata.dimension_names).upper()
            found.append((array, axes.replace("C", "S") if "S" in stack.axes else axes))
    elif path.stem.lower().endswith(".ome"):
        with tifffile.TiffFile(path) as file:
            for number, level in enumerate((series := file.series[0]).levels):
                found.append((zarr.open(series.aszarr(level=number), mode="r"), level.axes))
    return [rearranged(dask.array.from_zarr(array), axes, stack.axes) for array, axes in found[1:]]


def loaded(stack: FileStack, progress: Progress | None = None) -> Any:
    """The pixels in memory if they are few, which keeps the sliders smooth; otherwise lazy."""
    if np.prod(stack.shape, dtype=float) * stack.dtype.itemsize > LOADED_BYTES:
        return stack.data
    pixels = (np.ma.zeros if stack.masked else np.empty)(stack.shape, stack.dtype)
    keys = list(np.ndindex(stack.lead_shape))
    with Run(progress=progress) as run:
        for key, plane in zip(keys, run.map(stack.__getitem__, keys), strict=True):
            pixels[key] = plane
    return pixels


def name_of(path: Path) -> str:
    """A file's name without its ending."""
    plain_folder = path.is_dir() and path.suffix != ".zarr"
    return path.name if plain_folder else path.stem.removesuffix(".ome")


def read_dropped(paths: Any) -> FileStack:
    """Read a stack where there is no field for a pattern or axes, and say where there is one."""
    try:
        return read_stack(paths)
    except FusionError as error:
        if not error.settings.keys() & {"pattern", "axes", "common_part"}:
            raise
        raise FusionError(
            *error.parts, " Use Plugins > Focus Fusion > Open stack for that."
        ) from error


def get_reader(path: str | list[str]) -> Callable[[Any], list[LayerData]]:
    """The reader that napari offers for microscopes' files, folders of planes and Zarr images."""

    def read(paths: str | list[str]) -> list[LayerData]:
        stack = read_dropped(paths)
        return channel_layers(stack, name_of(Path(stack.request["paths"][0])))

    return read


def _contrast(pixels: Any, axes: str) -> tuple[float, float]:
    """The range of the first stack, or of its middle plane if reading costs time."""
    key: list[int | slice] = []
    for letter, length in zip(axes, pixels.shape, strict=True):
        if letter in "YXS":
            start = max((length - _SAMPLE_SIDE) // 2, 0)
            key.append(slice(start, start + _SAMPLE_SIDE))
        elif letter == "Z":
            key.append(slice(None) if isinstance(pixels, np.ndarray) else length // 2)
        else:
            key.append(0)
    sample = to_numpy(pixels[tuple(key)])
    sample = sample[np.isfinite(sample)] if sample.dtype.kind == "f" else sample
    low, high = (float(sample.min()), float(sample.max())) if sample.size else (0.0, 1.0)
    return low, high if high > low else low + 1


def _sample(stem: str, name: str, **looks: object) -> list[LayerData]:
    """The stack, and hidden beneath it the true all-in-focus image, shown in the same way."""
    planes, truths = _read(stem, name), _read(f"{stem}_truth", name)
    for (_, source, _), (_, truth, _) in zip(planes, truths, strict=True):
        source |= looks
        truth |= {key: source[key] for key in ("contrast_limits", "colormap") if key in source}
        truth |= {"name": f"{source['name']} truth", "visible": False}
        truth["metadata"] = {DERIVED: {"truth": True}}
    return truths + planes


def _read(stem: str, name: str) -> list[LayerData]:
    with as_file(files("napari_focus_fusion_data") / "sample_data" / f"{stem}.tif") as path:
        stack = read_stack(path)
        return channel_layers(stack, name, np.asarray(stack))


colour_pair = partial(_sample, "colour_pair", "simulated pair")
brightfield = partial(_sample, "brightfield", "simulated brightfield")
fluorescence = partial(_sample, "fluorescence", "simulated fluorescence")
epithelium = partial(_sample, "epithelium", "simulated epithelium", contrast_limits=(0, 90))
tile_scan = partial(_read, "tile_scan.ome", "simulated tile scan")
