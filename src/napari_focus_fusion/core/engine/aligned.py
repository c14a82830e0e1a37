"""The planes of a job as the fusion saw them."""

from itertools import product
from typing import Any

import numpy as np

from ..base.arrays import Array
from ..base.run import Run
from ..base.window import Window
from ..stack.axes import rearranged
from ..stack.stack import Stack
from .job import FusionJob


class AlignedStack(Stack):
    """A job's input, aligned and evenly exposed as it is read.

    Outside a plane it is 0, or else the job's `fused` image, which adds no detail to any score.
    It takes whole numbers, and slices that go forwards.
    """

    def __init__(self, job: FusionJob, fused: Array | None = None) -> None:
        self._job, self._fused = job, fused
        self.axes, self.shape = job.layout.axes, job.layout.shape
        self.dtype = job.stack.dtype.newbyteorder("=")
        self.calibration, self.files = job.stack.calibration, job.stack.files

    def __getitem__(self, key: Any) -> Array:
        layout = self._job.layout
        given = dict(zip(self.axes, key if isinstance(key, tuple) else (key,), strict=False))
        chosen = {a: range(layout.size(a))[given.get(a, slice(None))] for a in self.axes + "CS"}
        spans = {a: i if isinstance(i, range) else range(i, i + 1) for a, i in chosen.items()}
        lead = layout.stack_axes + "Z"
        rows, columns, channels, samples = (spans[a] for a in "YXCS")
        block = np.zeros([len(spans[a]) for a in lead + "YXCS"], self.dtype)
        if block.size:
            window = Window(rows[0], columns[0], rows[-1] + 1, columns[-1] + 1)
            slots = block.reshape(-1, *block.shape[-4:])
            places = product(*(spans[a] for a in lead))
            with Run(1) as run:
                for slot, (*at, z) in zip(slots, places, strict=True):
                    every = range(layout.size("C"))
                    pixels, inside = self._job.corrected_plane(tuple(at), every, z, window, run)
                    if inside is not None:
                        pixels = np.where(
                            inside[..., None, None], pixels, self._outside(at, window)
                        )
                    slot[...] = pixels[:: rows.step, :: columns.step, channels][..., samples]
        kept = "".join(a for a in self.axes if isinstance(chosen[a], range))
        return rearranged(block, lead + "YXCS", kept)

    def _outside(self, stack: list[int], window: Window) -> Array | int:
        if self._fused is None:
            return 0
        layout = self._job.layout
        at = dict[str, Any](zip(layout.stack_axes + "YX", (*stack, *window.slices), strict=True))
        part = self._fused[tuple(at.get(a, slice(None)) for a in layout.image_axes)]
        return rearranged(part, [a for a in layout.image_axes if a in "YXCS"], "YXCS")
