"""The order of the pipeline's steps, for a run at once and for a dask graph alike."""

import math
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from ..base import budgets
from ..base.window import Window
from .job import FusionJob
from .pipeline import Pipeline


class Do(Protocol):
    """Takes a step on a prepared `Pipeline`: now, or by adding a task to a graph.

    What it returns may be a placeholder, and is only good for handing to later steps, alone or
    in a list. `cost` is the step's share of the progress bar.
    """

    def __call__(self, step: Callable[..., Any], *inputs: Any, cost: float = 0) -> Any:
        """Take one step."""


def take_steps(job: FusionJob, do: Do) -> Iterator[tuple[Window | None, Any]]:
    """Fuse one position. Yield each tile with its arrays by name, then None with the warnings.

    `survey` and `solve` see the whole plane. They come between the tiles' steps so that no pixel
    depends on how the plane was cut. Meanwhile the decisions wait: in memory, or in a lazy
    run over large planes on disk. Those of the largest planes are made again instead.
    """
    tiles, pixels = job.tiles, job.lazy * math.prod(job.layout.plane_shape)
    survey = do(Pipeline.survey, cost=1 if job.settings.method.compares_all_planes else 20)
    scans, tables = {}, []
    for tile in tiles:
        scan = do(Pipeline.scan, survey, tile, cost=10 / len(tiles))
        tables.append(do(Pipeline.tabulate, survey, scan, tile))
        if job.settings.strategy.refines_scan and pixels <= budgets.SPILLED_PIXELS:
            scans[tile] = scan if pixels <= budgets.DECIDED_PIXELS else do(Pipeline.spill, scan)
    solution = do(Pipeline.solve, survey, tiles, tables, cost=1)
    for tile in tiles:
        cost = job.blend.cost / len(tiles)
        yield tile, do(Pipeline.finish, survey, scans.pop(tile, None), solution, tile, cost=cost)
    yield None, do(Pipeline.warnings, solution)
