"""
Classify the papers of a citation graph
=======================================

You have papers with titles, the citations between them, and a topic for a few of the
papers. This tutorial predicts the topic of the others, measures how much the citations
help, and explains one prediction.
"""

# %%
# The data
# --------
# The papers are generated, so that nothing needs a download. A title has a few words of
# its topic among common ones, and four citations in five stay within a topic.

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from disen import IPGDNClassifier, plot
from disen.explain import explain_node

VOCABULARY = {
    "vision": "image pixel camera segmentation depth video texture stereo",
    "language": "text parsing translation corpus grammar speech syntax dialogue",
    "robotics": "robot grasping motion sensor control navigation actuator planning",
    "theory": "bound proof convex complexity regret theorem convergence sample",
}
COMMON_WORDS = "learning model deep fast robust neural method analysis towards large"

rng = np.random.default_rng(0)
ids = np.array([f"paper {index}" for index in range(800)])
topics = pd.Series(rng.choice(list(VOCABULARY), 800, p=[0.35, 0.3, 0.2, 0.15]), ids)
all_words = " ".join([*VOCABULARY.values(), *[COMMON_WORDS] * 5]).split()


def generate_title(topic: str) -> str:
    words = rng.choice(all_words, 6).tolist()
    return " ".join(
        rng.choice(VOCABULARY[topic].split()) if rng.random() < 0.2 else word
        for word in words
    )


def sample_cited_paper(topic: str) -> str:
    return str(rng.choice(ids[topics == topic] if rng.random() < 0.75 else ids))


papers = pd.DataFrame({"title": topics.map(generate_title)})
citing = topics.repeat(rng.integers(1, 5, 800))
citations = pd.DataFrame(
    {"source": citing.index, "target": citing.map(sample_cited_paper).to_numpy()}
)
print(papers.head(3), citations.head(3), sep="\n\n")

# %%
# The index of ``papers`` holds the ids that the citations name. A missing value in ``y``
# means "no label". We keep 100 labels for training, and the rest for testing.

is_labeled = topics.index.isin(topics.sample(100, random_state=0).index)
y, y_test = topics.where(is_labeled), topics.where(~is_labeled)

# %%
# Fit
# ---
# The titles need no preparation: a text column becomes a bag of words. The fit holds out
# some of the labels to select a network, and then predicts every paper.

model = IPGDNClassifier(random_state=0).fit(papers, y, graph=citations)

predictions = papers.assign(
    topic=model.transduction_, confidence=model.label_distributions_.max(axis=1)
)
print(predictions[~is_labeled].head().round(2))

# %%
# Do the citations help?
# ----------------------
# With ``n_layers=0`` the same estimator reads the titles alone.

titles_only = IPGDNClassifier(n_layers=0, random_state=0).fit(papers, y, graph=citations)

accuracy = model.score(papers, y_test, graph=citations)
baseline_accuracy = titles_only.score(papers, y_test, graph=citations)
print(f"Titles and citations: {accuracy:.1%}\nTitles alone: {baseline_accuracy:.1%}")

# %%
# The layout on the left depends on the citations alone, so clusters of one color show that
# the predictions follow the graph. The confusion matrix is over the test papers.

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4.4), layout="constrained")
plot.plot_network(citations, predictions["topic"], ax=left, title="Predicted topics")
plot.ConfusionDisplay.from_estimator(model, y_test, ax=right)

# %%
# Explain a prediction
# --------------------
# :func:`~disen.explain.explain_node` removes each word and each citation in turn, and
# reports how much the prediction changes.

paper = predictions[~is_labeled].index[0]
report = explain_node(model, papers, paper, graph=citations)
print(f"{paper}, {papers.loc[paper, 'title']!r}: {report.label}")
plot.plot_explanation(report)
plt.show()

# %%
# Use your own data
# -----------------
# Replace the generated tables by your files, and leave the topic empty where it is unknown:
#
# .. code-block:: python
#
#     papers = pd.read_csv("papers.csv", index_col="id")  # id, title, topic
#     y = papers.pop("topic")
#     citations = pd.read_csv("citations.csv")  # source, target
#
# The :doc:`command line </command-line>` does all of the above from those files, and writes
# an interactive :doc:`report </report>`:
#
# .. code-block:: console
#
#     $ disen classify papers.csv --edges citations.csv --label topic --out result
#
# For a real citation graph, :func:`~disen.datasets.fetch_planetoid` downloads Cora,
# Citeseer or Pubmed. :doc:`/classifying` covers new nodes and model selection.
