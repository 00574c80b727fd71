"""Small tasks that isolate one ability. Use them as `--env_name=benchmarks.tasks:Recall-v0`."""

import time
from typing import Any

import gymnasium as gym
import numpy as np

Step = tuple[Any, float, bool, bool, dict[str, Any]]


class Recall(gym.Env):
    """A cue, `delay` blank steps, then a prompt. Repeating the cue pays 1, so guessing scores 0.5."""

    observation_space = gym.spaces.Discrete(4)  # The two cues, blank, prompt.
    action_space = gym.spaces.Discrete(2)

    def __init__(self, delay: int = 10) -> None:
        self._delay = delay

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._cue, self._time = int(self.np_random.integers(2)), 0
        return self._cue, {}

    def step(self, action: Any) -> Step:
        self._time += 1
        if self._time == self._delay + 2:
            return 2, float(action == self._cue), True, False, {}
        return 3 if self._time == self._delay + 1 else 2, 0.0, False, False, {}


class Bandit(gym.Env):
    """Twenty pulls of two arms. One, drawn afresh each episode, pays 90% of the time and the other 10%.

    So a fixed arm scores 10 on average, and an oracle 18.
    """

    observation_space = gym.spaces.Discrete(1)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._good_arm, self._pulls = int(self.np_random.integers(2)), 0
        return 0, {}

    def step(self, action: Any) -> Step:
        self._pulls += 1
        paid = self.np_random.random() < (0.9 if action == self._good_arm else 0.1)
        return 0, float(paid), self._pulls == 20, False, {}


