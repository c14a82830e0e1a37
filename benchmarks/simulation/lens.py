"""What a lens does to a point, and to a wave, that is out of focus."""

from dataclasses import dataclass

import numpy as np
from scipy import fft

from napari_focus_fusion.core.base.arrays import Array

Grid = tuple[int, int]

_DIRECTIONS = 24
_GOLDEN_ANGLE = np.pi * (3 - np.sqrt(5))


@dataclass(frozen=True)
class Disc:
    """Geometric optics: a point spreads into a disc of `blur` pixels' radius per plane."""

    blur: float

    def transfer(self, defocus: float, grid: Grid) -> Array:
        """The real FFT of a disc with a soft rim, for a defocus in planes."""
        y, x = (np.minimum(np.arange(size), size - np.arange(size)) for size in grid)
        radius = np.hypot(self.blur * abs(defocus), 0.5)
        disc = np.clip(radius + 0.5 - np.hypot(y[:, None], x), 0, 1)
        return fft.rfft2(disc / disc.sum()).real.astype(np.float32)


@dataclass(frozen=True)
class Objective:
    """Scalar wave optics, with the rings, fringes and reversed contrast that a disc lacks.

    The pupil passes the spatial frequencies k up to NA / λ. At a defocus z it delays them by
    ``z √((n/λ)² − k²) + spherical · (ρ⁴ − ρ²)`` waves, where ρ is k over NA / λ. The term in ρ²
    keeps the best focus at z = 0. Lengths are in micrometres.

    Attributes
    ----------
    aperture, index
        The numerical aperture NA, and the refractive index n of the medium.
    pixel, step
        The size of a pixel in the specimen, and the distance between planes.
    spherical
        Spherical aberration, which makes the two sides of focus differ.
    condenser
        The numerical aperture of the light that shines through the specimen in brightfield.
        None if the specimen glows, or scatters light from above.
    """

    aperture: float
    pixel: float
    step: float
    wavelength: float = 0.55
    index: float = 1.0
    spherical: float = 0.0
    condenser: float | None = None

    @property
    def blur(self) -> float:
        """The radius of the cone of light in pixels, per plane of defocus."""
        return float(np.tan(np.arcsin(self.aperture / self.index))) * self.step / self.pixel

    def transfer(self, defocus: float, grid: Grid) -> Array:
        """The real FFT of the point spread function, for a defocus in planes."""
        pupil, delay = self.pupil(grid)
        spread = np.abs(fft.ifft2(pupil * np.exp(1j * np.float32(defocus) * delay))) ** 2
        return fft.rfft2(spread / spread.sum())

    def pupil(self, grid: Grid, tilt: complex = 0) -> tuple[Array, Array]:
        """The complex pupil in focus, and the phase that each plane of defocus adds to it.

        Both are as seen by a wave that arrives with the direction sines `tilt` (x + iy), and
        relative to the part of that wave which the specimen does not scatter.
        """
        y, x = (fft.fftfreq(size, self.pixel) * self.wavelength for size in grid)
        sines = np.abs(x + 1j * y[:, None] + tilt)
        radii = np.minimum(sines / self.aperture, 1)
        aberration = 2 * np.pi * self.spherical * (radii**4 - radii**2)
        cosines = np.sqrt(self.index**2 - (radii * self.aperture) ** 2)
        delay = 2 * np.pi * self.step / self.wavelength * (cosines - cosines[0, 0])
        pupil = (radii < 1) * np.exp(1j * (aberration - aberration[0, 0]))
        return pupil.astype(np.complex64), delay.astype(np.float32)

    def tilts(self) -> Array:
        """Directions of illumination that fill the condenser evenly, along a spiral."""
        turns = np.arange(_DIRECTIONS)
        radius = min(self.condenser or 0, self.aperture)
        return radius * np.sqrt((turns + 0.5) / _DIRECTIONS) * np.exp(1j * _GOLDEN_ANGLE * turns)
