"""The 3-D view of a result's surface."""

from typing import Any

from ..inputs.layer_input import LayerInput

_ANGLES = (0, 20, 40)
_RELIEF_PER_WIDTH = 0.08


def show_relief(viewer: Any, surface: Any, source: LayerInput) -> bool:
    """Show the surface alone, at a slant. Return whether its heights are not to scale.

    Without a Z step, a plane is one pixel thick and the surface would look flat. It is then
    stretched, but only while the view is 3-D, because it would lengthen the Z slider.
    """
    for layer in viewer.layers:  # Volumes and flat images would cut through it.
        if layer is not surface and layer.visible:
            layer.visible = False
    geometry, dims = source.geometry(), viewer.dims
    z, y, x = (geometry[letter] for letter in "ZYX")
    unknown = z.unit == "pixel" and z.scale == 1
    step = _RELIEF_PER_WIDTH * max(abs(a.length * a.scale) for a in (y, x)) / z.length
    dims.ndisplay = 3
    if unknown and step > 1:
        scale, point = surface.scale.copy(), dims.point

        def restore(_: Any) -> None:
            dims.events.ndisplay.disconnect(restore)
            surface.scale, dims.point = scale, point

        if scale[geometry.letters.index("Z")] == 1:
            surface.scale = [step if a is z else a.scale for a in geometry.axes]
            dims.events.ndisplay.connect(restore)
    viewer.scene.camera.angles = _ANGLES
    viewer.reset_view(reset_camera_angle=False)
    return unknown
