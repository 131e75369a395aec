"""Markdown tables, printed one row at a time."""

import numpy as np
from numpy.typing import ArrayLike


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*titles: object) -> None:
    print()
    print_row(*titles)
    print("|---" * len(titles) + "|")


def format_mean_std(values: ArrayLike) -> str:
    array = np.asarray(values)
    return f"{array.mean():.1f} ± {array.std():.1f}"
