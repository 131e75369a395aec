"""The parsed options of each subcommand. A field has the name of its flag."""

from dataclasses import dataclass
from pathlib import Path

type ParameterValue = bool | int | float | str | None


@dataclass(frozen=True, kw_only=True)
class CommonOptions:
    """The options of every subcommand. `demo` has no others."""

    command: str
    out: Path
    overwrite: bool
    seed: int
    n_jobs: int | None
    quiet: bool
    scheduler: str | None = None
    no_report: bool = False
    graphml: bool = False
    h5ad: bool = False

    def get_input_paths(self) -> list[Path]:
        """Return the files that the subcommand reads."""
        return []


@dataclass(frozen=True, kw_only=True)
class InputOptions(CommonOptions):
    """The options of the subcommands that read a node table."""

    nodes: Path
    id: str | None
    ignore: list[str]
    color: list[str]
    show: list[str]
    features: Path | None
    edges: Path | None
    source: str | None
    target: str | None
    weight: str | None
    relation: str | None
    unknown_nodes: str
    genes: list[str]
    header: bool | None
    separator: str | None
    decimal: str | None
    encoding: str
    sheet: str | None
    reasons: int = 0

    def get_input_paths(self) -> list[Path]:
        return [path for path in (self.nodes, self.features, self.edges) if path]


@dataclass(frozen=True, kw_only=True)
class PredictOptions(InputOptions):
    model: Path
    coverage: float
    n_edges: int
    positive: str | None = None
    threshold: float | None = None
    min_confidence: float | None = None
    no_pooling: bool = False
    batch_key: str | None = None

    def get_input_paths(self) -> list[Path]:
        return [self.model, *super().get_input_paths()]


@dataclass(frozen=True, kw_only=True)
class ExplainOptions(InputOptions):
    model: Path
    node: list[str]
    explained_class: str | None
    top: int


@dataclass(frozen=True, kw_only=True)
class FitOptions(InputOptions):
    """The options of the subcommands that fit a model.

    `estimator_params` holds only the estimator parameters that the user passed.
    """

    categorical: list[str]
    scale: str
    use_rep: str | None
    layer: str | None
    estimator_params: dict[str, ParameterValue]
    batch_key: str | None = None


@dataclass(frozen=True, kw_only=True)
class EmbedOptions(FitOptions):
    min_dist: float | None


@dataclass(frozen=True, kw_only=True)
class SupervisedOptions(FitOptions):
    """The options of the subcommands that learn from a column."""

    label: str
    unlabelled: list[str]
    folds: int


@dataclass(frozen=True, kw_only=True)
class ClassifyOptions(SupervisedOptions):
    positive: str | None
    threshold: float | None
    min_confidence: float | None = None


@dataclass(frozen=True, kw_only=True)
class RegressOptions(SupervisedOptions):
    coverage: float


@dataclass(frozen=True, kw_only=True)
class LinksOptions(FitOptions):
    """The options of `links`. Without a node table, `nodes` is the edge file."""

    has_node_table: bool
    n_edges: int
    pairs: Path | None
    learn_factors: bool
    test_fraction: float

    def get_input_paths(self) -> list[Path]:
        return [*super().get_input_paths(), *filter(None, [self.pairs])]
