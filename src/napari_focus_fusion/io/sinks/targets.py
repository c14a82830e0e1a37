"""Which format a name asks for, and whether an image can be written there."""

import math
import os
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...core.base.atomic import check_target
from ...core.base.errors import FusionError
from ..record import Record
from ..sources.base import MAX_DECODED_PIXELS
from ..sources.detect import is_zarr
from .base import Sink

FORMATS = {
    **dict.fromkeys((".tif", ".tiff", ".btf"), "TIFF"),
    ".zarr": "OME-Zarr",
    ".png": "PNG",
    **dict.fromkeys((".jpg", ".jpeg"), "JPEG"),
}
SUFFIXES = (".tif", ".ome.tif", ".ome.zarr", ".png", ".jpg")
"""One ending for each kind of result."""

_PICTURE_DTYPES = {"PNG": ("uint8", "uint16"), "JPEG": ("uint8",)}
_PICTURE_SAMPLES = {"PNG": (1, 3, 4), "JPEG": (1, 3)}
_LONGEST_SIDE = {"PNG": 1_000_000, "JPEG": 65_500}


class Target(NamedTuple):
    """A file to write, and what goes in it."""

    path: Path
    record: Record
    dtype: np.dtype[Any]


def beside(image: Path, word: str) -> Path:
    """The name for a map of an image, such as ``a.height.ome.tif``. Beside a picture it is TIFF."""
    stem = image.stem.removesuffix(".ome")
    ending = ".tif" if format_of(image) in _PICTURE_DTYPES else image.name.removeprefix(stem)
    return image.with_name(f"{stem}.{word}{ending}")


def format_of(path: Path) -> str:
    """The format that a name's ending stands for."""
    if path.suffix.lower() not in FORMATS:
        raise FusionError(
            f"{path} does not name a format that can be written. End the name with .tif, "
            ".ome.tif, .ome.zarr, .png or .jpg."
        )
    return FORMATS[path.suffix.lower()]


def check_targets(targets: Sequence[Target], *, overwrite: bool, inputs: Iterable[Path]) -> None:
    """Refuse files that cannot hold their image, or that would destroy something."""
    for target in targets:
        if obstacle := _obstacle(format_of(target.path), target.record, target.dtype):
            raise FusionError(
                f"Cannot write {target.path}: {obstacle}. Use TIFF, which holds any "
                f"{target.record.content}: {target.path.with_suffix('.tif').name}."
            )
    check_paths([target.path for target in targets], overwrite=overwrite, inputs=inputs)
    for path, record, dtype in targets:
        needed = math.prod(record.shape) * dtype.itemsize
        if format_of(path) == "TIFF" and needed > (free := shutil.disk_usage(path.parent).free):
            raise FusionError(
                f"Cannot write {path}: it needs {needed / 1e6:,.0f} MB, and the disk has "
                f"{free / 1e6:,.0f} MB free. Free some space, or choose another disk."
            )


def check_paths(paths: Sequence[Path], *, overwrite: bool, inputs: Iterable[Path]) -> None:
    """Refuse outputs that are an input, are each other, exist unasked or cannot be made."""
    sources = {Path(os.path.realpath(path)) for path in inputs}
    seen = set()
    for path in paths:
        real = Path(os.path.realpath(path))
        try:
            _check_not_input(path, real, sources)
            if real in seen:
                raise FusionError(f"{path} is named for two outputs. Give each its own name.")
            if path.is_dir() and not (path.suffix.lower() == ".zarr" and is_zarr(path)):
                raise FusionError(f"{path} is a folder. Give the name of a file.")
            check_target(path, overwrite=overwrite)
        except OSError as error:
            raise FusionError(f"Cannot write {path}: {error.strerror}.") from error
        if not os.access(path.parent, os.W_OK):
            raise FusionError(f"Cannot write {path}. Choose a folder that you may write to.")
        seen.add(real)


def _check_not_input(path: Path, real: Path, sources: set[Path]) -> None:
    if sources.intersection([real, *real.parents]) or (
        # Another spelling on a disk that ignores case, or a Zarr group around the input.
        real.exists()
        and any(real in s.parents or (s.exists() and real.samefile(s)) for s in sources)
    ):
        raise FusionError(f"{path} is an input, and inputs are never changed. Choose another name.")


def open_sink(path: Path, record: Record, dtype: np.dtype[Any]) -> Sink:
    """Start a file in the format that its name asks for."""
    if format_of(path) == "TIFF":
        from .tiff import OME_DTYPES, PyramidSink, TiffSink, is_ome_name

        is_mosaic = "mosaic" in (record.provenance or ()) and dtype.name in OME_DTYPES
        return (PyramidSink if is_mosaic and is_ome_name(path) else TiffSink)(path, record, dtype)
    if format_of(path) == "OME-Zarr":
        from .ome_zarr import ZarrPositionsSink, ZarrSink

        return (ZarrPositionsSink if record.positions > 1 else ZarrSink)(path, record, dtype)
    from .picture import PictureSink

    return PictureSink(path, record, dtype)


def _obstacle(kind: str, record: Record, dtype: np.dtype[Any]) -> str | None:
    """Why a format cannot hold an image, if it cannot."""
    if kind == "TIFF":
        return None
    if kind == "OME-Zarr":
        return "OME-Zarr has no channels in colour" if min(map(record.size, "CS")) > 1 else None
    if kind == "JPEG" and record.content != "image":
        return f"JPEG would change the numbers of the {record.content}"
    if dtype.name not in _PICTURE_DTYPES[kind]:
        return f"{kind} cannot hold {dtype} pixels"
    for axis, size in record.stored_lead:
        if size > 1:
            steps = {"C": "channels", "T": "time points", "Z": "planes"}.get(axis, "positions")
            return f"{kind} cannot hold {size} {steps}"
    if record.size("S") not in _PICTURE_SAMPLES[kind]:
        return f"{kind} cannot hold this image's alpha"
    if max(map(record.size, "YX")) > _LONGEST_SIDE[kind] or record.size("YX") > MAX_DECODED_PIXELS:
        return (
            f"the limit for {kind} is {_LONGEST_SIDE[kind]:,} pixels a side and "
            f"{MAX_DECODED_PIXELS:,} in all"
        )
    return None
