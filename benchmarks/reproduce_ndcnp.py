"""The tables of ND-CNPFuse's appendix, with our figures beside its own.

Usage: ``python benchmarks/reproduce_ndcnp.py DATA_FOLDER``. The folder holds ``pairs/lytro-jpeg``,
``pairs/mffw`` and ``pairs/grey``, each with files named like ``01_a.png`` and ``01_b.png``.
"""

import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from reproduce_cnnsr import figures, read_pairs, section
from scipy.ndimage import gaussian_filter

import napari_focus_fusion as ff
from napari_focus_fusion.core.methods.ndcnp.network import modified_laplacian

METRICS = {
    "qabf": "Qabf",
    "fmi_w": "FMI_w",
    "ssim": "SSIM",
    "psnr": "PSNR",
    "q_p": "Q_P",
    "q_cb": "Q_CB",
}
NOISE = 15

# The appendix's figures. Table 3 gives SSIM and PSNR, by the Laplacian input and the noise.
TABLE_1 = {
    "lytro-jpeg": {
        "ND-CNP": (0.7621, 0.5967, 0.8541, 26.9904, 0.8466, 0.8092),
        "LIF": (0.5707, 0.4312, 0.7005, 22.0771, 0.5611, 0.6085),
    },
    "mffw": {
        "ND-CNP": (0.7399, 0.5434, 0.8362, 23.7154, 0.7294, 0.7291),
        "LIF": (0.5409, 0.3733, 0.6304, 20.1507, 0.5304, 0.5308),
    },
}
TABLE_3 = {
    (True, 0): (0.836, 23.715),
    (True, NOISE): (0.830, 23.597),
    (False, 0): (0.832, 23.709),
    (False, NOISE): (0.814, 22.885),
}


def by_neurons(pair, **settings):
    return ff.fuse(pair, align="none", match_exposure=False, method=ff.NDCNP(**settings)).index_map


def by_laplacian(pair):
    """The method's input and window, with no neurons between them."""
    radius = ff.NDCNP().radius
    greys = (np.atleast_3d(image).mean(axis=-1) for image in pair)
    focus = [gaussian_filter(modified_laplacian(g), radius / 2, radius=radius) for g in greys]
    return np.argmax(focus, axis=0)


def mean_scores(pairs, decide, metrics):
    images = (ff.compose(pair, decide(pair), align="none", match_exposure=False) for pair in pairs)
    scores = [ff.evaluate(*each, metrics=metrics) for each in zip(pairs, images, strict=True)]
    return [np.mean([score[name] for score in scores]) for name in metrics]


def neuron_table(title, pairs, published):
    deciders = {
        "ND-CNP": by_neurons,
        "LIF": partial(by_neurons, neuron="lif"),
        "Laplacian alone": by_laplacian,
    }
    rows = []
    for name, decide in deciders.items():
        if name in published:
            rows.append([f"{name}, appendix", *figures(published[name])])
        rows.append([f"{name}, ours", *figures(mean_scores(pairs, decide, list(METRICS)))])
    return section(title, f"Means over {len(pairs)} pairs.", ["", *METRICS.values()], rows)


def noise_table(pairs):
    def decide(pair, laplacian, noise, rng):
        noisy = np.round(pair + rng.normal(0, noise, np.shape(pair))).clip(0, 255)
        return by_neurons(noisy.astype(np.uint8), laplacian=laplacian)

    rows = []
    for (laplacian, noise), published in TABLE_3.items():
        decider = partial(decide, laplacian=laplacian, noise=noise, rng=np.random.default_rng(0))
        *ours, qabf, q_cb = mean_scores(pairs, decider, ["ssim", "psnr", "qabf", "q_cb"])
        cells = [f"{a:.3f} ({b:.3f})" for a, b in zip(ours, published, strict=True)]
        rows.append(["On" if laplacian else "Off", noise, *cells, *figures([qabf, q_cb])])
    note = (
        f"Means over the {len(pairs)} MFFW pairs, with the appendix's figures in brackets. The "
        "decision is made on the noisy pair and applied to the clean one: a noisy result could "
        "not keep the appendix's PSNR."
    )
    header = ["Laplacian input", "Noise σ", "SSIM", "PSNR", "Qabf", "Q_CB"]
    return section("ND-CNPFuse Table 3: noise", note, header, rows)


def tables(data_folder):
    """All tables as Markdown, under third-level headings."""
    lytro, mffw, grey = (
        read_pairs(Path(data_folder) / "pairs" / name) for name in ("lytro-jpeg", "mffw", "grey")
    )
    with warnings.catch_warnings():
        # Some pairs do drift, but the published scores are for the pairs as they are.
        warnings.filterwarnings("ignore", "The planes drift", ff.FusionWarning)
        sections = [
            neuron_table("ND-CNPFuse Table 1: Lytro", lytro, TABLE_1["lytro-jpeg"]),
            neuron_table("ND-CNPFuse Table 1: MFFW", mffw, TABLE_1["mffw"]),
            neuron_table("ND-CNPFuse on grey pairs, which the appendix does not use", grey, {}),
            noise_table(mffw),
        ]
    return "\n".join(sections)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    print(tables(sys.argv[1]))
