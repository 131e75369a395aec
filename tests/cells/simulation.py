"""Simulated counts of cell types that differ in a third of their genes."""

import numpy as np
import pandas as pd
import pytest

N_GENES = 300
TYPE_NAMES = np.array(["T", "B", "NK", "Mono"])
SHORT_FIT_OPTIONS = {"max_iter": 60, "verbose": False}


def simulate_counts(type_indices, seed, batch_effect=0.0):
    """Each type has 25 marker genes. `batch_effect` is the s.d. of log factors per gene."""
    rates = np.tile(np.random.default_rng(0).lognormal(-0.5, 1.0, N_GENES), (4, 1))
    for index in range(4):
        rates[index, 25 * index : 25 * (index + 1)] *= 6
    rng = np.random.default_rng(seed)
    rates *= rng.lognormal(0, batch_effect, N_GENES)
    depths = rng.lognormal(0.5, 0.25, (len(type_indices), 1))
    return rng.poisson(rates[type_indices] * depths).astype(np.float32)


def simulate_related_types(type_indices, seed, batch_effect=0.0):
    """Type 2 is type 0 with 15 of type 1's markers at 3.4 times their rate."""
    related = simulate_counts(
        np.where(type_indices == 2, 0, type_indices), seed, batch_effect
    )
    extra = simulate_counts(np.ones_like(type_indices), seed, batch_effect)[:, 25:40]
    extra = np.random.default_rng(seed).binomial(extra.astype(int), 0.4)
    related[:, 25:40] += extra * (type_indices == 2)[:, None]
    return related


def normalize_total(counts, target_sum=1e4):
    return counts / counts.sum(axis=1, keepdims=True) * np.float32(target_sum)


def make_cells(X, type_indices, batch="a"):
    anndata = pytest.importorskip("anndata", reason="h5py has no build for Python 3.15")
    obs = pd.DataFrame(
        {"type": TYPE_NAMES[type_indices], "batch": batch},
        [f"{batch}{index}" for index in range(len(X))],
    )
    genes = [f"g{index}" for index in range(X.shape[1])]
    return anndata.AnnData(X, obs, pd.DataFrame(index=genes))


def simulate_cells(type_indices, seed, batch="a", batch_effect=0.0):
    return make_cells(
        simulate_counts(type_indices, seed, batch_effect), type_indices, batch
    )


def get_predicted_types(cells):
    return np.asarray(cells.obs["type_predicted"]).astype(str)
