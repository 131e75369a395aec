"""The outputs that `links` shares with `predict` on a link model."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._utils.files import Writer
from .._utils.formatting import format_count
from ..io import Dataset
from ..io.writing import make_csv_writer
from ..ipgdn import IPGDNLinkPredictor
from ..report import Report
from ..report.links import select_listed_links
from .console import Summary
from .node_models import add_node_embedding
from .options import LinksOptions, PredictOptions
from .output import PROBABILITY_DECIMALS, OutputWriter
from .output_files import LINKS_FILE


def make_pair_writer(
    ids: NDArray[np.object_],
    pairs: NDArray[np.integer],
    scores: NDArray[np.floating],
    model: IPGDNLinkPredictor,
) -> Writer:
    """Return a CSV writer for `pairs` of rows, with their relations' probabilities."""
    columns: dict[str, Any] = {
        "source": ids[pairs[:, 0]],
        "target": ids[pairs[:, 1]],
        "score": scores.round(PROBABILITY_DECIMALS),
    }
    if model.relations_:
        probabilities = model.predict_relation_proba(pairs).round(PROBABILITY_DECIMALS)
        names = (f"p_{name}" for name in model.relations_)
        columns |= zip(names, probabilities.T, strict=True)
    return make_csv_writer(columns)


def add_link_outputs(
    options: LinksOptions | PredictOptions,
    output: OutputWriter,
    report: Report | None,
    summary: Summary,
    data: Dataset,
    model: IPGDNLinkPredictor,
    node_indices: slice | NDArray[np.intp] = slice(None),
) -> None:
    """Add the recommendations, the embedding and the report.

    `node_indices` is the model's index of each row of `data`.
    """
    nodes = np.arange(len(data.ids))[node_indices]
    rows = np.argsort(nodes)
    table = model.recommend_edges(nodes, options.n_edges)
    pairs, scores = table[["source", "target"]].to_numpy(), table["score"].to_numpy()
    output.add_file(LINKS_FILE, make_pair_writer(data.ids[rows], pairs, scores, model))
    summary.add_line(
        f"Recommended {format_count(len(pairs), 'edge')}, at most "
        f"{options.n_edges:,} per node"
    )
    coordinates = add_node_embedding(options, output, data, model.embedding_[nodes], model)
    if report is not None and coordinates is not None:
        listed, relations = select_listed_links(pairs, scores), []
        if model.relations_ and len(listed):
            codes = model.predict_relation_proba(pairs[listed]).argmax(axis=1)
            relations = [str(model.relations_[code]) for code in codes]
        report.add_links(rows[pairs], scores, listed, relations)
        output.add_report(report, coordinates)
