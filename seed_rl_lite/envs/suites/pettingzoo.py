"""Checks that a PettingZoo game can be played by one shared policy."""

import sys
from typing import Any

from seed_rl_lite.errors import require


def is_game(env: Any) -> bool:
    """Returns whether `env` is a PettingZoo environment."""
    pettingzoo = sys.modules.get("pettingzoo")  # If `env` is a game, PettingZoo has already been imported.
    return pettingzoo is not None and isinstance(env, pettingzoo.ParallelEnv | pettingzoo.AECEnv)


def is_turn_based(env: Any) -> bool:
    """Returns whether `env` has PettingZoo's AEC interface."""
    return is_game(env) and isinstance(env, sys.modules["pettingzoo"].AECEnv)


def players_of(env: Any, name: str) -> tuple[Any, ...]:
    """Returns the game's possible players, after checking that they act at once and share their spaces."""
    remedy = "write it as a ParallelEnv, or as a gymnasium.Env that makes the other players' moves"
    if getattr(env, "metadata", {}).get("is_parallelizable"):
        remedy = "name its parallel_env, or convert it with --env_wrappers=pettingzoo.utils.conversions:aec_to_parallel"
    require(not is_turn_based(env), f"{name} is turn-based (an AECEnv), but all players must act at once: {remedy}")
    players = tuple(getattr(env, "possible_agents", ()))
    require(bool(players), f"{name} lists no possible_agents: list every player that may ever take part")
    for role, wrapper in (("observation", "pad_observations_v0"), ("action", "pad_action_space_v0")):
        space_of = getattr(env, f"{role}_space")
        for player in players:
            first, other = (" ".join(str(space_of(x)).split()) for x in (players[0], player))
            require(
                space_of(player) == space_of(players[0]),
                f"the players of {name} share one policy, but the {role} space of {players[0]} is {first}, and that "
                f"of {player} is {other}: make them equal, as with pip install supersuit and "
                f"--env_wrappers=supersuit:{wrapper}",
            )
    return players
