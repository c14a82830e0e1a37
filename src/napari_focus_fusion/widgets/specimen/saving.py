"""Write a fusion to files, with its edits, calibration and provenance."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from ...core.api import fuse
from ...core.base.errors import FusionError
from ...core.base.options import declared
from ...core.base.run import Progress
from ...core.result import FusionResult
from ...core.stack.calibration import STEP_AXES
from ...io.opening import Opening
from ...io.reading import read_stack
from ...io.stack import FileStack
from ...io.work import Work
from ...io.writing import save_work, saved_paths
from .reader import ORIGIN
from .specimen import FinishedFusion, LayerInput

STACK_FILES = "OME-TIFF (*.ome.tif);;ImageJ TIFF (*.tif);;OME-Zarr (*.ome.zarr)"
IMAGE_FILES = f"{STACK_FILES};;PNG (*.png);;JPEG (*.jpg)"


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


def file_name(title: str, ending: str) -> str:
    """A name to propose in a dialog, whatever characters a layer's name holds."""
    return "".join(c if c.isalnum() or c in "-." else "_" for c in title) + ending


def proposed_path(fusion: FinishedFusion, ending: str) -> Path:
    """A name beside the saved result, or beside the stack but never among its planes."""
    paths = [fusion.saved_as] if fusion.saved_as else source_paths(fusion.source)
    folder = paths[0].absolute().parent if paths else Path()
    return (folder.parent if len(paths) > 1 else folder) / file_name(fusion.source.name, ending)


def check_not_source(path: Path, source: LayerInput) -> None:
    """Refuse to write over what the layers were opened from, or into their folder's planes."""
    for read in source_paths(source):
        if path.exists() and path.resolve().is_relative_to(read.resolve()):
            raise FusionError(f"{path} is among the files of this stack. Choose another name.")


def save_fusion(fusion: FinishedFusion, path: Path, maps: bool, progress: Progress) -> None:
    """Write the result, in place of any files of these names. A series is fused as it goes."""
    source = fusion.requested
    for target in saved_paths(path, maps).values():
        check_not_source(target, source)

    def write(result: FusionResult, **more: Any) -> None:
        work = Work(_with_origin(result, source), **more)
        files, stack = source_files(source), source.stack
        save_work(
            work, path, source=files, stack=stack, maps=maps, overwrite=True, progress=progress
        )

    if fusion.series is not None:
        write(fuse(source.stack.data, **fusion.settings.keywords()))
        return
    with fusion.retouch.settled() as settled:
        slab, strokes = fusion.settings.slab, fusion.retouch.strokes()
        write(fusion.project(slab) if slab else settled, fused=slab and settled, strokes=strokes)


def _with_origin(result: FusionResult, source: LayerInput) -> FusionResult:
    provenance = dict(result.provenance)
    if stack := source_files(source):
        provenance |= {"input": provenance["input"] | stack.request, "axes": stack.axes}
    if source.region:
        region = {letter: [span.start, span.stop] for letter, span in source.region.items()}
        provenance["input"] = {**provenance["input"], "region": region}
    return replace(result, provenance=provenance)
