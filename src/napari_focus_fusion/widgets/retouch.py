"""The Retouch widget: paint with planes or with another result, and reuse the map."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from magicgui.widgets import CheckBox, RadioButtons, Slider

from ..core.api import compose
from ..core.base.arrays import Array
from ..core.base.errors import FusionError
from ..core.base.run import Progress
from ..core.compose.blends import STROKE_BLEND
from ..core.engine.retouch import MAX_FEATHER
from ..core.stack.axes import rearranged
from ..io.writing import read_index_map, write_image, write_index_map
from .common.controls import button, choice, collapsed, distinct, form, note, offer, row
from .common.files import save_result
from .common.results import ResultPanel
from .specimen.canvas import side_by_side
from .specimen.layers import MAP_OPACITY, LayerSpec, aligned_specs, image_specs, placed
from .specimen.recognition import originals, picture_size
from .specimen.saving import STACK_FILES, check_not_source, proposed_path
from .specimen.specimen import Fusion, Specimen
from .specimen.view import bring_out, go_to_plane, plane_in_view, plane_layers, reveal
from .tasks import notifying, tell_panel

_MAP_FILES = "Index map (*.ome.tif);;Any file (*)"

FUSED, PLANE, BOTH = "result", "source plane", "both"
PLANES = "the stack's planes"

_TOOLS = {
    "paint": ("Paint", "Brush the source into the result."),
    "fill": ("Fill", "Give a whole region of the map to the source."),
    "erase": ("Restore", "Brush the automatic choice back in."),
    "pan_zoom": ("Move", "Pan and zoom. Holding Space does so too."),
}


def save_aligned(fusion: Fusion, path: Path, progress: Progress) -> None:
    """Write the stack plane by plane, with the result's calibration."""
    check_not_source(path, fusion.specimen)
    stack, known = fusion.planes(), fusion.result.calibration
    write_image(
        stack.data, path, axes=stack.axes, calibration=known, overwrite=True, progress=progress
    )


def save_map(fusion: Fusion, path: Path, progress: Progress) -> None:
    """Write the map as it is painted now."""
    check_not_source(path, fusion.specimen)
    with fusion.settled() as result:
        progress(0, 1)
        write_index_map(
            result.index_map,
            path,
            axes=result.map_axes,
            calibration=result.calibration,
            provenance=result.provenance,
            overwrite=True,
        )


def map_changes(fusion: Fusion, path: Path) -> dict[int, tuple[tuple[Array, ...], Array]]:
    """Where a saved map differs from each channel's map layer, and its planes there."""
    saved, current = read_index_map(path), fusion.retouch.index_map
    depth, axes = fusion.layout.depth, fusion.result.map_axes
    if np.squeeze(saved).shape != np.squeeze(current).shape:
        raise FusionError(
            f"{path} has the shape {saved.shape}, but this result's map has {current.shape}. "
            "Load a map that was made from a stack of this size."
        )
    if saved.max() >= depth:
        raise FusionError(
            f"{path} names plane {saved.max()}, but the planes are 0 to {depth - 1}. Load a map "
            "that was made for this many planes."
        )
    changes = {}
    wanted = placed(fusion.specimen, fusion.region, saved.reshape(current.shape), axes)
    for (channel, new, _), (_, old, _) in zip(
        wanted, placed(fusion.specimen, fusion.region, current, axes), strict=True
    ):
        where = np.nonzero(new != old)
        changes[channel] = (where, new[where].astype(old.dtype))
    return changes


