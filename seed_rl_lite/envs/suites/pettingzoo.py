"""Checks that a PettingZoo game can be played by one shared policy."""

import sys
from typing import Any

import gymnasium as gym

from seed_rl_lite.errors import require


def is_game(env: Any) -> bool:
    """Returns whether `env` is a PettingZoo environment."""
    pettingzoo = sys.modules.get("pettingzoo")  # If `env` is a game, PettingZoo has already been imported.
    return pettingzoo is not None and isinstance(env, pettingzoo.ParallelEnv | pettingzoo.AECEnv)


def seats(env: Any, name: str) -> tuple[tuple[Any, ...], gym.Space, gym.Space]:
    """Returns the game's possible players, and the observation and action spaces that they must share."""
    require(
        isinstance(env, sys.modules["pettingzoo"].ParallelEnv),
        f"{name} is turn-based (an AECEnv), but all players must act at once: name its parallel_env, or convert it "
        "with --env_wrappers=pettingzoo.utils.conversions:aec_to_parallel",
    )
    players = tuple(getattr(env, "possible_agents", ()))
    require(bool(players), f"{name} lists no possible_agents: list every player that may ever take part")
    for role, wrapper in (("observation", "pad_observations_v0"), ("action", "pad_action_space_v0")):
        space_of = getattr(env, f"{role}_space")
        for player in players:
            first, other = (" ".join(str(space_of(x)).split()) for x in (players[0], player))
            require(
                space_of(player) == space_of(players[0]),
                f"the players of {name} share one policy, but the {role} space of {players[0]} is {first}, and that "
                f"of {player} is {other}: make them equal, as with --env_wrappers=supersuit:{wrapper}",
            )
    return players, env.observation_space(players[0]), env.action_space(players[0])
