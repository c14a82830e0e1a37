"""A fused image in the colours of a screen, as it is or tinted by height."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..base.arrays import Array
from ..base.budgets import CHUNK
from ..base.window import Window
from .surface import Topography

CHANNEL_COLOURS = ("#00ff00", "#ff00ff", "#00ffff", "#ffff00", "#ff0000", "#0000ff")

_LIGHT_GAMMA = 0.7  # so that the colour of a dark surface can still be read
_SAMPLES_PER_SIDE = 1024


class Look(NamedTuple):
    """How a channel is shown.

    Attributes
    ----------
    limits
        The values that become the first and the last colour.
    table
        (N, 3) colours from 0 to 1. A channel that has colours of its own ignores it.
    """

    limits: tuple[float, float]
    table: Array
    gamma: float = 1.0


def usual_looks(pixels: Array, colours: Sequence[str] = ()) -> list[Look]:
    """Looks for (Y, X, C, S) pixels: 8 bits as they are, and anything else over its own range.

    `colours` are the channels' own, as ``"#rrggbb"``. One channel alone is grey.
    """
    count, looks = pixels.shape[2], []
    colours = ("#ffffff",) if count == 1 else colours or CHANNEL_COLOURS
    for channel in range(count):
        values = pixels[:, :, channel, :3]
        low, high = 0.0, 255.0
        if pixels.dtype != np.uint8 and (values := values[np.isfinite(values)]).size:
            low, high = float(values.min()), float(values.max())
        full = np.array(list(bytes.fromhex(colours[channel % len(colours)][1:]))) / 255
        looks.append(Look((low, high if high > low else low + 1), np.linspace(0, full, 256)))
    return looks


def displayed(pixels: Array, looks: Sequence[Look | None]) -> Array:
    """The (Y, X, 3) uint8 sum of the channels of (Y, X, C, S) pixels. None hides a channel."""
    picture = np.empty((*pixels.shape[:2], 3), np.uint8)
    for tile in Window.whole(pixels.shape).tiles(CHUNK):
        total = np.zeros((*tile.shape, 3), np.float32)
        for channel, look in enumerate(looks):
            if look is None:
                continue
            low, high = look.limits
            level = np.nan_to_num((pixels[*tile.slices, channel] - np.float64(low)) / (high - low))
            level = level.clip(0, 1) ** look.gamma
            total += (
                level[..., :3] if level.shape[-1] >= 3 else _looked_up(look.table, level[..., 0])
            )
        picture[tile.slices] = np.rint(255 * total.clip(0, 1))
    return picture


def height_range(surface: Topography) -> tuple[float, float]:
    """The range of the trusted heights, but for a few outliers, and at least one Z step wide."""
    key = _sampled(surface.shape)
    heights, trusted = surface.heights(key), surface.trusted(key)
    low, high = np.percentile(heights[trusted] if trusted.any() else heights, [0.5, 99.5])
    margin = max(surface.z_step - (high - low), 0) / 2
    return float(low - margin), float(high + margin)


def tinted(picture: Array, surface: Topography, look: Look) -> Array:
    """A (Y, X, 3) picture with its own brightness and the colour of each height.

    Where the height is doubtful it is grey.
    """
    white = max(float(np.percentile(picture[_sampled(surface.shape)].max(axis=2), 99.5)), 1)
    low, high = look.limits
    out = np.empty_like(picture)
    for tile in Window.whole(surface.shape).tiles(CHUNK):
        light = np.minimum(picture[tile.slices].max(axis=2, keepdims=True) / white, 1)
        hue = _looked_up(look.table, (surface.heights(tile.slices) - low) / (high - low))
        hue[~surface.trusted(tile.slices)] = 0.7
        out[tile.slices] = np.rint(255 * hue * light**_LIGHT_GAMMA)
    return out


def _looked_up(table: Array, level: Array) -> Array:
    return table[np.rint(level.clip(0, 1) * (len(table) - 1)).astype(np.intp)]


def _sampled(shape: tuple[int, ...]) -> tuple[slice, ...]:
    return tuple(slice(None, None, -(-side // _SAMPLES_PER_SIDE)) for side in shape)
