"""`train_dictionary`: from pictures to a dictionary, with or without counter-examples."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any

import numpy as np

from ..base.arrays import ArrayLike
from ..base.errors import FusionWarning, warn
from ..base.options import Number, checked
from ..base.run import Progress, Run
from .dictionary import MAX_ATOMS, Dictionary, Round
from .learning import learn_atoms, random_atoms, sample_patches, single_threaded_blas
from .teaching import MIN_ACCURACY, TeachingSettings, examples_of, teach

MAX_PATCHES = 200_000


def train_dictionary(
    images: ArrayLike | Sequence[Any],
    *,
    ignore: ArrayLike | Sequence[Any] | None = None,
    atoms: Annotated[
        int, Number("Atoms", "The random atoms to start from.", 1, MAX_ATOMS, whole=True)
    ] = 512,
    patches: Annotated[
        int, Number("Patches", "How many patches to train on.", 1, MAX_PATCHES, whole=True)
    ] = 20_000,
    seed: Annotated[
        int, Number("Seed", "Fixes the sample and the first atoms.", 0, whole=True)
    ] = 0,
    lambda1: Annotated[
        float, Number("Sparsity λ₁", "A larger weight leaves fewer atoms.", 0, 1e3)
    ] = 0.04,
    lambda2: Annotated[
        float, Number("Orthogonality λ₂", "The penalty on atoms that are alike.", 0, 1e3)
    ] = 1e-4,
    rounds: Annotated[
        int, Number("Rounds", "The most rounds; a plateau ends it earlier.", 1, 10_000, whole=True)
    ] = 60,
    min_variance: Annotated[
        float, Number("Least variance", "Leave out flatter patches, on a scale of 0 to 1.", 0, 0.25)
    ] = 0.0,
    workers: int | None = None,
    progress: Progress | None = None,
    on_round: Callable[[Round], object] | None = None,
) -> Dictionary:
    """Learn a compact non-negative dictionary from sharp images, or teach it what to focus on.

    Minimises ``½‖Y − DX‖² + λ₁‖X‖₁ + λ₂ Σᵢ≠ⱼ (dᵢᵀdⱼ)²`` over D ≥ 0 and X ≥ 0 (Eq. 2), where Y
    is (64, N) patches, D is (64, M) atoms and X is (M, N) codes.

    Parameters
    ----------
    images
        An image or a stack, or a list of them: NumPy or lazy, of any real dtype and brightness.
        Each ends in rows and columns, or in colours (RGB or RGBA) after those, unless an
        attribute ``axes`` names its axes.
    ignore
        Counter-examples, in the form of `images`. Atoms are then learned for each, and CNNSR
        focuses on what looks like `images`, however bright these are. A few crops of 40 × 40
        pixels of each are enough. Of a masked array, only the unmasked pixels are examples.
        Teaching needs few and sparse atoms, so it takes at most 96 `atoms`, 1,500 `patches` and
        5 `rounds` for each set, a `lambda1` of at least 0.3, and no `min_variance` or `on_round`.
    atoms
        The number of random atoms to start from. Fewer are left at the end.
    patches
        How many patches to train on: those of the highest variance in a random sample.
    seed
        Fixes the sample and the first atoms.
    lambda1
        The weight λ₁ of sparsity. A larger one leaves fewer atoms.
    lambda2
        The weight λ₂ of orthogonality between atoms.
    rounds
        The most rounds of coding and updating. Training ends earlier on a plateau.
    min_variance
        Leave out patches below this variance, on a scale of [0, 1]. The paper uses 0.05.
    workers
        The number of threads, by default one for each core. The result does not depend on it.
    progress
        Called with ``(done, total)``. Raising from it cancels the training.
    on_round
        Called after each round with its relative error and the number of atoms left.

    Returns
    -------
    Dictionary
        With these parameters and the record of each round; or if taught, with its `lesson`.

    Warns
    -----
    FusionWarning
        If examples that were held out cannot be told apart from the counter-examples.

    Notes
    -----
    Without `ignore`, atoms are not normalised. Those in use grow, which makes them cheaper under
    λ₁, until no patch uses the others and they are removed. So rounds get faster as it goes on.

    Examples
    --------
    >>> from skimage.data import camera
    >>> train_dictionary(camera(), atoms=16, patches=500, rounds=5).atoms.shape[0]
    64
    """
    parameters = checked(train_dictionary, locals())
    rng = np.random.default_rng(seed)
    with single_threaded_blas(), Run(workers, progress) as run:
        if ignore is not None:
            return _taught(images, ignore, parameters, rng, run)
        sampling, *steps = run.split(2, *[1] * rounds)
        data = sample_patches(images, patches, min_variance=min_variance, rng=rng, run=sampling)
        first = random_atoms(atoms, rng)
        matrix, history = learn_atoms(data, first, lambda1, lambda2, steps, on_round)
    parameters["patches_used"] = len(data)
    return Dictionary(matrix, parameters=parameters, history=history)


def _taught(
    images: Any, ignore: Any, asked: dict[str, Any], rng: np.random.Generator, run: Run
) -> Dictionary:
    used = {
        name: min(asked[name], getattr(TeachingSettings, name))
        for name in ("atoms", "patches", "rounds")
    }
    used |= {name: asked[name] for name in ("seed", "lambda2")}
    used["lambda1"] = max(asked["lambda1"], TeachingSettings.lambda1)
    wanted = examples_of(images, "examples", rng, run)
    atoms, classifier = teach(
        wanted, examples_of(ignore, "counter-examples", rng, run), TeachingSettings(**used), run
    )
    if classifier.accuracy < MIN_ACCURACY:
        warn(
            FusionWarning(
                "The examples cannot be told apart from the counter-examples: only "
                f"{classifier.accuracy:.0%} of the places held out were classified correctly, "
                "where guessing gives 50%. Give more of each, in focus, or use a channel in which "
                "they differ."
            )
        )
    return Dictionary(atoms, parameters=used, lesson=classifier)
