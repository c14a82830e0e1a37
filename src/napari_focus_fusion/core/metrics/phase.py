"""Q_P: how well phase congruency survives, after Zhao, Laganière and Liu.

The congruency is the early form of Kovesi's that the published scores rest on: four scales and
six orientations of log-Gabor filters, with the noise estimated from the finest scale.
"""

import numpy as np

from ..base.arrays import Array
from ..base.run import Run
from .inputs import Levels
from .tiling import (
    Quality,
    gaussian_taps,
    map_tiles,
    signed_index,
    silent,
    smooth,
    strips,
    transform_in_place,
)

_EPSILON = 1e-4
_WAVELENGTHS = [3 * 2.1**scale for scale in range(4)]
_ORIENTATIONS = [turn * np.pi / 6 for turn in range(6)]
_NOISE_FACTOR = (np.sqrt(np.pi / 2) + 2 * np.sqrt(2 - np.pi / 2)) / 1.7
_SALIENT = 0.1
_WINDOW = gaussian_taps(11, 1.5)


def q_p(levels: Levels, run: Run) -> Quality:
    """The product of three mean local correlations between the sources' features and F's.

    Each pixel takes its best correlation, among the sources and a composite of their most
    congruent pixels. The score is NaN if no source has a salient feature.
    """
    first, rest, last = run.split(1, levels.count, 0.2)
    fused = _features(levels.fused, first)
    composite = np.zeros(fused.shape, np.float32)
    best = silent(run).call(lambda: np.full_like(fused, -np.inf))

    def correlate(features: Array, part: Run) -> None:
        for key, tile in map_tiles(_correlations, [*features, *fused], 5, part):
            np.maximum(best[:, *key], tile, out=best[:, *key])

    for source, part in levels.sources(rest):
        finding, correlating = part.split(4, 1)
        features = _features(source, finding)
        correlate(features, correlating)
        for rows in strips(levels.shape, run):
            stronger = features[0, rows] >= composite[0, rows]
            np.copyto(composite[:, rows], features[:, rows], where=stronger)
        del features
    correlate(composite, last)

    salient = np.count_nonzero(composite[0] > _SALIENT)
    if not salient:
        return Quality(np.nan)
    return Quality(float(np.prod(best.sum(axis=(1, 2), dtype=np.float64) / salient)))


def _correlations(*maps: Array) -> Array:
    """Correlate three features of a source, where it is salient, with those of the fused image."""
    salient = maps[0] > _SALIENT
    outcome = np.empty((3, *salient.shape))
    for feature in range(3):
        x, y = (maps[feature] * salient).astype(np.float64), maps[3 + feature].astype(np.float64)
        mean_x, mean_y, xx, yy, xy = (
            smooth(m, _WINDOW, "zero") for m in (x, y, x * x, y * y, x * y)
        )
        spread = np.sqrt(np.abs((xx - mean_x**2) * (yy - mean_y**2)))
        outcome[feature] = salient * (xy - mean_x * mean_y + _EPSILON) / (spread + _EPSILON)
    return outcome


def _features(image: Array, run: Run) -> Array:
    """The phase congruency and its larger and smaller moment, as ``(3, rows, columns)``."""
    from scipy import fft

    # The filters ignore the mean, and without it a flat image has no rounding noise.
    spectrum = image.astype(np.complex64)
    spectrum -= np.float32(image.mean())
    transform_in_place(fft.fft, spectrum, run)

    responses = np.empty((len(_WAVELENGTHS), *image.shape), np.complex64)
    features = np.zeros((3, *image.shape), np.float32)
    xx, yy, xy = features
    energies, amplitudes = np.zeros((2, *image.shape), np.float32)
    for done, orientation in enumerate(_ORIENTATIONS, 1):
        noise = _respond(spectrum, orientation, responses, run)
        cos, sin = float(np.cos(orientation)), float(np.sin(orientation))
        for rows in strips(image.shape, run):
            energy, amplitude = _energy(responses[:, rows], noise)
            energies[rows] += energy
            amplitudes[rows] += amplitude
            squared = np.divide(energy, amplitude, out=energy, where=amplitude > 0) ** 2
            xx[rows] += squared * (cos * cos / 3)
            yy[rows] += squared * (sin * sin / 3)
            # A quarter of the textbook's term, as in the published code.
            xy[rows] += squared * (sin * cos / 6)
        run.report(done / len(_ORIENTATIONS))

    for rows in strips(image.shape, run):
        trace, gap = xx[rows] + yy[rows], np.hypot(xy[rows], xx[rows] - yy[rows]) + _EPSILON
        congruency = energies[rows] / (amplitudes[rows] + _EPSILON)
        features[:, rows] = congruency, (trace + gap) / 2, (trace - gap) / 2
    return features


