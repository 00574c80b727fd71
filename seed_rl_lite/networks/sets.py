"""Layers for sets and graphs. No weight depends on a set's size, and no result on its order or its padding.

N is the number of observations, S the padded size of a set, E that of a graph's edges, and H the width of an item.
"""

from collections.abc import Sequence
from typing import NamedTuple

import keras
import tensorflow as tf

from seed_rl_lite.envs.spaces import SetLeaves
from seed_rl_lite.named_state import Part
from seed_rl_lite.networks.layers import dense

_ROUNDS = 3  # A node hears from the nodes that are up to this many edges away.
_IGNORED = -1e9


class Items(NamedTuple):
    """The embeddings of one set's items."""

    rows: tf.Tensor  # [N, S, H], which is 0 on padding
    present: tf.Tensor  # [N, S, 1], which is 1 for a real item and 0 for padding


class ItemFeatures(NamedTuple):
    """Describes features that end in a row for each action: its item's `width` features, and whether it is present."""

    actions: int
    width: int

    def split(self, features: tf.Tensor) -> tuple[tf.Tensor, Items]:
        """Returns the leading features [..., F], and the `Items`, whose leading axes are merged into N."""
        size = self.actions * (self.width + 1)
        rows = tf.reshape(features[..., -size:], [-1, self.actions, self.width + 1])
        return features[..., :-size], Items(rows[..., :-1], rows[..., -1:])


def on_rows(layer: keras.Layer, x: tf.Tensor) -> tf.Tensor:
    """Applies a dense layer to `x` [N, S, F] as one matrix product, which is faster than N small ones."""
    y = layer(tf.reshape(x, [-1, x.shape[-1]]))
    return tf.reshape(y, [-1, x.shape[1], y.shape[-1]])


def fitted(x: tf.Tensor, size: int) -> tf.Tensor:
    """Cuts axis 1 of `x` to `size`, or pads it with zeros."""
    if x.shape[1] >= size:
        return x[:, :size]
    return tf.pad(x, [[0, 0], [0, size - x.shape[1]], *[[0, 0]] * (x.shape.rank - 2)])


class MessagePassing(Part):
    """One round in which each node hears from its neighbours, along and against the edges (Gilmer et al., 2017)."""

    def __init__(self, width: int) -> None:
        self.of_node, self.of_edge = dense(2 * width, gain=1.0), dense(2 * width, gain=1.0, use_bias=False)
        self.update = dense(width, "relu", gain=1.0)

    def __call__(self, nodes: tf.Tensor, ends: Sequence[tf.Tensor], edges: tf.Tensor | None) -> tf.Tensor:
        """Returns the new `nodes` [N, S, H].

        Args:
            nodes: [N, S, H], the nodes' embeddings.
            ends: The one-hot source and target of each edge, [N, E, S] each. They are 0 on padding.
            edges: [N, E, F], the edges' features, or None if they have none.
        """
        sent = tf.split(on_rows(self.of_node, nodes), 2, -1)
        added = [0.0, 0.0] if edges is None else tf.split(on_rows(self.of_edge, edges), 2, -1)
        heard = []
        for own, more, sender, receiver in zip(sent, added, ends, reversed(ends), strict=True):
            total = tf.matmul(receiver, tf.nn.relu(tf.matmul(sender, own) + more), transpose_a=True)
            # A sum would grow with the degree, and a mean would hide it.
            heard.append(total * tf.math.rsqrt(tf.maximum(tf.reduce_sum(receiver, 1), 1.0))[..., None])
        return nodes + on_rows(self.update, tf.concat([nodes, *heard], -1))


