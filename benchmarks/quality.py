"""Quality on simulated and real stacks, beside other stackers, and on public pairs.

python benchmarks/quality.py [--peers FOLDER] [--data FOLDER] [--cache FOLDER] [--only PART ...]
"""

import argparse
import tempfile
import warnings
from pathlib import Path
from unittest.mock import patch

import numpy as np
from cases import Case, Cases
from measuring import print_table
from peers import PROGRAMS
from scipy import ndimage

import napari_focus_fusion as ff
from napari_focus_fusion.core.compose.base import BLENDS
from napari_focus_fusion.core.filters import block_means
from napari_focus_fusion.core.methods.cnnsr import energy, heights, survey

DISC_SCENES = ("tissue", "steps", "smooth", "cells", "fibres", "noisy")
SCENES = (*DISC_SCENES, "section", "smear", "widefield", "relief")
# The defaults were chosen on other seeds.
SEEDS = (101, 102)
WITH_TRUTH = ("lettering", "blood", "blood_tilted", "cards", "nuclei", "terraces")
WITHOUT = ("pseudoscorpion", "damselfly", "cervix", "midge", "bracket", "housefly")
OURS = [f"`{blend}`" for blend in BLENDS]
HEIGHTS = ["RMS error", "Away from jumps", "Confident", "Of those, wrong"]


def height_errors(height: np.ndarray, case: Case) -> list[float]:
    """The RMS error on the specimen, and there but more than 4 px from a jump in height."""
    known = np.nan_to_num(case.height)
    jumps = ndimage.maximum_filter(known, 3) - ndimage.minimum_filter(known, 3) > 1
    # Where the specimen meets the ground it has an outline, not a jump.
    jumps &= ndimage.binary_erosion(case.specimen, np.ones((3, 3)), border_value=1)
    away = ndimage.distance_transform_edt(~jumps) > 4 if jumps.any() else ~jumps
    error = (height - case.height) ** 2
    return [np.sqrt(error[mask].mean()) for mask in (case.specimen, case.specimen & away)]


def height_cells(results: list[ff.FusionResult], seeds: list[Case]) -> list[str]:
    """The cells under `HEIGHTS`. Confident is 0.5 or more, and wrong is by over 1.5 planes."""
    errors, sure, wrong = [], [], []
    for result, case in zip(results, seeds, strict=True):
        errors.append(height_errors(result.height, case))
        sure.append(result.confidence[case.specimen] >= 0.5)
        wrong.append(np.abs(result.height - case.height)[case.specimen][sure[-1]] > 1.5)
    shares = (np.concatenate(flags).mean() for flags in (sure, wrong))
    return [f"{error:.2f}" for error in np.mean(errors, axis=0)] + [f"{x:.1%}" for x in shares]


def mean_psnr(seeds: list[Case], images: list[np.ndarray]) -> float:
    return np.mean([case.psnr(image) for case, image in zip(seeds, images, strict=True)])


def table(header: list[str], rows: dict[str, list[str]]) -> None:
    print_table(header, ([name, *cells] for name, cells in rows.items()))


def groups(cases: Cases) -> dict[str, list[Case]]:
    """The stacks that have a truth, and the seeds of each scene."""
    real = {f"`{name}`": [cases.real(name)] for name in WITH_TRUTH if cases.data}
    return real | {name: [cases.simulated(name, seed) for seed in SEEDS] for name in SCENES}


def truth_tables(cases: Cases) -> None:
    """PSNR beside the best peer, and heights against confidence."""
    beside, measured = {}, {}
    for name, seeds in groups(cases).items():
        results = {b: [ff.fuse(case.stack, blend=b) for case in seeds] for b in BLENDS}
        ours = [mean_psnr(seeds, [result.image for result in each]) for each in results.values()]
        beside[name] = [f"{score:.1f}" for score in ours]
        if cases.peers:
            peers = {p: mean_psnr(seeds, [cases.picture(c, p) for c in seeds]) for p in PROGRAMS}
            best = max(peers, key=peers.get)
            beside[name] += [f"{peers[best]:.1f}, {best}", f"{max(ours) - peers[best]:+.1f}"]
        if seeds[0].height is not None:
            measured[name] = height_cells(results["select"], seeds)
    table(["Stack", *OURS, *["Best peer", "Our lead"] * bool(cases.peers)], beside)
    table(["Stack", *HEIGHTS], measured)


