"""`focus-fusion train`."""

from pathlib import Path
from typing import Any

import click

from ..core.sparse.training import train_dictionary
from ..io.naming.listing import as_path
from ..io.opening import Opening
from ..io.reading import read_images
from ..io.sinks.targets import check_paths
from . import options
from .messages import working
from .options import file_flag, flag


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
        *options.flags_of(Opening, only=["axes"]),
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
    opening = options.given(Opening, typed)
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
