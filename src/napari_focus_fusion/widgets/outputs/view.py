"""What the viewer shows of a source: which region, which plane, and which of its layers."""

import math
from itertools import product
from typing import Any

import numpy as np
from napari.layers import Image, Shapes

from ...core.base.errors import FusionError
from ..inputs.layer_input import LayerInput
from ..kit.grid import one_view, side_by_side
from .finished import ROLES, FinishedFusion, fusions_in, relatives
from .relief import NOT_TO_SCALE, show_relief

_FLAT_EXTRAS = ("height", "confidence", "stage")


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
    if _on_slider(viewer, source):
        return source.geometry().nearest(viewer.dims.point)["Z"]
    planes = {member.layer(): z for z, member in enumerate(source.members)}
    shown = (
        planes[layer] for layer in reversed(viewer.layers) if layer in planes and layer.visible
    )
    return next(shown, None)


def go_to_plane(viewer: Any, source: LayerInput, z: int) -> None:
    """Bring a plane into view, though a result may still cover it."""
    if not _on_slider(viewer, source):
        for number, member in enumerate(source.members):
            if (layer := member.layer()) is not None:
                layer.visible = number == z
        return
    geometry = source.geometry()
    from_end = geometry.letters.index("Z") - len(geometry.axes)
    if -from_end <= viewer.dims.ndim:
        world = geometry.to_world({**geometry.to_data(viewer.dims.point), "Z": z})
        viewer.dims.set_point(viewer.dims.ndim + from_end, world[from_end])


def _on_slider(viewer: Any, source: LayerInput) -> bool:
    own = (fusion for fusion in fusions_in(viewer) if fusion.source is source)
    return source.across != "Z" or any(fusion.layers_in(viewer, "aligned") for fusion in own)


def plane_layers(viewer: Any, fusion: FinishedFusion) -> list[Any]:
    """The layers that show a result's planes: aligned, if those have been added."""
    return fusion.layers_in(viewer, "aligned") or fusion.source.layers_in(viewer)


def reveal(viewer: Any, fusion: FinishedFusion, *, source: bool) -> None:
    """Show either the fused image or its planes."""
    shown = plane_layers(viewer, fusion) if source else fusion.layers_in(viewer, "fused")
    bring_out(viewer, fusion, shown)


def bring_out(viewer: Any, fusion: FinishedFusion, shown: list[Any]) -> None:
    """Show some layers, and hide those of the same stack that would cover them.

    Channels are added to what lies beneath, so with channels that is hidden too.
    """
    one_view(viewer)
    if not shown:
        return
    sources = fusion.source.layers_in(viewer)
    kin = [
        layer
        for other in relatives(viewer, fusion.source)
        for layer in other.layers_in(viewer)
        if isinstance(layer, Image) and ROLES[layer].kind != "doubtful"
    ]
    lowest = 0 if fusion.source.across == "C" else min(map(viewer.layers.index, shown))
    for layer in list(viewer.layers)[lowest:]:
        if fusion.source.across == "Z" and layer in sources:  # They choose the plane.
            continue
        if layer in (*sources, *kin) and layer.visible != (layer in shown):
            layer.visible = layer in shown


def present_extras(viewer: Any, fusion: FinishedFusion) -> str:
    """Show the extra layers of a new result, and say how they are shown."""
    layers, fused = fusion.layers_in(viewer), fusion.layers_in(viewer, "fused")
    maps = [[layer] for layer in layers if ROLES[layer].kind.startswith(_FLAT_EXTRAS)]
    surfaces = fusion.layers_in(viewer, "surface")
    if maps and fused:
        side_by_side(viewer, [fused, *maps], fit=not fusion.preview, corner="top_right")
        in_3d = " Inspect shows the surface in 3-D." * bool(surfaces)
        return f"napari's grid button goes back to one view.{in_3d}"
    if surfaces:
        unknown = show_relief(viewer, surfaces[0], fusion.source)
        return f"{NOT_TO_SCALE} " * unknown + "napari's 2-D button goes back to the image."
    return ""
