"""Names for variables, such as `policy/head/bias`: the path of attributes, keys and indices that leads to each."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import keras
import numpy as np
import tensorflow as tf


class Part:
    """Something that holds variables, directly or in other parts, Keras layers, lists and dicts.

    Checkpoints use the attributes' names, so renaming one needs a migration.
    """

    def members(self) -> Mapping[str, object]:
        """Where to look for variables, by name."""
        return {name.lstrip("_"): member for name, member in vars(self).items()}

    @property
    def weights(self) -> list[Any]:
        return list(named(self).values())


@dataclasses.dataclass(frozen=True)
class Slice:
    """A stretch of a flat variable that is saved and restored as a variable of its own."""

    flat: tf.Variable
    start: int
    shape: tuple[int, ...]
    trainable = False

    def numpy(self) -> np.ndarray:
        return self._view().numpy().reshape(self.shape)

    def assign(self, value: np.ndarray) -> None:
        self._view().assign(np.ravel(value))

    def _view(self) -> Any:
        return self.flat[self.start : self.start + math.prod(self.shape)]


Stored: TypeAlias = keras.Variable | tf.Variable | Slice


def walk(node: object, path: tuple[str, ...] = (), inside: tuple[int, ...] = ()) -> Iterator[tuple[str, Stored | Part]]:
    """Each variable and part in `node`, once for every path to it."""
    if id(node) in inside:
        return
    if isinstance(node, Stored | Part):
        yield "/".join(path), node
    for key, child in _children(node).items():
        yield from walk(child, (*path, str(key)), (*inside, id(node)))


def named(node: object) -> dict[str, Any]:
    """Each variable in `node`. One that is shared goes by its first name."""
    first: dict[int, tuple[str, Stored]] = {}
    for name, found in walk(node):
        if not isinstance(found, Part):
            first.setdefault(id(found), (name, found))
    return dict(first.values())


def trainable(node: object, excluding: object = ()) -> dict[str, Any]:
    excluded = set(map(id, named(excluding).values()))
    return {
        name: variable for name, variable in named(node).items() if variable.trainable and id(variable) not in excluded
    }


def size_of(node: object) -> int:
    """How many numbers its variables hold."""
    return sum(math.prod(variable.shape) for variable in named(node).values())


def storage(variable: Stored) -> tf.Variable:
    """The TensorFlow variable that holds the value."""
    if isinstance(variable, Slice):
        return variable.flat
    return variable.value if isinstance(variable, keras.Variable) else variable


def _children(node: object) -> Mapping[Any, object]:
    if isinstance(node, Part):
        return node.members()
    if isinstance(node, keras.Layer):
        # Keras's plain layers, and ours, call their weights kernel, bias and so on. In any other, a name may hold
        # a counter of the layers that the process has made, so the position is used.
        by_name = {weight.name: weight for weight in node.weights}
        plain = type(node).__module__.startswith(("keras.", "seed_rl_lite.")) and not isinstance(node, keras.Model)
        return by_name if plain and len(by_name) == len(node.weights) else dict(enumerate(node.weights))
    if isinstance(node, keras.optimizers.Optimizer | tf.Module):
        return dict(enumerate(node.variables))
    if isinstance(node, Mapping):
        return node
    return dict(enumerate(node)) if isinstance(node, list | tuple) else {}
