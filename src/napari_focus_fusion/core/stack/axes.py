"""Which axis of the input is which, and where things go in the output."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from numbers import Integral
from string import ascii_uppercase
from typing import Any

from ..base.arrays import Array
from ..base.errors import FusionError, Setting
from ..base.window import Window

MAX_PLANES = 65_536
MAX_PIXELS = 10**10

SPARE_LETTERS = "TPABDEFGHIJKLMNOQRUVW"
"""For axes that are fused independently and have no letter of their own."""
_LONG_NAMES = {"TIME": "T", "CHANNEL": "C", "CHANNELS": "C", "CH": "C", "RGB": "S", "RGBA": "S"}

Position = tuple[int, ...]


def resolve_axes(shape: tuple[int, ...], axes: str | None = None) -> str:
    """Check `axes` against `shape`, or give the letters that the shape implies."""
    shape = tuple(shape)
    if axes is None:
        return _implied_axes(shape)
    if not (isinstance(axes, str) and axes.isascii() and axes.isalpha()):
        raise FusionError(f"axes must be one letter per dimension, like 'TZYX'; got {axes!r}.")
    axes = axes.upper()
    if len(axes) != len(shape):
        raise FusionError(
            Setting("axes", axes),
            f" names {len(axes)} dimensions, but the shape {shape} has {len(shape)}. "
            "Give one letter per dimension.",
        )
    if len(set(axes)) != len(axes):
        raise FusionError(Setting("axes", axes), " repeats a letter. Give each dimension its own.")
    if "Y" not in axes or "X" not in axes:
        raise FusionError(Setting("axes", axes), " needs Y and X, the rows and columns of a plane.")
    if "Z" not in axes:
        others = [letter for letter in axes if letter not in "YXS"]
        fault = f"The axes {axes!r} have no Z, the focus axis."
        if not others:
            raise FusionError(f"{fault} This is one plane; pass two or more.")
        likely = "T" if "T" in others else others[-1]  # A sweep is often saved as a film.
        renamed = Setting("axes", axes.replace(likely, "Z"))
        raise FusionError(f"{fault} If {likely} is the focus axis, pass ", renamed, ".")
    return axes


def named_axes(names: Sequence[object], shape: tuple[int, ...]) -> str | None:
    """The letters for dimensions of these names, if one is z.

    A last dimension of 3 or 4 with an unknown name is colour. If y and x are not named, they
    are the last of the other unknown ones. The rest are fused independently.
    """
    words = [_LONG_NAMES.get(word, word) for word in (str(name).upper() for name in names)]
    if "Z" not in words or len(words) != len(shape):
        return None
    unknown = [place for place, word in enumerate(words) if word not in {*"ZYXCST"}]
    missing = [letter for letter in "YX" if letter not in words]
    if len(unknown) > len(missing) and unknown[-1] == len(shape) - 1 and shape[-1] in (3, 4):
        missing.append("S")
    for place, letter in zip(unknown[::-1], missing[::-1], strict=False):
        words[place] = letter
    spare = (letter for letter in SPARE_LETTERS if letter not in words)
    return "".join(word if word in {*ascii_uppercase} else next(spare) for word in words)


def _implied_axes(shape: tuple[int, ...]) -> str:
    colour = bool(shape) and shape[-1] in (3, 4)
    if len(shape) < 3:
        raise FusionError(
            f"An image of shape {shape} is one plane at most. Pass a stack of two or more "
            "planes, or a list of them."
        )
    if len(shape) == 3 and colour:
        raise FusionError(
            f"The shape {shape} looks like one colour picture. Pass two or more planes, or ",
            Setting("axes", "ZYX"),
            " if it is a stack of very narrow planes.",
        )
    if len(shape) == 3:
        return "ZYX"
    if len(shape) == 4 and colour:
        return "ZYXS"
    example = ("ABPTZYXS" if colour else "ABPTZCYX")[-len(shape) :]
    raise FusionError(
        f"The shape {shape} does not say which axis is which. Name them, for example ",
        Setting("axes", example),
        ": Z is focus, C channels, S colour samples, T time.",
    )


def _without(axes: str, letters: str) -> str:
    return "".join(letter for letter in axes if letter not in letters)


@dataclass(frozen=True)
class Layout:
    """The axes of an input and of its results.

    A *stack* is one index on each independent axis, such as time. A *position* is one index on
    each axis of the maps other than Y and X: a stack, and a channel if each decides alone.
    An image that is flattened along its surface has `flattened` planes, on an axis "z".
    """

    axes: str
    shape: tuple[int, ...]
    focus_channel: int | str | None = None
    flattened: int = 0

    def __post_init__(self) -> None:
        if self.depth < 2:
            raise FusionError(f"Fusion needs two or more planes, but Z has {self.depth}. Add some.")
        if 0 in self.shape:
            raise FusionError(f"The shape {self.shape} is empty. Pass planes that have pixels.")
        if self.depth > MAX_PLANES:
            raise FusionError(
                f"Z has {self.depth:,} planes, and the limit is {MAX_PLANES:,}. Check the axes."
            )
        if self.size("Y") * self.size("X") > MAX_PIXELS:
            raise FusionError(
                f"Planes of {self.plane_shape} pass the limit of {MAX_PIXELS:,} pixels. Crop them."
            )
        if self.size("S") > 4:
            raise FusionError(
                f"S holds up to 4 colour samples, but has {self.size('S')}. Name that axis C."
            )
        channel, channels = self.focus_channel, self.size("C")
        if isinstance(channel, Integral) and not -channels <= int(channel) < channels:
            raise FusionError(
                Setting("focus_channel", channel),
                f" is not among the {channels} channel(s) of axes "
                f"{self.axes!r}. Count from 0, and name the channel axis C.",
            )

    def cropped(self, window: Window) -> "Layout":
        """The same axes, with planes of a window's size."""
        sizes = dict(zip(self.axes, self.shape, strict=True))
        sizes["Y"], sizes["X"] = window.shape
        return replace(self, shape=tuple(sizes.values()))

    def size(self, letter: str) -> int:
        """The length of an axis, or 1 if there is none."""
        if letter == "z":
            return self.flattened
        return self.shape[self.axes.index(letter)] if letter in self.axes else 1

    def shape_of(self, axes: str) -> tuple[int, ...]:
        """The shape of an array with these axes."""
        return tuple(self.size(letter) for letter in axes)

    @property
    def depth(self) -> int:
        """The number of planes."""
        return self.size("Z")

    @property
    def plane_shape(self) -> tuple[int, int]:
        """Rows and columns."""
        return self.size("Y"), self.size("X")

    @property
    def image_axes(self) -> str:
        """The axes of the fused image."""
        return self.axes.replace("Z", "z" if self.flattened else "")

    @property
    def map_axes(self) -> str:
        """The axes of the index, height and confidence maps."""
        return _without(self.axes, "ZS" if self.focus_channel == "each" else "ZSC")

    @cached_property
    def position_axes(self) -> str:
        """The axes that a position indexes."""
        return _without(self.map_axes, "YX")

    @cached_property
    def stack_axes(self) -> str:
        """The axes that are fused independently."""
        return _without(self.axes, "ZYXSC")

    @property
    def positions(self) -> list[Position]:
        """Every position, in order."""
        return list(product(*map(range, self.shape_of(self.position_axes))))

    def stack_of(self, position: Position) -> Position:
        """The stack that a position belongs to."""
        pairs = zip(self.position_axes, position, strict=True)
        return tuple(index for letter, index in pairs if letter != "C")

    def channels_of(self, position: Position) -> range:
        """The channels that a position's map applies to."""
        if "C" not in self.position_axes:
            return range(self.size("C"))
        channel = position[self.position_axes.index("C")]
        return range(channel, channel + 1)

    def key(self, axes: str, position: Position, window: Window) -> tuple[Any, ...]:
        """The index of a position's window in an array with these axes."""
        chosen = dict(zip(self.position_axes + "YX", (*position, *window.slices), strict=True))
        return tuple(chosen.get(letter, slice(None)) for letter in axes)

    def image_key(self, position: Position, window: Window) -> tuple[Any, ...]:
        """The index of a position's window in the fused image."""
        return self.key(self.image_axes, position, window)

    def arranged(self, pixels: Array, axes: str) -> Array:
        """Turn a (Y, X[, C, S[, z]]) array into the shape that `key` selects."""
        return rearranged(pixels, "YXCSz"[: pixels.ndim], _without(axes, self.position_axes))


def rearranged(array: Array, axes: Iterable[str], wanted: str) -> Array:
    """A view with the `wanted` axes. Axes of length 1 are added and dropped as needed."""
    present = list(axes)
    array = array[tuple(slice(None) if letter in wanted else 0 for letter in present)]
    kept = [letter for letter in present if letter in wanted]
    array = array.transpose([kept.index(letter) for letter in wanted if letter in kept])
    return array[tuple(slice(None) if letter in kept else None for letter in wanted)]
