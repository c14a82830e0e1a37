"""Everything that says how a stack is fused, as one value that can be stored."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

from .base.errors import FusionError, Setting, check_number
from .base.options import (
    Automatic,
    Channel,
    Choice,
    Flag,
    Number,
    Option,
    PerChannel,
    PlaneNumbers,
    checked,
    declared,
    validate,
    values_of,
)
from .compose.base import BLENDS, Blend
from .compose.blends import blend_named
from .compose.slab import REDUCTIONS, Slab
from .decision.sharpest_plane import SharpestPlane
from .decision.sheet import Sheet
from .decision.strategy import Strategy
from .methods.base import Method
from .methods.cnnsr.method import CNNSR
from .methods.ndcnp.method import NDCNP
from .sparse.dictionary import Dictionary
from .stack.axes import MAX_PLANES
from .version import __version__

METHODS: Mapping[str, Method] = {
    "cnnsr": CNNSR(),
    "cnnsr-paper": CNNSR(rules="paper"),
    "ndcnp": NDCNP(),
}

SETTINGS_VERSION = 3
_BEFORE_VERSION_3 = {"align": "none", "match_exposure": False}
"""What these options were if a file left them out."""


class _MethodChoice(Choice):
    """A method of the user's own, or the name of one with its defaults."""

    def check(self, value: Any) -> Method:
        return value if isinstance(value, Method) else METHODS[super().check(value)]

    def format(self, value: Any) -> str:
        return value.name


class _SheetOption(Option):
    """None, a smoothness in pixels, or "plane"."""

    def check(self, value: Any) -> float | str | None:
        if isinstance(value, str) and value != "plane":
            raise self.refusal("a number of pixels or 'plane'", value)
        return value if isinstance(value, str) else self._number.check(value)

    def parse(self, text: str) -> float | str | None:
        return "plane" if text.strip().lower() == "plane" else self._number.parse(text)

    @property
    def _number(self) -> Number:
        return Number(self.label, self.help, 1, 1e6, name=self.name, default=None)


class _Grid(Option):
    """Columns and rows, as a pair or as text. They are kept as text, like ``4x3``."""

    def check(self, value: Any) -> str | None:
        if value is None or (isinstance(value, str) and not value.strip()):
            return None
        text = "x".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
        found = re.fullmatch(r"\s*0*([1-9][0-9]{0,8})\s*[xX×*,]\s*0*([1-9][0-9]{0,8})\s*", text)
        if found is None:
            raise self.refusal("the numbers of columns and rows, such as 4x3", value)
        return f"{found[1]}x{found[2]}"


_METHOD_USES = {
    "cnnsr": "suits most stacks",
    "cnnsr-paper": "the CNNSR paper's rules, for comparison",
    "ndcnp": "spiking neurons",
}
ALIGNMENTS = {
    "auto": "if the planes move",
    "none": "",
    "translation": "undoes drift",
    "similarity": "also magnification",
    "affine": "any linear distortion",
}
PREFERENCES = {"none": "more contrast", "near": "the lower plane", "far": "the higher plane"}


