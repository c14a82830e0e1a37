"""The order in which people mean numbered names."""

import re
from calendar import timegm
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

_NUMBER = re.compile(r"(-*\+?\d+(?:\.\d+)?)")
# As cameras number their files, from 0001 to 9999 and round again.
_CAMERA_NAME = re.compile(r"([A-Z_][A-Z_0-9]{3}|DSC|IMG)(\d{4})", re.IGNORECASE)
TIMESTAMP = re.compile(
    r"(?<!\d)((?:19|20)\d\d)[-_.]?(0[1-9]|1[0-2])[-_.]?([0-3]\d)(?:[-_ T]*| at )"
    r"([01]\d|2[0-3])[-_.:h]?([0-5]\d)[-_.:m]?([0-5]\d)"
)


def natural_order(names: Sequence[str]) -> list[int]:
    """The positions of `names` in order, numbers by their value.

    ``z2`` precedes ``z10``, and ``-9`` precedes ``0``. In ``z-1`` to ``z-12`` the dash is a
    separator, because every name has it and it follows a letter.
    """
    split = [split_numbers(name.casefold()) for name in names]
    alike = defaultdict(list)
    for position, parts in enumerate(split):
        alike[tuple(parts[::2])].append(position)
    keys: list[list[tuple[str, float]]] = [[] for _ in names]
    for texts, positions in alike.items():
        for place, text in enumerate(texts[:-1]):
            numbers = [split[position][2 * place + 1] for position in positions]
            after_separator = text[-1:] in tuple("_ =(/") or (place == 0 and not text)
            for position, value in zip(positions, _values(numbers, after_separator), strict=True):
                keys[position].append((text, value))
        for position in positions:
            keys[position].append((texts[-1], float("-inf")))
    return sorted(range(len(names)), key=lambda position: (keys[position], names[position]))


def first_shot(stems: Sequence[str]) -> int:
    """Where a run of sorted names starts, which is not at 0 if a camera's counter ran over."""
    matches = [_CAMERA_NAME.fullmatch(stem) for stem in stems]
    counts = [int(match[2]) for match in matches if match]
    if len(counts) < len(stems) or len({match[1] for match in matches if match}) > 1:
        return 0
    return next((n for n, (a, b) in enumerate(pairwise(counts), 1) if b - a > 8000), 0)


def time_in_name(name: str) -> float | None:
    """The seconds of a date and time such as ``2024-05-01_10-10-20`` in a name."""
    match = TIMESTAMP.search(name)
    return float(timegm(tuple(map(int, match.groups())))) if match else None


def split_numbers(name: str) -> list[str]:
    """Text and numbers in turn, with text first and last. A number keeps the dashes before it."""
    return _NUMBER.split(name)


def is_text_order(names: Sequence[str]) -> bool:
    """Whether names are sorted letter by letter, as a shell sorts the matches of a wildcard."""
    folded = [name.casefold() for name in names]
    bare = [re.sub(r"[\W_]", "", name) for name in folded]
    return any(all(a <= b for a, b in pairwise(keys)) for keys in (names, folded, bare))


def _values(numbers: list[str], after_separator: bool) -> list[float]:
    dashes = [number.count("-") for number in numbers]
    shared = min(dashes)
    if shared == max(dashes) and (shared > 1 or (shared and after_separator)):
        shared -= 1
    digits = [number.lstrip("-+") for number in numbers]
    values = _counters(digits) or [float(text) for text in digits]
    return [-v if count > shared else v for v, count in zip(values, dashes, strict=True)]


def _counters(digits: list[str]) -> list[float] | None:
    """In ``run3.1`` to ``run3.12`` the dot is a separator, and what follows it counts."""
    wholes, dots, fractions = zip(*(text.partition(".") for text in digits), strict=True)
    if len(set(wholes)) > 1 or not all(dots):
        return None
    counts = [float(fraction) for fraction in fractions]
    return counts if max(counts) - min(counts) == len(set(counts)) - 1 else None
