"""What a user draws on a result and chooses for measuring it, as one value that can be stored."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, Self

import numpy as np

from .base.arrays import Array
from .base.errors import FusionError, Setting, check_choice, check_number

TRUSTED = 0.1
"""The least confidence of a height that is measured on.

It leaves out walls, halos and bare ground. More would also drop heights that are merely noisy, as
most of a finely stepped stack's are, and noise averages out.
"""

DEPTH_FACTORS = (0.1, 10.0)
"""The smallest and the largest depth factor."""

OPEN_FORMS = ("line", "path")
CLOSED_FORMS = ("rectangle", "ellipse", "polygon")

_ROLES = ("lines", "base", "regions")
_FARTHEST = 1e9
_ELLIPSE_CORNERS = 256


@dataclass(frozen=True)
class Shape:
    """A line or a region.

    Attributes
    ----------
    points
        Rows and columns of the result. For an ellipse, the four corners of the box around it.
    form
        One of `OPEN_FORMS` or `CLOSED_FORMS`, which are napari's names.
    name
        The user's name for it. Without one it is numbered.
    cursors
        Two places on a line's profile, each as a share of its length.
    """

    points: tuple[tuple[float, float], ...]
    form: str
    name: str = ""
    cursors: tuple[float, float] | None = None

    @property
    def outline(self) -> Array:
        """The (N, 2) corners of the path or the polygon."""
        points = np.array(self.points)
        if self.form != "ellipse":
            return points
        angles = np.linspace(0, 2 * np.pi, _ELLIPSE_CORNERS, endpoint=False)[:, None]
        across, down = points[1] - points[0], points[3] - points[0]
        return points.mean(0) + (np.cos(angles) * across + np.sin(angles) * down) / 2


@dataclass(frozen=True)
class Drawing:
    """Lines and regions on a result, and how its heights are read.

    A shape is a list of (row, column) points in the result's pixels. Two points make a line, or
    the opposite corners of a rectangle. A mapping can say more: its ``"points"``, a ``"name"``,
    the ``"form"`` ``"ellipse"``, or a line's two ``"cursors"`` as shares of its length.

    Attributes
    ----------
    lines
        Each gives its length and its profile.
    base
        Regions that together mark the surface from which steps and volumes count.
    regions
        Each gives its step, area and volume.
    level
        Take out the tilt: heights then count from the plane of the base or, without one, from
        that of the largest flat part of the surface. The plane is subtracted, not rotated.
    parallel
        Take the regions that seem flat and parallel to the base to be exactly so. They then
        help to find the tilt, which a small base alone gives poorly.
    threshold
        Heights of less confidence are left out. At 0 none is.
    z_down
        Z grows downwards, into the specimen, so heights count from the other end of the stack.
    depth_factor
        Multiplies every height. Under glass or in water, it is about the refractive index around
        the specimen over that in front of the objective.
    title, notes
        The user's own words for the top of the report.

    Examples
    --------
    >>> drawing = Drawing(regions=[[(0, 0), (10, 20)]], level=True)
    >>> drawing.regions[0].form, drawing.region_names
    ('rectangle', ['Region 1'])
    >>> Drawing.from_dict(drawing.to_dict()) == drawing
    True
    """

    lines: tuple[Shape, ...] = ()
    base: tuple[Shape, ...] = ()
    regions: tuple[Shape, ...] = ()
    level: bool = False
    parallel: bool = True
    threshold: float = TRUSTED
    z_down: bool = False
    depth_factor: float = 1.0
    title: str = ""
    notes: str = ""

    def __post_init__(self) -> None:
        for role in _ROLES:
            given = getattr(self, role)
            if not isinstance(given, list | tuple | np.ndarray):
                raise FusionError(Setting(role), f" must be a list of shapes; got {given!r:.80}.")
            object.__setattr__(self, role, tuple(_shape(each, role) for each in given))
        for name in ("level", "parallel", "z_down"):
            if not isinstance(value := getattr(self, name), bool | np.bool_):
                raise FusionError(Setting(name), f" must be True or False; got {value!r:.80}.")
            object.__setattr__(self, name, bool(value))
        for name in ("title", "notes"):
            if not isinstance(value := getattr(self, name), str):
                raise FusionError(Setting(name), f" must be text; got {value!r:.80}.")
        for name, limits in (("threshold", (0, 1)), ("depth_factor", DEPTH_FACTORS)):
            check_number(Setting(name), getattr(self, name), *limits)
            object.__setattr__(self, name, float(getattr(self, name)))

    @property
    def shapes(self) -> tuple[Shape, ...]:
        """The lines, the base's parts and the regions, in that order."""
        return self.lines + self.base + self.regions

    @property
    def line_names(self) -> list[str]:
        """What each line is called."""
        return [line.name or f"Line {n}" for n, line in enumerate(self.lines, 1)]

    @property
    def region_names(self) -> list[str]:
        """What each part of the base is called, and then each region."""
        alone = len(self.base) == 1
        base = [s.name or ("Base" if alone else f"Base {n}") for n, s in enumerate(self.base, 1)]
        return base + [shape.name or f"Region {n}" for n, shape in enumerate(self.regions, 1)]

    def with_shape(self, number: int, **changes: Any) -> Self:
        """The same drawing, with other fields for one of its `shapes`."""
        shapes = list(self.shapes)
        shapes[number] = replace(shapes[number], **changes)
        rest = iter(shapes)
        roles: dict[str, Any] = {role: [next(rest) for _ in getattr(self, role)] for role in _ROLES}
        return replace(self, **roles)

    def shifted(self, down: float, right: float, scale: float = 1) -> Self:
        """The same drawing, scaled and then moved by so many pixels."""
        moved: dict[str, Any] = {
            role: [
                replace(
                    shape,
                    points=tuple((y * scale + down, x * scale + right) for y, x in shape.points),
                )
                for shape in getattr(self, role)
            ]
            for role in _ROLES
        }
        return replace(self, **moved)

    def to_dict(self) -> dict[str, Any]:
        """The drawing, ready for JSON."""
        return asdict(self)

    @classmethod
    def from_dict(cls, entries: object) -> Self:
        """Read what `to_dict` wrote. Anything else is a `FusionError`."""
        return cls(**_known(entries, cls))


