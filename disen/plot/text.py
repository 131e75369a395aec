"""Abbreviation of names for axes and legends."""

from collections import Counter
from collections.abc import Iterable
from os.path import commonprefix

MAX_TICK_CHARACTERS = 24


def abbreviate_names(
    values: Iterable[object], max_length: int = MAX_TICK_CHARACTERS
) -> list[str]:
    """Shorten each name to about `max_length` characters. Distinct names stay distinct."""
    names = [str(value) for value in values]
    abbreviations = [_truncate(name, max_length) for name in names]
    names_by_abbreviation: dict[str, list[str]] = {}
    for name, abbreviation in zip(names, abbreviations, strict=True):
        names_by_abbreviation.setdefault(abbreviation, []).append(name)
    head_length = max_length // 3
    replacements = {}
    for colliding_names in names_by_abbreviation.values():
        if len(set(colliding_names)) > 1:  # show the position at which they first differ
            prefix = commonprefix(colliding_names)  # noqa: RUF071
            start = max(prefix.rfind(" ") + 1, len(prefix) - head_length)
            for name in colliding_names:
                tail = _truncate(name[start:], max_length - head_length - 1)
                replacements[name] = f"{name[:head_length]}…{tail}"
    abbreviations = list(map(replacements.get, names, abbreviations, strict=True))
    counts = Counter(dict(zip(names, abbreviations, strict=True)).values())
    return [
        abbreviation if counts[abbreviation] == 1 else name
        for name, abbreviation in zip(names, abbreviations, strict=True)
    ]


def _truncate(name: str, max_length: int) -> str:
    return name if len(name) <= max_length else name[: max_length - 1] + "…"
