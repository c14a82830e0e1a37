"""The transform of every plane of a stack, and the frame of the output.

Only planes that are near one another look alike, so each is registered to a few earlier ones, and
one least-squares fit over all these links keeps errors from adding up. Defocus can mimic motion,
so the result is then checked: it must stand out from the error of measuring it, and it must make
neighbouring planes more alike. Of the motions that pass, the simplest is applied.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..base.arrays import Array
from ..base.run import Run
from ..filters import block_means, blur, gaussian
from ..stack.planes import sample_planes
from .adjustment import (
    NEGLIGIBLE_PIXELS,
    STANDARD_ERRORS,
    Links,
    Pair,
    adjust,
)
from .cells import SMALLEST_SIDE
from .frame import travel
from .reduction import ReducedStack
from .registration import (
    BETTER,
    IDENTITY,
    SHIFTS,
    Level,
    Link,
    Mismatch,
    Motion,
    Pyramid,
    build_pyramid,
    compare_transforms,
    link_planes,
    predict_step,
)

_PARAMETERS = {"translation": SHIFTS, "similarity": 4, "affine": 6}
_BATCH, _SKIP = 8, 3
"""Each plane is linked to its neighbour and to that `_SKIP` before it; some span a `_BATCH`."""
_LEAST_SUPPORT = 0.5
"""The cells that must be alike in a usual link."""
_BY_CHANCE = 3
"""As many may be alike by chance, for each plane that shows only specks and fails to link."""
_HARMLESS_PIXELS = 2.0
"""Unasked, less motion than this is not worth changing any pixel, unless it is `_CLEAR`."""
_CREEP, _HARMLESS_CREEP = 0.25, 8.0
"""Nor is a change of magnification in such short steps, up to so many pixels in all. Defocus on a
curved specimen looks the same."""
_CLEAR = 0.3
"""A motion that leaves less than this share of the mismatch needs no other evidence."""
_WORTH_A_LOOK, _CAUTION = 0.9, 1.3
"""The predicted mismatch below which motion is looked for, and how much further it may go."""
_PROOF, _PROOF_IF_ASKED = 0.6, 0.4
"""What the evidence for a motion, times the logarithm of the mismatch it removes, must reach."""
_LONG_STEP = 0.005
"""A step of this share of the plane's diagonal needs twice the proof."""
_JUMP = 4
"""A jump is this many times as long as the usual step."""
_BREATHING = 0.005
"""Less change of magnification than this leaves no rim worth avoiding."""
_WIDE_RIM = 0.05
"""The share of the picture that may lie outside the plane in which it would be sharp."""
_STEADY, _ABOVE_NOISE = 4.0, 4.0
"""Dust has this many times the energy of what changes there, and of the median spot."""
_FEWEST_FOR_DUST = 5
_MOST_DUST = 0.25
"""More than this share of a level is not dust, but a specimen that keeps still."""


class Alignment(NamedTuple):
    """Where each plane belongs."""

    transforms: Array
    """``(Z, 3, 3)`` float64, from the plane to the output in ``(y, x, 1)``."""
    failed: tuple[int, ...] = ()
    """The planes that could not be registered, and were placed by their neighbours."""


