"""A dictionary of non-negative atoms, the classifier of a taught one, and its file."""

import base64
import hashlib
import json
import math
import os
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from ..base.arrays import Array
from ..base.atomic import whole_file
from ..base.errors import FusionError
from ..base.window import PATCH
from .solver import PIXELS

SIDES = (1, 2, 4)
"""Textures are compared on pixels, and on bins of 2 × 2 and 4 × 4."""


@dataclass(frozen=True)
class Scale:
    """The atoms for one size of bin, and how a patch's code over them becomes its vote.

    The vote is ``gain · Σ wanted weights − loss · Σ ignored weights + bias``. The votes of all
    scales add up to the log-odds that a place shows the wanted texture.

    Attributes
    ----------
    side
        One of `SIDES`.
    wanted, ignored
        How many atoms were learned from the examples, and how many from the counter-examples.
    """

    side: int
    wanted: int
    ignored: int
    gain: float
    loss: float
    bias: float

    def __post_init__(self) -> None:
        whole = all(type(n) is int and n > 0 for n in (self.side, self.wanted, self.ignored))
        finite = all(map(math.isfinite, (self.gain, self.loss, self.bias)))
        if not (whole and finite and self.side in SIDES):
            raise ValueError(f"{self} is not a scale")

    @property
    def readout(self) -> Array:
        """As a column, what each atom adds to the vote for each unit of its weight."""
        return np.repeat([[self.gain], [-self.loss]], [self.wanted, self.ignored], axis=0)


@dataclass(frozen=True)
class Classifier:
    """Which of a dictionary's atoms are wanted, and which are to be ignored.

    Attributes
    ----------
    scales
        They share out the dictionary's columns in order, each with its wanted atoms first.
    accuracy
        The share of places that were classified correctly, in examples that were held out in
        cross-validation. Guessing gives 0.5.
    """

    scales: tuple[Scale, ...]
    accuracy: float

    def __post_init__(self) -> None:
        if not self.scales or not 0 <= self.accuracy <= 1:
            raise ValueError("a classifier needs a scale, and an accuracy from 0 to 1")

    @property
    def size(self) -> int:
        """The number of atoms that the classifier speaks of."""
        return sum(scale.wanted + scale.ignored for scale in self.scales)

    def split(self, atoms: Array) -> Iterator[tuple[Scale, Array]]:
        """Each scale with its columns of the dictionary's atoms."""
        start = 0
        for scale in self.scales:
            stop = start + scale.wanted + scale.ignored
            yield scale, atoms[:, start:stop]
            start = stop

    def to_dict(self) -> dict[str, Any]:
        """Everything, ready for JSON."""
        return {"scales": [asdict(scale) for scale in self.scales], "accuracy": self.accuracy}

    @classmethod
    def from_dict(cls, record: Mapping[str, Any]) -> Self:
        """The inverse of `to_dict`."""
        return cls(tuple(Scale(**scale) for scale in record["scales"]), record["accuracy"])


FORMAT_VERSION = 2
"""Format 2 adds the classifier. A dictionary without one is still written in format 1."""

MAX_ATOMS = 4096
BUNDLED_PATH = Path(__file__).with_name("bundled.npz")

_MAX_VALUE = 1e6
_MAX_FILE_BYTES = 16 * 2**20


class Round(NamedTuple):
    """One round of training: ``‖Y − DX‖ / ‖Y‖`` after it, and the number of atoms left."""

    error: float
    atoms: int


