"""The policy that `load_policy` returns. It is an export that also accepts demonstrations, if trained for that."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from seed_rl_lite.errors import require
from seed_rl_lite.export.loaded_policy import LoadedPolicy, named_leaves


class TrainedPolicy(LoadedPolicy):
    """A `LoadedPolicy` with few-shot imitation."""

    _has_task = False

    @property
    def needs_demonstrations(self) -> bool:
        """Whether `imitate` must be called before the policy can act."""
        return "embed" in self.functions and not self._has_task

    def imitate(self, episodes: Iterable[Any]) -> np.ndarray:
        """Conditions the policy on the task that the demonstrations show, and resets it for a new episode.

        Args:
            episodes: The demonstrations. Each has `observations` and `actions`, as attributes, as keys or as a pair.
                Both are nested like their spaces, and have time as their first axis.

        Returns:
            The task's embedding, [embedding_size].
        """
        require("embed" in self._specs, "only a policy that was trained with --context_episodes takes demonstrations")
        steps = [self._demonstrated(episode) for episode in episodes]
        require(bool(steps), "imitate needs at least one episode")
        longest = max(len(episode["mask"]) for episode in steps)
        inputs = {name: np.stack([_padded(episode[name], longest) for episode in steps]) for name in steps[0]}
        outputs = self._call("embed", inputs)
        require(np.isfinite(outputs["embedding"]).all(), "the demonstrations hold a NaN or infinite number")
        self._first_state, self._has_task = outputs["state"], True
        self.reset()
        return outputs["embedding"]

    def _call(self, function: str, inputs: Mapping[str, np.ndarray], *seed: np.ndarray) -> dict[str, np.ndarray]:
        ready = function == "embed" or not self.needs_demonstrations
        require(ready, "this policy must first be shown its task: call policy.imitate(episodes)")
        return super()._call(function, inputs, *seed)

    def _demonstrated(self, episode: Any) -> dict[str, np.ndarray]:
        """Returns an episode's arrays by name, with one row per action. A final observation is left out."""
        parts = episode if isinstance(episode, Mapping | Sequence) else vars(episode)
        keys: Sequence[Any] = ("observations", "actions") if isinstance(parts, Mapping) else (0, 1)
        try:
            named = [
                *named_leaves(self._observation_names, parts[keys[0]]),
                *named_leaves(self._action_names, parts[keys[1]]),
            ]
            length = len(named[-1][1])
            fits = length > 0 and all(len(rows) - length in (0, 1) for _, rows in named)
        except (LookupError, TypeError):
            fits = False
        require(
            fits,
            "each episode must have observations and actions, nested as their spaces are, with a row for each step",
        )
        return {name: np.asarray(rows)[:length] for name, rows in named} | {"mask": np.ones(length, bool)}


def _padded(rows: np.ndarray, length: int) -> np.ndarray:
    return np.pad(rows, [(0, length - len(rows)), *[(0, 0)] * (rows.ndim - 1)])
