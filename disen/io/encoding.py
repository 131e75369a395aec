"""Conversion of a dataset's columns to a feature matrix, repeatable on new rows."""

from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy import sparse

from .._utils.errors import InputError
from .._utils.formatting import format_count, format_list, truncate_repr
from .._utils.state import State, StateReader
from .._utils.validation import FeatureMatrix, check_choice
from ..expression.projection import ExpressionProjection, get_representation
from ..graph import CSRArray
from ..preprocessing.leakage import TargetLeakageDetector
from ..preprocessing.scaler import SCALES
from ..preprocessing.standardization import ColumnScaler, fit_column_scaler
from ..preprocessing.vocabulary import TextVocabulary, fit_vocabulary
from .dataset import Dataset
from .ids import check_not_edge_list
from .labels import get_natural_sort_key
from .table import ColumnTable
from .values import DATE, MISSING, FloatArray, match_pattern, parse_dates


class FeatureEncoder:
    """Convert a `Dataset` to features, and later datasets alike, matching columns by name.

    Both `fit_transform` and `transform` append to the dataset's `notes`.

    Parameters
    ----------
    text : bool, default=True
        Whether text and date columns become features.
    scale : {"auto", "always", "never"}, default="auto"
        Standardize the numeric columns. "auto" does so if their units differ.
    use_rep, layer : str, default=None
        The representation or the layer that holds the features of an .h5ad file.

    Attributes
    ----------
    feature_names : list of str
        The name of each encoded column, after `fit_transform`.

    Examples
    --------
    >>> from pathlib import Path
    >>> from disen.io import FeatureEncoder, read_dataset
    >>> _ = Path("nodes.csv").write_text("id,age,town\\na,31,Oslo\\nb,45,Oslo\\nc,28,Rome")
    >>> encoder = FeatureEncoder()
    >>> encoder.fit_transform(read_dataset("nodes.csv")).shape, encoder.feature_names
    ((3, 2), ['age', 'town: oslo'])
    """

    feature_names: list[str]

    def __init__(
        self,
        *,
        text: bool = True,
        scale: str = "auto",
        use_rep: str | None = None,
        layer: str | None = None,
    ) -> None:
        check_choice("scale", scale, SCALES)
        self.text, self.scale, self.use_rep, self.layer = text, scale, use_rep, layer
        self._reset()

    def _reset(self) -> None:
        vars(self).pop("feature_names", None)
        self.numbers: list[str] = []  # the names of the numeric and date columns
        self._date_orders: dict[str, str | None] = {}  # see `parse_dates`
        self.vocabularies: list[TextVocabulary] = []
        self._scaler: ColumnScaler | None = None
        self._projection: ExpressionProjection | None = None
        self._sparse_names: NDArray[np.object_] | None = None
        self._n_sparse_features = 0

    def fit_transform(
        self, data: Dataset, *, class_indices: NDArray[np.intp] | None = None
    ) -> FeatureMatrix | None:
        """Learn the encoding of each column, and apply it.

        Parameters
        ----------
        data : Dataset
            The result of `read_dataset`.
        class_indices : ndarray of shape (n_nodes,), default=None
            For cells, weight the genes by how well they separate these classes. -1 is no
            label, and must replace the labels that a model is evaluated on.

        Returns
        -------
        ndarray or csr_array of shape (n_nodes, len(feature_names)), or None
            None if no column is usable as a feature.
        """
        self._reset()
        if data.cells is not None:
            X, self._projection = get_representation(
                data.cells, self.use_rep, self.layer, data.notes, class_indices
            )
            self.feature_names = self._projection.names(X.shape[1])
            return X
        if self.use_rep or self.layer:
            raise InputError("`use_rep=` and `layer=` apply only to .h5ad files.")
        if data.sparse_features is not None:
            self._sparse_names = data.sparse_features.names
            self._n_sparse_features = data.sparse_features.values.shape[1]
        if data.roles.id is None and data.roles.label is None and data.graph is None:
            check_not_edge_list(data.table)
        self._select_columns(data)
        dense = self._read_dense(data)
        if self.numbers:
            # Beside binary features, even a single numeric column has a different unit.
            has_binary = self.vocabularies or self._n_sparse_features
            mode = "mixed" if self.scale == "auto" and has_binary else self.scale
            self._scaler = fit_column_scaler(dense, mode)
            scaled = [self.numbers[i] for i in np.flatnonzero(self._scaler.scale != 1)]
            if scaled:
                data.notes.append(f"Scaled to unit variance: {format_list(scaled)}")
            elif self.scale == "auto":
                data.notes.append("Not scaled")
        self.feature_names = self._build_feature_names()
        return self._stack_features(data, dense, is_fit=True)

    def transform(self, data: Dataset) -> FeatureMatrix | None:
        """Encode new rows as in `fit_transform`.

        Parameters
        ----------
        data : Dataset
            With every column of `columns`, in any order.

        Returns
        -------
        ndarray or csr_array of shape (n_nodes, len(feature_names)), or None
            None if no column is usable as a feature.
        """
        if not hasattr(self, "feature_names"):
            raise InputError("This FeatureEncoder is not fitted. Call fit_transform first.")
        if (self._projection is None) != (data.cells is None):
            expected = "a table" if self._projection is None else "an .h5ad file"
            raise InputError(f"The model was fitted on {expected}, and needs one again.")
        if self._projection is not None:
            return self._projection.apply(data.cells, data.notes)
        table = data.table
        matched = {name: table.find_column(name) for name in self.columns()}
        if missing := [name for name, match in matched.items() if match is None]:
            raise InputError(
                f"{table.source} lacks the model's columns {format_list(missing)}."
            )
        used = set(matched.values())
        if unused := [name for name in data.feature_columns if name not in used]:
            data.notes.append(f"Not used by the model: {format_list(unused)}")
        return self._stack_features(data, self._read_dense(data), is_fit=False)

    def columns(self) -> list[str]:
        """Return the columns that `transform` reads.

        Returns
        -------
        list of str
            Their names in the fitted table.
        """
        return self.numbers + [vocabulary.column for vocabulary in self.vocabularies]

    def _select_columns(self, data: Dataset) -> None:
        names_by_role: dict[str, list[str]] = {}
        labels = data.labels
        detector = labels and TargetLeakageDetector(labels.codes, labels.classes)
        if data.targets is not None:
            detector = TargetLeakageDetector.from_targets(data.targets)
        # Sorted, so that the result does not depend on the column order in the file.
        for name in sorted(data.feature_columns, key=get_natural_sort_key):
            names_by_role.setdefault(self._add_column(data, name, detector), []).append(
                name
            )
        for role, names in sorted(names_by_role.items()):
            noun = "column " if len(names) == 1 else "columns "
            prefix = "" if data.table.has_header else noun
            data.notes.append(f"{role}: {prefix}{format_list(names)}")

    def _add_column(
        self, data: Dataset, name: str, detector: TargetLeakageDetector | None
    ) -> str:
        """Add column `name` if it can be a feature, and return its role for the notes."""
        table, values = data.table, data.numbers(name)
        is_categorical = name in data.roles.categorical
        if values is None and not self.text:
            return "Colours"
        if values is not None:
            values = table.require_numbers(name)
        elif not is_categorical and (
            dates := _read_dates(table, name, None, is_required=False)
        ):
            values, self._date_orders[name] = dates
        if values is None:
            strings = table.get_text(name).to_pylist()
            is_missing = np.asarray(pc.equal(table.get_text(name), ""))
            is_constant = len(set(strings)) == 1
        else:
            is_missing = np.isnan(values)
            is_constant = not np.fmin.reduce(values) < np.fmax.reduce(values)
        if is_constant:
            return "Left out, as empty or constant"
        if detector and (
            detector.check_text(strings)
            if values is None
            else detector.check_numbers(values)
        ):
            if is_missing[detector.is_unlabeled].sum() > detector.is_unlabeled.sum() / 2:
                return "Left out, as leaking the label and missing for unlabelled nodes"
            data.notes.append(
                f"Warning: column {name} leaks the label, which inflates the accuracy. If "
                "it was derived from the label, pass it to `ignore=`"
            )
        if values is not None:
            self.numbers.append(name)
            return "Dates" if name in self._date_orders else "Numbers"
        vocabulary = fit_vocabulary(name, strings, is_categorical=is_categorical)
        if not vocabulary.terms:
            return "Left out, as different in every row"
        self.vocabularies.append(vocabulary)
        return "Words" if vocabulary.is_tokenized else "Categories"

    def _read_dense(self, data: Dataset) -> FloatArray:
        """Return the unscaled numeric and date columns, with NaN for missing values."""
        dense = np.empty((data.table.n_rows, len(self.numbers)), order="F")
        for index, name in enumerate(self.numbers):
            column = data.table.find_column(name) or name
            dates = name in self._date_orders and _read_dates(
                data.table, column, self._date_orders[name], is_required=True
            )
            dense[:, index] = dates[0] if dates else data.table.require_numbers(column)
        n_missing = np.isnan(dense).sum(axis=0)
        if n_missing.any():
            names = format_list([self.numbers[i] for i in np.flatnonzero(n_missing)])
            count = format_count(n_missing.sum(), "missing value")
            data.notes.append(f"Filled {count} with the median: {names}")
        return dense

    def _stack_features(
        self, data: Dataset, dense: FloatArray, *, is_fit: bool
    ) -> FeatureMatrix | None:
        table, blocks = data.table, []
        for vocabulary in self.vocabularies:
            column = table.find_column(vocabulary.column) or vocabulary.column
            strings = table.get_text(column).to_pylist()
            blocks.append(vocabulary.transform(strings))
            if not is_fit:
                count, note = vocabulary.check_unknown_values(
                    strings, blocks[-1], table.source
                )
                data.notes += [note] if count else []
        if self._n_sparse_features:
            blocks.append(self._align_sparse(data))
        if self._scaler is not None:
            dense = self._scaler.transform(dense)
            if not blocks:
                return dense
            blocks.insert(0, sparse.csr_array(dense))
        return sparse.hstack(blocks, format="csr") if blocks else None

    def _align_sparse(self, data: Dataset) -> CSRArray:
        """Return the dataset's sparse features, in the column order of the fit."""
        features, n_fitted = data.sparse_features, self._n_sparse_features
        is_matrix = self._sparse_names is None
        if features is None or (features.names is None) != is_matrix:
            form = "a matrix" if is_matrix else "(node, feature, value) rows"
            raise InputError(f"The model needs its features as {form}: pass `features=`.")
        if features.names is None:
            if features.values.shape[1] != n_fitted:
                raise InputError(
                    f"The model needs {n_fitted:,} features, but the matrix has "
                    f"{features.values.shape[1]:,}."
                )
            return features.values
        indices = pc.index_in(pa.array(features.names), pa.array(self._sparse_names))
        indices = np.asarray(indices.fill_null(-1))
        known = np.flatnonzero(indices >= 0)
        if len(known) == 0:
            raise InputError(
                f"The model knows none of the features {format_list([*features.names])}."
            )
        if n_unknown := len(indices) - len(known):
            count = format_count(n_unknown, "new feature")
            data.notes.append(f"Not used by the model: {count}")
        return features.values @ sparse.csr_array(
            (np.ones(len(known)), (known, indices[known])), (len(indices), n_fitted)
        )

    def _build_feature_names(self) -> list[str]:
        names = [f"column {name}" if name.isdecimal() else name for name in self.numbers]
        for vocabulary in self.vocabularies:
            names += [f"{vocabulary.column}: {term}" for term in vocabulary.terms]
        if self._sparse_names is None:
            return names + [f"feature {i + 1}" for i in range(self._n_sparse_features)]
        return names + [
            f"feature {name}" if name.isdecimal() else name for name in self._sparse_names
        ]

    def state_dict(self) -> State:
        return {
            "text": bool(self.text),
            "scale": self.scale,
            "use_rep": self.use_rep,
            "layer": self.layer,
            "feature_names": getattr(self, "feature_names", None),
            "numeric_columns": self.numbers,
            "date_orders": self._date_orders,
            "vocabularies": self.vocabularies,
            "scaler": self._scaler,
            "projection": self._projection,
            "sparse_names": self._sparse_names,
            "n_sparse_features": self._n_sparse_features,
        }

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        with StateReader(cls.__name__, state) as reader:
            encoder = cls(
                text=reader.read_flag("text"),
                scale=reader.read_choice("scale", SCALES),
                use_rep=reader.read_optional("use_rep", str),
                layer=reader.read_optional("layer", str),
            )
            encoder.numbers = reader.read_list("numeric_columns", str)
            encoder._date_orders = reader.read("date_orders", dict)
            encoder.vocabularies = reader.read_list("vocabularies", TextVocabulary)
            scaler = encoder._scaler = reader.read_optional("scaler", ColumnScaler)
            encoder._projection = reader.read_optional("projection", ExpressionProjection)
            n_sparse = encoder._n_sparse_features = reader.read_integer("n_sparse_features")
            if not reader.is_none("sparse_names"):
                encoder._sparse_names = reader.read_array("sparse_names", (n_sparse,), "O")
            if not reader.is_none("feature_names"):
                encoder.feature_names = reader.read_list("feature_names", str)
                reader.check(
                    "scaler",
                    len(encoder.numbers) == (0 if scaler is None else len(scaler.scale)),
                    "have one entry for each numeric column",
                )
            return encoder


def _read_dates(
    table: ColumnTable, name: str, order: str | None, *, is_required: bool
) -> tuple[FloatArray, str | None] | None:
    """Apply `parse_dates`. Return None for an optional column that is mostly text."""
    strings = table.get_text(name)
    is_present = ~match_pattern(strings, MISSING)
    if not is_required and 2 * match_pattern(strings, DATE).sum() <= is_present.sum():
        return None
    with table.add_column_context(name):
        hint = "" if is_required else ", or pass the column to `ignore=`"
        days, order = parse_dates(strings, order, hint)
        invalid = np.flatnonzero(is_present & np.isnan(days))
        if len(invalid) == 0:
            return days, order
        if is_required or 2 * len(invalid) < is_present.sum():
            value = truncate_repr(strings[invalid[0]].as_py())
            raise InputError(f"row {invalid[0] + 1} has {value}, but expected a date")
    return None
