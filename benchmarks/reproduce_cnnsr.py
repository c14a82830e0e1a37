"""The CNNSR paper's tables, with our figures beside its own.

Usage: ``python benchmarks/reproduce_cnnsr.py DATA_FOLDER``. The folder holds ``pairs/lytro`` and
``pairs/grey``, each with files named like ``01_a.png`` and ``01_b.png``.
"""

import sys
import warnings
from functools import cache, partial
from pathlib import Path

import numpy as np
from cnnsr_baselines import dct_dictionary, plain_dictionary
from measuring import table_lines, timed
from PIL import Image
from scipy.ndimage import convolve
from skimage import data
from skimage.morphology import disk
from skimage.util import view_as_blocks

import napari_focus_fusion as ff
from napari_focus_fusion.core.methods.cnnsr_paper import fold_pairs
from napari_focus_fusion.core.sparse.bundle import IMAGES
from napari_focus_fusion.core.sparse.solver import CodingSettings, patch_laplacian, solve

METRICS = {"q_mi": "Q_MI", "q_g": "Q_G", "q_y": "Q_Y", "q_cb": "Q_CB"}
PATCHES, ROUNDS = 4000, 60
ADAPTIVE_PATCHES, ADAPTIVE_ROUNDS = 2000, 10

# The paper's figures. Tables 1 and 2 give MSE, DC and the atoms left.
TABLE_1 = {
    0.0001: (2.4988, 0.0136, 512),
    0.001: (2.3609, 0.0128, 510),
    0.02: (2.3960, 0.0127, 486),
    0.025: (2.3960, 0.0127, 432),
    0.03: (2.3667, 0.0126, 392),
    0.035: (2.3667, 0.0126, 339),
    0.04: (2.3667, 0.0126, 288),
    0.05: (2.3694, 0.0126, 266),
}
TABLE_2 = {
    1e-6: (2.3667, 0.0126, 288),
    1e-5: (2.3667, 0.0126, 288),
    1e-4: (2.3667, 0.0126, 288),
    1e-3: (2.3667, 0.0127, 288),
    1e-2: (2.3960, 0.0128, 288),
}
TABLE_3 = {
    "DCT": (1.1930, 0.6832, 0.9471, 0.7023),
    "Global": (1.2075, 0.7553, 0.9675, 0.7398),
    "Adaptive": (1.2073, 0.7562, 0.9681, 0.7394),
    "Compact": (1.2122, 0.7564, 0.9717, 0.7447),
    "Compact, NNSR (α₂ = 0)": (1.1976, 0.7539, 0.9584, 0.7304),
    "Compact, rectified": (1.2217, 0.7608, 0.9834, 0.7548),
}
TABLE_4 = (1.2985, 0.8079, 0.9815, 0.8223)
TABLE_5 = (1.1918, 0.7878, 0.9891, 0.8103)

rectified = partial(ff.CNNSR, rules="paper")
unrectified = partial(rectified, rectify=False, min_region=0)


def read_pairs(folder):
    firsts = sorted(Path(folder).glob("*_a.*"))
    if not firsts:
        raise SystemExit(f"{folder} has no pairs named like 01_a.png and 01_b.png.")
    return [
        [np.asarray(Image.open(path)) for path in (a, a.with_name(a.name.replace("_a.", "_b.")))]
        for a in firsts
    ]


def section(title, note, header, rows):
    table = "\n".join(table_lines(header, rows))
    return f"### {title}\n\n{note}\n\n{table}\n"


def figures(values):
    return [f"{value:.4f}" for value in values]


def index_maps(pairs, method):
    return [
        ff.fuse(pair, align="none", match_exposure=False, method=method).index_map for pair in pairs
    ]


def mean_scores(pairs, maps):
    scores = [
        ff.evaluate(
            pair, ff.compose(pair, index, align="none", match_exposure=False), metrics=list(METRICS)
        )
        for pair, index in zip(pairs, maps, strict=True)
    ]
    return figures(np.mean([score[name] for score in scores]) for name in METRICS)


def training_images():
    return [getattr(data, name)() for name in IMAGES]


