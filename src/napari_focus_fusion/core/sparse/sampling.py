"""Choose the patches that a dictionary is trained on."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from operator import getitem
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..base.arrays import Array, ArrayLike, to_numpy
from ..base.errors import FusionError
from ..base.run import Run
from ..base.window import PATCH
from ..stack.axes import rearranged
from ..stack.reading import colour_samples
from .patches import PIXELS

# The paper keeps about 20,000 patches of a million.
_CANDIDATES_PER_PATCH = 50
_TILE = 1024
_MAX_TILES = 64
_BATCH = 50_000


def sample_patches(
    images: ArrayLike | Sequence[Any],
    count: int,
    *,
    min_variance: float,
    rng: np.random.Generator,
    run: Run,
) -> Array:
    """Draw patches at random, and keep at most `count` of the highest variance.

    Returns a float32 (N, 64) array in [0, 1]. Each patch has lost its minimum, as in fusion.
    Each image is scaled by the contrast of its own best patches, so dim and bright ones count
    alike.
    """
    sources = checked_images(images)
    candidates = -(-count * _CANDIDATES_PER_PATCH // len(sources))
    best = np.empty((0, PIXELS), np.float32)
    for source, part in zip(sources, run.split(*[1] * len(sources)), strict=True):
        patches = _sample_image(source, -(-2 * count // len(sources)), candidates, rng, part)
        best = run.call(partial(_most_varied, best, patches, count))
    if not len(best):
        raise FusionError("The training images are flat. Choose images with sharp detail.")
    best = best[best.var(axis=1) >= min_variance]
    if not len(best):
        raise FusionError(f"No patch has a variance of {min_variance:g}. Lower min_variance.")
    return best[rng.permutation(len(best))]


def checked_images(images: ArrayLike | Sequence[Any]) -> list[Any]:
    """An image or a sequence of them as a list, if all can be trained on."""
    sources = list(images) if isinstance(images, Sequence) else [images]
    if not sources or isinstance(images, str):
        raise FusionError("Training needs an image, a stack, or a list of them, as arrays.")
    for number, source in enumerate(sources):
        _check_image(source, number)
    return sources


def _axes_of(image: ArrayLike) -> str:
    """The image's own axis letters, or else rows and columns last but for any colours."""
    axes, shape = getattr(image, "axes", None), image.shape
    if isinstance(axes, str) and len(axes) == len(shape) and {"Y", "X"} <= set(axes):
        return axes
    return ("YXS" if len(shape) > 2 and shape[-1] <= 4 else "YX").rjust(len(shape), "Z")


def _check_image(image: Any, number: int) -> None:
    if not (hasattr(image, "shape") and hasattr(image, "dtype")):
        raise FusionError(
            f"Training image {number} is a {type(image).__name__}. Pass arrays; "
            "read_stack makes one from files."
        )
    if np.dtype(image.dtype).kind not in "fiub":
        raise FusionError(f"Training image {number} holds {image.dtype}. Pass real numbers.")
    sizes = dict(zip(_axes_of(image), image.shape, strict=False))
    if len(image.shape) < 2 or min(sizes["Y"], sizes["X"]) < PATCH or 0 in image.shape:
        raise FusionError(
            f"Training image {number} has the shape {tuple(image.shape)}. It must end in rows "
            f"and columns, at least {PATCH} of each, with any colours after them."
        )


def _sample_image(
    image: ArrayLike, count: int, candidates: int, rng: np.random.Generator, run: Run
) -> Array:
    """The best `count` of `candidates` patches of one image or stack, scaled to [0, 1]."""
    keys = choose_tiles(image, rng)
    best = np.empty((0, PIXELS))
    for done, grey in enumerate(run.map(lambda key: read_grey(image, key), keys)):
        windows = sliding_window_view(grey, (PATCH, PATCH))
        places = windows.shape[0] * windows.shape[1]
        drawn = rng.choice(places, min(-(-candidates // len(keys)), places), replace=False)
        for start in range(0, len(drawn), _BATCH):
            rows, columns = np.divmod(drawn[start : start + _BATCH], windows.shape[1])
            patches = windows[rows, columns].reshape(-1, PIXELS)
            patches -= patches.min(axis=1, keepdims=True)
            patches = patches[patches.max(axis=1) > 0]  # neither flat nor NaN
            best = run.call(partial(_most_varied, best, patches, count))
            run.report(done / len(keys))
    if not len(best):
        return best.astype(np.float32)
    # A quantile, because a few hot pixels must not set the scale.
    contrast = best.max(axis=1, keepdims=True)
    return (best / np.maximum(contrast, np.quantile(contrast, 0.9))).astype(np.float32)


def choose_tiles(image: ArrayLike, rng: np.random.Generator) -> list[tuple[Any, ...]]:
    """Indexes of a bounded number of tiles, so that a huge lazy stack is never read whole."""
    choices: list[Sequence[Any]] = []
    for letter, length in zip(_axes_of(image), image.shape, strict=True):
        if letter in "YX":
            parts = -(-length // _TILE)
            ends = [part * length // parts for part in range(parts + 1)]
            choices.append([slice(start, stop) for start, stop in pairwise(ends)])
        else:
            choices.append([slice(None)] if letter == "S" else range(length))
    grid = [len(options) for options in choices]
    total = math.prod(grid)
    numbers = np.sort(rng.choice(total, min(total, _MAX_TILES), replace=False))
    return [tuple(map(getitem, choices, np.unravel_index(number, grid))) for number in numbers]


def read_grey(image: ArrayLike, key: tuple[Any, ...]) -> Array:
    """One tile as float64: the mean of its colours without alpha, and NaN where not finite."""
    axes = [letter for letter in _axes_of(image) if letter in "YXS"]
    tile = colour_samples(rearranged(to_numpy(image[key]), axes, "YXS")).astype(np.float64)
    tile[~np.isfinite(tile)] = np.nan
    return tile.mean(axis=-1)


def _most_varied(kept: Array, new: Array, count: int) -> Array:
    patches = np.concatenate([kept, new])
    return patches[np.argsort(-patches.var(axis=1), kind="stable")[:count]]
