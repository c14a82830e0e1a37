"""A specimen's work to files and back."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from napari.utils.colormaps import AVAILABLE_COLORMAPS, Colormap

from ...core.api import fuse
from ...core.base.errors import FusionError, gathered_warnings
from ...core.base.options import checked, declared, values_of
from ...core.base.run import Progress
from ...core.compose.slab import Slab
from ...core.result import FusionResult
from ...core.settings import FusionSettings
from ...core.stack.calibration import STEP_AXES
from ...io.marks import Marks, sizes_of
from ...io.read_options import ReadOptions
from ...io.reading import FileStack, read_stack
from ...io.recovery import Recovery
from ...io.saved import SavedResult, WrongSource
from ...io.work import Work
from ...io.writing import save_work, saved_paths
from .layers import Outcome, extra_specs, main_specs
from .mosaic import Mosaic
from .recognition import ORIGIN
from .session import Session
from .specimen import Fusion, Request, Specimen, State, Teaching
from .view import reveal

STACK_FILES = "OME-TIFF (*.ome.tif);;ImageJ TIFF (*.tif);;OME-Zarr (*.ome.zarr)"
IMAGE_FILES = f"{STACK_FILES};;PNG (*.png);;JPEG (*.jpg)"

_SAVED_MAPS = ("height", "confidence")


def source_files(specimen: Specimen) -> FileStack | None:
    """The files, read with the specimen's axes, if they hold its layers whole and nothing else.

    Their `request` has the pixel size and the Z step in which the specimen differs from them.
    """
    whole, paths, axes = specimen.pixels(), specimen.paths, specimen.axes
    origins = [layer.metadata.get(ORIGIN, {}) for layer in specimen.layers]
    origin: dict[str, Any] = origins[0]
    if origin and specimen.across != "Z":
        if [each.get("channel") for each in origins] != list(range(len(origins))):
            return None
        shown = sorted(origin["axes"].replace("C", ""), key="ZYXS".find)
        chosen = dict(zip(shown, specimen.layer_axes, strict=False))
        axes = "".join(chosen.get(letter, letter) for letter in origin["axes"])
    if not paths:
        return None
    opening: dict[str, Any] = {
        n: origin[n] for n in declared(ReadOptions).keys() - STEP_AXES.keys() if n in origin
    }
    opening["axes"] = axes
    try:
        with gathered_warnings():  # They were shown when it was opened.
            stack = read_stack(paths, **opening)
    except FusionError:
        return None
    stack.request |= specimen.calibration.steps(unlike=stack.calibration)
    in_order = specimen.across != "Z" or list(stack.paths) == paths
    return stack if in_order and sizes_of(stack) == sizes_of(whole) else None


def proposed_path(fusion: Fusion, ending: str) -> Path:
    """A name beside the saved result, or beside the stack but never among its planes."""
    paths = [fusion.saved_as] if fusion.saved_as else fusion.specimen.paths
    sample = fusion.specimen.layers[0].source.sample and not fusion.saved_as
    folder = paths[0].absolute().parent if paths and not sample else Path()
    name = "".join(c if c.isalnum() or c in "-." else "_" for c in fusion.specimen.name)
    return (folder.parent if len(paths) > 1 else folder) / (name + ending)


def check_not_source(path: Path, specimen: Specimen) -> None:
    """Refuse to write over what the layers were opened from, or into their folder's planes."""
    for read in specimen.paths:
        if path.exists() and path.resolve().is_relative_to(read.resolve()):
            raise FusionError(f"{path} is among the files of this stack. Choose another name.")


@dataclass(frozen=True)
class Snapshot:
    """A result as the viewer shows it at one moment. Any thread may then write it."""

    fusion: Fusion
    state: State
    slab: Slab | None
    view: dict[str, Any]

    @classmethod
    def of(cls, fusion: Fusion) -> Self:
        """Take note of the picture in view, and of the names and looks of the layers."""
        looks = {key: _looks(layer) for key, layer in _saved_layers(fusion).items()}
        view: dict[str, Any] = {
            "layers": looks,
            "name": fusion.specimen.name,
            "trial": fusion.request.trial,
        }
        if (slab := fusion.settings.slab) and not fusion.shown_slab():
            view["hidden slab"] = values_of(slab)
        return cls(fusion, fusion.state, fusion.shown_slab(), view)

    def save(self, path: Path, maps: bool, progress: Progress | None = None) -> State:
        """Write it, in place of any files of these names, and return the state that was saved."""
        fusion, specimen = self.fusion, self.fusion.specimen
        if fusion.coarse:
            raise FusionError("This preview has coarse pixels. Press Fuse, and save that result.")
        for target in saved_paths(path, maps or fusion.browsed).values():
            check_not_source(target, specimen)
        files, stack = source_files(specimen), specimen.stack(fusion.request.region)
        with self._work(files) as (work, state):
            save_work(
                work, path, source=files, stack=stack, maps=maps, overwrite=True, progress=progress
            )
        return state

    def keep(self, recovery: Recovery) -> None:
        """Write it as an autosave."""
        specimen = self.fusion.specimen
        files, stack = source_files(specimen), specimen.stack(self.fusion.request.region)
        with self._work(files) as (work, _):
            recovery.keep(work, specimen.name, source=files, stack=stack)

    @contextmanager
    def _work(self, files: FileStack | None) -> Iterator[tuple[Work, State]]:
        fusion, region = self.fusion, self.fusion.request.region
        given: dict[str, Any] = dict(files.request) if files else {}
        if region:
            given["region"] = {letter: [span.start, span.stop] for letter, span in region.items()}

        def traced(result: FusionResult) -> FusionResult:
            provenance = result.provenance | {"input": result.provenance["input"] | given}
            return replace(result, provenance=provenance | ({"axes": files.axes} if files else {}))

        if fusion.browsed:  # The series is fused as it is written.
            settings = fusion.settings.with_slab(self.slab)
            series = fuse(fusion.specimen.stack(region).data, **settings.keywords())
            yield Work(traced(replace(series, drawing=fusion.drawing)), view=self.view), self.state
            return
        with fusion.settled() as fused:
            work = Work(traced(fused), strokes=fusion.retouch.strokes(), view=self.view)
            if self.slab:
                work = replace(work, result=traced(fusion.project(self.slab)), fused=fused)
            if teaching := fusion.specimen.teaching:
                work = replace(work, teaching=teaching.labels, teaching_at=teaching.at)
            yield work, self.state._replace(strokes=fusion.retouch.revision)


