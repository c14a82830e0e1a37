"""Tile scans whose layout, shading and heights are known: one stack, cut up."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from napari_focus_fusion.core.stack.calibration import Calibration

PIXEL, Z_STEP = 0.5, 2.0


@dataclass
class Scan:
    """Tiles that `fuse` takes as they are, with their true corners and first planes."""

    pixels: np.ndarray
    axes: str
    calibration: Calibration
    corners: np.ndarray
    starts: np.ndarray

    shape = property(lambda self: self.pixels.shape)
    dtype = property(lambda self: self.pixels.dtype)

    def __getitem__(self, key):
        return self.pixels[key]

    def misplacement(self, mosaic) -> np.ndarray:
        """How far each tile of a mosaic lies from its true place, in pixels."""
        errors = np.array(mosaic.provenance["mosaic"]["positions"]) - self.corners
        return np.hypot(*(errors - np.median(errors, axis=0)).T)

    def part_of(self, whole: np.ndarray, mosaic) -> np.ndarray:
        """What a mosaic shows of a (Y, X, ...) picture of the uncut stack."""
        top, left = np.rint(self.corners.min(axis=0)).astype(int)
        rows, columns = mosaic.height.shape
        return whole[top : top + rows, left : left + columns]

    def covered(self, mosaic) -> np.ndarray:
        """Where a mosaic has tiles."""
        covered = np.zeros(mosaic.height.shape, bool)
        for top, left in np.rint(mosaic.provenance["mosaic"]["positions"]).astype(int):
            covered[top : top + self.shape[2], left : left + self.shape[3]] = True
        return covered


def vignetting(shape: tuple[int, int], loss: float) -> np.ndarray:
    """Light that falls from 1, a little off the middle, to ``1 - loss`` in the far corner."""
    y, x = np.indices(shape, np.float32)
    squares = (y - 0.45 * shape[0]) ** 2 + (x - 0.56 * shape[1]) ** 2
    return 1 - loss * squares / squares.max()


def cut_into_tiles(
    stack: np.ndarray,
    columns: int,
    rows: int,
    *,
    overlap: float = 0.15,
    shading: float = 0.25,
    dark: float = 0,
    stage_error: float = 8,
    rotation: float = 0,
    whole_pixels: bool = True,
    snake: bool = False,
    spare_planes: int = 0,
    z_error: float = 0,
    noise: float = 0,
    seed: int = 0,
) -> Scan:
    """Record a (Z, Y, X[, S]) stack as a grid of tiles.

    The stage errs by up to `stage_error` pixels along each axis, and by up to `z_error` planes in
    Z. Its axes are turned by `rotation` degrees against the camera's. Each tile lacks
    `spare_planes` of the stack, some at one end and the rest at the other.
    """
    rng = np.random.default_rng(seed)
    counts, size = np.array([rows, columns]), np.array(stack.shape[1:3])
    sine, cosine = np.sin(np.radians(rotation)), np.cos(np.radians(rotation))
    room = size - 2 * np.ceil(stage_error) - abs(sine) * size[::-1] - 2
    shape = (room / (counts - overlap * (counts - 1))).astype(int)
    grid = np.array(list(np.ndindex(rows, columns)))
    if snake:
        grid[:, 1] = np.where(grid[:, 0] % 2, columns - 1 - grid[:, 1], grid[:, 1])
    stage = (grid - (counts - 1) / 2) * shape * (1 - overlap)
    corners = stage @ [[cosine, sine], [-sine, cosine]] + (size - shape) / 2
    corners += rng.uniform(-stage_error, stage_error, corners.shape)
    corners = np.rint(corners) if whole_pixels else corners
    starts, depth = rng.integers(0, spare_planes + 1, len(grid)), len(stack) - spare_planes
    light = vignetting(tuple(shape), shading).reshape(*shape, *[1] * (stack.ndim - 3))

    tiles = np.empty((len(grid), depth, *shape, *stack.shape[3:]), stack.dtype)
    for tile, corner, start in zip(tiles, corners, starts, strict=True):
        (top, left), fraction = corner.astype(int), corner % 1
        planes = stack[start : start + depth, top : top + shape[0], left : left + shape[1]]
        planes = planes.astype(np.float32)
        if not whole_pixels:
            shift = (0, *-fraction, 0)[: stack.ndim]
            planes = ndimage.shift(planes, shift, mode="nearest")
        planes = dark + (planes - dark) * light
        if noise:
            planes += rng.normal(0, noise, planes.shape)
        if stack.dtype.kind in "iu":
            planes = np.rint(planes).clip(0, np.iinfo(stack.dtype).max)
        tile[...] = planes

    recorded = starts + rng.uniform(-z_error, z_error, len(grid))
    calibration = Calibration(
        scale={"Z": Z_STEP, "Y": PIXEL, "X": PIXEL},
        units=dict.fromkeys("ZYX", "µm"),
        position_names=tuple(f"tile {number + 1}" for number in range(len(grid))),
        stage_positions=tuple(map(tuple, (1000 + PIXEL * stage).tolist())),
        z_by_position=tuple(map(tuple, (Z_STEP * (recorded[:, None] + range(depth))).tolist())),
    )
    return Scan(tiles, "PZYXS"[: tiles.ndim], calibration, corners, starts)


def slope(shape: tuple[int, int], depth: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """A uint16 stack of a textured slope that rises to the right, and its height in planes."""
    rng = np.random.default_rng(seed)
    sharp = ndimage.gaussian_filter(rng.normal(2000, 1200, shape).astype(np.float32), 1)
    blurred = ndimage.gaussian_filter(sharp, 3)
    height = np.broadcast_to(np.linspace(0.35, 0.65, shape[1], dtype="f4") * (depth - 1), shape)
    planes = (blurred + np.exp(-((height - z) ** 2) / 2) * (sharp - blurred) for z in range(depth))
    return np.array([rng.normal(plane, 5).astype(np.uint16) for plane in planes]), height