def fault_table(cases: Cases) -> None:
    """False edges / halos / blurred area, on the real stacks that have no truth."""
    rows, peers = {}, PROGRAMS if cases.peers else ()
    for case in map(cases.real, WITHOUT):
        images = [ff.fuse(case.stack, blend=blend).image for blend in BLENDS]
        images += [cases.picture(case, peer) for peer in peers]
        rows[f"`{case.name}`"] = [case.faults(image) for image in images]
    table(["Stack", *OURS, *peers], rows)


def step_table(cases: Cases) -> None:
    """PSNR of `select` after each stage of the default method, and with one part left out."""
    rows, stages = {}, ff.CNNSR().stages
    left_out = {
        "No bonus for a clear peak": patch.object(energy, "SIGNIFICANCE", (0, 0)),
        "No rule for unstained cells": patch.object(heights, "CELL_FOOT", (2, 3)),
        "No `quiet`": patch("napari_focus_fusion.core.methods.cnnsr.decision.HEAVY_NOISE", 1e9),
        "Energy for codes": patch.object(
            survey.Coder, "__call__", lambda _, band: np.sqrt(block_means(band**2))
        ),
    }

    def scores(case: Case) -> list[float]:
        result = ff.fuse(case.stack)
        images = [ff.compose(case.stack, result.stages[stage]) for stage in stages]
        images.append(result.image)
        for change in left_out.values():
            with change:
                images.append(ff.fuse(case.stack).image)
        return [case.psnr(image) for image in images]

    for name, seeds in groups(cases).items():
        rows[name] = [f"{score:.1f}" for score in np.mean(list(map(scores, seeds)), axis=0)]
    table(["Stack", *(f"`{stage}`" for stage in (*stages, "final")), *left_out], rows)


def time_table(cases: Cases) -> None:
    """The share of the index map that changes from each frame of a series to the next."""
    maps = ff.fuse(ff.read_stack(cases.data / "stacks" / "yeast_tzyx.tif")).index_map
    changes = np.abs(np.diff(maps.astype(int), axis=0))
    rows = {
        label: [f"{share:.0%}" for share in (changes > least).mean(axis=(1, 2))]
        for least, label in enumerate(("At all", "By more than one plane"))
    }
    table(["`yeast_tzyx` changes", *(f"{t} to {t + 1}" for t in range(len(changes)))], rows)


def pair_table(cases: Cases) -> None:
    metrics, rows = ["q_mi", "q_g", "q_y", "q_cb", "qabf"], {}
    for name in ("lytro", "mffw", "grey"):
        files = sorted((cases.data / "pairs" / name).iterdir())
        pairs = [np.asarray(ff.read_stack(files[n : n + 2])) for n in range(0, len(files), 2)]
        fused = (ff.fuse(pair, align="none", match_exposure=False).image for pair in pairs)
        scores = [ff.evaluate(*both, metrics=metrics) for both in zip(pairs, fused, strict=True)]
        rows[name] = [f"{np.mean([score[m] for score in scores]):.4f}" for m in metrics]
    table(["Pairs", *(f"`{metric}`" for metric in metrics)], rows)


SIMULATED = {"truth": truth_tables, "steps": step_table}
PARTS = SIMULATED | {"faults": fault_table, "time": time_table, "pairs": pair_table}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, help="the peers' environments")
    parser.add_argument("--data", type=Path, help="the folder of public data")
    parser.add_argument("--cache", type=Path, help="keeps scenes and the peers' pictures")
    parser.add_argument("--only", nargs="+", choices=PARTS, help="the parts to run")
    arguments = parser.parse_args()
    parts = arguments.only or (PARTS if arguments.data else SIMULATED)
    if not arguments.data and set(parts) - set(SIMULATED):
        parser.error("those parts need --data")
    warnings.simplefilter("ignore", ff.FusionWarning)
    with tempfile.TemporaryDirectory() as scratch:
        (cache := arguments.cache or Path(scratch)).mkdir(parents=True, exist_ok=True)
        for part in parts:
            PARTS[part](Cases(arguments.peers and arguments.peers.resolve(), arguments.data, cache))
