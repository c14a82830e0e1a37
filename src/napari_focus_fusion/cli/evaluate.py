"""`focus-fusion evaluate`."""

import json
import math
import sys
from pathlib import Path
from typing import Any

import click
import numpy as np

from ..core.base.errors import gathered_warnings
from ..core.base.options import declared
from ..core.base.run import Run
from ..core.stack.axes import rearranged
from ..core.stack.stack import Stack
from ..io.opening import Opening
from ..io.reading import read_stack
from ..io.settings import load_settings
from ..io.stack import FileStack
from . import options
from .messages import working
from .options import file_flag, flag


@click.command(
    params=[
        click.Argument(["sources"], nargs=-1, required=True, metavar="SOURCE..."),
        file_flag("--fused", required=True, help="The fused image."),
        file_flag("--reference", help="The true all-in-focus image, if it is known."),
        flag(
            "--metric",
            "metrics",
            multiple=True,
            metavar="NAMES",
            help="Such as q_g,ssim.  [default: all that apply]",
        ),
        flag("--json", "as_json", is_flag=True, help="Print the scores as JSON."),
        *options.flags_of(Opening, only=declared(Opening).keys() - {"pixel_size", "z_step"}),
        options.WORKERS,
    ]
)
def evaluate(
    *,
    sources: tuple[str, ...],
    fused: Path,
    reference: Path | None,
    metrics: tuple[str, ...],
    as_json: bool,
    workers: int | None,
    **typed: Any,
) -> None:
    """Score a fused image against its sources and a reference.

    SOURCE is the stack or the planes that were fused. They are aligned and evened out as the
    fused image's record says.
    """
    from ..core import metrics as scoring
    from ..core.metrics import verdicts

    stack = read_stack(list(sources), **options.given(Opening, typed))
    image = _like_a_plane(read_stack(fused), stack)
    truth = None if reference is None else _like_a_plane(read_stack(reference), stack)
    names = ",".join(metrics).replace(",", " ").split() if metrics else None
    with working("Scoring") as progress:
        planes = _as_fused(stack, fused, image, workers)
        scores = scoring.evaluate(planes, image, truth, names, workers=workers, progress=progress)
    if as_json:  # JSON has no NaN and no infinity
        print(json.dumps({k: v if math.isfinite(v) else None for k, v in scores.items()}, indent=2))
        return
    for name in names or verdicts.in_reading_order(list(scores)):
        metric = scoring.METRICS[name]
        better = f"{'higher' if metric.higher_is_better else 'lower'} is better"
        against = f"{metric.title}, against {verdicts.compared_with(name)}"
        print(f"{name:<15}{scores[name]:>12.6g}  {better:<18}{against}")
    if verdict := verdicts.verdict(scores):
        # Standard output keeps to one line for each score, for the programs that read it.
        print(f"Verdict on {fused}: {verdict}.", file=sys.stderr)


def _as_fused(stack: FileStack, fused: Path, image: Any, workers: int | None) -> Stack:
    """The planes as the fusion that wrote `fused` saw them."""
    from ..core.engine.aligned import AlignedStack
    from ..core.engine.job import FusionJob

    record = read_stack(fused).sources[0].record
    made = (record and record.provenance) or {}
    if made.get("align", "none") == "none" and not made.get("match_exposure"):
        return stack
    with gathered_warnings():  # That another release would fuse otherwise does not matter here.
        job = FusionJob(stack, None, load_settings(fused))
    with Run(workers) as run:
        job.crop(run)
    return AlignedStack(job, np.asarray(image))


def _like_a_plane(image: FileStack, stack: FileStack) -> Any:
    """An image with its axes in the stack's order, which formats do not keep."""
    wanted = {a: n for a, n in zip(stack.axes, stack.shape, strict=True) if a != "Z"}
    found = dict(zip(image.axes, image.shape, strict=True))
    fits = all(found.get(axis, 1) == wanted.get(axis, 1) for axis in found | wanted)
    if fits and list(found) != list(wanted):
        return rearranged(np.asarray(image), image.axes, "".join(wanted))
    return image
