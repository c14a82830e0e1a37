"""The options of `read_stack`, as one value that can be typed and stored."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from ..core.base.errors import Setting, check_number
from ..core.base.options import Flag, Number, Option, validate, values_of
from ..core.stack.calibration import MICROMETRE, STEP_RANGE

SeriesChoice = str | int | Sequence[int]


class _Series(Option):
    """A name, or one number or several."""

    def check(self, value: Any) -> SeriesChoice | None:
        if isinstance(value, str | None):
            return value or None
        several = isinstance(value, list | tuple)
        for number in value if several and value else [value]:
            check_number(Setting(self.name), number, 0, whole=True)
        return tuple(map(int, value)) if several else int(value)

    def format(self, value: Any) -> str:
        return ",".join(map(str, value)) if isinstance(value, tuple) else super().format(value)


def _length(label: str, subject: str) -> Number:
    text = f"{subject} on the specimen, in micrometres. It overrides the file's."
    return Number(label, text, *STEP_RANGE, unit=MICROMETRE, hint="as in the file", metavar="UM")


@dataclass(frozen=True)
class ReadOptions:
    """How to open a stack whose files are wrong or silent."""

    pattern: Annotated[
        str | None,
        Option(
            "Pattern",
            "What the file names mean: {z}, {c}, {t} and {p} are fields, and * is anything. "
            "Names like z01_ch2.tif need none.",
            hint="like ZStep_{z}/*_w{c}*.tif",
        ),
    ] = None
    axes: Annotated[
        str | None,
        Option(
            "Axes",
            "Only where the files are wrong or silent: Z is focus, C channels, T time, S colours. "
            "ZC2YX reads pages that alternate between two channels.",
            hint="like TZCYX",
            metavar="LETTERS",
        ),
    ] = None
    pixel_size: Annotated[float | None, _length("Pixel size", "A pixel's width")] = None
    z_step: Annotated[float | None, _length("Z step", "The distance between planes")] = None
    series: Annotated[
        SeriesChoice | None,
        _Series(
            "Series",
            "One of the series in a file, or a well or field of a plate: its name, or its number "
            "from 0.",
            hint="all that are alike",
            metavar="NAME",
        ),
    ] = None
    common_part: Annotated[
        bool,
        Flag("Common part", "If the planes differ in size, read the middle that all of them have."),
    ] = False
    tiles: Annotated[
        bool,
        Flag(
            "Separate tiles",
            "Read each tile of a scan as a position, also those of a CZI and of differing depth.",
        ),
    ] = False

    def __post_init__(self) -> None:
        validate(self)

    def keywords(self) -> dict[str, Any]:
        """What was given, as keyword arguments of `read_stack`."""
        return values_of(self, unlike=ReadOptions())
