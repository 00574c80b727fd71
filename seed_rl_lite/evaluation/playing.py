"""Scoring an exported policy."""

import contextlib
import enum
import math
import random
from collections.abc import Callable, Iterator
from typing import Annotated, Any, NamedTuple

import numpy as np

from seed_rl_lite.config.fields import About, Settings, settings
from seed_rl_lite.envs.groups.factory import make_group
from seed_rl_lite.envs.groups.group import EnvGroup, seed_global_generators
from seed_rl_lite.envs.info import InfoMeans, of_games
from seed_rl_lite.envs.source import EnvSource
from seed_rl_lite.envs.steps import Steps
from seed_rl_lite.errors import require
from seed_rl_lite.export.loaded_policy import LoadedPolicy

_MAX_ENVS = 20
_TOO_LONG = (
    "an episode outlasted --max_episode_steps={}: raise it, give the environment a time limit (max_episode_steps in "
    "--env_kwargs), or use --sample if the greedy policy is stuck"
)
OnStep = Callable[[EnvGroup, np.ndarray], None]  # Gets the group, and which of its rows still count.


class Purpose(enum.IntEnum):
    """Each has seeds of its own, unlike any in training. So no policy is scored on what it was chosen or taught by."""

    SCORING = 1
    RECORDING = 2
    PERIODIC = 3


@settings
class PlayConfig(Settings):
    title = "Episodes"

    num_episodes: Annotated[int, About("Episodes to play.", least=1)] = 10
    seed: Annotated[int, About("Seeds the environments and the samples.", least=0)] = 0
    sample: Annotated[bool, About("Draw actions from the policy instead of acting greedily.")] = False
    max_episode_steps: Annotated[int, About("Give up on an episode that is longer.", least=1)] = 108_000


class Played(NamedTuple):
    returns: np.ndarray
    lengths: np.ndarray
    info: InfoMeans
    cut: int  # How many of the episodes were given up on.

    def scores(self, per_episode: bool = False) -> dict[str, Any]:
        self.info.name_absent_keys()
        return {
            "episodes": len(self.returns),
            "mean_return": float(self.returns.mean()),
            "std_return": float(self.returns.std()),
            "mean_length": float(self.lengths.mean()),
            **self.info.means(),
        } | ({"returns": self.returns.tolist()} if per_episode else {})


def evaluation_group(source: EnvSource, size: int, seed: int, purpose: Purpose = Purpose.SCORING) -> EnvGroup:
    return make_group(source, Steps.allocate(source, size), 0, (seed, 0, 0, 0, purpose))


def play(
    policy: LoadedPolicy,
    source: EnvSource,
    config: PlayConfig,
    num_envs: int = _MAX_ENVS,
    on_step: OnStep = lambda *_: None,
    purpose: Purpose = Purpose.SCORING,
) -> Played:
    """Each environment plays a number of episodes fixed in advance, so short ones are not favoured.

    An episode that is too long is an error. But while `PERIODIC`, it stands for all that its environment has left.
    """
    envs, seats = min(num_envs, config.num_episodes), source.seats
    remaining, ages = (config.num_episodes + np.arange(envs)) // envs, np.zeros(envs, np.int64)
    running, episodes, cut = np.zeros((envs * seats, 2)), [], 0  # Return and length.
    info, rng = InfoMeans(source.columns, None, {}), np.random.default_rng(config.seed)
    state = first_state = policy.initial_state(envs * seats)
    group = evaluation_group(source, envs * seats, config.seed, purpose)
    with _seeded_globals(config.seed, purpose), contextlib.closing(group):
        steps, wanted = group.steps, np.ones(envs * seats, bool)
        group.start()
        on_step(group, wanted)
        while wanted.any():
            state = _act(policy, source, steps, state, rng if config.sample else None)
            padding = steps.done.copy()
            group.step()
            on_step(group, wanted)
            running += np.stack([steps.reward, np.ones(len(padding))], -1)
            running[padding], state = 0, np.where(padding[:, None], first_state, state)
            ends = steps.done & ~padding & wanted
            ends, totals = of_games(ends, steps.info) if source.players else (ends, running)
            episodes += totals[ends].tolist()
            for name, values in steps.info.items() if ends.any() else ():
                info.add(name, values[ends].tolist())
            ended = ends.reshape(envs, seats).any(1)
            remaining, ages = remaining - ended, np.where(ended | padding.reshape(envs, seats).all(1), 0, ages + 1)
            for env in np.flatnonzero((ages >= config.max_episode_steps) & (remaining > 0)):
                require(purpose == Purpose.PERIODIC, _TOO_LONG.format(config.max_episode_steps))
                rows, left = slice(env * seats, (env + 1) * seats), int(remaining[env])
                episodes += [running[rows][~padding[rows]].mean(0).tolist()] * left
                for name in steps.info:
                    info.add(name, [math.nan] * left)
                cut, remaining[env] = cut + left, 0
            wanted = np.repeat(remaining > 0, seats)
    returns, lengths = np.transpose(episodes)
    return Played(returns, lengths, info, cut)


def _act(
    policy: LoadedPolicy, source: EnvSource, steps: Steps, state: np.ndarray, rng: np.random.Generator | None
) -> np.ndarray:
    """Writes the actions, greedy ones if there is no `rng`, and returns the next state."""
    spaces, seed = source.spaces, None if rng is None else rng.integers(2**31, size=2, dtype=np.int32)
    observed = {
        x.name("observation"): rows for x, rows in zip(spaces.observation_leaves, steps.observation, strict=True)
    }
    actions, state = policy.act_batch(observed, steps.reward, state, rng is not None, seed)
    for leaf, rows in zip(spaces.action_leaves, steps.action, strict=True):
        chosen = actions.get(leaf.name("action"), np.zeros(0))
        if not policy.manifest["spaces"]:  # They are unknown, so nobody could compare them with the environment's.
            fits = chosen.shape == rows.shape and leaf.space.contains(np.asarray(chosen[0], rows.dtype))
            require(fits, f"the policy's actions, such as {chosen[:1].tolist()}, are outside {spaces.action}")
        rows[:] = chosen
    return state


@contextlib.contextmanager
def _seeded_globals(seed: int, purpose: Purpose) -> Iterator[None]:
    """For environments that draw from them. The caller's own sequences are left as they were."""
    states = random.getstate(), np.random.get_state()
    seed_global_generators((seed, 0, 0, 0, purpose), 0)
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
