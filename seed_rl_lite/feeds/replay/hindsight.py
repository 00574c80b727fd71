"""Hindsight experience replay (Andrychowicz et al., 2017), which relabels samples with goals that were achieved."""

import itertools
from collections.abc import Sequence

import numpy as np

from seed_rl_lite.envs.calls import EnvCall
from seed_rl_lite.envs.goals import GoalRules
from seed_rl_lite.errors import BadData
from seed_rl_lite.feeds.replay.buffer import Buffer
from seed_rl_lite.feeds.replay.config import ReplayBufferConfig
from seed_rl_lite.feeds.unroll import Rollout, Unroll

# Steps from before a call may be in the next round and in an unfinished unroll, and the call may wait for a reset. So
# an environment's steps are compared with the rules again once it has ended an episode in this many rounds.
_ENDS_AFTER_A_CALL = 3
_RARE = 1e-4  # This fraction of the rewards, and one more, may differ from `compute_reward` through rounding.
_ENOUGH_ENDS, _KEPT_ENDS = 3, 100


class Hindsight:
    """Replaces the goals of sampled items with goals that their episodes achieved, and recomputes the rewards."""

    def __init__(self, config: ReplayBufferConfig, rules: GoalRules, rng: np.random.Generator) -> None:
        self._config, self.rules, self._rng = config, rules, rng
        self._goal_ends, self._mismatches_allowed = _GoalEnds(), 1.0
        self._outdated = np.zeros(config.num_envs, np.int64)  # Positive while its steps may predate a call.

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
        if rules.terminated is None and self._goal_ends.least_reward == np.inf:
            return

        reached[:, 0] = False
        terminated = np.pad(samples.terminated[chosen], [[0, 0], [1, 0]])
        if (ended := terminated & reached).any():  # A termination caused by the old goal becomes a truncation.
            terminated[ended] = ~self._terminates(achieved[ended], old_goals[ended])
        terminated[reached] |= self._terminates(achieved[reached], goals[reached])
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

    def envs_called(self, calls: Sequence[EnvCall]) -> None:
        """Repeats calls of `call_envs` on the environment that recomputes the rewards."""
        self.rules.apply(calls)
        self._outdated[:] = _ENDS_AFTER_A_CALL

    def observe(self, collected: Rollout) -> None:
        """Compares a round's steps with the rules, and raises `BadData` if relabelling would give other rewards."""
        envs, real = collected.env[0], ~collected.done[:-1]
        real &= self._outdated[envs] <= 0
        self._outdated[envs[collected.done[1:].any(0)]] -= 1
        if not real.any():
            return
        achieved, desired = (collected.observation[leaf] for leaf in (self.rules.achieved, self.rules.desired))
        achieved, goals, earlier_goals = achieved[1:][real], desired[1:][real], desired[:-1][real]
        actual, computed = collected.reward[1:][real], self.rules.reward(achieved, goals, batched=False)
        if self.rules.terminated is None:
            self._goal_ends.observe(computed, collected.terminated[1:][real])
        if not self._config.learns_from_rewards:
            return
        slack = 1e-3 * np.abs(actual) + 1e-4 * np.abs(actual).max()
        wrong = np.abs(actual - computed) > slack
        # An observation may show the next goal already, and rounding may have moved a goal across a threshold.
        for goal, direction in itertools.product((earlier_goals, goals), (0, -1, 1)):
            if wrong.any():
                other = self.rules.reward(_nudged(achieved[wrong], goal[wrong], direction), goal[wrong], batched=False)
                wrong[wrong.copy()] = np.abs(actual[wrong] - other) > slack[wrong]
        self._mismatches_allowed += _RARE * len(wrong) - wrong.sum()
        if self._mismatches_allowed < 0 and wrong.any():
            raise BadData(
                f"a step's reward was {actual[wrong][0]:g} where compute_reward gives {computed[wrong][0]:g}, so "
                "hindsight cannot relabel it: make compute_reward return the whole reward from the two goals, on the "
                "outermost wrapper that changes it, or pass --hindsight_ratio=0"
            )

    def _terminates(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        if self.rules.terminated is not None:
            return self.rules.terminated(achieved, desired) != 0
        return self.rules.reward(achieved, desired) >= self._goal_ends.least_reward


class _GoalEnds:
    """Infers whether reaching the goal terminates an episode, for an environment that has no `compute_terminated`.

    It does if several steps have terminated with a higher reward than any step after which the episode went on.
    """

    def __init__(self) -> None:
        self._highest_going_on, self._ending = -np.inf, np.zeros(0, np.float32)

    @property
    def least_reward(self) -> float:
        """The lowest reward that terminates an episode, or infinity if none is known to."""
        return float(self._ending[0]) if len(self._ending) >= _ENOUGH_ENDS else np.inf

    def observe(self, rewards: np.ndarray, terminated: np.ndarray) -> None:
        self._highest_going_on = rewards[~terminated].max(initial=self._highest_going_on)
        ending = np.concatenate([self._ending, rewards[terminated]])
        self._ending = np.sort(ending[ending > self._highest_going_on])[:_KEPT_ENDS]


def _nudged(achieved: np.ndarray, desired: np.ndarray, direction: int) -> np.ndarray:
    """Returns `achieved` moved by a rounding error towards `desired`, or away from it if `direction` is -1."""
    if achieved.dtype.kind != "f":
        return achieved
    error = 8 * max(np.finfo(achieved.dtype).eps, np.finfo(np.float32).eps) * np.maximum(abs(achieved), abs(desired))
    return (achieved + direction * error * np.sign(desired - achieved)).astype(achieved.dtype)
