"""Focus under a taught dictionary: it counts as far as the wanted atoms explain a patch."""

import numpy as np

from ...base.arrays import Array
from ...base.window import PATCH, Window
from ...filters import block_means, interpolate_blocks
from ...sparse.dictionary import Dictionary
from ...sparse.recognition import log_odds
from ...stack.planes import BinnedPlanes, Planes
from .evidence import Measurement

# In units of the noise. Where no plane has more wanted focus than this, none stands out.
_FLOOR = 1e-3
# The share is 1 above these log-odds and a half at 0, and falls like a Gaussian of this width.
# A logistic function falls so soon that it pushes the peak of focus away from the other layer.
_SURE, _KNEE = 4, 5
# Shares below e⁻⁴⁰ would make later products subnormal, and slow.
_MOST_DOUBT = 40


def wanted_share(planes: Planes, z: int, window: Window, dictionary: Dictionary) -> Array:
    """From 0 to 1, how far each of ``window.patches`` shows the wanted texture in plane `z`."""
    # The atoms know the texture at the size at which they saw it, whatever focus is binned by.
    source, side = (planes.source, planes.side) if isinstance(planes, BinnedPlanes) else (planes, 1)
    pixels = Window(*(PATCH * side * edge for edge in window.patches)).grown(0, source.shape)
    odds = block_means(log_odds(source, z, pixels, dictionary.scales()), side)
    doubt = np.square(np.maximum(_SURE - odds, 0) / _KNEE)
    return np.exp(-np.minimum(doubt, _MOST_DOUBT), dtype=np.float64).astype(np.float32)


def taught(
    plain: Measurement, planes: Planes, z: int, window: Window, dictionary: Dictionary, noise: float
) -> Measurement:
    """Keep the wanted share of each measure of a window."""
    around = window.grown(PATCH, planes.shape, snap=PATCH)
    inner = window.shifted(-around.top, -around.left)
    shares = wanted_share(planes, z, around, dictionary)
    focus = plain.focus * interpolate_blocks(shares, inner) + np.float32(_FLOOR * noise)
    np.copyto(focus, plain.focus, where=plain.focus < 0)
    share = shares[inner.patches.slices]
    return plain._replace(
        focus=focus,
        activity=plain.activity * np.sqrt(share),
        excess=plain.excess * share,
        pooled=[energy * share for energy in plain.pooled],
    )
