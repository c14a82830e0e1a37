"""A fusion as the viewer shows it now: its surface, its colours, and files of them."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ...core.base.arrays import Array
from ...core.base.errors import FusionError
from ...core.drawing import Drawing
from ...core.topography.colours import Look, Mesh
from ...core.topography.surface import Topography, in_micrometres
from ...io.exports.figure import write_figure
from ...io.exports.mesh import save_mesh, write_mesh
from ..common.panel import session_of
from ..specimen.layers import channel_looks, look_of
from ..specimen.saving import check_not_source
from ..specimen.specimen import Fusion


def surface_in_view(fusion: Fusion, point: Any, channel: int = 0, **options: Any) -> Topography:
    """The surface at the viewer's sliders."""
    at = _place(fusion, point, channel)
    return Topography.of(fusion.result, Drawing(z_down=fusion.drawing.z_down, **options), at)


def view_writer(
    fusion: Fusion, point: Any, surface: Topography, kind: str, path: Path
) -> Callable[..., None]:
    """Note the layers' colours, and return the work of writing, which any thread may do."""
    check_not_source(path, fusion.specimen)
    at, looks, slab = _place(fusion, point), _looks(fusion, point), fusion.shown_slab()
    if slab and slab.kept:
        at["Z"] = min(fusion.geometry().nearest(point)["Z"], slab.kept - 1)

    def write(*_: Any) -> None:
        with fusion.settled(slab) as result:
            drawing = Drawing(threshold=surface.threshold, z_down=surface.z_down)
            options: dict[str, Any] = {"at": at, "looks": looks, "overwrite": True}
            if kind == "mesh":
                write_mesh(result, path, drawing, **options)
            else:
                write_figure(result, path, drawing, depth=kind == "depth_figure", **options)

    return write


def write_surface_layer(path: str, data: Any, attributes: Mapping[str, Any]) -> list[str]:
    """Save a Surface layer for napari. A result's own gives the mesh that Measure exports."""
    from napari import current_viewer

    results = session_of(viewer)[0].results if (viewer := current_viewer()) else []
    own = [each for each in results for x in each.layers("surface") if x.vertices is data[0]]
    if viewer and own:
        fusion, point = own[0], viewer.dims.point
        view_writer(fusion, point, surface_in_view(fusion, point), "mesh", Path(path))()
    else:
        save_mesh(_mesh_of_layer(data[0], data[1], attributes), Path(path), overwrite=True)
    return [path]


def _mesh_of_layer(vertices: Array, faces: Array, attributes: Mapping[str, Any]) -> Mesh:
    if vertices.shape[1] < 3 or np.ptp(vertices[:, :-3], axis=0).any():
        raise FusionError(f"Layer {attributes['name']!r} is not one surface in three dimensions.")
    factors = [in_micrometres(f"{unit:~}") for unit in attributes["units"][-3:]]
    z, y, x = (vertices[:, -3:] * attributes["scale"][-3:] * factors).T
    colours = attributes["vertex_colors"]
    colours = np.full((len(x), 3), 0.8) if colours is None else np.asarray(colours)[..., :3]
    points = np.column_stack([x, y.max() - y, z])
    return Mesh(points, faces, np.rint(255 * colours.reshape(-1, 3)).astype(np.uint8))


def _place(fusion: Fusion, point: Any, channel: int = 0) -> dict[str, int]:
    position = fusion.position(point, channel)
    return dict(zip(fusion.layout.position_axes, position, strict=True))


def _looks(fusion: Fusion, point: Any) -> list[Look | None]:
    """The looks of the fused layers. Hidden channels are left out, unless all are hidden."""
    layers = fusion.layers("slab" if fusion.shown_slab() else "fused")
    looks: list[Look | None] = [*channel_looks(fusion.specimen, fusion.layout.size("C"))]
    shown = [layer for layer in layers if layer.visible] or layers
    if not shown:
        return looks
    looks = [None] * len(looks)
    for layer in shown:
        # Channels that are not layers lie along a slider.
        channel = fusion.geometry().nearest(point).get("C", fusion.roles[layer].channel)
        looks[channel] = look_of(layer)
    return looks
