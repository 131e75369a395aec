"""Training the link predictor's network."""

import numpy as np

from .._core import FloatArray
from ..optim import Adam
from ..training.trainer import BaseTrainer
from .gradient import LinkGradient

N_WARMUP_STEPS = 10


class WarmupAdam(Adam):
    """Adam with a rate that rises linearly. A full first step undoes the pretraining."""

    def step(self, gradient: FloatArray) -> None:
        peak_rate = self.learning_rate
        self.learning_rate *= min((self.n_steps + 1) / N_WARMUP_STEPS, 1)
        super().step(gradient)
        self.learning_rate = peak_rate


class LinkTrainer(BaseTrainer[LinkGradient]):
    """The classifier's training loop, on the folds of a graph's edges."""

    def _create_optimizer(self) -> WarmupAdam:
        config, n_threads = self.config, self.settings.n_threads
        return WarmupAdam(
            self.weights, config.weight_decay, config.learning_rate, n_threads
        )

    def _get_bias(self) -> FloatArray:
        return np.zeros(0)  # the scores include it
