"""The families of motion, as matrices and as short vectors of parameters."""

import numpy as np

from ...base.arrays import Array

_DOWN_AND_ACROSS = [[[0, 0, 1], [0, 0, 0]], [[0, 0, 0], [0, 0, 1]]]
_ZOOM_AND_TURN = [[[1, 0, 0], [0, 1, 0]], [[0, -1, 0], [1, 0, 0]]]
_STRETCH_AND_SHEAR = [[[1, 0, 0], [0, -1, 0]], [[0, 1, 0], [1, 0, 0]]]

_GENERATORS = np.array(_DOWN_AND_ACROSS + _ZOOM_AND_TURN + _STRETCH_AND_SHEAR, float)

SHIFTS = 2
PARAMETERS = {"translation": SHIFTS, "similarity": 4, "affine": 6}
"""Each model takes the first few of: two shifts, zoom, turn, stretch and shear."""


class Motion:
    """Transforms ``I + Σ pᵢ Eᵢ`` of planes of one shape.

    The generators `Eᵢ` act about the plane's centre, and are scaled so that a parameter of 1
    moves the plane's corners by one pixel. Each family is closed under composition.
    """

    def __init__(self, size: int, shape: tuple[int, int]) -> None:
        self.size = size
        self.shape = shape
        radius = np.hypot(*shape) / 2
        centre = (np.array(shape) - 1) / 2
        centred = np.eye(3)
        centred[:2] = np.column_stack([np.eye(2), -centre]) / radius
        self.generators = _GENERATORS[:size] @ centred
        self._projection = np.linalg.pinv(self.generators.reshape(size, 6))

    def matrix(self, parameters: Array) -> Array:
        """The ``(..., 3, 3)`` transforms for ``(..., size)`` parameters."""
        matrices = np.tile(np.eye(3), (*parameters.shape[:-1], 1, 1))
        matrices[..., :2, :] += np.einsum("...p,pij->...ij", parameters, self.generators)
        return matrices

    def parameters(self, change: Array) -> Array:
        """The `p` of ``Σ pᵢ Eᵢ``, given as the top two rows of a matrix."""
        return change.reshape(*change.shape[:-2], 6) @ self._projection

    def shift_of(self, transform: Array) -> Array:
        """The pure shift that moves the plane's centre as `transform` does."""
        parameters = self.parameters((transform - np.eye(3))[:2])
        parameters[SHIFTS:] = 0
        return self.matrix(parameters)

    def jacobian(self, points: Array) -> Array:
        """How each of ``(n, 2)`` points moves with each parameter, as ``(n, 2, size)``."""
        slopes = self.generators.transpose(2, 1, 0)
        return points[:, :1, None] * slopes[0] + points[:, 1:, None] * slopes[1] + slopes[2]
