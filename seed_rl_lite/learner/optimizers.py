"""Adam, AdamW and RMSprop as Keras defines them, but on one flat vector and with state that can be held still."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import tensorflow as tf

Moments = Mapping[str, tf.Tensor]


def adam(gradient: tf.Tensor, moments: Moments, step: tf.Tensor, heed: tf.Tensor) -> tuple[tf.Tensor, Moments]:
    """Kingma and Ba, 2015, in the order of computation that ends their section 2. `step` counts from 1."""
    momentum = moments["momentum"] + (gradient - moments["momentum"]) * (heed * (1 - 0.9))
    velocity = moments["velocity"] + (tf.square(gradient) - moments["velocity"]) * (heed * (1 - 0.999))
    correction = tf.sqrt(1 - 0.999**step) / (1 - 0.9**step)
    return momentum * correction / (tf.sqrt(velocity) + 1e-7), {"momentum": momentum, "velocity": velocity}


def rmsprop(gradient: tf.Tensor, moments: Moments, step: tf.Tensor, heed: tf.Tensor) -> tuple[tf.Tensor, Moments]:
    velocity = moments["velocity"] + (tf.square(gradient) - moments["velocity"]) * (heed * (1 - 0.99))
    return gradient / tf.sqrt(velocity + 1e-10), {"velocity": velocity}


class Rule(NamedTuple):
    """`direction` maps a gradient [N] to the step at a learning rate of 1, and to the next moments.

    Its last argument is 1, or 0 to leave the moments as they are.
    """

    direction: Callable[[tf.Tensor, Moments, tf.Tensor, tf.Tensor], tuple[tf.Tensor, Moments]]
    moments: tuple[str, ...]


_ADAM = Rule(adam, ("momentum", "velocity"))
RULES = {"adam": _ADAM, "adamw": _ADAM, "rmsprop": Rule(rmsprop, ("velocity",))}  # `Descent` adds the decay.
