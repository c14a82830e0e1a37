"""Which reader opens a file, judged by its content."""

from pathlib import Path

from ...core.base.errors import FusionError
from .base import Source, reading
from .picture import open_picture
from .vendor import PLUGINS, open_vendor

PICTURE_SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".webp", ".gif"})
SUFFIXES = PICTURE_SUFFIXES | {".tif", ".tiff", ".btf", ".tf8", ".lsm", ".stk", *PLUGINS}
_SIGNATURES = {
    b"\xff\xd8\xff": "Jpeg",
    b"\x89PNG": "Png",
    b"GIF8": "Gif",
    **dict.fromkeys((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"), "Tiff"),
}


def is_zarr(path: Path) -> bool:
    """Whether a path is the folder of a Zarr array or group."""
    return any((path / name).is_file() for name in ("zarr.json", ".zarray", ".zgroup"))


def kind_of(path: Path) -> str | None:
    """The format that a file's first bytes announce."""
    with reading(path), path.open("rb") as file:
        head = file.read(18)
    if head[8:12] == b"WEBP":
        return "WebP"
    if head.startswith(b"BM") and head[15:] == bytes(3):
        return "Bmp"
    return next((kind for start, kind in _SIGNATURES.items() if head.startswith(start)), None)


def open_source(path: Path, *, gather_samples: bool = True) -> Source:
    """Read the headers of one file or Zarr folder."""
    with reading(path):
        if path.is_dir():
            from .ome_zarr import open_zarr

            return open_zarr(path)
        if not path.is_file():
            raise FusionError(f"There is no file {path}.")
        kind = kind_of(path)
        if kind == "Tiff":
            from .tiff import open_tiff

            return open_tiff(path, gather_samples=gather_samples)
        if kind is not None:
            return open_picture(path, kind)
        if not path.stat().st_size:
            raise FusionError(f"{path} is empty. Copy or export it again.")
        if path.suffix.lower() in PLUGINS:
            return open_vendor(path)
    raise FusionError(
        f"{path} is not an image that can be read here. Use TIFF, OME-Zarr, PNG, JPEG, BMP or "
        "WebP, or a microscope's own format with the bioio extra."
    )
