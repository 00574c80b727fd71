"""The manager and the worker, as one recurrent core."""

from typing import NamedTuple

import keras
import tensorflow as tf

from seed_rl_lite.networks.cores import Core, make_cell
from seed_rl_lite.networks.encoders import dense
from seed_rl_lite.networks.heads import ValueHead

from ..extend import Decision, Observation, Setup, trainable
from ..parts.policy_gradient.network import ActorCritic, Outputs
from .config import FeudalConfig
from .loss import unit_length

_EMBEDDING = 8  # Of the recent goals: the paper's k.


class CoreOutput(NamedTuple):
    """The parts of the core's output."""

    worker: tf.Tensor  # [..., core_size]
    recent_goals: tf.Tensor  # [..., D]: their sum over the horizon's length. It carries no gradient.
    manager: tf.Tensor  # [..., manager_size]
    latent: tf.Tensor  # [..., D]
    goal: tf.Tensor  # [..., D], of length 1


class Hierarchy(Core):
    """The state is the worker's, then `horizon` states of the manager's LSTM, then as many goals, oldest first.

    Each step advances the oldest of those LSTM states and makes it the newest. That is the dilation.
    """

    def __init__(self, config: FeudalConfig) -> None:
        super().__init__(config)
        self._horizon, units, size = config.horizon, config.manager_size, config.goal_size
        self._state_sizes = [self.state_size, self._horizon * 2 * units, self._horizon * size]
        self._output_sizes = [config.core_size, size, units, size, size]
        self.state_size, self.output_size = sum(self._state_sizes), sum(self._output_sizes)
        self.to_latent, self.manager, self.to_goal = (
            dense(size, "tanh", gain=1.0),
            make_cell("lstm", units),
            dense(size),
        )

    def step(self, features: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        worker_state, memories, goals = tf.split(state, self._state_sizes, -1)
        _, size, units, _, _ = self._output_sizes
        latent = self.to_latent(features)
        _, newest = self.manager(latent, tf.split(memories[:, : 2 * units], 2, -1))
        memories = tf.concat([memories[:, 2 * units :], *newest], -1)
        pooled = tf.reduce_mean(tf.reshape(memories, [-1, self._horizon, 2 * units]), 1)[:, :units]
        goal = unit_length(self.to_goal(pooled))
        goals = tf.stop_gradient(tf.concat([goals[:, size:], goal], -1))
        recent_goals = tf.reduce_mean(tf.reshape(goals, [-1, self._horizon, size]), 1)
        worker, worker_state = super().step(features, worker_state)
        output = CoreOutput(worker, recent_goals, pooled, latent, goal)
        return tf.concat(output, -1), tf.concat([worker_state, memories, goals], -1)

    def parts(self, output: tf.Tensor) -> CoreOutput:
        return CoreOutput(*tf.split(output, self._output_sizes, -1))


class FeudalPolicy(ActorCritic):
    """The action's parameters are bilinear in the worker's output and an embedding of the recent goals."""

    def __init__(self, config: FeudalConfig, setup: Setup) -> None:
        super().__init__(config, setup, core=Hierarchy)
        self.action_head, self.head = self.head, self._head
        self.goal_embedding = dense(_EMBEDDING, gain=1.0, use_bias=False)
        self.manager_value_head, self.goal_value_head = ValueHead(), ValueHead()

    def build(self) -> None:
        outputs = self.evaluate(self.blank_history())
        self.manager_values(outputs)
        self.goal_value_head(outputs.value_features)
        super().build()

    def step(self, observation: Observation, state: tf.Tensor) -> Decision:
        return super().step(observation, state)._replace(columns={"state": state})

    def core_output(self, features: tf.Tensor) -> CoreOutput:
        (core,) = self.cores
        assert isinstance(core, Hierarchy)
        return core.parts(features)

    def value_inputs(self, features: tf.Tensor) -> tf.Tensor:
        """The values are the worker's, of the task's rewards."""
        own = self.core_output(features)
        return tf.concat([own.worker, own.recent_goals], -1)

    def manager_values(self, outputs: Outputs) -> tf.Tensor:
        own = self.core_output(outputs.features)
        return self.manager_value_head(tf.concat([own.manager, own.latent], -1))

    @property
    def value_weights(self) -> dict[str, keras.Variable]:
        return trainable({name: x for name, x in self.members().items() if isinstance(x, ValueHead)})

    def _head(self, features: tf.Tensor) -> tf.Tensor:
        own = self.core_output(features)
        products = own.worker[:, :, None] * self.goal_embedding(own.recent_goals)[:, None]
        return self.action_head(tf.reshape(products, [-1, own.worker.shape[-1] * _EMBEDDING]))
