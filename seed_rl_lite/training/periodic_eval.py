"""Examining the policy while it trains: by playing it, and on its feed's held-out data."""

import logging
import math
from collections.abc import Callable, Mapping

from seed_rl_lite.evaluation.playing import PlayConfig, Purpose, play
from seed_rl_lite.export.loaded_policy import LoadedPolicy
from seed_rl_lite.learner.loop import Learner
from seed_rl_lite.learner.run_spec import RunSpec
from seed_rl_lite.learner.run_stats import RunStats, criterion_of

_log = logging.getLogger(__name__)
# An episode is cut once it has lasted this long, and that many times as long as any recent one of training.
_LONG_EPISODE, _LONGER = 10_000, 10
_VALIDATIONS, _EVALUATIONS = 40, 4  # In the run of an agent that has a validation loss.


class _Interrupted(Exception):
    pass


class PeriodicEval:
    """It goes by the steps and never by the clock, and only reads the weights. So a run learns the same without it."""

    def __init__(
        self,
        run_spec: RunSpec,
        stats: RunStats,
        learner: Learner,
        policy: Callable[[], LoadedPolicy],
        stopping: Callable[[], bool],
    ) -> None:
        config = run_spec.config
        self._config, self._source = config, run_spec.eval_source
        self._stats, self._learner, self._policy, self._stopping = stats, learner, policy, stopping
        frames = config.total_environment_frames if config.validation_loss else 0
        between_evaluations = config.eval_every_frames or (frames and max(1, frames // _EVALUATIONS))
        kinds: dict[str, tuple[int, Callable[[], Mapping[str, float | None]]]] = {
            "held_out": (frames and max(1, frames // _VALIDATIONS), learner.validate),
            "eval": (between_evaluations if run_spec.eval_source else 0, self._evaluate),
        }
        self._kinds = {name: kind for name, kind in kinds.items() if kind[0]}
        self._has_warned = False

    @property
    def out_of_patience(self) -> bool:
        return self._stats.evaluations.misses >= (self._config.patience or math.inf)

    def run_due(self, final: bool = False) -> bool:
        """Does what is due, which at the end is everything. Says whether there are new figures."""
        evaluations, steps, repeats = self._stats.evaluations, self._learner.steps, self._config.num_action_repeats
        news = False
        for name, (period, examine) in self._kinds.items():
            last = evaluations.steps.get(name, 0)
            if steps * repeats // period > last * repeats // period or (final and steps > last):
                try:
                    self._enter(examine())
                except _Interrupted:
                    break
                evaluations.steps[name], news = steps, True
        return news

    def _enter(self, figures: Mapping[str, float | None]) -> None:
        finite = {name: x if x is not None and math.isfinite(x) else None for name, x in figures.items()}
        self._stats.evaluations.figures |= finite
        metric, sign = criterion_of(self._config)
        if (score := finite.get(metric)) is not None:
            self._stats.judge(sign * score, self._learner.settled_weights())

    def _evaluate(self) -> dict[str, float | None]:
        assert self._source is not None
        config, policy = self._config, self._policy()
        limit = max([_LONG_EPISODE, *(_LONGER * int(length) for _, length in self._stats.episodes.recent)])
        how = PlayConfig(num_episodes=config.eval_episodes, seed=config.seed, max_episode_steps=limit)
        played = play(policy, self._source, how, on_step=self._heed_signals, purpose=Purpose.PERIODIC)
        if played.cut and not self._has_warned:
            self._has_warned = True
            _log.warning(
                "an evaluation episode did not end within %s steps, so its return until then counts: give it a time "
                "limit, as max_episode_steps in --eval_env_kwargs",
                f"{limit:,}",
            )
        figures = {"return": played.returns.mean().item(), "length": played.lengths.mean().item()} | played.info.means()
        return {f"eval/{name}": figure for name, figure in figures.items()}

    def _heed_signals(self, *_: object) -> None:
        if self._stopping():
            raise _Interrupted
