"""The `focus-fusion fuse` command that repeats a set of settings."""

import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterable
from typing import Any

from ..core.base.options import Flag, declared, values_of
from ..core.settings import METHODS, FusionSettings
from .naming.listing import PathLike, as_path, as_paths
from .opening import Opening


def flag_of(name: str) -> str:
    """The flag of an option."""
    return "--" + name.replace("_", "-")


def quoted(word: str) -> str:
    """A word for this system's shell, on one line."""
    if sys.platform == "win32":
        if re.fullmatch(r"[\w.:/\\=+-]+", word):
            return word
        # The space makes it quote also what cmd and PowerShell would take apart, such as & and {.
        return '"' + subprocess.list2cmdline([" " + " ".join(word.splitlines())])[2:]
    if word.isprintable():
        return shlex.quote(word)
    return "$'" + "".join(f"\\x{byte:02x}" for byte in word.encode(errors="surrogateescape")) + "'"


def command_line(
    settings: FusionSettings,
    inputs: PathLike | Iterable[PathLike],
    output: PathLike,
    axes: str | None = None,
    *,
    dictionary: PathLike = "dictionary.npz",
    **opening: Any,
) -> list[str]:
    """The words of the command, for `subprocess.run` or `quoted`. Defaults are left out.

    `dictionary` is where the user's own dictionary is saved, if the settings have one.
    `axes` and `opening` are as for `read_stack`.
    """
    # A name that starts with a dash would be taken for an option.
    paths = [f".{os.sep}{p}" if str(p).startswith("-") else str(p) for p in as_paths(inputs)]
    words = ["focus-fusion", "fuse", *paths, "-o", str(as_path(output))]
    words += flags_for(Opening(axes=axes, **opening)) + flags_for(settings)
    for name, value in values_of(settings.method, unlike=METHODS[settings.method.name]).items():
        if name == "dictionary":
            words += ["--dictionary", str(as_path(dictionary))]
        else:
            words += ["--parameter", f"{name}={str(value).lower()}"]
    return words


def flags_for(instance: Any) -> list[str]:
    """The words for those declared options of a dataclass that differ from their defaults."""
    words = []
    for name, option in declared(type(instance)).items():
        value = getattr(instance, name)
        if (text := option.format(value)) == option.format(option.default):
            continue
        if isinstance(option, Flag):
            words.append(flag_of(name if value else f"no_{name}"))
        else:
            words += [flag_of(name), text]
    return words
