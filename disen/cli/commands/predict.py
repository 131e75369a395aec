"""The `disen predict` subcommand."""

import numpy as np

from ..._core import FloatArray
from ..._utils.errors import InputError
from ...io import FileModel
from ...prediction_analysis import PredictionAnalysis
from ..backends import Backend
from ..console import Summary
from ..decisions import resolve_decision
from ..inputs import create_report, get_reader_arguments, load_file_model
from ..link_outputs import add_link_outputs
from ..node_models import add_node_embedding
from ..novelty import NewCells, mark_unknown_nodes, score_new_nodes
from ..options import PredictOptions
from ..output import OutputWriter
from ..output_files import LINKS_FILE, NOVELTY_FILE, PREDICTIONS_FILE
from ..reasons import ExplainedTable, add_reasons


def run_command(options: PredictOptions, backend: Backend) -> None:
    model = load_file_model(options.model)
    decision = resolve_decision(options.positive, options.threshold, model.classes)
    if options.reasons and (model.is_layout or model.predicts_links):
        raise InputError("--reasons applies only to a classifier or a regressor.")
    if options.min_confidence is not None and model.classes is None:
        raise InputError("--min-confidence applies only to a classifier.")
    if options.batch_key is not None and model.cell_reference is None:
        raise InputError(
            "In disen predict, --batch-key applies only to a classifier of cells."
        )
    if model.predicts_links:
        return _recommend_edges(options, model)
    file_names = [] if model.is_layout else [PREDICTIONS_FILE]
    if model.classes is not None and model.estimator.can_score_samples:
        file_names.append(NOVELTY_FILE)
    output = OutputWriter(options, file_names)
    estimator = model.estimator.set_params(n_jobs=options.n_jobs)
    data = model.read(options.nodes, **get_reader_arguments(options))
    report = create_report(options, data, model.encoder.layer)
    summary = Summary(data.notes, quiet=options.quiet)
    X, graph, row_indices = model.inputs(data)
    cells = None
    if X is not None and model.cell_reference is not None:
        cells = NewCells.from_dataset(model, data, X[row_indices], options.batch_key)
        if cells.batches is not None:
            X = np.empty(X.shape, np.float32)
            X[row_indices] = np.asarray(cells.X)
    summary.flush()
    coordinates: FloatArray | None
    if model.is_layout:
        if data.graph is not None:
            summary.add_line("Not used: the edges; new rows are embedded by their features")
        coordinates = backend.run_inference(estimator, "transform", X)
        output.add_embedding(data.ids, coordinates)
        if report is not None:
            report.add_reference(estimator.embedding_)
    else:
        table = ExplainedTable(estimator, model.encoder, X, graph, row_indices, data.ids)
        if model.classes is None:
            values = backend.run_inference(estimator, "predict", X, graph)[row_indices]
            intervals = backend.predict_interval(estimator, X, graph, options.coverage)
            output.add_values(data.ids, values, intervals[row_indices])
            if report is not None:
                report.add_values(values, None, intervals[row_indices])
        else:
            probabilities = backend.run_inference(estimator, "predict_proba", X, graph)
            probabilities, novelty = score_new_nodes(
                model,
                data,
                table,
                probabilities[row_indices].astype(np.float64),
                cells,
                pool_cells=not options.no_pooling,
            )
            analysis = PredictionAnalysis(
                probabilities, np.full(len(data.ids), -1), decision.threshold
            )
            table = table._replace(y_pred=analysis.y_pred)
            output.add_predictions(data.ids, model.classes, analysis)
            if report is not None:
                report.add_predictions(model.classes, analysis, decision.positive_class)
            mark_unknown_nodes(
                data.ids,
                model.classes,
                analysis,
                novelty,
                options.min_confidence,
                output,
                report,
                summary,
            )
        add_reasons(options, output, report, table)
        embedding = backend.run_inference(estimator, "transform", X, graph)[row_indices]
        coordinates = add_node_embedding(options, output, data, embedding, estimator)
    if report is not None and coordinates is not None:
        output.add_report(report, coordinates)
    output.add_cells(data)
    output.commit(summary)


def _recommend_edges(options: PredictOptions, model: FileModel) -> None:
    output = OutputWriter(options, [LINKS_FILE])
    data = model.read(options.nodes, **get_reader_arguments(options))
    report = create_report(options, data, model.encoder.layer)
    summary = Summary(data.notes, quiet=options.quiet)
    X, graph, node_indices = model.inputs(data)
    estimator = model.estimator.set_params(n_jobs=options.n_jobs).with_graph(X, graph=graph)
    add_link_outputs(options, output, report, summary, data, estimator, node_indices)
    output.add_cells(data)
    output.commit(summary)
