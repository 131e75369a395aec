"""Parsing class labels, and mapping them to the outputs of a network."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import assert_all_finite, column_or_1d

from .._core import FloatArray
from .._utils.errors import InputError, InputTypeError
from .._utils.state import State, StateReader
from .._utils.validation import check_number, format_preview

type LabelArray = NDArray[Any]  # numbers, text or objects

MISSING_LABEL_HINT = "-1, None, NaN and empty text all mean that a node has no label."


def to_label_array(y: Any, name: str) -> LabelArray:
    """Return `y` with shape (n_nodes,), or (n_nodes, n_labels) for multilabel targets."""
    if y is None:
        raise InputError(
            f"This requires {name} to be passed, but the target {name} is None."
        )
    values = y.toarray() if hasattr(y, "toarray") else np.asarray(y)
    if isinstance(y, list | tuple) and values.dtype.kind == "U":
        values = np.array(y, dtype=object)  # otherwise NaN becomes the text "nan"
    if hasattr(y, "isna") and np.any(np.asarray(y.isna())):
        values = np.where(np.asarray(y.isna()), "", np.asarray(y.astype(object)))
    if np.ma.is_masked(y):
        values = np.where(np.ma.getmaskarray(y), "", values.astype(object))
    if values.ndim == 2 and values.shape[1] > 1:
        return values
    labels: LabelArray = column_or_1d(values, warn=True, input_name=name)
    return labels


def _is_missing_label(label: object) -> bool:
    if isinstance(label, str):
        return label.strip() in ("", "-1")
    return label is None or (isinstance(label, Real) and (label == -1 or label != label))


def _get_missing_mask(values: LabelArray) -> NDArray[np.bool_]:
    if values.dtype.kind in "OUT":
        return np.asarray(np.vectorize(_is_missing_label, otypes=[bool])(values))
    mask: NDArray[np.bool_] = (values == -1) | (values != values)
    return mask


def get_known_labels(values: LabelArray, name: str) -> tuple[NDArray[np.intp], LabelArray]:
    """Return the indices of the labeled rows, and their labels."""
    is_missing = _get_missing_mask(values).reshape(len(values), -1)
    partial_rows = np.flatnonzero(is_missing.any(axis=1) != is_missing.all(axis=1))
    if len(partial_rows):
        raise InputError(
            f"Row {partial_rows[0]} of {name} is partly labeled: give all of its columns, "
            "or none."
        )
    rows = np.flatnonzero(~is_missing[:, 0])
    if len(rows) == 0:
        raise InputError(f"{name} labels no node. {MISSING_LABEL_HINT}")
    labels = values[rows]
    if labels.dtype == object:
        is_text = np.vectorize(lambda label: isinstance(label, str))(labels)
        if is_text.any() != is_text.all():
            raise InputTypeError(f"{name} mixes text with numbers. {MISSING_LABEL_HINT}")
        if not is_text.any():
            labels = np.array(labels.tolist())
    if labels.ndim == 2 and not np.isin(labels, (0, 1)).all():
        raise InputError(
            f"A {name} of several columns must hold 0 and 1, a column per label."
        )
    try:
        if labels.dtype.kind == "f":
            assert_all_finite(labels, input_name=name)
        check_classification_targets(labels)
    except ValueError as error:
        raise InputError(str(error)) from error
    return rows, labels


@dataclass(frozen=True)
class LabelEncoder:
    """The classes of a fit, and their outputs.

    A single-label target has one softmax over all classes. A multilabel target has one
    softmax per label, over the outputs "absent" and "present".
    """

    classes: LabelArray
    is_multilabel: bool
    dtype: np.dtype[Any]

    @classmethod
    def from_labels(cls, labels: LabelArray) -> Self:
        is_multilabel = labels.ndim == 2
        classes = np.arange(labels.shape[1]) if is_multilabel else np.unique(labels)
        if len(classes) < 2:
            raise InputError(
                f"y holds only one class, {format_preview(classes)}, and needs two. "
                f"{MISSING_LABEL_HINT} If -1 is one of your classes, rename it."
            )
        if is_multilabel and set(labels.sum(axis=1).tolist()) == {0, 1}:
            raise InputError(
                "y is one-hot, with rows of zeros that may mean either no label or none of "
                "the classes. Pass one class per node: np.where(y.any(axis=1), "
                "y.argmax(axis=1), -1) for no label, or another class instead of -1."
            )
        return cls(classes, is_multilabel, labels.dtype)

    @property
    def softmax_size(self) -> int:
        return 2 if self.is_multilabel else len(self.classes)

    @property
    def n_softmax_groups(self) -> int:
        return len(self.classes) if self.is_multilabel else 1

    @property
    def n_outputs(self) -> int:
        return self.softmax_size * self.n_softmax_groups

    def encode(self, labels: LabelArray, name: str) -> NDArray[np.intp]:
        """Return the correct output of each group, (n_samples, n_softmax_groups)."""
        if labels.shape[1:] != ((self.n_softmax_groups,) if self.is_multilabel else ()):
            raise InputError(f"{name} does not have the columns of the fitted labels.")
        if self.is_multilabel:
            return np.asarray(labels.astype(np.intp) + 2 * self.classes)
        unique, inverse = np.unique(labels, return_inverse=True)
        indices = {label: index for index, label in enumerate(self.classes.tolist())}
        if unknown := [label for label in unique.tolist() if label not in indices]:
            raise InputError(
                f"{name} holds classes that were not in y: {format_preview(unknown)}."
            )
        return np.array([indices[label] for label in unique.tolist()])[inverse, None]

    def is_known(self, labels: LabelArray) -> NDArray[np.bool_]:
        """Return whether each label is one of `classes`."""
        if self.is_multilabel or labels.ndim == 2:
            return np.ones(len(labels), dtype=bool)
        classes = set(self.classes.tolist())
        return np.array([label in classes for label in labels.tolist()])

    def decode(self, probabilities: FloatArray) -> LabelArray:
        """Return the most probable labels."""
        if self.is_multilabel:
            return (probabilities > 0.5).astype(self.dtype)
        return self.classes[probabilities.argmax(axis=1)]

    def to_indicator(self, class_indices: NDArray[np.intp]) -> NDArray[np.bool_]:
        """Return whether each sample has each class, (n_samples, n_classes)."""
        if self.is_multilabel:
            return (class_indices % 2).astype(bool)
        return np.eye(self.softmax_size, dtype=bool)[class_indices[:, 0]]

    def compute_frequencies(self, class_indices: NDArray[np.intp]) -> NDArray[np.float64]:
        """Return the fraction of the samples for which each output is correct."""
        return np.bincount(class_indices.ravel(), minlength=self.n_outputs) / len(
            class_indices
        )

    def compute_class_weights(
        self, class_weight: object, class_indices: NDArray[np.intp]
    ) -> NDArray[np.float64]:
        """Return the loss weight of each output, from the `class_weight` parameter."""
        if class_weight is None:
            return np.ones(self.n_outputs)
        if isinstance(class_weight, str) and class_weight == "balanced":
            frequencies = self.compute_frequencies(class_indices)
            return np.asarray(1 / frequencies.clip(1 / len(class_indices)))
        if not isinstance(class_weight, Mapping):
            raise InputError(
                f'class_weight must be None, "balanced" or a dict; got {class_weight!r}.'
            )
        classes = self.classes.tolist()
        if unknown := [label for label in class_weight if label not in classes]:
            raise InputError(
                f"class_weight names classes that are not in y: {format_preview(unknown)}."
            )
        for label, weight in class_weight.items():
            check_number(f"class_weight[{label!r}]", weight, 0, exclusive_low=True)
        weights = np.ones((len(classes), 1 + self.is_multilabel))
        weights[:, -1] = [class_weight.get(label, 1) for label in classes]
        return weights.ravel()

    def state_dict(self) -> State:
        return {
            "classes": self.classes,
            "is_multilabel": self.is_multilabel,
            "dtype": self.dtype,
        }

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        with StateReader("LabelEncoder", state) as reader:
            classes = reader.read_array("classes", (None,), None)
            reader.check("classes", len(classes) > 1, "have at least 2 entries")
            return cls(
                classes, reader.read_flag("is_multilabel"), reader.read("dtype", np.dtype)
            )
