"""The counters and scores of a run, which are the part of its state that is not held in variables."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from seed_rl_lite.config.runtime import RuntimeConfig
from seed_rl_lite.envs.episodes import WINDOW, Episodes
from seed_rl_lite.inference.games.opponents import OpponentPool

EPISODES_FOR_A_BEST = 10  # With fewer, one lucky episode could decide which policy is best.


class Criterion(NamedTuple):
    """Names the metric by which policies are compared."""

    metric: str
    sign: float = 1.0  # -1 if lower is better.


TRAINING_RETURN = Criterion("episode_return")
BEST_RETURN, BEST_COST = "best/return", "best/episode_cost"  # With `--cost_limit`, the metrics of the best policy.


def criterion_of(config: RuntimeConfig) -> Criterion:
    """Returns the metric that `best_model`, `--patience` and `tune` go by."""
    if config.eval_every_frames or config.competitive is True or config.cost_limit is not None:
        return Criterion("eval/return")
    return Criterion(config.validation_loss, config.validation_sign) if config.validation_loss else TRAINING_RETURN


@dataclasses.dataclass
class EvalStats:
    """Records how the policy has done in evaluations and on validation data.

    Attributes:
        criterion: The metric that selects the best policy. It is empty if the training returns do.
        figures: The latest value of each metric.
        best: The best value of the criterion so far, with the sign that makes higher better.
        misses: The number of results since the criterion last improved.
        steps: The run's step count at the latest evaluation and at the latest validation.
        first: The criterion's first value, with the same sign as `best`.
        latest: Its latest value, with that sign.
        noise: The standard error of the difference between `best` and `latest`.
        best_noise: The standard error of `best`.
        holds_its_own: Whether the latest policy has played the best one in a competitive game, and not clearly lost.
        best_excess: By how much the best policy's cost may exceed `--cost_limit`.
        latest_excess: The same for the policy that was evaluated last.
    """

    criterion: str = ""
    figures: dict[str, float | None] = dataclasses.field(default_factory=dict)
    best: float | None = None
    misses: int = 0
    steps: dict[str, int] = dataclasses.field(default_factory=dict)
    first: float | None = None
    latest: float | None = None
    noise: float = 0.0
    best_noise: float = 0.0
    holds_its_own: bool = False
    best_excess: float = 0.0
    latest_excess: float = 0.0


class _Candidate(NamedTuple):
    weights: Sequence[Any]
    returns: np.ndarray  # Those of the recent episodes, when these weights began to act.
    episodes: int  # The number of episodes that had ended by then.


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
        best_spread: The standard deviation and the number of the returns behind `best_return`.
        best_weights: The weights of the best policy so far, for each team. It is empty until there is one.
        evaluations: The results of evaluation and validation.
        opponents: The earlier policies that `--past_opponents` plays against.
    """

    episodes: Episodes
    steps: int = 0
    updates: int = 0
    stale_steps: int = 0
    seconds: float = 0.0
    best_return: float | None = None
    best_spread: tuple[float, int] = (0.0, WINDOW)
    best_weights: Sequence[Any] = ()
    evaluations: EvalStats = dataclasses.field(default_factory=EvalStats)
    opponents: OpponentPool = dataclasses.field(default_factory=OpponentPool)
    _candidate: _Candidate | None = None
    _task_began: tuple[int, float] = (0, 0)  # The steps and the episodes after which the current task's episodes count.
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

    def comparable_returns(self) -> np.ndarray:
        """Returns those of the recent returns that were earned since the task last changed, oldest first."""
        count = int(max(0, min(len(self.episodes.recent), self._episode_count() - self._task_began[1])))
        return np.array([total for total, _ in self.episodes.recent][len(self.episodes.recent) - count :])

    def change_task(self, steps: int) -> None:
        """Starts the search for the best training return afresh, with the episodes that end after `steps`."""
        self._task_began, self._candidate, self.best_return = (steps, math.inf), None, None
        self.episodes.opening, self.episodes.later_count = [], self._episode_count()
        if not self.evaluations.criterion:
            self.best_weights = ()

    def consider(self, weights: Sequence[Any], num_envs: int) -> None:
        """Tracks the best training return, and keeps its `weights` unless another criterion selects the best policy.

        The recent episodes were played by earlier weights, and these may have collapsed since. So they are only a
        candidate, until the next episodes show that they are no worse.
        """
        count, candidate = self._episode_count(), self._candidate
        if math.isinf(self._task_began[1]) and self.steps >= self._task_began[0]:
            self._task_began = (0, count + num_envs)  # The episodes under way began in the earlier task.
        if candidate and count - candidate.episodes < max(EPISODES_FOR_A_BEST, min(num_envs, WINDOW // 2)):
            return
        if len(returns := self.comparable_returns()) < EPISODES_FOR_A_BEST:
            return
        if candidate and (self.best_return is None or candidate.returns.mean() >= self.best_return):
            mean, std, later = (
                float(candidate.returns.mean()),
                float(candidate.returns.std()),
                returns[candidate.episodes - count :],
            )
            if later.mean() >= mean - 2 * std / math.sqrt(len(later)) - 1e-9 * abs(mean):
                self.best_return, self.best_spread = mean, (std, len(candidate.returns))
                self.best_weights = self.best_weights if self.evaluations.criterion else candidate.weights
        self._candidate = _Candidate(weights, returns, count)

    def judge(self, score: float, noise: float, weights: Sequence[Any], excess: float = 0.0) -> None:
        """Keeps `weights` if they are the best so far: by the least `excess` of cost, and then by `score`.

        A tie goes to the later weights, which have trained longer.
        """
        evaluations, rank = self.evaluations, (-excess, score)
        best = (-math.inf, 0.0) if evaluations.best is None else (-evaluations.best_excess, evaluations.best)
        evaluations.misses, evaluations.latest_excess = 0 if rank > best else evaluations.misses + 1, excess
        if rank >= best:
            evaluations.best_excess = excess
            evaluations.best, evaluations.best_noise, self.best_weights = score, noise, weights
        evaluations.holds_its_own = False
        evaluations.first = score if evaluations.first is None else evaluations.first
        evaluations.latest, evaluations.noise = score, math.hypot(noise, evaluations.best_noise)

    def resume(self, comparable: int) -> None:
        """Notes that only the last `comparable` of the restored episodes belong to the current task."""
        self._task_began = (0, self._episode_count() - comparable)

    def _episode_count(self) -> int:
        return len(self.episodes.opening) + self.episodes.later_count
