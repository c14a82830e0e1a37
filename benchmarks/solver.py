"""Time the tuned CNNSR solver against the readable one, and a default training.

Usage: ``python benchmarks/solver.py [--no-training]``. Prints Markdown, and exits with 1 if the
tuned solver is less than 5 times as fast or its cost is not linear in the pixels.
"""

import argparse
import sys
from functools import partial

import numpy as np
from measuring import print_table, timed
from skimage import data

import napari_focus_fusion as ff
from napari_focus_fusion.core.base.run import default_workers
from napari_focus_fusion.core.sparse.activity import patch_activity
from napari_focus_fusion.core.sparse.bundle import IMAGES
from napari_focus_fusion.core.sparse.learning import single_threaded_blas
from napari_focus_fusion.core.sparse.solver import CodingSettings, code_plane

MIN_SPEEDUP = 5
MAX_COST_SPREAD = 1.5
SETTINGS = CodingSettings()


def plane(side):
    return np.tile((data.camera() / 255).astype(np.float32), (side // 512, side // 512))


def milliseconds_per_megapixel(solver, grey, repeats):
    """The least CPU time of several runs on one thread."""
    with single_threaded_blas():
        return min(timed(solver, grey).cpu for _ in range(repeats)) * 1e9 / grey.size


def tuned(grey, dictionary):
    return patch_activity(grey, dictionary, SETTINGS)


def readable(grey, dictionary):
    return np.linalg.norm(code_plane(grey, dictionary.atoms, SETTINGS), axis=0)


def compare(dictionaries):
    """Print both solvers' cost on 4 MP, and return the smallest speed-up."""
    grey, speedups, rows = plane(2048), [], []
    for name, dictionary in dictionaries.items():
        expected = readable(grey, dictionary)
        difference = abs(tuned(grey, dictionary) - expected).max() / expected.max()
        slow = milliseconds_per_megapixel(partial(readable, dictionary=dictionary), grey, 2)
        fast = milliseconds_per_megapixel(partial(tuned, dictionary=dictionary), grey, 7)
        speedups.append(slow / fast)
        figures = f"{slow:.0f}", f"{fast:.1f}", f"{slow / fast:.0f}", f"{difference:.0e}"
        rows.append([name, dictionary.atoms.shape[1], *figures])
    header = ["Dictionary", "Atoms", "Readable, ms/MP", "Tuned, ms/MP", "Speed-up"]
    print_table([*header, "Largest difference"], rows)
    return min(speedups)


def scale():
    """Print the tuned cost at several sizes, and return the largest over the smallest."""
    solver = partial(tuned, dictionary=ff.Dictionary.bundled())
    sides = (1024, 2048, 4096, 8192)
    costs = [milliseconds_per_megapixel(solver, plane(side), 7) for side in sides]
    row = ["Tuned, ms/MP", *(f"{cost:.1f}" for cost in costs)]
    print_table(["Plane", *(f"{side}²" for side in sides)], [row])
    return max(costs) / min(costs)


def train():
    images = [getattr(data, name)() for name in IMAGES]
    trained = []
    wall, cpu, _ = timed(lambda: trained.append(ff.train_dictionary(images)))
    (dictionary,) = trained
    error, atoms = dictionary.history[-1]
    print(
        f"A default training took {wall:.0f} s on {default_workers()} cores ({cpu:.0f} s of CPU). "
        f"{len(dictionary.history)} rounds left {atoms} atoms and an error of {error:.3f}.\n"
    )
    return dictionary


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-training", action="store_true", help="time the solvers only")
    dictionaries = {"Bundled": ff.Dictionary.bundled()}
    if not parser.parse_args().no_training:
        dictionaries["Default training"] = train()
    speedup, spread = compare(dictionaries), scale()
    if speedup < MIN_SPEEDUP or spread > MAX_COST_SPREAD:
        sys.exit(f"Missed: speed-up {speedup:.1f}; cost per pixel varies {spread:.2f}-fold.")


if __name__ == "__main__":
    main()
