"""`fuse` and `compose`: the core's entry points."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from .base.arrays import is_dask
from .base.errors import FusionError, Setting, gathered_warnings
from .base.run import Progress, Run
from .compose.base import BLENDS
from .compose.blends import STROKE_BLEND, blend_named
from .compose.overpainting import overpainted, painted_share
from .engine import eager
from .engine.job import FusionJob
from .methods.base import Method
from .result import FusionResult
from .settings import FusionSettings
from .stack.axes import Layout, rearranged

_DEFAULT = FusionSettings()


def fuse(
    images: Any,
    *,
    axes: str | None = None,
    method: str | Method = _DEFAULT.method.name,
    focus_channel: int | str | None = _DEFAULT.focus_channel,
    align: str = _DEFAULT.align,
    transforms: Any = None,
    crop: bool = _DEFAULT.crop,
    match_exposure: bool | str = _DEFAULT.match_exposure,
    blend: str = _DEFAULT.blend,
    prefer: str = _DEFAULT.prefer,
    exclude: Iterable[int] = _DEFAULT.exclude,
    sheet: float | str | None = _DEFAULT.sheet,
    thickness: int = _DEFAULT.thickness,
    offset: float | Iterable[float] = _DEFAULT.offset,
    reduce: str = _DEFAULT.reduce,
    stitch: bool = _DEFAULT.stitch,
    grid: str | tuple[int, int] | None = _DEFAULT.grid,
    flat_field: bool = _DEFAULT.flat_field,
    workers: int | None = None,
    progress: Progress | None = None,
) -> FusionResult:
    """Fuse a focal stack into one sharp image.

    Parameters
    ----------
    images : array or sequence of planes
        NumPy, dask or zarr, or what `read_stack` returns, of any integer or float dtype.
    axes
        One letter per dimension. Z is the focus axis, C holds channels, S holds RGB(A) samples,
        and any other letter is fused independently. Three dimensions are ``"ZYX"`` by default,
        and four that end in 3 or 4 are ``"ZYXS"``.
    method
        ``"cnnsr"``, ``"cnnsr-paper"``, ``"ndcnp"``, or a `CNNSR` or `NDCNP` of your own.
    focus_channel
        None for one decision from all channels, a channel's number to apply its decision to
        all, or ``"each"`` to let every channel decide alone.
    align
        ``"auto"`` applies the simplest motion that the planes show, and none to a still stack.
        ``"translation"``, ``"similarity"`` (which follows focus breathing) and ``"affine"`` look
        for that kind, however slight. ``"none"`` never moves a plane.
    transforms
        An earlier result's `transforms`, to align as it did. They take the place of `align`.
    crop
        After aligning, keep only the part that all planes cover. The result's calibration says
        where it lies. A dask array is then aligned at once, since that decides the shapes.
    match_exposure
        ``"auto"`` evens out abrupt flicker, and keeps bleaching and brightness that changes through
        focus. True brings all planes to one exposure, and False leaves them as they are.
    blend
        ``"select"`` copies each pixel from one plane. ``"smooth"`` gives the best picture of a
        surface, with no seams and less noise. ``"layers"`` decides each scale on its own, so that
        things which overlap all stay sharp; its maps describe the strongest of them.
    prefer
        Where two surfaces overlap, keep the ``"near"`` one (in the lower plane), the ``"far"``
        one, or with ``"none"`` the one that has more contrast.
    exclude
        Planes to leave out. The others keep their numbers.
    sheet
        The specimen is one continuous surface, smooth over this many pixels. Debris and noise do
        not pull it, and it bridges gaps, in which the confidence falls towards 0. With
        ``"plane"`` the result is the one sharpest whole plane, which `summary` names.
    thickness, offset, reduce
        If any is given, the image is that slab around the height, as `project` makes it, in
        place of the blend.
    stitch, grid, flat_field
        Join the positions along P, as the function `stitch` does afterwards. That fuses a dask
        array at once.
    workers
        The number of threads; by default one per core. It does not change the result.
    progress
        Called on this thread with ``(done, total)`` many times a second. Raising from it
        cancels the run.

    Returns
    -------
    FusionResult
        With dask arrays, not yet computed, if `images` is a dask array.

    Raises
    ------
    FusionError
        For bad input or settings.

    Warns
    -----
    FusionWarning
        If planes cannot be aligned, or the focus seems to lie beyond the stack.

    Notes
    -----
    With ``blend="select"`` and no slab, every output pixel is the input pixel that ``index_map``
    names, bit for bit, unless the result's ``summary`` says that the planes were corrected.

    Planes stream through, so time is linear in the pixels of the stack and memory is nearly
    flat in its depth.

    Examples
    --------
    >>> import numpy as np
    >>> stack = np.full((3, 64, 64), 100, np.uint8)
    >>> stack[1] = np.random.default_rng(0).integers(50, 150, (64, 64))
    >>> np.unique(fuse(stack).index_map)
    array([1], dtype=uint8)
    """
    job = FusionJob.of(images, axes, FusionSettings.among(locals()), transforms=transforms)
    if not stitch:
        with Run(workers, progress) as run:
            return _fused(job, run)
    from .stitching.layout import plan_layout
    from .stitching.stitch import stitch as join

    # A scan that cannot be laid out is refused before it is fused.
    sizes = dict(zip(job.layout.axes, job.layout.shape, strict=True))
    plan_layout(job.calibration, sizes, job.settings.grid)
    with Run(workers, progress) as run:
        fusing, joining = run.split(0 if job.lazy else 3, 1)
        return join(
            _fused(job, fusing),
            grid=job.settings.grid,
            flat_field=flat_field,
            workers=workers,
            progress=lambda done, total: joining.report(done / total),
        )


def _fused(job: FusionJob, run: Run) -> FusionResult:
    cropping, fusing = run.split(job.settings.crop, 2)
    return _runner(job).fuse(job.cropped(cropping), fusing)


def _runner(job: FusionJob) -> Any:
    """The module that does a job at once, or the one that lays it out for dask."""
    if not job.lazy:
        return eager
    from .engine import graph

    return graph


def compose(
    images: Any,
    index_map: Any,
    *,
    axes: str | None = None,
    method: str | Method = _DEFAULT.method.name,
    focus_channel: int | str | None = _DEFAULT.focus_channel,
    align: str = _DEFAULT.align,
    transforms: Any = None,
    crop: bool = _DEFAULT.crop,
    match_exposure: bool | str = _DEFAULT.match_exposure,
    blend: str = _DEFAULT.blend,
    prefer: str = _DEFAULT.prefer,
    exclude: Iterable[int] = _DEFAULT.exclude,
    sheet: float | str | None = _DEFAULT.sheet,
    workers: int | None = None,
    progress: Progress | None = None,
) -> Any:
    """Make the image for an index map that was edited, or that comes from another stack.

    Parameters
    ----------
    images
        As for `fuse`.
    index_map : array of plane numbers
        With the axes of a result's map, with or without C; or one 2-D map for everything.
    transforms
        A result's `transforms`, to align as it did. They take the place of `align`.
    axes, focus_channel, align, crop, match_exposure, blend, exclude, workers, progress
        As for `fuse`. The map may name a plane that is excluded.
    method, prefer, sheet
        As for `fuse`. Only ``blend="layers"`` needs them: it fuses the stack again, and lays the
        planes over that picture wherever the map differs from its own.

    Returns
    -------
    array
        The input's dtype and axes, without Z; a dask array if `images` is one.

    Notes
    -----
    Where the map names a place outside an aligned plane, the nearest plane that covers the
    place stands in.

    Examples
    --------
    >>> import numpy as np
    >>> stack = np.stack([np.full((1, 2), 10), np.full((1, 2), 20)])
    >>> compose(stack, [[1, 0]])
    array([[20, 10]])
    """
    settings = FusionSettings.among(locals())
    with Run(workers, progress) as run:
        cropping, composing = run.split(crop, 2)
        job, index_map = job_for_map(
            index_map, "index map", images, axes, settings, transforms, cropping
        )
        return compose_job(job, index_map, composing)


def job_for_map(
    planes: Any,
    title: str,
    images: Any,
    axes: str | None,
    settings: FusionSettings,
    transforms: Any,
    run: Run,
) -> tuple[FusionJob, Any]:
    """The job that a map of `planes` belongs to, and the map with all the axes of its maps."""
    if not is_dask(planes):
        planes = np.asarray(planes)
    if planes.dtype.kind not in "iufb":
        raise FusionError(f"The {title} is {planes.dtype}. Pass an array of plane numbers.")
    job = FusionJob.of(images, axes, settings, transforms=transforms)
    if "C" in job.layout.axes and planes.ndim == len(job.layout.map_axes) + 1:
        each = replace(settings, focus_channel="each")
        job = FusionJob.of(images, axes, each, transforms=transforms)
    job = job.cropped(run)
    return job, on_map_axes(planes, job.layout, title)


def compose_job(job: FusionJob, planes: Any, run: Run) -> Any:
    """The image for an index map, or for a slab a height map, with the job's `map_axes`."""
    runner, layout = _runner(job), job.layout
    if job.blend.follows_map:
        return runner.compose(job, planes, run)
    # Only measuring again can tell what was painted.
    fusing, painting = run.split(1, 1)
    result = runner.fuse(job, fusing)
    paint = runner.compose(job.with_blend(blend_named(STROKE_BLEND)), planes, painting)
    share = painted_share(planes, result.index_map, layout.map_axes)
    share = rearranged(share, layout.map_axes, layout.image_axes)
    if not job.lazy:
        return overpainted(result.image, paint, np.asarray(share))
    import dask.array

    return dask.array.core.elemwise(overpainted, result.image, paint, share, dtype=paint.dtype)


