"""Plays at random, within the action masks."""

import copy
import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from seed_rl_lite.envs.masks import current_mask
from seed_rl_lite.envs.sets import padded
from seed_rl_lite.envs.spaces import Spaces, nest
from seed_rl_lite.errors import UserError

_MAX_STEPS = 1000  # The longest search for a player's first observation.


def masks_in(spaces: Spaces, observation: Sequence[np.ndarray]) -> np.ndarray | None:
    """Returns the action masks [N, size] among the leaves [N, ...] of N observations, or None if they have none."""
    if spaces.action_set:
        return _pickable(spaces, observation)
    if not spaces.mask_leaves:
        return None
    masks = np.concatenate([observation[i].reshape(len(observation[i]), -1) for i in spaces.mask_leaves], 1)
    return masks if spaces.mask_entries is None else masks[:, spaces.mask_entries]


def _pickable(spaces: Spaces, observation: Sequence[np.ndarray]) -> np.ndarray:
    assert spaces.action_set is not None
    size, present = int(spaces.action_leaves[0].space.n), observation[spaces.action_set.present] != 0
    present = np.pad(present, [(0, 0), (0, size)])[:, :size]
    return present & (observation[spaces.mask_leaves[0]] != 0) if spaces.mask_leaves else present


def random_actions(spaces: Spaces, count: int, masks: np.ndarray | None, rng: np.random.Generator) -> list[np.ndarray]:
    """Returns `count` actions, as one array for each leaf. All that `masks` [count, size] allow are equally likely."""
    sizes = [part.size for part in spaces.mask_parts]
    parts = itertools.repeat(None) if masks is None else iter(np.split(masks != 0, np.cumsum(sizes), 1))
    actions = []
    for leaf in spaces.action_leaves:
        if leaf.choices is not None:
            scores = rng.random((count, leaf.choices.sum())) + (0 if (allowed := next(parts)) is None else allowed)
            entries = [own.argmax(1) for own in np.split(scores, np.cumsum(leaf.choices)[:-1], 1)]
            values = np.stack(entries, 1) + np.ravel(leaf.space.start)
        elif isinstance(leaf.space, gym.spaces.MultiBinary):
            values = rng.random((count, int(np.prod(leaf.space.shape)))) < 0.5
            if spaces.entries_per_bit and (allowed := next(parts)) is not None:
                values = (
                    (values | ~allowed[:, ::2]) & allowed[:, 1::2] if spaces.entries_per_bit == 2 else values & allowed
                )
        else:
            (space := copy.deepcopy(leaf.space)).seed(int(rng.integers(2**31)))
            values = np.stack([space.sample() for _ in range(count)])
        actions.append(values.reshape(count, *leaf.space.shape).astype(leaf.space.dtype))
    return actions


class FirstSteps:
    """Finds a player's first observation and info, and plays the game at random until that player appears.

    Args:
        env: A game with the `reset` and `step` of a parallel one.
        spaces_of: A function that returns the spaces of a player who has appeared.
    """

    def __init__(self, env: Any, spaces_of: Callable[[Any], Spaces]) -> None:
        self._env, self._spaces_of, self._rng = env, spaces_of, np.random.default_rng(0)
        self._first: dict[Any, tuple[Any, Mapping[str, Any]]] = {}
        self._to_move: dict[Any, tuple[Any, Mapping[str, Any]]] | None = None

    def of_any(self, players: Collection[Any]) -> tuple[Any, Mapping[str, Any]]:
        """Returns the first observation and info of whichever of the `players` appears first."""
        for _ in range(_MAX_STEPS):
            for player in (player for player in self._first if player in players):
                return self._first[player]
            self._advance()
        raise UserError(
            f"{next(iter(players))!r} never moved in {_MAX_STEPS:,} random steps, so the size of its action mask is "
            "unknown: put the mask in its observation, under the key action_mask"
        )

    def _advance(self) -> None:
        if self._to_move is None or not self._env.agents:
            observations, *flags, infos = self._env.reset(seed=0 if self._to_move is None else None)
        else:
            actions = {player: self._action(player, *seen) for player, seen in self._to_move.items()}
            observations, _, *flags, infos = self._env.step(actions)
        self._to_move = {
            player: (copy.deepcopy(observation), info if isinstance(info := (infos or {}).get(player), Mapping) else {})
            for player, observation in observations.items()
            if player in self._env.agents and not any(ends.get(player) for ends in flags)
        }
        self._first |= {player: seen for player, seen in self._to_move.items() if player not in self._first}

    def _action(self, player: Any, observation: Any, info: Mapping[str, Any]) -> Any:
        spaces = self._spaces_of(player)
        masks = current_mask(spaces, observation, info)[None] if spaces.mask_leaves else None
        if spaces.action_set and spaces.set_options and masks is None:
            arrays = padded(spaces.unpadded, observation, spaces.set_options.size)
            masks = _pickable(spaces, [np.asarray(leaf.pick(arrays))[None] for leaf in spaces.own_leaves])
        return nest(spaces.action, [rows[0] for rows in random_actions(spaces, 1, masks, self._rng)])
