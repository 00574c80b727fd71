"""Encoders, which turn the preprocessed leaves of an observation into one feature vector."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import keras
import tensorflow as tf

from seed_rl_lite.config.runtime import RuntimeConfig
from seed_rl_lite.envs.critic_keys import acting_spaces, critic_leaves
from seed_rl_lite.envs.images import ImageLayout, layout_of
from seed_rl_lite.envs.spaces import Spaces, nest
from seed_rl_lite.errors import UserError, one_line, require
from seed_rl_lite.named_state import Part

# A custom encoder is a layer, which all towers share, or a function that creates a layer for each tower.
CustomEncoder: TypeAlias = keras.Layer | Callable[[], keras.Layer]

_PLAIN_CNNS = {  # Filters, size and stride of each convolution, then the units of the dense layer.
    "small": (((16, 8, 4), (32, 4, 2)), 256),  # Mnih et al., 2013.
    "nature": (((32, 8, 4), (64, 4, 2), (64, 3, 1)), 512),  # Mnih et al., 2015.
    "grid": (((16, 3, 1), (32, 3, 1)), 128),  # A stride of 1 skips no cell of the grid.
}
_MADE_BY_FIT = ("train_function", "test_function", "predict_function")  # A pretrained model has these, unused here.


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


class Conv(keras.layers.Conv2D):
    """A convolution that pads its input explicitly when the kernel is larger than the input.

    Without that, oneDNN's gradient is 100 times as slow in this case.
    """

    def convolution_op(self, inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        (size, _), (stride, _), sides = self.kernel_size, self.strides, inputs.shape[1:3]
        if min(sides) >= size:
            return super().convolution_op(inputs, kernel)
        margins = [max(size - 1 - (side - 1) % stride, 0) for side in sides]
        padded = tf.pad(inputs, [[0, 0], *([x // 2, x - x // 2] for x in margins), [0, 0]])
        return keras.ops.conv(padded, kernel, stride, "valid", "channels_last")


def convolution(filters: int, size: int, stride: int, padding: str, activation: str | None, gain: float) -> keras.Layer:
    initializer = keras.initializers.Orthogonal(gain)
    return Conv(filters, size, stride, padding, "channels_last", activation=activation, kernel_initializer=initializer)


class PlainCnn(Part):
    """One of the CNNs in `_PLAIN_CNNS`. It pads images that are too small for the published architecture."""

    def __init__(self, kind: str, side: int) -> None:
        padding = "valid" if side >= (7 if kind == "grid" else 36) else "same"
        shapes, units = _PLAIN_CNNS[kind]
        self.convs = [convolution(*shape, padding, "relu", 2**0.5) for shape in shapes]
        self.projection = dense(units, "relu")

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        for conv in self.convs:
            x = conv(x)
        return self.projection(flattened(x))


class ImpalaCnn(Part):
    """The residual network of Espeholt et al., 2018, figure 3."""

    def __init__(self, under_xla: bool) -> None:
        self._under_xla = under_xla
        self.stacks = [[convolution(filters, 3, 1, "same", None, 1.0) for _ in range(5)] for filters in (16, 32, 32)]
        self.projection = dense(256, "relu")

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        for entry, *blocks in self.stacks:
            x = pooled_by_slices(entry(x)) if self._under_xla else tf.nn.max_pool2d(entry(x), 3, 2, "SAME")
            for first, second in (blocks[:2], blocks[2:]):
                x += second(tf.nn.relu(first(tf.nn.relu(x))))
        return self.projection(flattened(tf.nn.relu(x)))


class Encoder(Part):
    """Applies a CNN to each image and then one MLP to all inputs. A custom encoder replaces both.

    It reads the leaves of `--critic_keys` only if it `is_critic`.
    """

    def __init__(
        self, spaces: Spaces, config: RuntimeConfig, custom: CustomEncoder | None, is_critic: bool = False
    ) -> None:
        require(
            not (config.critic_keys and isinstance(custom, keras.Layer)),
            "with --critic_keys, the policy and the critic cannot share one encoder: pass a function that makes one",
        )
        unread = () if is_critic else config.critic_keys
        self._spaces, hidden = acting_spaces(spaces, unread), critic_leaves(spaces, unread)
        self._read = [index for index in range(len(spaces.own_leaves)) if index not in hidden]
        outer_policy = keras.config.dtype_policy()
        keras.config.set_dtype_policy("mixed_bfloat16" if config.mixed_precision else "float32")
        try:
            self.custom = custom() if callable(custom) and not isinstance(custom, keras.Layer | tf.Module) else custom
            fits = custom is None or isinstance(self.custom, keras.Layer)
            require(fits, f"encoder must be a layer of Keras 3, or a function that makes one, not {self.custom!r}")
            plain = custom is not None or config.image_encoder() is not None
            layouts = [layout_of(config, leaf) for leaf in self._spaces.own_leaves]
            self.cnns = [_cnn(config, layout) if layout and not plain else None for layout in layouts]
            self.mlp = [] if custom else [dense(size, config.activation) for size in config.mlp_sizes]
        finally:
            keras.config.set_dtype_policy(outer_policy)

    def members(self) -> Mapping[str, object]:
        return {"custom": [] if self.custom is None else self.custom.weights, "cnns": self.cnns, "mlp": self.mlp}

    def encode(self, leaves: Sequence[tf.Tensor], context: Sequence[tf.Tensor]) -> tf.Tensor:
        """Returns float32 features [N, F], given the `leaves` [N, ...] and the additional inputs `context` [N, C]."""
        leaves = [leaves[index] for index in self._read]
        if self.custom is not None:
            parts = [_own_features(self.custom, nest(self._spaces.observation, leaves))]
        else:
            parts = [x if cnn is None else cnn(x) for cnn, x in zip(self.cnns, leaves, strict=True)]
        x = tf.concat([*(tf.cast(flattened(part), tf.float32) for part in parts), *context], -1)
        for layer in self.mlp:
            x = layer(x)
        return tf.cast(x, tf.float32)


def _own_features(encoder: keras.Layer, observation: Any) -> tf.Tensor:
    """Calls the user's encoder, and checks it."""
    try:
        features = encoder(observation)
    except Exception as error:  # Such as a convolution that gets a VAE's latents, or a dense layer that gets a dict.
        shapes = tf.nest.map_structure(lambda x: f"[{', '.join(['N', *map(str, x.shape[1:])])}]", observation)
        reason = one_line(error).replace("\x1b[1m", "").replace("\x1b[0m", "")
        raise UserError(
            f"the encoder fails on its input {shapes}, with {reason:.300}: make it read that input, in which "
            "--vae_latent_size replaces each image by its latents"
        ) from error
    finally:  # Only now do all its layers exist, and a `tf.function` may itself be why the call failed.
        require(
            not _has_tf_function(encoder, set()),
            "the encoder has a tf.function, whose weights target networks and exports could not replace: take "
            "@tf.function off its layers, which are compiled anyway",
        )
    got = f"shape {features.shape}" if tf.is_tensor(features) else f"a {type(features).__name__}"
    require(
        tf.is_tensor(features) and features.shape.rank > 0 and features.shape[1:].is_fully_defined(),
        f"the encoder returns {got}: return one tensor [N, ...] whose other axes have fixed sizes",
    )
    return features


