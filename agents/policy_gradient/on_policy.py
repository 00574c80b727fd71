"""The on-policy family: a choice of estimator, an exact KL, and optionally several epochs."""

import math
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from seed_rl_lite import advantages
from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.learner.agent import Logs, Unroll
from seed_rl_lite.learner.descent import repeat
from seed_rl_lite.networks.encoders import CustomEncoder
from seed_rl_lite.networks.policy import History
from seed_rl_lite.networks.statistics import masked_mean

from ..multiplier import Multiplier
from .agent import ActorCriticAgent
from .config import EpochsConfig, OnPolicyConfig
from .loss import Targets, actor_critic_loss, importance_weights, policy_gradient_loss
from .network import Outputs

STOPPED = "policy/stopped_early"


class OnPolicyAgent(ActorCriticAgent):
    config: OnPolicyConfig

    def __init__(self, config: OnPolicyConfig, spaces: Spaces, encoder: CustomEncoder | None) -> None:
        self.kl = Multiplier(config.kl_cost, config.target_kl is not None, config.kl_cost_adjustment_speed)
        super().__init__(config, spaces, encoder)

    def coefficients(self) -> list[keras.Variable]:
        return [*super().coefficients(), self.kl.parameter]

    def estimate(
        self,
        unroll: Unroll,
        rewards: tf.Tensor,
        values: tf.Tensor,
        log_probs: tf.Tensor,
        behaviour_log_probs: tf.Tensor,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        config = self.config
        steps = (values, rewards, unroll.terminated, ~unroll.real, config.discounting)
        match config.estimator:
            case "vtrace":
                return advantages.vtrace(*steps, log_probs, behaviour_log_probs, config.lambda_)
            case "gae":
                return advantages.gae(*steps, config.lambda_)
            case "n_step":
                return advantages.n_step(*steps, config.n_steps)
            case _:
                return advantages.discounted_returns(*steps)

    def loss_parts(self, whole: Targets) -> dict[str, Any]:
        """Arguments of `actor_critic_loss` that a subclass may change."""
        corrected = self.config.estimator == "vtrace"
        return {
            "policy_loss": _weighted_policy_gradient_loss if corrected else policy_gradient_loss,
            "kl_cost": self.kl.cost,
            "target_kl": self.config.target_kl,
        }

    def loss(self, outputs: Outputs, targets: Targets, whole: Targets) -> tuple[tf.Tensor, Logs]:
        distribution, unit = self.policy.distribution, self.policy.value_head.std
        parts = self.loss_parts(whole)
        return actor_critic_loss(
            self.config, distribution, outputs, targets, self.entropy.cost, value_unit=unit, **parts
        )

    def kl_from(self, parameters: tf.Tensor, unroll: Unroll) -> tf.Tensor:
        """Mean KL(parameters || the policy as it is now)."""
        now = self.policy.evaluate(unroll.history.rows(-1)).parameters
        return masked_mean(self.policy.distribution.kl(parameters, now), unroll.real)


class EpochsAgent(OnPolicyAgent):
    config: EpochsConfig
    least_advantage_std = 0.0  # As published: these agents bound each step by other means.

    def epochs(
        self,
        unroll: Unroll,
        targets: Callable[[], Targets],
        pace: tf.Tensor,
        seed: tf.Tensor,
        stop_kl: float | None = None,
    ) -> Logs:
        """All passes over shuffled minibatches, in one graph. `targets` is called before each pass."""
        config = self.config
        size = config.minibatch_size // config.unroll_length if config.has_memory else config.minibatch_size

        def epoch(epoch_index: tf.Tensor) -> Logs:
            data = (unroll.history.rows(-1), targets())
            data = data if config.has_memory else _as_one_row(*data)
            total = data[1].real.shape[1]
            count = math.ceil(total / size)
            width = min(size, total)
            order = tf.argsort(tf.random.stateless_uniform([count * width], seed + [0, 1] * epoch_index[None]))
            order = tf.reshape(order, [count, width])

            def minibatch(index: tf.Tensor) -> Logs:
                columns = order[index]  # Those beyond the batch pad the minibatches to one size, as filler.
                history, part = tf.nest.map_structure(
                    lambda x: tf.gather(x, tf.minimum(columns, total - 1), axis=1), data
                )
                logs = self.descend(history, part._replace(real=part.real & (columns < total)), pace)
                return logs | ({STOPPED: tf.cast(logs["policy/kl(old|new)"] > stop_kl, tf.float32)} if stop_kl else {})

            return repeat(count, minibatch, until=STOPPED if stop_kl else None)

        logs = repeat(config.num_epochs, epoch, until=STOPPED if stop_kl else None)
        return logs | ({STOPPED: tf.sign(logs[STOPPED])} if stop_kl else {})


def _weighted_policy_gradient_loss(log_probs: tf.Tensor, targets: Targets) -> tf.Tensor:
    """`advantages.vtrace` leaves the weight of a step's own action to the loss."""
    weights = tf.stop_gradient(tf.minimum(importance_weights(log_probs, targets), 1.0))
    return policy_gradient_loss(log_probs, targets._replace(advantages=weights * targets.advantages))


def _as_one_row(history: History, targets: Targets) -> tuple[History, Targets]:
    """[T, B, ...] to [1, T * B, ...]: without memory, each transition can stand alone."""
    size = targets.real.shape.num_elements()
    data = (history._replace(state=tf.zeros([1, size, 0])), targets)
    return tf.nest.map_structure(lambda x: tf.reshape(x, [1, size, *x.shape[2:]]), data)
