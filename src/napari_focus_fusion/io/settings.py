"""Settings as a JSON file, as a result's provenance and as a command line. Each repeats a run."""

import json
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from ..core.base.atomic import whole_file
from ..core.base.errors import FusionError, FusionWarning, Setting, warn
from ..core.base.options import Automatic, Flag, declared, values_of
from ..core.settings import METHODS, FusionSettings, check_names
from ..core.version import __version__
from .naming.listing import PathLike, as_path, as_paths
from .origin import is_source, locate_source, recorded_paths
from .read_options import ReadOptions
from .reading import read_provenance
from .sources.base import reading
from .sources.detect import kind_of

MAX_SETTINGS_BYTES = 32 * 2**20


class RecordedInput(NamedTuple):
    """How a stack was opened. Only a result has `paths`, and only if its source can be found."""

    paths: tuple[str, ...] = ()
    opening: ReadOptions = ReadOptions()


def save_settings(
    settings: FusionSettings,
    path: PathLike,
    *,
    overwrite: bool = False,
    axes: str | None = None,
    pattern: str | None = None,
    **opening: Any,
) -> None:
    """Write settings as JSON, with `axes`, `pattern` and any other options of `read_stack`."""
    record = settings.to_dict()
    if given := ReadOptions(pattern, axes, **opening).keywords():
        record["input"] = given
    with whole_file(as_path(path), overwrite=overwrite) as written:
        written.write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")


def load_settings(path: PathLike) -> FusionSettings:
    """Read a settings file, or the settings with which a result was made."""
    file = as_path(path)
    record = _load(file)
    try:
        settings = FusionSettings.from_dict(
            _tidied({k: v for k, v in record.items() if k not in declared(ReadOptions)})
        )
    except FusionError as error:
        raise FusionError(f"{file}: {error}") from error
    current = settings.to_dict().get("dictionary_hash")
    made_by = other_version(record) if _is_result(record) else None
    doubts = {
        f"was made by version {made_by}, and this is version {__version__}": made_by,
        "was made with another dictionary than this release has": current
        and record.get("dictionary_hash", current) != current,
        "was retouched after these settings were applied": record.get("retouched"),
    }
    for doubt in filter(doubts.get, doubts):
        warn(FusionWarning(f"{file} {doubt}, so results may differ."))
    return settings


def other_version(provenance: Mapping[str, Any]) -> str | None:
    """The version that made a result, unless it is this one."""
    version = str(provenance.get("version"))
    return None if version == __version__ else version


def load_template(
    path: PathLike, inputs: Sequence[PathLike] | None, typed: Mapping[str, Any] | None = None
) -> tuple[FusionSettings, RecordedInput]:
    """Read a settings file or a result, for use on `inputs`.

    No inputs stand for a result's own source, and None for stacks that are not yet known. A
    result's typed calibration, its series and the planes that it left out are not handed to
    another stack. `typed` holds the options that the user has given, which need no warning.
    """
    file, typed = as_path(path), typed or {}
    settings, record = load_settings(file), _load(file)
    opening, given = read_opening(file, record), record.get("input") or {}
    if not _is_result(record):
        return settings, RecordedInput(tuple(given.get("paths", ())), opening)
    is_repeat = inputs is not None and not inputs
    paths = locate_source(file, given, opening) if is_repeat else as_paths(inputs) if inputs else []
    if is_repeat and not paths:
        name = "".join(f", {Path(name).name}," for name in given.get("paths", ())[:1])
        raise FusionError(
            f"The stack from which {file} was fused{name} is neither beside nor above it. Name "
            "the stack as the input."
        )
    if paths and given.get("checksum"):
        is_own = is_source(paths, given, opening)
    else:
        were = [path.resolve() for path in recorded_paths(file, given)]
        is_own = is_repeat or (bool(paths) and were == [path.resolve() for path in paths or ()])
    if is_repeat and not is_own:
        warn(FusionWarning(f"The stack has changed since {file} was made, so results may differ."))
    if not is_own or str(typed.get("series", opening.series)) != str(opening.series):
        values = values_of(opening) | values_of(settings)
        for name in ("pixel_size", "z_step", "exclude"):
            if values[name] and name not in typed:
                text = f" of {file} belongs to its own stack, and is not used for another."
                warn(FusionWarning(Setting(name), text, " Give it again if it applies."))
        settings = replace(settings, exclude=())
        series = opening.series if is_repeat else None
        opening = replace(opening, pixel_size=None, z_step=None, series=series)
    return settings, RecordedInput(tuple(map(str, paths or ())), opening)


