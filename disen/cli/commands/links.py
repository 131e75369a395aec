"""The `disen links` subcommand."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..._utils.errors import InputError
from ..._utils.formatting import format_count
from ...factors import FactorReport
from ...graph.identity import find_node_indices
from ...io import Dataset, read_edges
from ...io.dataset import AuxiliaryFiles, ColumnRoles, build_dataset
from ...io.edges import NO_COLUMN, EdgeColumns
from ...io.formats import ParsedFile
from ...io.table import ColumnTable
from ...io.writing import make_csv_writer
from ...ipgdn import IPGDNLinkPredictor
from ...report import Report
from ..backends import Backend
from ..console import Summary
from ..inputs import (
    TrainingInputs,
    create_report,
    encode_training_data,
    get_reader_arguments,
    read_training_data,
)
from ..link_outputs import add_link_outputs, make_pair_writer
from ..link_validation import add_link_validation
from ..options import LinksOptions
from ..output import PROBABILITY_DECIMALS, OutputWriter
from ..output_files import (
    EDGE_FACTORS_FILE,
    FACTORS_FILE,
    LINKS_FILE,
    MODEL_FILE,
    SCORES_FILE,
)


def run_command(options: LinksOptions, backend: Backend) -> None:
    file_names = [LINKS_FILE, MODEL_FILE, *[SCORES_FILE] * bool(options.pairs)]
    OutputWriter(options, file_names)  # so that an invalid --out fails before the reading
    data = (
        read_training_data(options) if options.has_node_table else _read_edge_file(options)
    )
    if data.edges is None:
        raise InputError("Link prediction learns from edges, so it needs --edges.")
    relations = data.edges.relations
    has_factors = options.learn_factors or (
        relations is not None and bool(pd.notna(relations).any())
    )
    output = OutputWriter(
        options, file_names + [EDGE_FACTORS_FILE, FACTORS_FILE] * has_factors
    )
    pairs = _read_pairs(options, data)
    report = create_report(options, data, options.layer)
    summary = Summary(data.notes, quiet=options.quiet)
    inputs = encode_training_data(options, data, summary)
    model = IPGDNLinkPredictor(
        random_state=options.seed,
        n_jobs=options.n_jobs,
        verbose=not options.quiet,
        scale=options.scale,
    ).set_params(**options.estimator_params)
    model.fit(inputs.X, graph=inputs.graph)
    add_link_validation(options, model, inputs, report, summary)
    if pairs is not None:
        output.add_file(
            SCORES_FILE, make_pair_writer(data.ids, pairs, model.score_edges(pairs), model)
        )
        summary.add_line(f"Scored {format_count(len(pairs), 'pair')}")
    if has_factors:
        _add_factor_outputs(output, report, inputs, model, summary)
    output.add_model(inputs.build_file_model(model, options), summary)
    add_link_outputs(options, output, report, summary, data, model)
    output.commit(summary)


def _read_edge_file(options: LinksOptions) -> Dataset:
    """Return the dataset whose nodes are the endpoints of the edges."""
    if options.id or options.ignore or options.color or options.show or options.categorical:
        raise InputError(
            "--id, --ignore, --color, --show and --categorical name columns of NODES, "
            "which was not passed."
        )
    dialect = get_reader_arguments(options)["dialect"]
    columns = EdgeColumns(options.source, options.target, options.weight, options.relation)
    edges = read_edges(options.nodes, dialect=dialect, **columns._asdict())
    if edges.empty:
        raise InputError(f"{options.nodes} has no edges.")
    ids = pd.unique(edges[["source", "target"]].to_numpy().ravel())
    table = ColumnTable.from_frame(
        f"the ids in {options.nodes.name}", pd.DataFrame({"id": ids})
    )
    auxiliary = AuxiliaryFiles(
        options.features, options.edges, columns, options.unknown_nodes
    )
    return build_dataset(
        options.nodes, ParsedFile(table), ColumnRoles(), auxiliary, dialect
    )


def _read_pairs(options: LinksOptions, data: Dataset) -> NDArray[np.intp] | None:
    if options.pairs is None:
        return None
    table = read_edges(
        options.pairs,
        source=options.source,
        target=options.target,
        weight=NO_COLUMN,
        relation=NO_COLUMN,
        ids=data.ids,
        dialect=get_reader_arguments(options)["dialect"],
    )
    ids, subject = table[["source", "target"]].to_numpy(), f"The pairs in {options.pairs}"
    rows = find_node_indices(ids.ravel(), len(data.ids), pd.Index(data.ids), subject)
    return rows.reshape(-1, 2)


def _add_factor_outputs(
    output: OutputWriter,
    report: Report | None,
    inputs: TrainingInputs,
    model: IPGDNLinkPredictor,
    summary: Summary,
) -> None:
    factors, ids = model.factors_.factors, inputs.data.ids
    # The summary is copied to the report, which may not disclose every feature's name.
    redacted = [replace(factor, shared_features=[]) for factor in factors]
    for line in str(FactorReport(model.factors_.kind, redacted)).splitlines():
        summary.add_line(line)
    edges, weights = model.edge_factors(inputs.X, graph=inputs.graph)
    if report is not None and factors:
        channels = [factor.channel for factor in factors]
        factor_names = [str(factor.name) for factor in factors]
        title = "inferred relation" if model.relations_ else "factor"
        report.add_edge_factors(edges, weights[:, channels], factor_names, title)
    columns: dict[str, object] = {"source": ids[edges[:, 0]], "target": ids[edges[:, 1]]}
    for factor in factors:
        values = weights[:, factor.channel].round(PROBABILITY_DECIMALS)
        columns[f"share_{factor.name}"] = values
    output.add_file(EDGE_FACTORS_FILE, make_csv_writer(columns))
    # The estimator calls the columns of a matrix x0, x1 and so on.
    names = {f"x{i}": name for i, name in enumerate(inputs.encoder.feature_names)}
    table = {
        "factor": [str(factor.name) for factor in factors],
        "edge_fraction": [factor.edge_fraction for factor in factors],
        "reproducibility": [factor.reproducibility for factor in factors],
        "held_out_gain": [factor.held_out_gain for factor in factors],
        "shared_features": [
            "; ".join(names[name] for name in factor.shared_features) for factor in factors
        ],
    }
    output.add_file(FACTORS_FILE, make_csv_writer(table))
