"""Hindsight experience replay (Andrychowicz et al., 2017): samples get goals that their episodes achieved."""

import logging

import numpy as np

from seed_rl_lite.envs.goals import GoalRules
from seed_rl_lite.feeds.replay.buffer import Buffer
from seed_rl_lite.feeds.replay.config import ReplayBufferConfig
from seed_rl_lite.feeds.unroll import Rollout, Unroll

_log = logging.getLogger(__name__)


class Hindsight:
    def __init__(self, config: ReplayBufferConfig, rules: GoalRules, rng: np.random.Generator) -> None:
        self._config, self.rules, self._rng, self._trusted = config, rules, rng, True

    def relabel(self, samples: Unroll, items: np.ndarray, buffer: Buffer) -> None:
        """Changes some of the stacked `samples` [K, rows, B, ...] in place. They are the buffer's `items` [K, B]."""
        rules, history = self.rules, samples.history
        calls, columns = np.nonzero(self._rng.random(items.shape) < self._config.hindsight_ratio)
        if not calls.size:
            return
        chosen, place = (calls, slice(None), columns), buffer.places(items[calls, columns])
        earliest = {"future": place.start + 1, "final": place.newest, "episode": place.oldest}
        rows = self._rng.integers(earliest[self._config.hindsight_strategy], place.newest, endpoint=True)
        achieved, old_goals = history.observation[rules.achieved][chosen], history.observation[rules.desired][chosen]
        goals = np.empty_like(old_goals)  # [N, n + 1, ...]
        goals[:] = buffer.observed(rules.achieved, place.env, rows)[:, None]

        # The rows that a step of the sample's episode led to. Only their rewards and endings follow from goals.
        steps = place.start[:, None] + np.arange(goals.shape[1])
        reached = (steps > place.episode_start[:, None]) & (steps <= place.newest[:, None])
        rewards = history.reward[chosen]
        rewards[reached] = rules.reward(achieved[reached], goals[reached])
        history.observation[rules.desired][chosen], history.reward[chosen] = goals, rewards
        samples.rewards[chosen] = rewards[:, 1:]
        if rules.terminated is None:
            return

        reached[:, 0] = False
        terminated = np.pad(samples.terminated[chosen], [[0, 0], [1, 0]])
        if (ended := terminated & reached).any():  # An end that was owed to the old goal becomes a time limit.
            terminated[ended] = rules.terminated(achieved[ended], old_goals[ended]) == 0
        terminated[reached] |= rules.terminated(achieved[reached], goals[reached]) != 0
        history.done[chosen] |= terminated
        samples.terminated[chosen], samples.real[chosen] = terminated[:, 1:], ~history.done[chosen][:, :-1]

    def typical(self, collected: Unroll) -> Unroll:
        """Half of the goals are achieved ones. A normaliser that saw only the task's might clip all of those."""
        observation = list(collected.history.observation)
        goals = observation[self.rules.desired] = observation[self.rules.desired].copy()
        swapped = self._rng.random(goals.shape[:2]) < 0.5
        goals[swapped] = observation[self.rules.achieved][swapped]
        return collected._replace(history=collected.history._replace(observation=observation))

    def audit(self, collected: Rollout) -> None:
        """Warns, once, if the environment pays what its goals do not explain."""
        real = ~collected.done[:-1]
        if not self._trusted or not real.any():
            return
        achieved, desired = (collected.observation[leaf] for leaf in (self.rules.achieved, self.rules.desired))
        paid, computed = collected.reward[1:][real], self.rules.reward(achieved[1:][real], desired[:-1][real])
        wrong = ~np.isclose(paid, computed, rtol=1e-3, atol=1e-4 * np.abs(paid).max())
        if wrong.sum() > 1:  # A single one may be a rounding at a threshold.
            self._trusted = False
            _log.warning(
                "a step paid %g where compute_reward gives %g, so relabelled rewards are unlike the real ones: keep "
                "reward wrappers, --num_action_repeats and other terms out of a run with --hindsight_ratio",
                paid[wrong][0],
                computed[wrong][0],
            )
