"""Where a plane shows the texture that a dictionary was taught.

At each of the classifier's scales:

1. The plane is binned and band-passed, and what rises above its surroundings is kept. This
   takes away the haze of other layers.
2. Each 8 × 8 patch y loses its minimum and is scaled to unit length, so brightness is gone.
3. It is coded over the wanted and the ignored atoms together:
   ``argmin ½‖y − Dx‖² + α₁‖x‖₁`` over x ≥ 0, which is CNNSR's Eq. 14 with α₂ = 0.
4. The weights of the two sets give its vote. Votes are averaged over neighbouring patches, each
   counting by its length before step 2.

The scales' votes add up to the log-odds that a place shows the wanted texture.
"""

from collections.abc import Iterable

import numpy as np

from ..base.arrays import Array, plain_floats
from ..base.jit import kernel
from ..base.simd import LANES, load, multiply_add, splat, store
from ..base.window import PATCH, Window
from ..filters import block_means, gaussian, gaussian_reach, interpolate_blocks
from ..stack.planes import Planes
from .dictionary import Scale
from .solver import PIXELS

SPARSITY = 0.3
"""α₁ for unit patches and atoms. A patch keeps about three atoms, which makes them telling."""

# In bins: the narrow Gaussian of the band, then by the bins' side the wide one and the pooling.
_NOISE_SIGMA = 0.6
_HAZE_SIGMAS = {1: 1.7, 2: 2.5, 4: 2.5}
_POOL_SIGMAS = {1: 3.0, 2: 1.7, 4: 1.0}
_MOST_STEPS = 16
_LEAST_STEP = 0.01
# Atoms are correlated with a patch in groups of this many, whose sums stay in registers.
_GROUP = 3 * LANES
# The low bits of a step's size make room for its atom's number; `MAX_ATOMS` fit.
_NUMBER_BITS = 0xFFF


def texture(grey: Array, side: int) -> Array:
    """Step 1: what is coded of a grey image, on bins of `side` pixels."""
    return texture_of_bins(grey if side == 1 else block_means(grey, side), side)


def texture_of_bins(binned: Array, side: int) -> Array:
    """`texture`, for an image that is already binned."""
    band = gaussian(binned, _NOISE_SIGMA)
    band -= gaussian(binned, _HAZE_SIGMAS[side])
    return np.maximum(band, 0, out=band)


