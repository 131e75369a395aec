import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from disen import IPGDNClassifier, plot
from disen.plot import plot_layout

from .helpers import make_sbm_dataset, mask_labels

CLASSES = ["$\\no$", "yes"]
LABELS = [None, None, "yes", "yes", "yes"]
PROBABILITIES = [[0.4, 0.6], [0.9, 0.1], [0.6, 0.4], [0.5001, 0.4999], [0.99, 0.01]]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_legend_does_not_parse_labels_as_mathtext():
    labels = ["$\\invalid$", "_hidden", "plain"]
    ax = plot_layout(np.eye(3), labels)
    ax.figure.canvas.draw()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == labels


def test_float_colors_add_a_colorbar():
    assert len(plot_layout(np.eye(3), [0.1, 0.5, 0.2]).figure.axes) == 2


def test_displays_from_a_fitted_classifier():
    X, classes, graph = make_sbm_dataset(90)
    X = pd.DataFrame(X).rename(index="n{}".format)
    y_true = pd.Series(classes).rename("n{}".format)
    y, y_val = mask_labels(classes, slice(30)), mask_labels(classes, slice(30, 60))
    model = IPGDNClassifier(random_state=0, max_iter=20).fit(X, y, graph=graph, y_val=y_val)
    history = plot.HistoryDisplay.from_estimator(model)
    assert list(history.lines_[1].get_ydata()) == model.history_["val_accuracy"]
    confusion = plot.ConfusionDisplay.from_estimator(model, y_true[::-1]).confusion_matrix
    assert np.trace(confusion) == np.sum(model.transduction_ == classes)
    ax = plt.subplots()[1]
    display = plot.LayoutDisplay.from_estimator(model, ax=ax)
    assert display.ax_ is ax and ax.collections[0].get_offsets().shape == (90, 2)


@pytest.mark.parametrize(
    ("display_class", "expected_ids"),
    [(plot.UncertaintyDisplay, ["$\\a$", "b"]), (plot.DoubtDisplay, ["e", "c"])],
)
def test_displays_rank_nodes(display_class, expected_ids):
    display = display_class.from_predictions(
        LABELS, PROBABILITIES, classes=CLASSES, ids=["$\\a$", "b", "c", "d", "e"], count=2
    )
    display.figure_.canvas.draw()
    assert [text.get_text() for text in display.ax_.get_yticklabels()] == expected_ids


def test_confusion_matrix_counts_only_labeled_nodes():
    display = plot.ConfusionDisplay.from_predictions(LABELS, PROBABILITIES, classes=CLASSES)
    display.figure_.canvas.draw()
    assert display.confusion_matrix.tolist() == [[0, 0], [3, 0]]


@pytest.mark.parametrize(
    ("classes", "message"),
    [(["no", "maybe"], "not in classes: 'yes'"), (["no", "yes", "maybe"], "3 columns")],
)
def test_mismatched_classes_raise(classes, message):
    with pytest.raises(ValueError, match=message):
        plot.ConfusionDisplay.from_predictions(LABELS, PROBABILITIES, classes=classes)
