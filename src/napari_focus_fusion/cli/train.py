"""`focus-fusion train`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ..core.base.options import declared
from ..core.sparse.learning import train_dictionary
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
    overwrite: options.Overwrite = False,
    workers: options.Workers = None,
    **typed: Any,
) -> None:
    """Learn a dictionary from your own images, for fuse --dictionary."""
    chosen = options.given(train_dictionary, typed)
    images = read_images(inputs, **options.given(Opening, typed))
    target = as_path(output)
    check_paths([target], overwrite=overwrite, inputs=[f for image in images for f in image.files])
    with working("Training") as progress:
        dictionary = train_dictionary(images, **chosen, workers=workers, progress=progress)
    dictionary.save(target, overwrite=overwrite)
    last, count = dictionary.history[-1], len(dictionary.history)
    print(f"Wrote {target}: {last.atoms} atoms, relative error {last.error:.4f}, {count} rounds")
