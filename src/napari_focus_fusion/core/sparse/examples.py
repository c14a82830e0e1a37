"""The pieces of pictures that a dictionary is taught on."""

from collections.abc import Iterator, Sequence
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np

from ..base.arrays import Array, ArrayLike
from ..base.errors import FusionError
from ..base.run import Run
from .recognition import texture
from .sampling import checked_images, choose_tiles, read_grey

_SHORTEST_SIDE = 16
_LONGEST_SIDE = 128
_MOST_EXAMPLES = 24


class Example(NamedTuple):
    """A small grey picture, and the pixels of it that show the texture in question."""

    grey: Array
    marked: Array


def examples_of(
    images: ArrayLike | Sequence[Any], name: str, rng: np.random.Generator, run: Run
) -> list[Example]:
    """Cut images into examples, and keep those of each image that have most detail.

    The masked pixels of a masked array are context: no patch is centred on them.
    """
    if isinstance(images, Sequence) and not images:
        raise FusionError(f"There are no {name}. Pass a few crops of about 40 × 40 pixels.")
    sources = checked_images(images)
    each = -(-_MOST_EXAMPLES // len(sources))
    examples: list[Example] = []
    for image in sources:
        best: list[tuple[float, Example]] = []
        for key in choose_tiles(image, rng):
            run.check()
            grey = read_grey(image, key)
            if min(grey.shape) < _SHORTEST_SIDE:
                raise FusionError(
                    f"One of the {name} has {grey.shape[0]} × {grey.shape[1]} pixels. Each needs "
                    f"at least {_SHORTEST_SIDE} × {_SHORTEST_SIDE}, and 40 × 40 are better."
                )
            best += _pieces(grey, _unmasked(image, key))
            best = sorted(best, key=lambda pair: -pair[0])[:each]
        examples += [piece for detail, piece in best if detail > 0]
    if not examples:
        raise FusionError(f"The {name} are flat. Choose places with sharp detail.")
    return [examples[n] for n in sorted(rng.permutation(len(examples))[:_MOST_EXAMPLES])]


def _unmasked(image: ArrayLike, key: tuple[Any, ...]) -> Array | bool:
    if not isinstance(image, np.ma.MaskedArray):
        return True
    return np.asarray(~np.atleast_3d(np.ma.getmaskarray(image)[key]).any(axis=2))


def _pieces(grey: Array, marked: Array | bool) -> Iterator[tuple[float, Example]]:
    """Each piece on a scale of about 1, after how much detail it had."""
    known = np.isfinite(grey)
    marked = known & marked
    if not marked.any():
        return
    # Float32 would lose faint detail on a high pedestal.
    grey = np.where(known, grey - np.median(grey[known]), 0)
    unit = float(abs(grey).max()) or 1.0
    grey = (grey / unit).astype(np.float32)
    for part in product(*map(_even_parts, grey.shape)):
        if marked[part].any():
            detail = unit * float(texture(grey[part], 1)[marked[part]].std())
            yield detail, Example(grey[part].copy(), marked[part].copy())


def _even_parts(length: int) -> list[slice]:
    parts = -(-length // _LONGEST_SIDE)
    return [slice(*ends) for ends in pairwise(n * length // parts for n in range(parts + 1))]


def halves(examples: Sequence[Example]) -> tuple[list[Example], list[Example]]:
    """Two sets, one to train on and one to hold out. A lone example is parted in the middle."""
    if len(examples) > 1:
        return list(examples[::2]), list(examples[1::2])
    ((grey, marked),) = examples
    places = np.indices(grey.shape)[np.ptp(np.argwhere(marked), axis=0).argmax()]
    middle = np.median(places[marked])
    first, second = marked & (places <= middle), marked & (places >= middle)
    return [Example(grey, first)], [Example(grey, second)]
