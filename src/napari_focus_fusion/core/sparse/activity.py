"""The fast CNNSR solver: from a grey plane to the norm of each patch's code.

It runs Algorithm 2 on blocks of 16 × 16 patches that stay in cache.

A row of a block is 16 patches, one in each lane, so arrays are (row, pixel or atom, lane).

Let D = UΣVᵀ and W = X + S/η, and let C = (DᵀD + η₀I)⁻¹DᵀY be the first H. Then Eq. A6 is
H = W + Δ with

    Δ = η₀/η C − M (W − (1 − η₀/η) C),   M = V Σ²(Σ² + ηI)⁻¹ Vᵀ,

and the new multiplier is S = −ηΔ. So only C, X and W are kept, and an iteration is one product,
or two thin ones if there are many atoms. The norm of M is below 1, so float32 suffices.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..base.arrays import Array
from ..base.jit import kernel
from ..base.run import Run
from ..base.simd import (
    LANES,
    evens,
    from_last,
    from_second,
    load,
    maximum,
    minimum,
    multiply_add,
    odds,
    splat,
    store,
)
from ..base.window import BLOCK, PATCH
from .dictionary import Dictionary
from .solver import PIXELS, CodingSettings, grid_shape

# Blocks × atoms × iterations in one call of the kernel: some tens of milliseconds.
_WORK_PER_CALL = 100_000
_CACHE_LINE = 64


class _Plan(NamedTuple):
    """What `code_blocks` needs of a dictionary and the settings."""

    project: Array
    analyse: Array
    synthesise: Array
    steps: Array


def patch_activity(
    grey: Array,
    dictionary: Dictionary,
    settings: CodingSettings,
    *,
    less_minimum: bool = True,
    check: Callable[[], object] | None = None,
    run: Run | None = None,
) -> Array:
    """The length ‖x‖₂ of the CNNSR code of each 8 × 8 patch (Eq. 19).

    Parameters
    ----------
    grey : (height, width) array
        Finite values, roughly in [0, 1].
    dictionary, settings
        D, and the parameters of Algorithm 2.
    less_minimum
        Take each patch's minimum away first, so that its code measures detail, not brightness.
    check
        Called many times a second. Raising from it stops the work.
    run
        Share the blocks among this run's threads. Without it the calling thread does them all,
        and releases the GIL meanwhile.

    Returns
    -------
    (⌈height / 8⌉, ⌈width / 8⌉) float32 array

    Notes
    -----
    Blocks of 128 × 128 pixels are coded independently. So a window that starts at a multiple of
    128, and ends at one or at the plane's edge, gets the whole plane's values bit for bit.
    """
    # One array type, read-only or not, so that one compiled kernel serves all callers.
    grey = np.ascontiguousarray(grey, np.float32).view()
    grey.flags.writeable = False
    plan = _plan(dictionary, settings)
    norms = np.empty(grid_shape(grey.shape), np.float32)
    blocks = math.prod(-(-length // BLOCK) for length in grey.shape)
    stride = max(_WORK_PER_CALL // (len(plan.project) * settings.iterations), 1)
    if run is not None:
        stride = max(min(stride, -(-blocks // run.workers)), 1)

    def code(first: int) -> None:
        if check is not None:
            check()
        stop = min(first + stride, blocks)
        code_blocks(grey, less_minimum, first, stop, *plan, _scratch(plan), norms)

    for _ in (map if run is None else run.map)(code, range(0, blocks, stride)):
        pass
    return norms


@lru_cache(maxsize=8)
def _plan(dictionary: Dictionary, settings: CodingSettings) -> _Plan:
    """Factor the dictionary, and fold the schedule into the constants of each iteration.

    The first X update leaves X at zero, and the last H update is never read. So a step is the H
    update of one iteration (penalty η) and the X update of the next (η′ and γ′):

        X ← [X + η′/γ′ (W − X) + (η + η′)/γ′ Δ − 2α₂/γ′ XL − α₁/γ′]₊,   W ← X − η/η′ Δ.
    """
    left, singular, right = np.linalg.svd(dictionary.atoms.astype(np.float64), False)
    penalties, gammas = np.array(settings.schedule()).T[:, :, None]
    eta, next_eta, gamma = penalties[:-1], penalties[1:], gammas[1:]
    steps = [next_eta, eta + next_eta, 2 * settings.alpha2, settings.alpha1]
    steps = [*(step / gamma for step in steps), eta / next_eta, eta[0] / eta]
    project = right.T * (singular / (singular**2 + eta[0])) @ left.T
    synthesise = right.T * (singular**2 / (singular**2 + eta))[:, None]
    if right.shape[1] <= 2 * len(right):
        synthesise, right = synthesise @ right, right[:0]
    return _Plan(
        project=_padded(project)[:, :PIXELS].copy(),
        analyse=_padded(right),
        synthesise=_padded(synthesise),
        steps=np.hstack(steps).astype(np.float32),
    )


def _padded(matrices: Array) -> Array:
    """With zeros added to make whole tiles."""
    rows, columns = ((0, -length % TILE) for length in matrices.shape[-2:])
    return np.pad(
        matrices.astype(np.float32, order="C"), [(0, 0)] * (matrices.ndim - 2) + [rows, columns]
    )


def _scratch(plan: _Plan) -> tuple[Array, ...]:
    """The working arrays of `code_blocks`. Spare rows stand for the neighbours outside a block."""
    rows, atoms = BLOCK // PATCH, len(plan.project)
    return (
        _aligned_zeros(BLOCK, BLOCK),  # the block's pixels
        _aligned_zeros(rows + 1, PIXELS, LANES),  # Y
        _aligned_zeros(rows + 1, 4, LANES),  # the weights of the edges
        _aligned_zeros(rows, atoms, LANES),  # C
        _aligned_zeros(rows + 2, atoms, LANES),  # X
        _aligned_zeros(rows + 2, atoms, LANES),  # the next X
        _aligned_zeros(rows, atoms, LANES),  # W
        _aligned_zeros(atoms, LANES),  # what M multiplies in one row
        _aligned_zeros(len(plan.analyse), LANES),  # Vᵀ times it
        _aligned_zeros(atoms, LANES),  # M times it
    )


def _aligned_zeros(*shape: int) -> Array:
    """Zeros that start on a cache line, so that no load of 16 lanes straddles two."""
    size = math.prod(shape) * 4
    raw = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % _CACHE_LINE
    return raw[start : start + size].view(np.float32).reshape(shape)


TILE = 6
"""Rows of a product that are summed at once. Their sums just fit the registers of AVX2."""

# The edges of the graph that start in a row: to the right, down, and the two diagonals.
_EAST, _SOUTH, _FALLING, _RISING = range(4)


@kernel
def code_blocks(
    grey: Array,
    less_minimum: bool,
    first: int,
    stop: int,
    project: Array,
    analyse: Array,
    synthesise: Array,
    steps: Array,
    scratch: tuple[Array, ...],
    norms: Array,
) -> None:
    """Write the code norms of blocks `first` to `stop`, counted row by row, into `norms`.

    `project` takes Y to C. M is `synthesise` times `analyse`, or if that is empty the first alone.
    `synthesise` and `steps` have an entry for each iteration after the first; see `_plan`.
    """
    padded, patches, weights, projected, x, new_x, w, mixed, thin, delta = scratch
    across = -(-grey.shape[1] // BLOCK)
    for block in range(first, stop):
        top, left = block // across * BLOCK, block % across * BLOCK
        height, width = min(grey.shape[0] - top, BLOCK), min(grey.shape[1] - left, BLOCK)
        rows, columns = -(-height // PATCH), -(-width // PATCH)
        _copy_block(grey, top, left, height, width, padded)
        _cut_patches(padded, rows, less_minimum, patches)
        _weigh_edges(patches, rows, columns, weights)
        for row in range(rows):
            _multiply(project, patches[row], projected[row])
        for step in range(len(steps)):
            matrix, share = synthesise[step], splat(1 - steps[step, 5])
            for row in range(rows):
                if step > 0:
                    for k in range(len(project)):
                        store(mixed, (k,), load(w, (row, k)) - share * load(projected, (row, k)))
                    if len(analyse):
                        _multiply(analyse, mixed, thin)
                        _multiply(matrix, thin, delta)
                    else:
                        _multiply(matrix, mixed, delta)
                _update_row(row, step, steps, weights, projected, delta, x, new_x, w)
            x, new_x = new_x, x
        for row in range(rows):
            total = splat(0)
            for atom in range(x.shape[1]):
                code = load(x, (row + 1, atom))
                total = multiply_add(code, code, total)
            store(delta, (0,), total)
            for column in range(columns):
                norms[top // PATCH + row, left // PATCH + column] = np.sqrt(delta[0, column])


@kernel
def _copy_block(grey: Array, top: int, left: int, height: int, width: int, block: Array) -> None:
    """Copy a block, and complete partial patches by reflecting their own pixels."""
    whole = width // LANES * LANES
    for y in range(-(-height // PATCH) * PATCH):
        source = top + _reflect(y, height)
        for x in range(0, whole, LANES):
            store(block, (y, x), load(grey, (source, left + x)))
        for x in range(whole, -(-width // PATCH) * PATCH):
            block[y, x] = grey[source, left + _reflect(x, width)]


@kernel
def _reflect(index: int, length: int) -> int:
    if index < length:
        return index
    kept = length % PATCH
    phase = index % PATCH % (2 * kept)
    return length - kept + min(phase, 2 * kept - 1 - phase)


@kernel
def _cut_patches(block: Array, rows: int, less_minimum: bool, patches: Array) -> None:
    """Move each patch into its lane, and perhaps subtract its minimum."""
    for row in range(rows):
        for line in range(PATCH):
            # Three rounds of parting even from odd places sort 128 pixels by their place mod 8.
            y, pixel = row * PATCH + line, line * PATCH
            a0, a1 = _part(load(block, (y, 0)), load(block, (y, LANES)))
            b0, b1 = _part(load(block, (y, 2 * LANES)), load(block, (y, 3 * LANES)))
            c0, c1 = _part(load(block, (y, 4 * LANES)), load(block, (y, 5 * LANES)))
            d0, d1 = _part(load(block, (y, 6 * LANES)), load(block, (y, 7 * LANES)))
            (e0, e2), (e1, e3) = _part(a0, b0), _part(a1, b1)
            (f0, f2), (f1, f3) = _part(c0, d0), _part(c1, d1)
            for place, (e, f) in enumerate(((e0, f0), (e1, f1), (e2, f2), (e3, f3))):
                store(patches, (row, pixel + place), evens(e, f))
                store(patches, (row, pixel + place + 4), odds(e, f))
        if not less_minimum:
            continue
        lowest = load(patches, (row, 0))
        for pixel in range(PIXELS):
            lowest = minimum(lowest, load(patches, (row, pixel)))
        for pixel in range(PIXELS):
            store(patches, (row, pixel), load(patches, (row, pixel)) - lowest)


@kernel
def _part(a: Any, b: Any) -> tuple[Any, Any]:
    return evens(a, b), odds(a, b)


@kernel
def _weigh_edges(patches: Array, rows: int, columns: int, weights: Array) -> None:
    """Eq. 16 for each edge, stored one row down in the lane of its left end. Cut edges get 0."""
    zero = splat(0)
    for row in range(rows):
        east = south = falling = rising = zero
        for pixel in range(PIXELS):
            here, below = load(patches, (row, pixel)), load(patches, (row + 1, pixel))
            right = from_second(here, zero)
            east = _add_square(here - right, east)
            south = _add_square(here - below, south)
            falling = _add_square(here - from_second(below, zero), falling)
            rising = _add_square(below - right, rising)
        for edge, distance in enumerate((east, south, falling, rising)):
            store(weights, (row + 1, edge), _exp_minus_half(distance))
            joined = columns if edge == _SOUTH else columns - 1
            if edge != _EAST and row == rows - 1:
                joined = 0
            for column in range(joined, LANES):
                weights[row + 1, edge, column] = 0


@kernel
def _add_square(value: Any, total: Any) -> Any:
    return multiply_add(value, value, total)


@kernel
def _exp_minus_half(value: Any) -> Any:
    """``exp(−value / 2)`` within 2·10⁻⁶, as the 16th power of a Taylor series."""
    # The cap keeps the series accurate, and later products clear of slow subnormal numbers.
    exponent = minimum(value, splat(40)) * splat(-1 / 32)
    power = splat(1)
    for order in range(8, 0, -1):
        power = multiply_add(power, exponent * splat(1 / order), splat(1))
    for _ in range(4):
        power = power * power
    return power


@kernel
def _multiply(matrix: Array, vectors: Array, out: Array) -> None:
    """``out = matrix @ vectors``, for 16 columns."""
    for i in range(0, len(matrix), TILE):
        s0 = s1 = s2 = s3 = s4 = s5 = splat(0)
        for k in range(matrix.shape[1]):
            vector = load(vectors, (k,))
            s0 = multiply_add(splat(matrix[i, k]), vector, s0)
            s1 = multiply_add(splat(matrix[i + 1, k]), vector, s1)
            s2 = multiply_add(splat(matrix[i + 2, k]), vector, s2)
            s3 = multiply_add(splat(matrix[i + 3, k]), vector, s3)
            s4 = multiply_add(splat(matrix[i + 4, k]), vector, s4)
            s5 = multiply_add(splat(matrix[i + 5, k]), vector, s5)
        store(out, (i,), s0)
        store(out, (i + 1,), s1)
        store(out, (i + 2,), s2)
        store(out, (i + 3,), s3)
        store(out, (i + 4,), s4)
        store(out, (i + 5,), s5)


@kernel
def _update_row(
    row: int,
    step: int,
    steps: Array,
    weights: Array,
    projected: Array,
    product: Array,
    x: Array,
    new_x: Array,
    w: Array,
) -> None:
    """Eq. A4 for one row of patches, then W for the next product. `x` has a spare row on top."""
    zero = splat(0)
    pull, push = splat(steps[step, 0]), splat(steps[step, 1])
    smoothing, threshold = splat(steps[step, 2]), splat(steps[step, 3])
    carry, share = splat(steps[step, 4]), splat(steps[step, 5])
    edges = (
        load(weights, (row, _SOUTH)),
        load(weights, (row, _FALLING)),
        load(weights, (row, _RISING)),
        load(weights, (row + 1, _EAST)),
        load(weights, (row + 1, _SOUTH)),
        load(weights, (row + 1, _FALLING)),
        load(weights, (row + 1, _RISING)),
    )
    degree = _sum_neighbours(edges, splat(1), splat(1), splat(1))
    for atom in range(x.shape[1]):
        change, code = load(projected, (row, atom)), zero
        if step > 0:  # before that, X and W are zero
            here, old = load(x, (row + 1, atom)), load(w, (row, atom))
            change = share * change - load(product, (atom,))
            around = _sum_neighbours(edges, load(x, (row, atom)), here, load(x, (row + 2, atom)))
            code = multiply_add(pull, old - here, here)
            code = multiply_add(smoothing, around - degree * here, code)
        code = maximum(multiply_add(push, change, code - threshold), zero)
        store(new_x, (row + 1, atom), code)
        store(w, (row, atom), code - carry * change)


@kernel
def _sum_neighbours(edges: tuple[Any, ...], above: Any, here: Any, below: Any) -> Any:
    """The weighted sum of each patch's eight neighbours."""
    north, falling_above, rising_above, east, south, falling, rising = edges
    zero = splat(0)
    rightward = multiply_add(falling_above, above, multiply_add(rising, below, east * here))
    total = multiply_add(north, above, multiply_add(south, below, from_last(zero, rightward)))
    total = multiply_add(rising_above, from_second(above, zero), total)
    total = multiply_add(east, from_second(here, zero), total)
    return multiply_add(falling, from_second(below, zero), total)
