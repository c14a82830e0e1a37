"""The commands of `focus-fusion`. What only one of them needs is imported when it runs."""

import json
import math
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import numpy as np

from ..core.base.errors import FusionError, Setting, gathered_warnings
from ..core.base.options import declared
from ..core.base.run import Run
from ..core.drawing import Drawing
from ..core.maps import MAPS
from ..core.result import FusionResult
from ..core.settings import FusionSettings
from ..core.sparse.training import train_dictionary
from ..core.stack.axes import Layout, rearranged
from ..core.stack.stack import Stack
from ..core.version import __version__
from ..io.naming.listing import as_path
from ..io.read_options import ReadOptions
from ..io.reading import FileStack, list_series, read_images, read_stack
from ..io.settings import load_settings, save_settings
from ..io.sinks.targets import SUFFIXES, check_paths
from . import options
from .demo import demo
from .messages import as_flag, say, working
from .options import file_flag, flag

_CONTRAST_PIXELS = 25_000_000


@click.command(
    params=[
        click.Argument(["inputs"], nargs=-1, metavar="[INPUT]..."),
        file_flag(
            "--output", "-o", required=True, help="Ends in .tif, .ome.tif, .ome.zarr, .png or .jpg."
        ),
        *options.map_flags(type=options.PATH, metavar="FILE"),
        file_flag("--mesh", help="Also write the surface, as .ply, .stl or .glb."),
        file_flag("--figure", help="Also write a .png or .pdf with a scale bar."),
        file_flag("--depth-figure", help="The same, coloured by height, with a legend."),
        file_flag("--report", help="Also write a .pdf with the picture, heights and methods."),
        flag("--z-down", is_flag=True, help="For these four: Z grows downwards."),
        flag(
            "--depth-factor",
            type=float,
            default=1.0,
            metavar="N",
            help="For these four: multiply the heights, as under glass or in water.",
        ),
        options.OVERWRITE,
        *options.SETTINGS,
        file_flag("--save-settings", "saved_settings", help="Save the settings as JSON."),
        options.WORKERS,
        options.SCHEDULER,
    ]
)
def fuse(
    *,
    inputs: tuple[str, ...],
    output: Path,
    z_down: bool,
    depth_factor: float,
    overwrite: bool,
    saved_settings: Path | None,
    workers: int | None,
    scheduler: str | None,
    **typed: Any,
) -> None:
    """Fuse one stack into a sharp image.

    INPUT is a stack file, a folder of planes, or the planes.
    """
    from ..io.writing import fuse_to_files, stitching_note

    settings, (paths, opening) = options.gather_settings(typed, inputs)
    if not (inputs or paths):
        raise click.BadParameter("Name a stack file, a folder or the planes.", param_hint="INPUT")
    opening = replace(opening, tiles=True) if settings.stitch else opening
    stack = read_stack(list(inputs) or paths, **opening.keywords())
    named = {"image": output} | {key: typed[key] for key in MAPS}
    outputs = {kind: as_path(path) for kind, path in named.items() if path is not None}
    asked = {kind: typed[kind] for kind in ("mesh", "figure", "depth_figure", "report")}
    views = {kind: as_path(path) for kind, path in asked.items() if path is not None}
    others = [] if saved_settings is None else [as_path(saved_settings)]
    drawing = Drawing(z_down=z_down, depth_factor=depth_factor)
    others += _export_paths(views, stack, settings) if views else []
    if others:
        check_paths([*outputs.values(), *others], overwrite=overwrite, inputs=stack.files)
    print(f"Input: {stack.report}")
    with connected(scheduler), working("Fusing") as progress:
        result = fuse_to_files(
            stack,
            settings,
            outputs,
            overwrite=overwrite,
            lazy=scheduler is not None,
            workers=workers,
            progress=progress,
        )
    print(result.summary)
    if not settings.stitch and (note := stitching_note(stack)):
        print(note.worded(as_flag))
    for kind, path in outputs.items():
        unit = kind in MAPS and MAPS[kind].unit(stack.calibration)
        print(f"Wrote {path} (unit: {unit})" if unit else f"Wrote {path}")
    if views:
        _export(result, views, drawing, overwrite)
    if saved_settings is not None:
        save_settings(settings, saved_settings, overwrite=overwrite, **opening.keywords())
        print(f"Wrote {saved_settings}")


def _export_paths(views: Mapping[str, Path], stack: Stack, settings: FusionSettings) -> list[Path]:
    """Every file that `_export` will write. It refuses now what that would refuse."""
    from ..io.exports.figure import checked_name

    if settings.slab and settings.slab.kept:
        raise FusionError(
            "A mesh, a figure or a report needs one picture, not a flattened stack. Use ",
            Setting("reduce", "max"),
            ".",
        )
    paths = [checked_name(kind.removeprefix("depth_"), path) for kind, path in views.items()]
    layout = Layout(stack.axes, stack.shape, settings.focus_channel)
    axes = layout.map_axes.replace("P", "") if settings.stitch else layout.map_axes
    places = _places(axes, layout.shape_of(axes))
    return [path.with_stem(path.stem + mark) for mark in places for path in paths]


