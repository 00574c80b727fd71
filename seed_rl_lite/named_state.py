"""Names each variable by the path of attributes, keys and indices that leads to it, such as `policy/head/bias`."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import keras
import numpy as np
import tensorflow as tf


class Part:
    """The base class of objects whose variables are checkpointed by attribute name.

    An attribute may hold variables directly, or inside other parts, Keras layers, lists and dicts. Checkpoints store
    each variable under its attribute path, so renaming an attribute needs a migration.
    """

    def members(self) -> Mapping[str, object]:
        """Returns the objects to search for variables: by default all attributes, named without leading underscores."""
        return {name.lstrip("_"): member for name, member in vars(self).items()}

    @property
    def weights(self) -> list[Any]:
        """Returns all the variables of this part, including those that are not trainable."""
        return list(named(self).values())


@dataclasses.dataclass(frozen=True)
class Slice:
    """Presents a range of a flat variable so that it is saved and restored like a separate variable."""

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
    """Yields the path and the object of each variable and part in `node`, once for every path that leads to it."""
    if id(node) in inside:
        return
    if isinstance(node, Stored | Part):
        yield "/".join(path), node
    for key, child in _children(node).items():
        yield from walk(child, (*path, str(key)), (*inside, id(node)))


def named(node: object) -> dict[str, Any]:
    """Returns the variables in `node` by path. A shared variable appears once, under its first path."""
    first: dict[int, tuple[str, Stored]] = {}
    for name, found in walk(node):
        if not isinstance(found, Part):
            first.setdefault(id(found), (name, found))
    return dict(first.values())


def trainable(node: object, excluding: object = ()) -> dict[str, Any]:
    """Finds the trainable variables of a network.

    Args:
        node: A `Part`, a Keras layer or a variable, or a list or dict of them.
        excluding: An object of the same kind, whose variables are left out.

    Returns:
        A dict from each variable's path within `node` to the variable.
    """
    excluded = set(map(id, named(excluding).values()))
    return {
        name: variable for name, variable in named(node).items() if variable.trainable and id(variable) not in excluded
    }


def size_of(node: object) -> int:
    """Returns the total number of elements in the variables of `node`."""
    return sum(math.prod(variable.shape) for variable in named(node).values())


def storage(variable: Stored) -> tf.Variable:
    """Returns the TensorFlow variable that holds the value of `variable`."""
    if isinstance(variable, Slice):
        return variable.flat
    return variable.value if isinstance(variable, keras.Variable) else variable


def _children(node: object) -> Mapping[Any, object]:
    """Returns the objects directly inside `node`, by the key that each adds to a path.

    Keras's plain layers, and ours, give their weights stable names such as kernel and bias. In other layers, a name may
    depend on how many layers the process has created, so the weight's position is used instead.
    """
    if isinstance(node, Part):
        return node.members()
    if isinstance(node, keras.Layer):
        by_name = {weight.name: weight for weight in node.weights}
        plain = type(node).__module__.startswith(("keras.", "seed_rl_lite.")) and not isinstance(node, keras.Model)
        return by_name if plain and len(by_name) == len(node.weights) else dict(enumerate(node.weights))
    if isinstance(node, keras.optimizers.Optimizer | tf.Module):
        return dict(enumerate(node.variables))
    if isinstance(node, Mapping):
        return node
    return dict(enumerate(node)) if isinstance(node, list | tuple) else {}
