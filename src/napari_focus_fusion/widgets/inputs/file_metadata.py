"""The axes and calibration that napari's own reader leaves behind in a file."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from napari.utils.notifications import show_info

from ...core.heights import mean_z_step
from ...core.stack.calibration import Calibration
from ...io.reading import read_metadata
from ...io.units import unit_symbol
from ..kit.canvas import keeping_view
from .geometry import axis_label, calibrated_keywords

RECORDED = "focus_fusion_calibration"
"""The metadata key under which a layer that we opened keeps the whole calibration of its files."""

PLANE_STEP = "focus_fusion_z_step"
"""The metadata key of a Z step and its unit that were typed for planes that are layers."""

_SUFFIXES = (".tif", ".tiff")
_FILE = "focus_fusion_file"


class FileMetadata(NamedTuple):
    """What a file's header says about a layer.

    `split` has the length of each axis along which napari has cut the file into layers.
    """

    axes: str
    calibration: Calibration
    split: dict[str, int]


def remember_file(layer: Any) -> None:
    """Note a stack's file in its metadata, which Split Stack passes on. It drops the source."""
    if layer.source.path and layer.ndim > 2:
        layer.metadata[_FILE] = (layer.source.path, tuple(layer.data.shape))


def file_of(layer: Any) -> str | None:
    """The file or folder that napari opened for this layer, or for the one it was split from."""
    return layer.source.path or layer.metadata.get(_FILE, [None])[0]


def file_metadata(layer: Any) -> FileMetadata | None:
    """The header of a layer's file, if the layer has the shape of the file or of a split part."""
    if not (name := file_of(layer)):
        return None
    path, shape = Path(name), tuple(layer.data.shape)
    whole = shape if layer.source.path else tuple(layer.metadata[_FILE][1])
    cut = len(whole) - len(shape)  # Split Stack takes the first axis.
    readable = path.is_dir() or (path.suffix.lower() in _SUFFIXES and path.exists())
    if not readable or whole[cut:] != shape:
        return None
    found = _read_header(path, whole, path.stat().st_mtime_ns)
    if found is None or found[0].endswith("S") != layer.rgb:
        return None
    axes, calibration = found
    return FileMetadata(axes[cut:], calibration, dict(zip(axes[:cut], whole, strict=False)))


@lru_cache(maxsize=64)
def _read_header(
    path: Path, shape: tuple[int, ...], _modified: int
) -> tuple[str, Calibration] | None:
    return read_metadata(path, shape) or read_metadata(path, shape, one_channel=True)


def lost_metadata(layer: Any) -> FileMetadata | None:
    """The header of a layer's file, unless the layer has units or a geometry of its own."""
    if any(str(unit) != "pixel" for unit in layer.units) or not (found := file_metadata(layer)):
        return None
    recorded = calibrated_keywords(found.axes, found.calibration)
    # Split Stack keeps these two, but not their units.
    kept = all(np.allclose(getattr(layer, n), recorded[n]) for n in ("scale", "translate"))
    return found if kept or (np.all(layer.scale == 1) and not np.any(layer.translate)) else None


def with_recorded(calibration: Calibration, layer: Any, planes: int) -> Calibration:
    """Add what a layer's files say and its geometry cannot: uneven Z, names and colour profile.

    The planes' positions count only while the layer has the Z axis that they gave it.
    """
    header = None if RECORDED in layer.metadata else file_metadata(layer)
    if (known := header.calibration if header else layer.metadata.get(RECORDED)) is None:
        return calibration
    found = replace(
        calibration,
        position_names=known.position_names,
        icc_profile=known.icc_profile,
        exif=known.exif,
    )
    ends = [(c.translate.get("Z", 0.0), mean_z_step(c)) for c in (found, known)]
    same_unit = unit_symbol(found.units.get("Z")) == known.units.get("Z")
    if len(known.z_positions) == planes and same_unit and np.allclose(ends[0], ends[1]):
        scale = {**found.scale, "Z": known.scale["Z"]}
        return replace(found, scale=scale, z_positions=known.z_positions)
    return found


def adopt_file_calibration(viewer: Any, layers: Sequence[Any]) -> None:
    """Give bare layers their file's calibration, so that calibrated results lie on top of them.

    With anything else in the viewer the layers stay as they are, because annotations drawn on
    them would no longer fit. Heights and saved files are calibrated either way.
    """
    if len(viewer.layers) != len(layers) or not all(map(lost_metadata, layers)):
        return
    first = layers[0]
    metadata = lost_metadata(first)
    if metadata is None or not metadata.calibration.scale:
        return
    keywords = calibrated_keywords(metadata.axes, metadata.calibration)
    if any(axis_label(first, n) for n in range(first.ndim)):
        del keywords["axis_labels"]
    stretch = np.divide(keywords["scale"], first.scale)
    shift = keywords["translate"] - first.translate * stretch
    with keeping_view(viewer, stretch, shift):
        for layer in layers:
            for name, value in keywords.items():
                setattr(layer, name, value)
    subject = f"{first.name} now has" if len(layers) == 1 else "The layers now have"
    show_info(f"{subject} the pixel size and axis names that the file records.")
