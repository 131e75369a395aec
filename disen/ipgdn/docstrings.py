"""The docstring sections that the classifier, the regressor and their methods share."""

from collections.abc import Callable
from string import Template

# Each section is inserted where a docstring has `$name` on a line of its own.
SECTIONS = {
    "parameters": """\
network : {"auto", "residual", "blocks", "paper", "gcn"}, default="auto"
    The architecture.

    - "residual": one projection, then the mean of the routing layers. It suits few labels.
    - "blocks": residual blocks around the routing. It suits many labels, and is the only
      one with separate messages for each direction and relation.
    - "paper": a projection before every routing layer, as IPGDN was published.
    - "gcn": graph convolutions, without routing.

    "auto" selects between the first two. It is "residual" if `restart`, `relu`,
    `own_features`, `graph_prior` or `node_dropout` is set, since "blocks" ignores those.
n_channels : int, default=4
    The number of channels among which each edge is routed, in [1, 256]. Raise it if the
    edges have more than four distinct causes. Time grows about in proportion.
channel_dim : int or "auto", default="auto"
    The dimensions of each channel, in [1, 4096]. "auto" is 4 to 16. The embedding has
    ``n_channels * channel_dim`` columns. Raise it if the model underfits many labels.
n_layers : int or "auto", default="auto"
    The number of hops in the receptive field, in [0, 32]; 0 ignores the graph. More hops
    suit sparse, homophilous graphs with few labels. Set it to bound the neighborhood that
    a prediction reads; ``ensemble="auto"`` then adds no members.
n_routing_iter : int, default=1
    The routing iterations per layer, in [0, 256]. With 0 the routing weights are uniform.
    More iterations sharpen them, and each costs one more pass over the edges.
temperature : float or "auto", default="auto"
    The temperature of the routing softmax, at least 0.02. Lower it to assign each edge to
    fewer channels. Raise it for noisy continuous features.
restart : float or "auto", default="auto"
    The restart probability (APPNP's alpha), in [0, 0.8]: the weight of a node's own
    projection in each layer's output. Raise it if a deep network oversmooths.
softness : float or "auto", default="auto"
    The constant c in the per-channel normalization ``z / sqrt(||z||^2 + c)``, in [0, 1e6].
    0 is L2 normalization. Raise it to down-weight nodes whose projection has a small norm.
relu : bool or "auto", default="auto"
    Whether a ReLU follows the projection. Set it if the target is a nonlinear function of
    the features, and there are enough labels to learn that.
own_features : bool or "auto", default="auto"
    Whether a skip connection leads from the projection to the output. Set it for a
    heterophilous graph, in which a node differs from its neighbors.
graph_prior : float or "auto", default="auto"
    The weight, in [0, 1e6], of a prior that reduces the projection's weight decay along
    the feature directions in which neighbors covary. Values around 1 suit many features
    and few labels; 0 disables it.
hsic_weight : float or "auto", default="auto"
    The weight of the HSIC penalty on dependence between channels, in [0, 1e6]. "auto" is
    0.01 to 0.05. Raise it if channels duplicate each other; 0 disables it.
hsic_kernel : {"linear", "rbf", "laplace", "polynomial"}, default="linear"
    The kernel of that penalty. The nonlinear ones also detect dependence that is not
    correlation, and are slower.
hsic_sample : {"nodes", "coordinates"}, default="nodes"
    The sample of that penalty. "nodes" is normalized HSIC over the nodes. "coordinates"
    is computed within each labeled node; use it to reproduce the paper.
feature_dropout : float or "auto", default="auto"
    The dropout rate of the input features, in [0, 0.999]. Raise it for many redundant
    columns, such as a bag of words. Lower it if a few columns carry the signal.
node_dropout : float or "auto", default="auto"
    The rate at which whole nodes are dropped, in [0, 0.999]. Raise it to make a deep
    network rely more on neighborhoods than on single nodes.
dropout : float or "auto", default="auto"
    The dropout rate of the hidden channels, in [0, 0.999]. Raise it if the validation
    loss rises while the training loss falls.
learning_rate : float or "auto", default="auto"
    The step size of Adam, or of SOAP for "blocks", in (0, 100]. "auto" is 0.02 to 0.08.
    Lower it if the loss in `history_` oscillates.
weight_decay : float or "auto", default="auto"
    The L2 penalty, in [0, 1e6]; for "blocks", the decoupled decay of the input
    projection. Raise it if there are few labels per feature.
averaging : float or "auto", default="auto"
    The decay of the exponential moving average of the weights, in [0, 0.999].
    Predictions use that average. Raise it if the validation metrics are noisy; 0 uses the
    latest weights.
label_rate : float or "auto", default="auto"
    For "blocks", the fraction of the training labels that each epoch shows as input, in
    [0, 0.95]. The loss is on the others. Pass 0 if the network must not read labels, for
    example because it will only be applied to other graphs.
edge_weight_power : float or "auto", default="auto"
    The power to which the edge weights are raised, in [0, 1]. "auto" is lower the heavier
    their tail is. Pass 1 to use the weights as they are, or 0 to ignore them.
ensemble : "auto" or list of str, default="auto"
    The models to pool with the network, among "trees", "linear", "neighbor_labels",
    "label_propagation" and, for classes, "block_model". "auto" keeps those that lower the
    validation loss. Pass ``()`` for the network alone, which fits faster.
directed : bool or "auto", default="auto"
    Whether each direction of an edge has its own messages. "auto" is true only for a graph
    that declares a direction, such as a NetworkX ``DiGraph``. Pass True for a directed
    edge list or matrix; entry (i, j) is then an edge from i to j.
scale : {"auto", "always", "never"}, default="auto"
    How the columns of `X` are scaled. "auto" standardizes them, but keeps the relative
    scales of embeddings and term weights. Pass "always" to keep no relative scale, or
    "never" to keep all of them.
max_iter : int, default=300
    The maximum number of epochs, at least 1. Raise it if `n_iter_` reaches it, and lower
    it for a quick trial: the ensemble's trees get at most five rounds per epoch.
n_iter_no_change : int, default=40
    Training stops after this many epochs without a better validation score; at least 1.
    Raise it together with a lower `learning_rate`.
batch_size : int, "auto" or None, default="auto"
    Each epoch is one step on the sampled neighborhoods of this many nodes, in [1, 2**24],
    or with None on the full graph. "auto" samples only large graphs. Set it to lower the
    memory of training. Predictions never sample.
checkpoint : str, path-like or None, default=None
    A file to which the training state is written every 20 seconds. A fit with the same
    data and parameters resumes from it. Set it for a long fit that may be interrupted.
callback : callable or None, default=None
    Called after each epoch with a dict like `history_`. A true result stops that training
    run. Use it for logging, or for a stopping rule of your own.
warm_start : bool, default=False
    Whether another `fit` continues from the fitted weights and configuration. Set it to
    update a model after labels or nodes were added.
verbose : int, default=0
    A positive value shows a progress bar.
random_state : int, RandomState or None, default=None
    The seed of the initial weights, the dropout and the splits. Pass an int for a bitwise
    reproducible fit.
n_jobs : int or None, default=None
    The number of threads. None uses every available core; lower it to run several fits
    at once. The result does not depend on it.""",
    "attributes": """\
embedding_ : ndarray of shape (n_nodes, n_channels * channel_dim)
    The concatenated channels of each fitted node.
node_ids_ : ndarray of shape (n_nodes,) or None
    The id of each fitted node, if the input had ids.
relations_ : tuple or None
    The names of the edges' relations, if they have any.
members_ : dict
    The fraction of the predictions that is due to "network", and to each member of the
    ensemble.
signals_ : tuple of str
    Which of "features", "graph" and "labels" (of other nodes) the predictions read.
chosen_ : dict
    The selected parameters. Pass them to the constructor to skip the model selection.
trials_ : list of dict
    Each candidate's parameters, epochs and validation metrics.
history_ : dict of list
    By epoch: "loss", "hsic" and, with `y_val`, the validation metrics, such as "val_loss"
    and "val_score".
validation_history_ : dict of list
    The history of the selected candidate's run with validation targets, also if the
    model was then refitted. Empty if there were too few targets to hold any out.
model_ : FittedModel
    The weights and the preprocessing.
batch_size_ : int or None
    The batch size of the selected network; None for the full graph.
n_iter_ : int
    The number of epochs in `history_`. Without `y_val`, those of the refit on all of `y`.
n_features_in_ : int
    The number of columns of `X`, if the fit had features.
feature_names_in_ : ndarray of shape (n_features,)
    The names of those columns, if `X` was a DataFrame.""",
    "reference": """\
.. [1] Y. Liu, X. Wang, S. Wu and Z. Xiao, "Independence Promoted Graph Disentangled
   Networks", AAAI 2020.""",
    "fit_parameters": """\
X : array-like, sparse matrix or DataFrame of shape (n_nodes, n_features), or None
    The features; None for a graph without features. A pandas or polars DataFrame may hold
    missing values, categories, text, booleans and dates.
y : array-like of shape (n_nodes,)
    The targets. None, NaN and empty text mark a node without one. For a classifier -1 does
    too, and `y` may be 0/1 of shape (n_nodes, n_labels).
graph : sparse matrix, array or DataFrame of edges, graph object or dict, default=None
    The edges, with optional weights and relations; a dict maps each relation to its
    graph. Nodes are matched by id if the arguments have ids, and otherwise by position.
    None builds a k-nearest-neighbor graph of the rows.
y_val : array-like of the shape of y, default=None
    The validation targets, for early stopping, model selection and calibration, and never
    for gradients. Without them a third of `y` is held out, and the selected model is then
    refitted on all of `y`.
sample_weight : array-like of shape (n_nodes,), default=None
    The weight of each node's target in `y` and `y_val`, at least 0. 0 removes it.""",
    "X": """\
X : array-like, sparse matrix or DataFrame of shape (n_nodes, n_features), or None
    Features with the columns of the fit; None if the fit had no features.""",
    "graph": """\
graph : sparse matrix, array or DataFrame of edges, graph object or dict, default=None
    The edges among the rows of `X`: the fitted graph, an extension of it, or, with
    features, another graph. It may be None only if it was None in `fit`.""",
    "nodes": """\
nodes : array-like of shape (n_selected,), default=None
    Node ids, or row indices if the input has no ids. The result is restricted to these
    nodes, and the computation to their k-hop neighborhood. None selects every node.""",
    "score_targets": """\
y : array-like of shape (n_nodes,)
    The true targets, with missing ones marked as in `fit`. Omit the training targets for
    an unbiased score.
sample_weight : array-like of shape (n_nodes,), default=None
    The non-negative weight of each node.""",
}


def insert_sections[T: Callable[..., object]](documented: T) -> T:
    """Replace each `$name` in the docstring of a class or function by its section."""
    if documented.__doc__ is not None:  # `python -OO` removes docstrings
        documented.__doc__ = Template(documented.__doc__).substitute(SECTIONS)
    return documented
