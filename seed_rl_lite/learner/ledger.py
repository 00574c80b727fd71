"""What a run has done so far: the part of its state that is no variable."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any

from seed_rl_lite.learner.episodes import Episodes

_EPISODES_FOR_A_BEST = 10  # Fewer would crown one lucky episode.


@dataclasses.dataclass
class Ledger:
    episodes: Episodes
    steps: int = 0  # Real transitions that were trained on.
    updates: int = 0  # Batches, and so the version of the newest weights.
    stale_steps: int = 0
    seconds: float = 0.0
    best_return: float | None = None
    best_weights: Iterable[Any] = ()
    _sums: dict[str, float] = dataclasses.field(default_factory=dict)
    _counts: dict[str, int] = dataclasses.field(default_factory=dict)

    def log(self, values: dict[str, float]) -> None:
        for name, value in values.items():
            self._sums[name] = self._sums.get(name, 0.0) + value
            self._counts[name] = self._counts.get(name, 0) + 1

    def take_logs(self) -> dict[str, float | None]:
        """Means since the last call; None where a value was not finite."""
        means = {name: x / self._counts[name] if math.isfinite(x) else None for name, x in self._sums.items()}
        self._sums, self._counts = {}, {}
        return means

    def consider(self, weights: Iterable[Any]) -> None:
        """Keeps `weights` if the recent episodes are the best so far."""
        score = self.episodes.mean_return
        if score is None or len(self.episodes.recent) < _EPISODES_FOR_A_BEST:
            return
        if self.best_return is None or score >= self.best_return:
            self.best_return, self.best_weights = score, weights
