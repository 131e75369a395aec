"""Hyperparameter search with Optuna, scored on validation labels only."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from numbers import Integral
from operator import attrgetter
from types import ModuleType
from typing import TYPE_CHECKING, Any

import joblib
import numpy as np
from sklearn.base import clone

from .._utils.errors import InputError, InputTypeError
from .._utils.files import PathLike
from .._utils.optional import import_optional
from .._utils.progress import create_progress_bar
from .._utils.validation import check_integer
from ..cluster.classification import RemoteFitter
from ..ipgdn.base import BaseIPGDN
from .search_spaces import (
    Params,
    clip_to_ranges,
    paper_space,
    suggest_for_network,
    wide_space,
)

if TYPE_CHECKING:
    from distributed import Client
    from optuna import Study, Trial

type SearchSpace = Callable[[Trial], Params]

MAX_STARTUP_TRIALS = 15
# A study identifies its search space by this many random draws from it.
N_SPACE_PROBES = 8


def tune[E: BaseIPGDN[Any, Any]](
    estimator: E,
    X: Any,
    y: Any,
    *,
    graph: Any = None,
    y_val: Any,
    n_trials: int = 100,
    n_seeds: int = 3,
    space: SearchSpace | None = None,
    path: PathLike | None = None,
    client: Client | None = None,
    random_state: int = 0,
    verbose: int = 1,
) -> tuple[E, Study]:
    """Search for the parameters that validate best, with Optuna.

    The best trial is fitted again beside `estimator`, with equal seeds. If it validates
    worse on average, or with the estimator's own integer `random_state`, the result has
    the parameters of `estimator`. It needs the `tune` extra.

    Parameters
    ----------
    estimator : IPGDNClassifier or IPGDNRegressor
        The model to tune. It is not modified.
    X : array, sparse matrix, DataFrame or None
        A row per node, as in `fit`.
    y : array of shape (n_nodes,)
        The training targets, as in `fit`.
    graph : sparse matrix, array or DataFrame of edges, graph object or dict, optional
        As in `fit`.
    y_val : array of shape (n_nodes,)
        The validation targets. A trial's value is its mean `validation_score_` on them.
    n_trials : int, default=100
        The total number of trials, at least 1, including those already stored at `path`.
    n_seeds : int, default=3
        The number of fits per trial, at least 1. A trial outside the top quartile is
        pruned. Raise it if the score varies more between seeds than between trials.
    space : callable, optional
        Takes an Optuna trial and returns the estimator's parameters. By default
        `paper_space` for the presets, and otherwise `wide_space` for the network that
        `estimator` selects. Every trial keeps the ensemble that `estimator` selects.
    path : str or path, optional
        An Optuna journal file. Repeating the call resumes the study from it.
    client : distributed.Client, optional
        Run trials in parallel on its workers. The result is then not reproducible.
    random_state : int, default=0
        The seed of the sampler, and the first seed of the fits.
    verbose : int, default=1
        If positive, show a progress bar.

    Returns
    -------
    estimator : IPGDNClassifier or IPGDNRegressor
        An unfitted clone with the best parameters.
    study : optuna.Study
        Every trial.

    References
    ----------
    Akiba, Sano, Yanase, Ohta and Koyama, "Optuna: A Next-generation Hyperparameter
    Optimization Framework", KDD 2019.

    Examples
    --------
    >>> import networkx as nx
    >>> from disen import IPGDNClassifier
    >>> from disen.model_selection import tune
    >>> club = nx.karate_club_graph()
    >>> sides = nx.get_node_attributes(club, "club")
    >>> y = [sides[node] if node % 2 else None for node in club]
    >>> y_val = [None if node % 2 else sides[node] for node in club]
    >>> model = IPGDNClassifier(max_iter=10, ensemble=(), random_state=0)
    >>> best, study = tune(
    ...     model, None, y, graph=club, y_val=y_val, n_trials=2, n_seeds=1, verbose=0
    ... )
    >>> len(study.trials)
    2
    """
    check_integer("n_trials", n_trials, 1)
    check_integer("n_seeds", n_seeds, 1)
    check_integer("random_state", random_state, 0)
    if not isinstance(estimator, BaseIPGDN):
        raise InputTypeError(
            "estimator must be an IPGDNClassifier or an IPGDNRegressor; got a "
            f"{type(estimator).__name__}. Tune a pipeline with GridSearchCV over OnGraph."
        )
    if y_val is None:
        raise InputError("y_val must not be None: tune scores its trials on it.")
    optuna = import_optional("optuna", "tune")
    is_wide = space in (None, wide_space) and estimator.network not in ("paper", "gcn")

    data = {"X": X, "y": y, "graph": graph, "y_val": y_val}
    fitter = None if client is None else RemoteFitter(client, **data)

    def fit_for_attribute(params: Params, seed: int, attribute: str) -> Any:
        model = clone(estimator).set_params(**params, random_state=seed, checkpoint=None)
        if fitter is None:
            return getattr(model.fit(**data), attribute)
        return fitter.submit(model, attrgetter(attribute)).result()

    def is_worse_than_estimator(params: Params) -> bool:
        seeds = list(range(random_state, random_state + n_seeds))
        own_seed: Any = estimator.random_state  # that of the user's next fit
        if has_seed := isinstance(own_seed, Integral):
            seeds = list(dict.fromkeys([int(own_seed), *seeds]))
        gains = [
            fit_for_attribute(params, seed, "validation_score_")
            - fit_for_attribute({}, seed, "validation_score_")
            for seed in seeds
        ]
        # A NaN gain counts as worse.
        return not (sum(gains) >= 0 and (gains[0] >= 0 or not has_seed))

    def evaluate_trial(trial: Trial) -> float:
        params = inherited_params | suggest_params(trial)
        scores: list[float] = []
        trial.set_user_attr("settings", params)
        for step in range(n_seeds):
            # Each trial has its own seeds, so that the search cannot overfit to them.
            seed = random_state + trial.number * n_seeds + step
            scores.append(fit_for_attribute(params, seed, "validation_score_"))
            trial.report(float(np.mean(scores)), step)
            if step < n_seeds - 1 and trial.should_prune():
                raise optuna.TrialPruned
        return float(np.mean(scores))

    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        # These parameters do not affect the results.
        hashed_params = estimator.get_params() | {
            "n_jobs": None,
            "verbose": 0,
            "callback": None,
        }
        described_space = None if space is None else _probe_space(optuna, space)
        job = hashed_params, X, y, _describe_graph(graph), y_val, n_seeds, described_space
        study = _open_study(optuna, path, joblib.hash(job))
        if "defaults" not in study.user_attrs:
            study.set_user_attr("defaults", fit_for_attribute({}, random_state, "chosen_"))
        defaults = study.user_attrs["defaults"]
        inherited_params = {"ensemble": tuple(defaults["ensemble"])}
        suggest_params = space or paper_space
        if is_wide:
            suggest_params = partial(suggest_for_network, defaults=defaults)
            if not study.trials:
                study.enqueue_trial(clip_to_ranges(defaults))
        states = optuna.trial.TrialState
        n_finished = len(study.get_trials(states=(states.COMPLETE, states.PRUNED)))
        study.sampler = optuna.samplers.TPESampler(
            seed=random_state + n_finished,
            n_startup_trials=min(MAX_STARTUP_TRIALS, n_trials // 4 + 1),
        )
        with create_progress_bar(verbose, n_trials, "trials") as bar:
            bar.update(min(n_finished, n_trials))
            study.optimize(
                evaluate_trial,
                max(n_trials - n_finished, 0),
                n_jobs=1 if fitter is None else fitter.n_slots,
                callbacks=[lambda *_: bar.update()],
            )
    finally:
        optuna.logging.set_verbosity(verbosity)
    best_params = study.best_trial.user_attrs["settings"]
    if is_worse_than_estimator(best_params):
        best_params = {}
    return clone(estimator).set_params(**best_params), study


def _describe_graph(graph: Any) -> object:
    """Replace NetworkX graphs by their content: their cached views change their hash."""
    if isinstance(graph, dict):
        return {name: _describe_graph(part) for name, part in graph.items()}
    if hasattr(graph, "is_multigraph"):
        return graph.is_directed(), list(graph), list(graph.edges(data=True))
    return graph


def _probe_space(optuna: ModuleType, space: SearchSpace) -> list[str]:
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed=0))
    trials = [study.ask() for _ in range(N_SPACE_PROBES)]
    return [repr((space(trial), trial.distributions)) for trial in trials]


def _open_study(optuna: ModuleType, path: PathLike | None, fingerprint: str) -> Study:
    storage = None
    if path is not None:
        journal = optuna.storages.journal
        storage = journal.JournalStorage(journal.JournalFileBackend(os.fspath(path)))
    study: Study = optuna.create_study(
        storage=storage,
        study_name="disen",
        direction="maximize",
        pruner=optuna.pruners.PercentilePruner(25),
        load_if_exists=True,
    )
    if study.user_attrs.get("job", fingerprint) != fingerprint:
        raise InputError(
            f"{path} contains trials for different data, parameters or `space=`. Use a "
            "new `path=`."
        )
    study.set_user_attr("job", fingerprint)
    return study
