"""PLY, STL and GLB files."""

from pathlib import Path
from typing import Any

import numpy as np

from ...core.base.arrays import Array
from ...core.base.atomic import whole_file
from ...core.base.errors import FusionError
from ...core.topography.surface import Mesh

_ENDINGS = (".ply", ".stl", ".glb")
_METRES_PER_MICROMETRE = 1e-6


def check_mesh_name(path: Path) -> None:
    """Refuse a name whose ending is no mesh format."""
    if path.suffix.lower() not in _ENDINGS:
        raise FusionError(f"{path} does not name a mesh. End the name with .ply, .stl or .glb.")


def write_mesh(mesh: Mesh, path: Path, *, overwrite: bool = False) -> None:
    """Write a mesh whose vertices are in micrometres, in the format that the ending names.

    PLY and STL keep the numbers. GLB is in metres with Y upwards, as glTF prescribes. STL has
    no colours.
    """
    from trimesh import Trimesh

    check_mesh_name(path)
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
