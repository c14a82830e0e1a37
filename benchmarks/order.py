"""How often the order of focus is recovered, and what that and the check of names cost.

python benchmarks/order.py [STACK ...]
"""

import sys
import time
import warnings
from collections import Counter

import numpy as np
from measuring import print_table
from scipy.ndimage import gaussian_filter

import napari_focus_fusion as ff
from napari_focus_fusion.core.prepare.sequence import find_order
from napari_focus_fusion.core.prepare.thumbnail import Thumbnail
from napari_focus_fusion.core.stack.calibration import Calibration
from napari_focus_fusion.io.likeness import Thumbnails

CASES = 60
OUTCOMES = ("Right", "No heights", "Wrong")


def specimen(rng: np.random.Generator, faces: int) -> tuple[list[Thumbnail], np.ndarray]:
    """A texture with flat faces at evenly spread heights, and the plane of the first and last."""
    depth, rate = rng.choice([12, 16, 20, 24]), rng.choice([0.4, 0.7, 1])
    heights = np.linspace(rng.uniform(1.5, 4), rng.uniform(depth / 2 + 1, depth - 2.5), faces)
    texture = gaussian_filter(rng.normal(size=(96, 96)), 1) * 120 + 128
    strips, noise = np.array_split(np.arange(96), faces), rng.choice([0, 0.5, 2])
    planes = [
        np.hstack(
            [
                gaussian_filter(texture, rate * abs(z - height))[:, strip]
                for height, strip in zip(heights, strips, strict=True)
            ]
        )
        for z in range(depth)
    ]
    noisy = planes + rng.normal(0, noise, (depth, 96, 96))
    return [Thumbnail.of(plane) for plane in noisy], heights[[0, -1]].round()


def recordings(rng: np.random.Generator, depth: int, middle: int) -> dict[str, np.ndarray]:
    """Which plane of the specimen each recorded plane shows."""
    z, start = np.arange(depth), rng.integers(1, depth - 4)
    run = z[start : start + 3]
    return {
        "In order": z,
        "A frame saved twice": np.insert(z, middle, middle),
        "Halves swapped": np.roll(z, depth // 2),
        "Three planes moved": np.insert(np.delete(z, run), rng.integers(depth - 2), run),
        "Even planes, then odd": np.concatenate([z[::2], z[1::2]]),
        "Shuffled": rng.permutation(depth),
    }


def recovery() -> None:
    rng, counts, names = np.random.default_rng(0), Counter(), {}
    for faces in [6, 2] * CASES:
        thumbnails, (low, high) = specimen(rng, faces)
        names = recordings(rng, len(thumbnails), int(low + high) // 2)
        for name, shown in names.items():
            order = find_order(range(len(shown)), [thumbnails[z] for z in shown], Calibration())
            height = dict(zip(shown[list(order.planes)], order.heights, strict=True))
            step = height.get(high, np.nan) - height.get(low, np.nan)
            right = (abs(step) if name == "Shuffled" else step) == high - low
            counts[name, faces, OUTCOMES[1 if not order.ordered else 0 if right else 2]] += 1
    rows = [
        [name, *(" / ".join(str(counts[name, faces, o]) for o in OUTCOMES) for faces in (6, 2))]
        for name in names
    ]
    print_table([" / ".join(OUTCOMES), "Six faces", "Two faces"], rows)


def cost(path: str) -> list[str]:
    """The shares of a fusion's CPU time, on one thread."""
    spent = Counter()

    def clocked(name, function):
        def call(*arguments):
            start = time.process_time()
            try:
                return function(*arguments)
            finally:
                spent[name] += time.process_time() - start

        return call

    stack = ff.read_stack(path)
    ff.fuse(stack, workers=1)  # compiles
    look = Thumbnails.__getitem__
    Thumbnails.__getitem__ = clocked("names", look)
    clocked("all", lambda: ff.fuse(ff.read_stack(path), workers=1))()
    Thumbnails.__getitem__ = look
    planes = (plane[..., 1] if plane.ndim == 3 else plane for plane in stack)
    thumbnails = [clocked("order", Thumbnail.of)(plane) for plane in planes]
    clocked("order", find_order)(range(len(stack)), thumbnails, Calibration())
    return [path, *(f"{spent[name] / spent['all']:.1%}" for name in ("order", "names"))]


if __name__ == "__main__":
    warnings.simplefilter("ignore", ff.FusionWarning)
    if sys.argv[1:]:
        print_table(["Stack", "Order of focus", "Check of names"], map(cost, sys.argv[1:]))
    else:
        recovery()
