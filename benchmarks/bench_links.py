"""asv benchmarks of the link predictor."""

from disen import IPGDNLinkPredictor
from disen.datasets import make_factor_graph

from .links import build_adjacency, load_edge_dataset, split_edges


class PubmedFit:
    number, repeat, warmup_time, timeout = 1, 3, 0, 300

    def setup(self) -> None:
        data = load_edge_dataset("pubmed")
        self.X, self.graph = (
            data.X,
            build_adjacency(split_edges(data, 0).train, data.n_nodes),
        )

    def time_fit(self) -> None:
        IPGDNLinkPredictor(random_state=0).fit(self.X, graph=self.graph)


class Recommendations:
    """Ten edges for each of 100,000 nodes, with 500,000 edges and 32 features."""

    number, repeat, warmup_time, timeout = 1, 1, 0, 900

    def setup_cache(self) -> IPGDNLinkPredictor:
        data = make_factor_graph(
            100_000, 2, 2000, mean_degree=10, n_features=16, random_state=0
        )
        return IPGDNLinkPredictor(max_iter=10, random_state=0).fit(data.X, graph=data.graph)

    def time_recommend_edges(self, model: IPGDNLinkPredictor) -> None:
        model.recommend_edges(n_edges=10)
