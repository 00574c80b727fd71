"""Hindsight experience replay (Andrychowicz et al., 2017), which relabels samples with goals that were achieved."""

import logging

import numpy as np

from seed_rl_lite.envs.goals import GoalRules
from seed_rl_lite.feeds.replay.buffer import Buffer
from seed_rl_lite.feeds.replay.config import ReplayBufferConfig
from seed_rl_lite.feeds.unroll import Rollout, Unroll

_log = logging.getLogger(__name__)


class Hindsight:
    """Replaces the goals of sampled items with goals that their episodes achieved, and recomputes the rewards."""

    def __init__(self, config: ReplayBufferConfig, rules: GoalRules, rng: np.random.Generator) -> None:
        self._config, self.rules, self._rng, self._trusted = config, rules, rng, True

    def relabel(self, samples: Unroll, items: np.ndarray, buffer: Buffer) -> None:
        """Relabels a random `--hindsight_ratio` of the samples, in place.

        Args:
            samples: K stacked minibatches, as arrays [K, rows, B, ...].
            items: [K, B], the samples' indices in the buffer.
            buffer: The buffer from which they were sampled.
        """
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

        # Only the rows that a step of the sample's own episode led to have rewards and terminations to recompute.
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
        if (ended := terminated & reached).any():  # A termination caused by the old goal becomes a truncation.
            terminated[ended] = rules.terminated(achieved[ended], old_goals[ended]) == 0
        terminated[reached] |= rules.terminated(achieved[reached], goals[reached]) != 0
        history.done[chosen] |= terminated
        samples.terminated[chosen], samples.real[chosen] = terminated[:, 1:], ~history.done[chosen][:, :-1]

    def typical(self, collected: Unroll) -> Unroll:
        """Returns `collected` with a random half of the desired goals replaced by achieved goals.

        A normaliser that saw only the task's desired goals might clip all the relabelled ones.
        """
        observation = list(collected.history.observation)
        goals = observation[self.rules.desired] = observation[self.rules.desired].copy()
        swapped = self._rng.random(goals.shape[:2]) < 0.5
        goals[swapped] = observation[self.rules.achieved][swapped]
        return collected._replace(history=collected.history._replace(observation=observation))

    def audit(self, collected: Rollout) -> None:
        """Warns once if the environment's rewards differ from those that `compute_reward` gives for its goals."""
        real = ~collected.done[:-1]
        if not self._trusted or not real.any():
            return
        achieved, desired = (collected.observation[leaf] for leaf in (self.rules.achieved, self.rules.desired))
        actual, computed = collected.reward[1:][real], self.rules.reward(achieved[1:][real], desired[:-1][real])
        wrong = ~np.isclose(actual, computed, rtol=1e-3, atol=1e-4 * np.abs(actual).max())
        if wrong.sum() > 1:  # A single mismatch may be a rounding error at a threshold.
            self._trusted = False
            _log.warning(
                "a step's reward was %g where compute_reward gives %g, so relabelled rewards differ from real ones: "
                "with --hindsight_ratio, use no reward wrappers, --num_action_repeats or other reward terms",
                actual[wrong][0],
                computed[wrong][0],
            )
