"""The held-out edges of `disen links`."""

import re

import numpy as np
import pandas as pd

from disen import IPGDNLinkPredictor


def test_held_out_pairs_leave_with_every_row(run, monkeypatch, rng):
    """On a random graph nothing is predictable, unless a held-out edge stays visible."""
    pairs = np.unique(np.sort(rng.integers(300, size=(2000, 2))), axis=0)
    edges = pd.DataFrame(np.vstack([pairs, pairs[:, ::-1]]), columns=["source", "target"])
    edges.assign(relation=np.repeat(["a", "b"], len(pairs))).to_csv(
        "edges.csv", index=False
    )
    fit, edge_counts = IPGDNLinkPredictor.fit, []

    def record_fit(model, X, *, graph):
        edge_counts.append(len(graph.sources))
        return fit(model, X, graph=graph)

    monkeypatch.setattr(IPGDNLinkPredictor, "fit", record_fit)
    printed = run("links --edges edges.csv --max-iter 5 --test-fraction 0.2 --no-report")
    (line,) = re.findall(r"ROC AUC on (\d+) held-out edges(.*)", printed)
    assert edge_counts == [len(edges), len(edges) - 2 * int(line[0])]
    scores = [float(text) for text in re.findall(r"([\d.]+)%", line[1])]
    assert len(scores) == 3 and 35 < min(scores) <= max(scores) < 58


def test_complete_graph_has_no_pair_to_rank(run):
    sources, targets = np.triu_indices(20, 1)
    pd.DataFrame({"source": sources, "target": targets}).to_csv("edges.csv", index=False)
    assert "Too few edges or non-edges" in run("links --edges edges.csv --max-iter 2")
