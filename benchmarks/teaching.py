"""What teaching and `sheet` gain, and what they cost, as Markdown tables.

    python benchmarks/teaching.py         # every table
    python benchmarks/teaching.py pairs   # or some of: pairs, limits, plain, sheets, real, cost

Each dictionary is taught on four crops of 40 × 40 pixels of each texture, from one stack, and
applied to another. `real` needs FOCUS_FUSION_DATA; `--pictures FOLDER` keeps its pictures.
"""

import argparse
import os
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from measuring import medians, print_table, timed
from PIL import Image
from scipy import ndimage
from simulation import simulate
from simulation.sheets import littered, two_sheets

import napari_focus_fusion as ff
from napari_focus_fusion.core.base.run import Run
from napari_focus_fusion.core.sparse.learning import random_atoms
from napari_focus_fusion.core.sparse.teaching import TeachingSettings, examples_of, teach

PAIRS = [
    ("mesh", "granules"),
    ("fibres", "puncta"),
    ("nuclei", "ridges"),
    ("mesh", "nuclei"),
    ("puncta", "granules"),
    ("mesh", "fibres"),
    ("rings", "granules"),
]
COLUMNS = ["Untaught", "Better `prefer`", "Random atoms", "Taught", "Taught, `sheet`"]
APART = 4
SHEET = 32
# The plane, top and left of crops of real/epithelium. They are model-labelled.
MESH = [(11, 50, 210), (13, 150, 220), (15, 230, 220), (19, 170, 85)]
BAND = [(5, 50, 200), (7, 110, 170), (9, 150, 130), (13, 170, 70)]


def taught(wanted, ignored):
    return ff.CNNSR(dictionary=ff.train_dictionary(wanted, ignore=ignored))


def with_random_atoms(wanted, ignored):
    """Taught in the same way, but the atoms stay as they were drawn."""
    rng = np.random.default_rng(0)
    with Run() as run:
        sets = [examples_of(crops, "crops", rng, run) for crops in (wanted, ignored)]
        atoms, classifier = teach(*sets, TeachingSettings(rounds=0), run)
    return ff.CNNSR(dictionary=ff.Dictionary(atoms, lesson=classifier))


def on_the_sheet(scene, **options):
    """The share of pixels within 1.5 planes of the wanted sheet, where the two are apart."""
    near = abs(ff.fuse(scene.stack, **options).height - scene.wanted) <= 1.5
    return near[abs(scene.wanted - scene.other) >= APART].mean()


def pair_shares(chosen=PAIRS, **optics):
    for number, pair in enumerate(chosen):
        for wanted, other in (pair, pair[::-1]):
            lesson, scene = (
                two_sheets(wanted, other, seed=2 * number + n, **optics) for n in (0, 1)
            )
            crops = lesson.crops(lesson.wanted), lesson.crops(lesson.other)
            method = taught(*crops)
            shares = [
                on_the_sheet(scene),
                max(on_the_sheet(scene, prefer=side) for side in ("near", "far")),
                on_the_sheet(scene, method=with_random_atoms(*crops)),
                on_the_sheet(scene, method=method),
                on_the_sheet(scene, method=method, sheet=SHEET),
            ]
            yield f"{wanted}, not {other}", shares


def pairs(_):
    for title in ("Widefield", "Confocal"):
        rows = dict(pair_shares(confocal=title == "Confocal"))
        rows["Mean"] = np.mean([*rows.values()], axis=0)
        print_table([title, *COLUMNS], map(percentages, rows.items()))


def percentages(row):
    return row[0], *(f"{share:.0%}" for share in row[1])


def limits(_):
    """The mean of the first four pairs, in harder conditions."""
    hard = {"8 times as bright": {"contrast": 8}, "60 photons": {"photons": 60}}
    means = (
        (name, np.mean([shares for _, shares in pair_shares(PAIRS[:4], **optics)], axis=0))
        for name, optics in hard.items()
    )
    print_table(["Widefield", *COLUMNS], map(percentages, means))


