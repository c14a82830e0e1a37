"""The dictionaries that were trained or loaded since napari started."""

from pathlib import Path

from psygnal import Signal

from ...core.sparse.dictionary import Dictionary

DICTIONARY_FILES = "Dictionary (*.npz)"


class Shelf:
    """Dictionaries by name, and the file of each that has one."""

    changed = Signal()

    def __init__(self) -> None:
        self.names: dict[Dictionary, str] = {}
        self.paths: dict[Dictionary, Path] = {}

    def add(self, dictionary: Dictionary, path: Path | None = None) -> None:
        """Offer a dictionary in every widget, or note where it has been saved."""
        if path is not None:
            self.paths[dictionary] = path.absolute()
        elif dictionary in self.names:
            return
        title = path.name if path else dictionary.hash[:6]
        self.names[dictionary] = f"{title} ({dictionary.atoms.shape[1]} atoms)"
        self.changed.emit()

    def save(self, dictionary: Dictionary, path: Path) -> None:
        """Write a dictionary to a file that the user has agreed to."""
        dictionary.save(path, overwrite=True)
        self.add(dictionary, path)


SHELF = Shelf()
