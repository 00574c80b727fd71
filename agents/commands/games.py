"""Completes and checks the settings of a run on a game."""

import contextlib
import dataclasses
from typing import Any

from seed_rl_lite.config.fields import AUTO, unless_auto
from seed_rl_lite.config.resolving import Sources
from seed_rl_lite.envs.games.state import STATE, with_state
from seed_rl_lite.envs.source import EnvSource
from seed_rl_lite.errors import require
from seed_rl_lite.evaluation.rivalry import is_competitive

from ..config import RunConfig

GAME_FLAGS = ("teams", "competitive", "past_opponents")


def for_training(sources: Sources[RunConfig], env: EnvSource) -> tuple[Sources[RunConfig], EnvSource]:
    """Returns `sources` with what random play shows of a game, and the game with its state, if the critic reads it."""
    return _with_observed(sources, env), with_state(env) if STATE in sources.merged().critic_keys else env


def _with_observed(sources: Sources[RunConfig], env: EnvSource) -> Sources[RunConfig]:
    """Returns `sources` with whether the game is competitive, if that is still `auto`."""
    merged = sources.merged()
    if env.game is None or merged.competitive != AUTO or not merged.needs_actors:
        return sources
    competitive = bool(unless_auto(merged.past_opponents))
    with contextlib.suppress(Exception):  # Training meets the same fault, and reports it with the actor's traceback.
        competitive = competitive or is_competitive(env)
    return dataclasses.replace(sources, observed={"competitive": competitive})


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
