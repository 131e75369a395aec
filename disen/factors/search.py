"""Fitting the block model, including the selection of the number of communities."""

from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from threading import Event

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._utils.memory import check_memory
from ..graph import CSRArray
from ..nn.channels import ChannelLayout
from .belief_propagation import MIN_BACKGROUND_RATE, BeliefPropagation, EdgeIndex
from .block_model import BlockModel
from .diagnostics import MIN_LOG_LIKELIHOOD, Factors, diagnose_factors

# On large graphs, the limit on the communities per channel is lowered within this range
# to keep the messages of one fit below MAX_MESSAGE_BYTES.
MIN_COMMUNITY_LIMIT, MAX_COMMUNITY_LIMIT = 8, 64
MAX_MESSAGE_BYTES = 2**30
MIN_NODES_PER_COMMUNITY = 8
# Stop once the log-likelihood has not improved by TOLERANCE for this many sweeps.
TOLERANCE, N_SWEEPS_NO_CHANGE = 0.01, 5
MAX_SWEEPS = 60
# Near the detectability threshold, the log-likelihood stays flat for many sweeps and then
# rises abruptly. The burn-in for that case may update this many message entries.
BURN_IN_BUDGET = 1.5e9
MAX_BURN_IN_SWEEPS = 300


def find_factors(
    adjacency: CSRArray,
    labeled_nodes: NDArray[np.intp],
    label_indicator: NDArray[np.bool_],
    n_channels: int,
    seed: int,
    n_threads: int,
) -> tuple[Factors, BlockModel | None]:
    """Fit a block model twice, and test whether its channels are latent factors.

    Parameters
    ----------
    adjacency : symmetric CSR matrix of shape (n_nodes, n_nodes)
    labeled_nodes : array of shape (n_labeled,)
    label_indicator : bool array of shape (n_labeled, n_labels)
        True where a node of `labeled_nodes` has a label.
    n_channels, seed, n_threads : int

    Returns
    -------
    factors : Factors
    block_model : BlockModel, or None unless `factors.found`
    """
    if adjacency.nnz == 0 or n_channels == 1:
        return Factors(False, 0.0, 0.0, [0] * n_channels), None
    model, replicate = fit_block_models(
        adjacency,
        labeled_nodes,
        label_indicator,
        n_channels,
        seed,
        n_threads,
        "Pass `learn_factors=False`.",
    )
    factors = diagnose_factors(adjacency, model, replicate)
    return factors, model if factors.found else None


