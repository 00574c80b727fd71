import tensorflow as tf

from seed_rl_lite.learner.agent import Unroll

from ..policy_gradient.agent import ActorCriticAgent
from .config import VTraceConfig
from .loss import vtrace_targets


class VTraceAgent(ActorCriticAgent):
    config: VTraceConfig

    def estimate(
        self,
        unroll: Unroll,
        rewards: tf.Tensor,
        values: tf.Tensor,
        log_probs: tf.Tensor,
        behaviour_log_probs: tf.Tensor,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        return vtrace_targets(
            self.config, log_probs - behaviour_log_probs, rewards, values, unroll.terminated, unroll.real
        )
