"""The counters and scores of a run, which are the part of its state that is not held in variables."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from seed_rl_lite.config.runtime import RuntimeConfig
from seed_rl_lite.envs.episodes import Episodes

_EPISODES_FOR_A_BEST = 10  # With fewer, one lucky episode could decide which policy is best.


class Criterion(NamedTuple):
    """Names the metric by which policies are compared."""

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
    """Records how the policy has done in evaluations and on validation data.

    Attributes:
        criterion: The metric that selects the best policy. It is empty if the training returns do.
        figures: The latest value of each metric.
        best: The best value of the criterion so far, with the sign that makes higher better.
        misses: The number of results since the criterion last improved.
        steps: The run's step count at the latest evaluation and at the latest validation.
    """

    criterion: str = ""
    figures: dict[str, float | None] = dataclasses.field(default_factory=dict)
    best: float | None = None
    misses: int = 0
    steps: dict[str, int] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass
class RunStats:
    """Records what a run has done so far.

    Attributes:
        episodes: The statistics of the finished episodes.
        steps: The number of steps that were passed to training, not counting padding.
        updates: The number of rounds that were trained on, which is also the version of the newest weights.
        stale_steps: The number of steps that were masked because they exceeded `--max_policy_lag`.
        seconds: The run's elapsed time.
        best_return: The highest mean return of the recent training episodes so far.
        best_weights: The weights of the best policy so far.
        evaluations: The results of evaluation and validation.
    """

    episodes: Episodes
    steps: int = 0
    updates: int = 0
    stale_steps: int = 0
    seconds: float = 0.0
    best_return: float | None = None
    best_weights: Iterable[Any] = ()
    evaluations: EvalStats = dataclasses.field(default_factory=EvalStats)
    _sums: dict[str, float] = dataclasses.field(default_factory=dict)
    _counts: dict[str, int] = dataclasses.field(default_factory=dict)

    def log(self, values: dict[str, float]) -> None:
        """Adds `values` to the means that `take_logs` returns."""
        for name, value in values.items():
            self._sums[name] = self._sums.get(name, 0.0) + value
            self._counts[name] = self._counts.get(name, 0) + 1

    def take_logs(self) -> dict[str, float | None]:
        """Returns the mean of each log since the last call, or None for a log that was not finite."""
        means = {name: x / self._counts[name] if math.isfinite(x) else None for name, x in self._sums.items()}
        self._sums, self._counts = {}, {}
        return means

    def consider(self, weights: Iterable[Any]) -> None:
        """Tracks the best training return, and keeps its `weights` unless another criterion selects the best policy."""
        score = self.episodes.mean_return
        if score is None or len(self.episodes.recent) < _EPISODES_FOR_A_BEST:
            return
        if self.best_return is None or score >= self.best_return:
            self.best_return = score
            if not self.evaluations.criterion:
                self.best_weights = weights

    def judge(self, score: float, weights: Iterable[Any]) -> None:
        """Keeps `weights` if `score` is the best so far. A tie goes to the later weights, which have trained longer."""
        evaluations = self.evaluations
        evaluations.misses = 0 if evaluations.best is None or score > evaluations.best else evaluations.misses + 1
        if evaluations.best is None or score >= evaluations.best:
            evaluations.best, self.best_weights = score, weights
