"""Plays episodes with an exported policy, and scores them."""

import contextlib
import enum
import math
import random
from collections.abc import Callable, Iterator, Mapping
from types import MappingProxyType
from typing import Annotated, Any, NamedTuple, Protocol

import numpy as np

from seed_rl_lite.config.fields import About, Settings, settings
from seed_rl_lite.envs.groups.factory import make_group
from seed_rl_lite.envs.groups.group import EnvGroup, seed_global_generators
from seed_rl_lite.envs.info import InfoMeans
from seed_rl_lite.envs.source import EnvSource
from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.envs.steps import Steps
from seed_rl_lite.errors import require
from seed_rl_lite.export.loaded_policy import LoadedPolicy

_MAX_ENVS = 20
TOO_LONG = (
    "an episode outlasted --max_episode_steps={}: raise it, give the environment a time limit (max_episode_steps in "
    "--env_kwargs), or use --sample if the greedy policy is stuck"
)
OnStep = Callable[[EnvGroup, np.ndarray], None]  # Takes the group, and a [B] mask of the rows that still count.


class Purpose(enum.IntEnum):
    """Why episodes are played. Each purpose has its own seeds, which also differ from those of training.

    A policy is therefore never scored on the episodes that selected it, or on those that it learned from.
    """

    SCORING = 1
    RECORDING = 2
    PERIODIC = 3


@settings
class PlayConfig(Settings):
    """The settings for playing episodes with a trained policy."""

    title = "Episodes"

    num_episodes: Annotated[int, About("The number of episodes to play.", least=1)] = 10
    seed: Annotated[int, About("Seeds the environments and the sampling of actions.", least=0)] = 0
    sample: Annotated[bool, About("Sample actions from the policy instead of acting greedily.")] = False
    max_episode_steps: Annotated[int, About("Fail if an episode reaches this many steps.", least=1)] = 108_000


class Played(NamedTuple):
    """The results of the N episodes that were played.

    Attributes:
        returns: The undiscounted return of each episode, shape [N].
        lengths: The number of steps in each episode, shape [N].
        info: The metrics from each episode's final `info`.
        cut: How many of the episodes stand for one that was cut off at `max_episode_steps`.
        of_game: The scores that only a game has, by name.
        noise: The standard error of the mean return.
    """

    returns: np.ndarray
    lengths: np.ndarray
    info: InfoMeans
    cut: int
    noise: float
    of_game: Mapping[str, Any] = MappingProxyType({})

    def scores(self, per_episode: bool = False) -> dict[str, Any]:
        """Returns the dict that `evaluate` reports, and warns of any requested `info` key that never appeared."""
        self.info.name_absent_keys()
        return {
            "episodes": len(self.returns),
            "mean_return": float(self.returns.mean()),
            "std_return": float(self.returns.std()),
            "mean_length": float(self.lengths.mean()),
            **self.info.means(),
            **self.of_game,
        } | ({"returns": self.returns.tolist()} if per_episode else {})


class Play(Protocol):
    """A function like `play`, but whose policy has been chosen."""

    def __call__(
        self, source: EnvSource, config: PlayConfig, num_envs: int = ..., on_step: OnStep = ..., purpose: Purpose = ...
    ) -> Played: ...


def evaluation_group(source: EnvSource, size: int, seed: int, purpose: Purpose = Purpose.SCORING) -> EnvGroup:
    """Returns a group of environments with `size` rows, seeded for `purpose`."""
    return make_group(source, Steps.allocate(source, size), 0, (seed, 0, 0, 0, purpose))


