"""Estimates the return of a policy from logs, with an interval, or says why the logs support no number."""

import math
from collections.abc import Callable
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from scipy import special

from seed_rl_lite.envs.spaces import Leaf
from seed_rl_lite.evaluation.off_policy.fitted_q import FittedQ, Steps
from seed_rl_lite.evaluation.off_policy.horizon import horizon_of
from seed_rl_lite.evaluation.off_policy.logs import Logs, Vectors
from seed_rl_lite.evaluation.off_policy.occupancy import Occupancy, metric_of
from seed_rl_lite.evaluation.off_policy.support import Support

Act = Callable[[list[np.ndarray]], list[np.ndarray]]  # From the leaves of N observations to those of their actions.
_UPDATES_PER_STEP, _UPDATES = 20, (3_000, 12_000)  # A fit takes this many for each step of the horizon, within bounds.
_FITS = 2
_DECOYS = 4096
_MAX_UNSUPPORTED = 0.1
_LEAST_EFFECTIVE_EPISODES = 5
_MAX_SURVIVAL = 0.05
_SAME_ACTION = 0.25  # Numbers count as the same action within this many standard deviations of the logged ones.


class Estimate(NamedTuple):
    """What the logs say about a policy. Returns are undiscounted sums over an episode, in the units of the rewards.

    Attributes:
        reason: Why the logs support no number, or "". With a reason, the next three mean nothing.
        mean_return: The estimate.
        standard_error: Its standard error, which includes the disagreement between fits.
        interval: Its 95% interval.
        logged_return: The mean return of the logged episodes.
        horizon: The mean number of steps after which an episode is truncated.
        differing: The share of the logged steps at which the policy takes another action.
        unsupported: The share of the policy's own steps whose observation or action the logs all but never have.
        effective_episodes: The number of equally weighted episodes that would hold as much evidence as the logs do.
    """

    reason: str
    mean_return: float
    standard_error: float
    interval: tuple[float, float]
    logged_return: float
    horizon: float
    differing: float
    unsupported: float
    effective_episodes: float


class _Fit(NamedTuple):
    """The result of one fit of the values, in units of the rewards' size."""

    direct: float  # The fitted value of the first observations.
    corrected: float  # That, plus the Bellman residuals along the policy's path.
    replayed: float  # The sum of the logged rewards along that path.
    variance: float  # The sampling variance of `corrected`.
    unsupported: float
    effective_episodes: float
    survival: float  # The probability that an episode lasts to the longest limit.


