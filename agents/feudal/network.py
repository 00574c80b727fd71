"""FeUdal's network, in which the manager and the worker form one recurrent core."""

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

_EMBEDDING = 8  # The size of the embedding of the recent goals, which is the paper's k.


class CoreOutput(NamedTuple):
    """The parts of the core's output."""

    worker: tf.Tensor  # [..., core_size]
    recent_goals: tf.Tensor  # [..., D]: the mean of the last `horizon` goals. It carries no gradient.
    manager: tf.Tensor  # [..., manager_size]
    latent: tf.Tensor  # [..., D]
    goal: tf.Tensor  # [..., D], of length 1


class Hierarchy(Core):
    """A recurrent core that holds the worker's cell and the manager's dilated LSTM.

    Its state is the worker's state, then `horizon` states of the manager's LSTM, then `horizon` goals, oldest first.
    Each step advances only the oldest LSTM state, which becomes the newest. This is what dilates the LSTM.
    """

    def __init__(self, config: FeudalConfig) -> None:
        super().__init__(config)
        self._horizon, units, size = config.horizon, config.manager_size, config.goal_size
        self._state_sizes = [self.state_size, self._horizon * 2 * units, self._horizon * size]
        self._output_sizes = [config.core_size, size, units, size, size]
        self.state_size, self.output_size = sum(self._state_sizes), sum(self._output_sizes)
        self.to_latent = dense(size, "tanh", gain=1.0)
        self.manager = make_cell("lstm", units)
        self.to_goal = dense(size)

    def step(self, features: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Advances both by one step from `features` [B, F]. Returns the concatenated `CoreOutput` and the new state."""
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
        """Splits the core's `output` [..., output_size] into its named parts."""
        return CoreOutput(*tf.split(output, self._output_sizes, -1))


class FeudalPolicy(ActorCritic):
    """An actor-critic whose policy head is bilinear in the worker's output and an embedding of the recent goals."""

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
        """Acts for one step, and stores the recurrent state as a column, from which `Overlapping` starts a batch."""
        return super().step(observation, state)._replace(columns={"state": state})

    def core_output(self, features: tf.Tensor) -> CoreOutput:
        """Splits the tower's `features` [..., F] into the worker's and the manager's outputs."""
        (core,) = self.cores
        assert isinstance(core, Hierarchy)
        return core.parts(features)

    def value_inputs(self, features: tf.Tensor) -> tf.Tensor:
        """Returns the worker's output and the recent goals, which the worker's value heads read."""
        own = self.core_output(features)
        return tf.concat([own.worker, own.recent_goals], -1)

    def manager_values(self, outputs: Outputs) -> tf.Tensor:
        """Returns the manager's values, [T, B]."""
        own = self.core_output(outputs.features)
        return self.manager_value_head(tf.concat([own.manager, own.latent], -1))

    @property
    def value_weights(self) -> dict[str, keras.Variable]:
        return trainable({name: x for name, x in self.members().items() if isinstance(x, ValueHead)})

    def _head(self, features: tf.Tensor) -> tf.Tensor:
        own = self.core_output(features)
        products = own.worker[:, :, None] * self.goal_embedding(own.recent_goals)[:, None]
        return self.action_head(tf.reshape(products, [-1, own.worker.shape[-1] * _EMBEDDING]))
