"""Ask where a result is to go, and save it there."""

from functools import partial

from ...io.saved import SavedResult, map_paths, strokes_path
from ..kit.panel import Panel
from ..outputs.calibrating import settle_calibration
from ..outputs.finished import FinishedFusion
from ..outputs.saving import IMAGE_FILES, proposed_path, save_fusion


def save_result(panel: Panel, fusion: FinishedFusion, *, with_maps: bool) -> None:
    """With its maps, and its strokes if it has any, a result can be opened again to go on."""
    settle_calibration(panel.viewer)
    ending = "_preview.ome.tif" if fusion.preview else "_fused.ome.tif"
    proposed = fusion.saved_as or proposed_path(fusion, ending)
    if not (path := panel.ask_to_save("Save the result", str(proposed), IMAGE_FILES)):
        return
    maps = map_paths(path) if with_maps else {}
    beside = [*maps.values(), *[strokes_path(path)] * (with_maps and fusion.retouch.edited)]
    earlier = SavedResult.find(path)  # Its maps go with the image that the user has given up.
    if not ((earlier and earlier.maps == maps) or panel.may_replace(beside)):
        return

    def done(_: None) -> None:
        fusion.saved_as = path
        note = ""
        if SavedResult.find(path):
            note = " Open it in Fuse to go on another day."
        elif fusion.retouch.edited:
            note = " To go on retouching another day, save it with maps, and not as JPEG."
        panel.say(f"Saved {path.name}{' and its maps' * with_maps}.{note}")

    panel.start("Saving", partial(save_fusion, fusion, path, maps), done)
