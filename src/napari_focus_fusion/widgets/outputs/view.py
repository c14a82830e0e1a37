"""What the viewer shows of a source: which region, and which plane."""

import math
from itertools import product
from typing import Any

import numpy as np
from napari.layers import Shapes

from ...core.base.errors import FusionError
from ..inputs.layer_input import LayerInput
from .finished import FinishedFusion, fusions_in


def visible_region(viewer: Any, source: LayerInput) -> dict[str, range]:
    """The rows and columns that are on the screen."""
    if viewer.dims.ndisplay != 2:
        raise FusionError("A 3-D view has no visible region. Switch to 2-D, or draw a rectangle.")
    camera = viewer.scene.camera
    half = np.array(viewer.canvas.viewbox_size(viewer.layers)) / camera.zoom / 2
    corners = np.tile(np.array(viewer.dims.point, float), (4, 1))
    signs = np.array(list(product((-1, 1), repeat=2)))
    corners[:, list(viewer.dims.displayed)] = camera.center[-2:] + signs * half
    return _covered(source, corners, "The stack is out of view. Move it into view.")


def drawn_region(viewer: Any, source: LayerInput) -> dict[str, range] | None:
    """The rows and columns under the selected or last shape of the topmost Shapes layer."""
    for layer in reversed(viewer.layers):
        if isinstance(layer, Shapes) and layer.nshapes:
            shape = layer.data[max(layer.selected_data, default=-1)]
            corners = [layer.data_to_world(corner) for corner in shape]
            return _covered(source, corners, "The rectangle lies outside the stack. Move it.")
    return None


def _covered(source: LayerInput, corners: Any, complaint: str) -> dict[str, range]:
    geometry = source.geometry()
    points = [geometry.to_data(corner) for corner in corners]
    region = {}
    for letter in "YX":
        along = [point[letter] for point in points]
        start, stop = math.floor(min(along) + 0.5), math.ceil(max(along) + 0.5)
        region[letter] = range(max(start, 0), min(stop, geometry[letter].length))
        if not region[letter]:
            raise FusionError(complaint)
    return region


def plane_in_view(viewer: Any, source: LayerInput) -> int | None:
    """The plane on the Z slider or, where the planes are layers, the topmost visible one."""
    if source.across != "Z":
        return source.geometry().nearest(viewer.dims.point)["Z"]
    planes = {member.layer(): z for z, member in enumerate(source.members)}
    shown = (
        planes[layer] for layer in reversed(viewer.layers) if layer in planes and layer.visible
    )
    return next(shown, None)


def go_to_plane(viewer: Any, source: LayerInput, z: int) -> None:
    """Bring a plane into view, though a result may still cover it."""
    if source.across == "Z":
        for number, member in enumerate(source.members):
            if (layer := member.layer()) is not None:
                layer.visible = number == z
        return
    geometry = source.geometry()
    from_end = geometry.letters.index("Z") - len(geometry.axes)
    if -from_end <= viewer.dims.ndim:
        world = geometry.to_world({**geometry.to_data(viewer.dims.point), "Z": z})
        viewer.dims.set_point(viewer.dims.ndim + from_end, world[from_end])


def reveal(viewer: Any, fusion: FinishedFusion, *, source: bool) -> None:
    """Show either the fused image or the planes beneath it and beneath any other result."""
    for other in fusions_in(viewer) if source else ():
        if other.source.members[0].layer() is fusion.source.members[0].layer():
            for layer in other.layers("fused"):
                layer.visible = False
    for layer in fusion.layers("fused"):
        layer.visible = not source
    if source and fusion.source.across != "Z":
        for member in fusion.source.members:
            if (layer := member.layer()) is not None:
                layer.visible = True
