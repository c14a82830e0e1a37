"""Where a layer lies in the viewer, and how to put a result exactly on top of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from napari.layers import Image, Labels
from napari.utils.transforms import Affine

from ...core.base.arrays import Array
from ...core.heights import mean_z_step
from ...core.stack.calibration import Calibration


class Axis(NamedTuple):
    """One dimension of a layer. `label` is empty where napari only numbers it."""

    letter: str
    length: int
    scale: float = 1.0
    translate: float = 0.0
    unit: str = "pixel"
    label: str = ""


def axis_label(layer: Any, dimension: int) -> str:
    """The name of a layer's dimension, or "" if it only has napari's number."""
    label = str(layer.axis_labels[dimension])
    return "" if label.removeprefix("axis ").lstrip("-").isdigit() else label


def unit_of(layer: Any, dimension: int) -> str:
    """The symbol of a dimension's unit, or "pixel"."""
    return f"{layer.units[dimension]:~}".replace("px", "pixel") or "pixel"


@dataclass(frozen=True, eq=False)
class Geometry:
    """A layer's dimensions, and the matrix that follows their scale and translation."""

    axes: tuple[Axis, ...]
    affine: Array

    @classmethod
    def of(cls, layer: Any, letters: str) -> Self:
        """Copy a layer's geometry. Its rotation and shear are folded into `affine`."""
        axes = tuple(
            Axis(
                letters[n],
                layer.data.shape[n] if isinstance(layer, Image | Labels) else 1,
                float(layer.scale[n]),
                float(layer.translate[n]),
                unit_of(layer, n),
                axis_label(layer, n),
            )
            for n in range(layer.ndim)
        )
        turn = Affine(rotate=layer.rotate, shear=layer.shear, ndim=layer.ndim).affine_matrix
        turn[:-1, -1] = layer.translate - turn[:-1, :-1] @ layer.translate
        return cls(axes, layer.affine.affine_matrix @ turn)

    @property
    def letters(self) -> str:
        """The letter of each dimension."""
        return "".join(axis.letter for axis in self.axes)

    def __getitem__(self, letter: str) -> Axis:
        return self.axes[self.letters.index(letter)]

    def with_leading(self, axis: Axis) -> Self:
        """Add a dimension in front."""
        affine = np.eye(len(self.axes) + 2)
        affine[1:, 1:] = self.affine
        return replace(self, axes=(axis, *self.axes), affine=affine)

    def cropped(self, region: Mapping[str, range]) -> Self:
        """The geometry of a part, which stays where it was."""
        axes = []
        for axis in self.axes:
            span = region.get(axis.letter, range(axis.length))
            start = axis.translate + (span.start + (span.step - 1) / 2) * axis.scale
            step = axis.scale * span.step
            axes.append(axis._replace(length=len(span), scale=step, translate=start))
        return replace(self, axes=tuple(axes))

    def calibrated(self, calibration: Calibration) -> Self:
        """The same dimensions with other steps, starts and units."""
        new = calibrated_keywords(self.letters, calibration)
        values = zip(self.axes, new["scale"], new["translate"], new["units"], strict=True)
        axes = [axis._replace(scale=s, translate=t, unit=unit) for axis, s, t, unit in values]
        return replace(self, axes=tuple(axes))

    def stretched(self, old: Self, new: Self) -> Self:
        """These dimensions, after the last ones of their world have gone from `old` to `new`."""
        axes = list(self.axes)
        for n in range(-min(len(axes), len(old.axes)), 0):
            was, now, own = old.axes[n], new.axes[n], axes[n]
            scale = now.scale * (own.scale / was.scale)
            start = now.translate + (own.translate - was.translate) * now.scale / was.scale
            axes[n] = own._replace(scale=scale, translate=start, unit=now.unit)
        return replace(self, axes=tuple(axes))

    @property
    def matrix(self) -> Array:
        """From a position in the data, followed by 1, to the point in the viewer."""
        steps = np.diag([*(axis.scale for axis in self.axes), 1.0])
        steps[:-1, -1] = [axis.translate for axis in self.axes]
        return self.affine @ steps

    def calibration(self) -> Calibration:
        """The same facts as the core keeps them."""
        known = [a for a in self.axes if a.unit != "pixel" or a.scale != 1]
        return Calibration(
            scale={a.letter: a.scale for a in known},
            units={a.letter: a.unit for a in known if a.unit != "pixel"},
            translate={a.letter: a.translate for a in self.axes if a.translate},
            names={a.letter: a.label for a in self.axes if a.label not in ("", a.letter)},
        )

    def place(self, array: Any, letters: str) -> tuple[Any, dict[str, Any]]:
        """Make a view of `array`, and the keywords of a layer that lies on top of this one.

        napari lines up dimensions from the last, so only leading ones can be left out. Any
        other that the array lacks becomes one sample as thick as the whole dimension: time
        then stays on the time slider, and the result shows wherever the Z slider is.
        """
        first = min(self.letters.index(letter) for letter in letters if letter != "S")
        kept = self.letters[first:]
        order = [letters.index(letter) for letter in kept + "S" if letter in letters]
        key = tuple(slice(None) if letter in letters else None for letter in kept)
        axes = [a if a.letter in letters else _spanning(a) for a in self.axes[first:]]
        return array.transpose(order)[key], _keywords(axes, self.affine[first:, first:])

    def keywords(self, ndim: int = 0, shape: Sequence[int] = ()) -> dict[str, Any]:
        """The keywords of a layer that has the last `ndim` dimensions, or all of them.

        Where its `shape` has one sample, that spans the dimension as in `place`.
        """
        first = -ndim % len(self.axes)
        thin = [first + n for n, length in enumerate(shape) if length == 1]
        axes = [_spanning(a) if n in thin else a for n, a in enumerate(self.axes)]
        return _keywords(axes[first:], self.affine[first:, first:])

    def to_data(self, world: Sequence[float]) -> dict[str, float]:
        """The position along each axis of a point in the viewer."""
        count = len(self.axes)
        point = np.concatenate([np.zeros(count), world])[-count:]
        physical = np.linalg.solve(self.affine, [*point, 1])
        return {
            axis.letter: float(value - axis.translate) / axis.scale
            for axis, value in zip(self.axes, physical, strict=False)
        }

    def nearest(self, world: Sequence[float]) -> dict[str, int]:
        """The index of the sample nearest to a point in the viewer."""
        position = self.to_data(world)
        return {a.letter: min(max(round(position[a.letter]), 0), a.length - 1) for a in self.axes}

    def to_world(self, position: Mapping[str, float]) -> Array:
        """The point in the viewer of a position along each axis."""
        return (self.matrix @ [*(position[letter] for letter in self.letters), 1])[:-1]


