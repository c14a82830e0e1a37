"""`project`: a slab of the stack around a surface that is already known."""

from collections.abc import Iterable
from importlib import import_module
from typing import Any

import numpy as np

from .api import compose_by, on_map_axes
from .base.arrays import is_dask
from .base.run import Progress
from .compose.slab import Slab
from .settings import FusionSettings
from .stack.axes import Layout, rearranged
from .stack.calibration import Calibration
from .stack.stack import is_masked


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
        or without C; or one 2-D map for everything. Where it is masked, so is the outcome.
    thickness
        How many samples to take. They are one Z step apart and centred on ``height + offset``.
    offset
        In Z steps, towards higher planes: one number, or one for each channel.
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
    Samples are interpolated linearly between the true positions of the planes. Those that lie
    beyond the stack or outside an aligned plane, or are NaN or masked, are passed over; where
    none is left, floats are NaN and integers 0.

    Examples
    --------
    >>> stack = np.arange(0, 50, 10).reshape(5, 1, 1).repeat(2, axis=2)
    >>> project(stack, [[1, 2.5]], thickness=3).tolist()
    [[20, 35]]
    """
    settings = _Projecting.among(locals())
    mask = None
    if is_masked(height):
        ma = _masked_arrays(height)
        height, mask = ma.filled(height, 0), ma.getmaskarray(height)
    job, image = compose_by(height, images, axes, settings, transforms, workers, progress)
    if mask is not None:
        image = _with_mask(image, mask, job.layout)
    elif not is_dask(image):
        image = image.view(Projection)
    image.axes, image.calibration = job.layout.image_axes.upper(), job.calibration
    if job.layout.flattened:  # Z now counts from the surface, not along the stage.
        known = job.calibration
        image.calibration = known.with_axis("Z", known.scale.get("Z", 1), known.units.get("Z"), 0)
    return image


def _with_mask(image: Any, mask: Any, layout: Layout) -> Any:
    """Mask an image where its map is, over the values that missing samples give."""
    mask = rearranged(on_map_axes(mask, layout, "mask"), layout.map_axes, layout.image_axes)
    mask = np.broadcast_to(mask if is_dask(image) else np.asarray(mask), image.shape)
    blank = image.dtype.type(np.nan if image.dtype.kind == "f" else 0)
    return _masked_arrays(image).masked_array(np.where(mask, blank, image), mask, fill_value=blank)


def _masked_arrays(like: Any) -> Any:
    """NumPy's module of masked arrays, or dask's."""
    return import_module("dask.array.ma") if is_dask(like) else np.ma
