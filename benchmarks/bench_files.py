"""asv: the time to read a million edges and write the results, relative to the fit.

`python -m benchmarks.bench_files` prints the same timings.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from disen import IPGDNClassifier
from disen.cli.commands.classify import OUTPUT_FILES
from disen.cli.console import Summary
from disen.cli.inputs import create_report, encode_training_data, read_training_data
from disen.cli.output import OutputWriter
from disen.cli.output_files import REPORT_FILE
from disen.cli.parser import parse_options
from disen.io import write_table
from disen.prediction_analysis import PredictionAnalysis

N_NODES, N_EDGES, N_COLUMNS, N_CLASSES = 100_000, 1_000_000, 32, 8

type StageSeconds = dict[str, float]


def write_inputs(directory: Path) -> None:
    """Write a graph with string ids, 5% labeled nodes and 80% intra-class edges."""
    rng = np.random.default_rng(0)
    ids, classes = (
        np.char.add("user", np.arange(N_NODES).astype(str)),
        np.arange(N_NODES) % N_CLASSES,
    )
    centers = 0.3 * rng.normal(size=(N_CLASSES, N_COLUMNS))
    X = (centers[classes] + rng.normal(size=(N_NODES, N_COLUMNS))).round(4)
    topics = np.where(
        rng.random(N_NODES) < 0.05, np.char.add("topic", classes.astype(str)), ""
    )
    write_table(
        pd.DataFrame(X, ids).add_prefix("v").assign(topic=topics), directory / "nodes.csv"
    )
    sources, targets = rng.integers(N_NODES, size=(2, N_EDGES))
    same_class_targets = targets - classes[targets] + classes[sources]
    targets = np.where(rng.random(N_EDGES) < 0.8, same_class_targets, targets)
    edges = pd.DataFrame({"source": ids[sources], "target": ids[targets]})
    edges.to_csv(directory / "edges.csv", index=False)


def measure_stage_seconds(directory: Path) -> StageSeconds:
    """Time the stages of `disen classify`, less cross-validation and the 2-D embedding."""
    seconds: StageSeconds = {}

    @contextmanager
    def time_stage(stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        seconds[stage] = time.perf_counter() - start

    files = [
        str(directory / "nodes.csv"),
        f"--edges={directory}/edges.csv",
        f"--out={directory}/result",
    ]
    options = parse_options(["classify", *files, "--label=topic", "--quiet"])
    with time_stage("read"):
        data = read_training_data(options, label=options.label)
        summary = Summary(data.notes, quiet=True)
        inputs = encode_training_data(options, data, summary)
    classes, y = data.labels.classes, data.labels.codes
    with time_stage("fit"):
        model = IPGDNClassifier(random_state=0).fit(inputs.X, y, graph=inputs.graph)
    with time_stage("write"):
        output, coordinates = OutputWriter(options, OUTPUT_FILES), model.embedding_[:, :2]
        channels = model.embedding_.reshape(N_NODES, model.n_channels, -1)
        analysis = PredictionAnalysis(model.label_distributions_, y)
        output.add_predictions(data.ids, classes, analysis)
        output.add_embedding(data.ids, coordinates, channels)
        output.add_model(inputs.build_file_model(model, options), summary)
        report = create_report(options, data, None)
        report.add_predictions(classes, analysis)
        content = report.render_html(coordinates, coordinates).encode()
        output.add_file(REPORT_FILE, lambda file: file.write(content))
        output.commit(summary)
    return seconds


class MillionEdges:
    timeout = 900

    def setup_cache(self) -> StageSeconds:
        with TemporaryDirectory() as directory:
            write_inputs(Path(directory))
            return measure_stage_seconds(Path(directory))

    def track_reading(self, seconds: StageSeconds) -> float:
        return seconds["read"]

    def track_fitting(self, seconds: StageSeconds) -> float:
        return seconds["fit"]

    def track_writing(self, seconds: StageSeconds) -> float:
        return seconds["write"]

    def track_files_over_fit(self, seconds: StageSeconds) -> float:
        return (seconds["read"] + seconds["write"]) / seconds["fit"]

    track_reading.unit = track_fitting.unit = track_writing.unit = "seconds"
    track_files_over_fit.unit = "ratio"


if __name__ == "__main__":
    for stage, seconds in MillionEdges().setup_cache().items():
        print(f"{stage}: {seconds:.2f} s")