def apply_map(fusion: Fusion, channel: int, other: Specimen, progress: Progress) -> list[LayerSpec]:
    """Compose another stack with this map, this alignment and this blend.

    If each channel has its own map and the other stack has no channels, that of `channel` is used.
    A blend that would decide anew, and so not follow the map, gives way.
    """
    settings, layout = fusion.settings, fusion.layout
    region = {a: span for a, span in fusion.fused_region.items() if a in other.layer_axes}
    own, stack = fusion.specimen.stack(fusion.fused_region), other.stack(region)
    sizes = dict(zip(stack.axes, stack.shape, strict=True))
    key = tuple(channel if a == "C" and a not in sizes else slice(None) for a in layout.map_axes)
    map_axes = layout.map_axes if "C" in sizes else layout.map_axes.replace("C", "")
    fused = dict(zip(own.axes, own.shape, strict=True))
    for letter in map_axes + "Z":
        if sizes.get(letter, 1) != fused[letter]:
            raise FusionError(
                f"Layer {other.name!r} has {sizes.get(letter, 1)} along {letter}, but the map "
                f"was made for {fused[letter]}. Choose a stack of the same size."
            )
    wanted = "".join(a for a in sizes if a not in "ZS" and (a != "C" or a in map_axes))
    sizes["Y"], sizes["X"] = layout.plane_shape
    with fusion.settled() as result:
        index = rearranged(result.index_map[key], map_axes, wanted)
        transforms = result.transforms.reshape(-1, layout.depth, 3, 3)
        image = compose(
            stack,
            np.broadcast_to(index, [sizes[letter] for letter in wanted]),
            transforms=transforms[0] if len(transforms) == 1 else result.transforms,
            crop=settings.crop,
            match_exposure=settings.match_exposure,
            blend=settings.blend if fusion.retouch.job.blend.follows_map else STROKE_BLEND,
            exclude=settings.exclude,
            progress=progress,
        )
    return image_specs(other, region | {a: fusion.region[a] for a in "YX"}, image, "composed")


class MapReuse:
    """A folded section. `editable` gives the panel's result, with its map ready for painting."""

    def __init__(
        self,
        panel: ResultPanel,
        editable: Callable[[], Fusion],
        show_aligned: Callable[[], None],
    ) -> None:
        self._panel, self._editable = panel, editable
        self.save_button = button("Save map…", self._save)
        self.load_button = button("Load map…", self._open, "Loading can be undone.")
        self.target = choice("Apply to", "Another channel or stack of the same size.")
        self.apply_button = button("Apply", self._apply, "Compose that layer with this map.")
        self.add_aligned_button = button(
            "Add aligned stack", show_aligned, "The planes as they were fused, as a layer."
        )
        self.save_aligned_button = button("Save aligned stack…", self._save_aligned)
        aligned = (self.add_aligned_button, self.save_aligned_button)
        self.starters = [self.save_button, self.load_button, self.apply_button, *aligned]
        self.section = collapsed(
            "Reuse the map and the alignment",
            row(self.save_button, self.load_button),
            form(row(self.target, self.apply_button, label="Apply to")),
            row(*aligned),
        )

    def follow(self) -> None:
        """List the layers of all specimens that a map may be applied to."""
        specimen = self._panel.session.current
        size = specimen and picture_size(specimen.layers[0])
        layers = [x for x in originals(self._panel.session.layers) if picture_size(x) == size][::-1]
        offer(self.target, zip(distinct(layer.name for layer in layers), layers, strict=True))

    def _save(self) -> None:
        self._write("Save the index map", "_index.ome.tif", _MAP_FILES, save_map)

    def _save_aligned(self) -> None:
        self._write("Save the aligned stack", "_aligned.ome.tif", STACK_FILES, save_aligned)

    def _write(self, title: str, ending: str, kinds: str, write: Callable[..., None]) -> None:
        panel, fusion = self._panel, self._panel.required()
        if path := panel.ask_to_save(title, str(proposed_path(fusion, ending)), kinds):
            work = partial(write, fusion, path)
            panel.start("Saving", work, lambda _: panel.say(f"Saved {path.name}."))

    def _open(self) -> None:
        fusion = self._editable()
        if path := self._panel.ask_to_open("Load an index map", _MAP_FILES):
            self._panel.start(
                "Loading", lambda _: map_changes(fusion, path), partial(self._paint, fusion, path)
            )

    def _paint(self, fusion: Fusion, path: Path, changes: dict[int, Any]) -> None:
        for layer in fusion.layers("index"):
            where, planes = changes[fusion.roles[layer].channel]
            layer.data_setitem(where, np.asarray(planes))
        self._panel.say(f"Loaded {path.name}.")

    def _apply(self) -> None:
        panel, layer = self._panel, self.target.value
        own = (fusion := panel.required()).specimen
        fits = layer is not None and own.across != "Z" and layer.ndim == len(own.geometry().axes)
        axes = own.layer_axes.replace("S", "") + "S" * layer.rgb if fits else None
        other = Specimen([layer] if layer is not None else [], axes)
        work = partial(apply_map, fusion, panel.channel, other)
        panel.start("Composing", work, panel.session.add_layers)


