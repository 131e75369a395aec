"""The plots in docs/images that compare couplings and perplexities.

python -m benchmarks.layout_gallery
"""

import matplotlib.pyplot as plt
import numpy as np

from disen import CouplingSNE
from disen.coupling.model import PRESETS
from disen.metrics import neighbor_recall
from disen.plot import plot_layout

from .data import IMAGE_DIRECTORY, load_points

PERPLEXITIES = (2, 5, 30, 50, 100)


def plot_presets() -> None:
    X, digits = load_points("mnist", 10_000)
    figure, axes = plt.subplots(1, len(PRESETS), figsize=(16, 3.5), layout="constrained")
    for ax, name in zip(axes, PRESETS, strict=True):
        embedding = CouplingSNE(coupling=name, random_state=0).fit_transform(X)
        title = f"{name}, recall {neighbor_recall(X, embedding):.3f}"
        plot_layout(embedding, digits, ax=ax, title=title, legend=False)
    figure.savefig(IMAGE_DIRECTORY / "presets.png", dpi=80)


def make_toy_datasets() -> dict[str, tuple[np.ndarray, np.ndarray]]:
    rng = np.random.default_rng(0)
    cluster_labels, ring_labels = np.repeat(np.arange(3), 50), np.repeat(np.arange(2), 75)
    angles = np.linspace(0, 2 * np.pi, 75, endpoint=False)
    cos, sin, zero = np.cos(angles), np.sin(angles), np.zeros(75)
    rings = np.vstack(
        [np.column_stack([cos, sin, zero]), np.column_stack([1 + cos, 0.3 * sin, sin])]
    )
    t = np.linspace(0, 2 * np.pi, 150, endpoint=False)
    knot = np.column_stack(
        [np.sin(t) + 2 * np.sin(2 * t), np.cos(t) - 2 * np.cos(2 * t), np.sin(3 * t)]
    )
    centers = np.array([[0, 0], [10, 0], [50, 0]])
    return {
        "unequal gaps": (
            centers[cluster_labels] + rng.normal(size=(150, 2)),
            cluster_labels,
        ),
        "noise in 100 dimensions": (rng.normal(size=(150, 100)), np.zeros(150, dtype=int)),
        "linked rings": (rings, ring_labels),
        "a knot": (knot, t),
    }


def plot_perplexity_sweeps() -> None:
    figure, rows = plt.subplots(4, 6, figsize=(14, 9), layout="constrained")
    for axes, (name, (X, colors)) in zip(rows, make_toy_datasets().items(), strict=True):
        plot_layout(X, colors, ax=axes[0], title=name, legend=False)
        for ax, perplexity in zip(axes[1:], PERPLEXITIES, strict=True):
            embedding = CouplingSNE(perplexity=perplexity, random_state=0).fit_transform(X)
            plot_layout(
                embedding, colors, ax=ax, title=f"perplexity {perplexity}", legend=False
            )
    figure.savefig(IMAGE_DIRECTORY / "perplexities.png", dpi=70)


if __name__ == "__main__":
    plot_presets()
    plot_perplexity_sweeps()
