"""An estimator together with the state that applies it to new files."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, is_regressor

from .._utils.errors import InputError
from .._utils.files import PathLike
from .._utils.state import State, StateReader
from .._utils.threads import get_thread_count
from .._utils.validation import FeatureMatrix, format_preview
from ..expression.annotation import CellReference
from ..expression.projection import get_neighbor_graph
from ..graph import CSRArray, formats
from ..neighbors import KNNGraph
from .dataset import AuxiliaryFiles, ColumnRoles, Dataset, build_dataset, convert_to_list
from .edges import EdgeColumns
from .encoding import FeatureEncoder
from .formats import read_file
from .table import ColumnName, Dialect

type GraphInput = CSRArray | formats.EdgeList

GRAPH_SOURCES = ("edges", "scanpy")


@dataclass(frozen=True)
class FileModel:
    """The model that the command line saves as model.npz.

    Attributes
    ----------
    estimator : IPGDNClassifier, IPGDNRegressor, IPGDNLinkPredictor or CouplingSNE
        A classifier's labels are indices into `classes`.
    encoder : FeatureEncoder
    classes : array of str, or None unless the estimator is a classifier
    """

    estimator: BaseEstimator
    encoder: FeatureEncoder
    classes: NDArray[np.object_] | None
    roles: ColumnRoles
    n_unnamed_columns: int | None  # None if the fitted table had a header
    edge_columns: EdgeColumns
    graph_source: str | None  # None if the estimator builds a k-nearest-neighbor graph
    fitted_ids: NDArray[np.object_] | None  # None if the model has features
    accepts_added_nodes: bool  # whether the fit had nodes that the table lacked
    cell_reference: CellReference | None = None  # None unless a classifier of cells

    @classmethod
    def of(
        cls,
        estimator: BaseEstimator,
        encoder: FeatureEncoder,
        data: Dataset,
        edge_columns: EdgeColumns,
        graph_source: str | None,
    ) -> Self:
        """Combine an estimator and an encoder that were fitted to the same dataset.

        Parameters
        ----------
        estimator : IPGDNClassifier, IPGDNRegressor, IPGDNLinkPredictor or CouplingSNE
            The fitted estimator.
        encoder : FeatureEncoder
            The encoder of its features.
        data : Dataset
            The training data.
        edge_columns : EdgeColumns
            The columns of the edge file that were named explicitly.
        graph_source : {"edges", "scanpy"} or None
            The origin of the graph; None if the estimator builds its own.

        Returns
        -------
        FileModel
            A model that `disen.save` can write.
        """
        return cls(
            estimator,
            encoder,
            None if data.labels is None else data.labels.classes,
            data.roles,
            None if data.table.has_header else _count_unnamed_columns(data),
            edge_columns,
            graph_source,
            None if encoder.feature_names else data.ids,
            data.n_added_nodes > 0,
        )

    def read(
        self,
        path: PathLike,
        *,
        id: ColumnName | None = None,
        ignore: Collection[ColumnName] = (),
        color: Collection[ColumnName] = (),
        features: PathLike | None = None,
        edges: PathLike | None = None,
        source: ColumnName | None = None,
        target: ColumnName | None = None,
        weight: ColumnName | None = None,
        relation: ColumnName | None = None,
        unknown_nodes: str = "refuse",
        dialect: Dialect | None = None,
    ) -> Dataset:
        """Read files as `read_dataset` does, with each column in its role of the fit.

        Parameters
        ----------
        path : str or path-like
            The file, in any format that the manual's page on files lists.
        id : str or int, default=None
            The id column. None uses that of the fit, if the table has it.
        ignore : collection of str or int, default=()
            Columns to exclude from the features and from the report.
        color : collection of str or int, default=()
            Columns to exclude from the features, but to keep for the report.
        features : str or path-like, default=None
            A file of (node, feature, value) rows, or a matrix with a row for each node.
        edges : str or path-like, default=None
            An edge list, an adjacency matrix or a graph file.
        source, target : str or int, default=None
            The endpoint columns of the edges. None detects them.
        weight, relation : str or int, default=None
            The columns of the edges' weights and relations. None detects them by name, and
            "none" omits them.
        unknown_nodes : {"refuse", "drop", "add"}, default="refuse"
            For edges and features that name a node which the table lacks: raise an error,
            omit them, or add the node.
        dialect : Dialect, default=None
            Overrides the detected header, separator, decimal mark, encoding or sheet.

        Returns
        -------
        Dataset
            The input of the other methods.
        """
        dialect, fitted = dialect or Dialect(), self.roles
        required = self.encoder.columns()
        hints = fitted._replace(id=id or fitted.id, color=required).get_header_hints()
        parsed = read_file(path, dialect, hints)
        table = parsed.table

        def filter_present(*names: ColumnName | None) -> list[ColumnName]:
            return [name for name in names if name and table.find_column(str(name))]

        if id is None:
            id = next(iter(filter_present(fitted.id, "id")), None)
        is_feature = next(iter(table.columns), None) in map(table.find_column, required)
        text_columns = [vocabulary.column for vocabulary in self.encoder.vocabularies]
        class_column = None if self.classes is None else fitted.label
        roles = ColumnRoles(
            False if id is None and is_feature else id,
            ignore=[*convert_to_list(ignore), *filter_present(*fitted.ignore)],
            categorical=filter_present(*fitted.categorical, class_column, *text_columns),
            color=[*convert_to_list(color), *filter_present(fitted.label, *fitted.color)],
        )
        columns = EdgeColumns(source, target, weight, relation)
        if edges or parsed.edges is not None:
            if source is None and target is None:
                source, target = self.edge_columns[:2]
            weight = weight or self.edge_columns.weight
            columns = EdgeColumns(
                source, target, weight, relation or self.edge_columns.relation
            )
        is_strict = bool(required) and not self.is_layout and not self.accepts_added_nodes
        auxiliary = AuxiliaryFiles(features, edges, columns, unknown_nodes, is_strict)
        return build_dataset(path, parsed, roles, auxiliary, dialect)

    @property
    def is_layout(self) -> bool:
        """Whether the estimator is a `CouplingSNE`."""
        is_network = is_regressor(self.estimator) or self.predicts_links
        return self.classes is None and not is_network

    @property
    def predicts_links(self) -> bool:
        """Whether the estimator is an `IPGDNLinkPredictor`."""
        return hasattr(self.estimator, "score_edges")

    @property
    def holds_rows(self) -> bool:
        """Whether the model stores the features of the training rows."""
        has_features = self.fitted_ids is None
        return has_features and (
            self.is_layout or self.graph_source is None or self.cell_reference is not None
        )

    def predict_proba(self, data: Dataset) -> pd.DataFrame:
        """Predict the class probabilities, with a classifier.

        Parameters
        ----------
        data : Dataset
            The result of `read`.

        Returns
        -------
        DataFrame
            A column for each class, indexed by id.
        """
        X, graph, row_indices = self.inputs(data)
        probabilities = self.estimator.predict_proba(X, graph=graph)[row_indices]
        return pd.DataFrame(probabilities, data.ids, self.classes)

    def predict_values(self, data: Dataset, coverage: float = 0.9) -> pd.DataFrame:
        """Predict the values and their intervals, with a regressor.

        Parameters
        ----------
        data : Dataset
            The result of `read`.
        coverage : float, default=0.9
            The probability that an interval contains the value, between 0 and 1.

        Returns
        -------
        DataFrame
            The columns prediction, lower and upper, indexed by id.
        """
        X, graph, row_indices = self.inputs(data)
        values = self.estimator.predict(X, graph=graph)
        bounds = self.estimator.predict_interval(X, graph=graph, coverage=coverage)
        rows = np.column_stack([values, bounds])[row_indices]
        return pd.DataFrame(rows, data.ids, ["prediction", "lower", "upper"])

    def transform(self, data: Dataset) -> pd.DataFrame:
        """Embed the nodes.

        Parameters
        ----------
        data : Dataset
            The result of `read`.

        Returns
        -------
        DataFrame
            A network's embedding or the positions in a layout, indexed by id.
        """
        X, graph, row_indices = self.inputs(data)
        options = {} if self.is_layout else {"graph": graph}
        # Under `set_config(transform_output=...)` the result is a DataFrame.
        rows = np.asarray(self.estimator.transform(X, **options))
        return pd.DataFrame(rows[row_indices], data.ids)

    def inputs(
        self, data: Dataset
    ) -> tuple[FeatureMatrix | None, GraphInput | None, slice | NDArray[np.intp]]:
        """Convert a dataset to the arguments of the estimator's methods.

        Parameters
        ----------
        data : Dataset
            The result of `read`.

        Returns
        -------
        X : ndarray, csr_array or None
            The encoded features.
        graph : object or None
            The value for the estimator's `graph`.
        row_indices : slice or ndarray
            Selects the dataset's nodes, in order, from the estimator's output.
        """
        self._check_column_count(data)
        X, edges = self.encoder.transform(data), data.edges
        if self.is_layout:
            return X, None, slice(None)
        if edges is None and self.graph_source == "edges":
            raise InputError("The model was fitted with edges, so it needs `edges=`.")
        if edges is None and self.graph_source == "scanpy":
            assert X is not None
            graph = get_neighbor_graph(data.cells, None, None, data.notes)
            if graph is None:
                data.notes.append("Edges: each cell is linked to its nearest neighbors")
                n_threads = get_thread_count(self.estimator.n_jobs)
                nearest = KNNGraph(X, np.random.RandomState(0), n_threads)
                return X[nearest.unique_rows], nearest.adjacency, nearest.inverse_indices
            return X, graph, slice(None)
        if self.fitted_ids is None or edges is None:
            return X, edges, slice(None)
        # Without features, the fitted nodes must come first and in the order of the fit.
        fitted = pd.Index(data.ids).get_indexer(pd.Index(self.fitted_ids))
        if np.any(fitted < 0):
            raise InputError(
                "The model was fitted without features, so it takes only its own graph or "
                "an extension of it. This one lacks "
                f"{format_preview(self.fitted_ids[fitted < 0])}."
            )
        order = np.concatenate([fitted, np.setdiff1d(np.arange(len(data.ids)), fitted)])
        ranks = np.argsort(order)
        edges = replace(edges, sources=ranks[edges.sources], targets=ranks[edges.targets])
        return None, edges, ranks

    def _check_column_count(self, data: Dataset) -> None:
        """Unnamed columns are matched by position, so none may be added or removed."""
        expected, table = self.n_unnamed_columns, data.table
        if expected is None or not self.encoder.columns():
            return
        actual = _count_unnamed_columns(data)
        lacks_only_label = self.roles.label == str(expected) and actual == expected - 1
        if table.has_header or not (actual == expected or lacks_only_label):
            raise InputError(
                f"The model was fitted on {expected:,} columns without a header, and needs "
                f"the same again, but {table.source} has {len(table.columns):,}"
                + (" and a header." if table.has_header else ".")
            )

    def state_dict(self) -> State:
        return {
            "estimator": self.estimator,
            "encoder": self.encoder,
            "classes": self.classes,
            "column_roles": self.roles,
            "n_unnamed_columns": self.n_unnamed_columns,
            "edge_columns": self.edge_columns,
            "graph_source": self.graph_source,
            "fitted_ids": self.fitted_ids,
            "accepts_added_nodes": self.accepts_added_nodes,
            "cell_reference": self.cell_reference,
        }

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        with StateReader(cls.__name__, state) as reader:
            classes, fitted_ids = (
                None if reader.is_none(key) else reader.read_array(key, (None,), "O")
                for key in ("classes", "fitted_ids")
            )
            graph_source = reader.read_optional("graph_source", str)
            if graph_source is not None:
                reader.read_choice("graph_source", GRAPH_SOURCES)
            estimator = reader.read("estimator", BaseEstimator)
            reference = reader.read_optional("cell_reference", CellReference)
            reader.check(
                "cell_reference",
                reference is None or reference.matches_model(estimator),
                "have the estimator's features and classes",
            )
            return cls(
                estimator,
                reader.read("encoder", FeatureEncoder),
                classes,
                reader.read("column_roles", ColumnRoles),
                reader.read_optional("n_unnamed_columns", int),
                reader.read("edge_columns", EdgeColumns),
                graph_source,
                fitted_ids,
                reader.read_flag("accepts_added_nodes"),
                reference,
            )


def _count_unnamed_columns(data: Dataset) -> int:
    return sum(name.isdecimal() for name in data.table.columns)