class ItemEncoder(Part):
    """Embeds each item of one set, together with the inputs that lie outside the sets."""

    def __init__(self, leaves: SetLeaves, width: int) -> None:
        self._leaves = leaves
        self.of_item, self.of_context = dense(width), dense(width, gain=1.0, use_bias=False)
        self.hidden = dense(width, "relu")
        self.rounds = [MessagePassing(width) for _ in range(_ROUNDS * (leaves.links is not None))]

    def __call__(self, inputs: Sequence[tf.Tensor], context: tf.Tensor | None) -> Items:
        """Returns the `Items`, given all the preprocessed leaves and the `context` [N, C]."""
        leaves = self._leaves
        x = on_rows(self.of_item, _joined(inputs, leaves.items))
        x = on_rows(self.hidden, tf.nn.relu(x if context is None else x + self.of_context(context)[:, None]))
        if leaves.links is not None:
            ends = [inputs[leaves.links][:, :, end] for end in range(2)]
            edges = _joined(inputs, leaves.edges) if leaves.edges else None
            for each in self.rounds:
                x = each(x, ends, edges)
        present = inputs[leaves.present][..., None]
        return Items(x * present, present)


class SetEncoder(Part):
    """Embeds the items of all sets, lets each attend to all the others (Vaswani et al., 2017), and pools each set."""

    def __init__(self, sets: Sequence[SetLeaves], width: int) -> None:
        self.width = width
        self.items = [ItemEncoder(leaves, width) for leaves in sets]
        self.attention, self.mix = dense(3 * width, gain=0.5, use_bias=False), dense(width, gain=0.5)

    def __call__(self, inputs: Sequence[tf.Tensor], context: tf.Tensor | None) -> tuple[tf.Tensor, list[Items]]:
        """Returns a summary [N, F] of all sets, and the `Items` of each. The summary of an empty set is 0."""
        sets = [encoder(inputs, context) for encoder in self.items]
        x, present = (tf.concat(list(parts), 1) for parts in zip(*sets, strict=True))
        queries, keys, values = tf.split(on_rows(self.attention, x), 3, -1)
        scores = tf.matmul(queries, keys, transpose_b=True) * self.width**-0.5
        weights = tf.nn.softmax(scores + _IGNORED * (1 - tf.reshape(present, [-1, 1, x.shape[1]])))
        x = tf.nn.relu(x + on_rows(self.mix, tf.matmul(weights, values))) * present
        rows = tf.split(x, [each.rows.shape[1] for each in sets], 1)
        sets = [Items(own, each.present) for own, each in zip(rows, sets, strict=True)]
        return tf.concat([part for each in sets for part in _pooled(each)], -1), sets


class Pointer(Part):
    """Combines each item with the features of the whole observation, so that a linear head can score it."""

    def __init__(self, layout: ItemFeatures) -> None:
        self.layout = layout
        self.of_item, self.of_features = dense(layout.width), dense(layout.width, gain=0.5, use_bias=False)

    def __call__(self, features: tf.Tensor, items: Items) -> tf.Tensor:
        """Returns `features` [N, F], followed by the rows that `ItemFeatures` describes."""
        rows, present = (fitted(x, self.layout.actions) for x in items)
        rows = tf.nn.relu(on_rows(self.of_item, rows) + self.of_features(features)[:, None])
        rows = tf.concat([rows, present], -1)
        return tf.concat([features, tf.reshape(rows, [-1, rows.shape[1] * rows.shape[2]])], -1)


def _joined(inputs: Sequence[tf.Tensor], indices: Sequence[int]) -> tf.Tensor:
    leaves = [inputs[index] for index in indices]
    return tf.concat([tf.reshape(x, [-1, x.shape[1], x.shape[2:].num_elements()]) for x in leaves], -1)


def _pooled(items: Items) -> list[tf.Tensor]:
    """Returns the mean and the maximum of the items, which are not negative, and the logarithm of their number."""
    count = tf.reduce_sum(items.present, 1)
    mean = tf.reduce_sum(items.rows, 1) / tf.maximum(count, 1.0)
    return [mean, tf.reduce_max(items.rows, 1), tf.math.log(1 + count) / 2]
