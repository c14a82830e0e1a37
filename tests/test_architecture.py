import ast
import subprocess
import sys
from collections import defaultdict
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import napari_focus_fusion as ff

SOURCE = Path(ff.__file__).parent
GUI = {"napari", "npe2", "magicgui", "qtpy", "superqt", "pyqtgraph"}
BINDINGS = {"PyQt5", "PyQt6", "PySide2", "PySide6"}
FORBIDDEN = {
    "core": {"io", "widgets", "cli", "click", "rich", "tifffile", *GUI},
    "io": {"widgets", "cli", "click", "rich", *GUI},
    "widgets": {"cli", "cv2", "numba", "skimage", "scipy"},
    "widgets/specimen": GUI - {"napari"},
    "cli": {"widgets", *GUI},
}
ALLOWED = {"cli/demo.py": {"widgets", *GUI}}


def imported_names(file):
    """The dotted names that a file imports, at any depth."""
    package = ".".join(file.relative_to(SOURCE.parent).parent.parts)
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}".split(".") for alias in node.names)


def imported(file):
    """The sibling packages and the libraries among them."""
    for top, *rest in imported_names(file):
        if top == SOURCE.name:
            yield rest[0]
        elif top not in sys.stdlib_module_names:
            yield top


@pytest.mark.parametrize("package", FORBIDDEN)
def test_a_package_imports_only_what_lies_below_it(package):
    files = {file.relative_to(SOURCE).as_posix(): file for file in (SOURCE / package).rglob("*.py")}
    found = {(name, module) for name, file in files.items() for module in imported(file)}
    assert "core" in {module for _, module in found}
    forbidden = FORBIDDEN[package] | BINDINGS
    assert not {pair for pair in found if pair[1] in forbidden - ALLOWED.get(pair[0], set())}


def test_no_modules_and_no_folders_import_each_other_in_a_circle():
    needs = defaultdict(set)
    for file in SOURCE.rglob("*.py"):
        own = file.relative_to(SOURCE.parent).with_suffix("").parts
        for other in imported_names(file):
            # The import ties the two entries of the folder at which their paths part.
            fork = next((n for n, (a, b) in enumerate(zip(own, other)) if a != b), 0)  # noqa: B905
            if fork:
                needs[".".join(own[1 : fork + 1])].add(".".join(other[1 : fork + 1]))
    assert "core.decision" in needs["core.methods"]
    TopologicalSorter(needs).prepare()


def test_fusing_loads_no_gui_and_no_dask():
    code = (
        "import sys, numpy, napari_focus_fusion as ff;"
        "ff.fuse(numpy.zeros((2, 9, 9))); ff.read_stack, ff.evaluate, ff.train_dictionary;"
        "print(*sys.modules)"
    )
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not set(loaded.stdout.split()) & {*GUI, *BINDINGS, "dask", "zarr", "cv2"}
