"""Adds a game's `state()` to each player's observation, for a critic that sees the whole game (Yu et al., 2022)."""

import contextlib
import dataclasses
import functools
from typing import Any

import gymnasium as gym
import numpy as np

from seed_rl_lite.envs.critic_keys import WHOLE_OBSERVATION
from seed_rl_lite.envs.layers import Result, Tap
from seed_rl_lite.envs.source import EnvFactory, EnvSource
from seed_rl_lite.envs.spaces import MaskEntries, Spaces
from seed_rl_lite.errors import BadData, UserError, one_line

STATE = "state"


def with_state(source: EnvSource) -> EnvSource:
    """Returns a game whose observations have the key `state`. One that has that key already is returned as it is."""
    game = source.game
    if game is None or any(leaf.path[:1] == (STATE,) for team in game.teams for leaf in team.spaces.own_leaves):
        return source
    space = _state_space(source)
    teams = tuple(team._replace(spaces=_spaces_with(team.spaces, space)) for team in game.teams)
    keyed = {game.players[x] for team in game.teams for x in team.seats if _has_keys(team.spaces)}
    make = functools.partial(_made, source.make, keyed)
    return dataclasses.replace(source, spaces=teams[0].spaces, make=make, game=dataclasses.replace(game, teams=teams))


def _state_space(source: EnvSource) -> gym.Space:
    with contextlib.closing(source.make()) as env:
        try:
            env.reset(seed=0)
            state, space = env.state(), getattr(env, "state_space", None)
            return space if isinstance(space, gym.Space) else gym.spaces.Box(-np.inf, np.inf, np.float32(state).shape)
        except Exception as error:
            raise UserError(
                f"--critic_keys={STATE} needs the state() of {source.name}, which failed with {one_line(error)}: "
                "return an array from it, or leave out the flag"
            ) from error


def _has_keys(spaces: Spaces) -> bool:
    return isinstance(spaces.unpadded, gym.spaces.Dict)


def _spaces_with(spaces: Spaces, state: gym.Space) -> Spaces:
    if isinstance(own := spaces.unpadded, gym.spaces.Dict):
        return Spaces(
            gym.spaces.Dict([*own.spaces.items(), (STATE, state)]), spaces.action, spaces.mask, spaces.set_options
        )
    if isinstance(mask := spaces.mask, MaskEntries):
        mask = MaskEntries([((WHOLE_OBSERVATION, *path), entries) for path, entries in mask.parts])
    return Spaces(gym.spaces.Dict([(WHOLE_OBSERVATION, own), (STATE, state)]), spaces.action, mask, spaces.set_options)


def _made(make: EnvFactory, keyed: set[Any], /, **kwargs: Any) -> Any:
    """Makes the game. The players in `keyed` have Dict observations, and those of the others go under a key."""

    def add_state(result: Result) -> Result:
        try:
            state = {STATE: env.state()} if result[0] else {}
        except Exception as error:
            remedy = "make it work after every step, the last one too, or pass --critic_keys= to do without it"
            raise BadData(f"the game's state() failed with {one_line(error)}: {remedy}") from error
        return {
            x: {**(seen if x in keyed else {WHOLE_OBSERVATION: seen}), **state} for x, seen in result[0].items()
        }, *result[1:]

    env = make(**kwargs)
    return Tap(env, add_state)