def _export(
    result: FusionResult, views: Mapping[str, Path], drawing: Drawing, overwrite: bool
) -> None:
    """Write a file of each kind for each stack of a series, all with the contrast of the first."""
    from ..core.topography.surface import Topography
    from ..core.topography.view import View
    from ..io.exports import figure, mesh, report, tables

    writers: dict[str, Callable[..., None]] = {
        "mesh": mesh.write_mesh,
        "figure": figure.write_figure,
        "depth_figure": partial(figure.write_figure, depth=True),
        "report": report.write_report,
    }
    places, looks = _places(result.map_axes, result.height.shape), None
    for mark, at in places.items():
        if len(places) > 1 and looks is None:
            looks = View.of(result, at=at, most_pixels=_CONTRAST_PIXELS, heights=False).looks
        surface = Topography.of(result, drawing, at)
        for kind, path in views.items():
            target = path.with_stem(path.stem + mark)
            writers[kind](result, target, drawing, at=at, looks=looks, overwrite=overwrite)
            known = tables.calibration_in_words(surface, heights=kind != "figure")
            print(f"Wrote {target}. {known}")


def _places(axes: str, shape: tuple[int, ...]) -> dict[str, dict[str, int]]:
    """The index of each height map, by the mark that its files get, such as "_T03"."""
    sizes = {a: size for a, size in zip(axes, shape, strict=True) if a not in "YX" and size > 1}
    places = (dict(zip(sizes, at, strict=True)) for at in product(*map(range, sizes.values())))
    return {
        "".join(f"_{a}{n:0{len(str(sizes[a] - 1))}}" for a, n in at.items()): at for at in places
    }


if TYPE_CHECKING:
    from ..io.batch.summary import BatchItem

_FORMATS = [suffix.removeprefix(".") for suffix in SUFFIXES]


@click.command(
    params=[
        click.Argument(["folder"], type=options.PATH),
        file_flag(
            "--output",
            "-o",
            required=True,
            metavar="FOLDER",
            help="For the results and their summary.",
        ),
        flag(
            "--format",
            "file_format",
            default=_FORMATS[0],
            show_default=True,
            metavar="|".join(_FORMATS),
            help="The format of the results.",
        ),
        *options.map_flags(is_flag=True),
        flag(
            "--overwrite",
            is_flag=True,
            help="Replace results of other settings, of other versions or of changed inputs.",
        ),
        flag(
            "--watch", is_flag=True, help="Go on fusing stacks as they are written, until Ctrl-C."
        ),
        flag(
            "--settle",
            type=float,
            metavar="SECONDS",
            help="With --watch: how long a stack must be unchanged to be fused.  [default: 5]",
        ),
        *options.SETTINGS,
        options.WORKERS,
        options.SCHEDULER,
    ]
)
def batch(
    *,
    folder: Path,
    output: Path,
    file_format: str,
    overwrite: bool,
    watch: bool,
    settle: float | None,
    workers: int | None,
    scheduler: str | None,
    **typed: Any,
) -> None:
    """Fuse every stack in a folder or file.

    FOLDER holds stack files, or folders of planes. Run it again to do only what is missing.
    """
    from ..io.batch.running import run_batch
    from ..io.batch.summary import SUMMARY
    from ..io.batch.watching import SETTLE_SECONDS, watch_batch

    if settle is not None and not watch:
        raise click.BadParameter("It needs --watch.", param_hint="--settle")
    settings, (_, opening) = options.gather_settings(typed, None)
    statuses: dict[str, str] = {}

    def note(item: "BatchItem") -> None:
        statuses[item.name] = item.status
        _show(item)

    def sum_up() -> None:
        counts = Counter(statuses.values())
        tally = ", ".join(f"{counts[status]} {status}" for status in ("done", "skipped", "failed"))
        print(f"{tally}. The summary is {output / SUMMARY}" if statuses else "No stack came.")

    arguments: dict[str, Any] = {
        **opening.keywords(),
        **{key: bool(typed[key]) for key in MAPS},
        "suffix": "." + file_format.lower().removeprefix("."),
        "overwrite": overwrite,
        "lazy": scheduler is not None,
        "workers": workers,
        "on_item": note,
    }
    with connected(scheduler), working("Watching" if watch else "Fusing") as progress:
        arguments["progress"] = progress
        if watch:
            print(f"Watching {folder}. Press Ctrl-C to stop.")
            try:
                seconds = SETTLE_SECONDS if settle is None else settle
                watch_batch(folder, output, settings, settle=seconds, **arguments)
            except KeyboardInterrupt:
                sum_up()
                raise
        run_batch(
            folder, output, settings, on_found=lambda f: print(f"Found {f.report}"), **arguments
        )
    sum_up()
    if "failed" in statuses.values():
        raise click.exceptions.Exit(1)


