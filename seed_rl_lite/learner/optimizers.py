"""Adam, AdamW and RMSprop as Keras defines them, but on one flat vector and with the option to skip a step."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import tensorflow as tf

Moments = Mapping[str, tf.Tensor]


def adam(gradient: tf.Tensor, moments: Moments, step: tf.Tensor, applied: tf.Tensor) -> tuple[tf.Tensor, Moments]:
    """Computes Adam's step (Kingma and Ba, 2015), in the form at the end of their section 2. `step` counts from 1."""
    momentum = moments["momentum"] + (gradient - moments["momentum"]) * (applied * (1 - 0.9))
    velocity = moments["velocity"] + (tf.square(gradient) - moments["velocity"]) * (applied * (1 - 0.999))
    correction = tf.sqrt(1 - 0.999**step) / (1 - 0.9**step)
    return momentum * correction / (tf.sqrt(velocity) + 1e-7), {"momentum": momentum, "velocity": velocity}


def rmsprop(gradient: tf.Tensor, moments: Moments, step: tf.Tensor, applied: tf.Tensor) -> tuple[tf.Tensor, Moments]:
    """Computes RMSprop's step, without momentum or centring."""
    velocity = moments["velocity"] + (tf.square(gradient) - moments["velocity"]) * (applied * (1 - 0.99))
    return gradient / tf.sqrt(velocity + 1e-10), {"velocity": velocity}


class Rule(NamedTuple):
    """Describes an optimizer.

    Attributes:
        direction: A function of the gradient [N], the moments, the step count and `applied`. It returns the step [N] at
            a learning rate of 1, and the next moments. `applied` is 1, or 0 to leave the moments unchanged.
        moments: The names of the moments that the optimizer keeps.
    """

    direction: Callable[[tf.Tensor, Moments, tf.Tensor, tf.Tensor], tuple[tf.Tensor, Moments]]
    moments: tuple[str, ...]


_ADAM = Rule(adam, ("momentum", "velocity"))
RULES = {"adam": _ADAM, "adamw": _ADAM, "rmsprop": Rule(rmsprop, ("velocity",))}  # `Descent` adds AdamW's decay.
