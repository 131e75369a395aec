from dataclasses import asdict
from itertools import product

import networkx as nx
import numpy as np
import optuna
import pytest
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from disen import IPGDNClassifier, IPGDNRegressor
from disen.graph import Graph
from disen.ipgdn.candidates import CANDIDATES, RESIDUAL_ONLY_PARAMS, get_candidate_configs
from disen.model_selection import tune
from disen.model_selection.search_spaces import INHERITED_PARAMS, suggest_for_network
from disen.nn.config import ModelConfig
from disen.nn.data import GraphData
from disen.nn.features import Features

from ..helpers import make_sbm_dataset, mask_labels

X, CLASSES, GRAPH = make_sbm_dataset(signal=0.3)
DATA = {"graph": GRAPH, "y_val": mask_labels(CLASSES, slice(30, 130))}
Y = mask_labels(CLASSES, slice(30))


def test_tune_prunes_resumes_and_returns_best_params(tmp_path, capsys):
    model, path = (
        IPGDNClassifier.paper(max_iter=15, n_routing_iter=1, learning_rate=1e-5),
        tmp_path / "trials.log",
    )
    _, first_study = tune(model, X, Y, **DATA, n_trials=6, path=path, verbose=0)
    values = [trial.value for trial in first_study.trials]
    best, study = tune(model, X, Y, **DATA, n_trials=16, path=path)
    assert "16/16" in capsys.readouterr().err
    assert len(study.trials) == 16 and [trial.value for trial in study.trials[:6]] == values
    assert any(trial.state.name == "PRUNED" for trial in study.trials)
    assert (
        best.learning_rate == study.best_params["learning_rate"] and best.network == "paper"
    )
    with pytest.raises(ValueError, match="trials for different data"):
        tune(model, X + 1, Y, **DATA, path=path)


@pytest.mark.parametrize("network", ["auto", "residual", "blocks"])
def test_first_trial_has_every_parameter_that_a_default_fit_selects(network):
    model = IPGDNClassifier(network=network, max_iter=1)
    selected_params = clone(model).set_params(random_state=0).fit(X, Y, **DATA).chosen_
    _, study = tune(model, X, Y, **DATA, n_trials=1, n_seeds=1, verbose=0)
    settings = study.trials[0].user_attrs["settings"]
    assert settings == {name: selected_params[name] for name in settings}
    auto_params = {name for name in selected_params if getattr(model, name) == "auto"}
    is_blocks = selected_params["network"] == "blocks"
    unused_params = RESIDUAL_ONLY_PARAMS if is_blocks else {"label_rate"}
    assert auto_params - settings.keys() == unused_params


@pytest.mark.parametrize("seed", [1, 2])
def test_tuned_model_validates_at_least_as_well_as_the_defaults(seed):
    model = IPGDNClassifier(max_iter=3, ensemble=(), random_state=seed)
    best, _ = tune(model, X, Y, **DATA, n_trials=4, n_seeds=1, verbose=0)
    assert (
        best.fit(X, Y, **DATA).validation_score_
        >= model.fit(X, Y, **DATA).validation_score_
    )


@pytest.mark.parametrize(
    ("random_state", "gains", "is_accepted"),
    [
        (None, {0: 0.2, 1: -0.1}, True),
        (None, {0: 0.1, 1: -0.2}, False),
        (7, {0: 0.1, 1: 0.1, 7: 0.1}, True),
        (7, {0: -0.1, 1: -0.1, 7: 0.1}, False),
        (7, {0: 0.1, 1: 0.1, 7: -0.01}, False),
        (np.int64(7), {0: 0.1, 1: 0.1, 7: -0.01}, False),
        (7, {0: 0.1, 1: 0.1, 7: np.nan}, False),
    ],
)
def test_best_trial_must_gain_on_average_and_with_the_estimators_seed(
    random_state, gains, is_accepted, monkeypatch
):
    def fit_with_scripted_score(self, **_):
        self.chosen_ = {"ensemble": ()}
        self.validation_score_ = gains[self.random_state] if self.n_layers == 5 else 0.0
        return self

    monkeypatch.setattr(IPGDNClassifier, "fit", fit_with_scripted_score)
    model = IPGDNClassifier(random_state=random_state)
    best, _ = tune(
        model,
        X,
        Y,
        **DATA,
        n_trials=1,
        n_seeds=2,
        space=lambda _: {"n_layers": 5},
        verbose=0,
    )
    assert best.n_layers == (5 if is_accepted else "auto")


