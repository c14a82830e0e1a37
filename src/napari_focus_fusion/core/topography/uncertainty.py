"""How far a step height may be off.

A step is a weighted sum of heights, s = Σ wᵢ hᵢ. The weights are 1/n on the region and
−1/n on the base, less the share of each height in the tilt that is taken out between them.
Three errors add in quadrature, and the result is doubled to cover 95%:

Scatter
    Neighbouring heights share their pixels and their texture, so σ/√n would be many times too
    small. With r the residuals about each face's plane, the variance is Σ (Σ wᵢ rᵢ)² over
    a few large blocks, which are taken as independent (the cluster-robust estimate). A small
    face has no independent blocks, so no more than one height in 640 ever counts.
Interpolation
    Heights between planes are drawn towards the nearest one, by about a · sin 2πz for a height
    of z planes. That adds a² |Σ wᵢ exp 2πi zᵢ|² / 2. It cancels where a tilt spans several planes,
    and grows where a tilt is carried far beyond a small base.
The rest
    Two surfaces with different textures peak at slightly different planes.
"""

from collections.abc import Sequence

import numpy as np

from ..base.arrays import Array
from .levelling import Sample, common_slope, slope_weights

_COVERAGE = 2.0
_BLOCKS_PER_SIDE = 4
_SHARED_PIXELS = 640  # Heights in noise err together over about 25 × 25 pixels.
# In planes. benchmarks/topography.py checks them against simulations.
_PULL = 0.12
_REST = 0.02


def step_uncertainty(
    top: Sample, base: Sample, levelling: Sequence[Sample], z_step: float
) -> float:
    """Half the width of the 95% interval of the mean height of `top` above `base`.

    `levelling` holds the faces whose common slope was taken out, if any.
    """
    faces = {id(face): face for face in (top, base, *levelling)}
    weights = {key: np.zeros(len(face.heights)) for key, face in faces.items()}
    weights[id(top)] += 1 / len(top.heights)
    weights[id(base)] -= 1 / len(base.heights)
    slopes = {key: common_slope([face]) for key, face in faces.items()}
    if levelling:
        apart, slope = top.points.mean(0) - base.points.mean(0), common_slope(levelling)
        for face, shares in zip(
            levelling, slope_weights([f.points for f in levelling]), strict=True
        ):
            weights[id(face)] -= shares @ apart
            slopes[id(face)] = slope
    scatter = sum(_scatter(face, weights[key], slopes[key]) for key, face in faces.items())
    if all(np.mean(face.planes % 1 == 0) > 0.5 for face in (top, base)):
        # Some methods give whole planes only. Each face may then be off by a rounding.
        pull = 2 / 12
    else:
        phasors = (weights[key] @ np.exp(2j * np.pi * face.planes) for key, face in faces.items())
        pull = (_PULL * abs(complex(sum(phasors)))) ** 2 / 2
    return _COVERAGE * float(np.sqrt(scatter + (pull + _REST**2) * z_step**2))


def _scatter(face: Sample, weights: Array, slope: Array) -> float:
    points = face.points
    cells = (points - points.min(0)) * _BLOCKS_PER_SIDE // (np.ptp(points, axis=0) + 1)
    blocks = cells @ [_BLOCKS_PER_SIDE, 1]
    residuals = face.residuals(slope)
    sums = np.bincount(blocks, weights * residuals)
    # The plane has used up three degrees of freedom.
    count = np.count_nonzero(np.bincount(blocks))
    between_blocks = sums @ sums * count / max(count - 3, 1)
    return float(max(between_blocks, residuals.var() * _SHARED_PIXELS * weights @ weights))
