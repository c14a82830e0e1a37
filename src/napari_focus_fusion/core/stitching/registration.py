"""The place of every tile in Y, X and Z, from all overlaps together.

Each overlap `k` between tiles `i` and `j` measures a shift `s` with a weight `W`. The corners
`p` minimise ``Σ (p_j - p_i - s_k)ᵀ W_k (p_j - p_i - s_k) + ε Σ |p_i - g_i|²``, where `g` is the
first guess. `ε` is so small that the guess decides only what no overlap does. Overlaps that
contradict the others lose their weight.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from ..base.arrays import Array
from ..base.run import Run
from .layout import groups_of, neighbours
from .matching import Match, Overlap, compare, match, search_radius
from .tiles import Tiles

Pair = tuple[int, int]

_TETHER = 1e-4
_TOLERANCE = 2.0
"""In pixels. An overlap that misses the solution by more, and by far more than most, is wrong."""


class Placement(NamedTuple):
    """Where the tiles lie.

    Attributes
    ----------
    corners
        (tiles, 2): the Y and X of each tile's first pixel.
    groups
        The mosaic that each belongs to. Tiles that do not touch, as in two wells, are in two.
    matched, alike, conflicting
        The neighbours whose overlap fixed their shift, agrees without doing so, or shows
        different things.
    """

    corners: Array
    groups: Array
    matched: list[Pair]
    alike: list[Pair]
    conflicting: list[Pair]


def place_tiles(tiles: Tiles, guess: Array, run: Run) -> Placement:
    """Match all neighbours, solve, and look again where the solution knows better."""
    searching, checking = run.split(4, 1)
    radius = search_radius(tiles.shape)
    pairs = [(first, second) for first, second in neighbours(guess, tiles.shape).tolist()]

    def matched(pairs: list[Pair], corners: Array, radius: float, run: Run) -> dict[Pair, Match]:
        found = run.map(lambda p: match(tiles, *p, corners[p[1]] - corners[p[0]], radius), pairs)
        return {pair: each for pair, each in zip(pairs, found, strict=True) if each}

    def compared(pair: Pair, corners: Array) -> Overlap:
        checking.check()
        return compare(tiles, *pair, corners[pair[1]] - corners[pair[0]])

    corners, matches = _solved(guess, matched(pairs, guess, radius, searching))
    # The stage may have slipped, or been moved by hand.
    joined = groups_of(np.array(list(matches), int), len(tiles))
    loose = [pair for pair in pairs if joined[pair[0]] != joined[pair[1]]]
    loose = [pair for pair in loose if compared(pair, corners) is Overlap.DIFFERENT]
    far = matched(loose, corners, 3 * radius, checking)
    matches |= {
        p: m for p, m in far.items() if m.is_sure and not m.has_rivals and m.correlation > 0.7
    }
    corners, matches = _solved(guess, matches)
    # On a repetitive texture, the right peak is the one that agrees with the other overlaps.
    matches |= matched([p for p in pairs if p not in matches], corners, 2 * _TOLERANCE, checking)
    corners, matches = _solved(guess, matches)

    others = {pair: compared(pair, corners) for pair in pairs if pair not in matches}
    joined = groups_of(np.array(list(matches), int), len(tiles))
    alike = [
        (first, second)
        for (first, second), kind in others.items()
        if kind is Overlap.BLANK or (kind is Overlap.ALIKE and joined[first] == joined[second])
    ]
    conflicting = [pair for pair in others if others[pair] is Overlap.DIFFERENT]
    if len(conflicting) > 2 * len(matches):  # The few that agree do so by chance.
        corners, matches, alike = guess, {}, []
    groups = groups_of(np.array(pairs, int), len(tiles))
    return Placement(corners, groups, list(matches), alike, conflicting)


def differences(pairs: Array, count: int) -> sparse.csr_array:
    """The matrix that gives, for each pair, the second tile's value less the first's."""
    signs, starts = np.tile([-1.0, 1.0], len(pairs)), 2 * np.arange(len(pairs) + 1)
    return sparse.csr_array((signs, pairs.ravel(), starts), (len(pairs), count))


def adjusted(guess: Array, pairs: Array, shifts: Array, weights: Array, scale: float) -> Array:
    """Solve the problem above in any number of dimensions, discounting misses beyond `scale`."""
    count, size = guess.shape
    design = sparse.kron(differences(pairs, count), sparse.eye_array(size), "csr")
    wanted = shifts.ravel() - design @ guess.ravel()
    misses, places = np.zeros(len(pairs)), np.arange(len(pairs) + 1)
    # The tolerance narrows step by step, so that the majority wins and not the first outlier.
    for tolerance in scale * np.array([1, 8, 4, 2, 1, 1, 1]):
        robust = weights / (1 + (misses / tolerance) ** 2)[:, None, None] ** 2
        weighted = design.T @ sparse.bsr_array((robust, places[:-1], places))
        tether = _TETHER * sparse.eye_array(guess.size)
        change = spsolve((weighted @ design + tether).tocsc(), weighted @ wanted)
        misses = _weighted_length((design @ change - wanted).reshape(-1, size), weights)
    return guess + change.reshape(count, size)


def _weighted_length(vectors: Array, weights: Array) -> Array:
    """The length of each vector, in which a direction without weight does not count."""
    squares = np.einsum("ki,kij,kj->k", vectors, weights, vectors)
    return np.sqrt(np.abs(squares) / np.linalg.eigvalsh(weights)[:, -1])


def _solved(guess: Array, matches: dict[Pair, Match]) -> tuple[Array, dict[Pair, Match]]:
    """The corners, and those matches that agree with them."""
    if not matches:
        return guess, {}
    pairs = np.array(list(matches))
    shifts, weights, *_ = map(np.array, zip(*matches.values(), strict=True))
    guess = _turned(guess, pairs, shifts, weights)
    errors = _weighted_length(shifts - differences(pairs, len(guess)) @ guess, weights)
    # A match of few details is believed only as far from the guess as the sure ones lie.
    is_sure = np.array([each.is_sure for each in matches.values()])
    usual = np.median(errors[is_sure] if is_sure.sum() > 2 else errors)
    kept = is_sure | (errors <= 3.5 * usual + _TOLERANCE)
    corners = adjusted(guess, pairs[kept], shifts[kept], weights[kept], _TOLERANCE)
    misses = _weighted_length(shifts - differences(pairs, len(guess)) @ corners, weights)
    kept = misses <= max(_TOLERANCE, 4 * np.median(misses))
    corners = adjusted(guess, pairs[kept], shifts[kept], weights[kept], _TOLERANCE)
    return corners, {pair: matches[pair] for pair, keep in zip(matches, kept, strict=True) if keep}


def _turned(guess: Array, pairs: Array, shifts: Array, weights: Array) -> Array:
    """The guess, corrected for a rotated camera and a wrong pixel size if the shifts show them."""
    points = guess @ [1, 1j]
    steps = points[pairs[:, 1]] - points[pairs[:, 0]]
    weakest, strongest = np.linalg.eigvalsh(weights).T
    usable = (weakest > 0.01 * strongest) & (abs(steps) > 1)
    ratios = (shifts @ [1, 1j])[usable] / steps[usable]
    if len(ratios) < 3:
        return guess
    factor = np.median(ratios.real) + 1j * np.median(ratios.imag)
    if abs(factor - 1) < 3 * np.median(abs(ratios - factor)) / np.sqrt(len(ratios)):
        return guess
    points = points.mean() + factor * (points - points.mean())
    return np.column_stack([points.real, points.imag])
