import tensorflow as tf

from ..off_policy.q_learning import FeedForwardQAgent
from .config import DQNConfig
from .loss import q_learning_loss


class DQNAgent(FeedForwardQAgent):
    config: DQNConfig

    def losses(
        self, atoms: tf.Tensor, reward: tf.Tensor, discount: tf.Tensor, later_atoms: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        return q_learning_loss(atoms[..., 0], reward, discount, later_atoms[..., 0], self.config.huber_delta)
