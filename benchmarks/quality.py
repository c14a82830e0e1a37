"""Quality on simulated stacks with known truth, beside other stackers, and on public pairs.

python benchmarks/quality.py --peers FOLDER [--data FOLDER]
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
from peers import PROGRAMS, maximum_projection, run_peer, variance_projection
from scipy import ndimage

import napari_focus_fusion as ff
from napari_focus_fusion.core.simulation import Scene, simulate

SCENES = ("tissue", "steps", "smooth", "cells", "fibres", "noisy")
# The defaults were chosen on other seeds.
SEEDS = (101, 102, 103)


def psnr(image: np.ndarray, scene: Scene) -> float:
    peak = 255 if scene.truth.dtype == np.uint8 else np.ptp(scene.truth)
    return 10 * np.log10(float(peak) ** 2 / np.mean((image.astype(float) - scene.truth) ** 2))


def height_errors(height: np.ndarray, scene: Scene) -> list[float]:
    """The RMS error on the specimen, and there but more than 4 px from a jump in height."""
    jumps = ndimage.maximum_filter(scene.height, 3) - ndimage.minimum_filter(scene.height, 3) > 1
    # Where the specimen meets the ground it has an outline, not a jump.
    jumps &= ndimage.binary_erosion(scene.specimen, np.ones((3, 3)), border_value=1)
    away = ndimage.distance_transform_edt(~jumps) > 4 if jumps.any() else ~jumps
    error = (height - scene.height) ** 2
    return [np.sqrt(error[mask].mean()) for mask in (scene.specimen, scene.specimen & away)]


def measure(scene: Scene, peers: Path) -> tuple[list[float], list[float], list[float]]:
    """The rows of one scene: PSNR beside the peers, heights, and PSNR of our variants."""
    stack = scene.stack
    result = ff.fuse(stack)
    others = [maximum_projection(stack), variance_projection(stack)]
    others += [run_peer(name, peers, stack) for name in PROGRAMS]
    ours = [result.image, ff.fuse(stack, blend="smooth").image]
    variants = [
        ff.compose(stack, result.stages["initial"]),
        ff.compose(stack, result.stages["pixels"]),
        ff.fuse(stack, method=ff.CNNSR(quiet=False)).image,
        result.image,
        *(ff.fuse(stack, method=name).image for name in ("cnnsr-paper", "ndcnp")),
    ]
    return (
        [psnr(image, scene) for image in others + ours],
        height_errors(result.height, scene),
        [psnr(image, scene) for image in variants],
    )


def table(header: list[str], rows: dict[str, list[str]]) -> None:
    print("\n| " + " | ".join(header) + " |\n|" + "---|" * len(header))
    for name, cells in rows.items():
        print("| " + " | ".join([name, *cells]) + " |")


def scene_tables(peers: Path) -> None:
    beside, heights, variants, leads = {}, {}, {}, []
    for name in SCENES:
        rows = zip(*(measure(simulate(name, seed=seed), peers) for seed in SEEDS), strict=True)
        scores, errors, own = (np.mean(row, axis=0) for row in rows)
        leads.append(scores[-2:] - scores[:-2].max())
        beside[name] = [f"{score:.1f}" for score in scores] + [f"{x:+.1f}" for x in leads[-1]]
        heights[name] = [f"{error:.2f}" for error in errors]
        variants[name] = [f"{score:.1f}" for score in own]
    beside["mean"] = [""] * len(scores) + [f"{lead:+.1f}" for lead in np.mean(leads, axis=0)]
    ours = ["`select`", "`smooth`", "Lead of `select`", "Lead of `smooth`"]
    table(["Scene", "Maximum", "Variance", *PROGRAMS, *ours], beside)
    table(["Scene", "Whole specimen", "Away from jumps"], heights)
    steps = ["Codes alone", "With context and pixels", "Filled and refined", "With `quiet`"]
    table(["Scene", *steps, "`cnnsr-paper`", "`ndcnp`"], variants)


def pair_table(data: Path) -> None:
    metrics, rows = ["q_mi", "q_g", "q_y", "q_cb", "qabf"], {}
    for name in ("lytro", "mffw", "grey"):
        files = sorted((data / "pairs" / name).iterdir())
        pairs = [np.asarray(ff.read_stack(files[n : n + 2])) for n in range(0, len(files), 2)]
        scores = [ff.evaluate(pair, ff.fuse(pair).image, metrics=metrics) for pair in pairs]
        rows[name] = [f"{np.mean([score[m] for score in scores]):.4f}" for m in metrics]
    table(["Pairs", *(f"`{metric}`" for metric in metrics)], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, required=True, help="the peers' environments")
    parser.add_argument("--data", type=Path, help="the folder of public data")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ff.FusionWarning)
    scene_tables(arguments.peers.resolve())
    if arguments.data:
        pair_table(arguments.data)
