"""Health checks that several agents share.

Each check takes a `Review` of the run and returns `{key: warning}`, or `{}` if all is well. A run logs the warning
under each key only once.
"""

import math

import gymnasium as gym
import numpy as np

from seed_rl_lite.training.health_checks import Review

_STUCK_ENTROPY = -8.0  # Per dimension. The smallest standard deviation gives -5.5; only a saturated tanh gets here.
_NO_ENTROPY = 0.01
_LONG, _SHORT = 8.0, 1 / 3  # Episode lengths, as multiples of the horizon 1 / (1 - discounting).
_IDLE = 0.02  # A policy counts as idle once its penalties fall below this fraction of those in its first episodes.
_DIVERGED = 10.0  # Values have diverged at this multiple of the largest value that the returns could explain.
_LEAST_RATIO, _STEPS_TO_JUDGE_A_VAE = 1.1, 500


def collapse(review: Review) -> dict[str, str]:
    """Warns if the policy's entropy has collapsed.

    A discrete policy may be right to be deterministic, so its low entropy counts only in a run that failed.
    """
    boxes = [leaf.space for leaf in review.spaces.action_leaves if isinstance(leaf.space, gym.spaces.Box)]
    dimensions, entropy = sum(box.low.size for box in boxes), review.metrics.get("policy/entropy")
    least = _STUCK_ENTROPY * dimensions if dimensions else _NO_ENTROPY * review.failed - 1e-3
    if entropy is None or entropy >= least:
        return {}
    remedy = "lower --learning_rate, or raise --entropy_cost"
    return {"collapse": f"the policy has collapsed, and no longer explores: its entropy is {entropy:,.4g}; {remedy}"}


def no_reward(review: Review, curious: bool, trained_before: bool) -> dict[str, str]:
    """Warns at the end of a run that seems never to have found a reward.

    Either all returns are equal, or the policy has only learned to avoid penalties until the time limit.

    Args:
        review: The state of the run.
        curious: Whether curiosity is already on, which changes the advice.
        trained_before: Whether the run began from trained weights. Such a policy may earn the full reward from its
            first episode on, so equal positive returns are no cause for a warning.
    """
    returns, first = review.returns, review.first_returns
    if not (review.over and returns.size and first.size) or (trained_before and first.min() > 0):
        return {}
    if np.ptp([*returns, *first]) == 0:
        seen = f"every recent episode returned {returns[0]:g}, as the first ones did"
    elif returns.max() < 0 and np.ptp(review.lengths) == 0 and returns.mean() > _IDLE * first.mean():
        seen = "episodes now cost next to nothing, but none has a positive return, and all last equally long"
    else:
        return {}
    remedy = "a higher --curiosity_weight" if curious else "--curiosity=rnd"
    return {"reward": f"no reward yet: {seen}. If there is one to find, try {remedy}"}


def unsuited_horizon(review: Review, bootstraps: bool) -> dict[str, str]:
    """Warns at the end of a run if the discount's horizon is far shorter or far longer than the episodes.

    A run does not show whether late rewards matter, so a short horizon is reported even if the return rose.
    """
    if not (review.over and review.lengths.size):
        return {}
    discounting = review.discounting
    length, horizon = review.lengths.mean(), 1 / (1 - discounting) if discounting < 1 else math.inf
    if length >= _LONG * horizon * (1 - 1e-6):
        nines = "9" * min(math.ceil(math.log10(length) - 0.1), 6)
        advice = f"if the score is short of what you expect, try --discounting=0.{nines}"
        if review.metrics.get("crash_share"):
            advice += " only where rewards come that late, as crashes may then teach the policy to keep still"
    elif review.failed and np.ptp(review.lengths) == 0 and 4 <= length <= _SHORT * horizon and np.ptp(review.returns):
        advice = f"if a time limit ends them, try --discounting={1 - 2.5 / length:.2g}"
        advice += " or --time_limits=terminal" * bootstraps
    else:
        return {}
    seen = f"episodes last {length:,.0f} steps, and --discounting={discounting:g} looks {horizon:,.0f} ahead"
    return {"horizon": f"{seen}: {advice}"}


def divergence(review: Review) -> dict[str, str]:
    """Warns if the predicted values are far larger than the returns can explain.

    Reward bonuses also raise the values, so this counts only in a run that failed.
    """
    value = review.metrics.get("Q/value", review.metrics.get("V/value function"))
    if not (review.failed and review.returns.size and value and review.discounting < 1):
        return {}
    endless = review.returns / review.lengths / (1 - review.discounting)  # Values bootstrap past a truncation.
    most = np.abs([*endless, *review.returns, *review.first_returns]).max()
    if not 0 < _DIVERGED * most < abs(value):
        return {}
    seen = f"the values are diverging: they average {value:.3g}, and the returns explain {most:.3g} at most"
    return {"divergence": f"{seen}; lower --learning_rate or --discounting"}


def ignored_latent(review: Review) -> dict[str, str]:
    """Warns if the VAE's reconstructions are hardly better than samples from its prior (posterior collapse)."""
    ratio, steps = review.metrics.get("vae/prior_error_ratio"), review.metrics.get("vae/steps") or 0
    if ratio is None or ratio >= _LEAST_RATIO or steps < _STEPS_TO_JUDGE_A_VAE:
        return {}
    return {
        "vae": f"the VAE's decoder ignores the latent, so the agent sees next to nothing: a sample from the prior has "
        f"only {ratio:.2f} times the error of a reconstruction; lower --vae_beta"
    }
