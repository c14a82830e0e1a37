"""What a job and its result can tell afterwards: focus curves, codes, and the aligned planes."""

from itertools import product
from typing import Any, NamedTuple

import numpy as np

from ..base.arrays import Array
from ..base.budgets import TILE
from ..base.errors import FusionError
from ..base.run import Progress, Run
from ..base.window import Window
from ..methods.cnnsr.explanation import PatchCode, explain
from ..methods.cnnsr.method import CNNSR
from ..stack.axes import Position, rearranged
from ..stack.stack import Stack
from .job import FusionJob

DOUBTFUL = 0.3
"""The confidence below which a pixel is shown as doubtful."""
_MOST_PLANES = 128


def focus_curve(
    job: FusionJob, position: Position, y: int, x: int, progress: Progress | None = None
) -> Array:
    """The method's measure of focus at one pixel, in every plane."""
    if not (0 <= y < job.layout.size("Y") and 0 <= x < job.layout.size("X")):
        raise FusionError(f"({y}, {x}) lies outside the planes. Pick a pixel of the image.")
    pixel = Window(y, x, y + 1, x + 1)
    with Run(progress=progress) as run:
        preparing, surveying, measuring = run.split(1, 1, 4)
        pipeline, survey = job.pipeline(position, preparing), job.survey(position, surveying)
        planes = range(job.layout.depth)
        maps = measuring.map(lambda z: pipeline.measure(survey, z, pixel, run), planes)
        return np.array([plane["focus"][0, 0] for plane in maps], np.float32)


def patch_codes(
    job: FusionJob, position: Position, y: int, x: int, near: int, progress: Progress | None = None
) -> dict[int, PatchCode]:
    """The patch at a pixel by plane; of a deep stack, those `near` one. Only CNNSR has any."""
    if not isinstance(method := job.settings.method, CNNSR):
        return {}
    with Run(progress=progress) as run:
        preparing, coding = run.split(1, 4)
        pipeline = job.pipeline(position, preparing)
        channels, side, _ = job.survey(position, preparing)
        grey = pipeline.grey(channels)
        numbers = job.prepare(job.layout.stack_of(position), preparing).planes
        kept = sorted(np.argsort(abs(np.array(numbers) - near))[:_MOST_PLANES].tolist())
        codes = coding.map(lambda z: explain(method, grey, side, z, y, x), kept)
        return {numbers[z]: code for z, code in zip(kept, codes, strict=True)}


def side_view(
    job: FusionJob, position: Position, row: int, progress: Progress | None = None
) -> Array:
    """The (Z, X, C, S) pixels of one row, aligned and by height. A height without a plane is 0."""
    layout = job.layout
    stack, line = layout.stack_of(position), Window(row, 0, row + 1, layout.size("X"))
    with Run(progress=progress) as run:

        def read(z: int) -> Array:
            return job.corrected_plane(stack, range(layout.size("C")), z, line, run)[0][0].copy()

        prepared = job.prepare(stack, run)
        rows = np.stack(list(run.map(read, prepared.planes)))
    view = np.zeros((max(layout.depth, prepared.heights[-1] + 1), *rows.shape[1:]), rows.dtype)
    view[list(prepared.heights)] = rows
    return view


class Shares(NamedTuple):
    """The fraction of all pixels that each plane gave, and that it gave with confidence."""

    chosen: Array
    confident: Array


def plane_shares(
    index_map: Array, confidence: Array, depth: int, *, threshold: float = DOUBTFUL
) -> Shares:
    """Count each plane's part in a 2-D index map.

    A large confident share at either end means that the stack stopped short of the specimen.
    """
    chosen, confident = np.zeros((2, depth))
    for tile in Window.whole(index_map.shape).tiles(TILE):
        planes = index_map[tile.slices]
        sure = planes[confidence[tile.slices] >= threshold]
        chosen += np.bincount(planes.ravel(), minlength=depth)[:depth]
        confident += np.bincount(sure, minlength=depth)[:depth]
    return Shares(chosen / index_map.size, confident / index_map.size)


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
