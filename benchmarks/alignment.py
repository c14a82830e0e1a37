"""How well alignment recovers known motion, and what it costs.

    python benchmarks/alignment.py [--seeds 3] [--stack FOLDER]

Simulated stacks are moved by known transforms. The error of a stack is that of the worst corner
of its worst plane, and each cell of the table gives the median and the worst over the seeds.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
from measuring import print_table, timed
from scipy import ndimage
from simulation import simulate

import napari_focus_fusion as ff
from napari_focus_fusion.core.base.run import Run
from napari_focus_fusion.core.prepare.alignment.estimate import estimate_transforms
from napari_focus_fusion.core.prepare.alignment.motion import Motion
from napari_focus_fusion.core.stack.planes import GreyStack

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
    "Still, `affine`": ("affine", {}, False),
    "Drift, `translation`": ("translation", {"shifts": 0.7}, False),
    "With dust and hot pixels": ("translation", {"shifts": 0.7}, True),
    "Drift, zoom and turn, `similarity`": (
        "similarity",
        {"shifts": 0.7, "zoom": 6, "turns": 0.3},
        False,
    ),
}


def errors(name, seed):
    planes = simulate(name, seed=seed, size=SIDE + 2 * MARGIN).stack.astype(np.float32)
    planes = (planes.mean(axis=3) if planes.ndim == 4 else planes) / planes.max()
    rng = np.random.default_rng(seed)
    for model, amounts, dusty in CASES.values():
        true = known_motion(len(planes), rng, **amounts)
        stack = np.array(
            [
                ndimage.affine_transform(plane, t[:2, :2], t[:2, 2] + MARGIN, (SIDE, SIDE))
                for plane, t in zip(planes, true, strict=True)
            ]
        )
        with Run() as run:
            grey = GreyStack(with_dust(stack, rng) if dusty else stack)
            found = estimate_transforms(grey, model, run).transforms
        yield np.linalg.norm((found - true) @ CORNERS, axis=1).max()


def print_accuracy(seeds):
    def row(name):
        table = np.array([list(errors(name, seed)) for seed in range(10, 10 + seeds)])
        return name, *(f"{np.median(column):.2f} / {column.max():.2f}" for column in table.T)

    print_table(["Scene", *CASES], map(row, SCENES))


def print_cost(folder):
    warnings.simplefilter("ignore", ff.FusionWarning)
    stack = ff.read_stack(folder)
    # The first round compiles, and its times are replaced.
    models = 2 * ("none", "translation", "similarity", "affine")
    seconds = {align: timed(ff.fuse, stack, align=align).wall for align in models}
    rows = ([align, f"{s:.1f}", f"{s / seconds['none']:.1f}"] for align, s in seconds.items())
    print_table(["`align`", "Seconds", "Against `none`"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--stack", type=Path, help="a folder of planes to time")
    arguments = parser.parse_args()
    print_accuracy(arguments.seeds)
    if arguments.stack:
        print_cost(arguments.stack)