@cache
def compact_dictionary(lambda1, lambda2):
    return ff.train_dictionary(
        training_images(), patches=PATCHES, rounds=ROUNDS, lambda1=lambda1, lambda2=lambda2
    )


def published_table(title, note, pairs, published):
    rows = [["The paper", *figures(published)]]
    for method in ("cnnsr-paper", "cnnsr"):
        rows.append([f"`{method}`", *mean_scores(pairs, index_maps(pairs, method))])
    return section(title, note, ["", *METRICS.values()], rows)


def ablation_table(pairs):
    count, compact = len(pairs), compact_dictionary(0.04, 1e-4)
    general = plain_dictionary(training_images(), patches=PATCHES, rounds=ROUNDS)
    adapt = partial(plain_dictionary, patches=ADAPTIVE_PATCHES, rounds=ADAPTIVE_ROUNDS)
    variants = {
        "DCT": [unrectified(dictionary=dct_dictionary())] * count,
        "Global": [unrectified(dictionary=general)] * count,
        "Adaptive": [unrectified(dictionary=adapt(pair)) for pair in pairs],
        "Compact": [unrectified(dictionary=compact)] * count,
        "Compact, NNSR (α₂ = 0)": [unrectified(dictionary=compact, alpha2=0)] * count,
        "Compact, rectified": [rectified(dictionary=compact)] * count,
        "Bundled": [unrectified(dictionary=ff.Dictionary.bundled())] * count,
        "Bundled, rectified": [rectified(dictionary=ff.Dictionary.bundled())] * count,
    }
    rows = []
    for name, methods in variants.items():
        maps = []
        fused = (
            ff.fuse(p, align="none", match_exposure=False, method=m).index_map
            for p, m in zip(pairs, methods, strict=True)
        )
        milliseconds = timed(maps.extend, fused).cpu * 1000 / count
        cells = mean_scores(pairs, maps)
        if name in TABLE_3:
            cells = [f"{a} ({b})" for a, b in zip(cells, figures(TABLE_3[name]), strict=True)]
        rows.append([name, methods[0].dictionary.atoms.shape[1], *cells, f"{milliseconds:.0f}"])
    note = (
        f"Means over {count} grey pairs. The paper's figures, in brackets, are for a single pair, "
        "so compare the order of the rows, not their level. The global and compact dictionaries "
        f"had {ROUNDS} rounds on {PATCHES:,} patches, and each adaptive one {ADAPTIVE_ROUNDS} "
        f"rounds on {ADAPTIVE_PATCHES:,} patches of its pair. The time is CPU time for one "
        "`fuse`, without training."
    )
    header = ["Dictionary and rules", "Atoms", *METRICS.values(), "ms"]
    return section("CNNSR Table 3: dictionaries, models and rules", note, header, rows)


def simulated_pair():
    """A photograph that no dictionary saw, blurred on either side of a slanted line."""
    truth = data.rocket().mean(axis=-1).round()
    blurred = convolve(truth, disk(3) / disk(3).sum())
    y, x = np.indices(truth.shape)
    left = x + y / 3 < truth.shape[1] * 0.6
    pair = np.array([np.where(left, truth, blurred), np.where(left, blurred, truth)])
    pair += np.random.default_rng(0).normal(0, 1, pair.shape)
    return pair.round().clip(0, 255).astype(np.uint8), truth.astype(np.uint8)


def weight_table(number, symbol, published, train):
    pair, truth = simulated_pair()
    rows = []
    for weight, (mse, dc, atoms) in published.items():
        dictionary = train(weight)
        fused = ff.fuse(
            pair, align="none", match_exposure=False, method=rectified(dictionary=dictionary)
        ).image
        ours = ff.evaluate(pair, fused, reference=truth, metrics=["mse", "dc"])
        error, left = dictionary.history[-1]
        scores = f"{ours['mse']:.4f} ({mse:.4f})", f"{ours['dc']:.4f} ({dc:.4f})"
        rows.append([f"{weight:g}", f"{left} ({atoms})", f"{error:.4f}", *scores])
    note = (
        f"From 512 atoms, at most {ROUNDS} rounds on {PATCHES:,} patches. MSE and DC are for a "
        "simulated pair: a photograph with a disc blur of radius 3 on either side of a line, and "
        "noise of σ = 1. The paper's figures, in brackets, are for a pair of its own."
    )
    if number > 1:
        note = "The training and the pair are those of Table 1."
    header = [symbol, "Atoms left", "Training error", "MSE", "DC"]
    return section(f"CNNSR Table {number}: the weight {symbol}", note, header, rows)


