"""Deals with wrappers that keep running statistics.

Each copy of such a wrapper has its own statistics, and none is saved. A policy would therefore see other observations
in evaluation than in training, and returns would have a unit that drifts. The agents keep such statistics themselves,
so a wrapper of observations is refused, and a wrapper of rewards is bypassed.
"""

import copy
import inspect
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from seed_rl_lite.envs.layers import Proxy, Result, Tap, inner, is_stock, layers, replaced, space_of
from seed_rl_lite.envs.suites import pettingzoo
from seed_rl_lite.errors import require

_OF_REWARDS = gym.RewardWrapper | gym.vector.VectorRewardWrapper
_OF_OBSERVATIONS = gym.ObservationWrapper | gym.vector.VectorObservationWrapper
_SUGGESTIVE = re.compile(r"mean|var|std|rms|avg|average|running|moment|stat(?!e)|norm|scal|sigma|m2", re.IGNORECASE)
_STEPS = 16  # The length of each part of a scripted episode.
_PARTS = 8  # A smoothing filter forgets in this many parts, but running statistics do not.


def reward_normalisers(env: Any) -> list[int]:
    """Returns the indices among `layers(env)` of the wrappers to bypass, innermost first, or raises `UserError`.

    They are those that rescale rewards by running statistics, and those outside them that clip the result.
    """
    found: list[int] = []
    for held in getattr(layers(env)[-1], "__dict__", {}).values():  # An environment may adapt another that it holds.
        if isinstance(held, gym.Wrapper) and held.unwrapped is not layers(env)[-1]:
            hidden = [type(layers(held)[index]).__name__ for index in reward_normalisers(held)]
            require(
                not hidden,
                f"the environment holds a {hidden[:1] and hidden[0]}, which hides the task's returns: remove it",
            )
    for index, layer in reversed(list(enumerate(layers(env)[:-1]))):
        name, (of_observations, of_rewards) = type(layer).__name__, _keeps_statistics(layer)
        require(
            not of_observations,
            f"the wrapper {name} changes observations by running statistics, which evaluation and exports would lack: "
            "remove it, since the policy standardises observations itself and saves those statistics",
        )
        if found and not of_rewards and isinstance(layer, _OF_REWARDS):
            require(
                _only_clips(layer),
                f"the wrapper {name} alters rewards that {type(layers(env)[found[0]]).__name__} has rescaled, so the "
                "task's own returns are unknown: remove the latter, since the agents scale rewards themselves",
            )
            of_rewards = True
        found += [index] * of_rewards
    return found


def bypassing(env: Any, indices: Sequence[int]) -> Any:
    """Returns `env`, in which the layers at `indices` pass on the rewards that they receive."""
    for index in indices:
        layer = layers(env)[index]
        bypass = _Bypass()
        replaced(layer, inner(layer), Tap(inner(layer), bypass.receive))
        env = replaced(env, layer, Tap(layer, bypass.restore))
    return env


class _Bypass:
    """Collects the rewards that enter a wrapper during one of its steps, and puts their sum in place of its own."""

    def __init__(self) -> None:
        self._rewards: list[Any] = []

    def receive(self, result: Result) -> Result:
        self._rewards += map(copy.copy, result[1:-3])  # The slice is empty for a reset.
        return result

    def restore(self, result: Result) -> Result:
        rewards, self._rewards = self._rewards, []
        return (result[0], sum(rewards[1:], rewards[0]), *result[2:]) if rewards and len(result) > 2 else result


