"""Write a fusion to files, with its edits, calibration and provenance."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...core.api import fuse
from ...core.base.errors import FusionError
from ...core.base.run import Progress
from ...core.maps import MAPS
from ...core.result import FusionResult
from ...io.writing import write_result
from ..inputs.layer_input import LayerInput
from ..opening.file_layers import name_of
from .finished import FinishedFusion
from .origin import source_files, source_paths

IMAGE_FILES = (
    "OME-TIFF (*.ome.tif);;ImageJ TIFF (*.tif);;OME-Zarr (*.ome.zarr);;PNG (*.png);;JPEG (*.jpg)"
)


def file_name(title: str, ending: str) -> str:
    """A name to propose in a dialog, whatever characters a layer's name holds."""
    return "".join(c if c.isalnum() or c in "-." else "_" for c in title) + ending


def map_paths(path: Path) -> dict[str, Path]:
    """Where the maps go that are saved beside an image, by their keyword in `write_result`."""
    return {key: path.with_name(f"{name_of(path)}_{MAPS[key].name}.ome.tif") for key in MAPS}


def check_not_source(path: Path, source: LayerInput) -> None:
    """Refuse to write over what the layers were opened from, or into their folder's planes."""
    for read in source_paths(source):
        if path.exists() and path.resolve().is_relative_to(read.resolve()):
            raise FusionError(f"{path} is among the files of this stack. Choose another name.")


def save_fusion(
    fusion: FinishedFusion, path: Path, maps: Mapping[str, Any], progress: Progress
) -> None:
    """Write the result, in place of any files of these names. A series is fused as it goes."""
    source = fusion.requested
    for target in (path, *maps.values()):
        check_not_source(target, source)

    def write(result: FusionResult) -> None:
        write_result(
            _with_origin(result, source),
            path,
            overwrite=True,
            progress=progress,
            **maps,
        )

    if fusion.series is None:
        with fusion.retouch.settled() as result:
            write(result)
    else:
        write(fuse(source.stack.data, **fusion.settings.keywords()))


def _with_origin(result: FusionResult, source: LayerInput) -> FusionResult:
    provenance = dict(result.provenance)
    if stack := source_files(source):
        provenance |= {"input": provenance["input"] | stack.request, "axes": stack.axes}
    if source.region:
        region = {letter: [span.start, span.stop] for letter, span in source.region.items()}
        provenance["input"] = {**provenance["input"], "region": region}
    return replace(result, provenance=provenance)
