"""The specification of a method: a data prior, a layout prior and a similarity kernel."""

from dataclasses import dataclass
from functools import cache
from typing import Literal, Self, TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._utils.errors import InputError
from .._utils.state import State, StateReader
from .._utils.validation import check_choice, check_number, is_auto

type Prior = Literal["bernoulli", "fixed_degree", "fixed_edges"]
type Symmetrization = Literal["mean", "union", "max", "none"]

PRIORS = ("bernoulli", "fixed_degree", "fixed_edges")


class Kernel(TypedDict):
    """K = exp(-a s) if `gaussian`, else (offset + a s^b)^-power, at squared distance s."""

    gaussian: bool
    a: float
    b: float
    offset: float
    power: float
    odds: float  # the prior edge odds pi of a Bernoulli layout prior, else 0


def compute_log_similarity(
    kernel: Kernel, squared_distances: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return log K in double precision."""
    if kernel["gaussian"]:
        return -kernel["a"] * squared_distances
    base = kernel["offset"] + kernel["a"] * squared_distances ** kernel["b"]
    log_similarity: NDArray[np.float64] = -kernel["power"] * np.log(base.clip(1e-300))
    return log_similarity


def compute_kernel_curvature(kernel: Kernel) -> float:
    """Return -d log K / ds at a small squared distance s.

    It is evaluated at s = 0, or at s = 0.25 if the derivative is singular or zero at 0.
    """
    if kernel["gaussian"]:
        return kernel["a"]
    a, b = kernel["a"], kernel["b"]
    s = 0.0 if b == 1 and kernel["offset"] else 0.25
    return float(kernel["power"] * a * b * s ** (b - 1) / (kernel["offset"] + a * s**b))


def restore_kernel(state: State) -> Kernel:
    """Validate the kernel parameters of a model file."""
    with StateReader("Kernel", state) as reader:
        kernel = Kernel(
            gaussian=reader.read_flag("gaussian"),
            a=reader.read_number("a", 0),
            b=reader.read_number("b", 0, 2),
            offset=reader.read_number("offset"),
            power=reader.read_number("power", 0),
            odds=reader.read_number("odds", 0),
        )
        reader.check("offset", kernel["offset"] in (0, 1), "be 0 or 1")
        reader.check(
            "odds", kernel["offset"] == 1 or kernel["odds"] > 0, "be positive at offset 0"
        )
        reader.check(
            "a",
            kernel["a"] > 0 and compute_kernel_curvature(kernel) > 0,
            "give, with b and power, a positive curvature",
        )
        return kernel


@dataclass(frozen=True)
class Coupling:
    """Two priors on the latent graph, and the embedding's kernel. The default is t-SNE.

    Parameters
    ----------
    data_prior : {"fixed_degree", "bernoulli", "fixed_edges"}, default="fixed_degree"
        Determines the affinities: one bandwidth per row, calibrated to the perplexity;
        UMAP's edge probabilities; or one bandwidth for all rows.
    layout_prior : {"fixed_edges", "fixed_degree", "bernoulli"}, default="fixed_edges"
        Determines the repulsion: normalized over all pairs, per row, or unnormalized.
    kernel : {"student", "gaussian", "umap", "umap_unbounded"}, default="student"
        At distance d: (1 + d^2 / dof)^(-(dof + 1) / 2), exp(-d^2), 1 / (1 + a d^2b), or
        1 / (a d^2b). The last requires a Bernoulli layout prior, and gives the loss of
        the UMAP paper. Its `odds` only rescale the embedding, so they default to 1.
    dof : float or "auto", default="auto"
        The degrees of freedom of the Student kernel. Lower values give heavier tails and
        finer clusters. "auto" is max(n_components - 1, 1), as in scikit-learn.
    min_dist : float, default=0.1
        The distance, in [0, 1], up to which the UMAP kernels are nearly constant.
    strength : float, default=15.0
        The repulsion strength of a Bernoulli layout prior, whose odds are
        strength * mean degree / n. Near 10 the clusters are compact, as in UMAP; near
        n / 50 they expand, as in t-SNE.
    odds : float, optional
        The prior edge odds. Overrides `strength`.
    degrees : array of shape (n,), optional
        Each row's degree under a fixed-degree data prior. The default is 1.
    symmetrise : {"auto", "mean", "union", "max", "none"}, default="auto"
        How the two directed affinities p and q of a pair are combined: (p + q) / 2,
        p + q - pq, or max(p, q). "auto" is "union" for a Bernoulli data prior, else
        "mean". "none" keeps the graph directed, so that a fixed-degree layout prior uses
        the data's degrees.

    References
    ----------
    .. [1] Van Assel, Espinasse, Chiquet and Picard (2022). A probabilistic graph coupling
       view of dimension reduction. NeurIPS.

    Examples
    --------
    >>> from disen import Coupling, CouplingSNE
    >>> coupling = Coupling("bernoulli", "bernoulli", "umap", min_dist=0.3)
    >>> CouplingSNE(coupling=coupling).coupling.min_dist
    0.3
    """

    data_prior: Prior = "fixed_degree"
    layout_prior: Prior = "fixed_edges"
    kernel: Literal["student", "gaussian", "umap", "umap_unbounded"] = "student"
    dof: float | Literal["auto"] = "auto"
    min_dist: float = 0.1
    strength: float = 15.0
    odds: float | None = None
    degrees: ArrayLike | None = None
    symmetrise: Literal["auto", "mean", "union", "max", "none"] = "auto"

    def __post_init__(self) -> None:
        check_choice("data_prior", self.data_prior, PRIORS)
        check_choice("layout_prior", self.layout_prior, PRIORS)
        check_choice(
            "kernel", self.kernel, ("student", "gaussian", "umap", "umap_unbounded")
        )
        check_choice(
            "symmetrise", self.symmetrise, ("auto", "mean", "union", "max", "none")
        )
        if not is_auto(self.dof):
            check_number("dof", self.dof, 0.01, 10_000)
        check_number("min_dist", self.min_dist, 0, 1)
        # At 1 or less the embedding has fewer expected edges than the data, and collapses.
        check_number("strength", self.strength, 1, 1e9, exclusive_low=True)
        if self.odds is not None:
            check_number("odds", self.odds, 0, 1e9, exclusive_low=True)
        if self.kernel == "umap_unbounded" and self.layout_prior != "bernoulli":
            raise InputError(
                '`kernel="umap_unbounded"` requires `layout_prior="bernoulli"`.'
            )
        if self.degrees is not None and self.data_prior != "fixed_degree":
            raise InputError('`degrees=` requires `data_prior="fixed_degree"`.')

    def build_embedding_kernel(
        self, n_dims: int, n_points: int, mean_degree: float
    ) -> Kernel:
        """Return the kernel parameters for an embedding of shape (n_points, n_dims)."""
        kernel = Kernel(
            gaussian=self.kernel == "gaussian", a=1, b=1, offset=1, power=1, odds=0
        )
        if self.kernel == "student":
            dof = max(n_dims - 1, 1) if self.dof == "auto" else self.dof
            kernel["a"], kernel["power"] = 1 / dof, (dof + 1) / 2
        elif self.kernel != "gaussian":
            kernel["a"], kernel["b"] = fit_umap_curve(self.min_dist)
            kernel["offset"] = float(self.kernel == "umap")
        if self.layout_prior == "bernoulli":
            default_odds = (
                self.strength * mean_degree / n_points if kernel["offset"] else 1.0
            )
            kernel["odds"] = self.odds or default_odds
        return kernel

    def state_dict(self) -> State:
        """Return the parameters, for a model file."""
        return {
            "data_prior": self.data_prior,
            "layout_prior": self.layout_prior,
            "kernel": self.kernel,
            "dof": self.dof,
            "min_dist": self.min_dist,
            "strength": self.strength,
            "odds": self.odds,
            "degrees": self.degrees,
            "symmetrise": self.symmetrise,
        }

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        """Restore a coupling. The constructor validates the values."""
        with StateReader("Coupling", state) as reader:
            return cls(
                data_prior=reader.read_any("data_prior"),
                layout_prior=reader.read_any("layout_prior"),
                kernel=reader.read_any("kernel"),
                dof=reader.read_any("dof"),
                min_dist=reader.read_any("min_dist"),
                strength=reader.read_any("strength"),
                odds=reader.read_any("odds"),
                degrees=reader.read_any("degrees"),
                symmetrise=reader.read_any("symmetrise"),
            )


@cache
def fit_umap_curve(min_dist: float) -> tuple[float, float]:
    """Return the least-squares a and b of 1 / (1 + a d^2b) ~ exp(-max(d - min_dist, 0))."""
    from scipy.optimize import curve_fit

    distances = np.linspace(0, 3, 300)
    target = np.exp(-np.maximum(distances - min_dist, 0))
    a, b = curve_fit(lambda d, a, b: 1 / (1 + a * d ** (2 * b)), distances, target)[0]
    return float(a), float(b)


PRESETS = {
    "tsne": Coupling(),
    "sne": Coupling(layout_prior="fixed_degree", kernel="gaussian"),
    "largevis": Coupling(layout_prior="bernoulli", strength=35),
    "umap": Coupling("bernoulli", "bernoulli", "umap"),
    "markov": Coupling(data_prior="fixed_edges"),
}


def resolve_coupling(coupling: str | Coupling) -> Coupling:
    """Return `coupling` itself, or the preset that it names."""
    if isinstance(coupling, Coupling):
        return coupling
    check_choice("coupling, unless it is a Coupling,", coupling, PRESETS)
    return PRESETS[coupling]
