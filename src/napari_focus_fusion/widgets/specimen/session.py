"""The specimens of one viewer: which of them is in view, and the layers that show each.

napari spans its sliders and its units over all layers, hidden ones too. So the layers of the
other specimens wait on shelves, outside the viewer.
"""

import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

from napari.layers import Layer
from napari.utils.notifications import show_info
from psygnal import Signal

from ...core.base.errors import FusionError
from ...core.compose.slab import Slab
from ...core.differences import differences
from ...core.result import FusionResult
from .canvas import is_side_by_side, keeping_view, one_view
from .drawing import show_drawing
from .following import (
    PaintFollower,
    Scheduler,
    SeriesBrowser,
    follow_geometry,
    lay_results,
    refill,
)
from .geometry import Geometry, axis_label, lay, unit_of
from .layers import LayerSpec, Outcome, index_specs, slab_specs, teaching_spec
from .recognition import (
    DERIVED,
    ORIGIN,
    guess_stack,
    has_planes,
    lost_metadata,
    originals,
    picture_size,
    remember_file,
)
from .relief import ReliefView
from .specimen import PICTURES, Fusion, Role, Specimen, Teaching
from .view import bring_out

_BRUSH_PIXELS = 24
_TRUTH = {"truth": True}
_SAVED_LOOKS = ("name", "colormap", "contrast_limits", "gamma")
_LISTED = ("inserted", "removed", "reordered", "name")
_NOTICED = ("scale", "units", "translate", "affine", "rotate", "shear", "visible", *_LISTED)


@dataclass(eq=False)
class _Shelf:
    """Layers that are out of the viewer, and how they were being looked at."""

    layers: list[Any]
    active: Any
    point: tuple[float, ...]
    camera: dict[str, Any]


