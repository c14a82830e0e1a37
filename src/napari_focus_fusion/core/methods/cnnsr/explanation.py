"""What CNNSR made of one patch. Fusion keeps no codes, so the patch is coded again."""

from typing import NamedTuple

import numpy as np

from ...base.arrays import Array
from ...base.window import BLOCK, PATCH, Window
from ...sparse.dictionary import Dictionary
from ...sparse.recognition import code_patches, corners, texture_of_bins
from ...sparse.solver import grid_shape, patch_laplacian, patch_matrix, solve
from ...stack.planes import Planes, binned
from .focus import wanted_share
from .method import CNNSR
from .survey import BAND_RADIUS, detail

STRONGEST = 3


class PatchCode(NamedTuple):
    """One patch of one plane. Each picture has 8 × 8 values.

    Attributes
    ----------
    grey, coded, rebuilt
        The patch, the part of it that is coded, and its reconstruction D x.
    atoms, weights, ignored
        Its strongest atoms, their weights, and whether each was learned from counter-examples.
    share
        How far its focus counts under a taught dictionary, from 0 to 1; otherwise None.
    """

    grey: Array
    coded: Array
    rebuilt: Array
    atoms: Array
    weights: Array
    ignored: Array
    share: float | None = None


def explain(method: CNNSR, planes: Planes, side: int, z: int, y: int, x: int) -> PatchCode:
    """The patch at a pixel of plane `z`, whose focus is measured on bins of `side` pixels."""
    pixel = Window(y, x, y + 1, x + 1)
    if method.dictionary is not None and method.dictionary.lesson is not None:
        share = wanted_share(binned(planes, side), z, pixel.binned(side), method.dictionary)
        return _recognised(method.dictionary, planes, z, pixel)._replace(share=share.item())
    planes, pixel = binned(planes, side), pixel.binned(side)
    block = pixel.grown(0, planes.shape, snap=BLOCK)
    read = block.grown(BAND_RADIUS, planes.shape)
    grey, paper = planes.read(z, read).values, method.rules == "paper"
    coded = (grey if paper else detail(grey))[block.within(read)].astype(np.float64)
    patches, grid = patch_matrix(coded, less_minimum=paper), grid_shape(block.shape)
    atoms = method.measuring_atoms.atoms.astype(np.float64)
    codes = solve(patches, atoms, patch_laplacian(patches, grid), method)
    number = np.ravel_multi_index(pixel.shifted(-block.top, -block.left).patches[:2], grid)
    shown = patch_matrix(grey[block.within(read)], less_minimum=False)[:, number]
    return _summary(shown, patches[:, number], atoms, codes[:, number], atoms.shape[1])


def _recognised(dictionary: Dictionary, planes: Planes, z: int, pixel: Window) -> PatchCode:
    """The code over both sets of atoms, at the scale whose vote weighs most."""
    scale, atoms = max(dictionary.scales(), key=lambda pair: pair[0].gain + pair[0].loss)
    planes, pixel = binned(planes, scale.side), pixel.binned(scale.side)
    read = pixel.grown(3 * PATCH, planes.shape, snap=PATCH)
    grey = planes.read(z, read).values
    image = texture_of_bins(grey, scale.side)
    patch = pixel.shifted(-read.top, -read.left).patches
    tops, lefts = map(corners, patch[:2], patch[2:], image.shape)
    codes, lengths = code_patches(image, tops, lefts, atoms, np.eye(atoms.shape[1]))
    rows, columns = np.add.outer([tops[0], lefts[0]], np.arange(PATCH))
    cut = np.ix_(rows.clip(max=len(image) - 1), columns.clip(max=image.shape[1] - 1))
    coded = (image[cut] - image[cut].min()) / (lengths[0] or 1)
    return _summary(grey[cut], coded, atoms, codes[0], scale.wanted)


def _summary(grey: Array, coded: Array, atoms: Array, code: Array, wanted: int) -> PatchCode:
    order = np.argsort(-code * np.linalg.norm(atoms, axis=0))[:STRONGEST]
    order = order[code[order] > 0]
    pictures = (values.reshape(PATCH, PATCH) for values in (grey, coded, atoms @ code))
    strongest = atoms.T[order].reshape(-1, PATCH, PATCH)
    return PatchCode._make([*pictures, strongest, code[order], order >= wanted, None])
