import tensorflow as tf

from ..off_policy.q_learning import FeedForwardQAgent
from .loss import categorical_loss


class C51Agent(FeedForwardQAgent):
    def losses(
        self, atoms: tf.Tensor, reward: tf.Tensor, discount: tf.Tensor, later_atoms: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        assert self.policy.support is not None
        losses = categorical_loss(atoms, reward, discount, later_atoms, self.policy.support)
        return losses, tf.abs(losses)
