"""
Annotate single cells from a reference
======================================

This tutorial transfers cell types from an annotated reference to a new sample, flags the
cells of a type that the reference lacks, and lists marker genes. It needs the ``anndata``
extra: ``.venv/bin/pip install anndata`` in a clone.
"""

# %%
# The data
# --------
# The counts are simulated from a negative binomial distribution. Each type has 25 marker
# genes, named after it. The query is sequenced half as deeply as the reference, has a
# batch effect, and contains platelets, which the reference does not.

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

import disen
from disen.plot import plot_layout

TYPES = np.array(["T cell", "B cell", "NK cell", "monocyte", "platelet"])
N_GENES, N_MARKERS = 500, 25

rng = np.random.default_rng(0)
prefixes = np.repeat(["T", "B", "NK", "MONO", "PLT"], N_MARKERS).tolist()
prefixes += ["GENE"] * (N_GENES - len(prefixes))
genes = pd.DataFrame(index=[f"{prefix}-{index}" for index, prefix in enumerate(prefixes)])
is_marker = np.arange(N_GENES) // N_MARKERS == np.arange(len(TYPES))[:, None]
profiles = rng.lognormal(0, 1, N_GENES) * np.where(is_marker, 6.0, 1.0)


def simulate_sample(name: str, type_counts: list[int], depth: float) -> AnnData:
    type_indices = np.repeat(np.arange(len(TYPES)), type_counts)
    rates = profiles[type_indices] * rng.lognormal(0, 0.15, N_GENES)
    totals = depth * rng.lognormal(0, 0.3, (len(rates), 1))
    means = totals * rates / rates.sum(axis=1, keepdims=True)
    counts = sparse.csr_matrix(rng.negative_binomial(4, 4 / (4 + means)), dtype=np.float32)
    obs = pd.DataFrame({"cell_type": pd.Categorical(TYPES[type_indices])})
    return AnnData(counts, obs=obs.rename(index=f"{name}-{{}}".format), var=genes)


reference = simulate_sample("reference", [350, 150, 100, 200, 0], depth=1200)
query = simulate_sample("query", [150, 100, 50, 100, 40], depth=600)
true_types = query.obs.pop("cell_type")

# %%
# Transfer the labels
# -------------------
# Pass raw counts or their logarithms. :func:`~disen.anndata.transfer_labels` matches the
# genes by name, brings both samples to one normalization, and writes into ``query.obs``.

model = disen.anndata.transfer_labels(
    reference, query, "cell_type", random_state=0, verbose=False
)
print(query.obs.head(3).round(2).T)

# %%
# A cell that is unlike every labeled cell, or has no confident type, is "unknown". The
# rows of this table are the true types, and the columns are the predictions.

predicted_types = query.obs["cell_type_predicted"]
print(pd.crosstab(true_types, predicted_types, rownames=["true"], colnames=["predicted"]))

# %%
# Look at the result
# ------------------
# :func:`~disen.anndata.embed` writes a layout to ``obsm["X_disen"]``, where
# ``scanpy.pl.embedding(query, "disen")`` finds it too. It does not use the labels, so a
# separate cluster of novel cells is independent evidence of a new type.

disen.anndata.embed(query, random_state=0, verbose=False)

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4.2), layout="constrained")
layout = query.obsm["X_disen"]
plot_layout(layout, predicted_types, ax=left, title="Predicted type")
plot_layout(layout, query.obs["cell_type_predicted_novelty"], ax=right, title="Novelty")
plt.show()

# %%
# Marker genes
# ------------
# These are the genes that most support each type in the model.

markers = disen.anndata.explain(model, n_genes=4)
print(markers)

# %%
# Use your own data
# -----------------
# .. code-block:: python
#
#     import anndata
#
#     reference = anndata.read_h5ad("reference.h5ad")  # with obs["cell_type"]
#     query = anndata.read_h5ad("query.h5ad")
#
# If one data set is partly annotated, call :func:`~disen.anndata.spread_labels` instead. If
# it has several donors or protocols, pass ``batch_key=``. :doc:`/anndata` covers both.
