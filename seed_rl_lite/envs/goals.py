"""Supports goal-conditioned environments that follow Gymnasium-Robotics' convention."""

import contextlib
import copy
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from seed_rl_lite.envs.calls import EnvCall
from seed_rl_lite.envs.layers import layers
from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.errors import BadData, UserError, one_line, require

CONVENTION = (
    'give it a Dict with the keys "observation", "achieved_goal" and "desired_goal", the goals being arrays of one '
    "kind, and a method compute_reward(achieved_goal, desired_goal, info) that takes batches of them"
)
_GOALS = ("achieved_goal", "desired_goal")
# The answers for a batch are compared with those for single pairs: all of the first pairs, and then one in so many.
_FULLY_COMPARED, _COMPARED_ONE_IN = 10_000, 32


def goal_leaves(spaces: Spaces) -> tuple[int, int]:
    """Returns the indices of the achieved goal and the desired goal among the observation's leaves."""
    places = {leaf.path: index for index, leaf in enumerate(spaces.observation_leaves)}
    found = ("achieved_goal",) in places and ("desired_goal",) in places
    require(found, f"the environment has no goals to relabel: {CONVENTION}")
    indices = places["achieved_goal",], places["desired_goal",]
    achieved, desired = (spaces.observation_leaves[index].space for index in indices)
    alike = achieved == desired or (
        all(isinstance(space, gym.spaces.Box) for space in (achieved, desired))
        and achieved.shape == desired.shape
        and (achieved.dtype == desired.dtype or desired.dtype.kind == "f")
    )
    shown = " ".join(f"{achieved} cannot stand in for the desired_goal {desired}".split())
    require(alike, f"the achieved_goal {shown}: give them the same space")
    return indices


class GoalRules:
    """Computes rewards and terminations for relabelled goals, using a separate instance of the environment.

    Attributes:
        achieved: The index of the achieved goal among the observation's leaves.
        desired: The index of the desired goal.
        terminated: A function from achieved and desired goals, [N, ...] each, to an array [N] that is nonzero where the
            episode terminates. It is None if the environment does not implement `compute_terminated`.
        close: A function that closes the environment.
    """

    def __init__(self, spaces: Spaces, make_env: Callable[[], gym.Env]) -> None:
        self.achieved, self.desired = goal_leaves(spaces)
        with contextlib.ExitStack() as stack:
            self._env = env = stack.enter_context(contextlib.closing(make_env()))
            first, second = (copy.deepcopy(env.reset(seed=seed)[0]) for seed in range(2))
            achieved = np.array([start["achieved_goal"] for start in (first, first, second)])
            desired = np.array([first["achieved_goal"], first["desired_goal"], second["desired_goal"]])
            self._pairs = achieved, desired  # One goal that is reached, and two of the task's own.
            reward, self.terminated = (_rule(env, x, *self._pairs) for x in ("compute_reward", "compute_terminated"))
            if reward is None:
                raise UserError(f"the environment has no compute_reward: {CONVENTION}")
            self._reward, self._wrappers = reward, _wrappers_around(env, "compute_reward")
            self.close = stack.pop_all().close

    def reward(self, achieved: np.ndarray, desired: np.ndarray, batched: bool = True) -> np.ndarray:
        """Returns the rewards [N] for goals [N, ...]: those of `compute_reward`, passed through any reward wrappers.

        Unless `batched`, `compute_reward` is called for each pair, as the environment itself does.
        """
        rewards = self._reward(achieved, desired, batched)
        for wrapper in reversed(self._wrappers):
            if isinstance(wrapper, gym.RewardWrapper):
                values, places = np.unique(rewards, return_inverse=True)
                rewards = np.array([wrapper.reward(x) for x in values.tolist()], np.float32).reshape(-1)[places]
        return rewards

    def apply(self, calls: Sequence[EnvCall]) -> None:
        """Repeats calls of `call_envs` on this environment, and resets it, since a call may wait for a new episode."""
        for call in calls:
            try:
                call.apply(self._env)
            except Exception as error:
                raise BadData(
                    f"calling {call.method} on the environment that recomputes hindsight's rewards failed with "
                    f"{one_line(error)}: make it work on a single environment that has just been reset"
                ) from None
        if calls:
            self._env.reset(seed=0)

    def check(self, repeats: int, needs_rewards: bool) -> None:
        """Raises `UserError` if the wrappers or the action `repeats` would make the relabelled steps wrong."""
        for name in ["compute_reward"] * needs_rewards + ["compute_terminated"] * (self.terminated is not None):
            for wrapper in _wrappers_around(self._env, name):
                require(
                    not any(_changes_goals(wrapper, seed) for seed in range(2)),
                    f"the wrapper {type(wrapper).__name__} changes the goals, but {name} expects the original ones: "
                    f"leave the goals as they are, or give the wrapper a {name} for the goals that it returns",
                )
        # The sum over the repeats equals the last frame's reward if only a frame that terminates has one.
        goes_on = slice(None) if self.terminated is None else self.terminated(*self._pairs) == 0
        require(
            repeats == 1 or not needs_rewards or not self.reward(*self._pairs)[goes_on].any(),
            "hindsight cannot recompute the rewards of the frames that --num_action_repeats skips: pass "
            "--num_action_repeats=1, or repeat actions inside the environment and call compute_reward once a step",
        )