def sheets(_):
    """Untaught: the share of pixels within 1.5 planes of one sheet."""
    cases = {
        "300 bright specks": {"specks": 300},
        "A gap of 110 px, and 150 specks": {"gap": 0.43, "specks": 150},
        "Clumps of debris over 30% of it": {"cover": 0.3},
        "Over 50% of it": {"cover": 0.5},
        "2 photons on a junction": {"photons": 12},
    }
    scenes = ((name, littered(**options)) for name, options in cases.items())
    rows = ((name, [on_the_sheet(s), on_the_sheet(s, sheet=SHEET)]) for name, s in scenes)
    print_table(["A mesh with", "Default", f"`sheet={SHEET}`"], map(percentages, rows))


def plain(_):
    """Without counter-examples, on one surface: the PSNR that each dictionary gives."""

    def row(name):
        scene = simulate(name)
        own = ff.train_dictionary(scene.truth, atoms=128, patches=4000, rounds=20)
        drawn = ff.Dictionary(random_atoms(64, np.random.default_rng(0)))
        images = (
            ff.fuse(scene.stack, method=ff.CNNSR(dictionary=each)).image
            for each in (None, own, drawn)
        )
        errors = (np.mean((image.astype(float) - scene.truth) ** 2) for image in images)
        peak = float(np.ptp(scene.truth))
        return name, *(f"{10 * np.log10(peak**2 / error):.2f}" for error in errors)

    header = ["PSNR in dB", "Bundled", "Trained on the scene", "Random"]
    print_table(header, map(row, ["tissue", "steps", "cells"]))


def real(pictures):
    if "FOCUS_FUSION_DATA" not in os.environ:
        print("FOCUS_FUSION_DATA is not set, so the real epithelium is left out.\n")
        return
    stack = np.asarray(ff.read_stack(Path(os.environ["FOCUS_FUSION_DATA"], "real/epithelium.tif")))
    method = taught(*([stack[z, y : y + 40, x : x + 40] for z, y, x in at] for at in (MESH, BAND)))
    ways = {
        "default": {},
        "sheet": {"sheet": SHEET},
        "taught": {"method": method},
        "taught and sheet": {"method": method, "sheet": SHEET},
    }

    def row(name):
        result = ff.fuse(stack, **ways[name])
        if pictures:
            Image.fromarray(result.image).save(pictures / f"epithelium, {name}.png")
        spikes = abs(result.height - ndimage.median_filter(result.height, 15)) > 1
        return name, f"{spikes.mean():.3%}"

    print_table(["Epithelium", "Heights over a plane from their median"], map(row, ways))


def cost(_):
    scene = two_sheets("mesh", "granules")
    crops = scene.crops(scene.wanted), scene.crops(scene.other)
    strokes = scene.crops(scene.wanted, 12, 64), scene.crops(scene.other, 12, 64)
    method, stack = taught(*crops), np.tile(scene.stack, (1, 4, 4))
    trials = {
        "Fuse 24 × 1024 × 1024": partial(ff.fuse, stack),
        "with `sheet`": partial(ff.fuse, stack, sheet=SHEET),
        "taught": partial(ff.fuse, stack, method=method),
        "taught, with `sheet`": partial(ff.fuse, stack, method=method, sheet=SHEET),
        "Teach on 8 crops": partial(taught, *crops),
        "Teach on 24 crops of 64 × 64": partial(taught, *strokes),
    }
    costs = medians(*(partial(timed, trial) for trial in trials.values()), repeats=3)
    rows = (
        (name, f"{each.wall:.2f}", f"{each.cpu:.2f}", f"{each.cpu / costs[0].cpu:.2f}")
        for name, each in zip(trials, costs, strict=True)
    )
    print_table(["", "Wall, s", "CPU, s", "CPU, of the default's"], rows)


if __name__ == "__main__":
    tables = {table.__name__: table for table in (pairs, limits, plain, sheets, real, cost)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="*", default=list(tables), metavar="|".join(tables))
    parser.add_argument("--pictures", type=Path, metavar="FOLDER")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ff.FusionWarning)
    for name in arguments.tables:
        tables[name](arguments.pictures)
