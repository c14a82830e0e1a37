import re
from pathlib import Path

import numpy as np

DOCS = Path(__file__).parents[2] / "docs"


def test_the_tutorial_runs_and_its_pictures_exist(user, viewer, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = (DOCS / "tutorial.md").read_text(encoding="utf-8")
    console = {"viewer": viewer}
    *examples, teaching = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    for example in examples:
        exec(example, console)
        user.wait()
        assert viewer.layers.extent.units is not None  # Or napari warns that they are mixed.
    reopened, fused = viewer.layers[-1], viewer.layers["simulated brightfield fused"]
    np.testing.assert_array_equal(reopened.data, fused.data)
    assert tuple(reopened.scale) == tuple(fused.scale)
    exec(teaching, console)
    for channel in (0, 1):
        slab, truth = (
            viewer.layers[f"simulated epithelium channel {channel} {kind}"].data.ravel()
            for kind in ("slab", "truth")
        )
        assert np.corrcoef(slab, truth)[0, 1] > 0.85
    pages = (
        page.read_text(encoding="utf-8") for page in [*DOCS.glob("*.md"), DOCS.parent / "README.md"]
    )
    pictures = re.findall(r"\]\((?:docs/)?(images/.*?)\)", "".join(pages))
    assert {DOCS / name for name in pictures} == set((DOCS / "images").iterdir())


def test_the_console_lines_of_the_readme_run(user, viewer):
    text = (DOCS.parent / "README.md").read_text(encoding="utf-8")
    console = {"viewer": viewer}
    exec(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1], console)
    user.wait()
    fused = viewer.layers["simulated brightfield fused"]
    np.testing.assert_array_equal(fused.data, console["result"].image)


def test_the_console_examples_of_the_first_release_run(user, viewer, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = (DOCS.parent / "tests/released/console-0.1.0.txt").read_text(encoding="utf-8")
    console = {"viewer": viewer}
    for example in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(example, console)
        user.wait()
    np.testing.assert_array_equal(
        console["ff"].read_stack("brightfield.ome.tif"), console["result"].image
    )
    assert console["flattened"].shape == (9, *console["sheet"].height.shape)
