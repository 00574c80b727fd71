"""A TensorFlow Probability distribution for the spaces that none of its own classes covers."""

from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp

tfd = tfp.distributions


class ActionDistribution(tfd.Distribution):  # type: ignore[name-defined]
    """Wraps a `ParametricDistribution` and its parameters. The underscored methods are TFP's hooks for subclasses."""

    def __init__(self, family: Any, logits: tf.Tensor) -> None:
        self.family, self.logits = family, logits
        self._example = family.to_action(tf.zeros([family.draw_size]))
        continuous = set(family.roles()) <= {"mean", "scale"}
        super().__init__(
            dtype=tf.nest.map_structure(lambda leaf: leaf.dtype, self._example),
            reparameterization_type=tfd.FULLY_REPARAMETERIZED if continuous else tfd.NOT_REPARAMETERIZED,
            validate_args=False,
            allow_nan_stats=True,
            parameters={"family": family, "logits": logits},
            name="ActionDistribution",
        )

    def _batch_shape(self) -> tf.TensorShape:
        return self.logits.shape[:-1]

    def _batch_shape_tensor(self) -> tf.Tensor:
        return tf.shape(self.logits)[:-1]

    def _event_shape(self) -> Any:
        return tf.nest.map_structure(lambda leaf: leaf.shape, self._example)

    def _event_shape_tensor(self) -> Any:
        return tf.nest.map_structure(tf.shape, self._example)

    def _sample_n(self, n: tf.Tensor, seed: Any = None) -> Any:
        copies = tf.broadcast_to(self.logits, tf.concat([[n], tf.shape(self.logits)], 0))
        return self.family.sample(copies, tfp.random.sanitize_seed(seed))

    def _log_prob(self, value: Any) -> tf.Tensor:
        return self.family.log_prob(self.logits, value)

    def _entropy(self) -> tf.Tensor:
        return self.family.entropy(self.logits)

    def _mode(self) -> Any:
        return self.family.mode(self.logits)


@tfd.RegisterKL(ActionDistribution, ActionDistribution)
def _kl(p: ActionDistribution, q: ActionDistribution, name: str | None = None) -> tf.Tensor:
    return p.family.kl_divergence(p.logits, q.logits)
