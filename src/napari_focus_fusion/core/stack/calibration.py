"""What the pixels of a stack mean in the world."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Calibration:
    """Physical geometry and channel identity, keyed by axis letter.

    An axis that a mapping leaves out is uncalibrated. A result keeps the calibration of
    its source whole, Z included, because heights are converted with it.

    Attributes
    ----------
    scale, translate
        The step between samples, and the position of the first one, in `units`.
    units
        Names that pint understands, such as ``"µm"`` and ``"s"``.
    names
        Longer names of the axes, where the source has them.
    channel_names, channel_colors
        One entry per channel, or none. Colours are ``"#rrggbb"``.
    """

    scale: Mapping[str, float] = field(default_factory=dict)
    units: Mapping[str, str] = field(default_factory=dict)
    translate: Mapping[str, float] = field(default_factory=dict)
    names: Mapping[str, str] = field(default_factory=dict)
    channel_names: tuple[str, ...] = ()
    channel_colors: tuple[str, ...] = ()
