"""`focus-fusion evaluate`."""

import json
import math
import sys
from pathlib import Path
from typing import Any

import click
import numpy as np

from ..core.base.options import declared
from ..core.stack.axes import rearranged
from ..io.opening import Opening
from ..io.reading import read_stack
from ..io.record import warn_if_aligned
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

    SOURCE is the stack or the planes that were fused.
    """
    from ..core import metrics as scoring
    from ..core.metrics import verdicts

    stack = read_stack(list(sources), **options.given(Opening, typed))
    result = read_stack(fused)
    record = result.sources[0].record
    aligned = record and warn_if_aligned(fused, record.provenance)
    image = _like_a_plane(result, stack)
    truth = None if reference is None else _like_a_plane(read_stack(reference), stack)
    names = ",".join(metrics).replace(",", " ").split() if metrics else None
    with working("Scoring") as progress:
        scores = scoring.evaluate(stack, image, truth, names, workers=workers, progress=progress)
    if as_json:  # JSON has no NaN and no infinity
        print(json.dumps({k: v if math.isfinite(v) else None for k, v in scores.items()}, indent=2))
        return
    for name in names or verdicts.in_reading_order(list(scores)):
        metric = scoring.METRICS[name]
        better = f"{'higher' if metric.higher_is_better else 'lower'} is better"
        against = f"{metric.title}, against {verdicts.compared_with(name)}"
        print(f"{name:<15}{scores[name]:>12.6g}  {better:<18}{against}")
    if not aligned and (verdict := verdicts.verdict(scores)):
        # Standard output keeps to one line for each score, for the programs that read it.
        print(f"Verdict on {fused}: {verdict}.", file=sys.stderr)


def _like_a_plane(image: FileStack, stack: FileStack) -> Any:
    """An image with its axes in the stack's order, which formats do not keep."""
    wanted = {a: n for a, n in zip(stack.axes, stack.shape, strict=True) if a != "Z"}
    found = dict(zip(image.axes, image.shape, strict=True))
    fits = all(found.get(axis, 1) == wanted.get(axis, 1) for axis in found | wanted)
    if fits and list(found) != list(wanted):
        return rearranged(np.asarray(image), image.axes, "".join(wanted))
    return image
