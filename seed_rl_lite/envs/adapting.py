"""Prepares each new environment for a run, and reads its spaces."""

import contextlib
import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from seed_rl_lite.config.fields import unless_auto
from seed_rl_lite.config.runtime import RuntimeConfig
from seed_rl_lite.envs import masks, running_statistics
from seed_rl_lite.envs.games.random_play import FirstSteps
from seed_rl_lite.envs.games.turns import Turns
from seed_rl_lite.envs.layers import USE_SYNC, Result, Tap, layers, seed_spaces, space_of
from seed_rl_lite.envs.set_sizes import set_options
from seed_rl_lite.envs.sets import sets_in
from seed_rl_lite.envs.spaces import Spaces, leaves, selected
from seed_rl_lite.envs.suites import pettingzoo
from seed_rl_lite.errors import require


class Adapter:
    """Moves an environment's action mask into its `info`, and bypasses the wrappers that normalise its rewards.

    It sees the first environment in the learner's process, and what it learns there is sent to the actors with it.
    """

    def __init__(self, config: RuntimeConfig) -> None:
        self._as_given, self._keys = config.env_mode == "as_given", config.observation_keys
        self._critic_keys = unless_auto(config.critic_keys) or ()
        self._sets = unless_auto(config.max_set_size), config.action_set
        self._delivers_masks = not self._as_given
        self._calls_members = False  # Whether masks come from the `action_masks` of an AsyncVectorEnv's members.
        self._masked_player: Any = None  # In a game, a player whose mask is to be delivered.
        self._normalisers: dict[tuple[str, ...], list[int]] = {}  # By the names of an environment's layers.

    def spaces_of(self, env: Any) -> Spaces:
        """Returns the spaces of a new environment, which is then of no other use. It raises if `env` is unsupported."""
        keys = self._keys_of(space := space_of(env, "observation"))
        if self._as_given:
            return Spaces(selected(space, keys), space_of(env, "action"))
        core = layers(env)[-1]
        self._delivers_masks = masks.is_maskable(space_of(env, "action"))
        with contextlib.ExitStack() as stack:
            member = core.envs[0] if isinstance(core, gym.vector.SyncVectorEnv) else None
            if isinstance(core, gym.vector.AsyncVectorEnv):  # Its members are out of reach, so one more is made here.
                member = stack.enter_context(contextlib.closing(core.env_fns[0]()))
                _check_remote(member, _is_same_step(core))
                self._calls_members = masks.has_method(member)
            adapted = self.adapt(env)
            sets = set_options(adapted, selected(space, keys), space_of(env, "action"), *self._sets)
            spaces = masks.spaces_of(adapted, keys, member, sets=sets)
        self._delivers_masks = spaces.mask_input is not None
        return spaces

    def spaces_of_players(self, env: Any, players: Sequence[Any]) -> list[Spaces]:
        """Returns each player's spaces in a new game, as `spaces_of` does. Equal spaces are the same object."""
        keys = {x: self._keys_of(env.observation_space(x)) for x in players}
        own = [(selected(env.observation_space(x), keys[x]), env.action_space(x)) for x in players]
        first_alike = {player: players[own.index(both)] for player, both in zip(players, own, strict=True)}
        self._masked_player = next((x for x in players if masks.is_maskable(env.action_space(x))), None)
        self._delivers_masks &= self._masked_player is not None
        adapted = self.adapt(env)

        @functools.cache
        def spaces_of(player: Any) -> Spaces:
            if self._as_given:
                return Spaces(*own[players.index(player)])
            alike = [other for other, first in first_alike.items() if first == player]
            sets, first = None, functools.partial(first_steps.of_any, alike)
            if any(sets_in(own[players.index(player)][0])) or not any(any(sets_in(space)) for space, _ in own):
                sets = set_options(None, *own[players.index(player)], *self._sets)
            return masks.spaces_of(adapted, keys[player], None, player, first, sets)

        first_steps = FirstSteps(adapted, lambda player: spaces_of(first_alike[player]))
        spaces = list(map(spaces_of, first_alike.values()))
        self._delivers_masks = any(x.mask_input for x in spaces)
        return spaces

    def _keys_of(self, space: gym.Space) -> list[str]:
        """Returns `--observation_keys`, without those of the critic that `space` lacks, since playing needs none."""
        offered = list(map(str, space.spaces)) if isinstance(space, gym.spaces.Dict) else []
        return [key for key in self._keys if key in offered or key not in self._critic_keys]

    def adapt(self, env: Any) -> Any:
        """Returns `env` as the run steps it. One that needs nothing is returned as it is."""
        chain, env = layers(env), Turns(env) if pettingzoo.is_turn_based(env) else env
        if isinstance(core := chain[-1], gym.vector.SyncVectorEnv):
            members: list[Any] = list(map(self.adapt, core.envs))
            members = [Tap(member, _with_final_copy) for member in members] if _is_same_step(core) else members
            core.envs[:] = members
        if self._as_given:
            return env
        if (names := tuple(type(layer).__qualname__ for layer in chain)) not in self._normalisers:
            self._normalisers[names] = running_statistics.reward_normalisers(env)
        env = running_statistics.bypassing(env, self._normalisers[names])
        return masks.delivering(env, self._calls_members, self._masked_player) if self._delivers_masks else env

    def made_by(self, make: Callable[..., Any], /, **kwargs: Any) -> Any:
        """Makes an environment, and adapts it."""
        return self.adapt(make(**kwargs))


def _is_same_step(vector: Any) -> bool:
    return vector.autoreset_mode == gym.vector.AutoresetMode.SAME_STEP


def _check_remote(member: Any, same_step: bool) -> None:
    """Refuses a member of an `AsyncVectorEnv` that would need adapting, which is impossible in another process."""

    def first_leaves(seed_of_spaces: int) -> list[Any]:
        seed_spaces(member, seed_of_spaces)
        observation = member.reset(seed=0)[0]
        return [leaf.pick(observation) for leaf in leaves(member.observation_space)]

    normalisers = [type(layers(member)[i]).__name__ for i in running_statistics.reward_normalisers(member)]
    first, again, other = (copy.deepcopy(first_leaves(seed)) for seed in (0, 0, 9))
    is_reused = same_step and any(map(np.shares_memory, first_leaves(0), first_leaves(0)))
    for is_faulty, fault in (
        (normalisers, f"rescales rewards with {normalisers[:1] and normalisers[0]}, which hides the task's returns"),
        (data_equivalence(first, again) and not data_equivalence(first, other), "samples spaces that --seed misses"),
        (is_reused, "overwrites its final observation when it resets"),
    ):
        require(not is_faulty, f"a sub-environment of the AsyncVectorEnv {fault}: {USE_SYNC}")


def _with_final_copy(result: Result) -> Result:
    """Copies a final step, since Gymnasium hands it on only after a reset that may have overwritten its arrays."""
    if len(result) == 2 or not (result[2] or result[3]):
        return result
    info = result[4] and {key: copy.copy(x) if hasattr(x, "shape") else x for key, x in result[4].items()}
    return copy.deepcopy(result[0]), *result[1:4], info
