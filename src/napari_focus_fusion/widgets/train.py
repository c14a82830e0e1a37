"""The Train dictionary widget: teach by painting, or learn from sharp pictures."""

import weakref
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from magicgui.widgets import Label, LineEdit
from napari.layers import Image
from qtpy.QtWidgets import QSizePolicy

from ..core.base.errors import FusionError
from ..core.base.options import declared
from ..core.base.run import Progress, Run
from ..core.base.window import Window
from ..core.methods.cnnsr.method import CNNSR
from ..core.settings import FusionSettings
from ..core.sparse.dictionary import Dictionary, Round
from ..core.sparse.teaching import NOT_THIS, THIS, stroke_crops
from ..core.sparse.training import train_dictionary
from ..core.stack.axes import Layout
from ..core.stack.cache import PieceCache
from ..core.stack.reading import StoredStack
from ..io.reading import read_stack
from ..io.writing import part_of
from .common.controls import button, choice, collapsed, column, form, layer_list, note, offer, row
from .common.forms import DICTIONARY_FILES, SHELF, OptionForm
from .common.panel import Panel
from .common.plots import (
    ACCENT,
    MARK,
    count_along,
    pixmap,
    small_plot,
)
from .common.stack_picker import StackPicker
from .specimen.canvas import one_view
from .specimen.layers import NOT_THIS_COLOUR, THIS_COLOUR, Outcome, carry_out
from .specimen.recognition import DERIVED, originals
from .specimen.specimen import Region, Request, Specimen, Teaching, full_resolution
from .specimen.view import go_to_plane, reveal, visible_region
from .tasks import Task

_SHOWN = 64

_TOOLS = {
    "this": (THIS, THIS_COLOUR, "Paint the layer that you want, in planes where it is sharp."),
    "not this": (NOT_THIS, NOT_THIS_COLOUR, "Paint what is in its way, where that is sharp."),
    "erase": (0, "", "Rub strokes out."),
}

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


def painted_crops(
    specimen: Specimen, teaching: Teaching, channel: int, progress: Progress | None
) -> tuple[list[Any], list[Any]]:
    """The examples and the counter-examples under some strokes. It reads the planes."""
    stack = specimen.stack(teaching.region)
    layout, cache = Layout(stack.axes, stack.shape), PieceCache(stack.cache_bytes)
    stored = StoredStack(stack, layout, (0,) * len(layout.stack_axes), cache)

    def read(z: int, window: Window) -> Any:
        return stored.read(z, window)[:, :, channel]

    with Run(progress=progress) as run:
        crops = stroke_crops(read, teaching.labels, run)
    if not all(crops):
        missing = "not this" if crops[0] else "this"
        raise FusionError(f"There is no stroke of “{missing}”. Paint a few, where it is sharp.")
    return crops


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


class TeachingForm:
    """A stack, a channel, brushes and a name."""

    def __init__(self, panel: Panel) -> None:
        self._panel, self._viewer = panel, panel.viewer
        self.picker = StackPicker(panel.session)
        self.channel = choice("Channel", "The channel in which the two layers differ most.")
        self.name = LineEdit(label="Name", tooltip="What the dictionary is called in Fuse.")
        self.tools = {
            name: button(name.capitalize(), partial(self._pick_up, label), tooltip)
            for name, (label, _, tooltip) in _TOOLS.items()
        }
        for name, (_, colour, _) in _TOOLS.items():
            self.tools[name].native.setStyleSheet(f"border-bottom: 3px solid {colour or 'grey'}")
        brushes = row(*self.tools.values(), label="Paint")
        self.widget = form(*self.picker.widgets, self.channel, brushes, self.name)
        self._viewer.dims.events.point.connect(self._on_move)

    def close(self) -> None:
        """Stop following the sliders."""
        self._viewer.dims.events.point.disconnect(self._on_move)

    def title(self) -> str:
        """The name that was typed, or else the proposed one."""
        return self.name.value.strip() or self.name.native.placeholderText()

    def follow(self) -> None:
        """Show the current specimen."""
        self.picker.follow()
        specimen = self._panel.session.current
        names = (specimen and specimen.channel_names) or ("channel",)
        offer(self.channel, [(f"{name} [{n}]", n) for n, name in enumerate(names)])
        self.channel.visible = len(names) > 1
        self.name.native.setPlaceholderText(f"taught on {specimen.name}" if specimen else "")

    def _pick_up(self, label: int) -> None:
        viewer, layers, session = self._viewer, self._viewer.layers, self._panel.session
        session.adopt_file_calibration(specimen := self.picker.specimen())
        region, teaching = specimen.stack_at(viewer.dims.point), specimen.teaching
        if teaching is None or (teaching.region != region and not teaching.labels.any()):
            blank = np.zeros([specimen.geometry()[letter].length for letter in "ZYX"], np.uint8)
            session.teaching_layer(specimen, Teaching(blank, region))
        elif teaching.region != region:
            raise FusionError(
                "The strokes lie on another time point. Go back to it, or delete their layer."
            )
        one_view(viewer)
        if specimen.result is not None:
            reveal(viewer, specimen.result, planes=True)
        layer = specimen.annotations["teaching"]
        viewer.dims.ndisplay = 2
        layers.move(layers.index(layer), len(layers))
        layers.selection.active, layer.visible = layer, True
        layer.selected_label = label or layer.selected_label
        layer.mode = "paint" if label else "erase"
        self._on_move()
        self._panel.say("Move the Z slider to where it is sharp, and brush over it.")

    def _on_move(self, *_: Any) -> None:
        """Planes that are layers have no slider, so they follow that of the strokes."""
        specimen, viewer = self._panel.session.current, self._viewer
        layer = specimen.annotations.get("teaching") if specimen else None
        if specimen and specimen.across == "Z" and layer is not None and layer.visible:
            go_to_plane(viewer, specimen, specimen.geometry().nearest(viewer.dims.point)["Z"])


