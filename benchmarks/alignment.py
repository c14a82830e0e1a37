"""How well the automatic alignment recovers known motion, and what it costs.

    python benchmarks/alignment.py [--seeds 3] [--time STACK ...]

Simulated stacks are moved by known transforms. The error of a stack is that of the worst corner
of its worst plane, and each cell of the table gives the median and the worst over the seeds.
"""

import argparse
import warnings
from pathlib import Path

import dask.array as da
import numpy as np
from measuring import print_table, timed
from scipy import ndimage
from simulation import simulate

import napari_focus_fusion as ff
from napari_focus_fusion.core.prepare.registration import Motion

SCENES = ("tissue", "steps", "smooth", "cells", "fibres", "noisy")
SIDE, MARGIN = 384, 32
CORNERS = np.array([[0, 0, 1], [0, SIDE, 1], [SIDE, 0, 1], [SIDE, SIDE, 1]]).T


def known_motion(depth, rng, *, shifts=0.0, zoom=0.0, turns=0.0):
    """Random walks of the shift and the turn, and a steady zoom; in pixels at the corners."""
    parameters = np.cumsum(rng.normal(size=(depth, 4)) * (shifts, shifts, 0, turns), axis=0)
    parameters[:, 2] = np.linspace(0, zoom, depth)
    return Motion(4, (SIDE, SIDE)).matrix(parameters - parameters[0])


def with_dust(stack, rng):
    dust = np.zeros((SIDE, SIDE))
    dust[*rng.integers(SIDE, size=(2, 30))] = 1
    dust = ndimage.gaussian_filter(dust, 2.5)
    stack = stack * (1 - 0.5 * dust / dust.max())
    stack[:, *rng.integers(SIDE, size=(2, 150))] = 1
    return stack


CASES = {
    "Still": ({}, False),
    "Drift": ({"shifts": 0.7}, False),
    "With dust and hot pixels": ({"shifts": 0.7}, True),
    "Drift, zoom and turn": ({"shifts": 0.7, "zoom": 6, "turns": 0.3}, False),
}
OFF = {"align": "none", "match_exposure": False}
# What is timed, and what it is compared with.
COSTS = {
    "The defaults, against both options off": ({}, OFF),
    "`match_exposure=True`, against False": ({"match_exposure": True}, {"match_exposure": False}),
}


def errors(name, seed):
    planes = simulate(name, seed=seed, size=SIDE + 2 * MARGIN).stack.astype(np.float32)
    planes = (planes.mean(axis=3) if planes.ndim == 4 else planes) / planes.max()
    rng = np.random.default_rng(seed)
    for amounts, dusty in CASES.values():
        true = known_motion(len(planes), rng, **amounts)
        stack = np.array(
            [
                ndimage.affine_transform(plane, t[:2, :2], t[:2, 2] + MARGIN, (SIDE, SIDE))
                for plane, t in zip(planes, true, strict=True)
            ]
        )
        # Of a lazy result, only the alignment is computed.
        lazy = ff.fuse(da.from_array(with_dust(stack, rng) if dusty else stack))
        found = lazy.transforms.compute()
        found = np.linalg.inv(found[0]) @ found
        yield np.linalg.norm((found - true) @ CORNERS, axis=1).max()


def print_accuracy(seeds):
    def row(name):
        table = np.array([list(errors(name, seed)) for seed in range(10, 10 + seeds)])
        return name, *(f"{np.median(column):.2f} / {column.max():.2f}" for column in table.T)

    print_table(["Scene", *CASES], map(row, SCENES))


def print_costs(paths, repeats):
    """Ratios of the least CPU time of `fuse`, decoding included and start-up not."""

    def row(path):
        def seconds(options):
            return timed(ff.fuse, ff.read_stack(path), **options).cpu

        times = [[list(map(seconds, pair)) for pair in COSTS.values()] for _ in range(repeats)]
        ratios = (f"{ours / other:.2f}" for ours, other in np.min(times, axis=0))
        return f"`{path.name}`", ff.fuse(ff.read_stack(path)).summary, *ratios

    print_table(["Stack", "Summary", *COSTS], map(row, paths))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--time", type=Path, nargs="+", help="stacks to time instead")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ff.FusionWarning)
    if arguments.time:
        print_costs(arguments.time, arguments.repeats)
    else:
        print_accuracy(arguments.seeds)
