"""`project`: a slab of the stack around a surface that is already known."""

from collections.abc import Iterable
from importlib import import_module
from typing import Any

import numpy as np

from .api import compose_job, job_for_map, on_map_axes
from .base.arrays import is_dask
from .base.errors import FusionError, Setting
from .base.run import Progress, Run
from .compose.slab import Slab
from .heights import physical_height
from .settings import FusionSettings
from .stack.axes import Layout, rearranged
from .stack.calibration import Calibration
from .stack.stack import Stack, as_stack, is_masked


class Projection(np.ndarray[Any, Any]):
    """An array that says what its axes are. What is computed from it no longer does."""

    axes: str
    calibration: Calibration

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()]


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
        or without C; or one 2-D map for everything. A height file that `read_stack` has opened is
        converted from its own unit. Where the height is masked, so is the outcome.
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
    settings = FusionSettings.among(locals())
    height, mask = _in_planes(height, images, axes), None
    if is_masked(height):
        ma = _masked_arrays(height)
        height, mask = ma.filled(height, 0), ma.getmaskarray(height)
    with Run(workers, progress) as run:
        cropping, projecting = run.split(crop, 2)
        job, height = job_for_map(
            height, "height map", images, axes, settings, transforms, cropping
        )
        # Even one sample with no offset is interpolated, where `fuse` would copy a plane's pixel.
        job = job.with_blend(Slab(settings.thickness, settings.offset, settings.reduce))
        image = compose_job(job, height, projecting)
    if mask is not None:
        image = _with_mask(image, mask, job.layout)
    elif not is_dask(image):
        image = image.view(Projection)
    image.axes, image.calibration = job.layout.image_axes.upper(), job.calibration
    if job.layout.flattened:  # Z now counts from the surface, not along the stage.
        known = job.calibration
        image.calibration = known.with_axis("Z", known.scale.get("Z", 1), known.units.get("Z"), 0)
    return image


def _in_planes(height: Any, images: Any, axes: str | None) -> Any:
    """Heights from a file in the unit of Z, as counted in planes. Any others stay as they are."""
    file = getattr(height, "made_from", {}).get(height.name) if is_dask(height) else height
    if not isinstance(file, Stack) or file.value_unit in (None, "plane"):
        return height
    stack, axes, _ = as_stack(images, axes)
    planes = np.arange(stack.shape[axes.index("Z")], dtype=np.float64)
    parts = np.moveaxis(np.asarray(file), file.axes.index("P"), 0) if "P" in file.axes else [file]
    converted = []
    for position, part in enumerate(parts):
        theirs, ours = file.calibration.at(position), stack.calibration.at(position)
        z = physical_height(planes, theirs)
        tolerance = abs(z[1] - z[0]) / 100
        agree = ours.units.get("Z") == theirs.units.get("Z") and np.allclose(
            physical_height(planes, ours), z, rtol=0, atol=tolerance
        )
        values = np.asarray(part)
        fits = not (np.abs(values - (z[0] + z[-1]) / 2) > np.ptp(z) / 2 + tolerance).any()
        if not fits or ("Z" in ours.scale and not agree):
            raise FusionError(
                f"The heights are in {file.value_unit}, and were found in planes that lie at other "
                "Z positions than these. Open the stack that they were made from, with the same ",
                Setting("z_step"),
                ", or pass heights that are counted in planes.",
            )
        order = np.argsort(z)
        converted.append(np.interp(values, z[order], planes[order]).astype(np.float32))
    found = np.stack(converted, file.axes.index("P")) if "P" in file.axes else converted[0]
    return np.ma.masked_invalid(found) if np.isnan(found).any() else found


def _with_mask(image: Any, mask: Any, layout: Layout) -> Any:
    """Mask an image where its map is, over the values that missing samples give."""
    mask = rearranged(on_map_axes(mask, layout, "mask"), layout.map_axes, layout.image_axes)
    mask = np.broadcast_to(mask if is_dask(image) else np.asarray(mask), image.shape)
    blank = image.dtype.type(np.nan if image.dtype.kind == "f" else 0)
    return _masked_arrays(image).masked_array(np.where(mask, blank, image), mask, fill_value=blank)


def _masked_arrays(like: Any) -> Any:
    """NumPy's module of masked arrays, or dask's."""
    return import_module("dask.array.ma") if is_dask(like) else np.ma