@dataclass(frozen=True)
class FusionSettings:
    """The options of `fuse` that shape its result. See there for their meaning."""

    method: Annotated[
        Method,
        _MethodChoice(
            "Method", "How focus is judged.", {name: _METHOD_USES.get(name, "") for name in METHODS}
        ),
    ] = METHODS["cnnsr"]
    focus_channel: Annotated[
        int | str | None,
        Channel("Focus from", "The channel, from 0, that decides for all.", metavar="N|all|each"),
    ] = None
    align: Annotated[str, Choice("Align", "The motion to undo.", ALIGNMENTS)] = "auto"
    match_exposure: Annotated[
        bool | str,
        Automatic(
            "Match exposure",
            "Bring all planes to one brightness, or leave them as they are. By default only abrupt "
            "flicker is evened out, and never bleaching.",
            {"auto": "flicker only", True: "bleaching too", False: ""},
        ),
    ] = "auto"
    blend: Annotated[str, Choice("Blend", "How the picture is put together.", BLENDS)] = "select"
    prefer: Annotated[
        str,
        Choice(
            "Prefer",
            "Which of two overlapping surfaces to keep.",
            PREFERENCES,
            applies=lambda values: values["method"].compares_all_planes,
        ),
    ] = "none"
    exclude: Annotated[
        tuple[int, ...],
        PlaneNumbers("Leave out", "Planes to leave out, from 0.", MAX_PLANES, hint="like 0, 3-5"),
    ] = ()
    crop: Annotated[
        bool,
        Flag(
            "Crop to overlap",
            "After aligning, keep only the part that all planes cover.",
            applies=lambda values: values["align"] != "none",
        ),
    ] = False
    sheet: Annotated[
        float | str | None,
        _SheetOption(
            "Sheet",
            "The specimen is one continuous surface, smooth over this many pixels. Or 'plane', "
            "for the one sharpest whole plane.",
            hint="off; try 32, or plane",
            metavar="PX|plane",
            applies=lambda values: values["method"].compares_all_planes,
        ),
    ] = None
    thickness: Annotated[
        int,
        Number(
            "Thickness",
            "Project a slab of this many planes around the surface, in place of the blend.",
            1,
            1000,
            whole=True,
            unit="planes",
        ),
    ] = 1
    offset: Annotated[
        float | tuple[float, ...],
        PerChannel(
            "Offset",
            "Move the slab by this many planes: one number, or one for each channel, like 0,3.",
            MAX_PLANES,
        ),
    ] = 0.0
    reduce: Annotated[str, Choice("Reduce", "What to keep of the slab.", REDUCTIONS)] = "max"
    stitch: Annotated[
        bool, Flag("Stitch tiles", "Join overlapping positions into one picture and one relief.")
    ] = False
    grid: Annotated[
        str | None,
        _Grid(
            "Grid",
            "The columns and rows of a tile scan whose files do not say where the tiles lie. It "
            "turns stitching on.",
            hint="as in the files, or like 4x3",
            metavar="COLUMNSxROWS",
        ),
    ] = None
    flat_field: Annotated[
        bool,
        Flag(
            "Flat field",
            "When stitching, remove the shading that the tiles show. It is on by default.",
            applies=lambda values: values["stitch"],
        ),
    ] = True

    def __post_init__(self) -> None:
        validate(self)
        vars(self)["stitch"] |= self.grid is not None
        if self.prefer != "none" and not self.method.compares_all_planes:
            raise FusionError(
                f"To prefer the {self.prefer} surface takes one decision among all planes, but "
                "this method fuses pair by pair. Use ",
                Setting("prefer", "none"),
                ", or ",
                Setting("method", "cnnsr"),
                ".",
            )
        if self.sheet is not None and not self.method.compares_all_planes:
            raise FusionError(
                Setting("sheet"),
                " takes one decision among all planes, but this method fuses pair by pair. Use ",
                Setting("method", "cnnsr"),
                ".",
            )

    @property
    def stages(self) -> tuple[str, ...]:
        """The decision maps before the final one. A sheet is fitted in one step."""
        return self.strategy.stages

    @property
    def strategy(self) -> Strategy:
        """What decides the planes."""
        steps = self.method.strategy
        if isinstance(self.sheet, str):
            return SharpestPlane(steps)
        return steps if self.sheet is None else Sheet(steps, self.sheet)

    @property
    def slab(self) -> Slab | None:
        """The slab to project, if one is asked for."""
        slab = Slab(self.thickness, self.offset, self.reduce)
        return None if slab == NO_SLAB else slab

    @property
    def composer(self) -> Blend:
        """What makes the image."""
        blend = self.slab or blend_named(self.blend)
        return blend.for_one_surface() if self.sheet or self.method.is_taught else blend

    def with_slab(self, slab: Slab | None) -> Self:
        """The same settings with another slab, or with none."""
        return replace(self, **values_of(slab or NO_SLAB))

    def unstitched(self) -> Self:
        """The same settings for tiles that are fused one by one."""
        return replace(self, stitch=False, grid=None, flat_field=True)

    @classmethod
    def among(cls, values: Mapping[str, Any]) -> Self:
        """The settings among a function's arguments or a record's entries."""
        return cls(**checked(cls, values))

    def keywords(self) -> dict[str, Any]:
        """The settings as keyword arguments of `fuse`."""
        return values_of(self)

    def to_dict(self) -> dict[str, Any]:
        """The settings, ready for JSON. A dictionary of the user's own is included whole."""
        values = {n: list(v) if isinstance(v, tuple) else v for n, v in self.keywords().items()}
        record: dict[str, Any] = {
            "settings_version": SETTINGS_VERSION,
            "version": __version__,
            **values,
            "method": self.method.name,
            "parameters": {  # A method of the user's own may hold NumPy's numbers.
                name: value.item() if hasattr(value, "item") else value
                for name, value in values_of(self.method).items()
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
        check_names(record, [*declared(cls), *_RECORD_KEYS], "setting")
        method = declared(cls)["method"].check(record.get("method", cls.method))
        method = _with_parameters(method, record.get("parameters", {}))
        absent = _BEFORE_VERSION_3 if version < 3 else {}
        return cls.among({**absent, **record, "method": method})


NO_SLAB = Slab(FusionSettings.thickness, FusionSettings.offset, FusionSettings.reduce)

# Beside the options: what `to_dict` and provenance add.
_RECORD_KEYS = (
    "settings_version",
    "version",
    "parameters",
    "dictionary_hash",
    "axes",
    "input",
    "retouched",
    "strokes",
    "transforms",
    "mosaic",
    "summary",
)


def check_names(given: Iterable[str], known: list[str], kind: str) -> None:
    """Refuse a misspelt name, which would otherwise be ignored in silence."""
    for name in given:
        if name not in known:
            raise FusionError(f"There is no {kind} {name!r}. Use one of: {', '.join(known)}.")


def _with_parameters(method: Any, parameters: object) -> Method:
    if not isinstance(parameters, Mapping):
        raise FusionError("The method's parameters must map names to values.")
    check_names(parameters, list(values_of(method)), f"{method.name} parameter")
    changes = dict(parameters)
    if isinstance(changes.get("dictionary"), Mapping):
        changes["dictionary"] = Dictionary.from_dict(changes["dictionary"])
    return replace(method, **changes)
