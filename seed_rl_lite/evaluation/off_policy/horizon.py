"""Works out from logged episodes how long an episode may last before it is truncated."""

from typing import NamedTuple

import numpy as np

from seed_rl_lite.evaluation.off_policy.logs import Logs

_GROUPS, _QUANTILES = 16, 64  # The limits are the means of this many groups, each of this many quantiles.
_LEAST_AT_A_LIMIT, _SHARE_AT_A_LIMIT = 3, 0.1
_SETTLEMENT_SHARE = 0.05  # A settlement is at least this share of the range of the returns.
_SETTLED = 5  # With one, an episode is followed for this many times the longest logged length.


class Horizon(NamedTuple):
    """Describes where episodes are cut off, whatever the policy.

    Attributes:
        limits: Equally likely numbers of steps after which an episode is truncated, in rising order.
        is_open: Whether the logs show no such limit for most episodes, so that the longest episode stands in for it.
        terminated: [E], whether each episode's end counts as a termination.
        steps: The mean number of steps after which a logged episode is cut off.
    """

    limits: np.ndarray
    is_open: bool
    terminated: np.ndarray
    steps: float


def horizon_of(logs: Logs) -> Horizon:
    """Returns the Kaplan-Meier estimate of the limits, in which a termination hides the limit of its episode.

    If many episodes terminate at the greatest length, that is a limit too, which the observations may not show. But a
    settlement that is paid at the limit follows from no ordinary step. Such ends all count as terminations, and the
    limits are put where next to no episode reaches them. Where others are truncated at that length, the logs tell the
    two ends apart, and the reward for a termination is no settlement.
    """
    lengths, longest = logs.lengths, logs.lengths.max()
    is_limit = np.sum(lengths == longest) >= max(_LEAST_AT_A_LIMIT, _SHARE_AT_A_LIMIT * len(lengths))
    terminated = logs.terminated & ~(is_limit & (lengths == longest))
    at_risk = np.cumsum(np.bincount(lengths)[::-1])[::-1]
    survival = np.cumprod(1 - np.bincount(lengths, ~terminated) / at_risk)
    levels = (np.arange(_GROUPS * _QUANTILES) + 0.5) / (_GROUPS * _QUANTILES)
    limits = np.minimum(np.searchsorted(1 - survival, levels), longest).reshape(_GROUPS, _QUANTILES).mean(1)
    truncated_at_limit = ~logs.terminated & (lengths == longest)
    tells_apart = truncated_at_limit.sum() >= _LEAST_AT_A_LIMIT
    if _ends_with_a_settlement(logs, ~(logs.terminated if tells_apart else terminated) & (lengths > 1)):
        return Horizon(np.full(_GROUPS, _SETTLED * longest), False, np.ones_like(terminated), float(limits.mean()))
    # The steps that terminate at the limit count only if those that go on there do, or they would be a biased sample.
    if tells_apart and logs.has_final[truncated_at_limit].all():
        terminated = logs.terminated
    is_open = bool(survival[-1] > 0.5 and not is_limit)
    return Horizon(np.round(limits).astype(int), is_open, terminated, float(limits.mean()))


def _ends_with_a_settlement(logs: Logs, chosen: np.ndarray) -> bool:
    """Returns whether the last rewards of the `chosen` episodes [E] are unlike those before them, and large."""
    if chosen.sum() < _LEAST_AT_A_LIMIT:
        return False
    last, before = (logs.reward[np.cumsum(logs.lengths)[chosen] - back] for back in (1, 2))
    distance = np.sqrt(np.mean(np.square(last - before.mean())))
    # The steps just before may all happen to lack a rare reward that any step can have.
    usual = max(before.std(), np.delete(logs.reward, np.cumsum(logs.lengths) - 1).std())
    return bool(distance > 2 * usual + _SETTLEMENT_SHARE * np.ptp(logs.returns))
