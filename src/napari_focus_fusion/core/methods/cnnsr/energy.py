"""The planes of the patches, as the minimum of one energy: seams made, less detail gained.

With zₚ the plane of patch p, s the side of a patch, fₚ(z) the mean root of its focus in plane z,
and gₚq(z) the mean grey value of two neighbouring patches there:

    E = − s Σₚ fₚ(zₚ) + Σₚq [ λ |gₚq(zₚ) − gₚq(z_q)| + μₚ (zₚ ≠ z_q) + νₚ (|zₚ − z_q| > 1) ]

The glow of a blurred edge has some detail too, but it is brighter or darker than the ground
around it, so its seam costs more than it gains. This is the patch-level consistency of the CNNSR
paper, extended to many planes. A diffraction fringe is on average as bright as its ground, so
where there are `fringes`, skipping a plane costs ν more. Only that depends on the planes' order.

It is minimised by sequential tree-reweighted message passing, from large patches to small ones.
A message is a distance transform over the planes sorted by grey value, so it takes linear time.

References
----------
V. Kolmogorov, "Convergent tree-reweighted message passing for energy minimization", 2006.
"""

import numpy as np

from ...base.arrays import Array
from ...base.jit import kernel
from ...base.run import Run
from ...filters import gaussian
from .constants import FRINGE_PRICE, LEVELS, SEAM_PRICE, SIGNIFICANCE, SWEEPS, SWITCH_PRICE

_ACROSS, _DOWN = 0, 1


