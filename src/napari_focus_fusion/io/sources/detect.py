"""Which reader opens a file, judged by its content where that tells."""

from importlib import import_module
from pathlib import Path

from ...core.base.errors import FusionError
from .base import Source, library_errors, reading
from .photos import open_heic, open_picture, open_raw
from .sidecars import with_sidecar
from .video import open_video


def _suffixes(names: str) -> frozenset[str]:
    return frozenset(f".{name}" for name in names.split())


PICTURE_SUFFIXES = _suffixes("png jpg jpeg jpe jfif bmp webp gif")
RAW_SUFFIXES = _suffixes("dng nef nrw cr2 cr3 crw arw sr2 srf orf rw2 rwl raf pef srw 3fr iiq x3f")
VIDEO_SUFFIXES = _suffixes("mp4 m4v mov avi mkv webm mpg mpeg mts m2ts wmv")
REFUSED_SUFFIXES = _suffixes("avif jxl")
# Suffix -> the module that reads a microscope maker's format, and the libraries that it imports.
_VENDORS = {
    ".czi": ("zeiss", ""),
    ".nd2": ("nikon", "nd2"),
    ".lif": ("leica", "liffile"),
    **dict.fromkeys(_suffixes("dv r3d"), ("deltavision", "mrc")),
    **dict.fromkeys(
        _suffixes("oib oif oir vsi ims zvi mrc mrcs ics lof obf msr mrxs vms sld dm3 dm4 nrrd"),
        ("bioio", "bioio bioio-bioformats"),
    ),
}
SUFFIXES = _suffixes("tif tiff btf tf8 lsm stk svs ndpi scn bif qptiff heic heif hif").union(
    PICTURE_SUFFIXES, RAW_SUFFIXES, VIDEO_SUFFIXES, REFUSED_SUFFIXES, _VENDORS
)
_SIGNATURES = {
    b"\xff\xd8\xff": "JPEG",
    b"\x89PNG": "PNG",
    b"GIF8": "GIF",
    **dict.fromkeys((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"), "TIFF"),
}


def is_zarr(path: Path) -> bool:
    """Whether a path is the folder of a Zarr array or group."""
    return any((path / name).is_file() for name in ("zarr.json", ".zarray", ".zgroup"))


def kind_of(path: Path) -> str | None:
    """The format that a file's first bytes announce."""
    with reading(path), path.open("rb") as file:
        head = file.read(18)
    if head[8:12] == b"WEBP":
        return "WEBP"
    if head.startswith(b"BM") and head[15:] == bytes(3):
        return "BMP"
    if head[4:12] in (b"ftypheic", b"ftypheix") or (
        head[4:12] == b"ftypmif1" and path.suffix.lower() not in REFUSED_SUFFIXES
    ):
        return "HEIC"
    return next((kind for start, kind in _SIGNATURES.items() if head.startswith(start)), None)


def open_source(path: Path) -> Source:
    """Read the headers of the first series in a file or Zarr folder."""
    return open_series(path)[0]


def is_result(path: Path) -> bool:
    """Whether a file is a fused image, a map or a figure that we wrote."""
    try:
        source = open_source(path)
    except FusionError:
        return False
    return source.is_result or source.is_figure


def open_series(path: Path, *, gather_samples: bool = True, tiles: bool = False) -> list[Source]:
    """Read the headers of every series in a file or Zarr folder. Most hold one.

    With `tiles`, each tile of a CZI is a series. `open_tiff` explains `gather_samples`.
    """
    suffix = path.suffix.lower()
    with reading(path):
        if path.is_dir():
            from .ome_zarr import open_zarr

            return open_zarr(path)
        if not path.is_file():
            raise FusionError(f"There is no file {path}.")
        kind = kind_of(path)
        if kind is None and not path.stat().st_size:
            raise FusionError(f"{path} is empty. Copy or export it again.")
        if suffix in RAW_SUFFIXES and kind in ("TIFF", None):
            return [open_raw(path)]
        if kind == "TIFF":
            from .tiff import open_tiff

            return [*map(with_sidecar, open_tiff(path, gather_samples=gather_samples))]
        if kind == "HEIC":
            return [open_heic(path)]
        if kind is None and suffix in REFUSED_SUFFIXES:
            raise FusionError(
                f"{path} is in {suffix[1:].upper()} format, which cannot be read here. "
                "Export the pictures as TIFF or JPEG, or have the camera save JPEG or RAW."
            )
        if kind is not None:
            return [open_picture(path, kind)]
        if suffix in _VENDORS:
            name, libraries = _VENDORS[suffix]
            with library_errors(path, libraries):
                reader = import_module(f".{name}", __package__)
                return (
                    reader.open_tiles(path) if tiles and name == "zeiss" else reader.open_file(path)
                )
        if suffix in VIDEO_SUFFIXES:
            return [open_video(path)]
    raise FusionError(
        f"{path} is not an image that can be read here. Use TIFF, OME-Zarr, PNG, JPEG, BMP, WebP "
        "or a video, or a microscope's or camera's own format under its usual ending."
    )