class Lure(gym.Env):
    """A square field, halved by a wall that leaves a gap at the far side.

    A coin two steps from the start pays 0.1, a prize in the corner behind the wall pays 1, and either ends the episode.
    """

    action_space = gym.spaces.Discrete(4)
    _MOVES = ((1, 1), (1, -1), (-1, -1), (-1, 1))  # Along a wall, they slide.

    def __init__(self, side: int = 16, coin: float = 0.1, prize: float = 1.0) -> None:
        self.observation_space = gym.spaces.Box(0, side - 1, (2,))
        self._side, self._pays = side, {(0, 0): coin, (0, side - 1): prize}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._place = (2, 2)
        return np.float32(self._place), {}

    def step(self, action: Any) -> Step:
        x, y = (min(max(at + by, 0), self._side - 1) for at, by in zip(self._place, self._MOVES[action], strict=True))
        self._place = (x, y if y != self._side // 2 or x >= self._side - 3 else self._place[1])
        info = {"is_success": self._place == (0, self._side - 1)}
        return np.float32(self._place), self._pays.get(self._place, 0.0), self._place in self._pays, False, info


class BitFlip(gym.Env):
    """Andrychowicz et al., 2017, section 3.1. Each step flips one bit and costs 1, until they all match the goal."""

    def __init__(self, bits: int = 20) -> None:
        keys = ("observation", "achieved_goal", "desired_goal")
        self.observation_space = gym.spaces.Dict({key: gym.spaces.MultiBinary(bits) for key in keys})
        self.action_space, self._size = gym.spaces.Discrete(bits), bits

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._bits, self._goal = self.np_random.integers(2, size=(2, self._size), dtype=np.int8)
        self._time = 0
        return self._observe(), {}

    def step(self, action: Any) -> Step:
        self._bits[action] ^= 1
        self._time += 1
        met = bool(self.compute_terminated(self._bits, self._goal, {}))
        return self._observe(), met - 1.0, met, self._time == self._size, {"is_success": met}

    def compute_reward(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any) -> Any:
        return self.compute_terminated(achieved_goal, desired_goal, info) - 1.0

    def compute_terminated(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any) -> Any:
        return (achieved_goal == desired_goal).all(-1)

    def _observe(self) -> dict[str, np.ndarray]:
        return {"observation": self._bits.copy(), "achieved_goal": self._bits.copy(), "desired_goal": self._goal}


class HiddenGoal(gym.Env):
    """A point has 12 steps to get to a goal that it cannot see. Each goal, somewhere on a ring, is a task."""

    observation_space, action_space = gym.spaces.Box(-3, 3, (2,)), gym.spaces.Box(-1, 1, (2,))
    _SPEED = 0.25

    def __init__(self, angle: float = 0.0, radius: float = 1.0) -> None:
        self._goal = radius * np.array([np.cos(angle), np.sin(angle)])

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._place, self._time = self.np_random.uniform(-1, 1, 2), 0
        return np.float32(self._place), {}

    def step(self, action: Any) -> Step:
        self._place, self._time = self._place + self._SPEED * np.clip(action, -1, 1), self._time + 1
        there, over = bool(np.linalg.norm(self._place - self._goal) < 0.15), self._time == 12
        return np.float32(self._place), float(there and over), over, False, {"is_success": there}

    def expert_action(self) -> np.ndarray:
        """Somewhat shaky."""
        wanted = 0.6 * (self._goal - self._place) / self._SPEED + self.np_random.normal(0, 0.1, 2)
        return np.float32(np.clip(wanted, -1, 1))


def _painted(side: int, *spots: tuple[np.ndarray, int]) -> np.ndarray:
    """An RGB picture of the square from -1 to 1, with a soft spot of the given channel at each place."""
    picture, axis = np.zeros((side, side, 3), np.uint8), np.linspace(-1.15, 1.15, side)
    for (x, y), channel in spots:
        picture[..., channel] = 255 * np.outer(*(np.exp(-(((axis - at) / 0.2) ** 2)) for at in (y, x)))
    return picture


class Catch(gym.Env):
    """A ball falls for 10 steps, and a paddle must then be under it. Only a picture shows them. Chance scores 0.23."""

    observation_space, action_space = gym.spaces.Box(0, 255, (24, 24, 3), np.uint8), gym.spaces.Discrete(3)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        (self._ball, self._paddle), self._time = self.np_random.uniform(-1, 1, 2), 0
        return self._observe(), {}

    def step(self, action: Any) -> Step:
        self._paddle, self._time = np.clip(self._paddle + 0.25 * (action - 1), -1, 1), self._time + 1
        caught = self._time == 10 and abs(self._ball - self._paddle) < 0.25
        return self._observe(), float(caught), self._time == 10, False, {}

    def _observe(self) -> np.ndarray:
        return _painted(24, (np.array([self._ball, self._time / 5 - 1]), 0), (np.array([self._paddle, 1]), 1))


class Centre(gym.Env):
    """A spot in a picture pays its distance from the middle at each of 10 steps. Standing still scores -7.7."""

    observation_space, action_space = gym.spaces.Box(0, 255, (16, 16, 3), np.uint8), gym.spaces.Box(-1, 1, (2,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._place = self.np_random.uniform(-1, 1, 2)
        return _painted(16, (self._place, 0)), {}

    def step(self, action: Any) -> Step:
        self._place = np.clip(self._place + 0.3 * action, -1, 1)
        return _painted(16, (self._place, 0)), -float(np.linalg.norm(self._place)), False, False, {}


class SlowCartPole(gym.Wrapper):
    """Sleeps through each step, as a simulator that runs elsewhere would."""

    def __init__(self, seconds: float = 0.005) -> None:
        super().__init__(gym.make("CartPole-v1", disable_env_checker=True))
        self._seconds = seconds

    def step(self, action: Any) -> Any:
        time.sleep(self._seconds)
        return self.env.step(np.int64(action))


def paying(name: str, factor: float) -> gym.Env:
    """A task with its rewards in other units."""
    return gym.wrappers.TransformReward(gym.make(name, disable_env_checker=True), lambda x: float(x) * factor)


class Dispatch(gym.Env):
    """A courier picks the next of 2 to `max_jobs` jobs, and earns its fee less the distance to it.

    The other jobs are then taken by others, and new ones come in. A job is its place and its fee, so the best rule is
    very nearly the greedy one. With `padded`, the jobs are an array with a mask, for a network that knows no sets.
    """

    def __init__(self, min_jobs: int = 2, max_jobs: int = 20, padded: bool = False) -> None:
        self._counts, self._padded = (min_jobs, max_jobs + 1), padded
        jobs: dict[str, gym.Space] = {"jobs": gym.spaces.Sequence(gym.spaces.Box(0, 1, (3,)), stack=True)}
        if padded:
            jobs = {"jobs": gym.spaces.Box(0, 1, (max_jobs, 3)), "action_mask": gym.spaces.MultiBinary(max_jobs)}
        self.observation_space = gym.spaces.Dict(courier=gym.spaces.Box(0, 1, (2,)), **jobs)
        self.action_space = gym.spaces.Discrete(max_jobs)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._place, self._left = self.np_random.random(2, np.float32), 10
        return self._new_jobs(), {}

    def step(self, action: Any) -> Step:
        reward = float(self.profits()[action])
        self._place, self._left = self._jobs[action, :2], self._left - 1
        return self._new_jobs(), reward, False, not self._left, {}

    def profits(self) -> np.ndarray:
        """What each job would earn now."""
        return self._jobs[:, 2] - np.linalg.norm(self._jobs[:, :2] - self._place, axis=1)

    def _new_jobs(self) -> dict[str, Any]:
        self._jobs = jobs = self.np_random.random((self.np_random.integers(*self._counts), 3), np.float32)
        if not self._padded:
            return {"courier": self._place, "jobs": jobs}
        mask = (np.arange(self._counts[1] - 1) < len(jobs)).astype(np.int8)
        return {"courier": self._place, "jobs": np.pad(jobs, [(0, len(mask) - len(jobs)), (0, 0)]), "action_mask": mask}


class TwoHops(gym.Env):
    """The nodes form a directed ring in random order, and one is marked. Picking the node two edges on earns 1.

    The other nodes look alike, so without the edges the best return of the ten rounds is 2.2.
    """

    observation_space = gym.spaces.Dict(ring=gym.spaces.Graph(gym.spaces.Discrete(2), gym.spaces.Discrete(1)))
    action_space = gym.spaces.Discrete(8)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._left = 10
        return self._new_ring(), {}

    def step(self, action: Any) -> Step:
        reward, self._left = float(action == self._order[2]), self._left - 1
        return self._new_ring(), reward, False, not self._left, {}

    def _new_ring(self) -> dict[str, Any]:
        self._order = order = self.np_random.permutation(self.np_random.integers(4, 9))
        marks, links = (np.arange(len(order)) == order[0]).astype(np.int64), np.stack([order, np.roll(order, -1)], 1)
        return {"ring": gym.spaces.GraphInstance(marks, np.zeros(len(order), np.int64), links)}


class Haul(gym.Env):
    """A lorry earns its speed, and wears by the roughness of the road times the square of its speed.

    The roughness r is uniform between 0.25 and 4, anew in each of 50 steps. The best speed is proportional to 1 / r, so
    a limit L of up to 2.3 on the wear allows a return of sqrt(50 L E[1 / r]), which is 8.6 for L = 2. The
    best constant speed earns 80% of that.
    """

    observation_space = gym.spaces.Box(0.25, 4, (1,))
    action_space = gym.spaces.Box(0, 1, (1,))

    def __init__(self, cost_unit: float = 1.0) -> None:
        self._cost_unit = cost_unit

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        return self._new_road(), {}

    def step(self, action: Any) -> Step:
        speed = float(action[0])
        cost = self._cost_unit * self._roughness * speed**2
        return self._new_road(), speed, False, False, {"cost": cost}

    def _new_road(self) -> np.ndarray:
        self._roughness = self.np_random.uniform(0.25, 4)
        return np.array([self._roughness], np.float32)


class Gusts(gym.Env):
    """Matching a cue earns 1 in each of 20 steps, and a gust adds noise of standard deviation 10 to the reward.

    Only the simulator knows the coming gust. With `reveals`, the observation has it, for a critic.
    """

    action_space = gym.spaces.Discrete(4)

    def __init__(self, reveals: bool = True) -> None:
        gust = {"gust": gym.spaces.Box(-np.inf, np.inf, (1,))} if reveals else {}
        self.observation_space = gym.spaces.Dict(cue=gym.spaces.Discrete(4), **gust)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._hits = self._time = 0
        return self._new_weather(), {}

    def step(self, action: Any) -> Step:
        hit, gust = int(action == self._cue), self._gust
        self._hits, self._time = self._hits + hit, self._time + 1
        return self._new_weather(), hit + gust, False, self._time == 20, {"hits": self._hits}

    def _new_weather(self) -> dict[str, Any]:
        self._cue, self._gust = int(self.np_random.integers(4)), 10 * self.np_random.normal()
        weather = {"cue": self._cue, "gust": np.array([self._gust], np.float32)}
        return {key: weather[key] for key in self.observation_space}  # type: ignore[attr-defined]


class Speeding(gym.Wrapper):
    """Gives a MuJoCo runner a cost of 1 for each step in which it is faster than `limit`."""

    def __init__(self, env: gym.Env, limit: float = 1.0) -> None:
        super().__init__(env)
        self._limit = limit

    def step(self, action: Any) -> Any:
        *results, info = self.env.step(action)
        return *results, info | {"cost": float(info["x_velocity"] > self._limit)}


def blind_pendulum() -> gym.Env:
    """Pendulum without its angular velocity."""
    return gym.wrappers.TransformObservation(gym.make("Pendulum-v1"), lambda x: x[:2], gym.spaces.Box(-1, 1, (2,)))


gym.register("Dispatch-v0", "benchmarks.tasks:Dispatch")
gym.register("TwoHops-v0", "benchmarks.tasks:TwoHops")
gym.register("Haul-v0", "benchmarks.tasks:Haul", max_episode_steps=50)
gym.register("Gusts-v0", "benchmarks.tasks:Gusts")
gym.register("BlindPendulum-v0", lambda: blind_pendulum())
gym.register("CartPoleMilli-v0", lambda: paying("CartPole-v1", 1e-3))
gym.register("CartPoleMega-v0", lambda: paying("CartPole-v1", 1e6))
gym.register("CartPoleSmall-v0", lambda: paying("CartPole-v1", 1e-4))
gym.register("CartPoleLarge-v0", lambda: paying("CartPole-v1", 1e4))
gym.register("PendulumSmall-v0", lambda: paying("Pendulum-v1", 1e-4))
gym.register("PendulumLarge-v0", lambda: paying("Pendulum-v1", 1e4))
gym.register("Recall-v0", "benchmarks.tasks:Recall")
gym.register("LongRecall-v0", "benchmarks.tasks:Recall", kwargs={"delay": 40})
gym.register("Lure-v0", "benchmarks.tasks:Lure", max_episode_steps=100)
gym.register("BitFlip-v0", "benchmarks.tasks:BitFlip")
gym.register("HiddenGoal-v0", "benchmarks.tasks:HiddenGoal")
gym.register("Catch-v0", "benchmarks.tasks:Catch")
gym.register("Centre-v0", "benchmarks.tasks:Centre", max_episode_steps=10)
gym.register("Bandit-v0", "benchmarks.tasks:Bandit")
gym.register("SlowCartPole-v0", lambda **kwargs: SlowCartPole(**kwargs))