def _show(item: "BatchItem") -> None:
    print(f"{item.status:<8}{item.seconds:7.1f} s  {item.name}  {item.plane}".rstrip())
    for problem in item.problems:
        say(f"{'Error' if item.status == 'failed' else 'Warning'}: {item.name}: ", problem)


@click.command()
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@click.option("--pattern", metavar="TEXT", help="What the file names mean.")
def series(inputs: tuple[str, ...], pattern: str | None) -> None:
    """List the series of a file or plate, for --series.

    INPUT is a file, or a folder of planes.
    """
    for found in list_series(list(inputs), pattern=pattern):
        print(found)


@click.command(
    params=[
        click.Argument(["inputs"], nargs=-1, required=True, metavar="INPUT..."),
        file_flag("--output", "-o", required=True, help="The .npz to write."),
        flag(
            "--ignore",
            multiple=True,
            metavar="INPUT",
            help="Counter-examples: teach it to focus on what INPUT shows, and not on these. "
            "Repeat it for several.",
        ),
        options.OVERWRITE,
        *options.flags_of(train_dictionary),
        *options.flags_of(ReadOptions, only=["axes"]),
        options.WORKERS,
    ]
)
def train(
    *,
    inputs: tuple[str, ...],
    output: Path,
    ignore: tuple[str, ...],
    overwrite: bool,
    workers: int | None,
    **typed: Any,
) -> None:
    """Learn a dictionary from your own images, for fuse --dictionary.

    Each INPUT is a sharp image or stack, or a folder of them.
    """
    chosen = options.given(train_dictionary, typed)
    opening = options.given(ReadOptions, typed)
    images = read_images(list(inputs), **opening)
    others = read_images(list(ignore), **opening) if ignore else None
    files = [file for image in [*images, *(others or ())] for file in image.files]
    target = as_path(output)
    check_paths([target], overwrite=overwrite, inputs=files)
    with working("Training") as progress:
        dictionary = train_dictionary(
            images, ignore=others, **chosen, workers=workers, progress=progress
        )
    dictionary.save(target, overwrite=overwrite)
    if lesson := dictionary.lesson:
        print(
            f"Wrote {target}: {lesson.size} atoms, {lesson.accuracy:.0%} right on held-out places"
        )
        return
    last, count = dictionary.history[-1], len(dictionary.history)
    print(f"Wrote {target}: {last.atoms} atoms, relative error {last.error:.4f}, {count} rounds")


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
        *options.flags_of(
            ReadOptions, only=declared(ReadOptions).keys() - {"pixel_size", "z_step"}
        ),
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

    stack = read_stack(list(sources), **options.given(ReadOptions, typed))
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
    from ..core.engine.inspect import AlignedStack
    from ..core.engine.job import FusionJob

    record = read_stack(fused).sources[0].record
    made = (record and record.provenance) or {}
    if made.get("align", "none") == "none" and not made.get("match_exposure"):
        return stack
    with gathered_warnings():  # That another release would fuse otherwise does not matter here.
        job = FusionJob.of(stack, None, load_settings(fused))
    with Run(workers) as run:
        return AlignedStack(job.cropped(run), np.asarray(image))


def _like_a_plane(image: FileStack, stack: FileStack) -> Any:
    """An image with its axes in the stack's order, which formats do not keep."""
    wanted = {a: n for a, n in zip(stack.axes, stack.shape, strict=True) if a != "Z"}
    found = dict(zip(image.axes, image.shape, strict=True))
    fits = all(found.get(axis, 1) == wanted.get(axis, 1) for axis in found | wanted)
    if fits and list(found) != list(wanted):
        return rearranged(np.asarray(image), image.axes, "".join(wanted))
    return image


@contextmanager
def connected(address: str | None) -> Iterator[None]:
    """Make the scheduler at `address` the one that computes lazy results. None changes nothing."""
    if address is None:
        yield
        return
    try:
        from distributed import Client, KilledWorker
    except ImportError as error:
        raise FusionError(
            '--scheduler needs another library: pip install "dask[distributed]"'
        ) from error
    try:
        # A default client stays the default though it fails to connect, and hangs later work.
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise FusionError(
            f"Cannot reach a dask scheduler at {address!r}: {error}. Check that it is running, "
            "and give an address such as tcp://HOST:8786."
        ) from error
    with client, client.as_current():
        if not client.nthreads():
            say(f"Waiting for a worker to join {address}.")
        try:
            yield
        except (KilledWorker, CancelledError) as error:
            raise FusionError(
                f"The cluster gave up: {error} Check its logs and the workers' memory."
            ) from error


class _InOrder(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # click would sort them.


@click.group(
    cls=_InOrder,
    commands=[fuse, batch, series, train, evaluate, demo],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, message="focus-fusion %(version)s", help="Show the version.")
def focus_fusion() -> None:
    """Fuse focal stacks into sharp images, with maps of where each pixel came from."""
