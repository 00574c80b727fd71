"""Fine-tuning of a policy that comes without a value function, such as a behaviour-cloned policy."""

import functools
from collections.abc import Callable, Collection, Mapping

import numpy as np
import tensorflow as tf

from seed_rl_lite.distributions.continuous import scale_parameter
from seed_rl_lite.named_state import named
from seed_rl_lite.networks.heads import PolicyHead
from seed_rl_lite.networks.policy import MASKED
from seed_rl_lite.networks.statistics import count, statistic

from ...extend import Part, Unroll, masked_mean, trainable
from .config import ActorCriticConfig
from .network import ActorCritic

# The policy stays frozen for this many steps and episodes per environment, but for at most this fraction of the run.
_STEPS, _EPISODES, _SHARE = 16_000, 2, 0.1
_LEAST_STD = 0.4  # The smallest standard deviation to explore with, as a fraction of --initial_std.
_LEAST_ENTROPY = 0.35  # The smallest entropy to explore with, as a fraction of a uniform policy's.
_SCALES = 2 ** -np.arange(0, 8, 0.25, dtype=np.float32)  # The factors by which one update may shrink the logits.


class WarmStart(Part):
    """Freezes the policy while the value function is learned, then warms up its learning rate for as long again.

    While the policy is frozen, it is made random enough to explore, in ways that change no greedy action.
    """

    def __init__(self, config: ActorCriticConfig, policy: ActorCritic) -> None:
        self._config, self._policy = config, policy
        self.left = statistic(0.0)  # Falls from 2 to 1 while the policy is frozen, then to 0 during the warm-up.

    def members(self) -> Mapping[str, object]:
        return {"left": self.left}

    def begin(self, lacking: Collection[str]) -> bool:
        """Starts the warm start if the checkpoint is `lacking` only the value function, and returns whether it did.

        Continuous actions must also be bounded by tanh, as those of a behaviour-cloned policy are.
        """
        policy = self._policy
        valuing = named({"policy": policy}).keys() - named({"policy": self._acting()}).keys()
        continuous = (policy.distribution.roles() == "scale").any()
        if set(lacking) != valuing or (continuous and self._config.action_bounding != "tanh"):
            return False
        self.left.assign(2.0)
        return True

    @property
    def speeds(self) -> dict[str, float | Callable[[], tf.Tensor | float]]:
        """The learning-rate multipliers of the weights, for a `Descent` that names the network "policy"."""
        return {**dict.fromkeys(trainable({"policy": self._acting()}), self._speed), **self._policy.speeds}

    def advance(self, unroll: Unroll) -> None:
        """Advances the schedule by one batch. The agent calls it at the end of each update."""
        if self._is_under_way:
            tf.cond(self.left.value > 1, functools.partial(self._raise_entropy, unroll), lambda: None)
            config, steps, ends = self._config, count(unroll.real), count(unroll.real & unroll.history.done[1:])
            seen = tf.minimum(steps / _STEPS, ends / (_EPISODES * config.num_envs))
            spent = steps * config.num_action_repeats / (_SHARE * config.total_environment_frames)
            self.left.assign(tf.nn.relu(self.left - tf.maximum(seen, spent)))

    @property
    def _is_under_way(self) -> bool:
        """Whether a warm start is running when the update is traced. If not, the graph holds none of its operations."""
        with tf.init_scope():
            return bool(self.left.numpy() > 0)

    def _speed(self) -> tf.Tensor | float:
        return tf.nn.relu(1 - self.left) if self._is_under_way else 1.0

    def _acting(self) -> dict[str, object]:
        """Returns the parts of the network that determine the actions."""
        policy = self._policy
        towers = {"encoders": policy.encoders[:1], "cores": policy.cores[:1]}
        return {"preprocessor": policy.preprocessor, "reward_size": policy.reward_size, "head": policy.head, **towers}

    def _raise_entropy(self, unroll: Unroll) -> None:
        """Shrinks the logits and raises the standard deviations until the policy is random enough to explore."""
        head, distribution = self._policy.head, self._policy.distribution
        assert isinstance(head, PolicyHead)
        parameters, is_logit = self._policy.parameters(unroll.now)[0], np.isin(distribution.roles(), ("logit", "bit"))

        def entropy(scale: tf.Tensor | float) -> tf.Tensor:
            scaled = tf.where(is_logit & (tf.abs(parameters) < -MASKED), scale * parameters, parameters)
            return masked_mean(distribution.draw_entropy(scaled), unroll.real)

        # Scaling changes only the discrete actions' entropy, which is 0 at a huge scale and largest at a scale of 0.
        none, most = entropy(1e4), entropy(0.0)
        enough = tf.map_fn(entropy, tf.constant(_SCALES)) - none >= _LEAST_ENTROPY * (most - none)
        factors = tf.where(is_logit, tf.reduce_max(tf.where(enough, _SCALES, _SCALES[-1])), 1.0)
        head.projection.kernel.assign(head.projection.kernel * factors)
        head.bias.assign(head.bias * factors)
        head.widen(scale_parameter(max(_LEAST_STD * self._config.initial_std, 0.002)))
