"""The Fuse widget as one call, for napari's console and for scripts."""

from collections.abc import Iterable, Mapping
from typing import Any

import napari

from ..core.base.errors import FusionError
from ..core.base.run import Progress
from ..core.result import FusionResult
from ..core.settings import FusionSettings
from .common.panel import session_of, unwrapped
from .specimen.layers import carry_out
from .specimen.specimen import Request
from .specimen.view import present_extras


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
    session, _ = session_of(viewer)
    session.catch_up()
    several = isinstance(layer, Iterable) and not hasattr(layer, "shape")
    layers = [unwrapped(item) for item in layer] if several else [unwrapped(layer)]
    specimen, chosen = session.specimen_of(layers, axes), FusionSettings(**settings)
    wanted = (extras,) if isinstance(extras, str) else (*extras,)
    request = Request(specimen, chosen, dict(region or {}), wanted, browse)
    session.choose(specimen)
    session.adopt_file_calibration(specimen)
    outcome = carry_out(request, viewer.dims.point, progress, workers)
    specimen.use(chosen)
    session.show(outcome)
    present_extras(viewer, outcome.fusion, session.relief)
    return outcome.fusion.projection or outcome.fusion.result
