"""The peers of `benchmarks.accuracy`. Each returns its predictions for all nodes."""

import warnings
from functools import partial

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import StandardScaler, normalize
from sklearn.utils.extmath import randomized_svd

from .data import NodeDataset

N_COMPONENTS = 64

type Adjacencies = list[sparse.csr_array]


def get_features(dataset: NodeDataset) -> sparse.csr_array:
    """Return the features, or else the normalized rows of the adjacency matrix."""
    if dataset.X is not None:
        return dataset.X
    return sparse.csr_array(normalize((dataset.graph + dataset.graph.T).sign()))


def standardize_if_dense(X: sparse.csr_array) -> sparse.csr_array:
    if X.nnz < 0.1 * np.prod(X.shape):
        return X
    return sparse.csr_array(StandardScaler().fit_transform(X.toarray()))


def compute_log_degrees(adjacencies: Adjacencies) -> np.ndarray:
    return np.log1p(np.column_stack([np.diff(each.indptr) for each in adjacencies]))


def predict_linear(dataset: NodeDataset, adjacencies: Adjacencies, seed: int) -> np.ndarray:
    """Logistic or ridge regression, with the scaling and the penalty that validate best."""
    features, y, candidates = get_features(dataset), dataset.labels[dataset.train], []
    for X in (standardize_if_dense(features), normalize(features)):
        X = X.toarray() if X.nnz > 0.1 * np.prod(X.shape) else X
        for alpha in np.logspace(-4, 1, 6):
            if dataset.is_regression:
                ridge = Ridge(alpha * 10).fit(X[dataset.train], y)
                candidates.append(ridge.predict(X))
                continue
            model = LogisticRegression(alpha=alpha, max_iter=500)
            if y.ndim == 2:
                model = OneVsRestClassifier(model)
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                model.fit(X[dataset.train], y)
            candidates.append(dataset.pad_missing_classes(model.predict_proba(X)))
    return max(candidates, key=partial(dataset.compute_score, nodes=dataset.val))


def predict_trees(dataset: NodeDataset, adjacencies: Adjacencies, seed: int) -> np.ndarray:
    """LightGBM on the features, their 1-hop and 2-hop means and the degrees."""
    import lightgbm

    X = get_features(dataset)
    if X.shape[1] > N_COMPONENTS:
        X = X @ randomized_svd(X, N_COMPONENTS, random_state=seed)[2].T
    else:
        X = X.toarray()
    blocks = [X, compute_log_degrees(adjacencies)]
    for mean in (normalize(each, "l1") for each in adjacencies):
        blocks += [first_hop := mean @ X, mean @ first_hop]
    table = np.hstack(blocks, dtype=np.float32)

    def predict_target(y: np.ndarray, objective: dict[str, object]) -> np.ndarray:
        training, validation = (
            lightgbm.Dataset(table[nodes], y[nodes])
            for nodes in (dataset.train, dataset.val)
        )
        settings = {"feature_fraction": 0.3, "max_bin": 63, "seed": seed, "verbose": -1}
        booster = lightgbm.train(
            settings | objective | {"min_data_in_leaf": min(20, len(dataset.train) // 10)},
            training,
            300,
            valid_sets=[validation],
            callbacks=[lightgbm.early_stopping(20, verbose=False)],
        )
        return booster.predict(table)

    labels = dataset.labels
    if dataset.is_regression:
        return predict_target(labels, {"objective": "l2"})
    if labels.ndim == 2:
        return np.column_stack(
            [predict_target(y, {"objective": "binary"}) for y in labels.T]
        )
    return predict_target(labels, {"objective": "softmax", "num_class": labels.max() + 1})


def predict_graphsage(
    dataset: NodeDataset, adjacencies: Adjacencies, seed: int
) -> np.ndarray:
    from .graphsage import fit_graphsage

    degrees = StandardScaler().fit_transform(compute_log_degrees(adjacencies))
    X = sparse.hstack([standardize_if_dense(get_features(dataset)), degrees], format="csr")
    labels = dataset.labels
    n_outputs = labels.shape[1] if labels.ndim == 2 else int(np.nanmax(labels)) + 1
    return fit_graphsage(
        X,
        [normalize(each, "l1") for each in adjacencies],
        labels[dataset.train],
        dataset.train,
        1 if dataset.is_regression else n_outputs,
        partial(dataset.compute_score, nodes=dataset.val),
        seed,
    )


def predict_gcn(dataset: NodeDataset, adjacencies: Adjacencies, seed: int) -> np.ndarray:
    from .torch_baselines import fit_gcn

    return fit_gcn(dataset, seed)
