"""The simulated stacks under File > Open Sample."""

from functools import partial
from importlib.resources import as_file, files

import numpy as np

from ...io.reading import read_stack
from .file_layers import DERIVED, LayerData, channel_layers


def _sample(stem: str, name: str, **looks: object) -> list[LayerData]:
    """The stack, and hidden beneath it the true all-in-focus image, shown in the same way."""
    planes, truths = _read(stem, name), _read(f"{stem}_truth", name)
    for (_, source, _), (_, truth, _) in zip(planes, truths, strict=True):
        source |= looks
        truth |= {key: source[key] for key in ("contrast_limits", "colormap") if key in source}
        truth |= {"name": f"{source['name']} truth", "visible": False}
        truth["metadata"] = {DERIVED: {"truth": True}}
    return truths + planes


def _read(stem: str, name: str) -> list[LayerData]:
    with as_file(files("napari_focus_fusion_data") / "sample_data" / f"{stem}.tif") as path:
        stack = read_stack(path)
        return channel_layers(stack, name, np.asarray(stack))


colour_pair = partial(_sample, "colour_pair", "simulated pair")
brightfield = partial(_sample, "brightfield", "simulated brightfield")
fluorescence = partial(_sample, "fluorescence", "simulated fluorescence")
epithelium = partial(_sample, "epithelium", "simulated epithelium", contrast_limits=(0, 90))
