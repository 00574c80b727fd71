"""What a run has done so far: the part of its state that is no variable."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from seed_rl_lite.config.runtime import RuntimeConfig
from seed_rl_lite.envs.episodes import Episodes

_EPISODES_FOR_A_BEST = 10  # Fewer would crown one lucky episode.


class Criterion(NamedTuple):
    """The metric by which one policy is better than another."""

    metric: str
    sign: float = 1.0  # -1 if lower is better.


TRAINING_RETURN = Criterion("episode_return")


def criterion_of(config: RuntimeConfig) -> Criterion:
    """Returns the metric that `best_model`, `--patience` and `tune` go by."""
    if config.eval_every_frames:
        return Criterion("eval/return")
    return Criterion(config.validation_loss, sign=-1.0) if config.validation_loss else TRAINING_RETURN


@dataclasses.dataclass
class EvalStats:
    """How the policy has done in its evaluations and on held-out data."""

    criterion: str = ""  # The figure that picks the best policy; empty if the returns of training do.
    figures: dict[str, float | None] = dataclasses.field(default_factory=dict)  # The latest.
    best: float | None = None  # With the sign that makes higher better.
    misses: int = 0  # Since the last that was better.
    steps: dict[str, int] = dataclasses.field(default_factory=dict)  # At the latest of each kind.


@dataclasses.dataclass
class RunStats:
    episodes: Episodes
    steps: int = 0  # Real transitions that were trained on.
    updates: int = 0  # Batches, and so the version of the newest weights.
    stale_steps: int = 0
    seconds: float = 0.0
    best_return: float | None = None
    best_weights: Iterable[Any] = ()
    evaluations: EvalStats = dataclasses.field(default_factory=EvalStats)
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
            self.best_return = score
            if not self.evaluations.criterion:
                self.best_weights = weights

    def judge(self, score: float, weights: Iterable[Any]) -> None:
        """Keeps `weights` if they are the best by the criterion. Of equals, the later has learned more."""
        evaluations = self.evaluations
        evaluations.misses = 0 if evaluations.best is None or score > evaluations.best else evaluations.misses + 1
        if evaluations.best is None or score >= evaluations.best:
            evaluations.best, self.best_weights = score, weights
