"""Quality on simulated and real stacks, beside other stackers, and on public pairs.

python benchmarks/quality.py --peers FOLDER [--data FOLDER] [--cache FOLDER] [--only PART ...]
"""

import argparse
import tempfile
import warnings
from pathlib import Path

import numpy as np
from cases import Case, Cases
from measuring import print_table
from peers import PROGRAMS, maximum_projection, variance_projection
from scipy import ndimage

import napari_focus_fusion as ff
from napari_focus_fusion.core.compose.base import BLENDS

DISC_SCENES = ("tissue", "steps", "smooth", "cells", "fibres", "noisy")
SCENES = (*DISC_SCENES, "section", "smear", "widefield", "relief")
# The defaults were chosen on other seeds.
SEEDS = (101, 102)
REAL = ("blood", "blood_tilted", "cards", "midge", "bracket", "housefly", "pcb")
OURS = [f"`{blend}`" for blend in BLENDS]
HEIGHTS = ["RMS error", "Away from jumps", "Confident", "Of those, wrong"]


def height_errors(height: np.ndarray, case: Case) -> list[float]:
    """The RMS error on the specimen, and there but more than 4 px from a jump in height."""
    jumps = ndimage.maximum_filter(case.height, 3) - ndimage.minimum_filter(case.height, 3) > 1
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


def scene_tables(cases: Cases) -> None:
    """PSNR beside the peers, the best blend's lead, and heights against confidence."""
    beside, heights, leads = {}, {}, []
    for name in SCENES:
        seeds = [cases.simulated(name, seed) for seed in SEEDS]
        results = {b: [ff.fuse(case.stack, blend=b) for case in seeds] for b in BLENDS}
        ours = [mean_psnr(seeds, [result.image for result in each]) for each in results.values()]
        plain = [
            mean_psnr(seeds, [project(case.stack) for case in seeds])
            for project in (maximum_projection, variance_projection)
        ]
        peers = {p: mean_psnr(seeds, [cases.picture(case, p) for case in seeds]) for p in PROGRAMS}
        best = max(peers, key=peers.get)
        denoised = mean_psnr(seeds, [cases.denoised(case, best) for case in seeds])
        leads.append([max(ours) - max(peers[best], *plain), max(ours) - denoised])
        beside[name] = [f"{score:.1f}" for score in (*plain, *peers.values(), denoised, *ours)]
        beside[name] += [f"{lead:+.1f}" for lead in leads[-1]]
        heights[name] = height_cells(results["select"], seeds)
    columns = ["Maximum", "Variance", *PROGRAMS, "Best peer, denoised", *OURS]
    beside["mean"] = [""] * len(columns) + [f"{lead:+.1f}" for lead in np.mean(leads, axis=0)]
    table(["Scene", *columns, "Lead of the best blend", "Over the denoised peer"], beside)
    table(["Scene", *HEIGHTS], heights)


def step_table(cases: Cases) -> None:
    """PSNR of `select` after each step of the default method, and of the other methods."""
    rows, stages = {}, ff.CNNSR().stages
    methods = {"Without `quiet`": ff.CNNSR(quiet=False)}
    methods |= {f"`{name}`": name for name in ("cnnsr-paper", "ndcnp")}

    def scores(case: Case) -> list[float]:
        result = ff.fuse(case.stack)
        images = [ff.compose(case.stack, result.stages[stage]) for stage in stages]
        others = [ff.fuse(case.stack, method=method).image for method in methods.values()]
        return [case.psnr(image) for image in (*images, result.image, *others)]

    for name in SCENES:
        means = np.mean([scores(cases.simulated(name, seed)) for seed in SEEDS], axis=0)
        rows[name] = [f"{score:.1f}" for score in means]
    table(["Scene", *(f"`{stage}`" for stage in (*stages, "final")), *methods], rows)


def real_tables(cases: Cases) -> None:
    """PSNR where there is a truth; then false edges / detail kept."""

    def cell(case: Case, image: np.ndarray, edges: list[float] | None = None) -> str:
        scores = "{:.2f} / {:.3f}".format(*edges or case.edge_scores(image))
        if case.truth is None or image is case.truth:
            return scores
        return f"{case.psnr(image):.1f}; {scores}"

    rows, heights = {name: [] for name in (*OURS, *PROGRAMS, "The truth")}, {}
    for case in map(cases.real, REAL):
        for blend, label in zip(BLENDS, OURS, strict=True):
            result = ff.fuse(case.stack, blend=blend)
            rows[label].append(cell(case, result.image))
            if blend == "select" and case.height is not None:
                heights[case.name] = height_cells([result], [case])
        for peer in PROGRAMS:
            rows[peer].append(cell(case, cases.picture(case, peer), cases.edge_scores(case, peer)))
        rows["The truth"].append("" if case.truth is None else cell(case, case.truth))
    table(["", *(f"`{name}`" for name in REAL)], rows)
    table(["Stack", *HEIGHTS], heights)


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
        scores = [ff.evaluate(pair, ff.fuse(pair).image, metrics=metrics) for pair in pairs]
        rows[name] = [f"{np.mean([score[m] for score in scores]):.4f}" for m in metrics]
    table(["Pairs", *(f"`{metric}`" for metric in metrics)], rows)


SIMULATED = {"scenes": scene_tables, "steps": step_table}
PARTS = SIMULATED | {"real": real_tables, "time": time_table, "pairs": pair_table}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, required=True, help="the peers' environments")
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
            PARTS[part](Cases(arguments.peers.resolve(), arguments.data, cache))
