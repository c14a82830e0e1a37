"""The pixel size from a line along a stage micrometer, and those kept under objectives' names."""

import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from magicgui.widgets import LineEdit

from ...core.base.atomic import whole_file
from ...core.base.errors import FusionError, check_number
from ...core.base.options import Number
from ...core.drawing import Shape
from ...core.stack.calibration import MICROMETRE, STEP_RANGE
from ...core.topography.measuring import line_length
from ..common.controls import NumberBox, button, choice, offer, row
from ..common.panel import Panel
from ..specimen.specimen import Specimen
from ..tasks import notifying

_VERSION = 1
_NO_OBJECTIVE = ""
_SHORTEST_PIXELS = 10


def objectives_path() -> Path:
    """The user's own file, which outlasts updates."""
    from platformdirs import user_state_path

    return user_state_path("napari-focus-fusion", appauthor=False) / "objectives.json"


def load_objectives() -> dict[str, float]:
    """Pixel sizes in micrometres, by the names under which they were kept."""
    if not (path := objectives_path()).exists():
        return {}
    try:
        entries = json.loads(path.read_bytes())
        check_number("Its version", entries["version"], 1, _VERSION, whole=True)
        for name, size in entries["pixel_sizes"].items():
            check_number(f"The pixel size of {name!r}", size, *STEP_RANGE)
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise FusionError(
            f"Cannot read the objectives in {path}: {error} Mend the file, or delete it."
        ) from error
    return dict(entries["pixel_sizes"])


def save_objectives(sizes: dict[str, float]) -> None:
    """Replace all that are kept."""
    (path := objectives_path()).parent.mkdir(parents=True, exist_ok=True)
    with whole_file(path, overwrite=True) as written:
        written.write_text(json.dumps({"version": _VERSION, "pixel_sizes": sizes}, indent=2))


class MicrometerForm:
    """Sets the current specimen's pixel size. `line` gives the line that the user means."""

    def __init__(self, panel: Panel, line: Callable[[], Shape | None]) -> None:
        self._panel, self._line = panel, line
        self._sizes: dict[str, float] = {}
        length = Number("", "", *STEP_RANGE, unit=MICROMETRE, hint="true length")
        self.length = NumberBox(length)
        self.length.tooltip = "Draw a line along a stage micrometer, and type its true length."
        self.set_button = button("Set", self._calibrate, "Set the pixel size from this length.")
        self.objective = choice("", "Choosing an objective sets the pixel size that it has kept.")
        self.objective.changed.connect(self._on_objective)
        self.forget_button = button("Forget", self._forget, "Take this objective off the list.")
        self.name = LineEdit(tooltip="Name the camera and its binning too, if you use several.")
        self.name.native.setPlaceholderText("like 10× dry")
        self.keep_button = button("Keep", self._keep, "Keep the pixel size under this name.")
        self.rows = [
            row(self.length, self.set_button, label="The line is"),
            row(self.objective, self.forget_button, label="Objective"),
            row(self.name, self.keep_button, label="Keep as"),
        ]
        for each in self.rows:
            each.native.layout().setStretch(0, 1)

    def reload(self) -> None:
        """Read the objectives, to which another window may have added."""
        with notifying(self._panel.native):
            self._sizes = load_objectives()
        sizes = sorted(self._sizes.items())
        named = [(f"{name}: {size:.4g} {MICROMETRE}", name) for name, size in sizes]
        offer(self.objective, [("none", _NO_OBJECTIVE), *named])
        self.follow()

    def follow(self) -> None:
        """Show the objective that has the specimen's pixel size, if one does."""
        specimen = self._panel.session.current
        own = specimen.calibration.steps().get("pixel_size", 0) if specimen else 0
        names = [name for name, size in self._sizes.items() if math.isclose(size, own)]
        if self.objective.value not in names:
            with self.objective.changed.blocked():
                self.objective.value = next(iter(names), _NO_OBJECTIVE)
        self.forget_button.enabled = bool(names)

    def _specimen(self) -> Specimen:
        self._panel.session.catch_up()
        if (specimen := self._panel.session.current) is None:
            raise FusionError("There is no picture to calibrate. Open one first.")
        return specimen

    def _set(self, size: float) -> None:
        specimen = self._specimen()
        specimen.calibrate(specimen.calibration.with_steps(pixel_size=size))
        self._panel.say(f"The pixel size is now {size:.5g} {MICROMETRE}.")

    def _calibrate(self) -> None:
        line, length = self._line(), self.length.value
        pixels = line_length(line, np.ones(2)) if line else 0
        if pixels < _SHORTEST_PIXELS or length is None:
            raise FusionError("Draw a long line along the micrometer, and type its true length.")
        self._set(length / pixels)

    def _on_objective(self, name: Any) -> None:
        with notifying(self._panel.native):
            if name in self._sizes:
                self._set(self._sizes[name])
        self.follow()

    def _keep(self) -> None:
        name, size = self.name.value.strip(), self._specimen().calibration.steps().get("pixel_size")
        if not name or size is None:
            raise FusionError("Set the pixel size, and type a name under which to keep it.")
        before = load_objectives()
        save_objectives(before | {name: size})
        self.name.value = ""
        self.reload()
        was = f", in place of {before[name]:.5g}" if before.get(name, size) != size else ""
        self._panel.say(f"{name} keeps {size:.5g} {MICROMETRE}{was}.")

    def _forget(self) -> None:
        save_objectives({k: v for k, v in load_objectives().items() if k != self.objective.value})
        self.reload()
