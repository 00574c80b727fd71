"""Action distributions, each described by one flat vector of parameters that a network can output."""

from typing import Literal

import gymnasium as gym

from seed_rl_lite.distributions.base import ParametricDistribution
from seed_rl_lite.distributions.continuous import Normal
from seed_rl_lite.distributions.discrete import Bernoulli, Categorical
from seed_rl_lite.distributions.joint import Joint
from seed_rl_lite.errors import UserError

__all__ = ["ParametricDistribution", "get_parametric_distribution_for_action_space"]


def get_parametric_distribution_for_action_space(
    space: gym.Space, *, bounding: Literal["tanh", "clip"] = "tanh"
) -> ParametricDistribution:
    """Creates the family of distributions over an action space.

    Args:
        space: A Box, Discrete, MultiDiscrete or MultiBinary space, or a Dict or Tuple of them.
        bounding: How samples from a normal distribution are kept inside a bounded Box. "tanh" squashes them, and "clip"
            clips them.

    Returns:
        A `ParametricDistribution`, whose methods take parameters of shape [..., param_size].
    """
    if bounding not in ("tanh", "clip"):
        raise UserError(f"bounding must be 'tanh' or 'clip', not {bounding!r}")
    if isinstance(space, gym.spaces.Discrete | gym.spaces.MultiDiscrete):
        return Categorical(space)
    if isinstance(space, gym.spaces.MultiBinary):
        return Bernoulli(space)
    if isinstance(space, gym.spaces.Box):
        return Normal(space, squash=bounding == "tanh")
    if isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
        children = space.spaces.values() if isinstance(space, gym.spaces.Dict) else space.spaces
        parts = [get_parametric_distribution_for_action_space(child, bounding=bounding) for child in children]
        return Joint(space, parts)
    raise UserError(
        f"there is no distribution over {type(space).__name__} actions: use Box, Discrete, MultiDiscrete, "
        "MultiBinary, or a Dict or Tuple of them"
    )
