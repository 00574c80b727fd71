"""Evaluates the policy during training, by playing episodes and by validating on the feed's held-out data."""

import contextlib
import dataclasses
import functools
import logging
import math
from collections.abc import Callable, Mapping

from seed_rl_lite.envs.columns import EPISODE_COST
from seed_rl_lite.evaluation.matches import AT_RANDOM, Policies, player_of
from seed_rl_lite.evaluation.playing import PlayConfig, Purpose
from seed_rl_lite.learner.loop import Learner
from seed_rl_lite.learner.run_spec import RunSpec
from seed_rl_lite.learner.run_stats import BEST_COST, BEST_RETURN, RunStats, criterion_of
from seed_rl_lite.training import cost_evaluation

_log = logging.getLogger(__name__)
# An episode is cut off after _LONG_EPISODE steps, or _LONGER times the longest recent training episode if that is more.
_LONG_EPISODE, _LONGER = 10_000, 10
_CONFIRMING_EPISODES, _CONFIRMING_ENVS = 20, 10
_EVALUATIONS = 4  # The default number per run, for an agent that has a validation loss.
# By default, a competitive game is evaluated this many times, or this often if that is more, but for at most this share
# of the steps.
_MATCHES, _FRAMES_BETWEEN_MATCHES, _MATCH_SHARE = 20, 200_000, 0.25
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
        policies: Callable[[], Policies],
        stopping: Callable[[], bool],
        evaluated: Callable[[Mapping[str, float | None]], None] = lambda _: None,
    ) -> None:
        config = run_spec.config
        self._config, self._source = config, run_spec.eval_source
        self._stats, self._learner, self._policies, self._stopping = stats, learner, policies, stopping
        frames = config.total_environment_frames if config.validation_loss else 0
        between_evaluations = config.eval_every_frames or (frames and max(1, frames // _EVALUATIONS))
        if config.competitive and not between_evaluations:
            between_evaluations = max(1, min(config.total_environment_frames // _MATCHES, _FRAMES_BETWEEN_MATCHES))
        if config.cost_limit is not None and not between_evaluations:
            between_evaluations = max(1, config.total_environment_frames // _LIMITED_EVALUATIONS)
        kinds: dict[str, tuple[int, Callable[[], Mapping[str, float | None]]]] = {
            "held_out": (frames and max(1, frames // config.validations), learner.validate),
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
            is_due = steps * repeats // period > last * repeats // period and steps - last >= self._least_gap()
            if is_due or (final and steps > last):
                try:
                    self._record(measure())
                except _Interrupted:
                    break
                evaluations.steps[name], has_run = steps, True
                self._learner.check_target()
        return has_run

    def _least_gap(self) -> float:
        """Returns the steps that must pass between evaluations that nobody asked for, so that they stay cheap."""
        config, length = self._config, self._stats.evaluations.figures.get("eval/length") or 0
        if config.eval_every_frames or not config.competitive or self._source is None:
            return 0
        return config.eval_episodes * length * self._source.seats / _MATCH_SHARE

    def plays_as_well(self, best: Policies) -> bool:
        """Returns whether the current policy plays new episodes about as well as `best`. If unknown, it is false.

        Training returns also fall when an environment makes itself harder, which is no collapse.
        """
        limit = _LONGER * self._longest_episode()
        options = PlayConfig(num_episodes=_CONFIRMING_EPISODES, seed=self._config.seed, max_episode_steps=limit)
        with contextlib.suppress(Exception):  # It may be impossible to make further environments.
            assert self._source is not None
            earlier, now = (
                play(self._source, options, _CONFIRMING_ENVS, self._raise_if_stopping, Purpose.PERIODIC).returns
                for play in (player_of(best, self._source), player_of(self._policies(), self._source))
            )
            return bool(now.mean() >= earlier.mean() - math.sqrt((now.var() + earlier.var()) / len(now)))
        return False

    def holds_its_own(self, best: Policies) -> bool:
        """Returns whether the current policy does not clearly lose to `best`. If it is interrupted, it is false.

        A policy that is harder to beat may win less often against random play, which is no collapse.
        """
        assert self._source is not None
        options = dataclasses.replace(self._options(), sample=True)
        with contextlib.suppress(_Interrupted):
            play = player_of(self._policies(), self._source, opponent=best)
            played = play(self._source, options, on_step=self._raise_if_stopping, purpose=Purpose.PERIODIC)
            # In a zero-sum game, the difference of the two returns has twice the error of one.
            return played.returns.mean().item() >= played.of_game["opponent_return"] - 2 * (2 * played.noise)
        return False

    def _longest_episode(self) -> int:
        """Returns the steps of the longest recent training episode. In a turn-based game, each move is a step."""
        game = self._source.game if self._source else None
        movers = len(game.players) if game and game.turn_based else 1
        return int(movers * max((length for _, length in self._stats.episodes.recent), default=0))

    def _options(self) -> PlayConfig:
        limit = max(_LONG_EPISODE, _LONGER * self._longest_episode())
        return PlayConfig(num_episodes=self._config.eval_episodes, seed=self._config.seed, max_episode_steps=limit)

    def _record(self, metrics: Mapping[str, float | None]) -> None:
        """Stores the metrics, and keeps the current weights if they are the best so far."""
        finite = {name: x if x is not None and math.isfinite(x) else None for name, x in metrics.items()}
        self._stats.evaluations.figures |= finite
        metric, sign = criterion_of(self._config)
        if (score := finite.get(metric)) is not None:
            noise = self._noise if metric == "eval/return" else finite.get(f"{metric}_error") or 0.0
            weights = self._learner.settled_weights()
            self._stats.judge(sign * score, noise, weights, self._excess)
            self._evaluated(finite)
            if self._config.cost_limit is not None and self._stats.best_weights is weights:
                self._stats.evaluations.figures |= {BEST_RETURN: score, BEST_COST: finite["eval/episode_cost"]}

    def _evaluate(self) -> dict[str, float | None]:
        assert self._source is not None
        options, limit = self._options(), self._config.cost_limit
        player = player_of(self._policies(), self._source, AT_RANDOM if self._config.competitive else None)
        play = functools.partial(player, self._source, on_step=self._raise_if_stopping, purpose=Purpose.PERIODIC)
        if limit is None:
            played = play(options)
        else:
            costliest = max(filter(None, self._stats.episodes.info.recent[EPISODE_COST]), default=0.0)
            played = cost_evaluation.played_until_clear(play, options, limit, self._learner.steps, costliest)
            self._excess = cost_evaluation.excess(played, limit)
        if played.cut and not self._has_warned:
            self._has_warned = True
            _log.warning(
                "an evaluation episode did not end within %s steps, so its partial return is used: give it a time "
                "limit, as max_episode_steps in --eval_env_kwargs",
                f"{options.max_episode_steps:,}",
            )
        self._noise = played.noise
        metrics = {"return": played.returns.mean().item(), "length": played.lengths.mean().item()} | played.info.means()
        metrics |= {name: x for name, x in played.of_game.items() if isinstance(x, float)}
        return {f"eval/{name}": value for name, value in metrics.items()}

    def _raise_if_stopping(self, *_: object) -> None:
        if self._stopping():
            raise _Interrupted
