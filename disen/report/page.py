"""Assembling the sections of a report and rendering its template."""

from collections.abc import Collection, Mapping, Sequence
from functools import cache, cached_property
from importlib.resources import files
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._core import FloatArray
from .._utils.formatting import format_count, format_list
from .._utils.optional import import_optional
from ..explain import ChannelReport
from ..explain.reasons import Reasons
from ..graph.edge_table import EdgeTable
from ..io import Dataset
from ..prediction_analysis import UNKNOWN_LABEL, PredictionAnalysis
from . import links, network, tables
from .color_mappings import (
    MAX_COLORED_CATEGORIES,
    ColorMapping,
    encode_base64,
    encode_categorical,
    encode_continuous,
)
from .columns import build_feature_redactor, select_columns
from .reasons import build_importance_tables, encode_reasons
from .tables import NodeLink, Table

SCRIPTS = (
    *("values", "charts", "traces", "raster", "cluster_labels", "legends", "plot"),
    *("image_export", "node_panel", "node_table", "main"),
)
MAX_REFERENCE_POINTS = 20_000
MAX_STORED_CLASSES = 5


class Report:
    """A plot of the nodes and their edges, with optional sections on a model.

    Parameters
    ----------
    data : Dataset
    requested_columns : collection of str
        Columns to include with all their values, in addition to `data.roles.color`.
    gene_values : mapping of str to array of shape (n_nodes,), optional
        Expression values to color by.

    Attributes
    ----------
    withheld_columns : list of str
        The columns that are excluded because their values could identify rows.
    directed : bool or "auto"
        Whether `edges` have a direction. Set it before the first use of `edges`.
    node_columns : dict of str to array of shape (n_nodes,)
        The predictions, for export.
    """

    def __init__(
        self,
        data: Dataset,
        requested_columns: Collection[str] = (),
        gene_values: Mapping[str, FloatArray] | None = None,
    ) -> None:
        self.data = data
        self.directed: bool | Literal["auto"] = "auto"
        self.node_columns: dict[str, NDArray[Any]] = {}
        requested_columns = {*requested_columns, *map(str, data.roles.color)}
        self._columns = select_columns(data, requested_columns)
        self._redact_feature = build_feature_redactor(
            data, self._columns, requested_columns
        )
        self.withheld_columns = self._columns.withheld_columns
        self._gene_mappings = [
            encode_continuous(name, values) for name, values in (gene_values or {}).items()
        ]
        self._prediction_mappings: list[ColorMapping] = []
        self._factor_mappings: list[ColorMapping] = []
        self._edge_colorings: list[network.EdgeColoring] = []
        self._classes: list[str] = []
        self._tables: dict[str, Table] = {}
        self._sections: dict[str, object] = {}
        self._charts: dict[str, object] = {}
        self._page_data: dict[str, object] = {}
        self._metrics: list[tuple[str, str]] = []
        self._contents: list[str] = []
        self._explained_nodes: Collection[int] = ()
        self._embedding_caption = network.UNSUPERVISED_CAPTION

    @cached_property
    def edges(self) -> EdgeTable | None:
        """The edges of the input, or None if it has none."""
        return network.read_edge_table(self.data, self.directed)

    @property
    def listed_rows(self) -> list[int]:
        """The nodes that the tables link to."""
        rows = (row for table in self._tables.values() for row in table.rows)
        return [
            cell.node_index for row in rows for cell in row if isinstance(cell, NodeLink)
        ]

    def _add_node_values(self, name: str, values: FloatArray) -> None:
        self._prediction_mappings.append(encode_continuous(name, values))
        self.node_columns[name] = values.astype(float)

    def _add_node_classes(self, name: str, codes: NDArray[np.intp]) -> None:
        self._prediction_mappings.append(encode_categorical(name, self._classes, codes))
        self.node_columns[name] = np.array([*self._classes, None], object)[codes]

    def add_predictions(
        self,
        classes: NDArray[np.object_],
        analysis: PredictionAnalysis,
        positive_class: int | None = None,
    ) -> None:
        """Add a classifier's predictions, and rank the nodes by `positive_class`."""
        self._classes, probabilities = classes.tolist(), analysis.probabilities
        self._add_node_classes("predicted label", analysis.y_pred)
        self._add_node_values("confidence", analysis.confidence)
        if positive_class is not None:
            name = classes[positive_class]
            self._add_node_values(
                f"probability of {name}", probabilities[:, positive_class]
            )
            self._tables["ranked-nodes"] = tables.rank_candidates(
                analysis, name, positive_class
            )
        if np.any(analysis.y_true >= 0):
            self._add_node_classes("given label", analysis.y_true)
        top_classes = np.argsort(-probabilities, axis=1, kind="stable")[
            :, :MAX_STORED_CLASSES
        ]
        top_probabilities = np.take_along_axis(probabilities, top_classes, axis=1)
        self._page_data["topClasses"] = {
            "names": self._classes,
            "count": top_classes.shape[1],
            "indices": encode_base64(top_classes, "<i4"),
            "probabilities": encode_base64(top_probabilities, "<f4"),
        }
        self._metrics.append((f"{len(classes):,}", "classes"))
        self._tables["uncertain-nodes"] = tables.rank_uncertain_nodes(
            analysis, self._classes
        )

    def add_novelty(
        self, novelty: FloatArray | None, is_unknown: NDArray[np.bool_]
    ) -> None:
        """Add novelty scores, and relabel some nodes. Call `add_predictions` first."""
        if novelty is not None:
            self._add_node_values("novelty", novelty)
        if is_unknown.any():
            name, classes = (
                "predicted label",
                list(dict.fromkeys([*self._classes, UNKNOWN_LABEL])),
            )
            labels = self.node_columns[name] = np.where(
                is_unknown, UNKNOWN_LABEL, self.node_columns[name]
            )
            codes = pd.Index(classes).get_indexer(pd.Index(labels))
            self._prediction_mappings[0] = encode_categorical(name, classes, codes)

    def add_reference(self, coordinates: FloatArray) -> None:
        """Draw a sample of the fitted layout's points behind the new ones."""
        sample = np.random.default_rng(0).permutation(coordinates)[:MAX_REFERENCE_POINTS]
        x, y = np.pad(sample, [(0, 0), (0, 1)]).T[:2]
        self._page_data["reference"] = {
            "x": encode_base64(x, "<f4"),
            "y": encode_base64(y, "<f4"),
        }

    def add_values(
        self,
        predictions: FloatArray,
        y_true: FloatArray | None = None,
        intervals: FloatArray | None = None,
    ) -> None:
        """Add a regressor's `predictions`; `y_true` may hold NaN."""
        self._add_node_values("prediction", predictions)
        if intervals is not None:
            self._add_node_values("lower bound", intervals[:, 0])
            self._add_node_values("upper bound", intervals[:, 1])
        if y_true is not None:
            self._add_node_values("given value", y_true)

    def add_history(self, history: Mapping[str, Sequence[float]]) -> None:
        self._charts["history"] = {
            key: np.round(np.asarray(history[key], dtype=float), 5).tolist()
            for key in ("loss", "val_accuracy")
            if history.get(key)
        }

    def add_comparison(self, metrics: Mapping[str, Mapping[str, str]], hint: str) -> None:
        """Add each formatted metric by model. The first metric and model lead the page."""
        metric, values = next(iter(metrics.items()))
        model, *baselines = values
        self._metrics.append((values[model], f"{metric}, held out"))
        self._metrics += [(values[name], name) for name in baselines]
        rows = [[name, *(column[name] for column in metrics.values())] for name in values]
        self._tables["comparison"] = Table(
            "Model and baselines", hint, ["", *metrics], rows
        )

    def add_held_out_labels(
        self, analysis: PredictionAnalysis, positive_class: int | None
    ) -> None:
        """Add the `analysis` of held-out labels. Call `add_predictions` first."""
        self._tables["class-metrics"] = tables.build_class_metrics(analysis, self._classes)
        self._tables["label-errors"] = tables.rank_label_errors(analysis, self._classes)
        self._sections["confusion"] = tables.build_confusion(analysis, self._classes)
        if positive_class is not None:
            self._sections["positive_class"] = self._classes[positive_class]
            chart = tables.build_precision_recall_chart(analysis, positive_class)
            self._charts["precisionRecall"] = chart

    def add_held_out_values(
        self, node_indices: NDArray[np.intp], y_true: FloatArray, y_pred: FloatArray
    ) -> None:
        """Add a regressor's out-of-fold predictions for `node_indices`."""
        self._tables["label-errors"] = tables.rank_value_errors(
            node_indices, y_true, y_pred
        )
        self._charts["predictionErrors"] = tables.build_prediction_error_chart(
            y_true, y_pred
        )

    def add_links(
        self,
        pairs: NDArray[np.integer],
        scores: FloatArray,
        listed: NDArray[np.intp],
        relations: Sequence[str],
    ) -> None:
        """Add predicted `pairs` of rows, and a table of `listed` with their `relations`."""
        assert self.data.graph is not None
        self._embedding_caption = network.LINK_CAPTION
        self._page_data["links"] = links.encode_links(pairs, scores, len(self.data.ids))
        self._tables["links"] = links.build_link_table(
            pairs[listed], scores[listed], relations, self.data.graph, self.data.ids
        )
        self._contents.append("Each node's best predicted edges, with their scores.")

    def add_reasons(self, reasons: Reasons) -> None:
        """Add the reasons of some nodes, and the importances that they imply."""
        self._explained_nodes = reasons.attributions.keys()
        self._page_data["reasons"] = encode_reasons(reasons, self._redact_feature)
        self._tables |= build_importance_tables(reasons, self._redact_feature)
        self._contents.append(
            f"The reasons for {format_count(len(reasons.attributions), 'prediction')}: "
            "names of features, neighbors and relations, with their effects."
        )

    def add_factors(
        self,
        channels: ChannelReport,
        feature_names: Sequence[str],
        communities: NDArray[np.integer] | None,
    ) -> None:
        """Add the factors; `communities` has shape (n_nodes, n_channels), -1 for none."""
        descriptions = []
        for fraction, features, nodes in zip(
            channels.edge_shares, channels.features, channels.nodes, strict=True
        ):
            names = (self._redact_feature(feature_names[int(index)]) for index in features)
            descriptions.append(
                {
                    "edge_fraction": f"{fraction:.0%}",
                    "features": list(dict.fromkeys(names)),
                    "nodes": [(index, self.data.ids[index]) for index in nodes],
                }
            )
        self._sections["factors"] = {
            "summary": channels.verdict,
            "channels": descriptions,
            "dependence": channels.dependence.tolist(),
        }
        for number, codes in enumerate(() if communities is None else communities.T, 1):
            if categories := [f"community {code + 1}" for code in range(codes.max() + 1)]:
                mapping = encode_categorical(f"factor {number}", categories, codes)
                self._factor_mappings.append(mapping)

    def add_edge_factors(
        self,
        endpoints: NDArray[np.integer],
        weights: FloatArray,
        names: Sequence[str] = (),
        title: str = "factor",
    ) -> None:
        """Color the edges by factor. `endpoints` and `weights` are from `edge_factors`."""
        names = names or [f"factor {index + 1}" for index in range(weights.shape[1])]
        coloring = network.EdgeColoring(title, names, endpoints, weights.argmax(axis=1))
        self._edge_colorings.append(coloring)
        self._contents.append(f"The {title} of each of those edges.")

    def render_html(
        self, coordinates: FloatArray, graph_coordinates: FloatArray | None = None
    ) -> str:
        """Return the page, with a layout for the embedding and one for the graph."""
        column_mappings = list(self._columns.mappings.values())
        if not self._prediction_mappings:  # the page opens with the first mapping
            column_mappings.sort(key=lambda mapping: not _has_short_legend(mapping))
        edges, is_supervised = self.edges, bool(self._prediction_mappings)
        caption = network.SUPERVISED_CAPTION if is_supervised else self._embedding_caption
        page_data = self._page_data | {
            "ids": self.data.ids.tolist(),
            "layouts": network.encode_layouts(coordinates, graph_coordinates, caption),
            "colorMappings": [
                *self._prediction_mappings,
                *self._factor_mappings,
                *self._gene_mappings,
                *column_mappings,
            ],
            "predictionMappingCount": len(self._prediction_mappings),
            "charts": self._charts,
        }
        contents = self._contents
        if edges:
            stored = network.select_stored_edges(edges, self._explained_nodes)
            page_data["edges"] = network.encode_edges(edges, stored, self._edge_colorings)
            contents = [network.describe_edges(edges, len(stored)), *contents]
        sizes = [
            (f"{len(self.data.ids):,}", "nodes" if edges or is_supervised else "points")
        ]
        sizes += [(f"{len(edges):,}", "edges")] if edges else []
        assets = files(__package__)
        html: str = _compile_template().render(
            title=self.data.table.source,
            notes=self.data.notes,
            metrics=sizes + self._metrics,
            tables=self._tables,
            contents=self._describe_contents(contents),
            page_data=page_data,
            style=(assets / "page.css").read_text("utf-8"),
            scripts=[
                (assets / f"scripts/{name}.js").read_text("utf-8") for name in SCRIPTS
            ],
            plotly=import_optional("plotly.offline", "cli").get_plotlyjs(),
            **self._sections,
        )
        return html

    def _describe_contents(self, sections: list[str]) -> list[str]:
        lines = [
            f"The id and the coordinates of {format_count(len(self.data.ids), 'row')}."
        ]
        for prefix, mappings in (
            ("For each of them", [*self._prediction_mappings, *self._factor_mappings]),
            ("The expression of these genes", self._gene_mappings),
            ("The values of these columns", list(self._columns.mappings.values())),
        ):
            if names := [mapping["name"] for mapping in mappings]:
                shown = ", ".join(names[:MAX_COLORED_CATEGORIES])
                n_others = len(names) - MAX_COLORED_CATEGORIES
                lines.append(
                    f"{prefix}: {shown}{f' and {n_others:,} more' * (n_others > 0)}."
                )
        lines += [*sections, "The run summary, which names the files and columns."]
        if self.withheld_columns:
            lines.append(f"No values of {format_list(self.withheld_columns)}.")
        if n_columns := self._columns.n_over_limit:
            lines.append(
                f"{n_columns:,} more columns are omitted to limit the page's size."
            )
        return lines


@cache
def _compile_template() -> Any:
    environment = import_optional("jinja2", "cli").Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    return environment.from_string((files(__package__) / "page.html").read_text("utf-8"))


def _has_short_legend(mapping: ColorMapping) -> bool:
    return 1 < len(mapping.get("categories", ())) <= MAX_COLORED_CATEGORIES