class TrainWidget(Panel):
    """Teaches a dictionary from strokes, or learns one from pictures, and selects it in Fuse."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.dictionary: Dictionary | None = None
        self._files: list[Path] = []
        self._rounds: list[Round] = []
        self._drawn = 0
        self._taught: weakref.ref[Specimen] | None = None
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

    def follow(self) -> None:
        """List the Image layers, and start with the topmost that is not a result."""
        self.teaching.follow()
        images = [layer for layer in self.viewer.layers if isinstance(layer, Image)]
        offer(self.layers, [(layer.name, layer) for layer in images])
        if not self.layers.value and not self._files:
            self.layers.value = originals(images)[-1:]
        if self._taught is not None and self._taught() is not self.session.current:
            self._taught, self.verdict.value = None, ""
            self.atoms.widget.hide()
            self.say("")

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
        if (specimen := self.session.current) is None or specimen.teaching is None:
            self._learn()
        else:
            self._teach(specimen, specimen.teaching)

    def _teach(self, specimen: Specimen, teaching: Teaching) -> None:
        name, seed = self.teaching.title(), self.weights.values()["seed"]
        channel = self.teaching.channel.value if len(specimen.channel_names) > 1 else None
        region = {**teaching.region, **self._preview_part(specimen)}

        def work(progress: Progress) -> tuple[Dictionary, Outcome]:
            reading, learning, fusing = (part_of(progress, *ends) for ends in _STEPS)
            wanted, ignored = painted_crops(specimen, teaching, channel or 0, reading)
            taught = train_dictionary(wanted, ignore=ignored, seed=seed, progress=learning)
            settings = FusionSettings(CNNSR(dictionary=taught.named(name)), channel)
            request = Request(specimen, settings, region, trial="preview")
            return taught.named(name), carry_out(request, (), fusing)

        def show(outcome: tuple[Dictionary, Outcome]) -> Iterator[None]:
            if (strokes := specimen.annotations.get("teaching")) is not None:
                strokes.visible, strokes.mode = False, "pan_zoom"
            self._show(outcome[0], specimen, channel=channel)
            yield from self.session.showing(outcome[1])

        self.start("Training", work, show)

    def _preview_part(self, specimen: Specimen) -> Region:
        """As much as fuses within seconds: all, or the middle of what is in view."""
        one_view(self.viewer)
        region = {letter: range(specimen.geometry()[letter].length) for letter in "YX"}
        if max(map(len, region.values())) > _PREVIEW_SIDE:
            with suppress(FusionError):  # In 3-D, or with the stack out of view.
                region = visible_region(self.viewer, specimen)
        for letter, span in region.items():
            spare = max(len(span) - _PREVIEW_SIDE, 0) // 2
            region[letter] = span[spare : len(span) - spare]
        return region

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

        self.start("Training", work, partial(self._show, specimen=self.session.current))

    def _show(
        self,
        dictionary: Dictionary,
        specimen: Specimen | None,
        path: Path | None = None,
        channel: int | None = None,
    ) -> None:
        self.dictionary = dictionary
        SHELF.add(dictionary, path)
        if specimen is not None:
            specimen.use(
                _with_dictionary(specimen.settings or FusionSettings(), dictionary, channel)
            )
            self._taught = weakref.ref(specimen)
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
        self.say(
            f"“{SHELF.names[dictionary]}” is now {'selected' if specimen else 'a choice'} in Fuse."
        )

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
            self._show(Dictionary.load(path), self.session.current, path)


def _with_dictionary(
    settings: FusionSettings, dictionary: Dictionary, channel: int | None
) -> FusionSettings:
    """The settings with a dictionary, and with focus judged on the channel that taught it."""
    method = settings.method
    if isinstance(method, CNNSR) and not dictionary.lesson:
        method = replace(method, dictionary=dictionary)
    else:
        method = CNNSR(dictionary=dictionary)
    focus_channel = settings.focus_channel if channel is None else channel
    return replace(settings, method=method, focus_channel=focus_channel)
