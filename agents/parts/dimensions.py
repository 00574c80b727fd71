"""The sizes of a task's spaces, from which the agents derive their defaults."""

import math
from collections.abc import Sequence

import gymnasium as gym

from seed_rl_lite.envs.critic_keys import critic_leaves
from seed_rl_lite.envs.spaces import Spaces


def has_continuous_actions(spaces: Spaces) -> bool:
    """Returns whether any part of the action space is a Box."""
    return any(isinstance(leaf.space, gym.spaces.Box) for leaf in spaces.action_leaves)


def free_dimensions(spaces: Spaces) -> int:
    """Returns the number of entries of an action whose bounds differ."""
    boxes = [leaf.space for leaf in spaces.action_leaves if isinstance(leaf.space, gym.spaces.Box)]
    return sum(int((box.low != box.high).sum()) for box in boxes)


def continuous_inputs(spaces: Spaces, critic_keys: Sequence[str]) -> int:
    """Returns the number of Box entries that the policy observes, apart from those of sets and of the action mask."""
    unread = {*spaces.mask_leaves, *critic_leaves(spaces, critic_keys)}
    leaves = [leaf for index, leaf in enumerate(spaces.own_leaves) if index not in unread and not leaf.by_item]
    return sum(math.prod(leaf.space.shape) for leaf in leaves if isinstance(leaf.space, gym.spaces.Box))
