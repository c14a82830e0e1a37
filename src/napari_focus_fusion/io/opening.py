"""The options of `read_stack`, as one value that can be typed and stored."""

from dataclasses import dataclass
from typing import Annotated, Any

from ..core.base.options import Option, validate, values_of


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

    def __post_init__(self) -> None:
        validate(self)

    def keywords(self) -> dict[str, Any]:
        """What was given, as keyword arguments of `read_stack`."""
        return values_of(self, unlike=Opening())
