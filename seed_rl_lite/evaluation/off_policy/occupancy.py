"""Follows a policy through the logs, from each observation to the most similar logged steps and on to what followed."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse, spatial

_NEIGHBOURS = 32
_NEAREST, _WIDTH = 4, 3.0  # The width of the kernel is `_WIDTH` times the radius that holds `_NEAREST` steps.
_DIRECTIONS = 8  # Similarity is measured in at most this many directions of the observation.
_LEAST_GAIN = 0.1  # As a fraction of the gain of the most important direction.
_REMOTE, _SAMPLE = 0.995, 4000  # Remote is farther from its neighbours than this quantile of this many logged steps.
_ALWAYS_NEAR = 0.1  # In standard deviations.
_JITTER = 1e-3  # It breaks ties, so that equal observations do not all follow the same few steps.


def metric_of(sensitivity: np.ndarray, is_category: np.ndarray) -> np.ndarray:
    """Returns the map [D, d] from pairs of an observation and an action to the space in which they are compared.

    Args:
        sensitivity: [D, D], the mean outer product of the values' gradients.
        is_category: [A], whether each of the last A entries, which are the action's, belongs to a category.
    """
    size = len(sensitivity) - len(is_category)
    strengths, directions = (x[..., -_DIRECTIONS:] for x in np.linalg.eigh(sensitivity[:size, :size]))
    gains = np.maximum(np.sqrt(np.maximum(strengths, 0) / max(strengths[-1], 1e-30)), _LEAST_GAIN)
    of_action = np.where(is_category, 1.0, 0.2 / np.sqrt(max(1, np.sum(~is_category))))
    return sparse.block_diag([directions * gains, np.diag(of_action)]).toarray()


class Occupancy:
    """A Markov chain on the logged steps that stands for a policy, as in kernel-based RL (Ormoneit and Sen, 2002).

    Args:
        logged: [N, d], the logged pairs of an observation and an action.
        own: [R, d], every logged observation with the policy's action.
        successors: [N], the index in `own` of the observation that follows each logged step, or -1 after a termination.
        rng: The source of the jitter.

    Attributes:
        is_remote: [R], whether each of `own` lies at the edge of the logs or beyond, where the chain cannot follow it.
    """

    def __init__(self, logged: np.ndarray, own: np.ndarray, successors: np.ndarray, rng: np.random.Generator) -> None:
        logged, own = (x + _JITTER * rng.normal(size=x.shape) for x in (logged, own))
        tree = spatial.KDTree(logged)
        neighbours, weights, distances = _neighbours(tree, own)
        usual = _neighbours(tree, logged[:: len(logged) // _SAMPLE + 1])[2]
        self.is_remote = distances > max(np.quantile(usual, _REMOTE), _ALWAYS_NEAR)
        starts = np.arange(0, neighbours.size + 1, neighbours.shape[1])
        self._choice = sparse.csr_array((weights.ravel(), neighbours.ravel(), starts), (len(own), len(logged))).T
        self._successors = successors + 1

    def walk(self, starts: np.ndarray, steps: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields for each time step the probability [R] of each observation, and the weight [N] of each logged step."""
        rows = self._choice.shape[1]
        here: np.ndarray = np.bincount(starts, minlength=rows) / len(starts)
        for _ in range(steps):
            weights = self._choice @ here
            yield here, weights
            here = np.bincount(self._successors, weights, rows + 1)[1:]


def _neighbours(tree: spatial.KDTree, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the nearest logged steps [M, K] to `points` [M, d], their weights [M, K], and their mean distance [M].

    The kernel is as wide as the nearest few require, so that a few close steps are not drowned by many distant ones.
    """
    distances, neighbours = tree.query(points, range(1, min(_NEIGHBOURS, tree.n) + 1), eps=0.5)
    weights = np.exp(-np.square(distances / (_WIDTH * distances[:, :_NEAREST].max(1, keepdims=True))))
    weights /= weights.sum(1, keepdims=True)
    return neighbours, weights, np.sum(weights * distances, 1)
