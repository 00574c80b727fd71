"""Examining the policy while it trains: by playing it, and on its feed's held-out data."""

import logging
import math
from collections.abc import Callable, Mapping

from seed_rl_lite.learner.ledger import Ledger
from seed_rl_lite.learner.loop import Learner
from seed_rl_lite.runs.evaluation import PlayConfig, Purpose, play
from seed_rl_lite.runs.recipe import Recipe
from seed_rl_lite.runs.served import LoadedPolicy

_log = logging.getLogger(__name__)
# An episode is cut once it has lasted this long, and that many times as long as any recent one of training.
_LONG_EPISODE, _LONGER = 10_000, 10


class _Interrupted(Exception):
    pass


class Examiner:
    """It goes by the steps and never by the clock, and only reads the weights. So a run learns the same without it."""

    def __init__(
        self,
        recipe: Recipe,
        ledger: Ledger,
        learner: Learner,
        policy: Callable[[], LoadedPolicy],
        stopping: Callable[[], bool],
    ) -> None:
        config = recipe.config
        self._config, self._source = config, recipe.eval_source
        self._ledger, self._learner, self._policy, self._stopping = ledger, learner, policy, stopping
        kinds: dict[str, tuple[int, Callable[[], Mapping[str, float | None]]]] = {
            "held_out": (config.frames_between_assessments, learner.assess),
            "eval": (config.frames_between_evaluations if recipe.eval_source else 0, self._evaluate),
        }
        self._kinds = {name: kind for name, kind in kinds.items() if kind[0]}
        self._has_warned = False

    @property
    def out_of_patience(self) -> bool:
        return self._ledger.standing.misses >= (self._config.patience or math.inf)

    def follow(self, final: bool = False) -> bool:
        """Does what is due, which at the end is everything. Says whether there are new figures."""
        standing, steps, repeats = self._ledger.standing, self._learner.steps, self._config.num_action_repeats
        news = False
        for name, (period, examine) in self._kinds.items():
            last = standing.steps.get(name, 0)
            if steps * repeats // period > last * repeats // period or (final and steps > last):
                try:
                    self._enter(examine())
                except _Interrupted:
                    break
                standing.steps[name], news = steps, True
        return news

    def _enter(self, figures: Mapping[str, float | None]) -> None:
        finite = {name: x if x is not None and math.isfinite(x) else None for name, x in figures.items()}
        self._ledger.standing.figures |= finite
        metric, sign = self._config.criterion
        if (score := finite.get(metric)) is not None:
            self._ledger.judge(sign * score, self._learner.settled_weights())

    def _evaluate(self) -> dict[str, float | None]:
        assert self._source is not None
        config, policy = self._config, self._policy()
        config.brief(policy)
        limit = max([_LONG_EPISODE, *(_LONGER * int(length) for _, length in self._ledger.episodes.recent)])
        how = PlayConfig(num_episodes=config.eval_episodes, seed=config.seed, max_episode_steps=limit)
        played = play(policy, self._source, how, on_step=self._heed_signals, purpose=Purpose.WATCHING)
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
