"""Images of a sheet that is not flat: it is cut into thin slabs, and each is defocused alone."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
from scipy import fft

from napari_focus_fusion.core.base.arrays import Array

from .lens import Disc, Objective

_SLAB = 0.5


class _Canvas:
    """A periodic grid with room for `reach` pixels of blur around a picture."""

    def __init__(self, shape: tuple[int, ...], reach: float) -> None:
        margin = int(reach) + 2
        self.grid = tuple(fft.next_fast_len(n + 2 * margin, True) for n in shape)
        self.padding = [
            (margin, full - n - margin) for n, full in zip(shape, self.grid, strict=True)
        ]
        self.picture = tuple(slice(margin, margin + n) for n in shape)

    def pad(self, layers: Array) -> Array:
        return np.pad(layers, [*self.padding, (0, 0)], "symmetric")


def spread(layers: Array, heights: Array, depth: int, lens: Disc | Objective) -> Array:
    """(Z, Y, X, K): incoherent (Y, X, K) layers, the last of them their cover, in every plane."""
    present = heights[layers[..., -1] > 0]
    if not present.size:
        return np.zeros((depth, *layers.shape))
    canvas = _Canvas(heights.shape, lens.blur * max(present.max(), depth - present.min()))
    rows, columns = canvas.grid

    @cache
    def transfer(defocus: float) -> Array:
        return lens.transfer(defocus, (rows, columns))[..., None]

    spectra = np.zeros((depth, rows, columns // 2 + 1, layers.shape[2]), np.complex64)
    for level, slab in _slabs(layers, heights, present):
        spectrum = fft.rfft2(canvas.pad(slab.astype(np.float32)), axes=(0, 1))
        for z in range(depth):
            spectra[z] += spectrum * transfer(round(z - level, 2))
    return fft.irfft2(spectra, canvas.grid, axes=(1, 2))[:, *canvas.picture]


def shine_through(sheets: Sequence[tuple[Array, Array]], depth: int, lens: Objective) -> Array:
    """(Z, Y, X, K): brightfield images of sheets, each a complex transmission and its heights.

    For one direction of illumination, the wave is the light that passes plus what each slab
    scatters, once. Different directions do not interfere, so their intensities add.
    """
    canvas = _Canvas(sheets[0][1].shape, lens.blur * depth)
    rows, columns = canvas.grid
    slabs = [
        (np.float32(level), fft.fft2(canvas.pad(slab.astype(np.complex64)), axes=(0, 1)))
        for transmission, heights in sheets
        for level, slab in _slabs(transmission - 1, heights, heights)
    ]
    planes, tilts = np.zeros((depth, *sheets[0][0].shape)), lens.tilts()
    for tilt in tilts:
        pupil, delay = (part[..., None] for part in lens.pupil((rows, columns), tilt))
        scattered = pupil * sum(spectrum * np.exp(-1j * level * delay) for level, spectrum in slabs)
        onward = np.exp(1j * delay)
        for plane in planes:
            plane += np.abs(1 + fft.ifft2(scattered, axes=(0, 1))[canvas.picture]) ** 2
            scattered *= onward
    return planes / len(tilts)


def _slabs(layers: Array, heights: Array, present: Array) -> Iterator[tuple[float, Array]]:
    """Levels that span the heights `present`, each with its share of the layers."""
    for level in np.arange(present.min(), present.max() + _SLAB, _SLAB):
        yield level, layers * np.maximum(1 - np.abs(heights - level) / _SLAB, 0)[..., None]
