"""The flags that set an estimator's parameter of the same name."""

from argparse import SUPPRESS, ArgumentParser, BooleanOptionalAction
from collections.abc import Mapping
from typing import NamedTuple

from ..options import ParameterValue
from .specs import FLOAT_SPEC, INTEGER_SPEC, ArgumentSpec

# Marks the parsed values that belong in `FitOptions.estimator_params`.
PARAMETER_PREFIX = "estimator."


class Parameter(NamedTuple):
    """`default` is for the help only. A test compares it with the estimator's."""

    description: str
    default: ParameterValue
    spec: ArgumentSpec = INTEGER_SPEC


def parse_float_or_auto(text: str) -> float | str:
    return "auto" if text.lower() == "auto" else float(text)


CLASSIFIER_PARAMETERS = {
    "n_channels": Parameter("number of channels that edges are routed to", 4),
    "channel_dim": Parameter("dimension of each channel", "auto"),
    "n_layers": Parameter("number of routing layers; 0 ignores the graph", "auto"),
    "n_routing_iter": Parameter("routing iterations per layer", 1),
    "hsic_weight": Parameter(
        "weight of the penalty on dependence between channels", "auto", FLOAT_SPEC
    ),
    "learn_factors": Parameter(
        "infer latent factors of the edges", False, {"action": "store_true"}
    ),
    "directed": Parameter(
        "treat each edge as running from its source to its target",
        "auto",
        {"action": BooleanOptionalAction},
    ),
    "batch_size": Parameter("seed nodes sampled per epoch", "auto"),
    "max_iter": Parameter("maximum number of epochs", 300),
    "class_weight": Parameter(
        "balanced weights each class by its inverse frequency",
        None,
        {"choices": ["balanced"]},
    ),
}
REGRESSOR_PARAMETERS = {
    name: parameter
    for name, parameter in CLASSIFIER_PARAMETERS.items()
    if name not in ("learn_factors", "class_weight")
}
LINK_PARAMETERS = {
    name: CLASSIFIER_PARAMETERS[name]._replace(default=default)
    for name, default in {
        "n_channels": 4,
        "channel_dim": 16,
        "n_layers": 2,
        "hsic_weight": 0.0,
        "max_iter": 100,
    }.items()
}
EMBEDDING_PARAMETERS = {
    "n_components": Parameter("output dimensions; the report shows the first two", 2),
    "coupling": Parameter(
        "embedding method",
        "tsne",
        {"choices": ["tsne", "sne", "largevis", "umap", "markov"]},
    ),
    "perplexity": Parameter(
        "effective number of neighbors, or auto; more preserves larger structure",
        30.0,
        {"type": parse_float_or_auto, "metavar": "N"},
    ),
    "n_neighbors": Parameter("number of neighbors, for --coupling umap", 15),
    "metric": Parameter(
        "distance metric, such as cosine or manhattan", "euclidean", {"metavar": "NAME"}
    ),
    "n_pca": Parameter("principal components to search for neighbors in", None),
    "init": Parameter(
        "initialization",
        "auto",
        {"choices": ["auto", "pca", "ccpca", "spectral", "random"]},
    ),
    "method": Parameter(
        "repulsion algorithm; exact takes quadratic time",
        "barnes_hut",
        {"choices": ["barnes_hut", "exact"]},
    ),
    "graph_share": Parameter(
        "fraction of the attraction that acts along --edges", 0.5, FLOAT_SPEC
    ),
    "max_iter": Parameter("maximum number of iterations", 500),
}


def format_flag(parameter: str) -> str:
    return "--" + parameter.replace("_", "-")


def add_estimator_arguments(
    parser: ArgumentParser, parameters: Mapping[str, Parameter]
) -> None:
    group = parser.add_argument_group("model")
    for name, (description, default, spec) in parameters.items():
        suppressed_spec: ArgumentSpec = {**spec, "default": SUPPRESS}
        group.add_argument(
            format_flag(name),
            dest=PARAMETER_PREFIX + name,
            help=f"{description} (default: {default})",
            **suppressed_spec,
        )
