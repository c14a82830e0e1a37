"""The 3-D view of a result's surface."""

from typing import Any

from .canvas import one_view, show_alone
from .geometry import Geometry

NOT_TO_SCALE = "The Z step is unknown, so the relief is not to scale."

_ANGLES = (0, 20, 40)
_RELIEF_PER_WIDTH = 0.08


def show_relief(viewer: Any, surface: Any, geometry: Geometry) -> bool:
    """Show the surface alone, at a slant. Return whether its heights are not to scale.

    Without a Z step, a plane is one pixel thick and the surface would look flat. It is then
    stretched, but only while the view is 3-D, because it would lengthen the Z slider.
    Going back to 2-D also brings back the other layers.
    """
    one_view(viewer)
    restore_layers = show_alone(viewer, [surface])  # Volumes and flat images would cut through it.
    dims = viewer.dims
    z, y, x = (geometry[letter] for letter in "ZYX")
    unknown = z.unit == "pixel" and z.scale == 1
    step = _RELIEF_PER_WIDTH * max(abs(a.length * a.scale) for a in (y, x)) / z.length
    dims.ndisplay = 3
    scale, point = surface.scale.copy(), dims.point
    stretched = unknown and step > 1 and scale[geometry.letters.index("Z")] == 1

    def restore(_: Any) -> None:
        dims.events.ndisplay.disconnect(restore)
        if stretched:
            surface.scale, dims.point = scale, point
        restore_layers()
        viewer.reset_view()

    if stretched:
        surface.scale = [step if a is z else a.scale for a in geometry.axes]
    dims.events.ndisplay.connect(restore)
    viewer.scene.camera.angles = _ANGLES
    viewer.reset_view(reset_camera_angle=False)
    return unknown
