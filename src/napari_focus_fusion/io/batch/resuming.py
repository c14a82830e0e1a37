"""Whether a result that is there already is the one that a batch would write."""

import hashlib
import json
import os
import zlib
from functools import cached_property
from pathlib import Path
from typing import Any

from ...core.base.errors import FusionError
from ...core.settings import FusionSettings
from ...core.stack.calibration import STEP_AXES
from ..reading import read_provenance
from ..record import Record
from ..sources.base import reading
from ..stack import FileStack

_SAMPLES, _SAMPLE_BYTES = 4, 4096


class Fingerprint:
    """What a stack was made of. Moving the batch's folder, `root`, does not change it."""

    def __init__(self, stack: FileStack, root: Path) -> None:
        self._stack, self._root = stack, root
        self._stamps = stack.stamps()

    @cached_property
    def digest(self) -> str:
        """Of the planes' places and calibration, and of each file's size, time and some bytes."""
        stack = self._stack
        places = [os.path.relpath(path, self._root).replace(os.sep, "/") for path in stack.paths]
        described = json.loads(Record(stack.axes, stack.shape, stack.calibration).to_json())
        known = {name: value for name, value in described["calibration"].items() if value}
        # A set, since a file behind a link is listed under both of its paths.
        files = {(*stamp[:2], _sampled(file, stamp[0])) for file, stamp in self._stamps.items()}
        facts = [stack.axes, stack.shape, places, stack.request.get("series"), known, sorted(files)]
        return f"2-{_hashed(facts)}"

    def has_steps_of(self, recorded: dict[str, Any]) -> bool:
        """Whether the same calibration was typed for a result's input as for this one."""
        return all(recorded.get(name) == self._stack.request.get(name) for name in STEP_AXES)

    def matches(self, recorded: dict[str, Any]) -> bool:
        """Whether a result's record of its input describes this one."""
        if str(recorded["fingerprint"]).startswith("2-"):
            return bool(recorded["fingerprint"] == self.digest)
        # The first version knew the files only by their last names, and had no further options.
        stack = self._stack
        facts: list[Any] = [stack.axes, stack.shape, [path.name for path in stack.paths]]
        facts += [(file.name, *stamp[:2]) for file, stamp in self._stamps.items()]
        options = stack.request.keys() - {"paths", "axes", "series"}
        same_options = all(recorded.get(name) == stack.request[name] for name in options)
        return same_options and recorded["fingerprint"] == _hashed(facts)


def difference(path: Path, settings: FusionSettings, fingerprint: Fingerprint) -> str | None:
    """How a file differs from the result of these settings and this input, if it does."""
    try:
        made = read_provenance(path)
        same_input = fingerprint.matches(made["input"])
        used = FusionSettings.from_dict(made)  # Earlier releases had fewer options.
    except (FusionError, KeyError, TypeError):
        return "is not a whole result of a batch"
    if used != settings or made.get("dictionary_hash") != settings.to_dict().get("dictionary_hash"):
        return "was made with other settings"
    if same_input:
        return None
    if not fingerprint.has_steps_of(made["input"]):
        return "was made with another pixel size or Z step"
    return "its input has changed since"


def earlier_warnings(path: Path) -> list[str]:
    """The warnings that a batch's result was written with."""
    return list(read_provenance(path)["input"].get("warnings", ()))


def _hashed(facts: list[Any]) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:16]


def _sampled(path: Path, size: int) -> int:
    """A checksum of a few stretches, which tells apart files that were given one size and time."""
    checksum = 0
    with reading(path), path.open("rb", buffering=0) as file:
        for number in range(_SAMPLES):
            file.seek(max(size - _SAMPLE_BYTES, 0) * number // (_SAMPLES - 1))
            checksum = zlib.crc32(file.read(_SAMPLE_BYTES), checksum)
    return checksum