class RetouchWidget(ResultPanel):
    """Drives napari's own label tools on a result's index map."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.donor = choice("Source", "What is painted: a plane, or another result of this stack.")
        self.looking_at = RadioButtons(
            label="Look at",
            choices=[("result", FUSED), ("source", PLANE), ("both", BOTH)],
            orientation="horizontal",
            tooltip="Both stand side by side, and pan and zoom together. Paint on either.",
        )
        self.looking_at.value = FUSED
        self.plane = Slider(label="Plane", min=0, max=1, tooltip="The plane that is painted.")
        self.from_view = CheckBox(
            text="Paint from the plane in view",
            value=True,
            tooltip="Tie the brush to the Z slider, or to the topmost visible plane.",
        )
        self.brush = Slider(label="Brush", min=1, max=400, value=30, tooltip="Width in pixels.")
        self.softness = Slider(
            label="Soft, %", max=100, tooltip="How much of the brush's radius fades out."
        )
        self.show_map = CheckBox(text="Colour the map", tooltip="Tint each pixel by its plane.")
        self.tools = {
            mode: button(text, partial(self._use, mode), tooltip)
            for mode, (text, tooltip) in _TOOLS.items()
        }
        for tool in self.tools.values():
            tool.native.setCheckable(True)
            tool.native.setProperty("tool", True)
        self.undo_button = button("Undo", partial(self._step, "undo"))
        self.redo_button = button("Redo", partial(self._step, "redo"))
        self.save_button = button(
            "Save…",
            lambda: save_result(self, self.required(), with_maps=True),
            "Save the result with its strokes, to reopen it later.",
        )
        self.reuse = MapReuse(self, self._editable, self._show_aligned)
        self.donor.changed.connect(self._on_donor)
        self.looking_at.changed.connect(self._look)
        self.plane.changed.connect(self._on_plane)
        self.from_view.changed.connect(self._follow_view)
        self.brush.changed.connect(self._set_up_layers)
        self.show_map.changed.connect(self._set_up_layers)
        for event, callback in self._listeners():
            event.connect(callback)
        self.viewer.mouse_drag_callbacks.append(self._on_press)
        sliders = (self.plane, self.brush, self.softness)
        self.lay_out(
            [
                note("Find the plane where a detail is sharp, then paint over the detail."),
                form(self.result, self.donor, self.looking_at, *sliders, label_width=8),
                row(*self.tools.values()),
                row(self.undo_button, self.redo_button),
                self.from_view,
                self.show_map,
                self.reuse.section,
            ],
            [self.save_button],
            [self.save_button, self.looking_at, *self.reuse.starters],
        )
        self._follow_tool()

    def _listeners(self) -> list[tuple[Any, Any]]:
        return [
            (self.viewer.dims.events.point, self._follow_view),
            (self.viewer.layers.events, self._on_layer_event),
            (self.viewer.layers.selection.events.active, self._follow_tool),
            (self.viewer.canvas.grid.events.enabled, self._follow_visibility),
        ]

    def on_show(self) -> None:
        """Uncover what Look at names."""
        super().on_show()
        if self.looking_at.value == FUSED:
            self._look()

    def on_hide(self) -> None:
        """Put down the brush, so that a drag in another widget does not paint."""
        for layer in self.layers("index"):
            layer.mode = "pan_zoom"
        self.session.donor = None

    def on_close(self) -> None:
        """Stop listening to the viewer. The image still follows the map."""
        self.session.donor = None
        for event, callback in self._listeners():
            event.disconnect(callback)
        if self._on_press in self.viewer.mouse_drag_callbacks:
            self.viewer.mouse_drag_callbacks.remove(self._on_press)

    def follow(self) -> None:
        """Also list what can be painted from, and applied to."""
        super().follow()
        self.reuse.follow()
        self._list_donors()

    def on_result(self) -> None:
        """Fit the controls to the result."""
        if self.fusion is not None:
            with self.plane.changed.blocked():
                self.plane.max = self.fusion.layout.depth - 1
            self.softness.visible = self.fusion.retouch.allows_soft
        self._list_donors()
        self._dip()
        self._follow_visibility()
        self._follow_view()

    @property
    def _donor(self) -> Fusion | None:
        return self.donor.value if isinstance(self.donor.value, Fusion) else None

    def _list_donors(self) -> None:
        own, before = self.fusion, self._donor
        others = [
            other
            for other in (own.specimen.results if own else ())
            if own and other is not own and other.region == own.region and not other.browsed
        ]
        offer(self.donor, [(PLANES, PLANES), *((other.name, other) for other in others)])
        if own and self._donor and own.retouch.obstacle(self._donor.retouch):
            with self.donor.changed.blocked():
                self.donor.value = PLANES
        self.plane.visible = self.from_view.visible = self._donor is None
        if self._donor is not before:
            self._dip()

    def _on_donor(self) -> None:
        tell_panel(self.native, "")
        with notifying(self.native):
            self._dip()
        self._list_donors()
        self._look()

    def _dip(self, feather: int = 0) -> None:
        """Load the brush with the plane or the result that is chosen."""
        if (fusion := self.fusion) is not None and self.shows(fusion):
            donor = self._donor.retouch if self._donor else self.plane.value
            label = fusion.retouch.brush(donor, feather)
            for layer in self.layers("index"):
                layer.selected_label = label

    def _on_press(self, *_: Any) -> None:
        """Each softness takes a label of its own, so it gets one only when it is used."""
        if (fusion := self.fusion) and self._tool in ("paint", "fill"):
            feather = round(self.softness.value * self.brush.value / 200)
            with notifying(self.native):
                self._dip(min(feather, MAX_FEATHER) * fusion.retouch.allows_soft)

    def _editable(self) -> Fusion:
        fusion = self.required()
        if fusion.browsed:
            raise FusionError(
                "A series that is fused as you browse cannot be retouched. In Fuse, set Time "
                "points to 'only the one in view' or to 'fuse all now'."
            )
        self.session.map_layers(fusion)
        self._set_up_layers()
        for layer in self.layers("index"):
            _show(layer)  # napari cannot paint into a hidden layer.
        return fusion

    def _map_layer(self) -> Any:
        """The index map; of several, that of the selected layer's channel."""
        fusion = self._editable()
        maps = fusion.layers("index")
        return next((x for x in maps if fusion.roles[x].channel == self.channel), maps[0])

    @property
    def _tool(self) -> str:
        active = self.viewer.layers.selection.active
        mode = "pan_zoom" if active is None else str(active.mode)
        return mode if active in self.layers("index") or mode == "pan_zoom" else ""

    def _follow_tool(self, *_: Any) -> None:
        for mode, tool in self.tools.items():
            tool.native.setChecked(mode == self._tool)

    def _use(self, mode: str) -> None:
        self._follow_tool()  # The click has flipped the button.
        layer = self._map_layer()
        self.viewer.dims.ndisplay = 2
        if self.looking_at.value == FUSED:
            self._look()
        self.viewer.layers.selection.active = layer
        layer.mode = mode

    def _set_up_layers(self) -> None:
        self._dip()
        for layer in self.layers("index"):
            layer.brush_size = self.brush.value
            layer.opacity = MAP_OPACITY * self.show_map.value
            if self.show_map.value:
                _show(layer)

    def _step(self, direction: str) -> None:
        getattr(self._map_layer(), direction)()
        self.session.repaint(self.required())

    def _look(self) -> None:
        if (fusion := self.fusion) is None:
            return
        view, donor = self.looking_at.value, self._donor
        self.session.donor = donor if view != FUSED else None
        # Planes that are layers cannot share one cell of the grid.
        as_stack = fusion.corrected or (view == BOTH and fusion.specimen.across == "Z")
        lacking = donor is None and as_stack and not self.layers("aligned")
        if view != FUSED and lacking and not fusion.browsed:
            self._align(view)
            return
        source = donor.layers("fused") if donor else plane_layers(self.viewer, fusion)
        if view == PLANE:
            bring_out(self.viewer, fusion.specimen, source)
        else:
            reveal(self.viewer, fusion)
        if view == BOTH and source and self.layers("fused"):
            self._set_up_layers()
            for layer in self.layers("index"):
                _show(layer)
            side_by_side(self.viewer, [source, self.layers("fused") + self.layers("index")])
        self._follow_visibility()

    def _show_aligned(self) -> None:
        self._editable()
        self.donor.value = PLANES
        if self.layers("aligned"):
            self.looking_at.value = PLANE
        else:
            self._align(PLANE)

    def _align(self, view: str) -> None:
        fusion, plane = self.required(), self.plane.value
        self._follow_visibility()

        def show(specs: list[LayerSpec]) -> None:
            layers, active = self.viewer.layers, self.viewer.layers.selection.active
            own = [layer for layer in layers if layer in fusion.roles]
            for layer in self.session.add_layers(specs, fusion) if own else ():
                layers.move(layers.index(layer), layers.index(own[0]))  # Just beneath the result.
            layers.selection.active = active
            if fusion is self.fusion and self.layers("aligned"):
                if fusion.specimen.across == "Z":  # The Z slider is new.
                    go_to_plane(self.viewer, fusion.specimen, plane)
                with self.looking_at.changed.blocked():
                    self.looking_at.value = view
                self._look()

        self.start("Aligning the planes", partial(aligned_specs, fusion), show)

    def _on_plane(self) -> None:
        self._dip()
        if self.fusion is not None and self.from_view.value:
            with self.viewer.layers.events.blocker(self._on_layer_event):
                go_to_plane(self.viewer, self.fusion.specimen, self.plane.value)

    def _on_layer_event(self, event: Any) -> None:
        active = self.viewer.layers.selection.active
        if event.type == "visible":
            self._follow_visibility()
            self._follow_view()
        elif event.type == "mode":
            self._follow_tool()
        elif active not in self.layers("index"):
            return
        elif event.type == "brush_size":  # napari's own slider and keys
            with self.brush.changed.blocked():
                self.brush.value = int(min(active.brush_size, self.brush.max))
        elif event.type == "selected_label" and active.selected_label <= self.plane.max:
            self.plane.value = active.selected_label  # napari's picker and label control

    def _follow_visibility(self, *_: Any) -> None:
        if fused := self.layers("fused"):
            donated = self._donor.layers("fused") if self._donor else []
            shown = [x for x in self.viewer.layers if x.visible and x in (*fused, *donated)]
            alone = FUSED if shown and shown[-1] in fused else PLANE
            with self.looking_at.changed.blocked():
                self.looking_at.value = BOTH if self.viewer.canvas.grid.enabled else alone

    def _follow_view(self, *_: Any) -> None:
        if self.fusion is None or not (self.from_view.value and self.shows(self.fusion)):
            return
        if (plane := plane_in_view(self.viewer, self.fusion.specimen)) is not None:
            with self.plane.changed.blocked():
                self.plane.value = plane
            self._dip()


def _show(layer: Any) -> None:
    if not layer.visible:  # Showing a layer again would make napari drop its tool.
        layer.visible = True
