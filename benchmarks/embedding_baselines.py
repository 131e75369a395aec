"""One interface to each library's embedding, with its defaults unless named.

A library is imported only when its method is called.
"""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

if TYPE_CHECKING:
    from .data import Features

# Takes X, a seed, a thread count and, optionally, `n_components`.
type Method = Callable[..., np.ndarray]


def make_disen_method(coupling: str) -> Method:
    def compute_embedding(
        X: Features, seed: int, n_jobs: int, **options: object
    ) -> np.ndarray:
        from disen import CouplingSNE

        model = CouplingSNE(coupling=coupling, random_state=seed, n_jobs=n_jobs, **options)
        return model.fit_transform(X)

    return compute_embedding


def make_sklearn_method(module: str) -> Method:
    def compute_embedding(
        X: Features, seed: int, n_jobs: int, **options: object
    ) -> np.ndarray:
        init = "random" if sparse.issparse(X) else "pca"  # its PCA requires dense input
        model = import_module(module).TSNE(
            random_state=seed, n_jobs=n_jobs, init=init, **options
        )
        return model.fit_transform(X)

    return compute_embedding


def run_h2pack(X: Features, seed: int, n_jobs: int, **options: object) -> np.ndarray:
    from tsne_h2pack import TSNE

    return TSNE(random_state=seed, n_jobs=n_jobs, **options).fit_transform(X)


def run_open_tsne(X: Features, seed: int, n_jobs: int, **options: object) -> np.ndarray:
    from openTSNE import TSNE

    return np.asarray(TSNE(random_state=seed, n_jobs=n_jobs, **options).fit(X))


def run_umap_learn(X: Features, seed: int, n_jobs: int, **options: object) -> np.ndarray:
    from umap import UMAP

    # A seed would limit umap-learn to one thread.
    model = UMAP(random_state=seed if n_jobs == 1 else None, n_jobs=n_jobs, **options)
    return model.fit_transform(X)


def make_manifolds_method(estimator: str, **fixed_options: object) -> Method:
    def compute_embedding(
        X: Features, seed: int, n_jobs: int, **options: object
    ) -> np.ndarray:
        module = import_module("manifolds_rs")
        module.set_num_threads(n_jobs)
        model = getattr(module, estimator)(seed=seed, **fixed_options, **options)
        return model.fit_transform(X)

    return compute_embedding


METHODS: dict[str, Method] = {
    "disen tsne": make_disen_method("tsne"),
    "disen umap": make_disen_method("umap"),
    "scikit-learn": make_sklearn_method("sklearn.manifold"),
    "scikit-learn-intelex": make_sklearn_method("sklearnex.manifold"),
    "tsne-h2pack": run_h2pack,
    "openTSNE": run_open_tsne,
    "umap-learn": run_umap_learn,
    "umap-learn, next pipeline": partial(run_umap_learn, compatibility_layout=False),
    "disen sne": make_disen_method("sne"),
    "manifolds-rs UMAP": make_manifolds_method("UMAP"),
    "manifolds-rs UMAP, IVF": make_manifolds_method("UMAP", ann="ivf"),
    "manifolds-rs t-SNE, qd": make_manifolds_method("TSNE", approx="qd"),
    "manifolds-rs t-SNE, FFT": make_manifolds_method("TSNE", approx="fft_3k", ann="ivf"),
}
