"""An edited index map to a file, from a file, and onto another stack."""

from pathlib import Path

import numpy as np

from ...core.api import compose
from ...core.base.arrays import Array
from ...core.base.errors import FusionError
from ...core.base.run import Progress
from ...core.compose.base import STROKE_BLEND
from ...core.stack.axes import rearranged
from ...io.writing import read_index_map, write_index_map
from ..inputs.layer_input import LayerInput
from .finished import FinishedFusion
from .layers import LayerSpec, image_specs, placed
from .saving import check_not_source


def save_map(fusion: FinishedFusion, path: Path, progress: Progress) -> None:
    """Write the map as it is painted now."""
    check_not_source(path, fusion.source)
    with fusion.retouch.settled() as result:
        progress(0, 1)
        write_index_map(
            result.index_map,
            path,
            axes=result.map_axes,
            calibration=result.calibration,
            provenance=result.provenance,
            overwrite=True,
        )


def map_changes(fusion: FinishedFusion, path: Path) -> dict[int, tuple[tuple[Array, ...], Array]]:
    """Where a saved map differs from each channel's map layer, and its planes there."""
    saved, current = read_index_map(path), fusion.retouch.index_map
    depth, axes = fusion.job.layout.depth, fusion.result.map_axes
    if np.squeeze(saved).shape != np.squeeze(current).shape:
        raise FusionError(
            f"{path} has the shape {saved.shape}, but this result's map has {current.shape}. "
            "Load a map that was made from a stack of this size."
        )
    if saved.max() >= depth:
        raise FusionError(
            f"{path} names plane {saved.max()}, but the planes are 0 to {depth - 1}. Load a map "
            "that was made for this many planes."
        )
    changes = {}
    wanted = placed(fusion.source, saved.reshape(current.shape), axes)
    for (channel, new, _), (_, old, _) in zip(
        wanted, placed(fusion.source, current, axes), strict=True
    ):
        where = np.nonzero(new != old)
        changes[channel] = (where, new[where].astype(old.dtype))
    return changes


def apply_map(
    fusion: FinishedFusion, channel: int, other: LayerInput, progress: Progress
) -> list[LayerSpec]:
    """Compose another stack with this map, this alignment and this blend.

    If each channel has its own map and the other stack has no channels, that of `channel` is used.
    A blend that would decide anew, and so not follow the map, gives way.
    """
    settings, layout = fusion.settings, fusion.job.layout
    own = fusion.uncropped or fusion.source
    region = {a: span for a, span in own.region.items() if a in other.layer_axes}
    other = other.cropped(region)
    sizes = dict(zip(other.stack.axes, other.stack.shape, strict=True))
    key = tuple(channel if a == "C" and a not in sizes else slice(None) for a in layout.map_axes)
    map_axes = layout.map_axes if "C" in sizes else layout.map_axes.replace("C", "")
    fused = dict(zip(own.stack.axes, own.stack.shape, strict=True))
    for letter in map_axes + "Z":
        if sizes.get(letter, 1) != fused[letter]:
            raise FusionError(
                f"Layer {other.name!r} has {sizes.get(letter, 1)} along {letter}, but the map "
                f"was made for {fused[letter]}. Choose a stack of the same size."
            )
    wanted = "".join(a for a in sizes if a not in "ZS" and (a != "C" or a in map_axes))
    sizes["Y"], sizes["X"] = layout.plane_shape
    with fusion.retouch.settled() as result:
        index = rearranged(result.index_map[key], map_axes, wanted)
        transforms = result.transforms.reshape(-1, layout.depth, 3, 3)
        image = compose(
            other.stack,
            np.broadcast_to(index, [sizes[letter] for letter in wanted]),
            transforms=transforms[0] if len(transforms) == 1 else result.transforms,
            crop=settings.crop,
            match_exposure=settings.match_exposure,
            blend=settings.blend if fusion.job.blend.follows_map else STROKE_BLEND,
            exclude=settings.exclude,
            progress=progress,
        )
    return image_specs(other.narrowed(fusion.job.window), image, "composed")
