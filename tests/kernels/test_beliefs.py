import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from disen.factors import BlockModel
from disen.factors.belief_propagation import (
    LABEL_MISMATCH_LOG_ODDS,
    BeliefPropagation,
    EdgeIndex,
)

from ..helpers import make_random_graph, seeds, to_kernel_array

N_NODES = 25


def run_reference_sweep(graph, model, evidence):
    """Return the beliefs after one sweep, computed with a dictionary of messages."""
    same_channel = model.channel_indices[:, None] == model.channel_indices
    beliefs, rates = model.beliefs.astype(float), model.rates.astype(float)
    corrections = np.diff(graph.indptr) / np.sqrt(graph.nnz)
    sizes = beliefs.sum(axis=0)
    log_odds = np.log((sizes + 0.1) / (len(beliefs) - sizes @ same_channel + 0.1))
    messages = {(u, v): beliefs[u].copy() for u, v in zip(*graph.nonzero(), strict=True)}

    def normalize_logits(logits):
        return np.exp(logits) / (1 + np.exp(logits) @ same_channel)

    for u in range(len(beliefs)):
        volumes = corrections @ beliefs - corrections[u] * beliefs[u]
        logits, edge_terms = log_odds - corrections[u] * rates * volumes + evidence[u], {}
        for v in graph[[u]].indices:
            other_rates = (rates * messages[u, v] * messages[v, u]) @ ~same_channel
            other_rates += model.background_rate
            edge_terms[v] = np.log1p(rates * messages[v, u] / other_rates)
        logits += sum(edge_terms.values())
        beliefs[u] = normalize_logits(logits)
        for v, term in edge_terms.items():
            messages[u, v] = normalize_logits(logits - term)
    return beliefs


@given(seeds, st.integers(1, 19), st.integers(1, 7))
def test_sweep_matches_reference(simd_target, seed, n_channels, max_communities):
    rng = np.random.default_rng(seed)
    graph = make_random_graph(rng, N_NODES, 4)
    counts = rng.integers(1, max_communities + 1, n_channels)
    beliefs = np.hstack([rng.dirichlet([2] * (n + 1), N_NODES)[:, :n] for n in counts])
    model = BlockModel(
        n_channels=n_channels,
        beliefs=to_kernel_array(beliefs),
        channel_indices=np.repeat(np.arange(n_channels), counts),
        rates=to_kernel_array(rng.uniform(0.5, 2, counts.sum()) / n_channels),
        label_indices=rng.integers(-1, 3, counts.sum()),
        background_rate=0.1,
    )
    negative_label_mask = rng.random((N_NODES, 3)) < 0.2
    propagation = BeliefPropagation(EdgeIndex(graph), model, negative_label_mask)
    propagation.run_sweep(np.arange(N_NODES, dtype=np.int32))
    is_mismatch = negative_label_mask[:, model.label_indices] & (model.label_indices >= 0)
    expected = run_reference_sweep(graph, model, LABEL_MISMATCH_LOG_ODDS * is_mismatch)
    tolerance = (
        1e-8 if simd_target == "float64" else 1e-3
    )  # the kernel clips odds at exp(-25)
    np.testing.assert_allclose(propagation.get_model().beliefs, expected, atol=tolerance)
