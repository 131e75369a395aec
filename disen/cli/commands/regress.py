"""The `disen regress` subcommand."""

from ...ipgdn import IPGDNRegressor
from ..backends import Backend
from ..console import Summary
from ..folds import MODEL_NAME
from ..inputs import create_report, encode_training_data, read_training_data
from ..node_models import (
    OUTPUT_FILES,
    add_inferred_relations,
    add_node_embedding,
    create_fold_runner,
    fit_node_model,
)
from ..options import RegressOptions
from ..output import OutputWriter
from ..reasons import ExplainedTable, add_reasons
from ..regression_validation import BASELINES_HINT, cross_validate_regressor


def run_command(options: RegressOptions, backend: Backend) -> None:
    output = OutputWriter(options, OUTPUT_FILES)
    data = read_training_data(
        options, label=options.label, unlabelled=options.unlabelled, numeric_label=True
    )
    y = data.targets
    assert y is not None
    report = create_report(options, data, options.layer)
    summary = Summary(data.notes, quiet=options.quiet)
    inputs = encode_training_data(options, data, summary)
    model = fit_node_model(IPGDNRegressor(), options, inputs, y, backend, summary)
    evaluation = None
    if options.folds:
        runner = create_fold_runner(options, inputs, backend)
        evaluation = cross_validate_regressor(model, y, runner, options.coverage)
        for line in (
            ["Too few values to estimate the error"]
            if evaluation is None
            else evaluation.format_summary(options.coverage)
        ):
            summary.add_line(line)
    if model.validation_score_ is None:
        summary.add_line("Warning: too few values to calibrate the intervals")

    intervals = backend.predict_interval(model, inputs.X, inputs.graph, options.coverage)
    output.add_values(data.ids, model.transduction_, intervals)
    coordinates = add_node_embedding(options, output, data, model.embedding_, model)
    output.add_model(inputs.build_file_model(model, options), summary)
    if report is not None:
        report.add_values(model.transduction_, y, intervals)
        add_inferred_relations(report, model, inputs)
        report.add_history(model.validation_history_ or model.history_)
        if evaluation is not None:
            report.add_comparison(evaluation.format_metrics(), BASELINES_HINT)
            report.add_held_out_values(
                evaluation.node_indices,
                evaluation.targets,
                evaluation.predictions[MODEL_NAME],
            )
    table = ExplainedTable(
        model, inputs.encoder, inputs.X, inputs.graph, slice(None), data.ids
    )
    add_reasons(options, output, report, table)
    if report is not None and coordinates is not None:
        output.add_report(report, coordinates)
    output.commit(summary)
