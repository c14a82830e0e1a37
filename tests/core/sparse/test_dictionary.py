import json
import pickle
from pathlib import Path

import numpy as np
import pytest

from napari_focus_fusion import Dictionary, FusionError
from napari_focus_fusion.core.sparse.bundle import train_bundled

ATOMS = np.arange(128).reshape(64, 2) / 7
SMALL = Dictionary(ATOMS, parameters={"seed": 3}, history=[(0.5, 3), (0.1, 2)])


def assert_same(actual, expected):
    assert actual == expected
    assert (actual.parameters, actual.history) == (expected.parameters, expected.history)


def write_file(path, **changes):
    members = {"version": 1, "atoms": ATOMS, "parameters": "{}", "history": np.zeros((0, 2))}
    np.savez_compressed(path, **{**members, **changes})
    return path


def test_dictionaries_are_equal_by_their_atoms():
    assert len({SMALL, Dictionary(np.asfortranarray(ATOMS))}) == 1
    assert Dictionary(ATOMS * 2) != SMALL
    assert Dictionary(ATOMS * 2).hash != SMALL.hash == Dictionary(ATOMS).hash


def test_a_dictionary_cannot_be_changed():
    source = ATOMS.astype(np.float32)
    dictionary = Dictionary(source, parameters={"seed": 3})
    source[:] = 0
    dictionary.parameters["seed"] = 4
    with pytest.raises(ValueError, match="read-only"):
        dictionary.atoms[0, 0] = 1
    assert dictionary == SMALL
    assert dictionary.parameters == {"seed": 3}


def test_files_json_and_transfer_to_workers_are_exact(tmp_path):
    SMALL.save(tmp_path / "no-suffix")
    assert_same(Dictionary.load(tmp_path / "no-suffix"), SMALL)
    assert_same(Dictionary.from_dict(json.loads(json.dumps(SMALL.to_dict()))), SMALL)
    assert_same(pickle.loads(pickle.dumps(SMALL)), SMALL)


def test_a_file_of_format_1_still_loads():
    assert_same(Dictionary.load(Path(__file__).parent / "data" / "format-1.npz"), SMALL)


def test_saving_overwrites_only_on_request(tmp_path):
    path = write_file(tmp_path / "d.npz", atoms=ATOMS * 2)
    with pytest.raises(FusionError, match="exists already"):
        SMALL.save(path)
    SMALL.save(path, overwrite=True)
    assert Dictionary.load(path) == SMALL


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"atoms": -ATOMS}, "negative"),
        ({"atoms": ATOMS.T}, r"shape \(64, M\)"),
        ({"atoms": np.ones((64, 0))}, r"shape \(64, M\)"),
        ({"atoms": np.ones((64, 5000))}, "1 to 4096"),
        ({"atoms": np.ones((64, 40_000))}, "too large"),
        ({"atoms": ATOMS * np.nan}, "finite"),
        ({"atoms": ATOMS * 1e300}, "at most"),
        ({"atoms": ATOMS * 0}, "zero"),
        ({"atoms": ATOMS + 1j}, "real numbers"),
        ({"atoms": ATOMS.astype(object)}, "damaged"),
        ({"version": 3}, "Upgrade"),
        ({"version": "one"}, "damaged"),
        ({"parameters": "{"}, "damaged"),
        ({"history": [[np.nan, 2]]}, "history"),
    ],
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(tmp_path, changes, message):
    with pytest.raises(FusionError, match=rf"bad\.npz.*{message}"):
        Dictionary.load(write_file(tmp_path / "bad.npz", **changes))


def test_missing_truncated_and_foreign_files_are_refused(tmp_path):
    path = tmp_path / "d.npz"
    with pytest.raises(FusionError, match="Check the path"):
        Dictionary.load(path)
    path.write_bytes(write_file(path).read_bytes()[:300])
    with pytest.raises(FusionError, match="damaged"):
        Dictionary.load(path)
    np.savez(path, image=ATOMS)
    with pytest.raises(FusionError, match="not a dictionary"):
        Dictionary.load(path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"atoms": "AAAA"}, "damaged"), ({"hash": "0"}, "damaged"), ({"version": 3}, "Upgrade")],
)
def test_a_bad_embedded_dictionary_is_refused(changes, message):
    with pytest.raises(FusionError, match=message):
        Dictionary.from_dict({**SMALL.to_dict(), **changes})


def test_the_mosaic_shows_each_atom_at_full_contrast():
    mosaic = SMALL.mosaic()
    assert mosaic.shape == (10, 19)
    np.testing.assert_allclose(mosaic[1:9, 10:18].ravel(), np.arange(1, 128, 2) / 127, rtol=1e-6)


def test_the_bundled_dictionary_is_what_its_command_builds():
    rebuilt, bundled = train_bundled(), Dictionary.bundled()
    assert rebuilt.parameters == bundled.parameters
    # Another BLAS rounds differently, so the atoms are close rather than equal.
    assert np.linalg.norm(rebuilt.atoms - bundled.atoms) < 0.02 * np.linalg.norm(bundled.atoms)