def on_map_axes(planes: Any, layout: Layout, title: str) -> Any:
    """A map that may lack C, or all axes but Y and X, with all the axes of a result's maps."""
    map_axes = layout.map_axes
    shape = layout.shape_of(map_axes)
    for given in (map_axes, map_axes.replace("C", ""), "".join(a for a in map_axes if a in "YX")):
        if planes.shape == layout.shape_of(given):
            return np.broadcast_to(rearranged(planes, given, map_axes), shape)
    raise FusionError(
        f"The {title} has shape {planes.shape}, but these images need {shape} "
        f"({map_axes}). Use a map that was made from a stack of this size. For that of a cropped "
        "result, pass its alignment and ",
        Setting("crop", True),
        ".",
    )


def warm_up(progress: Progress | None = None) -> None:
    """Compile the usual kernels by fusing tiny stacks. Raising from `progress` stops it."""
    colour = np.random.default_rng(0).integers(0, 256, (5, 136, 136, 3), np.uint8)
    drifting = np.array([np.roll(colour[0], z, axis=0) for z in range(5)])
    stacks = [(drifting, "ZYXS"), (colour, "ZYXS"), (colour[..., 0].astype(np.uint16), "ZYX")]
    with gathered_warnings():
        for blend in BLENDS:
            for stack, axes in stacks:
                fuse(stack, axes=axes, blend=blend, workers=1, progress=progress)
