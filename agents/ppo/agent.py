import functools
from typing import Any

import keras
import tensorflow as tf

from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.learner.agent import Logs, Unroll
from seed_rl_lite.networks.encoders import CustomEncoder

from ..multiplier import Multiplier
from ..policy_gradient.loss import Targets, surrogate_loss
from ..policy_gradient.on_policy import EpochsAgent
from . import loss
from .config import PPOConfig

_PENALTY_LIMITS = (1e-4, 1e4)  # Doubling or halving for ever would leave it unable to come back.


class PPOAgent(EpochsAgent):
    config: PPOConfig

    def __init__(self, config: PPOConfig, spaces: Spaces, encoder: CustomEncoder | None) -> None:
        self.vmpo_temperature = Multiplier(1.0, learned=True, speed=config.kl_cost_adjustment_speed)
        self.vmpo_kl = Multiplier(1.0, learned=True, speed=config.kl_cost_adjustment_speed)
        self.kl_penalty = tf.Variable(1.0, trainable=False)
        super().__init__(config, spaces, encoder)

    def coefficients(self) -> list[keras.Variable]:
        return [*super().coefficients(), self.vmpo_temperature.parameter, self.vmpo_kl.parameter]

    def training_state(self) -> list[Any]:
        return [*super().training_state(), self.kl_penalty]

    def loss_parts(self, whole: Targets) -> dict[str, Any]:
        config = self.config
        parts = super().loss_parts(whole) | {"value_clip": config.value_clip}
        match config.policy_loss:
            case "clip":
                return parts | {
                    "policy_loss": functools.partial(loss.clipped_surrogate_loss, epsilon=config.clip_epsilon)
                }
            case "kl_penalty":
                return parts | {"policy_loss": surrogate_loss, "kl_cost": self.kl_penalty.read_value()}
            case "awr":
                awr = functools.partial(
                    loss.awr_loss, temperature=config.awr_temperature, max_weight=config.awr_max_weight
                )
                return parts | {"policy_loss": awr}
            case "vmpo":
                temperature = self.vmpo_temperature.cost
                vmpo = functools.partial(
                    loss.vmpo_loss, whole=whole, temperature=temperature, epsilon=config.vmpo_epsilon
                )
                return parts | {
                    "policy_loss": vmpo,
                    "kl_cost": self.vmpo_kl.cost,
                    "target_kl": config.desired_kl,
                }

    def learn(self, unroll: Unroll, pace: tf.Tensor, seed: tf.Tensor) -> tuple[Logs, Targets]:
        config = self.config

        def current_targets() -> Targets:
            return self.targets(unroll, self.policy.evaluate(unroll.history))

        targets = current_targets()
        each_epoch = current_targets if config.recompute_advantages else lambda: targets
        logs = self.epochs(unroll, each_epoch, pace, seed, config.early_stop_kl)
        if config.policy_loss == "kl_penalty":
            penalty = loss.adapted_kl_penalty(
                self.kl_penalty, self.kl_from(unroll.behaviour, unroll), config.desired_kl
            )
            self.kl_penalty.assign(tf.clip_by_value(penalty, *_PENALTY_LIMITS))
        return logs, targets