def align_planes(reduced: ReducedStack, planes: Sequence[int], model: str, run: Run) -> Alignment:
    """Register some planes of a stack, which are given in order of focus.

    Parameters
    ----------
    model : {"auto", "translation", "similarity", "affine"}
        The most general motion to look for. ``"auto"`` first looks whether there is any.
    run
        Its number of workers does not affect the result.

    Returns
    -------
    Alignment
        By place in `planes`. All transforms are exactly the identity if no motion checks out.
    """
    depth, auto = len(planes), model == "auto"
    still = np.tile(IDENTITY, (depth, 1, 1))
    if min(reduced.shape) < SMALLEST_SIDE:
        return Alignment(still, () if auto else tuple(range(1, depth)))
    looking, linking, checking = run.split(1, 8, 1)
    coarse = _Pyramids(reduced, "coarse", planes, looking)
    motion = Motion(_PARAMETERS.get(model, _PARAMETERS["similarity"]), reduced.shape)
    if auto and not _may_move(coarse, motion, looking):
        return Alignment(still)
    fine = _Pyramids(reduced, "fine", planes, linking)

    def aligned(motion: Motion) -> Alignment:
        links = _link_all(fine, motion, linking)
        linked = _largest_group(links, depth)
        failed = tuple(np.flatnonzero(~linked).tolist())
        if not links:
            return Alignment(still, failed)
        return Alignment(_simplest(links, linked, motion, coarse, auto, checking), failed)

    transforms, failed = aligned(motion)
    if auto and (transforms == IDENTITY).all():
        return Alignment(still)
    affine = Motion(_PARAMETERS["affine"], reduced.shape)
    if auto and _predicted(coarse, transforms, affine, checking)[0].overall < _CLEAR:
        sheared = aligned(affine)
        transforms, failed = (
            sheared if (sheared.transforms != IDENTITY).any() else (transforms, failed)
        )
    usable = np.delete(np.arange(depth), failed)
    frame = usable[_frame_plane(transforms[usable], reduced.shape)]
    if auto and reduced.is_single:  # The frames of a series must not depend on what is sharp.
        frame = _with_least_rim(transforms, frame, coarse, reduced.shape)
    moved = np.linalg.inv(transforms[frame]) @ transforms
    moved[(transforms == transforms[frame]).all(axis=(1, 2))], moved[:, 2] = IDENTITY, (0, 0, 1)
    return Alignment(moved, failed)


class _Pyramids:
    """The pyramid of each plane, made on demand, and the dust that they share."""

    def __init__(self, reduced: ReducedStack, kind: str, planes: Sequence[int], run: Run) -> None:
        self._reduced, self._kind, self._planes, self.depth = reduced, kind, planes, len(planes)
        self._dust: list[Array] = []
        if self.depth >= _FEWEST_FOR_DUST:
            self._dust = _find_dust(list(run.map(self.build, sample_planes(self.depth))))
        self.dusty = bool(self._dust)

    def build(self, n: int) -> Pyramid:
        return build_pyramid(
            self._reduced.get(self._kind, self._planes[n]), self._reduced.steps[self._kind]
        )

    def without_dust(self, pyramid: Pyramid) -> Pyramid:
        if not self.dusty:
            return pyramid
        return [
            Level(np.where(mask, np.float32(np.nan), level.values), level.step)
            for level, mask in zip(pyramid, self._dust, strict=True)
        ]


