"""The description of a graph's factors, in numbers and in sentences."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .._core import FloatArray
from .._utils.state import State, StateReader
from .._utils.validation import FeatureMatrix
from ..graph import CSRArray
from ..graph.pairs import PairGraph
from .discovery import ChannelTests

MAX_SAMPLED_EDGES, MAX_SAMPLED_VALUES = 10_000, 2_000_000
MAX_SHARED_FEATURES = 5
# A feature is reported at this many standard errors, which allows for many features.
MIN_FEATURE_Z_SCORE = 3.5


@dataclass(frozen=True)
class Factor:
    """One relation or latent factor.

    Attributes
    ----------
    name : str or int
        The relation, or "factor 0" and so on.
    channel : int
        Its column in the weights of `edge_factors`.
    edge_fraction : float
        Its mean weight over the edges.
    shared_features : list of str
        The features in which its edges' endpoints agree more than those of other edges.
    mean_degree, mean_common_neighbors : float
        Of its edges' endpoints.
    reproducibility : float or None
        The correlation of its weights with those of an independent fit.
    held_out_gain : float or None
        How much better its own edges predict its held-out edges than all other edges do,
        in nats per edge. Both metrics are None for a given relation.
    """

    name: str | int
    channel: int
    edge_fraction: float
    shared_features: list[str]
    mean_degree: float
    mean_common_neighbors: float
    reproducibility: float | None = None
    held_out_gain: float | None = None

    def __str__(self) -> str:
        text = (
            f"{self.name}: {self.edge_fraction:.0%} of the edges, between nodes that have "
            f"{self.mean_degree:.0f} neighbors and {self.mean_common_neighbors:.1f} in "
            "common"
        )
        if self.shared_features:
            text += f", and that agree in {', '.join(self.shared_features)}"
        return text + "."


@dataclass(frozen=True)
class FactorReport:
    """What distinguishes a graph's edges. `str` gives it in sentences.

    Attributes
    ----------
    kind : {"relations", "partitions", "edge types"}
        The given relations; independent partitions of the nodes; or types of edges that
        differ in their neighborhoods or in their community.
    factors : list of Factor
        Each channel that passed the tests.
    """

    kind: str
    factors: list[Factor]

    @property
    def found(self) -> bool:
        """Whether there is at least one factor."""
        return bool(self.factors)

    def __str__(self) -> str:
        if not self.factors:
            return (
                "No factor was found: either a single partition into communities explains "
                "the edges, or no channel is both reproducible and better than the others "
                "at predicting its held-out edges."
            )
        heading = HEADINGS[self.kind].format(count=len(self.factors))
        return "\n".join([heading, *map(str, self.factors)])

    def state_dict(self) -> State:
        # The keys of a factor are its public attributes, which are fixed.
        return {"kind": self.kind, "factors": list(map(asdict, self.factors))}

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        with StateReader(cls.__name__, state) as reader:
            factors = [Factor(**fields) for fields in reader.read("factors", list)]
            return cls(reader.read_choice("kind", HEADINGS), factors)


HEADINGS = {
    "relations": "Given relations: {count}.",
    "partitions": "Factors found: {count}. Each partitions the nodes into communities.",
    "edge types": "Factors found: {count}. Each is a type of edge.",
}


@dataclass(frozen=True)
class EndpointProducts:
    """The products of the endpoints' scaled features, for a sample of the edges.

    Attributes
    ----------
    edge_indices : array of shape (n_samples,)
    products : csr_array of shape (n_samples, n_features)
    feature_names : list of str
    """

    edge_indices: NDArray[np.intp]
    products: CSRArray
    feature_names: list[str]

    @classmethod
    def sample(
        cls,
        graph: PairGraph,
        rows: FeatureMatrix,
        feature_names: list[str],
        rng: np.random.Generator,
    ) -> Self:
        values_per_row = max(rows.size // rows.shape[0], 1)  # stored values, if sparse
        n_samples = min(MAX_SAMPLED_EDGES, MAX_SAMPLED_VALUES // values_per_row + 1)
        edge_indices = rng.permutation(graph.n_edges)[:n_samples]
        sources, targets = graph.edges[edge_indices].T
        products = sparse.csr_array(rows[sources] * rows[targets])
        return cls(edge_indices, products, feature_names)

    def resample(self, graph: PairGraph, rows: FeatureMatrix) -> Self:
        """Return a sample from another graph with the same features."""
        return self.sample(graph, rows, self.feature_names, np.random.default_rng(0))

    def find_shared_features(self, weights: FloatArray) -> list[str]:
        """Return the features whose product rises with one channel's edge `weights`."""
        if len(self.edge_indices) == 0:
            return []
        centered = weights[self.edge_indices] - weights[self.edge_indices].mean()
        n_samples, squares = len(centered), self.products * self.products
        means = np.ones(n_samples) @ self.products / n_samples
        variances = centered**2 @ squares - 2 * means * (centered**2 @ self.products)
        variances += means**2 * np.sum(centered**2)
        z_scores = centered @ self.products / np.sqrt(variances.clip(0) + 1e-12)
        columns = np.argsort(-z_scores, kind="stable")
        columns = columns[z_scores[columns] >= MIN_FEATURE_Z_SCORE]
        names = dict.fromkeys(self.feature_names[column] for column in columns)
        return list(names)[:MAX_SHARED_FEATURES]

    def state_dict(self) -> State:
        return {
            "edge_indices": self.edge_indices,
            "products": self.products,
            "feature_names": self.feature_names,
        }

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        with StateReader(cls.__name__, state) as reader:
            edge_indices = reader.read_array("edge_indices", (None,), "i")
            names = reader.read("feature_names", list)
            products = reader.read_csr("products", (len(edge_indices), len(names)))
            return cls(edge_indices, products, names)


def describe_factors(
    graph: PairGraph,
    weights: FloatArray,
    products: EndpointProducts | None,
    evidence: ChannelTests | Sequence[str | int],
) -> list[Factor]:
    """Describe the channels that passed their tests, or else those of the named relations.

    `weights`, of shape (n_edges, n_channels), has each edge's channel probabilities.
    """
    values = np.column_stack(
        [graph.degrees[graph.edges].mean(axis=1), graph.edge_paths.common_neighbors]
    )
    factors = []
    for channel, column in enumerate(weights.T.astype(np.float64)):
        metrics: tuple[float, ...] = ()
        if not isinstance(evidence, ChannelTests):
            name = evidence[channel]
        elif evidence.is_factor[channel]:
            name = f"factor {channel}"
            metrics = tuple(float(metric[channel]) for metric in evidence[1:])
        else:
            continue
        mean_degree, mean_common = (column @ values / (column.sum() + 1e-30)).tolist()
        shared = [] if products is None else products.find_shared_features(column)
        fraction = float(column.sum() / max(len(column), 1))
        factors.append(
            Factor(name, channel, fraction, shared, mean_degree, mean_common, *metrics)
        )
    return factors
