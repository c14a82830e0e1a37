"""`focus-fusion train`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..core.sparse.learning import train_dictionary
from ..io.naming.listing import as_path
from ..io.reading import read_images
from ..io.sinks.targets import check_paths
from . import options
from .messages import working

_DEFAULT = train_dictionary.__kwdefaults__ or {}


def train(
    inputs: Annotated[
        list[str], Argument(metavar="INPUT", help="Sharp images or stacks, or folders of them.")
    ],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The .npz to write.")],
    atoms: Annotated[int, Option(help="The atoms to start from.")] = _DEFAULT["atoms"],
    patches: Annotated[int, Option(help="The patches to train on.")] = _DEFAULT["patches"],
    seed: Annotated[int, Option(help="Fixes the sample and the first atoms.")] = _DEFAULT["seed"],
    lambda1: Annotated[float, Option(help="The weight of sparsity.")] = _DEFAULT["lambda1"],
    lambda2: Annotated[float, Option(help="The weight of orthogonality.")] = _DEFAULT["lambda2"],
    rounds: Annotated[int, Option(help="The most rounds to run.")] = _DEFAULT["rounds"],
    min_variance: Annotated[
        float, Option(help="Leave out flatter patches; intensities run from 0 to 1.")
    ] = _DEFAULT["min_variance"],
    axes: options.Axes = None,
    overwrite: options.Overwrite = False,
    workers: options.Workers = None,
) -> None:
    """Learn a dictionary from your own images, for fuse --dictionary."""
    images = read_images(inputs, axes=axes)
    target = as_path(output)
    check_paths([target], overwrite=overwrite, inputs=[f for image in images for f in image.files])
    with working("Training") as progress:
        dictionary = train_dictionary(
            images,
            atoms=atoms,
            patches=patches,
            seed=seed,
            lambda1=lambda1,
            lambda2=lambda2,
            rounds=rounds,
            min_variance=min_variance,
            workers=workers,
            progress=progress,
        )
    dictionary.save(target, overwrite=overwrite)
    last, count = dictionary.history[-1], len(dictionary.history)
    print(f"Wrote {target}: {last.atoms} atoms, relative error {last.error:.4f}, {count} rounds")