class Estimator:
    """Estimates the returns of policies from one set of logs.

    It fits the policy's Q values, and takes those of the episodes' first observations. A small error in each step adds
    up over an episode, so it then follows the policy through the logs and adds the Bellman residuals on its path, as a
    doubly robust estimate does. Those residuals, summed by episode, also give the sampling error.

    Args:
        logs: The episodes.
        seed: The seed of every estimate.
        quick: Whether to fit the values only once, which saves time and leaves out the spread between fits.
    """

    def __init__(self, logs: Logs, seed: int = 0, quick: bool = False) -> None:
        self._logs, self._seed, self._fits, spaces = logs, seed, 1 if quick else _FITS, logs.spaces
        self._horizon = horizon = horizon_of(logs)
        self._observations = Vectors(spaces.own_leaves, logs.observation)(logs.observation)
        self._actions, self._size = Vectors(spaces.action_leaves, logs.action), np.abs(logs.reward).mean() or 1.0
        lasts, goes_on, is_known = np.cumsum(logs.lengths) - 1, np.ones(len(logs.row)), np.ones(len(logs.row), bool)
        goes_on[lasts] = ~horizon.terminated
        is_known[lasts] = horizon.terminated | (logs.has_final & ~logs.terminated)
        observations, self._logged = self._observations[logs.row], self._actions(logs.action)
        pairs = np.hstack([observations, self._logged])
        self._steps = Steps(*(x.astype(np.float32) for x in (pairs, logs.reward / self._size, goes_on, is_known)))
        self._known = np.flatnonzero(is_known | (horizon.limits[-1] == 1))
        self._later = logs.row + (is_known & (goes_on > 0))
        self._values = FittedQ(self._steps, horizon.limits[-1])
        self._updates = int(np.clip(_UPDATES_PER_STEP * horizon.limits[-1], *_UPDATES))
        rng = np.random.default_rng(seed)
        decoys = [_spread(leaf, rows, rng) for leaf, rows in zip(spaces.action_leaves, logs.action, strict=True)]
        self._support = Support(observations, self._logged, self._actions(decoys), _UPDATES[0], rng)

    def estimate(self, act: Act) -> Estimate:
        """Returns the estimate for a policy whose action depends on the current observation alone."""
        logs, actions, rng = self._logs, self._actions(act(self._logs.observation)), np.random.default_rng(self._seed)
        pairs = np.hstack([self._observations, actions])
        lacking = self._support.lacks(pairs)
        fits = np.array([self._fit(pairs, lacking, rng) for _ in range(self._fits)])
        mean = _Fit(*fits.mean(0).tolist())
        # What the fits and the methods disagree on is taken for error, beside the sampling error.
        between_fits = _Fit(*fits.var(0, ddof=len(fits) > 1)).corrected
        between_methods = (mean.direct - mean.corrected) ** 2 / 2 + (mean.replayed - mean.corrected) ** 2 / 8
        error = self._size * math.sqrt(mean.variance + between_fits + between_methods)
        centre, margin = self._size * mean.corrected, error * special.stdtrit(max(mean.effective_episodes, 1), 0.975)
        differing = (np.abs(actions[logs.row] - self._logged) > _SAME_ACTION).any(1).mean()
        return Estimate(
            reason=self._objection(mean, margin),
            mean_return=float(centre),
            standard_error=float(error),
            interval=(float(centre - margin), float(centre + margin)),
            logged_return=float(logs.returns.mean()),
            horizon=self._horizon.steps,
            differing=float(differing),
            unsupported=mean.unsupported,
            effective_episodes=mean.effective_episodes,
        )

    def _fit(self, pairs: np.ndarray, lacking: np.ndarray, rng: np.random.Generator) -> _Fit:
        """Fits the values of the policy that gives `pairs` [R, D], and follows it through the logs."""
        logs, steps, known, values, limits = self._logs, self._steps, self._known, self._values, self._horizon.limits
        values.fit(pairs[self._later], self._updates, rng)
        starts, residuals = logs.row[logs.firsts], values.residuals(pairs[self._later])[:, known]
        metric = metric_of(values.sensitivity(pairs), self._actions.is_category)
        successors = np.where(steps.goes_on > 0, self._later, -1)[known]
        chain = Occupancy(steps.pair[known] @ metric, pairs @ metric, successors, rng)
        visits, uses, corrections = np.zeros(len(pairs)), np.zeros(len(known)), np.zeros(len(known))
        last_visits = np.zeros(len(pairs))
        for time, (here, weights) in enumerate(chain.walk(starts, limits[-1])):
            stages, counts = np.unique(values.stage(limits[limits > time] - time), return_counts=True)
            shares = counts / len(limits)
            corrections += weights * (shares @ residuals[stages])
            visits += shares.sum() * here
            last_visits += np.mean(limits == time + 1) * here
            uses += shares.sum() * weights
        # The chain lacks the last rows that give no transition. But they show a reward, which is all a last step needs.
        is_cut = np.isin(np.arange(len(pairs)), logs.row[steps.is_known == 0])
        unsupported = np.where(lacking, visits, chain.is_remote * (visits - is_cut * last_visits))
        first_values, episodes = values.values(pairs[starts], limits).mean(1), len(starts)
        episode = np.repeat(np.arange(episodes), logs.lengths)[known]
        evidence, errors = (np.bincount(episode, x, episodes) for x in (uses / uses.sum(), corrections))
        errors += (first_values - first_values.mean()) / episodes - evidence * errors.sum()
        return _Fit(
            direct=first_values.mean(),
            corrected=first_values.mean() + corrections.sum(),
            replayed=uses @ steps.reward[known],
            variance=float(errors @ errors),
            unsupported=unsupported.sum() / visits.sum(),
            effective_episodes=1 / float(evidence @ evidence),
            survival=here.sum(),
        )

    def _objection(self, fit: _Fit, margin: float) -> str:
        """Returns why the logs support no number, or "" if they do."""
        returns, more = self._logs.returns, "log more episodes, in which the policy's actions are sometimes taken"
        if fit.unsupported > _MAX_UNSUPPORTED:
            return (
                f"at {fit.unsupported:.0%} of its steps, the policy is where the logs all but never are, or does what "
                f"they all but never do there, and the limit is {_MAX_UNSUPPORTED:.0%}: {more}"
            )
        if fit.effective_episodes < _LEAST_EFFECTIVE_EPISODES:
            return f"the policy goes where only about {fit.effective_episodes:.0f} of the logged episodes went: {more}"
        if self._horizon.is_open and fit.survival > _MAX_SURVIVAL:
            return (
                f"the policy's episodes would outlast the longest logged one, of {self._horizon.limits[-1]:,} steps, "
                "and the logs show no time limit: log episodes that are truncated"
            )
        if not margin <= max(np.ptp(returns) / 2, 0.1 * np.abs(returns).mean(), 1e-3 * self._size):
            return f"the interval would be {2 * margin:.3g} wide, which is more than the logged returns differ: {more}"
        return ""


def _spread(leaf: Leaf, logged: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Returns random values [M, ...] of an action's leaf. Numbers go a little beyond the `logged` ones."""
    space, shape = leaf.space, (_DECOYS, *leaf.space.shape)
    if leaf.choices is not None:
        return space.start + rng.integers(leaf.choices.reshape(space.shape), size=shape)
    if not isinstance(space, gym.spaces.Box):
        return rng.integers(2, size=shape)
    low, high = logged.min(0).astype(float), logged.max(0).astype(float)
    return rng.uniform(low - (high - low) / 4, high + (high - low) / 4, shape)
