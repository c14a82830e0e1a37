"""The options that several commands share, and the settings that they add up to."""

import re
from contextlib import suppress
from dataclasses import fields, replace
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from ..core.base.errors import FusionError
from ..core.settings import ALIGNMENTS, BLENDS, METHODS, PREFERENCES, FusionSettings, resolve_method
from ..core.sparse.dictionary import Dictionary
from ..core.stack.axes import MAX_PLANES
from ..io.naming.listing import as_path
from ..io.settings import RecordedInput, load_input, load_settings

_DEFAULT = FusionSettings()
_TRUTH = {"true": True, "yes": True, "on": True, "1": True}
_TRUTH |= {"false": False, "no": False, "off": False, "0": False}


def _choice(meaning: str, choices: Any, default: str) -> Any:
    """An option that is None unless given, so that a settings file can fill it in."""
    return Option(metavar="|".join(choices), help=f"{meaning}  [default: {default}]")


def _parameters_of(method: Any) -> dict[str, Any]:
    return {f.name: getattr(method, f.name) for f in fields(method) if f.name != "dictionary"}


def _parameter_help() -> str:
    kinds: dict[type, Any] = {}
    for method in METHODS.values():
        kinds.setdefault(type(method), method)
    return "A parameter of the method; repeat it for several. " + " ".join(
        f"{method.name}: {', '.join(f'{k}={v}' for k, v in _parameters_of(method).items())}."
        for method in kinds.values()
    )


Pattern = Annotated[
    str | None,
    Option(metavar="TEXT", help="What file names mean, such as 'ZStep_{z}/*_w{c}*.tif'."),
]
Axes = Annotated[
    str | None,
    Option(metavar="LETTERS", help="The input's axes, such as ZCYX, if the files are wrong."),
]
SettingsFile = Annotated[
    Path | None,
    Option(
        "--settings", metavar="FILE", help="Start from saved settings, or from an earlier result."
    ),
]
MethodName = Annotated[str | None, _choice("How focus is judged.", METHODS, _DEFAULT.method.name)]
Parameters = Annotated[
    list[str] | None, Option("--parameter", "-p", metavar="NAME=VALUE", help=_parameter_help())
]
DictionaryFile = Annotated[
    Path | None, Option(metavar="FILE", help="A dictionary made by the train command.")
]
FocusChannel = Annotated[
    str | None,
    _choice("The channel, from 0, that decides for all.", ("N", "all", "each"), "all"),
]
Align = Annotated[str | None, _choice("The motion to undo.", ALIGNMENTS, _DEFAULT.align)]
MatchExposure = Annotated[
    bool | None,
    Option("--match-exposure/--no-match-exposure", help="Even out flicker and bleaching."),
]
Blend = Annotated[str | None, _choice("Copy pixels exactly, or feather.", BLENDS, _DEFAULT.blend)]
Prefer = Annotated[
    str | None, _choice("Which of two overlapping surfaces to keep.", PREFERENCES, _DEFAULT.prefer)
]
Exclude = Annotated[
    list[str] | None, Option(metavar="PLANES", help="Planes to leave out, from 0: 0,7,10-12.")
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace outputs that exist.")]
Workers = Annotated[
    int | None, Option(metavar="N", min=1, help="The number of threads.  [default: one per core]")
]
Scheduler = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="Run on a dask cluster whose workers can read the input."),
]


def gather_settings(
    file: Path | None,
    *,
    method: str | None,
    parameters: list[str] | None,
    dictionary: Path | None,
    focus_channel: str | None,
    exclude: list[str] | None,
    **plain: Any,
) -> tuple[FusionSettings, RecordedInput]:
    """The defaults, changed by the settings file and then by each option that was given."""
    base = _DEFAULT if file is None else load_settings(file)
    chosen: Any = (
        base.method if method in (None, base.method.name) else resolve_method(method or "")
    )
    changes = dict(_parameter(text, chosen) for text in parameters or ())
    if dictionary is not None:
        if not hasattr(chosen, "dictionary"):
            raise FusionError(f"{chosen.name} uses no dictionary. Leave out --dictionary.")
        changes["dictionary"] = Dictionary.load(as_path(dictionary))
    given = {name: value for name, value in plain.items() if value is not None}
    if focus_channel is not None:
        given["focus_channel"] = _channel(focus_channel)
    if exclude:
        given["exclude"] = _planes(",".join(exclude))
    settings = replace(base, method=replace(chosen, **changes), **given)
    return settings, RecordedInput() if file is None else load_input(file)


def _parameter(text: str, method: Any) -> tuple[str, Any]:
    name, equals, value = (part.strip() for part in text.partition("="))
    name, known = name.replace("-", "_"), _parameters_of(method)
    if not equals or name not in known:
        raise FusionError(
            f"--parameter takes NAME=VALUE, where {method.name} has the names "
            f"{', '.join(known)}; got {text!r}."
        )
    if isinstance(known[name], bool):
        return name, _TRUTH.get(value.lower(), value)
    for number in (int, float):
        with suppress(ValueError):
            return name, number(value)
    return name, value  # the method says what is wrong with it


def _channel(text: str) -> int | str | None:
    if re.fullmatch(r"-?\d{1,9}", text):
        return int(text)
    if text not in ("all", "each"):
        raise FusionError(f"--focus-channel takes a number from 0, all or each; got {text!r}.")
    return None if text == "all" else text


def _planes(text: str) -> list[int]:
    planes: list[int] = []
    for part in re.findall(r"[^\s,]+", text):
        span = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", part)
        if span is None or not int(span[1]) <= int(span[2] or span[1]) < MAX_PLANES:
            raise FusionError(
                f"--exclude takes planes from 0 to {MAX_PLANES - 1}, such as 0,7,10-12; "
                f"got {part!r}."
            )
        planes += range(int(span[1]), int(span[2] or span[1]) + 1)
    return planes