def _respond(spectrum: Array, orientation: float, responses: Array, run: Run) -> float:
    """Fill in each scale's complex response, and return the energy that noise alone reaches."""
    from scipy import fft

    summed = np.empty(spectrum.shape, np.float32)
    finest_power = 0.0
    for rows in strips(spectrum.shape, run):
        filters = _log_gabor(spectrum.shape, rows, orientation)
        np.multiply(filters, spectrum[rows], out=responses[:, rows])
        summed[rows] = filters.sum(axis=0)
        finest_power += float(np.sum(filters[0] ** 2, dtype=np.float64))
    for response in responses:
        transform_in_place(fft.ifft, response, run)

    # By Parseval, the power of a filter's real part in space is that of its even part here.
    opposite_rows, opposite_columns = (-np.arange(length) for length in spectrum.shape)
    even_power = 0.0
    for rows in strips(spectrum.shape, run):
        even = (summed[rows] + summed[opposite_rows[rows]][:, opposite_columns]) / 2
        even_power += float(np.sum(even**2, dtype=np.float64))

    def median_power() -> float:
        power = np.square(np.abs(responses[0], out=summed), out=summed)
        return float(np.median(power, overwrite_input=True))

    density = silent(run).call(median_power) / (np.log(2) * finest_power)
    return float(np.sqrt(density * even_power) * _NOISE_FACTOR)


def _frequencies(length: int) -> tuple[Array, Array]:
    """One axis of the filters' grid, and of the low-pass's, which is off by one bin if odd."""
    index, odd = signed_index(length), length % 2
    low_pass = np.roll(index, -odd) / length
    return (index / (length - odd)).astype(np.float32), low_pass.astype(np.float32)


def _log_gabor(shape: tuple[int, ...], rows: slice, orientation: float) -> Array:
    """Some rows of one orientation's filters, as ``(scales, rows, columns)``."""
    down, low_down = (axis[rows, np.newaxis] for axis in _frequencies(shape[0]))
    across, low_across = _frequencies(shape[1])
    squared_radius = across**2 + down**2
    turn = np.abs(np.arctan2(-down, across) - np.float32(orientation))
    turn = np.minimum(turn, 2 * np.pi - turn)
    # The floors keep float32 out of its slow subnormal range, and change nothing else.
    low_pass = 1 / (1 + np.maximum((low_across**2 + low_down**2) / 0.45**2, 0.1) ** 15)
    low_pass[squared_radius == 0] = 0
    angular = turn**2 / (2 * (np.pi / 7.2) ** 2)
    log_radius = np.log(np.maximum(squared_radius, 1e-20)) / 2
    centres = np.log(_WAVELENGTHS, dtype=np.float32)[:, np.newaxis, np.newaxis]
    radial = (log_radius + centres) ** 2 / np.float32(2 * np.log(0.55) ** 2)
    return np.exp(-np.minimum(radial + angular, 30)) * low_pass


def _energy(responses: Array, noise: float) -> tuple[Array, Array]:
    """One orientation's energy above the noise, weighted by its spread over the scales."""
    sizes = np.abs(responses)
    amplitude, total = sizes.sum(axis=0), responses.sum(axis=0)
    aligned = responses * (total.conj() * (1 / (np.abs(total) + _EPSILON)))
    energy = (aligned.real - np.abs(aligned.imag)).sum(axis=0)
    spread = amplitude / (len(responses) * (sizes.max(axis=0) + _EPSILON))
    return np.maximum(energy - noise, 0) / (1 + np.exp(10 * (0.5 - spread))), amplitude
