"""One calibration for a stack's layers and its results, however and whenever it is changed."""

import re
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakSet

import numpy as np
from napari.layers import Image, Labels
from qtpy.QtCore import QTimer

from ...core.heights import height_unit
from ...core.stack.calibration import Calibration
from ..inputs.file_metadata import PLANE_STEP, RECORDED
from ..inputs.geometry import Geometry, unit_of
from ..inputs.layer_input import InputLayer, LayerInput
from ..kit.canvas import keeping_view
from ..opening.file_layers import DERIVED
from .finished import ROLES, FinishedFusion, fusions_in, relatives
from .layers import extra_specs

_WATCHED: WeakSet[Any] = WeakSet()


def recalibrate(viewer: Any, source: LayerInput, calibration: Calibration) -> None:
    """Give a calibration to a source's layers, to its results, and to what is drawn on them."""
    old = source.members[0].geometry
    new = old.calibrated(calibration)
    stretch = np.array([b.scale / a.scale for a, b in zip(old.axes, new.axes, strict=True)])
    shift = [axis.translate for axis in new.axes] - stretch * [a.translate for a in old.axes]
    fusions = relatives(viewer, source)
    sources = [source, *(fusion.source for fusion in fusions)]
    own = [layer for each in sources for layer in each.layers_in(viewer)]
    own += [layer for fusion in fusions for layer in fusion.layers_in(viewer)]
    with keeping_view(viewer, stretch, shift):
        for layer in _companions(viewer, own, old):
            count = min(layer.ndim, len(stretch))
            scale, translate, units = layer.scale.copy(), layer.translate.copy(), [*layer.units]
            scale[-count:] *= stretch[-count:]
            translate[-count:] = translate[-count:] * stretch[-count:] + shift[-count:]
            units[-count:] = [axis.unit for axis in new.axes[-count:]]
            _lay(layer, {"scale": scale, "translate": translate, "units": units})
        for each in sources:
            for layer in each.layers_in(viewer):
                _lay(layer, new.keywords())
        for layer in source.layers_in(viewer):
            layer.metadata[RECORDED] = calibration
            if source.across == "Z":
                layer.metadata[PLANE_STEP] = (
                    calibration.scale.get("Z", 1),
                    calibration.units.get("Z"),
                )
        for fusion in fusions:
            _recalibrate_result(viewer, fusion, calibration, source.layer_axes)


def follow_calibration(viewer: Any) -> None:
    """From now on, let results follow a scale or units that the user gives to their layers.

    That happens when the user's lines have ended, so that a loop over all layers does not meet
    values that were already passed on. Calling this again does nothing.
    """

    def notice(event: Any) -> None:
        if event.type in ("scale", "units"):
            QTimer.singleShot(0, partial(settle_calibration, viewer))

    if viewer not in _WATCHED:
        _WATCHED.add(viewer)
        viewer.layers.events.connect(notice)


def settle_calibration(viewer: Any) -> None:
    """Take over any scale or units that were given to a source layer or to a fused one."""
    for fusion in fusions_in(viewer):
        source, calibration = fusion.source, fusion.source.calibration
        layers: list[tuple[Any, InputLayer]] = [(each.layer(), each) for each in source.members]
        layers += [(f, source.members[ROLES[f].channel]) for f in fusion.layers("fused")]
        for layer, member in layers:
            if layer not in viewer.layers or layer.ndim > len(member.geometry.axes):
                continue
            known = member.geometry.axes[-layer.ndim :]
            now = Geometry.of(layer, "".join(axis.letter for axis in known)).axes
            for was, axis in zip(known, now, strict=True):
                spans = axis.length == 1 < was.length
                if not spans and (axis.scale, axis.unit) != (was.scale, was.unit):
                    unit = None if axis.unit == "pixel" else axis.unit
                    start = was.translate if layer in ROLES else axis.translate
                    calibration = calibration.with_axis(axis.letter, axis.scale, unit, start)
        if calibration is not source.calibration:
            recalibrate(viewer, source, calibration)


def _recalibrate_result(
    viewer: Any, fusion: FinishedFusion, calibration: Calibration, axes: str
) -> None:
    fusion.source, fusion.series, fusion.uncropped = (
        fusion.source.calibrated(calibration, axes),
        fusion.series and fusion.series.calibrated(calibration, axes),
        fusion.uncropped and fusion.uncropped.calibrated(calibration, axes),
    )
    known = fusion.source.stack.calibration
    fusion.result = replace(fusion.result, calibration=known)
    fusion.retouch.result = replace(fusion.retouch.result, calibration=known)
    for layer in fusion.layers():
        geometry = fusion.source.geometry(ROLES[layer].channel)
        shape = layer.data.shape if isinstance(layer, Image | Labels) else ()
        keywords = geometry.keywords(layer.ndim, shape)
        _lay(layer, keywords)
        if not np.allclose(layer.affine.affine_matrix, keywords["affine"]):
            layer.affine = keywords["affine"]
    if heights := fusion.layers("height"):
        specs = {spec.channel: spec for spec in extra_specs(fusion, ["height"])}
        for layer in heights:
            spec = specs[ROLES[layer].channel]
            layer.data = spec.data
            layer.contrast_limits = layer.contrast_limits_range = spec.keywords["contrast_limits"]
            layer.name = re.sub(r"(?<=height \()[^)]*", height_unit(known), layer.name)
    for layer in fusion.layers("fused"):
        layer.events.scale()  # A new Z step concerns whoever measures on it.


def _companions(viewer: Any, own: list[Any], geometry: Geometry) -> list[Any]:
    """Annotations and the like on the same pixel grid, unless they may be another stack's."""
    grid = [(axis.scale, axis.unit) for axis in geometry.axes[-2:]]
    found = [
        layer
        for layer in viewer.layers
        if layer not in own and grid == [(layer.scale[n], unit_of(layer, n)) for n in (-2, -1)]
    ]
    foreign = (x in ROLES or (isinstance(x, Image) and DERIVED not in x.metadata) for x in found)
    return [] if any(foreign) else found


def _lay(layer: Any, keywords: dict[str, Any]) -> None:
    layer.units = keywords["units"]
    for name in ("scale", "translate"):  # napari draws again for each assignment.
        if not np.array_equal(getattr(layer, name), keywords[name]):
            setattr(layer, name, keywords[name])
