"""Formatting of counts, lists and values for notes and error messages."""

from collections.abc import Sequence

MAX_LISTED_NAMES = 6
MAX_REPR_LENGTH = 60


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by the singular or the plural of `noun`."""
    plural = noun + ("es" if noun.endswith("s") else "s")
    return f"{count:,} {noun if count == 1 else plural}"


def format_list(names: Sequence[str]) -> str:
    """Join the first `MAX_LISTED_NAMES` names, and count the rest."""
    n_omitted = len(names) - MAX_LISTED_NAMES
    suffix = f" and {n_omitted:,} more" if n_omitted > 0 else ""
    return ", ".join(names[:MAX_LISTED_NAMES]) + suffix


def truncate_repr(text: str) -> str:
    """Return the repr of `text`, truncated to `MAX_REPR_LENGTH` characters."""
    is_short = len(text) <= MAX_REPR_LENGTH
    return repr(text if is_short else text[: MAX_REPR_LENGTH - 3] + "...")
