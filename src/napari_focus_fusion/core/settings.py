"""Everything that says how a stack is fused, as one value that can be stored."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from numbers import Integral
from typing import Any, Self

from .base.errors import FusionError, Setting, check_choice, check_flag, check_number
from .methods.base import Method
from .methods.cnnsr.method import CNNSR
from .methods.ndcnp.method import NDCNP
from .sparse.dictionary import Dictionary
from .version import __version__

METHODS: Mapping[str, Method] = {
    "cnnsr": CNNSR(),
    "cnnsr-paper": CNNSR(rules="paper"),
    "ndcnp": NDCNP(),
}
ALIGNMENTS = ("none", "translation", "similarity", "affine")
BLENDS = ("select", "smooth")
PREFERENCES = ("none", "near", "far")

SETTINGS_VERSION = 1


def resolve_method(method: str | Method) -> Method:
    """The method of this name with its defaults, or the method itself."""
    if isinstance(method, Method):
        return method
    check_choice("method", method, METHODS)
    return METHODS[method]


@dataclass(frozen=True, init=False)
class FusionSettings:
    """The options of `fuse` that shape its result. See there for their meaning."""

    method: Method = METHODS["cnnsr"]
    focus_channel: int | str | None = None
    align: str = "none"
    match_exposure: bool = False
    blend: str = "select"
    prefer: str = "none"
    exclude: tuple[int, ...] = ()

    def __init__(
        self,
        method: str | Method = method,
        focus_channel: int | str | None = focus_channel,
        align: str = align,
        match_exposure: bool = match_exposure,
        blend: str = blend,
        prefer: str = prefer,
        exclude: Iterable[int] = exclude,
    ) -> None:
        method = resolve_method(method)
        check_choice("align", align, ALIGNMENTS)
        check_flag("match_exposure", match_exposure)
        check_choice("blend", blend, BLENDS)
        check_choice("prefer", prefer, PREFERENCES)
        if prefer != "none" and not method.compares_all_planes:
            raise FusionError(
                f"To prefer the {prefer} surface takes one decision among all planes, but this "
                "method fuses pair by pair. Use ",
                Setting("prefer", "none"),
                ", or ",
                Setting("method", "cnnsr"),
                ".",
            )
        # Set through __dict__, because the class is frozen.
        self.__dict__.update(
            method=method,
            focus_channel=_checked_channel(focus_channel),
            align=align,
            match_exposure=bool(match_exposure),
            blend=blend,
            prefer=prefer,
            exclude=_checked_planes(exclude),
        )

    def keywords(self) -> dict[str, Any]:
        """The settings as keyword arguments of `fuse`."""
        return _values(self)

    def to_dict(self) -> dict[str, Any]:
        """The settings, ready for JSON. A dictionary of the user's own is included whole."""
        parameters = _values(self.method)
        record = {
            "settings_version": SETTINGS_VERSION,
            "version": __version__,
            **self.keywords(),
            "method": self.method.name,
            "exclude": list(self.exclude),
            "parameters": {
                name: value.item() if hasattr(value, "item") else value
                for name, value in parameters.items()
            },
        }
        if isinstance(self.method, CNNSR):
            own = self.method.dictionary
            record["parameters"]["dictionary"] = None if own is None else own.to_dict()
            record["dictionary_hash"] = (own or Dictionary.bundled()).hash
        return record

    @classmethod
    def from_dict(cls, record: Mapping[str, Any]) -> Self:
        """Read what `to_dict` wrote, or a result's provenance."""
        if not isinstance(record, Mapping):
            raise FusionError("Settings must map names to values. Save them again.")
        version = record.get("settings_version", SETTINGS_VERSION)
        check_number("settings_version", version, 1, whole=True)
        if version > SETTINGS_VERSION:
            raise FusionError(
                f"These settings have version {version}, and this release reads up to "
                f"{SETTINGS_VERSION}. Upgrade napari-focus-fusion."
            )
        names = [field.name for field in fields(cls)]
        _check_names(record, [*names, *_RECORD_KEYS], "setting")
        options = {name: record[name] for name in names if name in record}
        method = resolve_method(options.pop("method", cls.method))
        return cls(_with_parameters(method, record.get("parameters", {})), **options)


# Beside the options: what `to_dict` and provenance add.
_RECORD_KEYS = (
    "settings_version",
    "version",
    "parameters",
    "dictionary_hash",
    "axes",
    "input",
    "retouched",
)


def _values(instance: Any) -> dict[str, Any]:
    return {field.name: getattr(instance, field.name) for field in fields(instance)}


def _check_names(given: Iterable[str], known: list[str], kind: str) -> None:
    for name in given:
        if name not in known:
            raise FusionError(f"There is no {kind} {name!r}. Use one of: {', '.join(known)}.")


def _with_parameters(method: Any, parameters: object) -> Method:
    if not isinstance(parameters, Mapping):
        raise FusionError("The method's parameters must map names to values.")
    _check_names(parameters, list(_values(method)), f"{method.name} parameter")
    changes = dict(parameters)
    if isinstance(changes.get("dictionary"), Mapping):
        changes["dictionary"] = Dictionary.from_dict(changes["dictionary"])
    return replace(method, **changes)


def _checked_channel(channel: object) -> int | str | None:
    if channel is None or (isinstance(channel, str) and channel == "each"):
        return channel
    if isinstance(channel, Integral) and not isinstance(channel, bool):
        return int(channel)
    raise FusionError(f"focus_channel must be None, a channel's number or 'each'; got {channel!r}.")


def _checked_planes(planes: object) -> tuple[int, ...]:
    if isinstance(planes, str) or not isinstance(planes, Iterable):
        raise FusionError(f"exclude must be a list of plane numbers; got {planes!r}.")
    numbers = list(planes)
    for number in numbers:
        check_number("A plane to exclude", number, 0, whole=True)
    return tuple(sorted(set(map(int, numbers))))
