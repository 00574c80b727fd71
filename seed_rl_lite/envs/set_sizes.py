"""Derives `--max_set_size` for an environment, and resizes a trained policy's spaces for larger sets."""

import contextlib
import copy
import functools
import math
import operator
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from seed_rl_lite.config.runtime import MOST_ITEMS
from seed_rl_lite.envs.layers import layers
from seed_rl_lite.envs.masks import flat_mask
from seed_rl_lite.envs.sets import EDGES_PER_NODE, Path, SetOptions, counts, name_of, sets_in
from seed_rl_lite.envs.spaces import MASK_KEY, MaskInput, Spaces, check_action_set
from seed_rl_lite.errors import require

_EPISODES, _STEPS = 10, 100  # How much random play looks for the largest set.
_ROOM, _LEAST = 2, 8  # A trained policy may meet larger sets than a random one.


def set_options(env: Any, observation: Any, action: Any, size: int | None, action_set: str) -> SetOptions | None:
    """Returns how the sets in `observation` are read, or None if it has none. It may play random episodes in `env`.

    Without a `size`, the set of `action_set` has room for one item for each action, and any other set for twice the
    most that random play meets. A game, for which `env` is None, needs a `size`.
    """
    check_action_set(observation, action, action_set)
    if not (sets := dict(sets_in(observation))):
        require(size is None, "--max_set_size needs a Sequence or a Graph among the observations: leave it out")
        return None
    if size is not None:
        return SetOptions(size, action_set)
    require(env is not None, "the size of a game's sets cannot be derived: pass --max_set_size")
    picked = next((path for path in sets if name_of(path) == action_set), None)
    sizes = [int(action.n)] if action_set else []
    if list(sets) != [picked] or any(isinstance(space, gym.spaces.Graph) for space in sets.values()):
        seen = [
            max(0 if path == picked else items, edges / EDGES_PER_NODE)
            for each in _random_play(env, sets, picked)
            for path, (items, edges) in each.items()
        ]
        require(bool(seen), "the size of this environment's sets cannot be derived: pass --max_set_size")
        sizes += [math.ceil(_ROOM * max(seen)), _LEAST * (list(sets) != [picked])]
    return SetOptions(min(max(sizes), MOST_ITEMS), action_set)


def resized(spaces: Spaces, size: int, actions: int | None = None) -> Spaces:
    """Returns `spaces` with room for `size` items. An action that picks one gets `actions` choices, or `size`."""
    assert spaces.set_options is not None
    observation, action, mask = spaces.unpadded, spaces.action, spaces.mask
    if spaces.action_set:
        assert isinstance(action, gym.spaces.Discrete)
        action = gym.spaces.Discrete(actions := actions or size, start=action.start, dtype=action.dtype)
        if spaces.mask_input:
            mask = MaskInput(actions, spaces.mask_input.origin)
        elif spaces.mask_leaves:
            own = gym.spaces.Box(0, 1, (actions,), observation[MASK_KEY].dtype)
            observation = gym.spaces.Dict([(key, own if key == MASK_KEY else x) for key, x in observation.items()])
    return Spaces(observation, action, mask, spaces.set_options._replace(size=size))


def _random_play(env: Any, sets: Mapping[Path, Any], picked: Path | None) -> Iterator[dict[Path, tuple[int, int]]]:
    """Yields the numbers of items and edges in each set, for each observation. A vector environment is only reset."""
    is_vector = isinstance(layers(env)[0], gym.vector.VectorEnv)
    (space := copy.deepcopy(env.action_space)).seed(0)
    for seed in range(_EPISODES):
        with contextlib.suppress(Exception):  # The group that steps the environment reports its faults.
            (observation, info), ends = env.reset(seed=seed), is_vector
            for _ in range(_STEPS):
                values = {path: functools.reduce(operator.getitem, path, observation) for path in sets}
                yield (seen := {path: counts(sets[path], x[0] if is_vector else x) for path, x in values.items()})
                holder = observation if isinstance(observation, Mapping) and MASK_KEY in observation else info
                mask, items = holder.get(MASK_KEY), None if picked is None else seen[picked][0]
                if ends or (action := _allowed_action(space, mask, items)) is None:
                    break
                observation, _, terminated, truncated, info = env.step(action)
                ends = terminated or truncated


def _allowed_action(space: Any, mask: Any, items: int | None) -> Any:
    """Returns a random action that is known to be allowed, or None."""
    if not isinstance(space, gym.spaces.Discrete):
        return space.sample() if mask is None else None
    allowed = np.arange(space.n) < (space.n if items is None else items)
    allowed &= True if mask is None else flat_mask(mask) != 0
    return space.sample(allowed.view(np.int8)) if allowed.any() else None
