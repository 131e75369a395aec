"""The `disen classify` subcommand."""

from typing import NamedTuple

from ..._core import FloatArray
from ...explain import explain_channels, verdict
from ...io.labels import check_classes
from ...ipgdn import IPGDNClassifier
from ...prediction_analysis import PredictionAnalysis
from ..backends import Backend
from ..cell_types import create_steps
from ..console import Summary
from ..cross_validation import BASELINES_HINT, cross_validate
from ..decisions import resolve_decision
from ..inputs import create_report, encode_training_data, read_training_data
from ..node_models import (
    OUTPUT_FILES,
    add_inferred_relations,
    add_node_embedding,
    create_fold_runner,
    fit_node_model,
)
from ..novelty import mark_unknown_nodes
from ..options import ClassifyOptions
from ..output import OutputWriter
from ..reasons import ExplainedTable, add_reasons

# The number of features, and of nodes, that the report lists for each channel.
N_TOP_PER_CHANNEL = 6


class ClassificationResult(NamedTuple):
    """`coordinates` is the 2-D projection of the embedding, or None with --no-report."""

    model: IPGDNClassifier
    coordinates: FloatArray | None
    summary: Summary


def run_command(options: ClassifyOptions, backend: Backend) -> None:
    output = OutputWriter(options, OUTPUT_FILES)
    output.commit(classify_nodes(options, backend, output).summary)


def classify_nodes(
    options: ClassifyOptions, backend: Backend, output: OutputWriter
) -> ClassificationResult:
    """Read the inputs, fit and evaluate a classifier, and add every file to `output`."""
    data = read_training_data(options, label=options.label, unlabelled=options.unlabelled)
    labels = data.labels
    assert labels is not None
    check_classes(labels, data.table.source)
    decision = resolve_decision(
        options.positive, options.threshold, labels.classes, labels.codes
    )
    report = create_report(options, data, options.layer)
    summary = Summary(data.notes, quiet=options.quiet)
    steps = create_steps(data, options, labels.codes, output)
    inputs = steps.align_inputs(encode_training_data(options, data, summary, labels.codes))
    X, y, graph = inputs.X, labels.codes, inputs.graph

    if decision.threshold is not None:
        class_index, probability = decision.threshold
        name = labels.classes[class_index]
        summary.add_line(f"Threshold: {name} from a probability of {probability:g}")
    model = fit_node_model(steps.create_classifier(), options, inputs, y, backend, summary)
    evaluation = None
    if options.folds:
        runner = steps.configure_runner(create_fold_runner(options, inputs, backend))
        evaluation = cross_validate(model, y, runner, labels.classes, decision)
        for line in (
            ["Too few labels to estimate the accuracy"]
            if evaluation is None
            else evaluation.format_summary()
        ):
            summary.add_line(line)
    if model.learn_factors:
        summary.add_line(verdict(model)[1])

    file_model, probabilities, novelty = steps.build_outputs(model, inputs)
    analysis = PredictionAnalysis(probabilities, y, decision.threshold)
    output.add_predictions(data.ids, labels.classes, analysis)
    coordinates = add_node_embedding(options, output, data, model.embedding_, model)
    output.add_model(file_model, summary)
    if report is not None:
        report.add_predictions(labels.classes, analysis, decision.positive_class)
        add_inferred_relations(report, model, inputs)
        report.add_history(model.validation_history_ or model.history_)
        if evaluation is not None:
            report.add_comparison(evaluation.format_metrics(), BASELINES_HINT)
            report.add_held_out_labels(evaluation.analysis, evaluation.positive_class)
        if verdict(model)[0]:
            channels = explain_channels(model, X, graph=graph, n_top=N_TOP_PER_CHANNEL)
            report.add_factors(channels, inputs.encoder.feature_names, model.communities_)
            report.add_edge_factors(*model.edge_factors(X, graph=graph))
    if novelty is not None:
        mark_unknown_nodes(
            data.ids,
            labels.classes,
            analysis,
            novelty,
            options.min_confidence,
            output,
            report,
            summary,
        )
    table = ExplainedTable(
        model, inputs.encoder, X, graph, slice(None), data.ids, analysis.y_pred
    )
    add_reasons(options, output, report, table)
    if report is not None and coordinates is not None:
        output.add_report(report, coordinates)
    output.add_cells(data)
    return ClassificationResult(model, coordinates, summary)