def test_tune_keeps_the_defaults_if_its_best_trial_is_worse():
    def suggest_no_layers(trial):
        return {"n_layers": trial.suggest_int("n_layers", 0, 0), "ensemble": ()}

    model = IPGDNClassifier(random_state=7, max_iter=10, ensemble=())
    best, _ = tune(
        model, X, Y, **DATA, n_trials=1, n_seeds=1, space=suggest_no_layers, verbose=0
    )
    assert best.get_params() == model.get_params()


def assert_searchable(config):
    """Assert that the distributions of a trial contain the values of `config`."""
    params = asdict(config)
    trial = optuna.trial.FixedTrial(params)  # it warns of a value out of range
    suggested_params = suggest_for_network(trial, params)
    assert suggested_params == {name: params[name] for name in suggested_params}
    assert trial.distributions.keys() == suggested_params.keys() - INHERITED_PARAMS


@pytest.mark.parametrize("change", [{"n_layers": 15}, {"learning_rate": 0.5}])
def test_range_assertion_fails_outside_the_ranges(change):
    with pytest.raises(UserWarning, match="out of the range"):
        assert_searchable(ModelConfig(hsic_weight=0.01, **change))


@pytest.mark.parametrize("n_labels", [125, 1_000_000])
@pytest.mark.parametrize("name", CANDIDATES)
def test_wide_ranges_contain_every_row_of_the_candidate_table(name, n_labels):
    params = CANDIDATES[name]
    assert_searchable(
        ModelConfig(**params | {"weight_decay": params["weight_decay"] / n_labels})
    )


@pytest.mark.parametrize("network", [None, "residual", "blocks"])
@pytest.mark.parametrize("n_labels", [2, 10, 300, 5000, 1_000_000])
def test_wide_ranges_contain_every_generated_candidate(n_labels, network):
    fixed_params = {"network": network} if network else {}
    graphs = GRAPH * 0, GRAPH, GRAPH @ GRAPH  # edgeless, sparse, and dense with weights
    for graph, n_outputs, is_multilabel in product(graphs, [1, 3, 1000], [False, True]):
        graph.eliminate_zeros()
        data = GraphData(Features(X, 1), Graph(graph), np.arange(len(X)))
        configs = get_candidate_configs(
            fixed_params, data, n_labels, n_outputs, is_multilabel
        )
        assert configs
        for config in configs:
            assert_searchable(config)


def test_fixed_parameters_outside_the_ranges_are_clipped_for_the_first_trial():
    model = IPGDNClassifier(network="residual", n_layers=20, learning_rate=0.5, max_iter=2)
    _, study = tune(model, X, Y, **DATA, n_trials=1, n_seeds=1, verbose=0)
    assert (study.best_params["n_layers"], study.best_params["learning_rate"]) == (14, 0.1)


def test_tune_rejects_a_pipeline():
    with pytest.raises(TypeError, match="GridSearchCV over OnGraph"):
        tune(make_pipeline(IPGDNClassifier()), X, Y, **DATA)


def test_tune_resumes_on_a_networkx_graph_but_not_with_another_space(tmp_path):
    graph, path = nx.from_scipy_sparse_array(GRAPH), tmp_path / "trials.log"

    def run_study(n_trials, max_layers):
        return tune(
            IPGDNClassifier(max_iter=2, ensemble=()),
            None,
            Y,
            **DATA | {"graph": graph},
            n_trials=n_trials,
            n_seeds=1,
            space=lambda trial: {"n_layers": trial.suggest_int("n_layers", 1, max_layers)},
            path=path,
            verbose=0,
        )[1]

    assert [len(run_study(n_trials, 2).trials) for n_trials in (1, 2)] == [1, 2]
    with pytest.raises(ValueError, match="space="):
        run_study(3, 4)


def test_tune_takes_a_regressor():
    y, y_val = (np.where(v >= 0, X[:, 0], np.nan) for v in (Y, DATA["y_val"]))
    best, study = tune(
        IPGDNRegressor(max_iter=5),
        X,
        y,
        graph=GRAPH,
        y_val=y_val,
        n_trials=2,
        n_seeds=1,
        verbose=0,
    )
    assert isinstance(best, IPGDNRegressor) and study.best_value > 0.9