def _find_dust(samples: Sequence[Pyramid]) -> list[Array]:
    """For each level, mark where planes from all over the stack show the very same spot.

    The specimen blurs or moves along the stack. Dust on the sensor does neither, and would
    vote for no motion.
    """
    details = np.array([pyramid[-1].detail(2) for pyramid in samples])
    common = np.sort(details, axis=0)[len(details) // 2]
    shared = gaussian(common**2, 1.5)
    changing = gaussian(np.mean((details - common) ** 2, axis=0), 1.5)
    marks = (shared > _STEADY * changing) & (shared > _ABOVE_NOISE * np.median(shared))
    halo = np.ones(5 if samples[0][-1].step == 1 else 3, np.float32)
    cover = (blur(marks, halo) > 0).astype(np.float32)
    if not 0 < cover.mean() < _MOST_DUST:
        return []
    # The coarse parts of a specimen hardly change either, but they move with the rest.
    first, *others = (Level(each * cover, 1) for each in details[::2])
    motion = Motion(_PARAMETERS["similarity"], (len(cover), cover.shape[1]))
    if any(predict_step(first, each, IDENTITY, motion)[1].ratio < BETTER for each in others):
        return []
    masks: list[Array] = []
    for level in reversed(samples[0]):
        mask = cover[: len(level.values), : level.values.shape[1]] > 0.2
        masks.insert(0, mask & (mask.mean() < _MOST_DUST))
        cover = block_means(cover, 2)
    return masks


def _link_all(pyramids: _Pyramids, motion: Motion, run: Run) -> dict[Pair, Link]:
    """Link the planes in order, holding only the pyramids that are still needed."""
    links: dict[Pair, Link] = {}
    held: dict[int, Pyramid] = {}

    def register(pair: Pair) -> Link | None:
        steps = [links.get(step) for step in pairwise(range(pair[0], pair[1] + 1))]
        guess: Array | None = IDENTITY
        for step in steps:
            guess = None if step is None or guess is None else step.transform @ guess
        fixed, moving = held[pair[0]], held[pair[1]]
        clean = pyramids.without_dust(fixed), pyramids.without_dust(moving)
        if (link := link_planes(*clean, motion, guess)) or not pyramids.dusty:
            return link
        # What was taken for dust may be a specimen that neither moves nor blurs.
        return link_planes(fixed, moving, motion, guess)

    def link(pairs: Sequence[Pair], run: Run) -> None:
        found = list(zip(pairs, run.map(register, pairs), strict=True))
        links.update({pair: each for pair, each in found if each})

    batches = [range(z, min(z + _BATCH, pyramids.depth)) for z in range(0, pyramids.depth, _BATCH)]
    last_linked = 0
    for batch, part in zip(batches, run.split(*map(len, batches)), strict=True):
        reading, near, far = part.split(1, 1, 1)
        held.update(zip(batch, reading.map(pyramids.build, batch), strict=True))
        link([(z - 1, z) for z in batch if z > 0], near)
        link([(earlier, z) for z in batch for earlier in _far_partners(z)], far)
        for z in batch:
            partners = [z - 1, *_far_partners(z)]
            # After a run of bad planes, reach back to the last good one.
            if last_linked not in (*partners, z) and all((n, z) not in links for n in partners):
                partners = [last_linked]
                link([(last_linked, z)], far)
            if any((n, z) in links for n in partners):
                last_linked = z
        for z in set(held) - {*batch, last_linked}:
            del held[z]
    return links


def _far_partners(z: int) -> list[int]:
    """The earlier planes, other than its neighbour, that plane `z` is linked to."""
    lags = (_SKIP, _BATCH) if z % (_BATCH // 2) == 0 else (_SKIP,)
    return sorted({max(z - lag, 0) for lag in lags} - {z, z - 1})


def _largest_group(links: Links, depth: int) -> Array:
    """Mark the largest group of planes that links join."""
    groups = np.arange(depth)
    for pair in links:
        low, high = sorted(groups[list(pair)])
        groups[groups == high] = low
    return groups == np.bincount(groups).argmax()


class _Check(NamedTuple):
    """The share of the mismatch between planes that one set of transforms leaves of another's."""

    overall: float
    """Over the whole stack, on the level and at the spacing of planes that show it best."""
    steps: Array
    """Between each plane and the next; 1 if they share too little detail to tell."""


def _check(
    pyramids: _Pyramids, compare: Callable[[Pair, Level, Level], Mismatch], run: Run
) -> _Check:
    """Compare neighbours on their two finest levels, and in a deep stack also planes far apart."""

    def along(chain: range) -> Array:
        def compare_all(part: range) -> list[list[Mismatch]]:
            levels = {n: pyramids.without_dust(pyramids.build(n))[-2:] for n in part}
            return [
                list(map(partial(compare, (a, b)), levels[a], levels[b])) for a, b in pairwise(part)
            ]

        parts = [chain[n : n + _BATCH + 1] for n in range(0, len(chain) - 1, _BATCH)]
        return np.concatenate(list(run.map(compare_all, parts)))

    # Slow drift is lost in the noise between neighbours.
    lags = sorted({1, max(pyramids.depth // 12, 1)})
    tables = [along(range(0, pyramids.depth, lag)) for lag in lags]
    overall = min(Mismatch(*level).ratio for table in tables for level in table.sum(axis=0))
    totals, weights = np.moveaxis(tables[0], 2, 0)
    weights = np.maximum(weights, np.maximum(weights.max(axis=0) / 100, 1e-30))
    return _Check(overall, np.exp((totals / weights).mean(axis=1)))


def _between(transforms: Array, pair: Pair) -> Array:
    """What takes a point of the first plane to the same point of the second."""
    first, second = transforms[pair[0]], transforms[pair[1]]
    return IDENTITY if (first == second).all() else np.linalg.inv(second) @ first


def _predicted(
    pyramids: _Pyramids, transforms: Array, motion: Motion, run: Run
) -> tuple[_Check, Array]:
    """What a further `motion` between planes would leave of their mismatch, and its parameters."""
    steps: dict[Pair, Array] = {}

    def compare(pair: Pair, fixed: Level, moving: Level) -> Mismatch:
        steps[pair], mismatch = predict_step(fixed, moving, _between(transforms, pair), motion)
        return mismatch

    check = _check(pyramids, compare, run)
    neighbours = pairwise(range(pyramids.depth))
    path = np.cumsum([np.zeros(motion.size), *(steps[pair] for pair in neighbours)], axis=0)
    return check, path


def _may_move(pyramids: _Pyramids, motion: Motion, run: Run) -> bool:
    """A quick look at the unaligned planes. It errs on the side of motion."""
    check, path = _predicted(pyramids, np.tile(IDENTITY, (pyramids.depth, 1, 1)), motion, run)
    if check.steps.min() < _CLEAR:
        return True
    if _is_harmless(_CAUTION * path, check.overall, motion):
        return False
    return bool(check.overall < _WORTH_A_LOOK or check.steps.min() < 2 * _CLEAR)


def _is_harmless(parameters: Array, mismatch: float, motion: Motion) -> bool:
    """Whether a motion that leaves this share of the `mismatch` is not worth changing any pixel."""
    steps = np.abs(np.diff(parameters, axis=0)).max(axis=1)
    creeps = np.median(steps) < _CREEP and steps.max() < 1 and mismatch > 2 * _CLEAR
    creeps &= np.hypot(*np.ptp(parameters[:, :SHIFTS], axis=0)) < _HARMLESS_PIXELS
    bound = _HARMLESS_CREEP if creeps else _HARMLESS_PIXELS
    return mismatch > _CLEAR and travel(motion.matrix(parameters), motion.shape) < bound


def _compared(pyramids: _Pyramids, transforms: Array, others: Array, run: Run) -> _Check:
    def compare(pair: Pair, fixed: Level, moving: Level) -> Mismatch:
        return compare_transforms(fixed, moving, _between(transforms, pair), _between(others, pair))

    return _check(pyramids, compare, run)


def _simplest(
    links: Links, linked: Array, motion: Motion, coarse: _Pyramids, auto: bool, run: Run
) -> Array:
    """The transforms of the simplest motion that checks out: none, a few jumps, shifts, or all."""
    still = np.tile(IDENTITY, (len(linked), 1, 1))
    # The few cells along one blurred edge agree with each other, whatever makes it seem to move.
    supports = [link.support for link in links.values()]
    by_chance = _BY_CHANCE * (2 + np.count_nonzero(~linked))
    if (support := np.median(supports)) < _LEAST_SUPPORT or (auto and sum(supports) < by_chance):
        return still

    def checks_out(
        transforms: Array, simpler: Array, evidence: float, enough: float = 0
    ) -> _Check | None:
        if evidence < 1:
            return None
        check = _compared(coarse, transforms, simpler, run)
        # A long step does more harm if it is false, and proves itself easily if it is true.
        change = motion.parameters((transforms - simpler)[linked, :2])
        longest = np.abs(np.diff(change, axis=0)).max() / np.hypot(*motion.shape)
        needed = (_PROOF if auto else _PROOF_IF_ASKED) * min(1 + longest / _LONG_STEP, 5)
        # One displaced plane hardly changes the mismatch of a deep stack.
        displaced = evidence > STANDARD_ERRORS and check.steps.min() < _CLEAR**2
        proven = (
            min(evidence, 1 + math.sqrt(support)) * -math.log(check.overall) > needed
            or check.overall < enough
        )
        return check if proven or displaced else None

    shifts = {pair: link.shift_only or link for pair, link in links.items()}
    fit = adjust(shifts, linked, motion, SHIFTS)
    if motion.size > SHIFTS:
        full = adjust(links, linked, motion, motion.size)
        # Few objects leave the error itself uncertain. The more links rest on them, the more
        # evidence is asked for, and from half of the links on none is enough.
        solitary = np.mean([link.shift_only is not None for link in links.values()])
        evidence = full.evidence(linked)[SHIFTS:].max() * max(1 - 2 * solitary, 0)
        if evidence >= 1 and (
            not auto
            or checks_out(motion.matrix(full.motion), motion.matrix(fit.motion), evidence, BETTER)
        ):
            fit = full
    transforms = motion.matrix(fit.motion)
    distance = travel(transforms[linked], motion.shape)
    if distance < NEGLIGIBLE_PIXELS:
        return still
    check = checks_out(transforms, still, fit.evidence(linked).max())
    if not check or (auto and _is_harmless(fit.motion[linked], check.overall, motion)):
        return still
    jumps = _jumps_alone(fit.motion, check.steps)
    if jumps is None:
        return transforms
    evidence = fit._replace(parameters=fit.parameters - jumps).evidence(linked).max()
    return (
        transforms
        if checks_out(transforms, motion.matrix(jumps), evidence)
        else motion.matrix(jumps)
    )


def _jumps_alone(parameters: Array, mismatches: Array) -> Array | None:
    """The parameters if the planes keep still but for a few jumps; None if they plainly do not."""
    steps = np.diff(parameters, axis=0)
    lengths = np.abs(steps).max(axis=1)
    usual = np.sort(lengths)[(len(lengths) - 1) // 2]
    jumps = (lengths > max(2 * NEGLIGIBLE_PIXELS, _JUMP * usual)) & (mismatches < 2 * _CLEAR)
    if not 0 < jumps.sum() <= max(2, len(steps) / 4):
        return None
    places = np.zeros_like(parameters)
    for n, step in enumerate(steps):
        places[n + 1] = places[n]
        if jumps[n]:  # It may well return to where it was.
            misses = np.abs(places[: n + 1] - places[n] - step).max(axis=1)
            returns = misses.min() < NEGLIGIBLE_PIXELS + lengths[n] / 5
            places[n + 1] = places[misses.argmin()] if returns else places[n] + step
    return places


def _frame_plane(transforms: Array, shape: tuple[int, int]) -> int:
    """The plane whose frame the output takes. It is not resampled, so every pixel has a source.

    That is one of the planes that keep still, if most do. Otherwise it is the most magnified one,
    whose rim the others cover too, or else the first that was not displaced by itself.
    """
    _, firsts, counts = np.unique(transforms, axis=0, return_index=True, return_counts=True)
    if 2 * counts.max() > len(transforms):
        return int(firsts[counts.argmax()])
    scales = np.sqrt(np.abs(np.linalg.det(transforms)))
    if scales.min() < (1 - _BREATHING) * scales[0]:
        return int(scales.argmin())
    steps = [travel(transforms[n : n + 2], shape) for n in range(min(len(scales) - 1, _BATCH))]
    return int(len(steps) > 1 and steps[0] > _JUMP * max(steps[1:]))


def _with_least_rim(
    transforms: Array, frame: int, pyramids: _Pyramids, shape: tuple[int, int]
) -> int:
    """The `frame`, or another plane if the sharp planes would leave much of it uncovered."""
    corners = (transforms[:, :2] @ np.transpose([(0, 0, 1), (*shape, 1)])) / np.reshape(
        shape, (2, 1)
    )

    def rims(frames: Array) -> Array:
        """The share of each of these planes that each plane does not cover."""
        own = corners[frames, None]
        overlap = np.minimum(own[..., 1], corners[..., 1]) - np.maximum(
            own[..., 0], corners[..., 0]
        )
        return 1 - (overlap.clip(0) / np.diff(own)[..., 0]).prod(axis=-1)

    if rims(np.array([frame])).max() < _WIDE_RIM:
        return frame
    energies = [block_means(pyramids.build(n)[-1].detail(1) ** 2) for n in range(pyramids.depth)]
    sharpest, weights = np.argmax(energies, axis=0), np.sqrt(np.max(energies, axis=0))
    shares = np.bincount(sharpest.ravel(), weights.ravel() / weights.sum(), pyramids.depth)
    candidates = np.append(frame, np.argsort(shares, kind="stable")[-_BATCH:])
    lost = rims(candidates) @ shares
    return int(candidates[lost.argmin()]) if lost[0] > max(_WIDE_RIM, 2 * lost.min()) else frame
