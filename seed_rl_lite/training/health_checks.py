"""Warns the user when a run's metrics show that it is not learning."""

import logging
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from seed_rl_lite.config.runtime import RuntimeConfig
from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.learner.run_stats import BEST_COST, RunStats

_log = logging.getLogger(__name__)
_LEAST_EPISODES = 10


class Review(NamedTuple):
    """A summary of a run's progress, from which a config's `concerns` derives its warnings.

    Attributes:
        metrics: The newest row of metrics.jsonl.
        returns: The returns of the N most recent episodes, shape [N], clipped to what rewards within `--max_abs_reward`
            could add up to. It is empty until 10 episodes have ended, and in a competitive game.
        values: A rough estimate of the discounted return of each of those episodes, shape [N].
        spaces: The environment's observation and action spaces.
        failed: Whether the run is over, and its return never rose, collapsed, or is unknown because no episode ended.
        over: Whether the run has finished.
        lengths: The number of steps in each of those episodes, shape [N].
        first_returns: The returns of the run's first M episodes, shape [M].
        discounting: The discount in use, which an agent may have adapted.
    """

    metrics: Mapping[str, Any]
    returns: np.ndarray
    values: np.ndarray
    spaces: Spaces
    failed: bool
    over: bool = False
    lengths: np.ndarray = np.zeros(0)
    first_returns: np.ndarray = np.zeros(0)
    discounting: float = 1.0


class HealthChecks:
    """Logs each warning from the config's `concerns` once, and judges at the end whether the run has learned."""

    def __init__(self, config: RuntimeConfig, spaces: Spaces, stats: RunStats) -> None:
        self._config, self._spaces, self._stats = config, spaces, stats
        self._said: set[str] = set()

    def check(self, row: Mapping[str, Any], failed: bool = False, over: bool = False) -> None:
        """Logs any new warnings, given the newest row of the metrics."""
        config, recent = self._config, self._stats.episodes.recent
        is_telling = len(recent) >= _LEAST_EPISODES and not config.competitive  # Opponents' returns cancel out.
        returns, lengths = np.reshape(recent if is_telling else [], (-1, 2)).T
        if config.max_abs_reward:
            returns = np.clip(returns, -config.max_abs_reward * lengths, config.max_abs_reward * lengths)
        discounting = row.get("discounting") or config.discounting  # An agent that adapts it logs it.
        values = returns / np.maximum(1, lengths * (1 - discounting))
        first = np.array(self._stats.episodes.opening)
        review = Review(row, returns, values, self._spaces, failed, over, lengths, first, discounting)
        for key, warning in config.concerns(review).items():
            if key not in self._said:
                self._said.add(key)
                _log.warning("%s", warning)

    def conclude(self, row: Mapping[str, Any], collapse: str) -> None:
        """Runs the last checks on a finished run, and warns if its return never rose or if it had a `collapse`."""
        verdict = f"the policy has collapsed: {collapse}; try a lower --learning_rate" if collapse else self._verdict()
        if (limit := self._config.cost_limit) is not None:  # The return may rightly have fallen, to keep the limit.
            verdict = _broken_limit(row.get(BEST_COST), limit)
        self.check(row, failed=bool(verdict), over=True)
        if verdict:
            _log.warning("%s", verdict)
        elif limit is not None and self._stats.evaluations.best_excess:
            _log.warning(
                "no policy was safely within --cost_limit=%g, as the export's cost of %.4g is less than a standard "
                "error below it: raise --eval_episodes or --total_environment_frames",
                limit,
                row[BEST_COST],
            )

    def _verdict(self) -> str:
        episodes = self._stats.episodes
        if self._config.needs_actors and not episodes.recent:
            return "no episode ended, so there is no return to judge the policy by"
        if self._config.competitive:
            return self._verdict_on_matches()
        first = np.array(episodes.opening)
        last = np.array([total for total, _ in episodes.recent][::-1][: episodes.later_count])
        if min(len(first), len(last)) < _LEAST_EPISODES:
            return ""
        if last.mean() - first.mean() > 2 * math.sqrt(first.var() / len(first) + last.var() / len(last)):
            return ""
        return (
            f"the run shows no learning: its return was {first.mean():.4g} at first, and is {last.mean():.4g} now. "
            "Try more --total_environment_frames, or another --learning_rate"
        )

    def _verdict_on_matches(self) -> str:
        evaluations = self._stats.evaluations
        ours, theirs = (evaluations.figures.get(f"eval/{name}") for name in ("return", "opponent_return"))
        if ours is None or theirs is None or ours - theirs > 2 * evaluations.noise:
            return ""
        return (
            f"the policy does not clearly beat random play: its return is {ours:.4g} against {theirs:.4g}. Unless "
            "chance decides this game, try more --total_environment_frames, or another --learning_rate"
        )


def _broken_limit(cost: float | None, limit: float) -> str:
    if cost is not None and cost <= limit:
        return ""
    found = "no evaluation measured a cost" if cost is None else f"the export has the lowest cost, {cost:.4g}"
    return f"no policy kept --cost_limit={limit:g}, and {found}: raise the limit or --total_environment_frames"
