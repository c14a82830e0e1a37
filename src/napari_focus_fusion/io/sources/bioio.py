"""Formats that are left to bioio and its plugins."""

import math
from pathlib import Path
from typing import Any

from bioio import BioImage
from bioio_base.exceptions import UnsupportedFileFormatError

from ...core.base.errors import FusionError
from ..units import calibrate
from .base import Source, check_size, needs_library, wrap_array


def open_file(path: Path) -> list[Source]:
    """Describe each scene."""
    try:
        image = BioImage(path.absolute())
    except UnsupportedFileFormatError as error:
        advice = needs_library(path, path.suffix[1:].upper(), "bioio-bioformats")
        raise FusionError(f"{advice}. If that is installed, export it as OME-TIFF.") from error
    return [_scene(path, image, number) for number in range(len(image.scenes))]


def _scene(path: Path, image: Any, number: int) -> Source:
    image.set_scene(number)
    sizes, interval, dims = image.physical_pixel_sizes, image.time_interval, image.dims
    check_size(path, dims.Y, dims.X, math.prod(dims.shape) // dims.Y // dims.X)
    steps = {axis: (getattr(sizes, axis), "µm") for axis in "ZYX"}
    calibration = calibrate(
        steps | {"T": (interval.total_seconds() if interval else None, "s")},
        dims.Z if "Z" in dims.order else 1,
        channel_names=tuple(map(str, image.channel_names or ())),
    )
    # bioio adds axes of length 1 to make every image TCZYX.
    kept = "".join(axis for axis, size in dims.items() if size > 1 or axis in "YX")
    array = image.dask_data[tuple(slice(None) if axis in kept else 0 for axis in dims.order)]
    name = image.current_scene
    return wrap_array(array, kept, array.chunksize, path=path, calibration=calibration, name=name)