class Dictionary:
    """Non-negative atoms of 8 × 8 pixels, with the record of their training.

    A dictionary cannot be changed. Two are equal when their atoms and classifiers are.

    Parameters
    ----------
    atoms : (64, M) array
        One patch in each column, row by row. It is copied as float32.
    parameters
        The settings of the training, as JSON can hold them.
    history
        The error and the atoms left after each round of training.
    lesson
        The classifier of a taught dictionary: which atoms are wanted, and which are ignored.
    """

    def __init__(
        self,
        atoms: ArrayLike,
        *,
        parameters: Mapping[str, Any] | None = None,
        history: Iterable[tuple[float, int]] = (),
        lesson: Classifier | None = None,
    ) -> None:
        self._bytes = _checked(atoms).astype("<f4").tobytes()
        self._classifier = lesson
        if lesson is not None:
            lengths = np.linalg.norm(self.atoms, axis=0)
            if lesson.size != len(lengths) or not np.allclose(lengths, 1, atol=1e-3):
                raise FusionError(f"The classifier needs {lesson.size} atoms of unit length.")
        try:
            self._parameters = json.dumps(dict(parameters or {}), allow_nan=False)
            self._history = tuple(Round(float(error), int(left)) for error, left in history)
            json.dumps(self._history, allow_nan=False)
        except (TypeError, ValueError, OverflowError) as error:
            raise FusionError(
                "A dictionary's parameters must be plain JSON values by name, and its history "
                "pairs of an error and a number of atoms."
            ) from error

    @property
    def atoms(self) -> Array:
        """The (64, M) matrix D: float32 and read-only."""
        return np.frombuffer(self._bytes, "<f4").reshape(PIXELS, -1)

    @property
    def parameters(self) -> dict[str, Any]:
        """A copy of the settings of the training."""
        return json.loads(self._parameters)

    @property
    def history(self) -> tuple[Round, ...]:
        """The rounds of the training."""
        return self._history

    @property
    def lesson(self) -> Classifier | None:
        """Its classifier, if it was trained with counter-examples."""
        return self._classifier

    def named(self, name: str) -> Self:
        """The same dictionary with a name among its `parameters`, by which widgets list it."""
        parameters = self.parameters | {"name": name}
        return type(self)(
            self.atoms, parameters=parameters, history=self._history, lesson=self._classifier
        )

    def scales(self) -> list[tuple[Scale, Array]]:
        """Each scale of the classifier with its atoms. An untaught dictionary has none."""
        return list(self._classifier.split(self.atoms)) if self._classifier else []

    @property
    def hash(self) -> str:
        """The SHA-256 of the atoms and any classifier, in hexadecimal."""
        taught = json.dumps(self._classifier.to_dict()).encode() if self._classifier else b""
        return hashlib.sha256(self._bytes + taught).hexdigest()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Dictionary) and self.hash == other.hash

    def __hash__(self) -> int:
        return hash(self._bytes)

    def __repr__(self) -> str:
        kind = "taught atoms" if self._classifier else "atoms"
        return f"<Dictionary of {self.atoms.shape[1]} {kind}, {self.hash[:12]}>"

    @staticmethod
    @cache
    def bundled() -> "Dictionary":
        """The dictionary that ships with the package."""
        return Dictionary.load(BUNDLED_PATH)

    def mosaic(self) -> Array:
        """A float32 picture of the atoms, each scaled to [0, 1], on a mid-grey grid."""
        count, pitch = self.atoms.shape[1], PATCH + 1
        columns = math.ceil(math.sqrt(count))
        picture = np.full((-(-count // columns) * pitch + 1, columns * pitch + 1), 0.5, np.float32)
        for number, atom in enumerate(self.atoms.T):
            top, left = (1 + pitch * place for place in divmod(number, columns))
            tile = atom.reshape(PATCH, PATCH) / (atom.max() or 1)
            picture[top : top + PATCH, left : left + PATCH] = tile
        return picture

    def to_dict(self) -> dict[str, Any]:
        """Everything, exactly and ready for JSON. The atoms are float32 bytes in base64."""
        return {
            "version": FORMAT_VERSION if self._classifier else 1,
            "hash": self.hash,
            "atoms": base64.b64encode(self._bytes).decode(),
            "parameters": self.parameters,
            "history": [list(entry) for entry in self._history],
        } | ({"lesson": self._classifier.to_dict()} if self._classifier else {})

    @classmethod
    def from_dict(cls, record: Mapping[str, Any]) -> Self:
        """The inverse of `to_dict`."""
        try:
            _check_version(record["version"])
            atoms = np.frombuffer(base64.b64decode(record["atoms"]), "<f4").reshape(PIXELS, -1)
            lesson = Classifier.from_dict(record["lesson"]) if record["version"] > 1 else None
            dictionary = cls(
                atoms, parameters=record["parameters"], history=record["history"], lesson=lesson
            )
            if dictionary.hash != record["hash"]:
                raise ValueError("the atoms do not match their hash")
        except FusionError:
            raise
        except (LookupError, TypeError, ValueError) as error:
            raise FusionError(
                "The embedded dictionary is damaged. Save the settings again, or load the "
                "dictionary from its own file."
            ) from error
        return dictionary

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a ``.npz`` file under exactly this name."""
        taught: dict[str, Any] = {"version": 1}
        if self._classifier:
            taught = {"version": FORMAT_VERSION, "lesson": json.dumps(self._classifier.to_dict())}
        with whole_file(path, overwrite=overwrite) as partial, partial.open("wb") as file:
            np.savez_compressed(
                file,
                **taught,
                atoms=self.atoms,
                parameters=self._parameters,
                history=np.array(self._history, np.float64).reshape(-1, 2),
            )

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file that `save` wrote. Nothing in it is ever unpickled."""
        try:
            with Path(path).open("rb") as file, zipfile.ZipFile(file) as archive:
                _check_version(version := _read_array(archive, "version").item())
                lesson = None
                if version > 1:
                    lesson = Classifier.from_dict(json.loads(_read_array(archive, "lesson").item()))
                return cls(
                    _read_array(archive, "atoms"),
                    parameters=json.loads(_read_array(archive, "parameters").item()),
                    history=_read_array(archive, "history"),
                    lesson=lesson,
                )
        except FusionError as error:
            raise FusionError(f"Cannot use {path}. {error}") from error
        except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
            raise FusionError(f"Cannot open {path}: {error.strerror}. Check the path.") from error
        except Exception as error:  # zipfile, zlib, NumPy and json each have errors of their own
            raise FusionError(
                f"{path} is damaged, or is not a dictionary. Choose a .npz file that "
                "`focus-fusion train` or Dictionary.save wrote."
            ) from error


def _checked(atoms: ArrayLike) -> Array:
    try:
        matrix = np.asarray(atoms)
    except ValueError as error:
        raise FusionError(f"A dictionary's atoms must form a ({PIXELS}, M) array.") from error
    if matrix.dtype.kind not in "fiub":
        raise FusionError(f"A dictionary's atoms must be real numbers; got {matrix.dtype}.")
    if matrix.ndim != 2 or len(matrix) != PIXELS or not 1 <= matrix.shape[1] <= MAX_ATOMS:
        raise FusionError(
            f"A dictionary's atoms must have the shape ({PIXELS}, M), one patch in each of 1 to "
            f"{MAX_ATOMS} columns; got {matrix.shape}."
        )
    if not np.isfinite(matrix).all() or float(matrix.max()) > _MAX_VALUE:
        raise FusionError(f"A dictionary's atoms must be finite and at most {_MAX_VALUE:g}.")
    if matrix.min() < 0:
        raise FusionError("A dictionary's atoms must not be negative. Train it again.")
    if not matrix.astype(np.float32).any():
        raise FusionError("A dictionary's atoms must not all be zero. Train it again.")
    return matrix


def _check_version(version: object) -> None:
    if type(version) is not int or version < 1:
        raise ValueError(f"{version!r} is not a version")
    if version > FORMAT_VERSION:
        raise FusionError(
            f"The dictionary has format {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade napari-focus-fusion."
        )


def _read_array(archive: zipfile.ZipFile, name: str) -> Array:
    member = archive.getinfo(f"{name}.npy")
    if member.file_size > _MAX_FILE_BYTES:
        raise FusionError(f"It is too large: a dictionary has at most {MAX_ATOMS} atoms.")
    with archive.open(member) as file:
        return np.lib.format.read_array(file, allow_pickle=False)
