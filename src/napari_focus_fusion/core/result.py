"""What a fusion returns."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from .drawing import Drawing
from .stack.calibration import Calibration


class Stages(Mapping[str, Any]):
    """The maps of each step. Those with a map per plane are only laid out when asked for."""

    def __init__(
        self, steps: Mapping[str, Any], per_plane: tuple[str, ...], make: Callable[[str], Any]
    ) -> None:
        self._names = (*per_plane, *steps)
        self._maps = dict(steps)
        self._make = make

    def __getitem__(self, name: str) -> Any:
        if name not in self._maps and name in self._names:
            self._maps[name] = self._make(name)
        return self._maps[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return f"<Stages: {', '.join(self)}>"


@dataclass(frozen=True, eq=False, repr=False)
class FusionResult:
    """The fused image, and maps of where its pixels came from.

    The arrays are NumPy arrays, or dask arrays if the input was one.

    Attributes
    ----------
    image
        The input's dtype and axes, without Z.
    index_map
        The zero-based plane that each pixel came from: uint8 for up to 256 planes, otherwise
        uint16. It has no S axis, and a C axis only for ``focus_channel="each"``.
    height
        The plane of best focus as float32, finer than one plane.
    confidence
        Float32, from 0 (no plane is sharp here) to 1.
    stages
        The map after each step, by name. Those with a map per plane are dask arrays, with a Z
        axis just before Y.
    transforms
        ``(..., Z, 3, 3)``, from each plane to the output in ``(y, x, 1)``. The leading axes
        are those that are fused independently, such as time.
    provenance
        The version and every setting, ready for JSON.
    axes, map_axes
        The axis letters of `image`, and of the maps.
    calibration
        The source's calibration.
    source_paths
        The files of the source, if `read_stack` opened it. `write_result` never replaces them.
    warnings
        Every `FusionWarning` about the source and the fusion, as a tuple. In a lazy result it
        is a delayed tuple, to be computed together with the arrays.
    summary
        One line on what was done to the planes, such as "Aligned (shift and magnification, up to
        170 px)". The provenance holds it too. In a lazy result it is delayed, like `warnings`,
        and joins the provenance when the result is written.
    drawing
        The lines, regions and choices for measuring that were saved with it, if any.
    job
        The engine's `FusionJob`, through which retouching reads the planes again. It is not public.
    pending
        In a lazy result, the delayed entries of the provenance's ``"input"``: the order and the
        heights of the planes. They join it as `summary` does. It is not public.
    """

    image: Any
    index_map: Any
    height: Any
    confidence: Any
    stages: Mapping[str, Any]
    transforms: Any
    provenance: dict[str, Any]
    axes: str
    map_axes: str
    calibration: Calibration = field(default_factory=Calibration)
    source_paths: tuple[Path, ...] = ()
    warnings: Any = ()
    summary: Any = ""
    drawing: Drawing = field(default_factory=Drawing)
    job: Any = None
    pending: Any = None

    def calibrated(self, pixel_size: float | None = None, z_step: float | None = None) -> Self:
        """The same result with a corrected pixel size or Z step, in micrometres."""
        calibration = self.calibration.with_steps(pixel_size, z_step)
        steps = {"pixel_size": pixel_size, "z_step": z_step}
        typed = {name: float(step) for name, step in steps.items() if step is not None}
        provenance = self.provenance | {"input": self.provenance.get("input", {}) | typed}
        return replace(self, calibration=calibration, provenance=provenance)

    def __repr__(self) -> str:
        return (
            f"<FusionResult of {self.provenance.get('method')}: "
            f"{self.axes} {self.image.shape} {self.image.dtype}>"
        )


def completed(
    provenance: Mapping[str, Any], summary: str, pending: Mapping[str, Any] | None
) -> dict[str, Any]:
    """A provenance with a result's `summary` and `pending` entries, once they are computed."""
    given = {"input": {**provenance.get("input", {}), **pending}} if pending else {}
    return {**provenance, **given, "summary": summary}
