"""Q_MI: the normalised mutual information of Hossny, Nahavandi and Creighton."""

import numpy as np

from ..base.arrays import Array
from ..base.run import Run
from .levels import Levels
from .tiling import Quality, strips


def q_mi(levels: Levels, run: Run) -> Quality:
    """Twice the mean over the sources X of 2 (E_X + E_F − E_XF) / (E_X + E_F).

    The entropies E are those of the 256 grey levels. Two constant images count as 1.
    """
    total = 0.0
    for source, part in levels.sources(run):
        counts = np.zeros(256 * 256)
        for rows in strips(levels.shape, part):
            pairs = source[rows].astype(np.intp) * 256 + levels.fused[rows]
            counts += np.bincount(pairs.ravel(), minlength=counts.size)
        joint = counts.reshape(256, 256)
        separate = _entropy(joint.sum(axis=0)) + _entropy(joint.sum(axis=1))
        total += 2 * (separate - _entropy(joint)) / separate if separate else 1.0
    return Quality(2 * total / levels.count)


def _entropy(counts: Array) -> float:
    shares = counts[counts > 0] / counts.sum()
    return float(-np.sum(shares * np.log2(shares)))
