"""The dictionaries that were trained or loaded since napari started."""

from itertools import chain, count
from pathlib import Path

from psygnal import Signal

from ...core.methods.cnnsr.method import CNNSR
from ...core.settings import FusionSettings
from ...core.sparse.dictionary import Dictionary

DICTIONARY_FILES = "Dictionary (*.npz)"


class Shelf:
    """Dictionaries by name, and the file of each that has one.

    `chosen` is the last that was trained or loaded, with the channel that it was taught on.
    """

    changed = Signal()
    choice_made = Signal()

    def __init__(self) -> None:
        self.names: dict[Dictionary, str] = {}
        self.paths: dict[Dictionary, Path] = {}
        self.chosen: tuple[Dictionary, int | None] | None = None

    def add(self, dictionary: Dictionary, path: Path | None = None) -> None:
        """Offer a dictionary in every widget, or note where it has been saved."""
        if path is not None:
            self.paths[dictionary] = path.absolute()
        elif dictionary in self.names:
            return
        title = str(path.name if path else dictionary.parameters.get("name", dictionary.hash[:6]))
        taken = {name for other, name in self.names.items() if other != dictionary}
        numbered = (f"{title} {number}" for number in count(2))
        self.names[dictionary] = next(n for n in chain([title], numbered) if n not in taken)
        self.changed.emit()

    def choose(self, dictionary: Dictionary, channel: int | None = None) -> None:
        """Have Fuse select one of the dictionaries, now or when it opens."""
        self.chosen = dictionary, channel
        self.choice_made.emit()

    def chosen_settings(self, channels: int) -> dict[str, FusionSettings]:
        """The default method with the `chosen` dictionary, by name; or nothing."""
        if self.chosen is None:
            return {}
        dictionary, channel = self.chosen
        channel = channel if channel in range(channels) else None
        return {
            f"cnnsr, {self.names[dictionary]}": FusionSettings(
                CNNSR(dictionary=dictionary), channel
            )
        }

    def save(self, dictionary: Dictionary, path: Path) -> None:
        """Write a dictionary to a file that the user has agreed to."""
        dictionary.save(path, overwrite=True)
        self.add(dictionary, path)


SHELF = Shelf()
