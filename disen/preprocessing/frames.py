"""Conversion of a DataFrame to a numeric matrix, repeatable on new rows."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from .._core import FloatArray
from .._utils.errors import InputError, InputTypeError
from .._utils.state import State, StateReader
from .._utils.validation import (
    FeatureMatrix,
    convert_input_errors,
    find_row_counter_columns,
    validate_features,
)
from .blending import Doubles
from .chunks import Indices
from .frame_columns import Column, get_frame_columns, infer_kind, read_numbers, read_strings
from .standardization import compute_fill_value
from .vocabulary import TextVocabulary, fit_vocabulary

KINDS = ("number", "date", "text", "unused")
# New values cause a warning if their fraction of the rows exceeds the fit's by this much.
MAX_UNKNOWN_EXCESS = 0.05


@dataclass(frozen=True)
class FrameEncoder:
    """Output the numbers and dates, then a binary column for each category or word.

    Attributes
    ----------
    kinds : list of str
        One of `KINDS` for each input column.
    medians : array
        For each number or date column, the value that replaces a missing one.
    vocabularies : list of TextVocabulary
        One for each text column.
    """

    kinds: list[str]
    medians: Doubles
    vocabularies: list[TextVocabulary]

    @classmethod
    def fit(cls, columns: Sequence[Column], unused_names: Sequence[str] = ()) -> Self:
        kinds, medians, vocabularies = [], [], []
        for column in columns:
            kind = infer_kind(column)
            if column.name in unused_names:
                kind = "unused"
            elif kind in ("number", "date"):
                medians.append(compute_fill_value(read_numbers(column, kind)))
            else:
                vocabulary = fit_vocabulary(
                    str(column.name),
                    read_strings(column),
                    is_categorical=kind == "category",
                )
                vocabularies += [vocabulary] if vocabulary.terms else []
                kind = "text" if vocabulary.terms else "unused"
            kinds.append(kind)
        if not (medians or vocabularies):
            raise InputError(
                "No column of X is usable as a feature: each is empty, or has another "
                "word in every row. To use only the graph, pass X=None."
            )
        return cls(kinds, np.array(medians), vocabularies)

    def _find_columns(self, *kinds: str) -> Indices:
        return np.flatnonzero(np.isin(self.kinds, kinds))

    @property
    def source_columns(self) -> Indices:
        """The input column of each output column."""
        n_terms = [len(vocabulary.terms) for vocabulary in self.vocabularies]
        text_columns = np.repeat(self._find_columns("text"), np.array(n_terms, np.intp))
        return np.append(self._find_columns("number", "date"), text_columns)

    def get_feature_names(self, column_names: Sequence[Any]) -> list[Any]:
        """Return the name of each output column, such as "age" or "town: oslo"."""
        names = [column_names[index] for index in self._find_columns("number", "date")]
        return names + [
            f"{v.column}: {term}" for v in self.vocabularies for term in v.terms
        ]

    def _read_dense(self, columns: Sequence[Column]) -> FloatArray:
        arrays = [
            read_numbers(columns[index], self.kinds[index])
            for index in self._find_columns("number", "date")
        ]
        dense = np.array(arrays).reshape(len(arrays), len(columns[0])).T
        np.copyto(dense, self.medians, where=np.isnan(dense))
        return dense

    def transform(self, columns: Sequence[Column]) -> FeatureMatrix:
        dense, blocks = self._read_dense(columns), []
        text_columns = self._find_columns("text")
        for index, vocabulary in zip(text_columns, self.vocabularies, strict=True):
            strings = read_strings(columns[index])
            blocks.append(vocabulary.transform(strings))
            count, message = vocabulary.check_unknown_values(strings, blocks[-1], "X")
            expected_count = (vocabulary.unknown_rate + MAX_UNKNOWN_EXCESS) * len(strings)
            if count > expected_count and not vocabulary.is_tokenized:
                warnings.warn(message, skip_file_prefixes=(str(Path(__file__).parents[1]),))
        return sparse.hstack([sparse.csr_array(dense), *blocks], "csr") if blocks else dense

    def state_dict(self) -> State:
        return {
            "kinds": self.kinds,
            "medians": self.medians,
            "vocabularies": self.vocabularies,
        }

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        with StateReader(cls.__name__, state) as reader:
            kinds = reader.read_list("kinds", str)
            reader.check("kinds", set(kinds) <= set(KINDS), f"be among {KINDS}")
            vocabularies = reader.read_list("vocabularies", TextVocabulary)
            reader.check(
                "vocabularies",
                len(vocabularies) == kinds.count("text"),
                "have one entry for each text column",
            )
            n_numeric = kinds.count("number") + kinds.count("date")
            return cls(kinds, reader.read_array("medians", (n_numeric,)), vocabularies)


def _validate_frame(estimator: BaseEstimator, X: Any, reset: bool, min_rows: int) -> None:
    """Check the shape of X, and record or compare its column names."""
    if X.shape[0] < min_rows or X.shape[1] == 0:
        raise InputError(
            f"X needs at least {min_rows} rows and one column; its shape is {X.shape}."
        )
    with convert_input_errors():
        validate_data(estimator, X, reset=reset, skip_check_array=True)


def encode_training_features(
    estimator: BaseEstimator, X: Any, *, allow_chunked: bool
) -> tuple[FeatureMatrix | None, FrameEncoder | None]:
    """Return X as a finite matrix, and the fitted encoder if X is a DataFrame."""
    if (columns := get_frame_columns(X)) is None:
        return validate_features(
            estimator, X, reset=True, min_rows=2, allow_chunked=allow_chunked
        ), None
    _validate_frame(estimator, X, True, 2)
    encoder = FrameEncoder.fit(columns, find_row_counter_columns(X))
    return encoder.transform(columns), encoder


def encode_query_features(
    estimator: BaseEstimator, X: Any, encoder: FrameEncoder | None, *, allow_chunked: bool
) -> FeatureMatrix | None:
    """Return X as a finite matrix with the columns of `encode_training_features`."""
    if encoder is not None and X is not None:
        if (columns := get_frame_columns(X)) is not None:
            _validate_frame(estimator, X, False, 1)
            return encoder.transform(columns)
        if set(encoder.kinds) != {"number"}:
            raise InputTypeError(
                "This model was fitted on a DataFrame with columns other than numbers, "
                f"so X must be a DataFrame; got {type(X).__name__}."
            )
    return validate_features(estimator, X, reset=False, allow_chunked=allow_chunked)
