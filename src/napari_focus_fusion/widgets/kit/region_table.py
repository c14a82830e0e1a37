"""Measured regions as a table and as sentences, with no more digits than they deserve."""

import math

from magicgui.widgets import Table

from ...core.stack.calibration import MICROMETRE
from ...core.topography.measuring import Measurement, Region
from ...core.topography.surface import Topography
from ...io.exports.measurements import named_regions
from .controls import fill_table

_EVEN_WITHIN_STEPS = 2
_ROWS = {
    "Mean": "The mean height.",
    "Spread": "The standard deviation of the heights. It includes noise, and is no roughness.",
    "Area": "As seen from above.",
    "True area": "Along the slopes, smoothed against noise. It needs the pixel size and Z step.",
    "Volume": "Above the base or, without one, above the region's own rim.",
    "Left out": "The share of heights that are doubtful.",
}


def show_regions(table: Table, found: Measurement, surface: Topography) -> None:
    """One column for each region."""
    regions = named_regions(found)
    found_in = {
        field: [getattr(region, field) for _, region in regions] for field in Region._fields
    }
    cells = [
        *([_height(value, surface) for value in found_in[field]] for field in ("mean", "spread")),
        *(_sizes(found_in[field], surface.area_unit, 2) for field in ("area", "true_area")),
        _sizes(found_in["volume"], surface.volume_unit, 3),
        [f"{share:.0%}" for share in found_in["left_out"]],
    ]
    fill_table(table, cells, list(_ROWS.items()), [(name, "") for name, _ in regions])
    table.visible = bool(regions)


def steps_in_words(found: Measurement, surface: Topography) -> str:
    """A line for each step."""
    lines = []
    for name, region in named_regions(found):
        if not math.isnan(region.step):
            digits = _decimals(region.uncertainty)
            step = f"{region.step:+.{digits}f} ± {region.uncertainty:.{digits}f}"
            uneven = " (uneven)" * (region.spread > _EVEN_WITHIN_STEPS * surface.z_step)
            lines.append(f"Step to {name}: {step} {surface.height_unit}{uneven}")
    return "\n".join(lines)


def tilt_in_words(found: Measurement, surface: Topography) -> str:
    """What was levelled, or the tilt that was not."""
    if found.tilt is None:
        return ""
    tilt = f"tilt of {found.tilt.degrees(surface.pixel):.1f}°" if surface.to_scale else "tilt"
    if found.levelled is None:
        return f"Not levelled: any step and volume include the base's {tilt}."
    faces = ", ".join(name for name, region in named_regions(found) if region.levels)
    return f"Levelled on {faces or 'the largest flat part'}: a {tilt} is taken out."


def _height(value: float, surface: Topography) -> str:
    digits = _decimals(surface.z_step / 10)
    return "–" if math.isnan(value) else f"{value:z.{digits}f} {surface.height_unit}"


def _sizes(values: list[float], unit: str, power: int) -> list[str]:
    """Areas or volumes to four digits, all in one unit."""
    if unit[:-1] == MICROMETRE and any(abs(value) >= 1000**power / 10 for value in values):
        values, unit = [value / 1000**power for value in values], f"mm{unit[-1]}"
    rounded = (float(f"{value:.4g}") for value in values)
    return ["–" if math.isnan(value) else f"{value:,.12g} {unit}" for value in rounded]


def _decimals(precision: float) -> int:
    """The decimals that show two digits of a number."""
    return max(1 - math.floor(math.log10(precision)), 0)
