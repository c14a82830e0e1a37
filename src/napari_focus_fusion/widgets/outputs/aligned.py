"""A result's planes as they were fused, as layers and as a file."""

from pathlib import Path
from typing import Any

import numpy as np

from ...core.base.run import Progress, Run
from ...core.engine.aligned import AlignedStack
from ...io.writing import write_image
from ..opening.file_layers import LOADED_BYTES
from .finished import FinishedFusion
from .layers import LayerSpec, image_specs
from .request import add_layers
from .saving import check_not_source


def moves_planes(fusion: FinishedFusion) -> bool:
    """Whether the planes that were fused look different from the source's layers."""
    return fusion.settings.align != "none" or fusion.settings.match_exposure


def aligned_specs(fusion: FinishedFusion, progress: Progress) -> list[LayerSpec]:
    """The layers: in memory if they are small, and otherwise aligned as each plane is shown."""
    stack = AlignedStack(fusion.job)
    if np.prod(stack.shape, dtype=float) * stack.dtype.itemsize > LOADED_BYTES:
        pixels = stack.data
    else:
        pixels, before = np.empty(stack.shape, stack.dtype), stack.axes.index("Z")
        keys: list[Any] = [(*[slice(None)] * before, z) for z in range(stack.shape[before])]
        with Run(progress=progress) as run:
            for key, plane in zip(keys, run.map(stack.__getitem__, keys), strict=True):
                pixels[key] = plane
    specs = image_specs(fusion.source, pixels, "aligned", stack.axes)
    return [spec._replace(kind="aligned") for spec in specs]


def add_aligned(viewer: Any, fusion: FinishedFusion, specs: list[LayerSpec]) -> None:
    """Put the layers just beneath the result, and leave the selection as it is."""
    layers, active = viewer.layers, viewer.layers.selection.active
    if own := fusion.layers_in(viewer):
        for layer in add_layers(viewer, specs, fusion):
            layers.move(layers.index(layer), layers.index(own[0]))
        layers.selection.active = active


def save_aligned(fusion: FinishedFusion, path: Path, progress: Progress) -> None:
    """Write the stack plane by plane, with the result's calibration."""
    check_not_source(path, fusion.source)
    stack, known = AlignedStack(fusion.job), fusion.result.calibration
    write_image(
        stack.data, path, axes=stack.axes, calibration=known, overwrite=True, progress=progress
    )
