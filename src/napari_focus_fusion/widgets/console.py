"""The Fuse widget as one call, for napari's console and for scripts."""

from collections.abc import Iterable, Mapping
from typing import Any

import napari

from ..core.base.errors import FusionError
from ..core.base.run import Progress
from ..core.result import FusionResult
from ..core.settings import FusionSettings
from .common.panel import unwrapped
from .specimen.canvas import guard_removals
from .specimen.recognition import adopt_file_calibration
from .specimen.session import FuseRequest, present_extras
from .specimen.specimen import LayerInput


def fuse_layer(
    layer: Any,
    *,
    viewer: Any = None,
    axes: str | None = None,
    region: Mapping[str, range] | None = None,
    extras: Iterable[str] = (),
    browse: bool = False,
    workers: int | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> FusionResult:
    """Fuse a layer, and add the same layers as the Fuse widget. It returns when they are there.

    Parameters
    ----------
    layer
        An Image layer that holds a stack, or a list of Image layers: the planes of a stack,
        or stacks that are its channels.
    viewer
        Where to add the layers. By default, the current viewer.
    axes
        The letters of one layer's data, such as "TZYX". Several layers are channels if there
        is a Z, and planes if there is none. By default they are guessed as in the widget.
    region
        The part to fuse, such as ``{"T": range(3, 4), "Y": range(0, 512)}``.
    extras
        More layers: any of "height", "confidence", "stages", "surface" and "doubtful".
    browse
        Fuse only the time point in view, and any other when the slider reaches it.
    workers, progress
        As for `fuse`.
    **settings
        The options of `fuse`, such as `method`, `align` and `blend`.
    """
    viewer = unwrapped(napari.current_viewer() if viewer is None else viewer)
    if viewer is None:
        raise FusionError("There is no viewer. Open one with napari.Viewer(), or call fuse().")
    guard_removals(viewer)
    several = isinstance(layer, Iterable) and not hasattr(layer, "shape")
    layers = [unwrapped(item) for item in layer] if several else [unwrapped(layer)]
    chosen = FusionSettings(**settings)
    LayerInput.of(layers, axes)  # Refuse bad input before any layer is touched.
    adopt_file_calibration(viewer, layers)
    source = LayerInput.of(layers, axes).cropped(region or {})
    request = FuseRequest(
        source, chosen, (extras,) if isinstance(extras, str) else (*extras,), browse
    )
    frame = request.compute(viewer.dims.point, progress, workers)
    request.show(viewer, frame)
    present_extras(viewer, frame[0])
    return frame[0].projection or frame[0].result