class _Rule:
    """Calls `compute_reward` or `compute_terminated` on batches of goals.

    GoalEnv defines them for one pair of goals, and some that accept a batch give wrong answers for it. So the answers
    for batches are compared with those for single pairs, and after one difference only single pairs are used.
    """

    def __init__(self, name: str, method: Callable[..., Any], takes_pairs: bool) -> None:
        self._name, self._method, self._takes_pairs = name, method, takes_pairs
        self._takes_batches, self._pairs_seen, self._batches_seen = True, 0, 0

    def __call__(self, achieved: np.ndarray, desired: np.ndarray, batched: bool = True) -> np.ndarray:
        if batched and self._takes_batches and len(achieved) > 1:
            stride = 1 if self._pairs_seen < _FULLY_COMPARED else min(_COMPARED_ONE_IN, len(achieved))
            rows = slice(self._batches_seen % stride, None, stride)
            self._pairs_seen, self._batches_seen = self._pairs_seen + len(achieved), self._batches_seen + 1
            expected = self._checked(self._one_by_one, achieved[rows], desired[rows])
            with contextlib.suppress(BadData):
                answers = self._checked(self._together, achieved, desired)
                if np.allclose(answers[rows], expected, rtol=1e-4, atol=1e-6 * np.abs(answers).max()):
                    return answers
            self._takes_batches = False
        return self._checked(self._one_by_one, achieved, desired)

    def _together(self, achieved: np.ndarray, desired: np.ndarray) -> Any:
        return self._method(achieved, desired, np.full(len(achieved), {}))

    def _one_by_one(self, achieved: np.ndarray, desired: np.ndarray) -> Any:
        if self._takes_pairs:
            return [self._method(*pair, {}) for pair in zip(achieved, desired, strict=True)]
        return [self._together(*pair) for pair in zip(achieved[:, None], desired[:, None], strict=True)]

    def _checked(self, way: Callable[..., Any], achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        try:
            answers = np.asarray(way(achieved.copy(), desired.copy()), np.float32).reshape(len(achieved))
        except Exception as error:
            fault = f"the environment's {self._name} gave no number for each pair of goals: {one_line(error)}"
            raise BadData(fault) from error
        if not np.isfinite(answers).all():
            raise BadData(f"the environment's {self._name} returned NaN or infinity")
        return answers


def _rule(env: gym.Env, name: str, achieved: np.ndarray, desired: np.ndarray) -> _Rule | None:
    """Returns the method `name` as a rule, after a trial on some goals, or None if it is absent or abstract."""
    if not env.has_wrapper_attr(name):
        return None
    method, faults = env.get_wrapper_attr(name), []
    try:
        if method(achieved[0].copy(), desired[0].copy(), {}) is None:
            return None
    except NotImplementedError:
        return None
    except Exception:  # It may take only batches.
        pass
    for takes_pairs in (True, False):
        try:
            (rule := _Rule(name, method, takes_pairs))(achieved, desired)
        except BadData as error:
            faults.append(error)
        else:
            return rule
    raise UserError(f"{faults[0]}. It must depend only on the two goals, since info is empty during relabelling")


def _wrappers_around(env: gym.Env, name: str) -> list[gym.Wrapper]:
    """Returns the wrappers, outermost first, that lie outside the one that has the method `name`."""
    return list(itertools.takewhile(lambda layer: not hasattr(layer, name), layers(env)[:-1]))


def _changes_goals(wrapper: gym.Wrapper, seed: int) -> bool:
    """Returns whether the wrapper's first observation has other goals than the one that it was given."""
    inner = layers(wrapper)[1]
    reset, given = inner.reset, []

    def watched(*args: Any, **kwargs: Any) -> Any:
        result = reset(*args, **kwargs)
        given.append(copy.deepcopy(result[0]))
        return result

    inner.reset = watched
    try:
        returned = wrapper.reset(seed=seed)[0]
    finally:
        inner.reset = reset
    if not given or not all(isinstance(x, Mapping) and set(_GOALS) <= x.keys() for x in (given[-1], returned)):
        return False
    pairs = [(np.ravel(given[-1][key]), np.ravel(returned[key])) for key in _GOALS]
    return not all(a.size == b.size and np.allclose(a, b, rtol=1e-5, atol=0) for a, b in pairs)
