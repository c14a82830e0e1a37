"""The options of `read_stack`, as one value that can be typed and stored."""

from dataclasses import dataclass
from typing import Annotated, Any

from ..core.base.options import Number, Option, validate, values_of
from ..core.stack.calibration import MICROMETRE, STEP_RANGE


def _length(label: str, subject: str) -> Number:
    text = f"{subject} on the specimen, in micrometres. It overrides the file's."
    return Number(label, text, *STEP_RANGE, unit=MICROMETRE, hint="as in the file", metavar="UM")


@dataclass(frozen=True)
class Opening:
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
            "Only where the files are wrong or silent: Z is focus, C channels, T time, S colours.",
            hint="like TZCYX",
            metavar="LETTERS",
        ),
    ] = None
    pixel_size: Annotated[float | None, _length("Pixel size", "A pixel's width")] = None
    z_step: Annotated[float | None, _length("Z step", "The distance between planes")] = None

    def __post_init__(self) -> None:
        validate(self)

    def keywords(self) -> dict[str, Any]:
        """What was given, as keyword arguments of `read_stack`."""
        return values_of(self, unlike=Opening())
