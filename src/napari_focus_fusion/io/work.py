"""The work file: all that is needed to go on with a result, beside its image.

It is a ZIP archive of ``work.json`` and NumPy arrays, which are named for their checksums. An
autosave is the same as a folder, so that only the arrays that have changed are written again.
"""

import json
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from ..core.base.arrays import Array
from ..core.base.atomic import whole_file
from ..core.base.errors import FusionError
from ..core.base.options import values_of
from ..core.drawing import Drawing
from ..core.maps import MAPS
from ..core.result import FusionResult
from ..core.settings import NO_SLAB
from .record import KEY, Record, check_version, checksum, parse_record, plain

VERSION = 1
SUFFIX, CONTENTS = ".work.zip", "work.json"
_FORMAT = f"{KEY} work"
_MOST_CONTENTS_BYTES = 2**28
_BENEATH = ("image", "index_map", "height")
_PAINTED = {"strokes": np.int32, "teaching": np.uint8}
"""Arrays that are mostly zero. Only the places and the values of the rest are stored."""


@dataclass(frozen=True, eq=False)
class Work:
    """A result with all that a user has added to it.

    Attributes
    ----------
    result
        What the image file shows, with its `drawing`.
    fused
        The result beneath the slab, if `result` is a slab.
    strokes
        What `Retouch.strokes` gave.
    teaching, teaching_at
        The teaching strokes as uint8 ZYX, and the index on other axes of the stack that they mark.
    view
        How a viewer shows it, such as layer names, colours and contrast, ready for JSON.
    """

    result: FusionResult
    fused: FusionResult | None = None
    strokes: Array | None = None
    teaching: Array | None = None
    teaching_at: Mapping[str, int] = field(default_factory=dict)
    view: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def assembled(
        cls, result: FusionResult, contents: "Contents", arrays: Mapping[str, Any]
    ) -> Self:
        """The work on a result, from what its work file holds."""
        fused = None
        if "fused_image" in arrays:
            fused = replace(
                result,
                **{name: arrays[f"fused_{name}"] for name in _BENEATH},
                axes=contents.fused_axes,
                provenance=result.provenance | values_of(NO_SLAB),
            )
        painted = arrays.get("strokes"), arrays.get("teaching")
        return cls(result, fused, *painted, contents.teaching_at, contents.view)


class Contents(NamedTuple):
    """What ``work.json`` says. `record` is that of the image, and `arrays` names their files."""

    record: Record
    map_axes: str
    fused_axes: str
    drawing: Drawing
    teaching_at: dict[str, int]
    view: dict[str, Any]
    arrays: dict[str, str]


def work_path(image: Path) -> Path:
    """Where the work file of an image goes. Images that differ only in format each have one."""
    return image.with_name(image.name + SUFFIX)


def write_work(path: Path, work: Work, record: Record, *, with_image: bool) -> None:
    """Write the archive. `with_image` is for an image file that does not hold the exact pixels."""
    contents, arrays = _packed(work, record, with_image)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(CONTENTS, contents)
        for name, array in arrays.items():
            # Noise does not deflate, and trying would take seconds.
            is_noisy = array.dtype.kind == "f" or array.ndim > work.result.index_map.ndim
            entry = zipfile.ZipInfo(name) if is_noisy else name
            with archive.open(entry, "w", force_zip64=True) as file:
                np.save(file, array, allow_pickle=False)


def update_work(folder: Path, work: Work, record: Record) -> None:
    """Bring an autosave up to date. A crash at any moment leaves the old or the new state."""
    contents, arrays = _packed(work, record, with_image=True)
    for name, array in arrays.items():
        if not (folder / name).exists():
            with whole_file(folder / name, overwrite=True) as written:
                np.save(written, array, allow_pickle=False)
    with whole_file(folder / CONTENTS, overwrite=True) as written:
        written.write_text(contents, "ascii")
    for file in folder.glob("*.npy"):
        if file.name not in arrays:
            file.unlink()


