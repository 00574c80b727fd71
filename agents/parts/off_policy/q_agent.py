"""What DQN, C51 and R2D2 do alike, given a loss."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from seed_rl_lite.feeds.buffer import Sample
from seed_rl_lite.feeds.replay import Replay
from seed_rl_lite.feeds.unroll import Unroll
from seed_rl_lite.learner.agent import Agent, Setup
from seed_rl_lite.learner.descent import Descent
from seed_rl_lite.learner.reports import Loss, Report
from seed_rl_lite.named_state import trainable
from seed_rl_lite.networks.weight_copy import WeightCopy

from .config import QConfig
from .q_network import QNetwork

ERROR = "Q/error"  # The log of the mean absolute TD error, in the units of the network's outputs.


class QAgent(Agent[Sample]):
    feed = Replay
    config: QConfig
    policy: QNetwork

    def __init__(self, config: QConfig, setup: Setup, policy: QNetwork) -> None:
        super().__init__(config, setup, policy)
        self.persistence = config.exploration_persistence
        self.target = WeightCopy(trainable(self.policy))
        self.descent = Descent(config, {"policy": self.policy}, self.add_ons)

    def exploration(self, envs: np.ndarray, steps: int) -> np.ndarray | float:
        return self.config.epsilon(envs, steps)

    def learn(self, loss: Callable[..., Loss], unroll: Unroll, *constants: tf.Tensor, progress: tf.Tensor) -> Report:
        """One step on a `loss` that logs `ERROR`."""
        report = self.descent.step(loss, unroll, *constants, pace=self.descent.schedule(progress))
        self.policy.follow_error(report.logs[ERROR], progress)
        tf.cond(self.descent.steps % self.config.update_target_every_n_step == 0, self.renew_target, lambda: None)
        return report

    def renew_target(self) -> None:
        self.target.follow()
