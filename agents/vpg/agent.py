from typing import Any

import tensorflow as tf

from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.learner.agent import Logs, Unroll
from seed_rl_lite.networks.encoders import CustomEncoder

from ..policy_gradient.loss import Targets
from ..policy_gradient.on_policy import OnPolicyAgent
from .config import VPGConfig

_FACTOR_LIMITS = (1e-4, 10.0)  # A policy that has settled has no KL, and the factor would grow for ever.


def adapted_step_size(size: tf.Tensor, kl: tf.Tensor, desired_kl: float) -> tf.Tensor:
    """Divided by 1.5 when the KL is over twice the desired one, and multiplied when it is under half."""
    return tf.where(kl > 2 * desired_kl, size / 1.5, tf.where(kl < desired_kl / 2, size * 1.5, size))


class VPGAgent(OnPolicyAgent):
    config: VPGConfig

    def __init__(self, config: VPGConfig, spaces: Spaces, encoder: CustomEncoder | None) -> None:
        super().__init__(config, spaces, encoder)
        self.rate_factor = tf.Variable(1.0, trainable=False)

    def training_state(self) -> list[Any]:
        return [*super().training_state(), self.rate_factor]

    def learn(self, unroll: Unroll, pace: tf.Tensor, seed: tf.Tensor) -> tuple[Logs, Targets]:
        if self.config.desired_kl is None:
            return super().learn(unroll, pace, seed)
        logs, targets = super().learn(unroll, pace * self.rate_factor, seed)
        kl = self.kl_from(unroll.behaviour, unroll)
        self.rate_factor.assign(
            tf.clip_by_value(adapted_step_size(self.rate_factor, kl, self.config.desired_kl), *_FACTOR_LIMITS)
        )
        return logs | {"policy/step_kl": kl}, targets
