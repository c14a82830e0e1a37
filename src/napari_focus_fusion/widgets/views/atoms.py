"""The two sets of atoms of a taught dictionary."""

import numpy as np
from magicgui.widgets import Label

from ...core.sparse.dictionary import Dictionary
from ..kit.controls import column, note, row
from .pixmaps import NOT_THIS_COLOUR, THIS_COLOUR, pixmap

_SHOWN = 64


class AtomSets:
    """A mosaic of the wanted atoms beside one of those to ignore."""

    def __init__(self) -> None:
        self.pictures, self._captions = (Label(), Label()), (note(), note())
        self.widget = row(*map(column, self._captions, self.pictures))
        self.widget.hide()

    def show(self, dictionary: Dictionary) -> None:
        """Show a dictionary's sets, or nothing if it was not taught."""
        parts = [np.hsplit(atoms, [scale.wanted]) for scale, atoms in dictionary.scales()]
        self.widget.visible = bool(parts)
        looks = [("this", THIS_COLOUR), ("not this", NOT_THIS_COLOUR)]
        for number, (title, colour) in enumerate(looks if parts else ()):
            atoms = np.hstack([pair[number] for pair in parts])
            mosaic = Dictionary(atoms[:, :_SHOWN]).mosaic()
            self._captions[number].value = f"Atoms of “{title}”"
            self.pictures[number].tooltip = f"Some of its {atoms.shape[1]} atoms."
            self.pictures[number].native.setPixmap(pixmap(mosaic, 2, colour))
