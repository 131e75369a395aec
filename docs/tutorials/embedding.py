"""
Embed a table in two dimensions
===============================

This tutorial draws t-SNE and UMAP embeddings with one estimator, measures how faithful
they are, adds new rows to a fitted embedding, and removes a batch effect.
"""

# %%
# The data
# --------
# scikit-learn ships 1,797 images of handwritten digits, with 64 pixels each. We keep some
# aside to add later. The digits color the plots, and no fit sees them.

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier

from disen import CouplingSNE, metrics
from disen.plot import plot_layout

X, X_new, digits, new_digits = train_test_split(
    *load_digits(return_X_y=True), test_size=300, random_state=0
)

# %%
# t-SNE and UMAP
# --------------
# Both are presets of :class:`~disen.CouplingSNE`. The neighbor recall is the fraction of
# each row's nearest neighbors in the data that are also its nearest in the plot.

tsne = CouplingSNE(random_state=0).fit(X)
umap = CouplingSNE(coupling="umap", random_state=0).fit(X)

figure, axes = plt.subplots(1, 2, figsize=(10, 4.4), layout="constrained")
for ax, name, model in zip(axes, ["t-SNE", "UMAP"], [tsne, umap], strict=True):
    recall = metrics.neighbor_recall(X, model.embedding_)
    plot_layout(model.embedding_, digits, ax=ax, title=f"{name}: recall {recall:.2f}")

# %%
# Where does the plot mislead?
# ----------------------------
# No 2-D plot keeps every distance. :func:`~disen.metrics.false_neighbors` marks the points
# whose neighbors in the plot are distant in the data. The sizes of the clusters and the
# distances between them mean little in either method.

false_fractions = metrics.false_neighbors(X, tsne.embedding_)
plot_layout(tsne.embedding_, false_fractions, title="Fraction of false neighbors")

# %%
# Add new rows
# ------------
# ``transform`` places new rows without moving the fitted ones. Most should land among
# images of their own digit.

new_positions = tsne.transform(X_new)
classifier = KNeighborsClassifier().fit(tsne.embedding_, digits)
accuracy = classifier.score(new_positions, new_digits)
print(f"New images beside their own digit: {accuracy:.1%}")

# %%
# Remove a batch effect
# ---------------------
# We simulate a second scanner, which adds a fixed pattern to half of the images. Each
# digit then splits in two. With ``batch=``, the halves merge again.

rng = np.random.default_rng(0)
scanners = rng.choice(["old scanner", "new scanner"], len(X))
scanned = X + np.outer(scanners == "new scanner", rng.normal(0, 5, X.shape[1]))

split = CouplingSNE(random_state=0).fit_transform(scanned)
merged = CouplingSNE(random_state=0).fit_transform(scanned, batch=scanners)

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4.2), layout="constrained")
plot_layout(split, scanners, ax=left, title="Without batch=")
plot_layout(merged, scanners, ax=right, title="With batch=")
plt.show()

# %%
# Use your own data
# -----------------
# ``X`` may be any numeric array, sparse matrix or DataFrame. Distances use the columns as
# they are, so standardize columns that have different units.
#
# .. code-block:: python
#
#     import pandas as pd
#     from sklearn.preprocessing import scale
#
#     table = pd.read_csv("table.csv", index_col="id")
#     layout = CouplingSNE().fit_transform(scale(table))
#
# The command line also encodes categories, text and missing values:
#
# .. code-block:: console
#
#     $ disen embed table.csv --out map
#
# :doc:`/layouts` covers the perplexity, other metrics, and embedding a graph.
