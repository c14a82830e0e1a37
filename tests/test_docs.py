import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

import napari_focus_fusion as ff
from napari_focus_fusion.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", ["api.md", "architecture.md"])
def test_the_examples_run(page, monkeypatch, tmp_path):
    shutil.copytree(ROOT / "sample_data", tmp_path / "sample_data")
    monkeypatch.chdir(tmp_path)  # Some write files.
    names = {}
    text = (ROOT / "docs" / page).read_text("utf-8")
    for example in re.findall(r"```python\n(.*?)```", text, re.S):
        exec(example, names)
    assert len(np.unique(names["result"].index_map)) > 5


def test_the_command_in_the_readme_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    line = re.search(r"^scripts/run (fuse .*)", PAGES[0].read_text("utf-8"), re.M)[1]
    *arguments, output = shlex.split(line, comments=True)
    assert main([*arguments, str(tmp_path / output)]) == 0
    fused, truth = map(ff.read_stack, (tmp_path / output, "sample_data/brightfield_truth.tif"))
    assert np.abs(np.asarray(fused, float) - np.asarray(truth)).mean() < 2


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.is_file(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_every_public_name_exists_and_is_in_the_manual():
    text = (ROOT / "docs/api.md").read_text("utf-8")
    for name in set(ff.__all__) - {"__version__"}:
        assert getattr(ff, name).__doc__
        assert f"`{name}`" in text


def test_the_citation_names_this_version():
    assert f"\nversion: {ff.__version__}\n" in (ROOT / "CITATION.cff").read_text("utf-8")
