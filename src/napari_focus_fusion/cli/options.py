"""Flags from declared options, and the settings that they add up to."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from ..core.base.errors import FusionError
from ..core.base.options import Automatic, Choice, Flag, Number, Option, PlaneNumbers, declared
from ..core.maps import MAPS
from ..core.settings import METHODS, FusionSettings
from ..core.sparse.dictionary import Dictionary
from ..io.naming.listing import PathLike, as_path
from ..io.read_options import ReadOptions
from ..io.settings import RecordedInput, flag_of, load_template

PATH = click.Path(path_type=Path)


def flag(*names: str, **keywords: Any) -> click.Option:
    """A flag. A last name without dashes is that of the command's parameter."""
    return click.Option(names, **keywords)


def file_flag(*names: str, metavar: str = "FILE", **keywords: Any) -> click.Option:
    """A flag whose value is a path."""
    return flag(*names, type=PATH, metavar=metavar, **keywords)


def flags_of(*owners: Any, only: Iterable[str] = ()) -> list[click.Option]:
    """A flag for each option of `owners`. A command gets them in its ``**typed``."""
    options = (option for owner in owners for option in declared(owner).values())
    return [_flag(option) for option in options if not only or option.name in only]


def map_flags(**keywords: Any) -> list[click.Option]:
    """A flag for each output map."""
    return [
        flag(flag_of(key), key, help=f"Also write the {each.title}. {each.help}", **keywords)
        for key, each in MAPS.items()
    ]


def given(owner: Any, typed: Mapping[str, Any]) -> dict[str, Any]:
    """The values of those options of `owner` that were typed."""
    return {
        name: option.parse(",".join(text) if isinstance(text, tuple) else str(text))
        for name, option in declared(owner).items()
        if (text := typed.get(name)) not in (None, ())
    }


def _flag(option: Option) -> click.Option:
    """A flag that is None unless it is typed, so that a settings file can fill it in."""
    kind: Any = str
    name, metavar, help_ = flag_of(option.name), option.metavar, option.help
    if isinstance(option, Flag | Automatic):
        kind, name = bool, f"{name}/--no-{name[2:]}"
    elif isinstance(option, Choice):
        metavar = "|".join(map(str, option.choices))
        help_ += "".join(f" {value}: {use}." for value, use in option.choices.items() if use)
    elif isinstance(option, Number) and option.default is not None:
        kind = int if option.whole else float
    if default := option.format(option.default) * (kind is not bool):
        help_ += f"  [default: {default}]"
    elif option.hint:
        help_ += f"  [{option.hint}]"
    several = isinstance(option, PlaneNumbers)
    return flag(
        name, option.name, type=kind, default=None, multiple=several, metavar=metavar, help=help_
    )


def _parameter_help() -> str:
    lists = {
        ", ".join(f"{n}={getattr(method, n)}" for n in declared(type(method))): name
        for name, method in METHODS.items()
        if method == type(method)()
    }
    known = " ".join(f"{name}: {parameters}." for parameters, name in lists.items())
    return f"A parameter of the method; repeat it for several. {known}"


SETTINGS = [
    flag(
        "--parameter",
        "-p",
        "parameters",
        multiple=True,
        metavar="NAME=VALUE",
        help=_parameter_help(),
    ),
    file_flag("--dictionary", help="A dictionary made by the train command."),
    file_flag(
        "--settings", "settings_file", help="Start from saved settings, or from an earlier result."
    ),
    *flags_of(ReadOptions, FusionSettings),
]
"""The flags that `gather_settings` reads."""
OVERWRITE = flag("--overwrite", is_flag=True, help="Replace outputs that exist.")
WORKERS = flag(
    "--workers",
    type=click.IntRange(min=1),
    metavar="N",
    help="The number of threads.  [default: one per core]",
)
SCHEDULER = flag(
    "--scheduler", metavar="ADDRESS", help="Run on a dask cluster whose workers can read the input."
)


def gather_settings(
    typed: Mapping[str, Any], inputs: Sequence[PathLike] | None
) -> tuple[FusionSettings, RecordedInput]:
    """The defaults, changed by the settings file and then by each flag that was typed."""
    file, dictionary = typed["settings_file"], typed["dictionary"]
    options, opened = given(FusionSettings, typed), given(ReadOptions, typed)
    base, recorded = FusionSettings(), RecordedInput()
    if file is not None:
        base, recorded = load_template(file, inputs, options | opened)
    base = base.unstitched() if options.get("stitch") is False else base
    method = options.pop("method", base.method)
    if method.name == base.method.name:
        method = base.method
    changes = dict(_parameter(text, method) for text in typed["parameters"])
    if dictionary is not None:
        if not hasattr(method, "dictionary"):
            raise FusionError(f"{method.name} uses no dictionary. Leave out --dictionary.")
        changes["dictionary"] = Dictionary.load(as_path(dictionary))
    settings = replace(base, method=replace(method, **changes), **options)
    opening = replace(recorded.opening, **opened)
    return settings, recorded._replace(opening=opening)


def _parameter(text: str, method: Any) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    name, known = name.strip().replace("-", "_"), declared(type(method))
    if not equals or name not in known:
        raise FusionError(
            f"--parameter takes NAME=VALUE, where {method.name} has the names "
            f"{', '.join(known)}; got {text!r}."
        )
    return name, known[name].parse(value)
