"""`project`: a slab of the stack around a surface that is already known."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from .api import compose_by
from .base.arrays import is_dask
from .base.run import Progress
from .compose.slab import Slab
from .settings import FusionSettings
from .stack.calibration import Calibration


class Projection(np.ndarray[Any, Any]):
    """An array that says what its axes are. What is computed from it no longer does."""

    axes: str
    calibration: Calibration

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()]


class _Projecting(FusionSettings):
    """Even one sample with no offset is interpolated, where `fuse` would copy a plane's pixel."""

    @property
    def slab(self) -> Slab:
        return Slab(self.thickness, self.offset, self.reduce)


def project(
    images: Any,
    height: Any,
    axes: str | None = None,
    thickness: int = 1,
    offset: float | Iterable[float] = 0,
    reduce: str = "max",
    *,
    align: str = FusionSettings.align,
    transforms: Any = None,
    crop: bool = FusionSettings.crop,
    match_exposure: bool | str = FusionSettings.match_exposure,
    exclude: Iterable[int] = (),
    workers: int | None = None,
    progress: Progress | None = None,
) -> Any:
    """Project a slab around a surface, or flatten the stack along it.

    Parameters
    ----------
    images, axes
        As for `fuse`.
    height : array
        The surface in planes, such as a result's `height`: with the axes of a result's map, with
        or without C; or one 2-D map for everything.
    thickness
        How many samples to take. They are one plane apart and centred on ``height + offset``.
    offset
        In planes, towards higher ones: one number, or one for each channel.
    reduce
        ``"max"``, ``"min"``, ``"mean"`` or ``"sum"`` of the samples; or ``"none"``, which keeps
        them along Z.
    transforms
        A result's `transforms`, to align as it did. They take the place of `align`.
    align, crop, match_exposure, exclude, workers, progress
        As for `fuse`.

    Returns
    -------
    array
        A dask array if `images` is one. It has the input's dtype, but a sum is of floats. Its
        attributes ``axes`` and ``calibration`` are what `write_image` asks for.

    Notes
    -----
    Samples are interpolated linearly between planes. Beyond the stack the first or the last plane
    stands in. Samples that are NaN, masked or outside an aligned plane are passed over;
    where none is left, floats are NaN and integers 0.

    Examples
    --------
    >>> stack = np.arange(0, 50, 10).reshape(5, 1, 1).repeat(2, axis=2)
    >>> project(stack, [[1, 2.5]], thickness=3).tolist()
    [[20, 35]]
    """
    settings = _Projecting.among(locals())
    job, image = compose_by(height, images, axes, settings, transforms, workers, progress)
    image = image if is_dask(image) else image.view(Projection)
    image.axes, image.calibration = job.layout.image_axes.upper(), job.calibration
    if job.layout.flattened:  # Z now counts from the surface, not along the stage.
        known = job.calibration
        image.calibration = known.with_axis("Z", known.scale.get("Z", 1), known.units.get("Z"), 0)
    return image