def fit_block_models(
    adjacency: CSRArray,
    labeled_nodes: NDArray[np.intp],
    label_indicator: NDArray[np.bool_],
    n_channels: int,
    seed: int,
    n_threads: int,
    memory_hint: str,
) -> tuple[BlockModel, BlockModel]:
    """Return two independent fits to a graph with edges, the more likely one first.

    `memory_hint` ends the error if they cannot fit in memory. See `find_factors`.
    """
    bytes_per_community = 4 * adjacency.nnz * ChannelLayout(n_channels, 1).stride
    max_communities = min(
        max(MAX_MESSAGE_BYTES // bytes_per_community, MIN_COMMUNITY_LIMIT),
        MAX_COMMUNITY_LIMIT,
    )
    check_memory(
        3 * max_communities * bytes_per_community,
        "Learning the factors",
        memory_hint,
    )
    search = BlockModelSearch(
        EdgeIndex(adjacency), n_channels, labeled_nodes, label_indicator, max_communities
    )
    return search.fit_two_restarts(seed, n_threads)


def assign_label_channels(
    label_indicator: NDArray[np.bool_], n_channels: int
) -> NDArray[np.intp]:
    """Assign each label to a channel by greedy coloring of the co-occurrence graph."""
    n_labels = label_indicator.shape[1]
    cooccurrence = label_indicator.T.astype(np.float32) @ label_indicator
    channel_indices = np.full(n_labels, -1)
    conflicts = np.zeros((n_labels, n_channels))
    for _ in range(n_labels):
        # DSatur order: the label that conflicts with the most channels is next.
        saturation = np.count_nonzero(conflicts, axis=1)
        priority = saturation * label_indicator.size + conflicts.sum(axis=1)
        label = np.argmax(np.where(channel_indices < 0, priority, -1))
        channel_indices[label] = np.argmin(conflicts[label])
        conflicts[:, channel_indices[label]] += cooccurrence[label]
    return channel_indices


@dataclass(frozen=True)
class InitConfig:
    """The initialization of one fit."""

    n_communities: int  # per channel
    use_labels: bool  # a channel with labels gets one community per label
    burn_in: bool = False


class BlockModelSearch:
    """EM from several initializations, followed by greedy splitting of the communities.

    `max_communities` is the limit per channel. See `find_factors` for the other parameters.
    """

    def __init__(
        self,
        edge_index: EdgeIndex,
        n_channels: int,
        labeled_nodes: NDArray[np.intp],
        label_indicator: NDArray[np.bool_],
        max_communities: int,
    ) -> None:
        n_nodes = edge_index.adjacency.shape[0]
        self.edge_index, self.n_channels = edge_index, n_channels
        self.node_indices = np.arange(n_nodes, dtype=np.int32)
        self.max_communities = max(
            min(max_communities, n_nodes // MIN_NODES_PER_COMMUNITY), 2
        )
        self.negative_label_mask = np.zeros((n_nodes, label_indicator.shape[1]), dtype=bool)
        self.negative_label_mask[labeled_nodes] = ~label_indicator
        self.label_channels = assign_label_channels(label_indicator, n_channels)
        self.cancel_event = Event()

    def fit_two_restarts(self, seed: int, n_threads: int) -> tuple[BlockModel, BlockModel]:
        """Return two fits from independent initializations, the more likely one first."""
        with ThreadPoolExecutor(min(n_threads, 2)) as pool, ExitStack() as on_exit:
            # Without this, KeyboardInterrupt would block until the threads finish.
            on_exit.callback(self.cancel_event.set)
            config, model = self._select_config(pool, seed)
            models = [model, self._fit_from_seed(config, [seed, 1])]
            models = list(pool.map(self._refine_model, models, ([seed, 2], [seed, 3])))
        best, replicate = sorted(models, key=lambda model: -model.log_likelihood)
        return best, replicate

    def _select_config(self, pool: Executor, seed: int) -> tuple[InitConfig, BlockModel]:
        def fit_best(configs: list[InitConfig]) -> tuple[InitConfig, BlockModel]:
            models = pool.map(lambda c: self._fit_from_seed(c, [seed, 0]), configs)
            pairs = zip(configs, models, strict=True)
            return max(pairs, key=lambda pair: pair[1].log_likelihood)

        counts = [n for n in (2, 4, 8, 16, 32, 64) if n <= self.max_communities]
        config, model = fit_best([InitConfig(n, use_labels=True) for n in counts])
        alternatives = []
        if model.log_likelihood < MIN_LOG_LIKELIHOOD:
            alternatives = [InitConfig(n, True, burn_in=True) for n in counts[1:5]]
        alternatives.append(InitConfig(config.n_communities, use_labels=False))
        alternative_config, alternative_model = fit_best(alternatives)
        if alternative_model.log_likelihood > model.log_likelihood + TOLERANCE:
            return alternative_config, alternative_model
        return config, model

    def _fit_from_seed(self, config: InitConfig, seed: list[int]) -> BlockModel:
        initial_model = self._initialize_model(config, np.random.default_rng(seed))
        return self._run_em(initial_model, config.burn_in)

    def _initialize_model(self, config: InitConfig, rng: np.random.Generator) -> BlockModel:
        label_indices = []
        for channel in range(self.n_channels):
            labels = np.flatnonzero(self.label_channels == channel)
            use_labels = config.use_labels and 1 < len(labels) <= 2 * self.max_communities
            label_indices.append(
                labels if use_labels else np.full(config.n_communities, -1)
            )
        counts = np.array([len(labels) for labels in label_indices])
        n_nodes = len(self.node_indices)
        beliefs = np.hstack([rng.dirichlet([3.0] * n, n_nodes) for n in counts])
        return BlockModel(
            n_channels=self.n_channels,
            beliefs=(0.999 * beliefs).astype(_core.real),
            channel_indices=np.repeat(np.arange(self.n_channels), counts),
            rates=np.repeat(counts / self.n_channels, counts).astype(_core.real),
            label_indices=np.concatenate(label_indices),
            background_rate=MIN_BACKGROUND_RATE,
        )

    def _refine_model(self, model: BlockModel, seed: list[int]) -> BlockModel:
        """Split the communities while the log-likelihood improves by TOLERANCE."""
        rng, model = np.random.default_rng(seed), model.prune_and_merge()
        while (
            model.log_likelihood > MIN_LOG_LIKELIHOOD
            and model.count_communities().max() <= self.max_communities // 2
        ):
            candidate = self._run_em(model.split_communities(rng)).prune_and_merge()
            if candidate.log_likelihood < model.log_likelihood + TOLERANCE:
                break
            model = candidate
        propagation = BeliefPropagation(self.edge_index, model, self.negative_label_mask)
        self._run_until_convergence(propagation, update_rates=True)
        return propagation.get_leave_one_out_model()

    def _run_em(self, model: BlockModel, burn_in: bool = False) -> BlockModel:
        propagation = BeliefPropagation(self.edge_index, model, self.negative_label_mask)
        n_burn_in = min(int(BURN_IN_BUDGET / propagation.messages.size), MAX_BURN_IN_SWEEPS)
        # The rates are fixed at first: M steps would drive those of communities that
        # have not formed yet to zero.
        self._run_until_convergence(
            propagation, update_rates=False, n_burn_in=n_burn_in if burn_in else 0
        )
        self._run_until_convergence(propagation, update_rates=True)
        return propagation.get_model()

    def _run_until_convergence(
        self, propagation: BeliefPropagation, *, update_rates: bool, n_burn_in: int = 0
    ) -> None:
        best_log_likelihood, n_no_change = -np.inf, 0
        for sweep in range(MAX_SWEEPS + n_burn_in):
            if self.cancel_event.is_set():
                return
            propagation.run_sweep(self.node_indices)
            if update_rates:
                propagation.run_m_step()
            log_likelihood = propagation.log_likelihood
            if log_likelihood > best_log_likelihood + TOLERANCE:
                best_log_likelihood, n_no_change = log_likelihood, 0
            else:
                n_no_change += 1
            is_burn_in_over = sweep >= n_burn_in or log_likelihood > MIN_LOG_LIKELIHOOD
            if n_no_change >= N_SWEEPS_NO_CHANGE and is_burn_in_over:
                break
