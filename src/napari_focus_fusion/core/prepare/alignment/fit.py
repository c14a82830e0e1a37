"""One motion for a whole plane, from the shifts of its cells."""

from typing import NamedTuple

import numpy as np

from ...base.arrays import Array
from .cells import CHANCE, Cells, trust
from .motion import Motion

REGIONS = 6
"""The plane is cut into this many regions each way, whose disagreement measures the error."""

_REWEIGHTINGS = 3
_FAINT = 0.1
"""A cell with this share of the contrast of the strong ones counts half."""

_SMALL_RADIUS = 40
_SMALL_SHARE = 0.23
"""Of the diagonal. Detail that fills the plane lies at 0.29 of it from its centre."""

_PLAIN = 0.6


class Link(NamedTuple):
    """What two planes say about their relative position."""

    transform: Array
    """Takes a point of the first plane to the same point of the second."""
    information: Array
    """The inverse covariance of the motion's parameters."""
    influence: Array
    """``(parameters, REGIONS²)``: what the parameters would lose without each region."""
    defocus_motion: Array
    """The parameters that uneven defocus would account for."""
    support: float = 0.0
    """About how many cells are alike."""
    solitary: bool = False
    """Whether they show a few spots, or one small or plain object that swells as if magnified."""
    shift_only: "Link | None" = None
    """Where more than shifts is in doubt, the link found again with shifts alone."""


class MotionFit:
    """The parameters, `update`, that fit the cells' shifts best under a Cauchy loss.

    `step` is the size of the cells' pixels. At least one cell must be alike beyond `CHANCE`.
    """

    def __init__(self, cells: Cells, step: int, motion: Motion) -> None:
        used = cells.likeness > CHANCE
        self._cells = cells = Cells(*(field[used] for field in cells))
        self._shape = motion.shape
        self._points = cells.centres * step
        self._jacobian = motion.jacobian(self._points) / step
        self._informed = cells.information @ self._jacobian
        # Holds still whatever the cells say nothing about, such as the turn of a single bead.
        self._prior = np.eye(motion.size) / step**2

        # The empty background is often alike too, but only in the marks of the camera.
        votes = trust(cells.likeness)
        strong = _weighted_quantile(cells.contrast, votes, 0.9)
        votes *= cells.contrast / (cells.contrast + _FAINT * strong)

        self._weights = votes
        for _ in range(_REWEIGHTINGS):
            residuals = self._residuals(self._project(cells.shifts))
            misfit = np.einsum("ni,nij,nj->n", residuals, cells.information, residuals)
            self._spread = max(_weighted_quantile(misfit, votes, 0.5), 0.5)
            self._weights = votes / (1 + misfit / (3 * self._spread))
        self.update = self._project(cells.shifts)

    def link(self, transform: Array, support: float) -> Link:
        """The link that ends at `transform`, if this was its last step."""
        row, column = (self._points * REGIONS // self._shape).astype(np.intp).T
        members = (row * REGIONS + column == np.arange(REGIONS**2)[:, None]) * self._weights
        normals = (self._jacobian.transpose(0, 2, 1) @ self._informed).reshape(len(row), -1)
        regional = (members @ normals).reshape(-1, *self._prior.shape)
        normal = regional.sum(axis=0) + self._prior
        scores = members @ np.einsum("nip,ni->np", self._informed, self._residuals(self.update))
        return Link(
            transform,
            information=normal / self._spread,
            influence=np.linalg.solve(normal - regional, scores[..., None])[..., 0].T,
            defocus_motion=self._project(self._cells.defocus_motions),
            support=support,
            solitary=self._solitary(),
        )

    def _project(self, shifts: Array) -> Array:
        """The parameters for these shifts, by weighted least squares."""
        weighted = (self._weights[:, None, None] * self._informed).reshape(shifts.size, -1)
        normal = weighted.T @ self._jacobian.reshape(weighted.shape) + self._prior
        return np.linalg.solve(normal, shifts.ravel() @ weighted)

    def _residuals(self, parameters: Array) -> Array:
        fitted = self._jacobian.reshape(-1, len(parameters)) @ parameters
        return self._cells.shifts - fitted.reshape(-1, 2)

    def _solitary(self) -> bool:
        """Whether the detail is scant, lies close together, or is mostly one outline."""
        if self._weights.sum() ** 2 / (self._weights**2).sum() < 2 * len(self.update):
            return True
        shares = self._weights * np.trace(self._cells.information, axis1=1, axis2=2)
        shares /= shares.sum()
        outward = self._points - shares @ self._points
        radius = np.sqrt(shares @ (outward**2).sum(axis=1))
        if radius < min(_SMALL_RADIUS, _SMALL_SHARE * np.hypot(*self._shape)):
            return True
        return bool(abs(shares @ (outward * self._cells.uphill).sum(axis=1)) > _PLAIN * radius)


def _weighted_quantile(values: Array, weights: Array, share: float) -> float:
    order = np.argsort(values)
    reached = np.cumsum(weights[order])
    return float(values[order[np.searchsorted(reached, share * reached[-1])]])
