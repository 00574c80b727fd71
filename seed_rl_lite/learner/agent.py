"""All that the runtime knows of an algorithm."""

import abc
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from seed_rl_lite.networks.policy import History, Policy

Logs = dict[str, tf.Tensor]
PRIORITIES = "priorities"  # The entry of a replay agent's logs, [K, B], that goes back to the buffer.


class Unroll(NamedTuple):
    """T steps of B environments, in T + 1 rows. The last row only serves to bootstrap from."""

    history: History  # [T + 1, B, ...]; its last action is undefined
    terminated: tf.Tensor  # [T, B], step t ends the episode for good
    real: tf.Tensor  # [T, B], step t is no filler
    behaviour: tf.Tensor  # [T, B, param_size], the parameters that step t was drawn from; empty from replay

    @property
    def actions(self) -> tf.Tensor:
        return self.history.action[:-1]

    def rewards(self, max_abs_reward: float) -> tf.Tensor:
        """[T, B], following each step's action, and clipped unless the limit is 0."""
        rewards = self.history.reward[1:]
        return tf.clip_by_value(rewards, -max_abs_reward, max_abs_reward) if max_abs_reward else rewards


class Samples(NamedTuple):
    """K minibatches from replay. Every array has a further leading axis of size K."""

    unroll: Unroll
    weights: tf.Tensor  # [K, B], importance weights


class Agent(abc.ABC):
    """Acts through `policy`, learns in `update`, and lists its state. It holds no loop, queue or file."""

    policy: Policy

    @abc.abstractmethod
    def update(self, batch: Unroll | Samples, progress: tf.Tensor, seed: tf.Tensor) -> Logs:
        """Learns from fresh unrolls, or from replay if the config is a `ReplayConfig`. It is traced once.

        Args:
            batch: the data.
            progress: the fraction of the run's frames that lie behind it.
            seed: int32 [2], new for each call.
        """

    @abc.abstractmethod
    def training_state(self) -> list[keras.Variable | tf.Variable]:
        """What a checkpoint needs beside the policy's weights. The order is part of the file format."""

    def adopt(self, training_state: list[np.ndarray]) -> None:  # noqa: B027
        """Follows `--init_checkpoint` setting the policy. The state is empty if another agent saved it."""

    def exploration(self, envs: np.ndarray, steps: int) -> np.ndarray | None:
        """For each of these environments, the chance of a random action; always None if there is none."""
        return None
