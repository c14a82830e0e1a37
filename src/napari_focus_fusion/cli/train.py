"""`focus-fusion train`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ..core.base.options import declared
from ..core.sparse.training import train_dictionary
from ..io.naming.listing import as_path
from ..io.opening import Opening
from ..io.reading import read_images
from ..io.sinks.targets import check_paths
from . import options
from .messages import working


@options.with_flags(train_dictionary, Opening, only=[*declared(train_dictionary), "axes"])
def train(
    inputs: Annotated[
        list[str], Argument(metavar="INPUT", help="Sharp images or stacks, or folders of them.")
    ],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The .npz to write.")],
    ignore: Annotated[
        list[str] | None,
        Option(
            "--ignore",
            metavar="INPUT",
            help="Counter-examples: teach it to focus on what INPUT shows, and not on these. "
            "Repeat it for several.",
        ),
    ] = None,
    overwrite: options.Overwrite = False,
    workers: options.Workers = None,
    **typed: Any,
) -> None:
    """Learn a dictionary from your own images, for fuse --dictionary."""
    chosen = options.given(train_dictionary, typed)
    opening = options.given(Opening, typed)
    images = read_images(inputs, **opening)
    others = read_images(ignore, **opening) if ignore else None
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
