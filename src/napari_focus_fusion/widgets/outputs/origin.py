"""Find the files behind a source, for provenance and for the matching command line."""

from pathlib import Path
from typing import Any

from ...core.base.errors import FusionError
from ...core.base.options import declared
from ...core.stack.calibration import STEP_AXES
from ...io.opening import Opening
from ...io.reading import read_stack
from ...io.stack import FileStack
from ..inputs.layer_input import LayerInput
from ..opening.file_layers import ORIGIN


def source_paths(source: LayerInput) -> list[Path]:
    """The files and folders that the layers were opened from, each once."""
    names = [
        name
        for member in source.members
        for name in member.metadata.get(ORIGIN, {}).get("paths", [member.path])
    ]
    return [Path(name) for name in dict.fromkeys(names) if name]


def source_files(source: LayerInput) -> FileStack | None:
    """The files, read with the source's axes, if they hold its layers whole and nothing else.

    Their `request` has the pixel size and the Z step in which the layers differ from them.
    """
    whole = source.cropped({}).stack
    first = source.members[0]
    origin: dict[str, Any] = first.metadata.get(ORIGIN, {})
    axes = whole.axes
    if origin and source.across != "Z":
        channels = [member.metadata.get(ORIGIN, {}).get("channel") for member in source.members]
        if channels != list(range(len(channels))):
            return None
        shown = sorted(origin["axes"].replace("C", ""), key="ZYXS".find)
        chosen = dict(zip(shown, source.layer_axes, strict=False))
        axes = "".join(chosen.get(letter, letter) for letter in origin["axes"])
    if not (paths := source_paths(source)):
        return None
    opening = {n: origin[n] for n in declared(Opening).keys() - STEP_AXES.keys() if n in origin}
    opening["axes"] = axes
    try:
        stack = read_stack(paths, **opening)
    except FusionError:
        return None
    stack.request |= source.calibration.steps(unlike=stack.calibration)
    in_order = source.across != "Z" or list(stack.paths) == paths
    return stack if in_order and _sizes(stack) == _sizes(whole) else None


def _sizes(stack: Any) -> dict[str, int]:
    return {a: n for a, n in zip(stack.axes, stack.shape, strict=True) if n > 1}