def _known(entries: object, kind: Any) -> Mapping[str, Any]:
    names, what = [field.name for field in fields(kind)], kind.__name__.lower()
    if not isinstance(entries, Mapping):
        raise FusionError(f"A {what} must map names to values; got {entries!r:.80}.")
    for name in entries:
        if name not in names:
            raise FusionError(f"A {what} has no {name!r:.80}. Use one of: {', '.join(names)}.")
    return entries


def _shape(given: Any, role: str) -> Shape:
    """A checked shape from a `Shape`, a mapping of its fields, or its points."""
    given = vars(given) if isinstance(given, Shape) else given
    entries = _known(given if isinstance(given, Mapping) else {"points": given}, Shape)
    points = _numbers(entries.get("points"))
    if points.shape[1:] != (2,) or len(points) < 2 or not (np.abs(points) <= _FARTHEST).all():
        raise FusionError(
            Setting(role),
            " must be a list of shapes, each of two or more (row, column) points, such as "
            f"[[(10, 10), (40, 90)]]. One shape is {entries.get('points')!r:.80}.",
        )
    forms = OPEN_FORMS if role == "lines" else CLOSED_FORMS
    form = entries.get("form", forms[0] if len(points) == 2 else forms[-1])
    check_choice(f"The form of a shape in {role}", form, forms)
    if form in ("rectangle", "ellipse") and len(points) == 2:
        (top, left), (bottom, right) = points
        points = np.array([(top, left), (top, right), (bottom, right), (bottom, left)])
    needed = {"line": 2, "path": len(points), "polygon": max(len(points), 3)}.get(form, 4)
    if len(points) != needed:
        raise FusionError(f"A shape of the form {form!r} cannot have {len(points)} points.")
    if not isinstance(name := entries.get("name", ""), str):
        raise FusionError(f"The name of a shape must be text; got {name!r:.80}.")
    if (cursors := entries.get("cursors")) is not None:
        shares = _numbers(cursors)
        if role != "lines" or shares.shape != (2,) or not ((shares >= 0) & (shares <= 1)).all():
            raise FusionError(
                f"Cursors are two shares of a line's length, from 0 to 1; got {cursors!r:.80}."
            )
        cursors = tuple(shares.tolist())
    return Shape(tuple((y, x) for y, x in points.tolist()), form, name, cursors)


def _numbers(values: Any) -> Array:
    """An array of floats, which is empty if the values make none."""
    try:
        return np.array(values, float)
    except (TypeError, ValueError, OverflowError):
        return np.empty(0)
