"""Warnings that several agents give, each under the key by which it is said only once."""

import gymnasium as gym
import numpy as np

from seed_rl_lite.runs.review import Review

_STUCK_ENTROPY = -8.0  # For each dimension. The least deviation gives -5.5, so only a saturated tanh gets here.
_NO_ENTROPY = 0.01


def collapse(review: Review) -> dict[str, str]:
    """A discrete policy may rightly be certain, so that counts only in a run that failed."""
    boxes = [leaf.space for leaf in review.spaces.action_leaves if isinstance(leaf.space, gym.spaces.Box)]
    dimensions, entropy = sum(box.low.size for box in boxes), review.metrics.get("policy/entropy")
    least = _STUCK_ENTROPY * dimensions if dimensions else _NO_ENTROPY * review.failed - 1e-3
    if entropy is None or entropy >= least:
        return {}
    remedy = "lower --learning_rate, or raise --entropy_cost"
    return {"collapse": f"the policy has collapsed, and no longer explores: its entropy is {entropy:,.4g}; {remedy}"}


def unsuited_scale(review: Review, least: float, most: float, other_remedy: str = "") -> dict[str, str]:
    """For an agent that learns values in the units of the rewards."""
    largest_return, largest_value = (np.abs(x).max(initial=0) for x in (review.returns, review.values))
    if largest_value > most:
        fault = f"discounted returns reach about {largest_value:.2g}, far more than"
    elif 1e-12 < largest_return < least:
        fault = f"returns are at most {largest_return:.2g}, far less than"
    else:
        return {}
    remedy = "scale the rewards to about 1" + f", or pass {other_remedy}" * bool(other_remedy)
    return {"scale": f"{fault} this agent learns well: {remedy}"}
