"""Stops bad data where it arises, while its environment can still be named."""

from typing import Any

import numpy as np

from seed_rl_lite.envs.source import EnvSource
from seed_rl_lite.envs.spaces import MASK_KEY
from seed_rl_lite.envs.steps import Steps
from seed_rl_lite.errors import BadData


class StepChecker:
    """Checks the rows of one group, whose first environment has number `first`."""

    def __init__(self, source: EnvSource, steps: Steps, first: int) -> None:
        self._source, self._steps, self._first = source, steps, first
        observed = list(zip(source.spaces.observation_leaves, steps.observation, strict=True))
        self._floats = [("reward", steps.reward)]
        self._floats += [(leaf.name("observation"), x) for leaf, x in observed if x.dtype.kind == "f"]
        self._discrete = [(leaf, x.reshape(len(x), -1)) for leaf, x in observed if leaf.choices is not None]
        self._masks = [steps.observation[i].reshape(len(steps.done), -1) for i in source.spaces.mask_leaves]
        self._choice_starts = np.cumsum([0, *source.spaces.choice_sizes[:-1]])

    def check_shapes(self, observation: Any, batch_shape: tuple[int, ...] = ()) -> None:
        """NumPy would broadcast some wrong shapes into the buffers without a word."""
        for leaf in self._source.spaces.observation_leaves:
            shape = np.shape(leaf.pick(observation))
            if [n for n in shape if n != 1] != [n for n in (*batch_shape, *leaf.space.shape) if n != 1]:
                raise BadData(
                    f"{self._source.name} returned an {leaf.name('observation')} of shape "
                    f"{shape[len(batch_shape) :]}, but its space has shape {leaf.space.shape}"
                )

    def check(self) -> None:
        for name, values in self._floats:
            self._require(np.isfinite(values), f"a NaN or infinite {name}")
        for leaf, values in self._discrete:
            indices = values - np.ravel(leaf.space.start)
            self._require((indices >= 0) & (indices < leaf.choices), "a discrete observation outside its space")
        if self._masks:
            possible = np.logical_or.reduceat(np.concatenate(self._masks, 1) != 0, self._choice_starts, axis=1)
            self._require(possible | self._steps.done[:, None], f"an {MASK_KEY} that allows no action")

    def _require(self, good: np.ndarray, fault: str) -> None:
        if not good.all():
            index = self._first + np.argwhere(~good)[0, 0]
            raise BadData(f"environment {index} of {self._source.name} returned {fault}")
