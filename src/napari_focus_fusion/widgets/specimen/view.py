"""What the viewer shows of a specimen: which region, which plane, and which of its layers."""

import math
from itertools import product
from typing import Any

import numpy as np
from napari.layers import Image, Shapes

from ...core.base.errors import FusionError
from .canvas import one_view, side_by_side
from .relief import ReliefView
from .specimen import Fusion, Specimen

_FLAT_EXTRAS = ("height", "confidence", "stage")
_PREVIEW_PIXELS = 4_000_000


def visible_region(viewer: Any, specimen: Specimen) -> dict[str, range]:
    """The rows and columns that are on the screen."""
    if viewer.dims.ndisplay != 2:
        raise FusionError("A 3-D view has no visible region. Switch to 2-D, or draw a rectangle.")
    camera = viewer.scene.camera
    half = np.array(viewer.canvas.viewbox_size(viewer.layers)) / camera.zoom / 2
    corners = np.tile(np.array(viewer.dims.point, float), (4, 1))
    signs = np.array(list(product((-1, 1), repeat=2)))
    corners[:, list(viewer.dims.displayed)] = camera.center[-2:] + signs * half
    return _covered(specimen, corners, "The stack is out of view. Move it into view.")


def drawn_region(viewer: Any, specimen: Specimen) -> dict[str, range] | None:
    """The rows and columns under the selected or last shape of the topmost Shapes layer."""
    for layer in reversed(viewer.layers):
        if isinstance(layer, Shapes) and layer.nshapes:
            shape = layer.data[max(layer.selected_data, default=-1)]
            corners = [layer.data_to_world(corner) for corner in shape]
            return _covered(specimen, corners, "The rectangle lies outside the stack. Move it.")
    return None


def _covered(specimen: Specimen, corners: Any, complaint: str) -> dict[str, range]:
    geometry = specimen.geometry()
    points = [geometry.to_data(corner) for corner in corners]
    region = {}
    for letter in "YX":
        along = [point[letter] for point in points]
        start, stop = math.floor(min(along) + 0.5), math.ceil(max(along) + 0.5)
        region[letter] = range(max(start, 0), min(stop, geometry[letter].length))
        if not region[letter]:
            raise FusionError(complaint)
    return region


def coarsened(specimen: Specimen, region: dict[str, range]) -> dict[str, range]:
    """Rows and columns at the finest level of a pyramid that is quick to fuse."""
    pixels, steps = math.prod(map(len, region.values())), sorted(specimen.steps)
    step = next((step for step in steps if pixels / step**2 <= _PREVIEW_PIXELS), steps[-1])
    return {
        letter: range(span.start // step * step, span.stop // step * step, step)
        for letter, span in region.items()
    }


def plane_in_view(viewer: Any, specimen: Specimen) -> int | None:
    """The plane on the Z slider or, where the planes are layers, the topmost visible one."""
    if _on_slider(specimen):
        return specimen.geometry().nearest(viewer.dims.point)["Z"]
    shown = (x for x in reversed(viewer.layers) if x in specimen.layers and x.visible)
    return next(map(specimen.layers.index, shown), None)


def go_to_plane(viewer: Any, specimen: Specimen, z: int) -> None:
    """Bring a plane into view, though a result may still cover it."""
    if not _on_slider(specimen):
        for number, layer in enumerate(specimen.layers):
            layer.visible = number == z
        return
    geometry = specimen.geometry()
    from_end = geometry.letters.index("Z") - len(geometry.axes)
    if -from_end <= viewer.dims.ndim:
        world = geometry.to_world({**geometry.to_data(viewer.dims.point), "Z": z})
        viewer.dims.set_point(viewer.dims.ndim + from_end, world[from_end])


def _on_slider(specimen: Specimen) -> bool:
    return specimen.across != "Z" or bool(specimen.result and specimen.result.layers("aligned"))


def plane_layers(viewer: Any, fusion: Fusion) -> list[Any]:
    """The layers that show a result's planes: aligned, if those have been added."""
    return fusion.layers("aligned") or [x for x in fusion.specimen.layers if x in viewer.layers]


def reveal(viewer: Any, fusion: Fusion, *, planes: bool = False) -> None:
    """Show either the fused image or its planes."""
    shown = plane_layers(viewer, fusion) if planes else fusion.layers("fused")
    bring_out(viewer, fusion.specimen, shown)


def bring_out(viewer: Any, specimen: Specimen, shown: list[Any]) -> None:
    """Show some layers, and hide those of the same specimen that would cover them.

    Channels are added to what lies beneath, so with channels that is hidden too.
    """
    one_view(viewer)
    if not (shown := [layer for layer in shown if layer in viewer.layers]):
        return
    kin = [
        layer
        for fusion in specimen.results
        for layer, role in fusion.roles.items()
        if isinstance(layer, Image) and role.kind != "doubtful"
    ]
    kin += specimen.layers if specimen.across != "Z" else ()  # Or they choose the plane.
    lowest = 0 if specimen.across == "C" else min(map(viewer.layers.index, shown))
    for layer in list(viewer.layers)[lowest:]:
        if layer in kin and layer.visible != (layer in shown):
            layer.visible = layer in shown


def present_extras(viewer: Any, fusion: Fusion, relief: ReliefView) -> str:
    """Show the extra layers of a new result, and say how they are shown."""
    fused, surfaces = fusion.layers("slab") or fusion.layers("fused"), fusion.layers("surface")
    maps = [[x] for x, role in fusion.roles.items() if role.kind.startswith(_FLAT_EXTRAS)]
    if not all(layer in viewer.layers for layer in fusion.roles):
        return ""
    if maps and fused:
        side_by_side(viewer, [fused, *maps], fit=not fusion.request.trial, corner="top_right")
        in_3d = " Measure shows the surface in 3-D." * bool(surfaces)
        return f"napari's grid button goes back to one view.{in_3d}"
    if surfaces:
        relief.enter(fusion)
        return "Measure has the controls of the 3-D view. napari's 2-D button leaves it."
    return ""
