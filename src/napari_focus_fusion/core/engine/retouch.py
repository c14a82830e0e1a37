"""Keep a fused image in step with an index map that is being edited."""

import threading
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..base import budgets
from ..base.arrays import Array
from ..base.run import Progress, Run
from ..base.window import Window, bounding_box
from ..result import FusionResult
from ..stack.axes import Position
from ..stack.planes import planes_in
from .job import FusionJob


class Update(NamedTuple):
    """Whether an update changed the image, and whether it changed the edited map too."""

    image: bool
    index_map: bool


class _Edit(NamedTuple):
    position: Position
    window: Window
    changed: Array


class Retouch:
    """An editable copy of a result's index map, which the result's image follows in place.

    Write to `index_map` in any way, from any thread, and call `update`. Edits are found by
    comparison, so undoing one is just another edit. A value that names no plane stands for the
    automatic choice, and is replaced with it. Height and confidence stay as measured.

    Parameters
    ----------
    job, result
        A job and its result, in memory.
    """

    def __init__(self, job: FusionJob, result: FusionResult) -> None:
        self._job, self._result = job, result
        # One value more than the planes need, for an eraser.
        self.index_map = result.index_map.astype(np.min_scalar_type(job.layout.depth))
        self._applied = result.index_map.copy()
        self._pending: deque[_Edit] = deque()
        self._lock = threading.RLock()

    @property
    def edited(self) -> bool:
        """Whether the map differs from the automatic one."""
        return not np.array_equal(self.index_map, self._result.index_map)

    def update(
        self, positions: Iterable[Position] | None = None, progress: Progress | None = None
    ) -> Update:
        """Recompute the pixels that edits have touched, at these positions or at all.

        What a failed or cancelled update leaves undone, the next one does.
        """
        with self._lock, Run(progress=progress) as run:
            erased = False
            for position in self._job.layout.positions if positions is None else positions:
                erased |= self._collect(position)
            count = len(self._pending)
            for part in run.split(*[1] * count):
                self._redraw(self._pending[0], part)
                self._pending.popleft()
            return Update(count > 0, erased)

    @contextmanager
    def settled(self) -> Iterator[FusionResult]:
        """The result with every edit so far. Later edits wait until the block ends."""
        with self._lock:
            self.update()
            marks = {"retouched": True} if self.edited else {}
            provenance = self._result.provenance | marks
            yield replace(self._result, index_map=self._applied, provenance=provenance)

    def _collect(self, position: Position) -> bool:
        """Take over a position's edits, and say whether any of them named no plane."""
        layout, erased = self._job.layout, False
        edited, applied, automatic = (
            self._upright(maps, position)
            for maps in (self.index_map, self._applied, self._result.index_map)
        )
        for tile in Window.whole(layout.plane_shape).tiles(budgets.EDIT_TILE):
            if np.array_equal(edited[tile.slices], applied[tile.slices]):
                continue
            wanted = edited[tile.slices].copy()
            if (blank := wanted >= layout.depth).any():
                wanted[blank] = edited[tile.slices][blank] = automatic[tile.slices][blank]
                erased = True
            if (changed := wanted != applied[tile.slices]).any():
                applied[tile.slices] = wanted
                box = bounding_box(changed)
                window = box.shifted(tile.top, tile.left)
                self._pending.append(_Edit(position, window, changed[box.slices]))
        return erased

    def _redraw(self, edit: _Edit, run: Run) -> None:
        job, layout = self._job, self._job.layout
        whole = Window.whole(layout.plane_shape)
        index = self._applied[layout.key(layout.map_axes, edit.position, whole)]
        if job.blend.reach:
            window = edit.window.grown(job.blend.reach, layout.plane_shape)
            pixels = job.compose_window(edit.position, index, window, run, self._result)
            self._result.image[layout.image_key(edit.position, window)] = pixels
            return
        # Each pixel stands alone, so only the planes that were painted need to be read.
        planes = self._upright(self._applied, edit.position)[edit.window.slices]
        for z in planes_in(planes[edit.changed]):
            painted = edit.changed & (planes == z)
            box = bounding_box(painted)
            window = box.shifted(edit.window.top, edit.window.left)
            pixels = job.compose_window(edit.position, np.broadcast_to(z, index.shape), window, run)
            where = layout.arranged(painted[box.slices], layout.image_axes)
            target = self._result.image[layout.image_key(edit.position, window)]
            np.copyto(target, pixels, where=where)

    def _upright(self, maps: Array, position: Position) -> Array:
        """A position's map as a (Y, X) view."""
        layout = self._job.layout
        flat = maps[layout.key(layout.map_axes, position, Window.whole(layout.plane_shape))]
        return flat if layout.axes.index("Y") < layout.axes.index("X") else flat.T
