"""Evaluates the policy during training, by playing episodes and by validating on the feed's held-out data."""

import contextlib
import logging
import math
from collections.abc import Callable, Mapping

from seed_rl_lite.evaluation.playing import PlayConfig, Played, Purpose, play
from seed_rl_lite.export.loaded_policy import LoadedPolicy
from seed_rl_lite.learner.loop import Learner
from seed_rl_lite.learner.run_spec import RunSpec
from seed_rl_lite.learner.run_stats import BEST_COST, BEST_RETURN, RunStats, criterion_of
from seed_rl_lite.training import cost_evaluation

_log = logging.getLogger(__name__)
# An episode is cut off after _LONG_EPISODE steps, or _LONGER times the longest recent training episode if that is more.
_LONG_EPISODE, _LONGER = 10_000, 10
_CONFIRMING_EPISODES, _CONFIRMING_ENVS = 20, 10
_VALIDATIONS, _EVALUATIONS = 40, 4  # The default numbers per run, for an agent that has a validation loss.
_LIMITED_EVALUATIONS = 40  # The default number for a run with a limit on cost.


class _Interrupted(Exception):
    """Abandons an evaluation because the run is stopping."""


class PeriodicEval:
    """Runs evaluations and validations when they are due.

    They are scheduled by steps, never by the clock, and only read the weights. So they change what a run learns only
    if its agent uses their results, as it does with `--cost_limit`.
    """

    def __init__(
        self,
        run_spec: RunSpec,
        stats: RunStats,
        learner: Learner,
        policy: Callable[[], LoadedPolicy],
        stopping: Callable[[], bool],
        evaluated: Callable[[Mapping[str, float | None]], None] = lambda _: None,
    ) -> None:
        config = run_spec.config
        self._config, self._source = config, run_spec.eval_source
        self._stats, self._learner, self._policy, self._stopping = stats, learner, policy, stopping
        frames = config.total_environment_frames if config.validation_loss else 0
        between_evaluations = config.eval_every_frames or (frames and max(1, frames // _EVALUATIONS))
        if config.cost_limit is not None and not between_evaluations:
            between_evaluations = max(1, config.total_environment_frames // _LIMITED_EVALUATIONS)
        kinds: dict[str, tuple[int, Callable[[], Mapping[str, float | None]]]] = {
            "held_out": (frames and max(1, frames // _VALIDATIONS), learner.validate),
            "eval": (between_evaluations if run_spec.eval_source else 0, self._evaluate),
        }
        self._kinds = {name: kind for name, kind in kinds.items() if kind[0]}
        self._has_warned, self._evaluated = False, evaluated
        self._excess = 0.0  # By how much the latest evaluation's cost may exceed the limit.
        self._noise = 0.0  # The standard error of the latest evaluation's mean return.

    @property
    def out_of_patience(self) -> bool:
        """Whether `--patience` evaluations in a row have brought no improvement."""
        return self._stats.evaluations.misses >= (self._config.patience or math.inf)

    def run_due(self, final: bool = False) -> bool:
        """Runs whatever is due, or with `final`, whatever is out of date. Returns whether there are new metrics."""
        evaluations, steps, repeats = self._stats.evaluations, self._learner.steps, self._config.num_action_repeats
        has_run = False
        for name, (period, measure) in self._kinds.items():
            last = evaluations.steps.get(name, 0)
            if steps * repeats // period > last * repeats // period or (final and steps > last):
                try:
                    self._record(measure())
                except _Interrupted:
                    break
                evaluations.steps[name], has_run = steps, True
        return has_run

    def plays_as_well(self, best: LoadedPolicy) -> bool:
        """Returns whether the current policy plays new episodes about as well as `best`. If unknown, it is false.

        Training returns also fall when an environment makes itself harder, which is no collapse.
        """
        limit = _LONGER * int(max(length for _, length in self._stats.episodes.recent))
        options = PlayConfig(num_episodes=_CONFIRMING_EPISODES, seed=self._config.seed, max_episode_steps=limit)
        with contextlib.suppress(Exception):  # It may be impossible to make further environments.
            assert self._source is not None
            earlier, now = (
                play(policy, self._source, options, _CONFIRMING_ENVS, self._raise_if_stopping, Purpose.PERIODIC).returns
                for policy in (best, self._policy())
            )
            return bool(now.mean() >= earlier.mean() - math.sqrt((now.var() + earlier.var()) / len(now)))
        return False

    def _record(self, metrics: Mapping[str, float | None]) -> None:
        """Stores the metrics, and keeps the current weights if they are the best so far."""
        finite = {name: x if x is not None and math.isfinite(x) else None for name, x in metrics.items()}
        self._stats.evaluations.figures |= finite
        metric, sign = criterion_of(self._config)
        if (score := finite.get(metric)) is not None:
            weights = self._learner.settled_weights()
            self._stats.judge(sign * score, self._noise if metric == "eval/return" else 0.0, weights, self._excess)
            self._evaluated(finite)
            if self._config.cost_limit is not None and self._stats.best_weights is weights:
                self._stats.evaluations.figures |= {BEST_RETURN: score, BEST_COST: finite["eval/episode_cost"]}

    def _evaluate(self) -> dict[str, float | None]:
        config, policy = self._config, self._policy()
        limit = max([_LONG_EPISODE, *(_LONGER * int(length) for _, length in self._stats.episodes.recent)])
        options = PlayConfig(num_episodes=config.eval_episodes, seed=config.seed, max_episode_steps=limit)

        def play_with(options: PlayConfig) -> Played:
            assert self._source is not None
            return play(policy, self._source, options, on_step=self._raise_if_stopping, purpose=Purpose.PERIODIC)

        if config.cost_limit is None:
            played = play_with(options)
        else:
            played = cost_evaluation.played_until_clear(play_with, options, config.cost_limit, self._learner.steps)
            self._excess = cost_evaluation.excess(played, config.cost_limit)
        if played.cut and not self._has_warned:
            self._has_warned = True
            _log.warning(
                "an evaluation episode did not end within %s steps, so its partial return is used: give it a time "
                "limit, as max_episode_steps in --eval_env_kwargs",
                f"{limit:,}",
            )
        self._noise = played.returns.std().item() / math.sqrt(len(played.returns))
        metrics = {"return": played.returns.mean().item(), "length": played.lengths.mean().item()} | played.info.means()
        return {f"eval/{name}": value for name, value in metrics.items()}

    def _raise_if_stopping(self, *_: object) -> None:
        if self._stopping():
            raise _Interrupted
