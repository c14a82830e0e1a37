"""Nikon ND2. Each stage position is a series."""

from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from nd2 import ND2File

from ...core.base.arrays import Array
from ...core.base.window import Window
from ...core.stack.calibration import Calibration
from ..units import calibrate, with_z_positions
from .base import UNNAMED, SharedReader, Source, check_size, library_errors, missing_planes


@dataclass(kw_only=True, eq=False)
class Nd2Source(Source):
    """A position. A frame holds all channels of a plane; `planes` has a frame and channel each."""

    reader: SharedReader
    planes: Array

    def _read(self, plane: int, window: Window) -> Array:
        frame, channel = self.planes[plane]
        with library_errors(self.path), self.reader.use() as file:
            pixels = file.read_frame(frame).reshape(-1, *self.plane_shape)[channel][window.slices]
            # NIS-Elements stores blue first, and nd2 passes the samples on as they lie. Only the
            # JPEG 2000 of old files is decoded to RGB.
            if pixels.ndim == 3 and not file.is_legacy:
                pixels = pixels[..., ::-1]
            return pixels.copy()  # the frame is a view of the open file


def open_file(path: Path) -> list[Source]:
    """Describe each position."""
    reader = SharedReader(ND2File, path)
    with ND2File(path) as file:
        sizes = dict(file.sizes)
        rows, columns = sizes.pop("Y", 1), sizes.pop("X", 1)
        plane_shape = (rows, columns, *[sizes.pop("S", 1)] * ("S" in sizes))
        check_size(path, rows, columns, prod(sizes.values()))
        channels = sizes.pop("C", 1)
        frames = np.arange(prod(sizes.values())).reshape(*sizes.values(), 1)
        missing = missing_planes(path, frames.size - file.attributes.sequenceCount, frames.size)
        loops: dict[str, Any] = {loop.type: loop.parameters for loop in file.experiment}
        names = [point.name or "" for point in getattr(loops.get("XYPosLoop"), "points", ())]
        frames = np.moveaxis(frames, [*sizes].index("P"), 0) if "P" in sizes else frames[None]
        # As for the other makers, channels come before Z.
        loop_axes = [axis for axis in sizes if axis != "P"] + ["C"]
        axes = sorted(loop_axes, key="TCZ".find)
        sources: list[Source] = []
        for number, own in enumerate(frames):
            planes = np.stack(np.broadcast_arrays(own, np.arange(channels)), axis=-1)
            planes = planes.transpose(*map(loop_axes.index, axes), -1)
            lead = {a: n for a, n in zip(axes, planes.shape, strict=False) if n > 1}
            sweep = planes[tuple(slice(None) if a == "Z" else 0 for a in axes)][..., 0].ravel()
            sources.append(
                Nd2Source(
                    path=path,
                    name=names[number] if len(names) == len(frames) else "",
                    lead_axes="".join(axis if axis in "TCZ" else UNNAMED for axis in lead),
                    lead_shape=tuple(lead.values()),
                    plane_shape=plane_shape,
                    dtype=file.dtype,
                    piece=(rows, columns) if file.attributes.compressionType else (1, 1),
                    calibration=_calibration(file, loops, sweep.tolist()),
                    warnings=missing,
                    reader=reader,
                    planes=planes.reshape(-1, 2),
                )
            )
    return sources


def _calibration(file: Any, loops: dict[str, Any], sweep: list[int]) -> Calibration:
    """`sweep` holds the frames of one run through Z."""
    channels = file.metadata.channels or []
    volume = channels[0].volume if channels else None
    known = zip("XYZ", volume.axesCalibration, volume.axesCalibrated, strict=True) if volume else ()
    steps: dict[str, tuple[object, object]] = {a: (size, "µm") for a, size, ok in known if ok}
    steps["T"] = (getattr(loops.get("TimeLoop"), "periodMs", 0) / 1000, "s")
    if focus := loops.get("ZStackLoop"):
        steps["Z"] = (focus.stepUm, "µm")
    found = calibrate(
        steps,
        channel_names=tuple(entry.channel.name for entry in channels),
        channel_colors=() if file.is_rgb else tuple(c.channel.color.as_hex() for c in channels),
    )
    if not focus:
        return found
    offsets = np.arange(len(sweep)) * abs(focus.stepUm)
    found = with_z_positions(found, offsets if focus.bottomToTop else offsets[::-1], "µm")
    if file.is_legacy or sweep[-1] >= file.attributes.sequenceCount:
        return found
    stage = [file.frame_metadata(frame).channels[0].position.stagePositionUm.z for frame in sweep]
    return with_z_positions(found, stage, None)
