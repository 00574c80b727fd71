"""Recognises PettingZoo's games."""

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
    """Returns the game's possible players, or raises `UserError` if it does not list them."""
    players = tuple(getattr(env, "possible_agents", ()))
    require(bool(players), f"{name} lists no possible_agents: list every player that may ever take part")
    require(len(set(map(str, players))) == len(players), f"{name} has two possible_agents of one name: rename one")
    return players