def _spanning(axis: Axis) -> Axis:
    middle = axis.translate + (axis.length - 1) / 2 * axis.scale
    return axis._replace(length=1, scale=axis.scale * axis.length, translate=middle)


def _keywords(axes: Sequence[Axis], affine: Array) -> dict[str, Any]:
    return {
        "scale": [axis.scale for axis in axes],
        "translate": [axis.translate for axis in axes],
        "units": [axis.unit for axis in axes],
        "axis_labels": [axis.label or str(n - len(axes)) for n, axis in enumerate(axes)],
        "affine": affine.copy(),
    }


def calibrated_keywords(letters: str, calibration: Calibration) -> dict[str, Any]:
    """The geometry keywords of a layer with these axes and this calibration.

    napari's axes are evenly spaced, so Z runs from the first plane's position to the last one's.
    """
    letters = letters.replace("S", "")
    steps = {**calibration.scale, "Z": mean_z_step(calibration)}
    return {
        "scale": [steps.get(letter, 1.0) for letter in letters],
        "translate": [calibration.translate.get(letter, 0.0) for letter in letters],
        "units": [calibration.units.get(letter, "pixel") for letter in letters],
        "axis_labels": list(letters),
    }


def lay(layer: Any, keywords: Mapping[str, Any]) -> None:
    """Give a layer the units, scale and translation among some `keywords`."""
    layer.units = keywords["units"]
    for name in ("scale", "translate"):  # napari draws again for each assignment.
        if not np.array_equal(getattr(layer, name), keywords[name]):
            setattr(layer, name, keywords[name])
