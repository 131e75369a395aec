"""The explanations of a run: for predictions.csv, for the report and for `explain`."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._utils.threads import get_thread_count
from .._utils.validation import FeatureMatrix
from ..explain.attribution import NO_EFFECTS, Effects, attribute_predictions
from ..explain.reasons import Reasons
from ..graph.edge_table import get_relation_names
from ..io import FeatureEncoder
from ..io.model import GraphInput
from ..ipgdn import IPGDNRegressor, prepare_data
from ..report import Report
from .backends import NodeModel
from .options import InputOptions
from .output import OutputWriter

# The report explains nodes until their degrees, plus this constant for each, add up to the
# budget. That covers a sparse graph of 3,000 nodes, for less than the cost of one fit.
NODE_COST, REPORT_BUDGET = 24, 90_000
MAX_REPORTED_NODES = REPORT_BUDGET // NODE_COST
# So many random nodes precede the listed ones, so that the importances have a sample.
N_SAMPLED_NODES = 100
EFFECT_DIGITS = 4


class Explainer:
    """Explains rows of a table, given the inputs of a fitted `model`.

    `row_indices` has the index in the model's output of each row of the table.
    """

    def __init__(
        self,
        model: NodeModel,
        encoder: FeatureEncoder,
        X: FeatureMatrix | None,
        graph: GraphInput | None,
        row_indices: slice | NDArray[np.intp] = slice(None),
    ) -> None:
        self.model, self.encoder, self.has_graph = model, encoder, graph is not None
        self.data = prepare_data(model, X, graph)
        self.nodes = self.data.node_indices[row_indices]

    def explain(
        self, rows: NDArray[np.intp], class_indices: NDArray[np.intp] | None = None
    ) -> Reasons:
        """Explain each row's entry of `class_indices`, or else its prediction."""
        fitted, n_threads = self.model.model_, get_thread_count(self.model.n_jobs)
        rows_by_node = np.zeros(self.data.graph.n_nodes, np.intp)
        rows_by_node[self.nodes] = np.arange(len(self.nodes))
        attributions = [
            each._replace(
                neighbors=Effects(
                    rows_by_node[each.neighbors.indices], each.neighbors.values
                )
                if self.has_graph
                else NO_EFFECTS
            )
            for each in attribute_predictions(
                fitted, self.data, self.nodes[rows], class_indices, n_threads
            )
        ]
        return Reasons(
            dict(zip(rows.tolist(), attributions, strict=True)),
            self.encoder.feature_names,
            get_relation_names(fitted.preprocessor.graph_schema),
            isinstance(self.model, IPGDNRegressor),
        )

    def select_reported_rows(self, listed_rows: list[int], seed: int) -> NDArray[np.intp]:
        """Return random rows and `listed_rows`, up to the report's budget."""
        shuffled = np.random.default_rng(seed).permutation(len(self.nodes))
        shuffled = shuffled[:MAX_REPORTED_NODES].tolist()
        rows = [*shuffled[:N_SAMPLED_NODES], *listed_rows, *shuffled[N_SAMPLED_NODES:]]
        unique_rows: NDArray[np.intp] = np.array(list(dict.fromkeys(rows)))
        degrees = np.diff(self.data.graph.adjacency.indptr)[self.nodes[unique_rows]]
        costs = NODE_COST + degrees.astype(np.int64)
        is_affordable = costs <= REPORT_BUDGET // 10  # a hub must not exhaust the budget
        n_rows = np.searchsorted(costs[is_affordable].cumsum(), REPORT_BUDGET, "right")
        return unique_rows[np.flatnonzero(is_affordable)[:n_rows]]


class ExplainedTable(NamedTuple):
    """The arguments of `Explainer`, with the ids and predicted classes of the rows."""

    model: NodeModel
    encoder: FeatureEncoder
    X: FeatureMatrix | None
    graph: GraphInput | None
    row_indices: slice | NDArray[np.intp]
    ids: NDArray[np.object_]
    y_pred: NDArray[np.intp] | None = None


def add_reasons(
    options: InputOptions,
    output: OutputWriter,
    report: Report | None,
    table: ExplainedTable,
) -> None:
    """Add the columns of --reasons to predictions.csv, and reasons to the `report`."""
    if report is None and not options.reasons:
        return
    explainer, reported_rows = Explainer(*table[:5]), np.arange(0)
    if report is not None:
        report.directed = explainer.data.graph.is_directed
        reported_rows = explainer.select_reported_rows(report.listed_rows, options.seed)
    rows = np.arange(len(table.ids)) if options.reasons else reported_rows
    reasons = explainer.explain(rows, None if table.y_pred is None else table.y_pred[rows])
    if options.reasons:
        output.add_prediction_columns(_build_columns(reasons, table.ids, options.reasons))
    if report is not None and len(reported_rows):
        reported = {row: reasons.attributions[row] for row in reported_rows.tolist()}
        report.add_reasons(reasons._replace(attributions=reported))


def _build_columns(
    reasons: Reasons, ids: NDArray[np.object_], count: int
) -> dict[str, list[Any]]:
    """Return up to `count` pairs of a name and an effect column, for each kind."""
    columns: dict[str, list[Any]] = {}
    attributions = reasons.attributions.values()
    for kind, names, effects in (
        ("feature", reasons.feature_names, [each.features for each in attributions]),
        ("neighbor", ids, [each.neighbors for each in attributions]),
        ("relation", reasons.relation_names, [each.relations for each in attributions]),
    ):
        for row, (indices, values) in enumerate(effects):
            is_reason = reasons.is_regression | (values > 0)
            pairs = zip(indices[is_reason][:count], values[is_reason][:count], strict=True)
            for rank, (index, value) in enumerate(pairs, 1):
                name_key, effect_key = f"{kind}_{rank}", f"{kind}_{rank}_effect"
                if name_key not in columns:
                    columns |= {key: [None] * len(ids) for key in (name_key, effect_key)}
                columns[name_key][row] = names[index]
                columns[effect_key][row] = float(f"{value:.{EFFECT_DIGITS}g}")
    return columns
