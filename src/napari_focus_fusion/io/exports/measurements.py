"""Measurements and profiles as CSV files, with the units in their headers."""

import math
from collections.abc import Sequence
from pathlib import Path

from ...core.topography.measuring import Measurement, Profile, Region
from ...core.topography.surface import Topography
from ..writing import write_csv


def named_regions(found: Measurement) -> list[tuple[str, Region]]:
    """The base's parts and then the other regions, each with its name."""
    names = region_names(len(found.base), len(found.regions))
    return list(zip(names, [*found.base, *found.regions], strict=True))


def region_names(base: int, regions: int) -> list[str]:
    """Names for so many parts of the base, and then for so many other regions."""
    parts = ["Base"] if base == 1 else [f"Base {number + 1}" for number in range(base)]
    return [*parts, *(f"Region {number + 1}" for number in range(regions))]


def write_regions(
    found: Measurement, surface: Topography, path: Path, *, overwrite: bool = False
) -> None:
    """One line for each region, with what is needed to read it later."""
    height = surface.height_unit
    columns = {
        "step": f"step ({height})",
        "uncertainty": f"step's 95% uncertainty ({height})",
        "mean": f"mean ({height})",
        "spread": f"spread ({height})",
        "area": f"area ({surface.area_unit})",
        "true_area": f"true area ({surface.area_unit})",
        "slope_scale": f"its slopes' smoothing ({surface.length_unit})",
        "volume": f"volume ({surface.volume_unit})",
        "left_out": "share left out",
    }
    conditions = {
        "levelled": "yes" if found.levelled else "no",
        "least confidence": surface.threshold,
        f"Z step ({height})": surface.z_step,
    }
    rows = [
        [name, *(_cell(getattr(region, field)) for field in columns), *conditions.values()]
        for name, region in named_regions(found)
    ]
    write_csv(path, ["region", *columns.values(), *conditions], rows, overwrite=overwrite)


def write_profiles(
    profiles: Sequence[Profile], surface: Topography, path: Path, *, overwrite: bool = False
) -> None:
    """One line for each point. A doubtful height is an empty cell."""
    header = ["line", f"distance ({surface.length_unit})", f"height ({surface.height_unit})"]
    rows = (
        [number, float(distance), _cell(height)]
        for number, profile in enumerate(profiles, 1)
        for distance, height in zip(*profile, strict=True)
    )
    write_csv(path, header, rows, overwrite=overwrite)


def _cell(value: float) -> float | None:
    return None if math.isnan(value) else float(value)
