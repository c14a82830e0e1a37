"""Microscope makers' own formats, through the optional bioio."""

import math
from pathlib import Path

from ...core.base.errors import FusionError, FusionWarning
from ...core.base.warning import warn
from ..units import calibrate
from .base import Source
from .chunked import wrap_array
from .limits import check_size

# Suffix -> the bioio plugin that reads it.
PLUGINS = {
    ".czi": "bioio-czi",
    ".nd2": "bioio-nd2",
    ".lif": "bioio-lif",
    ".dv": "bioio-dv",
    ".r3d": "bioio-dv",
    **dict.fromkeys((".oib", ".oif", ".oir", ".vsi", ".ims", ".zvi"), "bioio-bioformats"),
}


def open_vendor(path: Path) -> Source:
    """Open a file with bioio. Scenes of one size become the axis P."""
    plugin = PLUGINS[path.suffix.lower()]
    extra = "" if plugin == "bioio-czi" else f" {plugin}"
    advice = f'{path} needs the bioio extra: pip install "napari-focus-fusion[bioio]"{extra}'
    try:
        from bioio import BioImage
        from bioio_base.exceptions import UnsupportedFileFormatError
    except ImportError as error:
        raise FusionError(advice) from error
    import dask.array as da

    try:
        image = BioImage(path.absolute())
    except UnsupportedFileFormatError as error:
        raise FusionError(f"{advice}. If that is installed, the file is damaged.") from error
    sizes, interval = image.physical_pixel_sizes, image.time_interval
    steps = {axis: (getattr(sizes, axis), "µm") for axis in "ZYX"}
    calibration = calibrate(
        steps | {"T": (interval.total_seconds() if interval else None, "s")},
        channel_names=tuple(map(str, image.channel_names or ())),
    )
    axes, shape = "P" + image.dims.order, image.dims.shape
    check_size(path, image.dims.Y, image.dims.X, math.prod(shape) // image.dims.Y // image.dims.X)
    scenes = []
    for number, name in enumerate(image.scenes):
        image.set_scene(number)
        if image.dims.shape == shape:
            scenes.append(image.dask_data)
        else:
            warn(
                FusionWarning(
                    f"The scenes of {path} differ in size, and {name!r} is left out. "
                    "Export it to a file of its own to fuse it.",
                )
            )
    array = da.stack(scenes)
    # bioio adds axes of length 1 to make every image TCZYX.
    kept = [axis for axis, size in zip(axes, array.shape, strict=True) if size > 1 or axis in "YX"]
    array = array[tuple(slice(None) if axis in kept else 0 for axis in axes)]
    return wrap_array(array, "".join(kept), array.chunksize, path=path, calibration=calibration)
