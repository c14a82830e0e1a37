"""The `focus-fusion fuse` command that repeats a set of settings."""

import os
from collections.abc import Iterable
from dataclasses import fields
from typing import Any

from ..core.settings import METHODS, FusionSettings
from .naming.listing import PathLike, as_path, as_paths


def command_line(
    settings: FusionSettings,
    inputs: PathLike | Iterable[PathLike],
    output: PathLike,
    axes: str | None = None,
    *,
    pattern: str | None = None,
    dictionary: PathLike = "dictionary.npz",
) -> list[str]:
    """The words of the command, for `subprocess.run` or `shlex.join`. Defaults are left out.

    `dictionary` is where the user's own dictionary is saved, if the settings have one.
    """
    # A name that starts with a dash would be taken for an option.
    paths = [f".{os.sep}{p}" if str(p).startswith("-") else str(p) for p in as_paths(inputs)]
    words = ["focus-fusion", "fuse", *paths, "-o", str(as_path(output))]
    for flag, text in (("--pattern", pattern), ("--axes", axes)):
        if text:
            words += [flag, text]
    default = FusionSettings()
    if settings.method.name != default.method.name:
        words += ["--method", settings.method.name]
    for name, value in _changes(settings.method, METHODS[settings.method.name]):
        if name == "dictionary":
            words += ["--dictionary", str(as_path(dictionary))]
        else:
            words += ["--parameter", f"{name}={str(value).lower()}"]
    for name, value in _changes(settings, default):
        flag = "--" + name.replace("_", "-")
        if isinstance(value, bool):
            words.append(flag if value else flag.replace("--", "--no-"))
        elif name != "method":
            words += [flag, ",".join(map(str, value)) if isinstance(value, tuple) else str(value)]
    return words


def _changes(value: Any, default: Any) -> list[tuple[str, Any]]:
    pairs = [(field.name, getattr(value, field.name)) for field in fields(value)]
    return [(name, setting) for name, setting in pairs if setting != getattr(default, name)]