def play(
    policy: LoadedPolicy,
    source: EnvSource,
    config: PlayConfig,
    num_envs: int = _MAX_ENVS,
    on_step: OnStep = lambda *_: None,
    purpose: Purpose = Purpose.SCORING,
) -> Played:
    """Plays `config.num_episodes` episodes, and returns their results.

    Each environment plays a number of episodes that is fixed in advance, so that short episodes are not favoured.

    Args:
        policy: The policy that acts.
        source: The environment to play in.
        config: The number of episodes, their seed and step limit, and whether to sample actions.
        num_envs: The largest number of environments to run at once.
        on_step: A function that is called after the first reset and after every step.
        purpose: Which seeds to use. An episode that reaches `max_episode_steps` is an error, except with `PERIODIC`,
            where its return so far counts for every episode that its environment had left to play.
    """
    assert source.game is None, "a game is played by a Match"
    envs, seats = min(num_envs, config.num_episodes), source.seats
    remaining, ages = (config.num_episodes + np.arange(envs)) // envs, np.zeros(envs, np.int64)
    running, episodes, cut = np.zeros((envs * seats, 2)), [], 0  # `running` has each row's return and length.
    info, rng = InfoMeans(source.columns, None, {}), np.random.default_rng(config.seed)
    state = first_state = policy.initial_state(envs * seats)
    group = evaluation_group(source, envs * seats, config.seed, purpose)
    with seeded_globals(config.seed, purpose), contextlib.closing(group):
        steps, wanted = group.steps, np.ones(envs * seats, bool)
        group.start()
        on_step(group, wanted)
        while wanted.any():
            state = act(policy, source.spaces, steps, state, rng if config.sample else None)
            padding = steps.done.copy()
            group.step()
            on_step(group, wanted)
            running += np.stack([steps.reward, np.ones(len(padding))], -1)
            running[padding], state = 0, np.where(padding[:, None], first_state, state)
            ends = steps.done & ~padding & wanted
            episodes += running[ends].tolist()
            for name, values in steps.info.items() if ends.any() else ():
                info.add(name, values[ends].tolist())
            ended = ends.reshape(envs, seats).any(1)
            remaining, ages = remaining - ended, np.where(ended | padding.reshape(envs, seats).all(1), 0, ages + 1)
            for env in np.flatnonzero((ages >= config.max_episode_steps) & (remaining > 0)):
                require(purpose == Purpose.PERIODIC, TOO_LONG.format(config.max_episode_steps))
                rows, left = slice(env * seats, (env + 1) * seats), int(remaining[env])
                episodes += [running[rows][~padding[rows]].mean(0).tolist()] * left
                for name in steps.info:
                    info.add(name, [math.nan] * left)
                cut, remaining[env] = cut + left, 0
            wanted = np.repeat(remaining > 0, seats)
    returns, lengths = np.transpose(episodes)
    return Played(returns, lengths, info, cut, returns.std().item() / math.sqrt(len(returns)))


def act(
    policy: LoadedPolicy, spaces: Spaces, steps: Steps, state: np.ndarray, rng: np.random.Generator | None
) -> np.ndarray:
    """Writes actions into `steps`, and returns the next recurrent state. Without an `rng`, they are greedy."""
    seed = None if rng is None else rng.integers(2**31, size=2, dtype=np.int32)
    observed = {
        x.name("observation"): rows for x, rows in zip(spaces.observation_leaves, steps.observation, strict=True)
    }
    actions, state = policy.act_batch(observed, steps.reward, state, rng is not None, seed)
    for leaf, rows in zip(spaces.action_leaves, steps.action, strict=True):
        chosen = actions.get(leaf.name("action"), np.zeros(0))
        if not policy.manifest["spaces"]:  # An export that does not record its spaces has not been checked yet.
            fits = chosen.shape == rows.shape and leaf.space.contains(np.asarray(chosen[0], rows.dtype))
            require(fits, f"the policy's actions, such as {chosen[:1].tolist()}, are outside {spaces.action}")
        rows[:] = chosen
    return state


@contextlib.contextmanager
def seeded_globals(seed: int, purpose: Purpose) -> Iterator[None]:
    """Seeds the global random generators for environments that use them, and restores their state afterwards."""
    states = random.getstate(), np.random.get_state()
    seed_global_generators((seed, 0, 0, 0, purpose), 0)
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
