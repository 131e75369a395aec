"""Invariance to node order, to the coordinate system and to the thread count."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import ortho_group

from disen import CouplingSNE, GraphSmoother, IPGDNClassifier

from .helpers import make_blobs, make_random_graph, make_sbm_dataset, mask_labels, seeds

X, CLASSES, GRAPH = make_sbm_dataset(90)
Y = mask_labels(CLASSES, np.arange(30))
CONSTRUCTORS = [IPGDNClassifier, IPGDNClassifier.paper, IPGDNClassifier.gcn]
couplings = st.sampled_from(["tsne", "sne", "largevis", "umap", "markov"])


@cache
def fit_classifier(constructor):
    return constructor(max_iter=8, random_state=0).fit(X, Y, graph=GRAPH)


def compute_affinities(points, coupling):
    model = CouplingSNE(coupling=coupling, perplexity=8, max_iter=1)
    return model.fit(points).affinities_.toarray()


@given(seeds, st.floats(0, 8), st.sampled_from(CONSTRUCTORS))
def test_predictions_are_permutation_equivariant(seed, degree, constructor):
    rng, model = np.random.default_rng(seed), fit_classifier(constructor)
    graph, order = make_random_graph(rng, 90, degree), rng.permutation(90)
    np.testing.assert_allclose(
        model.predict_proba(X[order], graph=graph[order][:, order]),
        model.predict_proba(X, graph=graph)[order],
        atol=1e-4,
    )


@given(seeds)
def test_smoothing_is_permutation_equivariant(seed):
    rng = np.random.default_rng(seed)
    graph, order, model = (
        make_random_graph(rng, 90, 4),
        rng.permutation(90),
        GraphSmoother(3.0),
    )
    np.testing.assert_allclose(
        model.fit_transform(X[order], graph=graph[order][:, order]),
        model.fit_transform(X, graph=graph)[order],
        atol=1e-6,
    )


@given(seeds, couplings, st.floats(-20, 20), st.floats(0, 1e6))
def test_affinities_are_invariant_to_order_shift_rotation_and_scale(
    seed, coupling, exponent, shift
):
    rng = np.random.default_rng(seed)
    points, order = make_blobs(80, seed=seed)[0], rng.permutation(80)
    transformed = (points @ ortho_group.rvs(8, random_state=rng) + shift) * 10**exponent
    np.testing.assert_allclose(
        compute_affinities(transformed[order], coupling),
        compute_affinities(points, coupling)[order][:, order],
        atol=2e-3,
    )


@given(seeds, st.floats(-8, 8), st.floats(0, 1e6))
def test_classifier_is_invariant_to_column_scale_and_offset(seed, exponent, shift):
    rng = np.random.default_rng(seed)
    transformed = (X + shift * rng.normal(size=12)) * 10 ** (
        exponent * rng.uniform(-1, 1, 12)
    )
    model = IPGDNClassifier.gcn(max_iter=8, random_state=0).fit(transformed, Y, graph=GRAPH)
    assert model.label_distributions_ == pytest.approx(
        fit_classifier(IPGDNClassifier.gcn).label_distributions_, abs=1e-3
    )


@settings(max_examples=8)
@given(seeds, couplings, st.integers(2, 9))
def test_results_are_bitwise_equal_across_thread_counts(seed, coupling, n_jobs):
    points, classes, graph = make_sbm_dataset(450, seed=seed)

    def fit_pipeline(n_jobs):
        classifier = IPGDNClassifier.paper(max_iter=2, random_state=seed, n_jobs=n_jobs)
        embedder = CouplingSNE(
            coupling=coupling, max_iter=5, random_state=seed, n_jobs=n_jobs
        )
        return embedder.fit_transform(
            classifier.fit_transform(points, classes, graph=graph)
        )

    np.testing.assert_array_equal(fit_pipeline(n_jobs), fit_pipeline(1))