def best_planes(
    focus: Array, grey: Array, fringe: Array, side: int, noise: float, run: Run
) -> Array:
    """The plane of each patch, as uint16.

    Parameters
    ----------
    focus, grey : (rows, columns, planes) float32 arrays
        f, and the mean grey value of each patch.
    fringe : (rows, columns) float32 array
        The strength of the `fringes`, which sets ν.
    side
        s, in pixels.
    noise
        The standard deviation of the noise, which sets μ together with the detail nearby.

    Examples
    --------
    The middle patch is a little sharper in plane 1, but much brighter there:

    >>> focus = np.array([[[0.1, 0], [0, 0.02], [0.1, 0]]], np.float32)
    >>> grey = np.array([[[0.2, 0.6]] * 3], np.float32)
    >>> with Run() as run:
    ...     best_planes(focus, grey, np.zeros((1, 3), np.float32), 8, 0.001, run).tolist()
    [[0, 0, 0]]
    """
    levels = [[focus, grey, fringe[..., None]]]
    for _ in range(LEVELS - 1):
        levels.append([_halved(table) for table in levels[-1]])

    def terms(level: int) -> tuple[Array, Array, Array, Array]:
        focus, grey, fringe = levels[level]
        switch = SWITCH_PRICE[0] * noise + SWITCH_PRICE[1] * gaussian(focus.max(axis=2), 1.0)
        prices = np.dstack([switch, switch + FRINGE_PRICE * gaussian(fringe[..., 0], 1.0)])
        seams = np.zeros((2, *grey.shape), np.float32)
        seams[_ACROSS, :, :-1], seams[_DOWN, :-1] = grey[:, 1:] + grey[:, :-1], grey[1:] + grey[:-1]
        seams *= np.float32(SEAM_PRICE / 2)
        order = np.stack([edges.argsort().astype(np.uint16) for edges in seams])
        return focus * np.float32(-side * 2**level), seams, order, prices

    # The message on the edge to each patch's right, and on the edge below it.
    messages = np.zeros((2, *levels[-1][0].shape), np.float32)
    for cost, seams, order, prices in run.map(terms, range(LEVELS)[::-1]):
        if messages.shape != seams.shape:
            rows, columns = (np.arange(size) // 2 for size in cost.shape[:2])
            messages = messages.take(rows, 1).take(columns, 2)
            messages[_ACROSS, :, -1] = messages[_DOWN, -1] = 0
        for backwards in (False, True) * SWEEPS:
            run.check()
            _sweep(cost, seams, order, prices, backwards, messages)
    return _read_off(cost, seams, prices, messages)


def significance(focus: Array, noise: float) -> Array:
    """What to add to f where a plane stands out from the others in several patches together.

    A dim nucleus has little detail for the seam that it needs, but it is sharp in one plane all
    over. The rim of a blur disc lies somewhere else in every plane.
    """
    logs = np.log(np.maximum(focus, np.float32(0.2 * noise)))
    for z in range(focus.shape[2]):
        logs[..., z] = gaussian(logs[..., z], 1.0)
    logs -= logs.mean(axis=2, keepdims=True) + np.float32(SIGNIFICANCE[0])
    return np.float32(SIGNIFICANCE[1] * noise) * np.maximum(logs, 0, out=logs)


def fringes(focus: Array, noise: float) -> Array:
    """How strongly each patch shows diffraction fringes, in the units of f.

    Their contrast dips in focus and returns beyond it, and no plane is without any. Two surfaces
    that overlap make a dip too, but their detail vanishes far from both.

    Examples
    --------
    >>> fringes(np.array([[[3, 9, 4, 6, 3], [0, 9, 4, 6, 0], [3, 6, 9, 6, 3]]]), 0).tolist()
    [[2, 0, 0]]
    """
    before, after = (
        np.maximum.accumulate(focus[..., ::way], axis=2)[..., ::way] for way in (1, -1)
    )
    dip = (np.minimum(before, after) - focus).max(axis=2)
    return np.maximum(np.minimum(dip, focus.min(axis=2) - noise), 0)


def _halved(table: Array) -> Array:
    even = np.pad(table, ((0, len(table) % 2), (0, table.shape[1] % 2), (0, 0)), "edge")
    rows = even[::2] + even[1::2]
    return (rows[:, ::2] + rows[:, 1::2]) / 4


@kernel
def _sweep(
    cost: Array, seams: Array, order: Array, prices: Array, backwards: bool, messages: Array
) -> None:
    """Visit the patches in turn. Each edge holds the message to the patch that it is visited by."""
    rows, columns, depth = cost.shape
    belief, offer = np.empty(depth, np.float32), np.empty(depth, np.float32)
    back, half = int(backwards), np.float32(0.5)
    for n in range(rows * columns):
        y, x = divmod(rows * columns - 1 - n if backwards else n, columns)
        # Left of the first column and above the first row, −1 finds the zeros of the last.
        left, above = messages[_ACROSS, y, x - 1], messages[_DOWN, y - 1, x]
        own, right, below = cost[y, x], messages[_ACROSS, y, x], messages[_DOWN, y, x]
        for z in range(depth):
            belief[z] = half * (own[z] + right[z] + below[z] + left[z] + above[z])
        for way in (_ACROSS, _DOWN):
            i, j = y - back * way, x - back * (1 - way)
            if i >= 0 and j >= 0 and i + way < rows and j + 1 - way < columns:
                edge = way, i, j
                _send(belief, seams[edge], order[edge], prices[i, j], offer, messages[edge])


@kernel
def _send(
    belief: Array, grey: Array, order: Array, prices: Array, offer: Array, message: Array
) -> None:
    """Replace a message by min over a of offer[a] + |grey[a] − grey[b]| + the price of a to b."""
    step, skip = prices[0], prices[1]
    least = darker = brighter = np.float32(np.inf)
    for z in order:
        offer[z] = belief[z] - message[z]
        least, darker = min(least, offer[z]), min(darker, offer[z] - grey[z])
        message[z] = darker + grey[z]
    for z in order[::-1]:
        brighter = min(brighter, offer[z] + grey[z])
        message[z] = min(offer[z], min(message[z], brighter - grey[z]) + skip) - least
    for z in range(len(order) - 1):
        seam = abs(grey[z] - grey[z + 1]) + step - least
        message[z] = min(message[z], offer[z + 1] + seam)
        message[z + 1] = min(message[z + 1], offer[z] + seam)


@kernel
def _read_off(cost: Array, seams: Array, prices: Array, messages: Array) -> Array:
    """Choose in reading order, given the choices before and the messages of the patches after."""
    rows, columns, depth = cost.shape
    planes = np.empty((rows, columns), np.uint16)
    for y in range(rows):
        for x in range(columns):
            least = np.inf
            for z in range(depth):
                total = cost[y, x, z] + messages[_ACROSS, y, x, z] + messages[_DOWN, y, x, z]
                for way in (_ACROSS, _DOWN):
                    i, j = y - way, x - 1 + way
                    if i >= 0 and j >= 0 and planes[i, j] != z:
                        other = np.int64(planes[i, j])
                        jump = seams[way, i, j, z] - seams[way, i, j, other]
                        total += abs(jump) + prices[i, j, int(abs(z - other) > 1)]
                if total < least:
                    least, planes[y, x] = total, z
    return planes
