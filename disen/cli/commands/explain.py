"""The `disen explain` subcommand."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from ..._utils.errors import InputError
from ..._utils.validation import format_preview
from ...explain.attribution import Attribution
from ...explain.importances import DEFAULT_SAMPLE_COUNT, average_attributions
from ...explain.reasons import Reasons
from ..backends import Backend
from ..console import Summary, print_lines
from ..decisions import find_class
from ..inputs import get_reader_arguments, load_file_model
from ..options import ExplainOptions
from ..reasons import Explainer


def run_command(options: ExplainOptions, backend: Backend) -> None:
    model = load_file_model(options.model)
    if model.is_layout or model.predicts_links:
        raise InputError(f"{options.model} must be from disen classify or disen regress.")
    class_index = find_class(model.classes, options.explained_class, "--class")
    data = model.read(options.nodes, **get_reader_arguments(options))
    rows = pd.Index(data.ids).get_indexer(pd.Index(options.node))
    if np.any(rows < 0):
        unknown_ids = np.array(options.node, object)[rows < 0]
        raise InputError(
            f"--node names ids that are not in {data.table.source}: "
            f"{format_preview(unknown_ids)}."
        )
    if not options.node:
        rng = np.random.default_rng(options.seed)
        rows = rng.permutation(len(data.ids))[:DEFAULT_SAMPLE_COUNT]
    estimator = model.estimator.set_params(n_jobs=options.n_jobs)
    reasons = Explainer(estimator, model.encoder, *model.inputs(data)).explain(
        rows, None if class_index is None else np.full(len(rows), class_index)
    )
    Summary(data.notes, quiet=True)  # prints the warnings
    unit = "the prediction" if reasons.is_regression else "the label's log-odds"
    lines = [f"Mean absolute effects on {unit}, over {len(rows):,} nodes"]
    if options.node:
        lines = [f"Effects on {unit}"]
        for row, attribution in reasons.attributions.items():
            prediction = f"{attribution.prediction:.6g}"
            if model.classes is not None:
                label = model.classes[attribution.class_index]
                prediction = f"{label}, with probability {attribution.prediction:.1%}"
            lines += ["", f"{data.ids[row]}: {prediction}"]
            lines += _format_node(reasons, attribution, data.ids.tolist(), options.top)
    else:
        lines += _format_importances(reasons, options.top)
    print_lines(lines)


def _format_section(title: str, rows: Sequence[tuple[float, str]], sign: str) -> list[str]:
    lines = [f"    {value:{sign}9.3g}  {text}" for value, text in rows]
    return [f"  {title}", *lines] if lines else []


def _format_node(
    reasons: Reasons, attribution: Attribution, ids: Sequence[str], count: int
) -> Iterator[str]:
    own_effects = dict(
        zip(attribution.features.indices, attribution.own_feature_effects, strict=True)
    )
    has_neighbors = len(attribution.neighbors.indices) > 0
    features = [
        (
            value,
            reasons.feature_names[index]
            + (f"  (own value: {own_effects[index]:+.3g})" if has_neighbors else ""),
        )
        for index, value in reasons.select_top(attribution.features, count)
    ]
    yield from _format_section("features", features, "+")
    for title, names, effects in (
        ("neighbors", ids, attribution.neighbors),
        ("relations", reasons.relation_names, attribution.relations),
    ):
        rows = [
            (value, names[index]) for index, value in reasons.select_top(effects, count)
        ]
        yield from _format_section(title, rows, "+")


def _format_importances(reasons: Reasons, count: int) -> Iterator[str]:
    result = average_attributions(
        list(reasons.attributions.values()), reasons.feature_names, reasons.relation_names
    )
    for title, values, names in (
        ("features", result.feature_importances, result.features),
        ("relations", result.relation_importances, result.relations),
    ):
        yield from _format_section(title, list(zip(values, names, strict=True))[:count], "")
    yield from _format_section("graph", [(result.graph_importance, "all edges")], "")
