"""Environments whose every step can be foreseen. No TensorFlow, since actors import this."""

import os
import random
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Counter(gym.Env):
    """Observes [time], in one array that it changes in place, and pays 1 a step."""

    observation_space = spaces.Box(0, np.inf, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, length=3, ending="terminated", pays_at_end_only=False):
        self.length, self.ending, self.pays_at_end_only = length, ending, pays_at_end_only
        self.time = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time[0] = 0
        return self.time, {}

    def step(self, action):
        self.time += 1
        end = bool(self.time[0] == self.length)
        reward = float(end and action == 1) if self.pays_at_end_only else 1.0
        return self.time, reward, end and self.ending != "truncated", end and self.ending != "terminated", {}


class Faulty(Counter):
    """Misbehaves on its `after`th step. With `once`, a path, only the first environment to get there does."""

    def __init__(self, fault, after=13, once=None, length=5):
        super().__init__(length)
        self.fault, self.after, self.once, self.steps = fault, after, once, 0

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.steps += 1
        if self.steps != self.after or not is_first(self.once):
            return observation, reward, *rest
        if self.fault == "raise":
            raise ZeroDivisionError("the simulator gave up")
        if self.fault == "exit":
            os._exit(7)
        if self.fault == "hang":
            time.sleep(1000)
        if self.fault == "nan_observation":
            return observation * np.nan, reward, *rest
        return observation, np.nan, *rest


class Sluggish(Counter):
    """The first one to step takes `seconds` over every step. With `jitter`, all of them dawdle at random."""

    def __init__(self, seconds=0.0, once=None, jitter=0.0):
        super().__init__(5, pays_at_end_only=True)
        self.seconds, self.once, self.jitter, self.slow = seconds, once, jitter, None

    def step(self, action):
        self.slow = is_first(self.once) if self.slow is None else self.slow
        time.sleep(self.slow * self.seconds + random.SystemRandom().random() ** 4 * self.jitter)
        observation, *rest = super().step(action)
        return observation + self.np_random.random(1, np.float32) + np.random.rand(), *rest


class AnySpaces(gym.Env):
    """Random observations. It refuses an action that is outside its space, or masked."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**30)))
        return self._observe(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        assert np.isfinite(spaces.flatten(self.action_space, action)).all()
        assert self.mask is None or self.mask[action - self.action_space.start], "a masked action"
        return self._observe(), self.np_random.normal(), self.np_random.random() < 0.2, False, {}

    def _observe(self):
        observation = self.observation_space.sample()
        self.mask = observation.get("action_mask") if isinstance(observation, dict) else None
        if self.mask is not None:
            self.mask[self.np_random.integers(len(self.mask))] = 1
        return observation


class Reporting(Counter):
    """Episodes last 2 and 4 steps in turn. Only the long ones succeed, and only their last step has a `bonus`."""

    def reset(self, *, seed=None, options=None):
        self.length = 4 if self.length == 2 else 2
        return super().reset(seed=seed)[0], {"clock": [0, 0]}

    def step(self, action):
        *results, info = super().step(action)
        now = int(self.time[0])
        info = {"clock": [now, -now], "level": np.int8(now), "name": "text", "is_success": now == 4}
        return *results, info | ({"bonus": 7.0} if now == 4 else {})


class Leased(Counter):
    """Holds a file in `folder` until it is closed, which takes `seconds`. With `hang`, a path, one never gets there."""

    def __init__(self, folder, seconds=0.0, hang=None):
        super().__init__()
        self.lease, self.seconds, self.hang, self.used = (
            Path(folder, f"lease-{os.getpid()}-{id(self)}"),
            seconds,
            hang,
            False,
        )
        self.lease.touch()

    def step(self, action):
        self.used = True
        return super().step(action)

    def close(self):
        time.sleep(1000 if self.used and self.hang and is_first(self.hang) else self.seconds)
        self.lease.unlink()


class Levelled(Counter):
    """Reports the level that its episode began at, and its process."""

    level = 0

    def set_level(self, level):
        self.level = int(level)

    def reset(self, *, seed=None, options=None):
        self.began_at = self.level
        return super().reset(seed=seed)

    def step(self, action):
        return *super().step(action)[:4], {"level": self.began_at, "pid": os.getpid()}


def goal_space(goal):
    return spaces.Dict(achieved_goal=goal, desired_goal=goal, observation=spaces.Box(-3, 3, (3,)))


class AsGoals(gym.Wrapper):
    """A `Counter` that every method can train on. Its achieved goal is the array that changes in place."""

    observation_space, action_space = goal_space(spaces.Box(0, np.inf, (1,))), spaces.Box(-1, 1, (1,))

    def reset(self, **arguments):
        time, info = super().reset(**arguments)
        return self._observe(time), info

    def step(self, action):
        time, *rest = super().step(int(action[0] > 0))
        return self._observe(time), *rest

    def compute_reward(self, achieved_goal, desired_goal, info):
        return np.ones(achieved_goal.shape[:-1])

    def _observe(self, time):
        return {"observation": self.np_random.random(3, np.float32), "achieved_goal": time, "desired_goal": [3.0]}


class Reach(gym.Env):
    """A point has 12 steps to get to a goal and stay there. Like Fetch's, its `compute_terminated` gives one False."""

    observation_space, action_space = goal_space(spaces.Box(-3, 3, (2,))), spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.place, self.goal), self.time = self.np_random.uniform(-1, 1, (2, 2)).astype(np.float32), 0
        return self._observe(), {}

    def step(self, action):
        self.place, self.time = np.clip(self.place + 0.3 * action, -3, 3), self.time + 1
        reward = self.compute_reward(self.place, self.goal, {})
        return self._observe(), reward, False, self.time == 12, {"is_success": reward == 0}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -np.float32(np.linalg.norm(achieved_goal - desired_goal, axis=-1) > 0.25)

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return False

    def _observe(self):
        return {"observation": np.float32([*self.place, 0]), "achieved_goal": self.place, "desired_goal": self.goal}


class Masked(gym.Env):
    """Allows only the action `time % 3`, for 4 steps, and fails on any other. `where` says how it shows its mask."""

    action_space = spaces.Discrete(3)

    def __init__(self, where="info"):
        self.where, clock = where, spaces.Box(0, 9, (1,))
        mask = spaces.MultiBinary(3)
        both = spaces.Dict(a=spaces.Discrete(2), action_mask=mask, time=clock)
        self.observation_space = both if where == "observation" else clock
        if where == "method":
            self.action_masks = lambda: self.mask().astype(bool).tolist()

    def mask(self):
        return np.int8(np.arange(3) == self.time % 3)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self._observe()

    def step(self, action):
        assert self.mask()[action], "a masked action"
        self.time += 1
        observation, info = self._observe()
        return observation, 1.0, False, self.time == 4, info

    def _observe(self):
        time, mask = np.float32([self.time]), {"action_mask": self.mask()}
        observation = {"a": 0, "time": time} | mask if self.where == "observation" else time
        return observation, mask if self.where == "info" else {}


def reporting_vector(num_envs):
    return gym.vector.SyncVectorEnv([Reporting] * num_envs)


def is_first(marker):
    try:
        return marker is None or Path(marker).touch(exist_ok=False) is None
    except FileExistsError:
        return False


for env in (Counter, Faulty, Sluggish, Reporting, Leased, Levelled, Reach):
    gym.register(f"{env.__name__}-v0", env)
gym.register("ReportingVector-v0", Reporting, vector_entry_point=reporting_vector)
