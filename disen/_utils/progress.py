"""Progress bars."""

from typing import Any


def create_progress_bar(verbose: int, total: int | None, description: str) -> Any:
    """Return a tqdm progress bar, which is disabled if `verbose` is 0."""
    from tqdm import tqdm

    return tqdm(total=total, desc=description, disable=not verbose)
