"""The `disen embed` subcommand."""

from dataclasses import replace

from ..._utils.errors import InputError
from ..._utils.formatting import format_count
from ...coupling import CouplingSNE
from ...coupling.model import PRESETS
from ..backends import Backend
from ..cells import read_batches
from ..console import Summary
from ..inputs import create_report, encode_training_data, read_training_data
from ..options import EmbedOptions
from ..output import OutputWriter
from ..output_files import MODEL_FILE


def run_command(options: EmbedOptions, backend: Backend) -> None:
    output = OutputWriter(options, [MODEL_FILE])
    model = CouplingSNE(
        random_state=options.seed, n_jobs=options.n_jobs, verbose=not options.quiet
    ).set_params(**options.estimator_params)
    if model.metric == "precomputed":
        raise InputError(
            "--metric precomputed is not supported: the input must be features."
        )
    coupling_name = options.estimator_params.get("coupling", model.coupling)
    if options.min_dist is not None:
        coupling_name = options.estimator_params.get("coupling", "umap")
        if coupling_name != "umap":
            raise InputError(f"--min-dist applies to --coupling umap, not {coupling_name}.")
        model.set_params(coupling=replace(PRESETS["umap"], min_dist=options.min_dist))
    if options.batch_key is not None and options.scheduler:
        raise InputError("--batch-key runs on one machine, so it takes no --scheduler.")
    data = read_training_data(options)
    batches = read_batches(data, options.batch_key)
    report = create_report(options, data, options.layer)
    summary = Summary(data.notes, quiet=options.quiet)
    inputs = encode_training_data(options, data, summary)
    if batches is None:
        coordinates = backend.fit_embedding(model, inputs.X, inputs.graph)
    else:
        coordinates = model.fit_transform(inputs.X, graph=inputs.graph, batch=batches)
    summary.add_line(
        f"Embedded {format_count(len(coordinates), 'point')} by {coupling_name}, with KL "
        f"divergence {model.kl_divergence_:.3f}"
    )
    output.add_embedding(data.ids, coordinates)
    output.add_model(inputs.build_file_model(model, options), summary)
    if report is not None:
        output.add_report(report, coordinates)
    output.add_cells(data)
    output.commit(summary)
