"""The order in which people mean numbered names."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

_NUMBER = re.compile(r"(-*\+?\d+(?:\.\d+)?)")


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
