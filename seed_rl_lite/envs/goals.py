"""Supports goal-conditioned environments that follow Gymnasium-Robotics' convention."""

import contextlib
import copy
import functools
import itertools
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.errors import BadData, UserError, one_line, require

CONVENTION = (
    'give it a Dict with the keys "observation", "achieved_goal" and "desired_goal", the goals being arrays of one '
    "kind, and a method compute_reward(achieved_goal, desired_goal, info) that takes batches of them"
)
_Rule = Callable[[np.ndarray, np.ndarray], np.ndarray]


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
        reward: A function from achieved and desired goals, [N, ...] each, to rewards [N].
        terminated: A similar function that is nonzero where the episode terminates. It is None if the environment has
            no `compute_terminated`.
        close: A function that closes the environment.
    """

    def __init__(self, spaces: Spaces, make_env: Callable[[], gym.Env]) -> None:
        self.achieved, self.desired = goal_leaves(spaces)
        with contextlib.ExitStack() as stack:
            env = stack.enter_context(contextlib.closing(make_env()))
            require(env.has_wrapper_attr("compute_reward"), f"the environment has no compute_reward: {CONVENTION}")
            starts = [copy.deepcopy(env.reset(seed=seed)[0]) for seed in range(2)]
            # The test batch mixes reached and unreached goals, and its length differs from every axis of a goal.
            count = next(n for n in itertools.count(3) if n not in np.shape(starts[0]["desired_goal"]))
            achieved = np.array([starts[i % 2]["achieved_goal"] for i in range(count)])
            desired = np.array([starts[i % 2]["desired_goal" if i else "achieved_goal"] for i in range(count)])
            self.reward = _rule(env, "compute_reward", achieved, desired)
            ends = env.has_wrapper_attr("compute_terminated")
            self.terminated = _rule(env, "compute_terminated", achieved, desired) if ends else None
            self.close = stack.pop_all().close


def _rule(env: gym.Env, name: str, achieved: np.ndarray, desired: np.ndarray) -> _Rule:
    """Returns a batched version of the method `name`. A method written for one pair of goals is called in a loop."""
    method = env.get_wrapper_attr(name)

    def together(achieved: np.ndarray, desired: np.ndarray) -> Any:
        return method(achieved, desired, np.full(len(achieved), {}))

    def one_by_one(achieved: np.ndarray, desired: np.ndarray) -> Any:
        return [method(*pair, {}) for pair in zip(achieved, desired, strict=True)]

    answers, fault = {}, ""
    for way in (together, one_by_one):
        try:
            answers[way] = _checked(name, way, achieved, desired)
        except BadData as error:
            fault = fault or str(error)
    if not answers:
        raise UserError(f"{fault}. It must depend only on the two goals, since info is empty during relabelling")
    agree = len(answers) == 2 and np.allclose(answers[together], answers[one_by_one])
    return functools.partial(_checked, name, together if agree or one_by_one not in answers else one_by_one)


def _checked(name: str, way: _Rule, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
    try:
        answers = np.asarray(way(achieved.copy(), desired.copy()), np.float32).reshape(len(achieved))
    except Exception as error:
        raise BadData(f"the environment's {name} gave no number for each pair of goals: {one_line(error)}") from error
    if not np.isfinite(answers).all():
        raise BadData(f"the environment's {name} returned NaN or infinity")
    return answers
