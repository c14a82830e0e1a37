"""Names for results that say how their settings differ."""

from collections.abc import Mapping, Sequence
from typing import Any

from .base.options import declared, values_of
from .settings import METHODS, FusionSettings

_SPEAK_FOR_THEMSELVES = ("method", "blend")


def differences(records: Sequence[Mapping[str, Any]]) -> list[str]:
    """For each result's provenance, those of its settings that not all of them share.

    Examples
    --------
    >>> differences([{"method": "cnnsr"}, {"method": "cnnsr", "blend": "smooth", "exclude": [3]}])
    ['select', 'smooth, leave out 3']
    """
    phrases = [_phrases(record) for record in records]
    shared = set.intersection(*map(set, phrases)) if phrases else set()
    return [", ".join(phrase for phrase in own if phrase not in shared) for own in phrases]


def _phrases(record: Mapping[str, Any]) -> list[str]:
    """The method, the blend, and whatever is not at its default."""
    phrases = []
    for name, default in FusionSettings().to_dict().items():
        value, option = record.get(name, default), declared(FusionSettings).get(name)
        if name in _SPEAK_FOR_THEMSELVES:
            phrases.append(str(value))
        elif option and value != default:
            phrases.append(_phrase(option.label.lower(), value))
    method = METHODS.get(phrases[0])
    for name, value in record.get("parameters", {}).items():
        if name == "dictionary" and value is not None:
            phrases.append(f"dictionary {str(record.get('dictionary_hash'))[:6]}")
        elif method is None or value != values_of(method).get(name):
            phrases.append(_phrase(name, value))
    return [*phrases, *["retouched"] * bool(record.get("retouched"))]


def _phrase(name: str, value: Any) -> str:
    if isinstance(value, bool):
        return name if value else f"no {name}"
    return f"{name} {' '.join(map(str, value)) if isinstance(value, list | tuple) else value}"
