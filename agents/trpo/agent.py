from typing import Any

import keras
import tensorflow as tf

from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.learner.agent import Logs, Unroll
from seed_rl_lite.networks.encoders import CustomEncoder
from seed_rl_lite.networks.statistics import masked_mean

from ..policy_gradient.loss import Targets, surrogate_loss
from ..policy_gradient.network import Outputs
from ..policy_gradient.on_policy import EpochsAgent
from .config import TRPOConfig
from .natural_gradient import trust_region_step


class TRPOAgent(EpochsAgent):
    config: TRPOConfig

    def shares_towers(self, spaces: Spaces, encoder: CustomEncoder | None) -> bool:
        return False

    def descended_weights(self) -> list[keras.Variable]:
        return self.policy.value_weights

    def loss_parts(self, whole: Targets) -> dict[str, Any]:
        return super().loss_parts(whole) | {"policy_loss": surrogate_loss}

    def learn(self, unroll: Unroll, pace: tf.Tensor, seed: tf.Tensor) -> tuple[Logs, Targets]:
        policy, history, weights = self.policy, unroll.history.rows(-1), self.policy.acting_weights
        before = policy.evaluate(unroll.history)
        targets = self.targets(unroll, before)

        def unflatten(flat: tf.Tensor) -> list[tuple[keras.Variable, tf.Tensor]]:
            pieces = tf.split(flat, [weight.value.shape.num_elements() for weight in weights])
            return [(weight, tf.reshape(piece, weight.shape)) for weight, piece in zip(weights, pieces, strict=True)]

        def parameters(flat: tf.Tensor) -> tf.Tensor:
            with keras.StatelessScope(unflatten(flat), initialize_variables=False):
                return policy.masked(policy.head(policy.features(history)), history.observation)

        step = trust_region_step(
            loss=lambda flat: self.loss(Outputs(parameters(flat), targets.old_values), targets, targets)[0],
            kl=lambda flat: masked_mean(policy.distribution.kl(before.parameters[:-1], parameters(flat)), unroll.real),
            weights=tf.concat([tf.reshape(weight.value, [-1]) for weight in weights], 0),
            max_kl=self.config.max_kl * pace,  # Steps of one size for ever would walk away from the optimum.
            config=self.config,
        )
        for weight, value in unflatten(step.weights):
            weight.assign(value)
        logs = self.epochs(unroll, lambda: targets, pace, seed)
        return logs | {"policy/step_kl": step.kl, "policy/step_fraction": step.fraction}, targets
