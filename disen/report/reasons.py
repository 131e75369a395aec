"""The reasons of single nodes and the global importances, as the page displays them."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache

from ..explain.attribution import Values
from ..explain.importances import average_attributions
from ..explain.reasons import Reasons
from .tables import Bar, Cell, Table

MAX_REASONS = 5
MAX_IMPORTANCES = 12


def _describe_unit(reasons: Reasons) -> str:
    return "the prediction" if reasons.is_regression else "the predicted label's log-odds"


def encode_reasons(reasons: Reasons, redact: Callable[[str], str]) -> dict[str, object]:
    """Return lists of (name, effect) by row index. A neighbor's name is its row index."""
    get_feature_name = cache(lambda index: redact(reasons.feature_names[index]))
    nodes = {}
    for row, attribution in reasons.attributions.items():
        nodes[row] = {
            key: [
                (get_name(index), float(f"{value:.3g}"))
                for index, value in reasons.select_top(effects, MAX_REASONS)
            ]
            for key, effects, get_name in (
                ("features", attribution.features, get_feature_name),
                ("neighbors", attribution.neighbors, int),
                ("relations", attribution.relations, reasons.relation_names.__getitem__),
            )
        }
    hint = (
        f"Effects on {_describe_unit(reasons)}. A feature's effect includes its values in "
        "the strongest neighbors."
    )
    return {"nodes": nodes, "hint": hint}


def build_importance_tables(
    reasons: Reasons, redact: Callable[[str], str]
) -> dict[str, Table]:
    result = average_attributions(
        list(reasons.attributions.values()), reasons.feature_names, reasons.relation_names
    )
    hint = (
        f"The mean absolute effect on {_describe_unit(reasons)}, over "
        f"{len(reasons.attributions):,} nodes."
    )

    def build_table(kind: str, names: Sequence[str], values: Values) -> Table:
        totals: Counter[str] = Counter()  # the withheld terms of a column share its name
        for name, value in zip(names, values.tolist(), strict=True):
            totals[name] += value
        top = totals.most_common(MAX_IMPORTANCES)
        rows: list[list[Cell]] = [
            [name, Bar(value / top[0][1], f"{value:.3g}")] for name, value in top
        ]
        return Table(f"Most important {kind}s", hint, [kind, "effect"], rows)

    return {
        "feature-importances": build_table(
            "feature", list(map(redact, result.features)), result.feature_importances
        ),
        "relation-importances": build_table(
            "relation", result.relations, result.relation_importances
        ),
    }
