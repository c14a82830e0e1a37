"""PLY, STL and GLB files."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...core.base.arrays import Array
from ...core.base.atomic import whole_file
from ...core.base.errors import FusionError
from ...core.drawing import Drawing
from ...core.result import FusionResult
from ...core.topography.measuring import levelling_plane
from ...core.topography.view import Look, Mesh, View
from ..naming.listing import PathLike
from .figure import checked_name, checked_target

_MOST_VERTICES = 1_000_000
_MOST_PIXELS = 25_000_000
_METRES_PER_MICROMETRE = 1e-6


def write_mesh(
    result: FusionResult,
    path: PathLike,
    drawing: Drawing | None = None,
    *,
    at: Mapping[str, int] | None = None,
    looks: Sequence[Look | None] | None = None,
    overwrite: bool = False,
) -> None:
    """Write the surface as up to a million vertices, in the colours of the picture.

    Parameters
    ----------
    result, drawing, at, looks, overwrite
        As for `write_figure`.
    path
        Ends in ``.ply`` or ``.stl``, which are in micrometres, or in ``.glb``, which is in metres
        with Y upwards, as glTF prescribes. STL has no colours.
    """
    path = checked_target("mesh", path, result, overwrite)
    view = View.of(result, drawing, at, looks, most_pixels=_MOST_PIXELS)
    view = replace(view, levelled=levelling_plane(result, drawing, at))
    save_mesh(view.mesh(_MOST_VERTICES), path, overwrite=overwrite)


def save_mesh(mesh: Mesh, path: Path, *, overwrite: bool = False) -> None:
    """Write vertices in micrometres, in the format that the ending names."""
    from trimesh import Trimesh

    checked_name("mesh", path)
    if not len(mesh.faces):
        raise FusionError(f"Cannot write {path}: a mesh needs two or more rows and columns.")
    kind = path.suffix.lower()[1:]
    vertices, colours, options = mesh.vertices, mesh.colours, dict[str, Any]()
    if kind == "glb":
        vertices = vertices[:, [0, 2, 1]] * [1, 1, -1] * _METRES_PER_MICROMETRE
        colours, options = _linear(colours), {"tree_postprocessor": _make_matt}
    shape = Trimesh(vertices, mesh.faces, vertex_colors=colours, process=False)
    with whole_file(path, overwrite=overwrite) as written:
        shape.export(written, kind, **options)


def _linear(colours: Array) -> Array:
    """Turn sRGB into the linear light that glTF's vertices hold."""
    level = np.arange(256) / 255
    light = np.where(level <= 0.04045, level / 12.92, ((level + 0.055) / 1.055) ** 2.4)
    return np.rint(255 * light).astype(np.uint8)[colours]


def _make_matt(tree: dict[str, Any]) -> None:
    """Replace glTF's default material, a metal that cannot be seen from below."""
    tree["materials"] = [{"pbrMetallicRoughness": {"metallicFactor": 0}, "doubleSided": True}]
    tree["meshes"][0]["primitives"][0]["material"] = 0