def coding_table(pairs):
    usual = np.array(index_maps(pairs, unrectified()))
    changes = [
        {},
        *({"alpha2": value} for value in (0, 1e-4, 1e-2, 1e-1, 1)),
        *({"alpha1": value} for value in (1e-4, 1e-2, 1e-1)),
        *({"iterations": value} for value in (2, 8, 30)),
    ]
    rows = []
    for change in changes:
        maps = index_maps(pairs, unrectified(**change))
        name = "".join(f"`{key}={value:g}`" for key, value in change.items()) or "Defaults"
        changed = f"{np.mean(np.array(maps) != usual):.2%}"
        final = mean_scores(pairs, index_maps(pairs, rectified(**change)))
        rows.append([name, changed, *mean_scores(pairs, maps), final[-1]])
    note = (
        "Means over the Lytro pairs with the bundled dictionary, without rectification but for the "
        "last column. *Changed* is the share of patches decided otherwise than with the defaults."
    )
    header = ["Setting", "Changed", *METRICS.values(), "Q_CB, rectified"]
    return section("CNNSR: the settings of the solver", note, header, rows)


def raw_code_norms(patches, grid):
    """The activity as printed: patches keep their brightness."""
    atoms = ff.Dictionary.bundled().atoms.astype(float)
    codes = solve(patches, atoms, patch_laplacian(patches, grid), CodingSettings())
    return np.linalg.norm(codes, axis=0)


def activity_table(pairs):
    def decide(pair, activity):
        blocks = [view_as_blocks(image.mean(axis=-1) / 255, (8, 8)) for image in pair]
        grid = blocks[0].shape[:2]
        maps = (activity(block.reshape(-1, 64).T, grid).reshape(grid) for block in blocks)
        return fold_pairs(maps, pair[0].shape[:2])["final"].repeat(8, axis=0).repeat(8, axis=1)

    activities = {
        "Code of the patch less its minimum": lambda y, g: raw_code_norms(y - y.min(axis=0), g),
        "Code of the raw patch, as printed": raw_code_norms,
        "Variance of the patch, no coding": lambda y, _: y.var(axis=0),
    }
    rows = [
        [name, *mean_scores(pairs, [decide(pair, activity) for pair in pairs])]
        for name, activity in activities.items()
    ]
    note = "Means over the Lytro pairs, with the paper's rules applied to each measure of focus."
    return section("CNNSR: what the coding adds", note, ["Activity", *METRICS.values()], rows)


def tables(data_folder):
    """All tables as Markdown, under third-level headings."""
    lytro, grey = (read_pairs(Path(data_folder) / "pairs" / name) for name in ("lytro", "grey"))
    other_pairs = (
        f"Means over {len(grey)} classic grey pairs. They are probably not the paper's ten, so "
        "its row is no target."
    )
    with warnings.catch_warnings():
        # Some grey pairs are not registered, and the paper fuses them as they are.
        warnings.filterwarnings("ignore", "The planes drift", ff.FusionWarning)
        sections = [
            published_table(
                "CNNSR Table 5: Lytro", f"Means over {len(lytro)} pairs.", lytro, TABLE_5
            ),
            published_table("CNNSR Table 4: grey pairs", other_pairs, grey, TABLE_4),
            ablation_table(grey),
            weight_table(1, "λ₁", TABLE_1, lambda weight: compact_dictionary(weight, 1e-4)),
            weight_table(2, "λ₂", TABLE_2, lambda weight: compact_dictionary(0.04, weight)),
            coding_table(lytro),
            activity_table(lytro),
        ]
    return "\n".join(sections)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    print(tables(sys.argv[1]))
