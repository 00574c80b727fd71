"""The dense layer from which all networks are built."""

import keras
import tensorflow as tf


def relu_norm(x: tf.Tensor) -> tf.Tensor:
    """Applies ReLU, then layer normalisation without weights, except below 8 units, where it would erase too much."""
    x = tf.nn.relu(x)
    if x.shape[-1] < 8:
        return x
    exact = tf.cast(x, tf.float32)
    centred = exact - tf.reduce_mean(exact, -1, keepdims=True)
    return tf.cast(centred * tf.math.rsqrt(tf.reduce_mean(centred * centred, -1, keepdims=True) + 0.01), x.dtype)


def dense(units: int, activation: str | None = None, gain: float = 2**0.5, **kwargs: object) -> keras.Layer:
    """Creates a dense layer whose kernel has an orthogonal initialisation with the given `gain`."""
    function = relu_norm if activation == "relu_norm" else activation
    return keras.layers.Dense(units, function, kernel_initializer=keras.initializers.Orthogonal(gain), **kwargs)
