"""Rebuild the bundled dictionary: ``python -m napari_focus_fusion.core.sparse.bundle``."""

from .dictionary import BUNDLED_PATH, Dictionary
from .training import train_dictionary

# Each ships inside scikit-image. The astronaut is in the public domain; the others are CC0.
IMAGES = ("astronaut", "camera", "coffee", "chelsea", "brick", "grass", "gravel")

# Coding costs time in proportion to the atoms, and more of them fuse no better.
ATOMS = 30


def train_bundled() -> Dictionary:
    """A default training, but from few atoms."""
    from skimage import data

    trained = train_dictionary([getattr(data, name)() for name in IMAGES], atoms=ATOMS)
    parameters = {**trained.parameters, "images": [f"skimage.data.{name}" for name in IMAGES]}
    return Dictionary(trained.atoms, parameters=parameters, history=trained.history)


if __name__ == "__main__":
    dictionary = train_bundled()
    dictionary.save(BUNDLED_PATH, overwrite=True)
    print(f"Wrote {dictionary} to {BUNDLED_PATH}")
