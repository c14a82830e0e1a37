"""The writer that napari calls for Surface layers."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from napari import current_viewer
from qtpy.QtCore import QCoreApplication

from ...core.base.errors import FusionError
from ...core.topography.surface import in_micrometres
from ...core.topography.view import Mesh
from ...io.exports.mesh import save_mesh, write_mesh
from ..common.panel import session_of
from ..specimen.relief import OnScreen

_FRAME_SECONDS = 0.02


def write_surface_layer(path: str, data: Any, attributes: Mapping[str, Any]) -> list[str]:
    """Save a Surface layer. A result's own gives the mesh that Measure exports.

    napari calls this on the main thread and expects the file when it returns, so the window's
    events are handled here while another thread writes.
    """
    shown = _result_of(data[0])
    work = partial(_write_result, shown) if shown else partial(_write_layer, data, attributes)
    with ThreadPoolExecutor(1, "focus-fusion-mesh") as pool:
        writing = pool.submit(work, Path(path))
        while wait([writing], _FRAME_SECONDS).not_done:
            QCoreApplication.processEvents()
    writing.result()
    return [path]


def _result_of(vertices: Any) -> OnScreen | None:
    if (viewer := current_viewer()) is None:
        return None
    session = session_of(viewer)[0]
    shown, solid = session.relief.shown, session.relief.layers[:1]
    for fusion in session.results:
        in_3d = shown is not None and shown.fusion is fusion
        if any(layer.vertices is vertices for layer in fusion.layers("surface") + solid * in_3d):
            return shown if in_3d else OnScreen.of(viewer, fusion)
    return None


def _write_result(shown: OnScreen, path: Path) -> None:
    with shown.result() as result:
        write_mesh(result, path, at=shown.at, looks=shown.looks, overwrite=True)


def _write_layer(data: Any, attributes: Mapping[str, Any], path: Path) -> None:
    vertices, faces = data[:2]
    if vertices.shape[1] < 3 or np.ptp(vertices[:, :-3], axis=0).any():
        raise FusionError(f"Layer {attributes['name']!r} is not one surface in three dimensions.")
    factors = [in_micrometres(f"{unit:~}") for unit in attributes["units"][-3:]]
    z, y, x = (vertices[:, -3:] * attributes["scale"][-3:] * factors).T
    colours = attributes["vertex_colors"]
    colours = np.full((len(x), 3), 0.8) if colours is None else np.asarray(colours)[..., :3]
    colours = np.rint(255 * colours.reshape(-1, 3)).astype(np.uint8)
    save_mesh(Mesh(np.column_stack([x, y.max() - y, z]), faces, colours), path, overwrite=True)