def load_input(path: PathLike) -> RecordedInput:
    """Read what a settings file or a result says about opening its stack."""
    file = as_path(path)
    record = _load(file)
    opening, given = read_opening(file, record), record.get("input") or {}
    paths = locate_source(file, given, opening) if _is_result(record) else given.get("paths")
    return RecordedInput(tuple(map(str, paths or ())), opening)


def read_opening(file: Path, record: Mapping[str, Any]) -> ReadOptions:
    """The options of `read_stack` among the entries of a settings file or a provenance."""
    given = record.get("input") or {}
    paths = given.get("paths", []) if isinstance(given, dict) else None
    if not isinstance(paths, list) or not all(isinstance(name, str) for name in paths):
        raise FusionError(f'{file}: "input" must look like {{"axes": "ZCYX", "z_step": 2.5}}.')
    options = declared(ReadOptions)
    # Axes that a result's files themselves named are not imposed on other files.
    if not (_is_result(record) and "paths" in given):
        given = {name: record[name] for name in options if name in record} | given
    try:
        if not _is_result(record):
            check_names(given.keys() - {"paths"}, list(options), '"input" entry')
        values = {
            name: options[name].parse(value) if isinstance(value, str) else value
            for name, value in given.items()
            if name in options
        }
        return ReadOptions(**values)
    except FusionError as error:
        raise FusionError(f"{file}: {error}") from error


def _is_result(record: Mapping[str, Any]) -> bool:
    """Only a result says more about its input than how to open it."""
    return isinstance(record.get("input"), dict) and "shape" in record["input"]


def _load(path: Path) -> dict[str, Any]:
    if path.is_dir() or kind_of(path):
        return read_provenance(path)
    with reading(path), path.open("rb") as file:
        data = file.read(MAX_SETTINGS_BYTES + 1)
    if len(data) > MAX_SETTINGS_BYTES:
        raise FusionError(f"{path} is not a settings file: the limit is 32 MB.")

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        entries: dict[str, Any] = {}
        for name, value in pairs:
            if entries.setdefault(name, value) is not value and entries[name] != value:
                raise FusionError(f"{path} gives {name!r} two values. Remove one.")
        return entries

    try:
        record = json.loads(data, object_pairs_hook=without_repeats)
    except json.JSONDecodeError as error:
        raise FusionError(
            f"{path} is not valid JSON: {error.msg}, at line {error.lineno}, column "
            f"{error.colno}. Correct it there, or save the settings again."
        ) from error
    except UnicodeDecodeError as error:
        raise FusionError(f"{path} is not in UTF-8. Save it as UTF-8.") from error
    except FusionError:
        raise
    except (RecursionError, ValueError):  # Endless nesting, or a number of thousands of digits.
        record = None
    if not isinstance(record, dict):
        raise FusionError(f"{path} is not a settings file. Name saved settings, or a result.")
    return record


def _tidied(value: Any, depth: int = 2) -> Any:
    """Settings as people type them: " Smooth" is "smooth", and "8" and 8.0 are 8."""
    if isinstance(value, dict):
        return {name: _tidied(v, depth - 1) for name, v in value.items()} if depth else value
    if isinstance(value, list):
        return [_tidied(entry, 0) for entry in value]
    if isinstance(value, str):
        value = value.strip().lower()
        with suppress(ValueError):
            value = float(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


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
    words += flags_for(ReadOptions(axes=axes, **opening)) + flags_for(settings)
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
        if isinstance(option, Flag | Automatic):
            words.append(flag_of(name if value else f"no_{name}"))
        else:
            words += [flag_of(name), text]
    return words
