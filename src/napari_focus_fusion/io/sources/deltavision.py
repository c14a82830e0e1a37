"""DeltaVision's DV and R3D files."""

from dataclasses import dataclass
from math import prod
from pathlib import Path

import numpy as np
from mrc import DVFile

from ...core.base.arrays import Array
from ...core.base.window import Window
from ..units import calibrate, stage_at, with_z_positions
from .base import LACKING, Source, all_planes, check_size, in_zero_tail, missing_planes


@dataclass(kw_only=True, eq=False)
class DvSource(Source):
    """Uncompressed planes, of which mrc maps the file for as long as one is read."""

    def _read(self, plane: int, window: Window) -> Array:
        with DVFile(self.path) as file:
            pixels = file.data.reshape(-1, *self.plane_shape)[plane][window.slices]
            return np.array(pixels, self.dtype)


def open_file(path: Path) -> list[Source]:
    """Describe the one series, with the stage positions of its extended header if it has one."""
    with DVFile(path) as file:
        *lead, rows, columns = file.shape
        check_size(path, rows, columns, prod(lead))
        planes = all_planes(lead).transpose([file.axes.index(axis) for axis in "TCZ"])
        notes = [file.ext_hdr.frame(plane) for plane in planes[0, 0]] if file.ext_hdr else []
        waves = [getattr(file.hdr, f"wave{c + 1}", 0) for c in range(file.sizes["C"])]
        found = calibrate(
            {axis: (getattr(file.voxel_size, axis.lower()), "µm") for axis in "ZYX"},
            file.sizes["Z"],
            channel_names=tuple(map(str, waves)) if all(waves) else (),
            stage_positions=stage_at(notes[0].stageYCoord, notes[0].stageXCoord) if notes else (),
        )
        axes, size = (
            "".join(a for a in "TCZ" if file.sizes[a] > 1),
            file.dtype.itemsize * rows * columns,
        )
        ends = file.data.offset + size * (planes.squeeze() + 1)
        lacking = in_zero_tail(path, ends, size, file.sizes["C"])
        source = DvSource(
            path=path,
            lead_axes=axes,
            lead_shape=planes.squeeze().shape,
            plane_shape=(rows, columns),
            dtype=file.dtype.newbyteorder("="),
            piece=(1, 1),
            stored=np.where(lacking, LACKING, planes.squeeze()),
            warnings=missing_planes(path, axes, lacking),
            calibration=with_z_positions(found, [note.stageZCoord for note in notes], None),
        )
    return [source]