@dataclass(frozen=True)
class Reopened:
    """Saved work on its specimen, ready to be shown."""

    saved: SavedResult
    work: Work
    outcome: Outcome

    @classmethod
    def read(cls, saved: SavedResult, specimen: Specimen, progress: Progress | None = None) -> Self:
        """Read it without fusing again, on any thread. Another stack raises `WrongSource`."""
        try:
            stack = specimen.stack(saved.region)
        except FusionError as error:
            raise WrongSource(*error.parts) from error
        is_mosaic = "mosaic" in saved.provenance
        retouch, work = (None, saved.read()) if is_mosaic else saved.restore(stack, progress)
        looks, trial = (
            _entry(work.view, "layers"),
            "preview" * (work.view.get("trial") == "preview"),
        )
        extras = tuple(kind for kind in _SAVED_MAPS if any(k.startswith(kind) for k in looks))
        hidden = _entry(work.view, "hidden slab")
        settings = replace(saved.settings, **checked(FusionSettings, hidden))
        request = Request(specimen, settings, saved.region, extras, trial=trial)
        fusion = (
            Fusion(request, retouch, saved.region)
            if retouch
            else Mosaic.reopened(request, work.result)
        )
        if retouch and (slab := request.settings.slab):
            fusion.projection = fusion.project(slab, progress)
        return cls(saved, work, Outcome(fusion, main_specs(fusion) + extra_specs(fusion, extras)))

    def showing(self, session: Session) -> Iterator[None]:
        """Add its layers, with a yield between them, and bring back all that was saved with it."""
        fusion, work = self.outcome.fusion, self.work
        specimen, first = fusion.specimen, not fusion.specimen.results
        yield from session.showing(self.outcome)
        if fusion not in specimen.results:
            return
        for key, layer in _saved_layers(fusion).items():
            if first or not key.startswith("source"):
                _give_looks(layer, _entry(_entry(work.view, "layers"), key))
        if first and len(specimen.layers) == 1 and isinstance(name := work.view.get("name"), str):
            specimen.layers[0].name = name
        if self.saved.settings.slab is None:
            reveal(session.viewer, fusion)
        active = session.viewer.layers.selection.active
        if (strokes := restore_teaching(session, specimen, work)) is not None:
            strokes.visible, session.viewer.layers.selection.active = False, active
        fusion.drawing = work.result.drawing
        specimen.use(fusion.settings)
        if self.saved.is_autosave:
            fusion.painted = fusion.retouch.edited
            specimen.mark_recovered()
        else:
            specimen.mark_saved(fusion, fusion.state, self.saved.path)


def restore_teaching(session: Session, specimen: Specimen, saved: Work | Marks) -> Any:
    """Give a specimen without teaching strokes those that were saved, and return their layer."""
    if saved.teaching is None or specimen.teaching:
        return None
    if saved.teaching.shape != tuple(specimen.geometry()[letter].length for letter in "ZYX"):
        return None
    region = {letter: range(n, n + 1) for letter, n in saved.teaching_at.items()}
    return session.teaching_layer(specimen, Teaching(saved.teaching.copy(), region))


def _saved_layers(fusion: Fusion) -> dict[str, Any]:
    """The layers whose looks are saved, by keys that hold while they show the same channels."""
    specimen = fusion.specimen
    count = len(specimen.layers) if specimen.across == "C" else 1
    found = {f"source {n}": layer for n, layer in enumerate(specimen.layers[:count])}
    found |= {f"{role.kind} {role.channel}": layer for layer, role in fusion.roles.items()}
    return {f"{key} of {count}".removesuffix(" of 1"): layer for key, layer in found.items()}


def _looks(layer: Any) -> dict[str, Any]:
    looks = {"name": layer.name}
    if hasattr(layer, "contrast_limits"):
        colours = layer.colormap
        looks |= {"contrast_limits": [*map(float, layer.contrast_limits)], "gamma": layer.gamma}
        looks["colormap"] = {
            "name": colours.name,
            "colors": colours.colors.tolist(),
            "controls": colours.controls.tolist(),
            "interpolation": str(colours.interpolation),
        }
    return looks


def _give_looks(layer: Any, looks: Mapping[str, Any]) -> None:
    """A look that napari refuses is passed over: the work does not depend on it."""
    for name in _looks(layer).keys() & looks.keys():
        with suppress(ValueError, TypeError, KeyError):
            value = looks[name]
            if name == "colormap":
                value = AVAILABLE_COLORMAPS.get(value["name"]) or Colormap(**value)
            if name != "colormap" or not layer.rgb:
                setattr(layer, name, value)


def _entry(view: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    return found if isinstance(found := view.get(key), Mapping) else {}
