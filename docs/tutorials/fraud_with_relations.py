"""
Detect fraud in a graph with relations
======================================

Accounts are connected in several ways, and only some of those matter for fraud. This
tutorial trains on a rare class, shows what the relations add, and ranks the accounts to
review next.
"""

# %%
# The data
# --------
# The accounts are generated. One in twelve belongs to a fraud ring. Fraudulent accounts
# are somewhat newer than others, tend to share devices within their ring, and pay ordinary
# accounts as anyone does. The table has skewed numbers, a category and missing values.

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score

from disen import IPGDNClassifier, plot
from disen.explain import compute_importances

N_ACCOUNTS, N_FRAUDULENT, RING_SIZE = 1200, 100, 10

rng = np.random.default_rng(0)
ids = np.array([f"account {number}" for number in rng.permutation(N_ACCOUNTS)])
is_fraud = np.arange(N_ACCOUNTS) < N_FRAUDULENT
accounts = pd.DataFrame(
    {
        "age_days": rng.lognormal(5.5 - 0.8 * is_fraud, 1.0).round(),
        "mean_payment": rng.lognormal(3.5 + 0.4 * is_fraud, 1.0).round(2),
        "plan": rng.choice(["free", "plus", "business"], N_ACCOUNTS),
    },
    index=ids,
)
accounts.loc[rng.random(N_ACCOUNTS) < 0.1, "mean_payment"] = np.nan

in_ring = rng.integers(N_FRAUDULENT, size=120)
ring_peers = in_ring // RING_SIZE * RING_SIZE + rng.integers(RING_SIZE, size=120)
households = rng.integers(N_ACCOUNTS, size=(900, 2))
pairs = {
    "shares_device": np.vstack([np.column_stack([in_ring, ring_peers]), households]),
    "pays": rng.integers(N_ACCOUNTS, size=(3000, 2)),
    "invited": rng.integers(N_ACCOUNTS, size=(600, 2)),
}
edges = pd.concat(
    pd.DataFrame(ids[endpoints], columns=["source", "target"]).assign(relation=relation)
    for relation, endpoints in pairs.items()
)
print(accounts.head(3), edges.sample(3, random_state=0), sep="\n\n")

# %%
# Half of the accounts have been reviewed. The others are the test set.

labels = pd.Series(np.where(is_fraud, "fraud", "legitimate"), ids)
is_reviewed = rng.random(N_ACCOUNTS) < 0.5
y, y_test = labels.where(is_reviewed), labels.where(~is_reviewed)

# %%
# Fit with and without the relations
# ----------------------------------
# A column called ``relation`` gives each relation its own messages. Without that column,
# the shared devices are lost among the payments. ``max_iter`` only keeps this page quick.

model = IPGDNClassifier(max_iter=60, random_state=0).fit(accounts, y, graph=edges)
merged = IPGDNClassifier(max_iter=60, random_state=0)
merged.fit(accounts, y, graph=edges[["source", "target"]])
print(model.relations_, model.classes_)

# %%
# Accuracy says little about a rare class, since always answering "legitimate" scores over
# 90%. Average precision measures how well the fraudulent accounts are ranked first.

risk = pd.Series(model.label_distributions_[:, 0], ids, name="fraud probability")
precision = average_precision_score(is_fraud[~is_reviewed], risk[~is_reviewed])
baseline_precision = average_precision_score(
    is_fraud[~is_reviewed], merged.label_distributions_[~is_reviewed, 0]
)
print(f"With relations: {precision:.2f}\nWithout: {baseline_precision:.2f}")

# %%
# What does the model use?
# ------------------------
# :func:`~disen.explain.compute_importances` ablates each feature and each relation for a
# sample of the accounts.

importances = compute_importances(model, accounts, graph=edges, n_samples=200)

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
plot.PrecisionRecallDisplay.from_estimator(model, y_test, label="fraud", ax=left)
plot.plot_importances(importances, ax=right)
plt.show()

# %%
# The review queue
# ----------------
# The probabilities are calibrated, so their sum estimates how many cases a queue holds.

queue = risk[~is_reviewed].nlargest(30)
n_found = (labels[queue.index] == "fraud").sum()
print(queue.head().round(2))
print(f"Of the top 30, {queue.sum():.0f} are expected to be fraud, and {n_found} are.")

# %%
# Use your own data
# -----------------
# .. code-block:: python
#
#     accounts = pd.read_csv("accounts.csv", index_col="id")  # id, status, any features
#     y = accounts.pop("status")
#     edges = pd.read_csv("edges.csv")  # source, target, relation
#
# .. code-block:: console
#
#     $ disen classify accounts.csv --edges edges.csv --label status --out risk
#
# If it matters who paid whom, pass ``directed=True`` or ``--directed``. See
# :doc:`/graphs` for directions and relations, and :doc:`/explanations` for the reasons
# behind one account's score.
