"""The Train dictionary widget."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from qtpy.QtWidgets import QSizePolicy

from ...core.base.errors import FusionError
from ...core.base.options import declared
from ...core.base.run import Progress
from ...core.methods.cnnsr.method import CNNSR
from ...core.settings import FusionSettings
from ...core.sparse.dictionary import Dictionary, Round
from ...core.sparse.training import train_dictionary
from ...io.reading import read_stack
from ...io.writing import part_of
from ..forms.dictionaries import DICTIONARY_FILES, SHELF
from ..forms.option_form import OptionForm
from ..forms.stack_picker import image_layers
from ..forms.teaching_form import TeachingForm
from ..inputs.layer_array import full_resolution
from ..inputs.layer_input import LayerInput
from ..inputs.strokes import painted_crops
from ..kit.controls import button, collapsed, form, layer_list, note, offer, row
from ..kit.grid import one_view
from ..kit.panel import Panel
from ..kit.plots import ACCENT, MARK, count_along, small_plot
from ..kit.tasks import Task
from ..opening.file_layers import DERIVED
from ..outputs.browsing import Frame
from ..outputs.request import FuseRequest
from ..outputs.view import visible_region
from ..views.atoms import AtomSets

_SIZES = ("atoms", "patches", "rounds")
_PREVIEW_SIDE = 768
_STEPS = ((0, 0.1), (0.1, 0.7), (0.7, 1))
_ADVICE = (
    "Is the layer that you want behind a brighter one? Paint a few strokes on each, in planes "
    "where it is sharp, and press Train. Fusion then follows “this”."
)
_PLAIN_ADVICE = (
    "With no strokes, Train learns the paper's dictionary from sharp pictures. That hardly "
    "changes a fusion."
)


class TrainWidget(Panel):
    """Teaches a dictionary from strokes, or learns one from pictures, and selects it in Fuse."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.dictionary: Dictionary | None = None
        self._files: list[Path] = []
        self._rounds: list[Round] = []
        self._drawn = 0
        self.teaching = TeachingForm(self)
        self.verdict, self.atoms = note(), AtomSets()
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
        self._plain = collapsed(
            "Without strokes",
            note(_PLAIN_ADVICE),
            form(self.layers, row(self.files, self.files_button, label="Files"), label_width=17),
            self.sizes.widget,
        )
        parameters = collapsed("Paper parameters", self.weights.widget)
        for part in (parameters, self.error_plot, self.atoms_plot):
            self._plain.addWidget(part)
        # The plots would ask for a wide dock, even while they are folded away.
        self._plain.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        body = [note(_ADVICE), self.teaching.widget, self.verdict, self.atoms.widget, self._plain]
        footer = [self.train_button, row(self.save_button, self.load_button)]
        self.lay_out(body, footer, [self.train_button, self.load_button])

    def on_close(self) -> None:
        """Let go of the viewer."""
        self.teaching.close()

    def follow_layers(self) -> None:
        """List the Image layers, and start with the topmost that is not a result."""
        self.teaching.picker.follow_layers()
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
        if (strokes := self.teaching.strokes()) is None:
            self._learn()
        else:
            self._teach(strokes)

    def _teach(self, strokes: Any) -> None:
        source, name, labels = self.teaching.source(), self.teaching.title(), strokes.data
        channel = self.teaching.channel.value if len(source.channel_names) > 1 else None
        seed, part = self.weights.values()["seed"], self._preview_part(source)

        def work(progress: Progress) -> tuple[Dictionary, FuseRequest, Frame]:
            reading, teaching, fusing = (part_of(progress, *ends) for ends in _STEPS)
            wanted, ignored = painted_crops(source, channel or 0, labels, reading)
            taught = train_dictionary(wanted, ignore=ignored, seed=seed, progress=teaching)
            settings = FusionSettings(CNNSR(dictionary=taught.named(name)), channel)
            request = FuseRequest(part, settings, preview=True)
            return taught.named(name), request, request.compute((), fusing)

        def show(outcome: tuple[Dictionary, FuseRequest, Frame]) -> Iterator[None]:
            dictionary, request, frame = outcome
            strokes.visible, strokes.mode = False, "pan_zoom"
            self._show(dictionary, channel=channel)
            yield from request.showing(self.viewer, frame)

        self.start("Training", work, show)

    def _preview_part(self, source: LayerInput) -> LayerInput:
        """As much as fuses within seconds: all, or the middle of what is in view."""
        one_view(self.viewer)
        region = {letter: range(source.geometry()[letter].length) for letter in "YX"}
        if max(map(len, region.values())) > _PREVIEW_SIDE:
            with suppress(FusionError):  # In 3-D, or with the stack out of view.
                region = visible_region(self.viewer, source)
        for letter, span in region.items():
            spare = max(len(span) - _PREVIEW_SIDE, 0) // 2
            region[letter] = span[spare : len(span) - spare]
        return source.cropped({**source.region, **region})

    def _learn(self) -> None:
        arrays, files = [full_resolution(layer) for layer in self.layers.value], self._files
        if not arrays and not files:
            raise FusionError("There is nothing to train on. Open a stack and paint on it.")
        options = self.sizes.values() | self.weights.values()
        rounds: list[Round] = []
        self._rounds = rounds
        self._plain.expand()
        first = files[0].stem if not arrays else self.layers.value[0].name
        name = self.teaching.name.value.strip() or f"trained on {first}"

        def work(progress: Progress) -> Dictionary:
            images = [*arrays, *map(read_stack, files)]
            made = train_dictionary(images, **options, progress=progress, on_round=rounds.append)
            return made.named(name)

        self.start("Training", work, self._show)

    def _show(
        self, dictionary: Dictionary, path: Path | None = None, channel: int | None = None
    ) -> None:
        self.dictionary = dictionary
        SHELF.add(dictionary, path)
        SHELF.choose(dictionary, channel)
        self._rounds = list(dictionary.history)
        self._draw()
        self.atoms.show(dictionary)
        self.verdict.value = ""
        if dictionary.lesson is None:
            self._add_mosaic(dictionary)
        else:
            self.verdict.value = (
                f"On held-out strokes it is {dictionary.lesson.accuracy:.0%} right; "
                "guessing gives 50%. Where the preview is wrong, paint more and train again."
            )
        self.say(f"“{SHELF.names[dictionary]}” is now selected in Fuse.")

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