def code_patches(
    image: Array, tops: Array, lefts: Array, atoms: Array, readout: Array
) -> tuple[Array, Array]:
    """Steps 2 and 3 for the patches of `image` with these corners, over (64, M) unit `atoms`.

    Returns the product of the (N, M) codes with a (M, K) `readout`, and each patch's length.
    """
    count = atoms.shape[1]
    padded = np.zeros((PIXELS, -(-count // _GROUP) * _GROUP), np.float32)
    padded[:, :count] = atoms
    products = np.zeros((len(tops), readout.shape[1]), np.float32)
    lengths = np.empty(len(tops), np.float32)
    readout = np.array(readout, np.float32, order="C")
    _code(plain_floats(image), tops, lefts, padded, _gram(padded), readout, products, lengths)
    return products, lengths


@kernel
def _gram(atoms: Array) -> Array:
    """DᵀD. BLAS would round it differently on different numbers of threads."""
    gram = np.zeros((atoms.shape[1], atoms.shape[1]), np.float32)
    for pixel in atoms:
        for m in range(pixel.size):
            row, value = gram[m], pixel[m]
            for n in range(pixel.size):
                row[n] += value * pixel[n]
    return gram


@kernel
def _code(
    image: Array,
    tops: Array,
    lefts: Array,
    atoms: Array,
    gram: Array,
    readout: Array,
    products: Array,
    lengths: Array,
) -> None:
    patch = np.empty(PIXELS, np.float32)
    slope, steps = np.empty(len(gram), np.float32), np.empty(len(gram), np.float32)
    code, bits = np.empty(len(gram), np.float32), steps.view(np.int32)
    for n in range(len(tops)):
        lengths[n] = _cut(image, tops[n], lefts[n], patch)
        if lengths[n] == 0:
            continue
        _correlate(patch, np.float32(1) / lengths[n], atoms, slope)
        code[:] = 0
        # Coordinate descent, always along the atom that moves most. ADMM would touch every pair
        # of atoms in every iteration; this touches one row of DᵀD.
        for _ in range(_MOST_STEPS):
            atom = _steepest_atom(slope, code, steps, bits)
            step = max(slope[atom], -code[atom])
            if abs(step) < _LEAST_STEP:
                break
            code[atom] += step
            for k in range(readout.shape[1]):
                products[n, k] += step * readout[atom, k]
            for m in range(0, slope.size, LANES):
                store(slope, (m,), load(slope, (m,)) - splat(step) * load(gram, (atom, m)))


@kernel
def _cut(image: Array, top: int, left: int, patch: Array) -> np.float32:
    """Copy a patch less its minimum, repeating the image's last pixels, and return its length."""
    lowest, total = np.float32(np.inf), np.float32(0)
    for down in range(PATCH):
        y = np.uintp(min(top + down, image.shape[0] - 1))
        for across in range(PATCH):
            value = image[y, np.uintp(min(left + across, image.shape[1] - 1))]
            patch[down * PATCH + across] = value
            lowest = min(lowest, value)
    for pixel in range(PIXELS):
        patch[pixel] -= lowest
        total += patch[pixel] * patch[pixel]
    return np.sqrt(total)


@kernel
def _correlate(patch: Array, factor: np.float32, atoms: Array, slope: Array) -> None:
    """``slope = Dᵀ(factor · patch) − α₁``, which is how fast the cost falls at x = 0."""
    for first in range(0, slope.size, _GROUP):
        a = b = c = splat(0)
        for pixel in range(PIXELS):
            value = splat(patch[pixel])
            a = multiply_add(value, load(atoms, (pixel, first)), a)
            b = multiply_add(value, load(atoms, (pixel, first + LANES)), b)
            c = multiply_add(value, load(atoms, (pixel, first + 2 * LANES)), c)
        store(slope, (first,), a * splat(factor) - splat(SPARSITY))
        store(slope, (first + LANES,), b * splat(factor) - splat(SPARSITY))
        store(slope, (first + 2 * LANES,), c * splat(factor) - splat(SPARSITY))


@kernel
def _steepest_atom(slope: Array, code: Array, steps: Array, bits: Array) -> int:
    """The atom whose weight would change most.

    `bits` is `steps` seen as integers: their maximum vectorises, and that of floats does not.
    """
    for m in range(slope.size):
        steps[m] = abs(max(slope[m], -code[m]))
    largest = np.int32(0)
    for m in range(slope.size):
        largest = max(largest, np.int32(bits[m] & ~_NUMBER_BITS | m))
    return int(largest & _NUMBER_BITS)


def corners(start: int, stop: int, length: int) -> Array:
    """Where patches `start` to `stop` begin along an axis. A partial last one moves inwards."""
    return np.minimum(np.arange(start, stop) * PATCH, max(length - PATCH, 0))


def log_odds(
    planes: Planes, z: int, window: Window, scales: Iterable[tuple[Scale, Array]]
) -> Array:
    """The summed votes at each of ``window.patches``. They do not depend on the window."""
    scales = list(scales)
    coarsest = max(scale.side for scale, _ in scales)
    margin = max((gaussian_reach(_POOL_SIGMAS[s.side]) + 2) * PATCH * s.side for s, _ in scales)
    read = window.grown(margin, planes.shape, snap=PATCH * coarsest)
    grey, valid = planes.read(z, read)
    inner = window.shifted(-read.top, -read.left).patches
    total = np.zeros(inner.shape, np.float32)
    for scale, atoms in scales:
        image = texture(grey, scale.side)
        if valid is not None:
            image *= block_means(valid, scale.side)
        total += interpolate_blocks(_pooled_votes(image, scale, atoms), inner, scale.side)
    return total


def _pooled_votes(image: Array, scale: Scale, atoms: Array) -> Array:
    grid = Window.whole(image.shape).patches.shape
    tops, lefts = np.meshgrid(*map(corners, (0, 0), grid, image.shape), indexing="ij")
    votes, lengths = code_patches(image, tops.ravel(), lefts.ravel(), atoms, scale.readout)
    votes, lengths = votes.reshape(grid) + np.float32(scale.bias), lengths.reshape(grid)
    sigma = _POOL_SIGMAS[scale.side]
    return gaussian(votes * lengths, sigma) / (gaussian(lengths, sigma) + np.float32(1e-20))
