"""The Train dictionary widget."""

from pathlib import Path
from typing import Any

from ...core.base.errors import FusionError
from ...core.base.options import declared
from ...core.base.run import Progress
from ...core.sparse.dictionary import Dictionary, Round
from ...core.sparse.training import train_dictionary
from ...io.reading import read_stack
from ..forms.dictionaries import DICTIONARY_FILES, SHELF
from ..forms.option_form import OptionForm
from ..forms.stack_picker import image_layers
from ..inputs.layer_array import full_resolution
from ..kit.controls import button, collapsed, form, layer_list, note, offer, row
from ..kit.panel import Panel
from ..kit.plots import ACCENT, MARK, count_along, small_plot
from ..kit.tasks import Task
from ..opening.file_layers import DERIVED

_SIZES = ("atoms", "patches", "rounds")


class TrainWidget(Panel):
    """Learns a dictionary from layers or files, and offers it in Fuse and Batch."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.dictionary: Dictionary | None = None
        self._files: list[Path] = []
        self._rounds: list[Round] = []
        self._drawn = 0
        self.layers = layer_list("Layers", "Sharp images or stacks of your kind of specimen.")
        self.files = note("none")
        self.files_button = button("Choose…", self._choose_files, "Train on these files too.")
        self.sizes = OptionForm(train_dictionary, _SIZES)
        rare = [name for name in declared(train_dictionary) if name not in _SIZES]
        self.weights = OptionForm(train_dictionary, rare)
        self.error_plot = small_plot(self.viewer, "", "error", height=100)
        self.atoms_plot = small_plot(self.viewer, "round", "atoms left", height=115)
        self.error_curve = self.error_plot.plot(pen={"color": ACCENT, "width": 2})
        self.atoms_curve = self.atoms_plot.plot(pen={"color": MARK, "width": 2})
        self.train_button = button("Train", self._train, main=True)
        self.save_button = button("Save…", self._save)
        self.load_button = button("Load…", self._open)
        body = [
            form(self.layers, row(self.files, self.files_button, label="Files"), label_width=17),
            self.sizes.widget,
            collapsed("Paper parameters", self.weights.widget),
            self.error_plot,
            self.atoms_plot,
        ]
        footer = [self.train_button, row(self.save_button, self.load_button)]
        self.lay_out(body, footer, [self.train_button, self.load_button])

    def follow_layers(self) -> None:
        """List the Image layers, and start with the topmost that is not a result."""
        images, first_time = image_layers(self.viewer), not self.layers.choices
        offer(self.layers, [(layer.name, layer) for layer in images])
        if first_time:
            self.layers.value = [layer for layer in images if DERIVED not in layer.metadata][-1:]

    def watch(self, task: Task) -> None:
        """Draw the rounds as they end."""
        super().watch(task)
        if len(self._rounds) != self._drawn:
            self._draw()

    def _draw(self) -> None:
        rounds = list(self._rounds)
        self._drawn = len(rounds)
        numbers = list(range(1, len(rounds) + 1))
        self.error_curve.setData(numbers, [entry.error for entry in rounds])
        self.atoms_curve.setData(numbers, [entry.atoms for entry in rounds])
        self.atoms_plot.setYRange(0, max((entry.atoms for entry in rounds), default=1))
        for plot in (self.error_plot, self.atoms_plot):
            count_along(plot, 1, max(len(rounds), 2))

    def _choose_files(self) -> None:
        self._files = self.ask_for_files("Choose training images")
        self.files.value = f"{len(self._files)} chosen" if self._files else "none"

    def _train(self) -> None:
        arrays, files = [full_resolution(layer) for layer in self.layers.value], self._files
        if not arrays and not files:
            raise FusionError("There is nothing to train on. Select layers, or choose files.")
        options = self.sizes.values() | self.weights.values()
        rounds: list[Round] = []
        self._rounds = rounds

        def work(progress: Progress) -> Dictionary:
            images = [*arrays, *map(read_stack, files)]
            return train_dictionary(images, **options, progress=progress, on_round=rounds.append)

        self.start("Training", work, self._show)

    def _show(self, dictionary: Dictionary, path: Path | None = None) -> None:
        self.dictionary = dictionary
        SHELF.add(dictionary, path)
        self._rounds = list(dictionary.history)
        self._draw()
        self._add_mosaic(dictionary)
        self.say(f"{SHELF.names[dictionary]} is now a choice in Fuse, under Paper parameters.")

    def _add_mosaic(self, dictionary: Dictionary) -> None:
        """Put the atoms to the right of the images, as tall as they are and in their units."""
        mosaic, layers = dictionary.mosaic(), self.viewer.layers
        place: dict[str, Any] = {}
        if layers:
            (top, _), (bottom, right) = layers.extent.world[:, -2:]
            scale = max(bottom - top, 1e-9) / len(mosaic)
            place = {"scale": (scale, scale), "translate": (top + scale / 2, right + 4 * scale)}
            place["units"] = layers[-1].units[-2:]
        name = f"dictionary {SHELF.names[dictionary]}"
        self.viewer.add_image(mosaic, name=name, rgb=False, metadata={DERIVED: {}}, **place)
        self.viewer.reset_view()

    def _save(self) -> None:
        # One that came inside a settings file was never shown here.
        dictionary = self.dictionary or next(reversed(SHELF.names), None)
        if dictionary is None:
            raise FusionError("There is no dictionary to save. Press Train first.")
        if path := self.ask_to_save("Save the dictionary", "dictionary.npz", DICTIONARY_FILES):
            SHELF.save(dictionary, path)
            self.say(f"Saved {path.name}.")

    def _open(self) -> None:
        if path := self.ask_to_open("Load a dictionary", DICTIONARY_FILES):
            self._show(Dictionary.load(path), path)