def _keeps_statistics(layer: Any) -> tuple[bool, bool]:
    """Returns whether the wrapper's observations, and whether its rewards, depend on those of earlier episodes.

    Copies of a wrapper that may do so are run on scripted episodes. The wrapper and its environment are not stepped.
    """
    of_observations, of_rewards = is_stock(layer, "NormalizeObservation"), is_stock(layer, "NormalizeReward")
    if of_observations or of_rewards:
        updates = getattr(layer, "update_running_mean", True)
        return of_observations and updates, of_rewards and updates
    if type(layer).__module__.startswith(("gymnasium.", "pettingzoo.")):
        suspect = is_stock(layer, "Transform")
    else:
        names = " ".join([type(layer).__name__, *vars(layer)])
        holds_floats = any(isinstance(x, np.ndarray) and x.dtype.kind == "f" for x in vars(layer).values())
        suspect = isinstance(layer, _OF_OBSERVATIONS | _OF_REWARDS) or holds_floats or bool(_SUGGESTIVE.search(names))
    if not suspect:
        return False, False
    try:
        with warnings.catch_warnings(action="ignore"):
            usual, again, other_observations, other_rewards = (
                _last_episode(layer, *history) for history in ((1, 1.0), (1, 1.0), (2, 1.0), (1, 50.0))
            )
    except Exception:  # It needs more of its environment than the script gives.
        return False, False
    if not data_equivalence(usual, again):  # It is random, so a difference would prove nothing.
        return False, False
    of_rewards = not data_equivalence(usual[1], other_rewards[1])
    require(
        not of_rewards or all(np.min(list(x.values()) if isinstance(x, dict) else x) >= 0 for x in usual[1]),
        f"the wrapper {type(layer).__name__} shifts rewards and rescales them by running statistics, so the task's own "
        "returns are unknown: take the statistics out of it, since the agents scale rewards themselves",
    )
    return not data_equivalence(usual[0], other_observations[0]), of_rewards


def _last_episode(layer: Any, seed: int, reward_size: float) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """Returns the observations and rewards of a copy of `layer` in a fixed episode, after one that the arguments vary.

    The earlier episode always ends alike, so that a wrapper that only remembers its last few steps shows no effect.
    """
    varied = [(100 * seed + part, reward_size) for part in range(_PARTS)]
    script = _Scripted(inner(layer), [*varied, *[(3, 1.0)] * _PARTS, (4, 1.0)])
    # A function may keep its statistics in a closure, which `deepcopy` would share.
    copies = {id(x): cloudpickle.loads(cloudpickle.dumps(x)) for x in vars(layer).values() if inspect.isfunction(x)}
    twin = copy.deepcopy(layer, copies | {id(x): x for x in layers(layer)[1:]} | {id(inner(layer)): script})
    actions, results = script.samples(space_of(layer, "action"), 0), []
    for length in (2 * _PARTS * _STEPS - 1, _STEPS // 2):
        twin.reset(seed=0)
        results = [copy.deepcopy(twin.step(next(actions))[:2]) for _ in range(length)]
    observations, rewards = zip(*results, strict=True)
    return observations, rewards


class _Scripted(Proxy):
    """Stands for a wrapper's environment. Each of `parts` has a seed of observations and a size of rewards."""

    def __init__(self, env: Any, parts: Sequence[tuple[int, float]]) -> None:
        super().__init__(env, np_random=np.random.default_rng(0), _kind=layers(env)[0], _results=self._script(parts))
        vars(self).update({"agents": list(env.possible_agents)} if pettingzoo.is_game(self._kind) else {})

    def reset(self, **_: Any) -> Result:
        return next(self._results)[::4]

    def step(self, _: Any) -> Result:
        return next(self._results)

    def close(self, **_: Any) -> None:
        pass

    def samples(self, space: gym.Space, seed: int) -> Iterator[Any]:
        is_vector = isinstance(self._kind, gym.vector.VectorEnv)
        space = copy.deepcopy(gym.vector.utils.batch_space(space, self.num_envs) if is_vector else space)
        space.seed(seed)
        while True:
            yield {x: space.sample() for x in self.agents} if pettingzoo.is_game(self._kind) else space.sample()

    def _script(self, parts: Sequence[tuple[int, float]]) -> Iterator[Result]:
        for seed, size in parts:
            observations = self.samples(space_of(self._kind, "observation"), seed)
            for step in range(_STEPS):
                rest: list[Any] = [size * (1.0 + step % 3), False, False, {}]
                if isinstance(self._kind, gym.vector.VectorEnv):
                    rest[:3] = (np.full(self.num_envs, x) for x in rest[:3])
                elif pettingzoo.is_game(self._kind):
                    rest = [{player: copy.copy(x) for player in self.agents} for x in rest]
                yield next(observations), *rest


def _only_clips(layer: Any) -> bool:
    """Returns whether a reward wrapper leaves small rewards unchanged, and limits large ones."""

    def through(reward: float) -> float:
        if isinstance(layer, gym.RewardWrapper):
            return float(layer.reward(reward))
        return float(layer.rewards(np.full(layer.num_envs, reward))[0])

    try:
        return all(through(x) == x for x in (-0.5, 0.0, 0.25)) and through(1e6) == through(1e7)
    except Exception:
        return False
