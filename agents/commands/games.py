"""Completes and checks the settings of a run on a game."""

import contextlib
import dataclasses
from typing import Any

import numpy as np

from seed_rl_lite.config.fields import AUTO, unless_auto
from seed_rl_lite.config.resolving import Sources
from seed_rl_lite.envs.game_state import STATE, with_state
from seed_rl_lite.envs.source import EnvSource
from seed_rl_lite.errors import TrainingError, UserError, require
from seed_rl_lite.evaluation.random_games import is_competitive, play_at_random

from ..config import RunConfig

GAME_FLAGS = ("teams", "competitive", "past_opponents")
OBSERVED = ("competitive", "critic_keys")  # A resumed run does not try its game again for these.
DERIVED_FOR_GAMES = (*GAME_FLAGS, "eval_episodes", "critic_keys")  # Only a game's first lines need to name these.
_LARGEST_STATE = 4096  # The most entries of a state that the critic reads without being asked to.


def for_training(
    sources: Sources[RunConfig], env: EnvSource, has_encoder: bool = False
) -> tuple[Sources[RunConfig], EnvSource]:
    """Returns `sources` with what trying a game shows, and the game with its state, if the critic reads that."""
    merged = sources.merged()
    if env.game is None or not merged.needs_actors:
        return sources, env
    observed: dict[str, Any] = {}
    returns = None
    if merged.critic_keys == AUTO and not has_encoder and len(env.teams) > 1 and _has_own_critic(merged):
        returns = _played_with_state(env)
        observed |= {} if returns is None else {"critic_keys": (STATE,)}
    if merged.competitive == AUTO:
        observed["competitive"] = is_competitive(env, play_at_random(env) if returns is None else returns)
    sources = dataclasses.replace(sources, observed=observed)
    return sources, with_state(env) if STATE in (unless_auto(sources.merged().critic_keys) or ()) else env


def _has_own_critic(config: RunConfig) -> bool:
    return config.takes_critic_keys and getattr(config, "towers", "") != "shared"


def _played_with_state(env: EnvSource) -> np.ndarray | None:
    """Returns the returns of random games, or None unless `state()` is a small vector at each of their steps."""
    with contextlib.suppress(UserError, TrainingError):
        shape = (stateful := with_state(env)).spaces.own_leaves[-1].space.shape
        if stateful is not env and len(shape) == 1 and shape[0] <= _LARGEST_STATE:
            return play_at_random(stateful, faults=0)
    return None


def check_game(config: RunConfig, env: EnvSource) -> None:
    """Raises a `UserError` if the resolved settings do not suit the game, or need a game and `env` is none."""
    game = env.game
    for name in GAME_FLAGS:
        require(
            not getattr(config, name) or (game is not None and len(game.players) > 1),
            f"--{name} is for PettingZoo games with several players, and {env.name} has one: leave it out",
        )
    if game is None:
        return
    require(
        config.needs_actors or (len(game.teams) == 1 and not config.past_opponents),
        f"{config.agent} learns one policy from datasets, so it has no teams or past opponents: use an online agent",
    )
    require(
        config.takes_turns or not (game.turn_based or config.past_opponents),
        f"{config.agent} needs all players to move in every step, so it cannot take turns or meet past opponents: use "
        "--agent=ppo",
    )


def check_encoder(encoder: Any, env: EnvSource) -> None:
    """Raises a `UserError` if the user's `encoder` is one layer, which all the teams would then share."""
    require(
        len(env.teams) == 1 or isinstance(encoder, type) or not hasattr(encoder, "weights"),
        "each team needs its own encoder: pass a function that makes the layer, not the layer",
    )
