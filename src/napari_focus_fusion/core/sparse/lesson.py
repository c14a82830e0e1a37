"""What a taught dictionary knows beside its atoms."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from ..base.arrays import Array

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
class Lesson:
    """Which of a dictionary's atoms are wanted, and which are to be ignored.

    Attributes
    ----------
    scales
        They share out the dictionary's columns in order, each with its wanted atoms first.
    accuracy
        The share of places that were told apart rightly, in examples that were held out of a
        trial training. Guessing gives 0.5.
    """

    scales: tuple[Scale, ...]
    accuracy: float

    def __post_init__(self) -> None:
        if not self.scales or not 0 <= self.accuracy <= 1:
            raise ValueError("a lesson needs a scale, and an accuracy from 0 to 1")

    @property
    def size(self) -> int:
        """The number of atoms that the lesson speaks of."""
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
