"""Measure each metric's memory, time and readiness to cancel on 20 MP planes.

Usage: ``python benchmarks/metrics_memory.py [METRIC...]``. Prints Markdown, and exits with 1 if
a deep stack takes over 1.1 times the memory of a shallow one. It runs on Linux and macOS.
"""

import multiprocessing
import resource
import sys
import time

import numpy as np
from measuring import print_table, timed
from skimage import data

import napari_focus_fusion as ff
from napari_focus_fusion.core.metrics import METRICS

SHAPE = (3648, 5472)
DEPTHS = (3, 6)
MAX_GROWTH = 1.1


class LazyStack:
    """16-bit planes that are made when asked for, as a stack of files decodes them."""

    dtype = np.dtype(np.uint16)

    def __init__(self, depth, shape):
        self.shape = (depth, *shape)
        self._picture = data.camera().astype(self.dtype) * 16

    def __getitem__(self, key):
        rows, columns = (np.arange(side) + key[0] for side in self.shape[1:])
        return self._picture.take(rows, 0, mode="wrap").take(columns, 1, mode="wrap")[key[1:]]


def peak_megabytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def measure(name, depth):
    """The memory added, the CPU time, and the longest wait between chances to cancel."""

    def score(shape, progress=None):
        stack = LazyStack(depth, shape)
        ff.evaluate(stack, stack[0,], stack[1,], name, progress=progress)

    score((64, 64))  # Imports and compiles.
    before, ticks = peak_megabytes(), []
    cost = timed(score, SHAPE, lambda *_: ticks.append(time.monotonic()))
    return peak_megabytes() - before, cost.cpu, max(np.diff(ticks))


def in_fresh_process(name, depth):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(measure, (name, depth))


def main(names):
    grown = []

    def row(name):
        if not METRICS[name].many_sources:
            memory, seconds, wait = in_fresh_process(name, 2)
            return f"`{name}` (2 planes)", f"{memory:.0f}", "", f"{seconds:.1f}", f"{wait:.1f}"
        (memory, seconds, wait), (more, _, other) = (in_fresh_process(name, n) for n in DEPTHS)
        if more > MAX_GROWTH * memory:
            grown.append(name)
        return (
            f"`{name}`",
            f"{memory:.0f}",
            f"{more:.0f}",
            f"{seconds:.1f}",
            f"{max(wait, other):.1f}",
        )

    header = ["Metric", *(f"MB, {depth} planes" for depth in DEPTHS), f"CPU s, {DEPTHS[0]} planes"]
    print_table([*header, "Longest wait to cancel, s"], map(row, names))
    if grown:
        sys.exit(f"Memory grew with depth: {', '.join(grown)}.")


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(METRICS):
        sys.exit(f"Unknown: {', '.join(unknown)}. Choose from {', '.join(METRICS)}.")
    main(sys.argv[1:] or METRICS)