class Session:
    """Keeps a viewer's layers in step with its specimens, in both directions.

    Attributes
    ----------
    specimens, current
        All that are open, and the one that the docks work on.
    docks
        The number of open docks. Without one, nothing that napari opens displaces other layers.
    relief
        The 3-D view of the current result.
    donor
        A result that is in view only to be painted from.
    """

    changed = Signal()
    """The specimens, the current one, its results or what is unsaved have changed."""
    leaving = Signal(object)
    """A result or a specimen is about to be given up, because its layers are gone."""

    def __init__(self, viewer: Any, scheduler: Scheduler | None = None) -> None:
        self._viewer, self.scheduler = weakref.ref(viewer), scheduler or Scheduler()
        self.specimens: list[Specimen] = []
        self.current: Specimen | None = None
        self.docks = 0
        self.donor: Fusion | None = None
        self._shelves: dict[Specimen, _Shelf] = {}
        self._hidden: dict[Specimen, list[Any]] = {}
        self._followers: dict[Fusion, PaintFollower | SeriesBrowser] = {}
        self._arrivals: list[Any] = []
        self._erased: list[tuple[Specimen, str]] = []
        self._before: Specimen | None = None
        self._busy = self._due = self._untold = False
        self.relief = ReliefView(self)
        viewer.layers.events.connect(self._on_layers)
        viewer.layers.selection.events.active.connect(self._on_selection)
        self._guess()

    @property
    def viewer(self) -> Any:
        """The viewer, which outlives the session."""
        return self._viewer()

    @property
    def result(self) -> Fusion | None:
        """The result that the docks work on."""
        return self.current.result if self.current else None

    @property
    def results(self) -> list[Fusion]:
        """The results of all specimens."""
        return [fusion for specimen in self.specimens for fusion in specimen.results]

    @property
    def layers(self) -> list[Any]:
        """All layers, in the viewer and on the shelves."""
        shelves = dict.fromkeys(self._shelves.values())
        return [*self.viewer.layers, *(layer for shelf in shelves for layer in shelf.layers)]

    def fusion_of(self, layer: Any) -> Fusion | None:
        """The result that a layer shows."""
        return next((fusion for fusion in self.results if layer in fusion.roles), None)

    def beside(self, specimen: Specimen) -> list[Any]:
        """The layers that are in view whenever a specimen is, with its own."""
        shelf = self._shelves.get(specimen)
        return list(shelf.layers if shelf else self.viewer.layers)

    def own_layers(self, specimen: Specimen) -> list[Any]:
        """The layers of a specimen's stack, results and annotations, from the bottom up."""
        own = {*specimen.layers, *specimen.annotations.values()}
        own.update(layer for each in specimen.results for layer in each.roles)
        return [layer for layer in self.beside(specimen) if layer in own]

    def closing(self, specimen: Specimen) -> list[Any]:
        """The layers that would close with a specimen: all beside it, unless others are there."""
        beside = self.beside(specimen)
        kept = {x for each in self.specimens if each is not specimen for x in self.own_layers(each)}
        gone = self.own_layers(specimen) if kept & set(beside) else beside
        return [layer for layer in gone if layer not in kept]

    # Choosing, opening and closing

    def specimen_of(self, layers: Sequence[Any], axes: str | None = None) -> Specimen:
        """The specimen that some layers form. One that is new is not yet open."""
        axes = axes and str(axes).upper()
        known = (each for each in reversed(self.specimens) if each.is_of(layers, axes))
        return next(known, None) or Specimen(layers, axes)

    def choose(self, specimen: Specimen | None) -> None:
        """Work on a specimen, and leave the layers in the viewer beside it if it is among them."""
        if specimen in self._shelves:
            self._swap(self._shelves[specimen])
        if specimen is not None and specimen not in self.specimens:
            self.specimens.append(specimen)
            specimen.changed.connect(self._on_specimen)
            specimen.calibrated.connect(self._on_calibrated)
            specimen.drawn.connect(self._on_drawn)
        last, self.current = self.current, specimen
        idle = last is not None and not (last.results or last.annotations or last in self._shelves)
        if idle and last is not specimen and last in self.specimens:
            self.specimens.remove(last)  # It was only a choice of layers, which are still there.
        self._on_specimen()

    def switch(self, specimen: Specimen) -> None:
        """Work on a specimen, with no other in view."""
        with self._arranging():
            self.choose(specimen)
            if self._make_room(specimen, shelve=True):
                self.viewer.fit_to_view(layers=self.own_layers(specimen) or None)

    def select(self, fusion: Fusion) -> None:
        """Work on a result, and show it."""
        if fusion.specimen is not self.current:
            self.switch(fusion.specimen)
        fusion.specimen.select(fusion)
        self._bring_out(fusion)

    def open(self, layers: Sequence[Any], specimen: Specimen | None = None) -> None:
        """Show the layers of a stack that was just read, in place of all others."""
        with self._arranging():
            self._shelve(list(self.viewer.layers))
            for layer in layers:
                self.viewer.add_layer(layer)
            self._fit()
            self.choose(specimen or self.specimen_of(guess_stack(originals(layers))))

    def close(self, specimen: Specimen) -> None:
        """Give up a specimen with all its layers, and go back to the last other one."""
        with self._arranging():
            self.relief.leave()
            gone = self.closing(specimen)
            self._drop(specimen)
            self.take_out(gone)
            if self.current is None and self.specimens:
                self.choose((self._in_view() or self.specimens)[-1])

    # Showing results

    def show(self, outcome: Outcome) -> None:
        """Give a new result to its specimen, and add its layers."""
        for _ in self.showing(outcome):
            pass

    def showing(self, outcome: Outcome) -> Iterator[None]:
        """`show`, with a yield between layers: napari takes 0.1 s or more to add each."""
        (fusion, specs), viewer = outcome, self.viewer
        specimen, trial = fusion.specimen, fusion.request.trial
        with self._arranging():
            if specimen not in self._shelves:
                self.relief.leave()
                one_view(viewer)
                self.choose(specimen)
                # Without a dock, nothing would lead back to a shelf.
                if self._make_room(specimen, shelve=self.docks > 0) and not trial:
                    if self.docks and not specimen.series_axes:
                        self._fit()
                    viewer.fit_to_view(layers=self.own_layers(specimen) or None)
            if trial != "comparison":
                self.clear_trials(specimen)
            _tell_apart(fusion, specs)
            if fusion.heir_of is not None:  # Its strokes live on in this one.
                fusion.heir_of.painted, fusion.heir_of = False, None
            self._followers[fusion] = (
                SeriesBrowser(outcome, viewer, self.scheduler)
                if fusion.browsed
                else PaintFollower(fusion, viewer.dims, self.scheduler)
            )
            specimen.add(fusion)
            first, *others = [self._create(spec, fusion) for spec in specs]
            self._put(first, specimen)
        for layer in others:
            yield
            if fusion not in self._followers:  # Its specimen was closed meanwhile.
                return
            self._put(layer, specimen)
        if (drawn := show_drawing(self, specimen)) in viewer.layers:
            viewer.layers.move(viewer.layers.index(drawn), len(viewer.layers))
        if (picture := next(iter(fusion.layers("slab")), first)) in viewer.layers:
            viewer.layers.selection.active = picture
        follow_geometry(specimen)
        if fusion.retouch.result.calibration != fusion.result.calibration:
            lay_results(specimen)  # It was calibrated during the run.
        if not trial:
            self._bring_out(fusion)

    def add_layers(self, specs: Iterable[LayerSpec], fusion: Fusion | None = None) -> list[Any]:
        """Add layers, to a result if one is given. napari numbers a name that is taken."""
        if fusion is not None and fusion not in self._followers:
            return []
        layers = [self._create(spec, fusion) for spec in specs]
        for layer in layers:
            self._put(layer, fusion.specimen if fusion else None)
        return layers

    def annotate(self, specimen: Specimen, kind: str, layer: Any) -> Any:
        """Add the layer that shows a specimen's "drawing" or "teaching", and return it."""
        specimen.annotations[kind] = layer
        with self._arranging():
            self._put(layer, specimen)
        return layer

    def teaching_layer(self, specimen: Specimen, teaching: Teaching) -> Any:
        """Give a specimen its teaching strokes, and return the layer on which they are painted."""
        self.take_out(x for kind, x in specimen.annotations.items() if kind == "teaching")
        specimen.teaching = teaching
        layer = self._create(teaching_spec(specimen, teaching), None)
        layer.brush_size = _BRUSH_PIXELS
        return self.annotate(specimen, "teaching", layer)

    def map_layers(self, fusion: Fusion) -> list[Any]:
        """A result's index maps, which are added if it has none."""
        return fusion.layers("index") or self.add_layers(index_specs(fusion), fusion)

    def repaint(self, fusion: Fusion) -> None:
        """Bring a result's image and slab up to date with its map."""
        if isinstance(follower := self._followers.get(fusion), PaintFollower):
            follower.catch_up()

    def set_slab(self, fusion: Fusion, slab: Slab | None, made: FusionResult | None) -> None:
        """Show a result with another slab, which has been `made`, or with none."""
        before, old = fusion.settings.slab, fusion.layers("slab")
        fusion.request = replace(fusion.request, settings=fusion.settings.with_slab(slab))
        fusion.projection = made
        specs = slab_specs(fusion)
        # A layer that stays keeps the contrast that the user has given it.
        alike = before and slab and not {"sum", "none"} & {before.reduce, slab.reduce}
        if alike and len(old) == len(specs):
            refill(fusion, specs)
        else:
            self.take_out(old)
            self.add_layers(specs, fusion)
        self._bring_out(fusion)
        fusion.specimen.changed.emit()

    def clear_trials(self, specimen: Specimen) -> None:
        """Remove the previews, comparisons and stages of earlier runs, unless they are in use."""
        trials = [f for f in specimen.results if f.request.trial and not f.retouch.edited]
        gone = [layer for fusion in trials for layer in fusion.roles]
        gone += [x for x in self.beside(specimen) if x.metadata.get(DERIVED) == {"trial": True}]
        for fusion in specimen.results:
            gone += [x for x, role in fusion.roles.items() if role.kind.startswith("stage")]
        with self._arranging():
            self.take_out(gone)
            for fusion in trials:
                del self._followers[fusion]
                specimen.remove(fusion)

    def adopt_file_calibration(self, specimen: Specimen) -> None:
        """Give bare layers their file's calibration, so that calibrated results lie on them.

        With anything else in the viewer the layers stay as they are, because annotations drawn on
        them would no longer fit. Heights and saved files are calibrated either way.
        """
        layers = specimen.layers
        alone = set(self.viewer.layers) == set(layers)
        if not (alone and all(map(lost_metadata, layers)) and specimen.calibration.scale):
            return
        if not any(axis_label(layers[0], n) for n in range(layers[0].ndim)):
            for layer in layers:
                layer.axis_labels = list(specimen.layer_axes.removesuffix("S"))
        specimen.calibrate(specimen.calibration)
        subject = f"{specimen.name} now has" if len(layers) == 1 else "The layers now have"
        show_info(f"{subject} the pixel size and axis names that the file records.")

    # Following the viewer

    def catch_up(self) -> None:
        """Take over what was done to the layers.

        That waits until the user's lines have ended, so that a stack has all its layers, and a
        loop that rescales them does not meet values that were already passed on.
        """
        self._due = False
        if self.viewer is None:
            return
        with self._arranging():
            self._welcome()
            while self._erased:
                specimen, kind = self._erased.pop()
                if kind not in specimen.annotations:
                    specimen.erase(kind)
            for specimen in self._in_view():
                follow_geometry(specimen)
            self._follow_screen()

    def _on_layers(self, event: Any) -> None:
        layer = event.sources[0]  # Of a layer's own event, which the list passes on.
        if event.type == "inserted" and originals([event.value]):
            remember_file(event.value)
        if self._busy:
            self._untold |= event.type in _LISTED
            return
        if event.type == "removed":
            self._on_removed(event.value)
        elif event.type == "inserted" and not self.fusion_of(event.value):
            self._before = self._before if self._arrivals else self.current
            self._arrivals.append(event.value)
            if originals([event.value]):
                self._guess(event.value)
        elif event.type == "data" and self.current and layer in self.current.layers:
            self._guess(layer)
        elif event.type == "paint":
            for specimen in self._in_view():
                if layer is specimen.annotations.get("teaching"):
                    specimen.touch(by_hand=True)
        elif event.type in _SAVED_LOOKS:
            for specimen in self._in_view():
                pictures = (x for f in specimen.results for k in PICTURES for x in f.layers(k))
                if layer in (*specimen.layers, *pictures):
                    specimen.touch()
        elif event.type == "visible" and self.result and layer in self.result.layers("slab"):
            self.repaint(self.result)
        if event.type in _LISTED:
            self._on_specimen()
        if event.type in _NOTICED and not self._due:
            self._due = True
            self.scheduler.later(self.catch_up)

    def _on_selection(self, event: Any) -> None:
        """Among results that are side by side, a click in the layer list chooses one."""
        fusion = None if self._busy else self.fusion_of(event.value)
        grid = self.viewer.canvas.grid.enabled
        if fusion and grid and event.value.visible and fusion not in (self.result, self.donor):
            self.choose(fusion.specimen)
            fusion.specimen.select(fusion)

    def _on_specimen(self) -> None:
        self._untold = self._busy
        if not self._busy:
            self.changed.emit()

    def _on_drawn(self, specimen: Specimen) -> None:
        show_drawing(self, specimen)

    def _on_removed(self, layer: Any) -> None:
        with self._arranging():
            if fusion := self.fusion_of(layer):
                if len(fusion.roles) == 1:
                    self.leaving.emit(fusion)
                    del self._followers[fusion]
                    fusion.specimen.remove(fusion)
                del fusion.roles[layer]
            for specimen in self._in_view():
                for kind in [k for k, x in specimen.annotations.items() if x is layer]:
                    del specimen.annotations[kind]
                    self._erased.append((specimen, kind))  # Its results may go next, and keep it.
                if not specimen.results and set(specimen.layers) - set(self.viewer.layers):
                    self._drop(specimen)
            if self.current is None:
                self._guess()

    def _guess(self, newcomer: Any = None) -> None:
        """Work on the topmost stack, if a `newcomer` is part of it."""
        layers = guess_stack(originals(self.viewer.layers))
        if layers and (newcomer is None or newcomer in layers):
            with suppress(FusionError):  # Pressing Fuse will say what is wrong with them.
                self.choose(self.specimen_of(layers))
        elif newcomer is None and (remaining := self._in_view()):
            self.choose(remaining[-1])

    def _welcome(self) -> None:
        """Let a stack that napari has opened from a file or a sample take the others' place."""
        viewer, before = self.viewer, self._before
        new = [layer for layer in self._arrivals if layer in viewer.layers]
        self._arrivals, self._before = [], None
        opened = [layer for layer in originals(new) if layer.source.path or layer.source.sample]
        if not (self.docks and opened and before) or _belongs(opened[-1], before):
            return
        self.choose(None)  # The guess may have mixed old and new planes.
        self._shelve([layer for layer in viewer.layers if layer not in new])
        self._fit()
        self._guess()

    def _follow_screen(self) -> None:
        """Work on the result that can be seen, so that what is saved is what is on screen."""
        if self.viewer.canvas.grid.enabled or (specimen := self.current) is None:
            return
        for layer in reversed(self.viewer.layers):
            fusion = self.fusion_of(layer) if layer.visible else None
            if fusion and fusion.specimen is specimen and fusion.roles[layer].kind in PICTURES:
                if fusion not in (specimen.result, self.donor):
                    specimen.select(fusion)
                return

    def _on_calibrated(self, specimen: Specimen) -> None:
        """Rescale a specimen's layers, its results, and what is drawn on them."""
        old = specimen.geometries[0]
        new = old.calibrated(specimen.calibration)
        moved = list(zip(specimen.layers, specimen.geometries, strict=True))
        moved += [(x, Geometry.of(x, " " * x.ndim)) for x in self._annotations(specimen)]
        in_view = specimen not in self._shelves
        with self._arranging(), keeping_view(self.viewer, old, new) if in_view else nullcontext():
            for layer, geometry in moved:
                lay(layer, geometry.stretched(old, new).keywords())
            specimen.geometries = [Geometry.of(x, specimen.layer_axes) for x in specimen.layers]
            lay_results(specimen)

    def _annotations(self, specimen: Specimen) -> list[Any]:
        """Its own, and other layers on the same pixel grid, unless they may be another stack's."""
        grid = [(axis.scale, axis.unit) for axis in specimen.geometries[0].axes[-2:]]
        found = [
            layer
            for layer in set(self.beside(specimen)) - set(self.own_layers(specimen))
            if grid == [(layer.scale[n], unit_of(layer, n)) for n in (-2, -1)]
        ]
        foreign = originals(found) or any(map(self.fusion_of, found))
        return [*specimen.annotations.values(), *(() if foreign else found)]

    # Moving layers

    @contextmanager
    def _arranging(self) -> Iterator[None]:
        """Change layers without taking that for the user's doing, and tell the docks once."""
        was, self._busy = self._busy, True
        try:
            yield
        finally:
            self._busy = was
        if self._untold:
            self._on_specimen()

    def _in_view(self) -> list[Specimen]:
        return [specimen for specimen in self.specimens if specimen not in self._shelves]

    def _create(self, spec: LayerSpec, fusion: Fusion | None) -> Any:
        layer = Layer.create(spec.data, spec.keywords, spec.layer_type)
        if spec.kind in ("height", "confidence"):
            layer.colorbar.size, layer.colorbar.font_size = (12, 100), 8
            layer.colorbar.visible = True
        if fusion is not None:
            fusion.roles[layer] = Role(spec.kind, spec.channel)
            if spec.kind == "index":
                self._followers[fusion].watch(layer)
        return layer

    def _put(self, layer: Any, specimen: Specimen | None) -> None:
        if specimen in self._shelves:
            self._shelves[specimen].layers.append(layer)
        else:
            self.viewer.add_layer(layer)

    def take_out(self, layers: Iterable[Any]) -> None:
        """Remove layers for good, wherever they are."""
        gone = set(layers)
        for shelf in self._shelves.values():
            shelf.layers = [layer for layer in shelf.layers if layer not in gone]
        for fusion in self.results:
            fusion.roles = {x: role for x, role in fusion.roles.items() if x not in gone}
        self._remove(gone)

    def _remove(self, layers: Iterable[Any]) -> None:
        shown, gone = self.viewer.layers, set(layers)
        if gone := gone & set(shown):
            with self._arranging(), shown.batched_update():  # Or napari collects garbage for each.
                staying = set(shown.selection) - gone
                shown.selection.clear()
                for layer in [layer for layer in reversed(shown) if layer in gone]:
                    shown.remove(layer)
                shown.selection.update(staying)

    def _drop(self, specimen: Specimen) -> None:
        self.specimens.remove(specimen)
        for fusion in specimen.results:
            self.leaving.emit(fusion)
            del self._followers[fusion]
        self.leaving.emit(specimen)
        self._shelves.pop(specimen, None)
        self._hidden.pop(specimen, None)
        self.current = None if self.current is specimen else self.current
        self.donor = self._before = None
        self._arrivals = []
        self._on_specimen()

    def _make_room(self, specimen: Specimen, *, shelve: bool) -> bool:
        """Shelve or hide the other specimens in view, and return whether there were any."""
        grid = self.viewer.canvas.grid.enabled and not is_side_by_side(self.viewer)
        others = [each for each in self._in_view() if not (grid or _one_scene(each, specimen))]
        for other in others:
            if other in self._shelves:  # It shares layers with one that has just gone.
                continue
            if shelve:
                self._shelve(self._with_additions(other))
            else:
                shown = [layer for layer in self.own_layers(other) if layer.visible]
                self._hidden.setdefault(other, []).extend(shown)
                for layer in shown:
                    layer.visible = False
        for layer in self._hidden.pop(specimen, ()):
            layer.visible = True
        return bool(others)

    def _with_additions(self, specimen: Specimen) -> list[Any]:
        """Its own layers, a sample's truth, and what was drawn on it before another stack came."""
        layers, own = list(self.viewer.layers), self.own_layers(specimen)
        if not own:
            return []
        start, taken = layers.index(own[0]), {*originals(layers)}
        taken.update(x for each in self._in_view() for x in self.own_layers(each))
        below = takewhile(lambda x: x.metadata.get(DERIVED) == _TRUTH, reversed(layers[:start]))
        later = [n for n in range(start, len(layers)) if layers[n] in taken - set(own)]
        above = layers[start : later[0]] if later else []
        added = {*below, *(x for x in above if x.metadata.get(DERIVED) != _TRUTH)}
        return [layer for layer in layers if layer in own or layer in added]

    def _shelve(self, layers: list[Any]) -> None:
        """Take layers out of the viewer, for the specimens that they show."""
        viewer = self.viewer
        layers = [layer for layer in layers if layer not in self.relief.layers]
        owners = [each for each in self._in_view() if set(self.own_layers(each)) & set(layers)]
        if not owners and (stack := guess_stack(originals(layers))):
            with suppress(FusionError):
                self.choose(found := self.specimen_of(stack))
                owners = [found]
        if not owners:  # There would be no way back to them.
            return
        self.relief.leave()
        one_view(viewer)
        viewer.dims.ndisplay = 2
        camera = {name: getattr(viewer.scene.camera, name) for name in ("center", "zoom")}
        shelf = _Shelf(layers, viewer.layers.selection.active, tuple(viewer.dims.point), camera)
        self._shelves |= dict.fromkeys(owners, shelf)
        self._remove(layers)

    def _swap(self, shelf: _Shelf) -> None:
        """Bring the layers of a shelf back, in place of all others."""
        viewer = self.viewer
        with self._arranging():
            self._shelve(list(viewer.layers))
            self._shelves = {each: at for each, at in self._shelves.items() if at is not shelf}
            for layer in shelf.layers:
                viewer.add_layer(layer)
            self._fit()
            if len(shelf.point) == viewer.dims.ndim:
                viewer.dims.point = shelf.point
                viewer.scene.camera.update(shelf.camera)
            if shelf.active in viewer.layers:
                viewer.layers.selection.active = shelf.active

    def _fit(self) -> None:
        """Show all layers whole, with each slider in its middle."""
        viewer, dims = self.viewer, self.viewer.dims
        dims.ndisplay, dims.order = 2, tuple(range(dims.ndim))
        dims.current_step = [(steps - 1) // 2 for steps in dims.nsteps]
        viewer.reset_view()

    def _bring_out(self, fusion: Fusion) -> None:
        """Show a result, and hide those that were made from the same layers in another way."""
        specimen = fusion.specimen
        for other in self._in_view():
            if other is not specimen and set(other.layers) & set(specimen.layers):
                for layer in (x for f in other.results for x in f.roles if x.visible):
                    layer.visible = False
        bring_out(self.viewer, specimen, fusion.layers("slab") or fusion.layers("fused"))


def _belongs(layer: Any, specimen: Specimen) -> bool:
    """Whether a layer that was just opened may be a plane, channel or picture of a specimen."""
    first = specimen.layers[0]
    if picture_size(layer) != picture_size(first):
        return False
    if has_planes(layer):
        alike = layer.data.shape == first.data.shape and all(layer.scale == first.scale)
        return alike and not specimen.results and not layer.source.sample
    own_result = layer.metadata.get(ORIGIN, {}).get("provenance")
    return bool(specimen.across != "Z" or not specimen.results or own_result)


def _one_scene(one: Specimen, other: Specimen) -> bool:
    """Whether two specimens share layers, or are laid out as channels or tiles of one picture."""
    if set(one.layers) & set(other.layers):
        return True
    a, b = one.layers[0], other.layers[0]
    if picture_size(a) != picture_size(b) or any(a.scale[-2:] != b.scale[-2:]):
        return False
    overlaid = "additive" in (a.blending, b.blending)
    placed = not (one.paths or other.paths) and any(a.translate[-2:] != b.translate[-2:])
    return overlaid or placed


def _tell_apart(fusion: Fusion, specs: list[LayerSpec]) -> None:
    """If an earlier result has these names, lead with the settings that differ from its own.

    napari shortens a long name in its middle.
    """
    name = specs[0].keywords["name"]
    if earlier := next((each for each in fusion.specimen.results if each.name == name), None):
        theirs, ours = differences([each.settings.to_dict() for each in (earlier, fusion)])
        for spec in specs if ours or theirs else ():
            spec.keywords["name"] = f"{ours or f'without {theirs}'}: {spec.keywords['name']}"