def read_contents(path: Path) -> Contents:
    """Read what an archive or an autosave says, without its arrays."""
    with _opened(path) as root:
        with (root / CONTENTS).open("rb") as file:
            entries = json.loads(file.read(_MOST_CONTENTS_BYTES))
        if entries["format"] != _FORMAT:
            raise ValueError("another program wrote it")
        check_version(path, entries["version"], VERSION)
        if (record := parse_record(entries["record"], path)) is None:
            raise ValueError("it does not describe an image")
        if sorted(entries["map_axes"].replace("C", "")) != sorted(set(record.axes) - set("CSZ")):
            raise ValueError("its maps do not fit its image")
        try:
            drawing = Drawing.from_dict(entries["drawing"])
        except FusionError as error:
            raise ValueError(str(error)) from error
        return Contents(
            record,
            str(entries["map_axes"]),
            str(entries["fused_axes"]),
            drawing,
            {str(axis): int(index) for axis, index in entries["teaching_at"].items()},
            dict(entries["view"]),
            {str(key): str(name) for key, name in entries["arrays"].items()},
        )


def read_arrays(path: Path, contents: Contents) -> dict[str, Array]:
    """Read the arrays, by the keys of `Contents.arrays`."""
    arrays = {}
    with _opened(path) as root:
        for key, name in contents.arrays.items():
            with (root / Path(name).name).open("rb") as file:
                arrays[key] = np.lib.format.read_array(file, allow_pickle=False)
            if _file_name(arrays[key]) != name:
                raise ValueError(f"its {key} has changed")
        for key, dtype in _PAINTED.items():
            if key in arrays:
                whole = np.zeros(arrays.pop(f"{key}_shape"), dtype)
                np.put(whole, arrays.pop(f"{key}_places"), arrays[key])
                arrays[key] = whole
    return arrays


def _packed(work: Work, record: Record, with_image: bool) -> tuple[str, dict[str, Array]]:
    """The text of `CONTENTS`, and the arrays by their files' names. Lazy ones are left out."""
    result, fused = work.result, work.fused
    arrays = {each.attribute: getattr(result, each.attribute) for each in MAPS.values()}
    arrays |= {"transforms": result.transforms, "image": result.image if with_image else None}
    if fused is not None:
        arrays |= {f"fused_{name}": getattr(fused, name) for name in _BENEATH}
    for key in _PAINTED:
        if (painted := getattr(work, key)) is not None:
            places = np.flatnonzero(painted)
            arrays[key] = np.take(painted, places)
            arrays |= {f"{key}_places": places, f"{key}_shape": np.array(painted.shape)}
    names = {key: _file_name(a) for key, a in arrays.items() if isinstance(a, np.ndarray)}
    entries = {
        "format": _FORMAT,
        "version": VERSION,
        "record": json.loads(record.to_json()),
        "map_axes": result.map_axes,
        "fused_axes": (fused or result).axes,
        "drawing": result.drawing.to_dict(),
        "teaching_at": work.teaching_at,
        "view": work.view,
        "arrays": names,
    }
    return json.dumps(entries, default=plain), {name: arrays[key] for key, name in names.items()}


def _file_name(array: Array) -> str:
    return f"{array.dtype.name}-{'x'.join(map(str, array.shape))}-{checksum(array)}.npy"


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """The root of an archive or a folder. Whatever reading it raises becomes one clear error."""
    try:
        with ExitStack() as files:
            is_folder = path.is_dir()
            yield path if is_folder else zipfile.Path(files.enter_context(zipfile.ZipFile(path)))
    except FusionError:
        raise
    except Exception as error:
        raise FusionError(
            f"{path} is damaged, or is not the saved work of a result ({error!s:.200}). Restore "
            "it from a copy, or remove it to go on without its strokes and drawings."
        ) from error
