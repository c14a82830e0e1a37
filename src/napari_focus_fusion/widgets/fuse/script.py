"""Copy as Python: the console lines and the command that repeat a fusion.

Every name from the user goes through `repr` or shell quoting, so that it stays text.
"""

from typing import Any

from ...core.base.options import values_of
from ...core.settings import METHODS, FusionSettings
from ...io.settings import command_line, quoted
from ..specimen.saving import source_files
from ..specimen.specimen import Request


def script(request: Request, dictionary: str, *, retouched: bool = False) -> str:
    """Python for napari's console, with the command line in a comment. It reads file headers.

    `dictionary` is where the user's own dictionary is saved, if the method has one.
    """
    lines = ["import napari_focus_fusion as ff", "", "result = ff.fuse_layer("]
    lines += [f"    {argument}," for argument in _arguments(request, dictionary)]
    lines += [")", *(f"# {line}" for line in _command(request, dictionary))]
    if retouched:
        lines.append("# Strokes are not repeated. Save the map in Retouch, and use ff.compose.")
    return "\n".join(lines) + "\n"


def _arguments(request: Request, dictionary: str) -> list[str]:
    specimen, settings = request.specimen, request.settings
    layers = [f"viewer.layers[{layer.name!r}]" for layer in specimen.layers]
    arguments = [layers[0] if len(layers) == 1 else f"[{', '.join(layers)}]"]
    arguments += [f"axes={specimen.layer_axes!r}", f"method={_method(settings.method, dictionary)}"]
    options = values_of(settings, unlike=FusionSettings(settings.method))
    more: dict[str, Any] = {"region": dict(request.region), "extras": list(request.extras)}
    more["browse"] = request.browse
    options |= {name: value for name, value in more.items() if value}
    return arguments + [f"{name}={value!r}" for name, value in options.items()]


def _method(method: Any, dictionary: str) -> str:
    if method == METHODS[method.name]:
        return repr(method.name)
    texts = {name: repr(value) for name, value in values_of(method, unlike=type(method)()).items()}
    if "dictionary" in texts:
        texts["dictionary"] = f"ff.Dictionary.load({dictionary!r})"
    return f"ff.{type(method).__name__}({', '.join(f'{k}={v}' for k, v in texts.items())})"


def _command(request: Request, dictionary: str) -> list[str]:
    specimen = request.specimen
    if stack := source_files(specimen):
        title = "The same from a shell"
        opening = stack.request | {"axes": stack.axes}
    else:
        title = "The same from a shell, once the stack is saved as STACK.tif"
        opening = {"paths": ["STACK.tif"], "axes": specimen.axes, **specimen.calibration.steps()}
    inputs = opening.pop("paths")
    words = command_line(
        request.settings, inputs, "fused.ome.tif", dictionary=dictionary, **opening
    )
    title += ", but for the whole stack:" if request.region else ":"
    return [title, " ".join(map(quoted, words))]
