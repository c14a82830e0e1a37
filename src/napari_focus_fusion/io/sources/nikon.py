"""Nikon ND2. Each stage position is a series."""

import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from nd2 import ND2File

from ...core.base.arrays import Array
from ...core.base.window import Window
from ...core.stack.calibration import Calibration
from ..units import calibrate, stage_at, with_z_positions
from .base import (
    LACKING,
    UNNAMED,
    SharedReader,
    Source,
    all_planes,
    check_size,
    library_errors,
    missing_planes,
)


@dataclass(kw_only=True, eq=False)
class Nd2Source(Source):
    """A position. A frame holds all `channels` of a plane, and planes are numbered through both."""

    reader: SharedReader
    channels: int

    def _read(self, plane: int, window: Window) -> Array:
        frame, channel = divmod(plane, self.channels)
        with library_errors(self.path), self.reader.use() as file:
            pixels = file.read_frame(frame).reshape(-1, *self.plane_shape)[channel][window.slices]
            return pixels.copy()  # the frame is a view of the open file


def open_file(path: Path) -> list[Source]:
    """Describe each position."""
    reader = SharedReader(ND2File, path)
    with ND2File(path) as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Failed to load frame times")
        sizes = {"P": 1, "Y": 1, "X": 1, **file.sizes}
        plane_shape = tuple(sizes.pop(axis) for axis in "YXS" if axis in sizes)
        check_size(path, plane_shape[0], plane_shape[1], prod(sizes.values()))
        channels = sizes.pop("C", 1)
        loops = [axis for axis in file.sizes if axis in sizes]
        planes = all_planes([*(sizes[axis] for axis in loops), channels])
        planes[planes // channels >= file.attributes.sequenceCount] = LACKING
        # As for the other makers, channels come before Z.
        order = sorted([*loops, "C"], key=lambda axis: (axis != "P", "TCZ".find(axis)))
        planes = planes.transpose([[*loops, "C"].index(axis) for axis in order])
        lead = {a: n for a, n in zip(order, planes.shape, strict=True) if n > 1 and a != "P"}
        axes = "".join(axis if axis in "TCZ" else UNNAMED for axis in lead)
        settings: dict[str, Any] = {loop.type: loop.parameters for loop in file.experiment}
        points = getattr(settings.get("XYPosLoop"), "points", ())
        found = _calibration(file, settings)
        events = {} if file.is_legacy else file.events(orient="list")
        sources: list[Source] = []
        for number, stored in enumerate(planes.reshape(sizes["P"], *lead.values())):
            point = points[number] if len(points) == sizes["P"] else None
            sweep = np.ravel(stored[*(slice(None) if axis == "Z" else 0 for axis in axes)])
            sources.append(
                Nd2Source(
                    path=path,
                    name=(point and point.name) or "",
                    lead_axes=axes,
                    lead_shape=tuple(lead.values()),
                    plane_shape=plane_shape,
                    dtype=file.dtype,
                    piece=(plane_shape[0], plane_shape[1])
                    if file.attributes.compressionType
                    else (1, 1),
                    stored=np.asarray(stored),
                    calibration=_placed(found, file, settings, point, events, sweep // channels),
                    warnings=missing_planes(path, axes, np.asarray(stored == LACKING)),
                    reader=reader,
                    channels=channels,
                )
            )
    return sources


def _calibration(file: Any, settings: dict[str, Any]) -> Calibration:
    channels = file.metadata.channels or []
    volume = channels[0].volume if channels else None
    known = zip("XYZ", volume.axesCalibration, volume.axesCalibrated, strict=True) if volume else ()
    steps: dict[str, tuple[object, object]] = {a: (size, "µm") for a, size, ok in known if ok}
    steps["T"] = (getattr(settings.get("TimeLoop"), "periodMs", 0) / 1000, "s")
    if focus := settings.get("ZStackLoop"):
        steps["Z"] = (focus.stepUm, "µm")
    return calibrate(
        steps,
        channel_names=tuple(entry.channel.name for entry in channels),
        channel_colors=() if file.is_rgb else tuple(c.channel.color.as_hex() for c in channels),
    )


def _placed(
    found: Calibration, file: Any, settings: dict[str, Any], point: Any, events: Any, sweep: Array
) -> Calibration:
    """Add where the stage stood during `sweep`, the frames of one run through Z.

    The planned positions count where the log of `events` does not have the true ones.
    """

    def logged(axis: str) -> list[float | None]:
        column = events.get(f"{axis} Coord [µm]", ())
        return [column[frame] if 0 <= frame < len(column) else None for frame in sweep]

    focus = settings.get("ZStackLoop")
    step, home = (abs(focus.stepUm), focus.homeIndex or 0) if focus else (0.0, 0)
    x, y, z = None, None, 0.0
    if not file.is_legacy:
        with suppress(IndexError):  # nd2 needs the frames' times for this, which some files lack
            x, y, z = file.frame_metadata(0).channels[0].position.stagePositionUm
            z += home * focus.stepUm if focus else 0.0  # nd2 has taken that from the stage's Z
    if point is not None:
        x, y, own = point.stagePositionUm
        z = own if settings["XYPosLoop"].isSettingZ else z
    stage = stage_at(y, x) if point else stage_at(logged("Y")[0], logged("X")[0]) or stage_at(y, x)
    found = replace(found, stage_positions=stage)
    if not focus:
        return found
    offsets = (np.arange(len(sweep)) - home) * (step if focus.bottomToTop else -step)
    return with_z_positions(with_z_positions(found, z + offsets, "µm"), logged("Z"), "µm")
