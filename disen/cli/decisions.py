"""The class of interest and its threshold, from --positive and --threshold."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._utils.errors import InputError
from .._utils.validation import check_number, format_preview
from ..prediction_analysis import Threshold, find_least_frequent_class, find_rare_class


class Decision(NamedTuple):
    """The class that is ranked and scored by average precision, and its threshold."""

    positive_class: int | None
    threshold: Threshold | None


def find_class(
    classes: NDArray[np.object_] | None, name: str | None, flag: str
) -> int | None:
    """Return the index of the class that `flag` names, or None if it was not passed."""
    if name is None:
        return None
    if classes is None:
        raise InputError(f"{flag} applies only to a classifier.")
    if name not in classes:
        raise InputError(f"{flag} must be one of {format_preview(classes)}; got {name!r}.")
    return int(np.flatnonzero(classes == name)[0])


def resolve_decision(
    positive: str | None,
    probability: float | None,
    classes: NDArray[np.object_] | None,
    y: NDArray[np.intp] | None = None,
) -> Decision:
    """Validate the flags. `y` has the training labels, which `predict` lacks."""
    class_index = find_class(classes, positive, "--positive")
    if probability is None:
        if class_index is None and y is not None:
            class_index = find_rare_class(y)
        return Decision(class_index, None)
    if classes is None:
        raise InputError("--threshold applies only to a classifier.")
    check_number("--threshold", probability, 0, 1)
    if class_index is None:
        if y is None or len(classes) > 2:
            raise InputError(
                "--threshold needs --positive, with the class that it applies to: one of "
                f"{format_preview(classes)}."
            )
        class_index = find_least_frequent_class(y)
    return Decision(class_index, Threshold(class_index, probability))
