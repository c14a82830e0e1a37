"""The axes and calibration that napari's own reader leaves behind in a file."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from napari.utils.notifications import show_info

from ..core.calibration import Calibration
from ..io.reading import read_metadata
from .geometry import axis_label, calibrated_keywords

_SUFFIXES = (".tif", ".tiff", ".zarr")


class FileMetadata(NamedTuple):
    """What a file's header says."""

    axes: str
    calibration: Calibration


def file_metadata(layer: Any) -> FileMetadata | None:
    """The header of a layer's file, if the layer still has the file's shape."""
    path = Path(layer.source.path or "")
    if path.suffix.lower() not in _SUFFIXES or not path.exists():
        return None
    found = _read_header(path, tuple(layer.data.shape), path.stat().st_mtime_ns)
    return found if found and found.axes.endswith("S") == layer.rgb else None


@lru_cache(maxsize=64)
def _read_header(path: Path, shape: tuple[int, ...], _modified: int) -> FileMetadata | None:
    found = read_metadata(path, shape)
    return FileMetadata(*found) if found else None


def is_uncalibrated(layer: Any) -> bool:
    """Whether a layer still has the geometry that napari gives to a bare array."""
    return bool(
        np.all(layer.scale == 1)
        and not np.any(layer.translate)
        and all(str(unit) == "pixel" for unit in layer.units)
    )


def adopt_file_calibration(viewer: Any, layers: Sequence[Any]) -> None:
    """Give a bare layer its file's calibration, so that calibrated results lie on top of it.

    With anything else in the viewer the layer stays as it is, because annotations drawn on
    it would no longer fit. Heights and saved files are calibrated either way.
    """
    if len(viewer.layers) != 1 or not is_uncalibrated(layer := layers[0]):
        return
    metadata = file_metadata(layer)
    if metadata is None or not metadata.calibration.scale:
        return
    keywords = calibrated_keywords(metadata.axes, metadata.calibration)
    if any(axis_label(layer, n) for n in range(layer.ndim)):
        del keywords["axis_labels"]
    camera, point = viewer.scene.camera, viewer.dims.point
    center, zoom = np.array(camera.center), camera.zoom
    for name, value in keywords.items():
        setattr(layer, name, value)
    viewer.dims.point = layer.data_to_world(point)
    shown = list(viewer.dims.displayed)
    center[-len(shown) :] = center[-len(shown) :] * layer.scale[shown] + layer.translate[shown]
    camera.center, camera.zoom = center, zoom / abs(layer.scale[shown[-1]])
    show_info(f"{layer.name} now has the pixel size and axis names that its file records.")
