import numpy as np
import pytest
from PIL import Image

import napari_focus_fusion as ff
from napari_focus_fusion.core.prepare.alignment.drift import detect_drift


def spread(stack):
    return [stack[z] for z in np.unique(np.linspace(0, len(stack) - 1, 5).astype(int))]


def load(paths):
    return [np.asarray(Image.open(path).convert("L")) for path in spread(sorted(paths))]


@pytest.mark.parametrize("name", ["tissue", "steps", "smooth", "cells", "fibres", "noisy"])
def test_slow_drift_is_measured_and_defocus_is_not(name, scene, film):
    assert detect_drift(spread(scene(name))) == 0
    stack, _ = film(spread(scene(name)), np.outer(np.linspace(0, 1, 5), [4, -3, 0, 0]), (224, 224))
    assert detect_drift(stack) == pytest.approx(5, abs=2)


def test_magnification_counts_as_drift(scene, film):
    stack, _ = film(spread(scene("tissue")), np.outer(range(5), [0, 0, 0.015, 0]), (224, 224))
    assert 4 < detect_drift(stack) < 9


def test_beads_noise_and_blank_planes_do_not_drift(beads):
    assert detect_drift(spread(beads)) == 0
    assert detect_drift(np.random.default_rng(0).normal(size=(5, 200, 200))) == 0
    for value in (0, 7, np.nan, np.inf):
        assert detect_drift(np.full((3, 100, 100), value)) == 0
    assert detect_drift(np.ones((2, 3, 500))) == 0


def test_discs_that_swell_with_defocus_do_not_drift(discs):
    assert [detect_drift(discs(seed, range(0, 25, 6))) for seed in range(10)] == [0] * 10


def test_fusing_drifting_planes_warns_and_names_the_option(scene, film):
    stack, _ = film(scene("tissue"), np.outer(range(12), [0.5, 0, 0, 0]), (224, 224))
    with pytest.warns(ff.FusionWarning, match="drift.*align"):
        ff.fuse(stack)


def test_real_stacks_are_told_apart(data_dir):
    assert detect_drift(load((data_dir / "stacks/pcb").iterdir())) > 10
    assert detect_drift(load((data_dir / "stacks/keyboard").iterdir())) == 0
    for number in range(1, 21):
        assert detect_drift(load((data_dir / "pairs/lytro").glob(f"{number:02}_*"))) == 0