def _has_tf_function(node: object, seen: set[int]) -> bool:
    """Returns whether a layer, or any layer inside it, has a `tf.function` as a method or an attribute.

    Such a function keeps the values that it captured on its first call, which Keras may make before weights exist.
    """
    if id(node) in seen:
        return False
    seen.add(id(node))
    if isinstance(node, keras.Layer):
        methods = {name: x for cls in reversed(type(node).__mro__) for name, x in vars(cls).items()}
        seen.update(id(getattr(node, name, None)) for name in _MADE_BY_FIT)
        children = list((methods | vars(node)).values())
    else:
        children = list(node.values() if isinstance(node, dict) else node if isinstance(node, list | tuple) else ())
    is_function = isinstance(node, tf.types.experimental.PolymorphicFunction)
    return is_function or any(_has_tf_function(child, seen) for child in children)


def pooled_by_slices(x: tf.Tensor) -> tf.Tensor:
    """Computes `max_pool2d(x, 3, 2, "SAME")` from slices of `x` [N, H, W, C].

    Under XLA, the built-in operation has no deterministic gradient, and no second-order gradient in bfloat16.
    """
    for axis in (2, 1):
        size, before = x.shape[axis], (slice(None),) * axis
        edges = [[size % 2, 1] if other == axis else [0, 0] for other in range(4)]
        padded = tf.pad(x, edges, constant_values=x.dtype.min)
        left, middle, right = (padded[(*before, slice(start, start + size, 2))] for start in range(3))
        x = tf.maximum(tf.maximum(left, middle), right)
    return x


def _cnn(config: RuntimeConfig, layout: ImageLayout) -> PlainCnn | ImpalaCnn:
    if config.cnn == "impala":
        return ImpalaCnn(under_xla=config.xla == "on" or bool(tf.config.get_visible_devices("GPU")))
    return PlainCnn(config.cnn, min(layout.height, layout.width))


def flattened(x: tf.Tensor) -> tf.Tensor:
    """Reshapes [N, ...] to [N, size]."""
    return x if x.shape.rank == 2 else tf.reshape(x, [-1, x.shape[1:].num_elements()])
