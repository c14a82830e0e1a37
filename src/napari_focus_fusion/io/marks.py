"""The autosave of work that no result holds: a drawing, teaching strokes and typed steps.

It is one NumPy archive, with the description as JSON text and the places of the strokes.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ..core.base.arrays import Array
from ..core.base.atomic import whole_file
from ..core.base.errors import FusionError
from ..core.drawing import Drawing
from ..core.stack.calibration import STEP_AXES
from ..core.stack.stack import Stack
from .reading import FileStack, read_stack
from .record import check_version, plain
from .settings import read_opening

VERSION = 1
MARKS = "marks.npz"


@dataclass(frozen=True, eq=False)
class Marks:
    """What a user has put on a stack.

    Attributes
    ----------
    drawing
        In pixels of the whole stack.
    teaching, teaching_at
        As in a `Work`.
    request
        The stack's paths, and the options of `read_stack` with any steps that were typed.
    sizes
        The stack's length along each axis.
    """

    drawing: Drawing
    teaching: Array | None = None
    teaching_at: Mapping[str, int] = field(default_factory=dict)
    request: Mapping[str, Any] = field(default_factory=dict)
    sizes: Mapping[str, int] = field(default_factory=dict)

    @property
    def steps(self) -> dict[str, float]:
        """The pixel size and Z step, where they are not those of the stack's files."""
        return {name: self.request[name] for name in STEP_AXES.keys() & self.request.keys()}

    def fit(self, stack: Stack) -> bool:
        """Whether a stack has the size of theirs."""
        return sizes_of(stack) == self.sizes

    def open_stack(self) -> FileStack:
        """Open the stack as it was opened and calibrated."""
        if "paths" not in self.request:
            raise FusionError("It was in no file, and too large to copy.")
        opening = read_opening(Path(MARKS), {"input": dict(self.request)})
        if not self.fit(stack := read_stack(self.request["paths"], **opening.keywords())):
            raise FusionError("Its files now have another size.")
        return stack


def sizes_of(stack: Stack) -> dict[str, int]:
    """The length of each axis that has more than one step."""
    return {a: n for a, n in zip(stack.axes, stack.shape, strict=True) if n > 1}


def write_marks(path: Path, marks: Marks) -> None:
    """Write them whole or not at all."""
    entries = {
        "version": VERSION,
        "drawing": marks.drawing.to_dict(),
        "teaching_at": marks.teaching_at,
        "request": marks.request,
        "sizes": marks.sizes,
    }
    arrays: dict[str, Any] = {"entries": json.dumps(entries, default=plain)}
    if (teaching := marks.teaching) is not None:
        places = np.flatnonzero(teaching)
        arrays |= {"shape": teaching.shape, "places": places, "labels": np.take(teaching, places)}
    with whole_file(path, overwrite=True) as written, written.open("wb") as file:
        np.savez(file, **arrays)


def read_marks(path: Path) -> Marks:
    """Read what `write_marks` wrote."""
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            entries, teaching = json.loads(str(arrays["entries"])), None
            check_version(path, entries["version"], VERSION)
            if "shape" in arrays:
                teaching = np.zeros(arrays["shape"], np.uint8)
                np.put(teaching, arrays["places"], arrays["labels"])
        drawing = Drawing.from_dict(entries["drawing"])
        return Marks(drawing, teaching, *(entries[n] for n in ("teaching_at", "request", "sizes")))
    except FusionError:
        raise
    except Exception as error:
        raise FusionError(f"{path} is damaged ({error!s:.200}).") from error
