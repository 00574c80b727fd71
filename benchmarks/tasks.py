"""Small tasks that isolate one ability. Use them as `--env_name=benchmarks.tasks:Recall-v0`."""

import time
from typing import Any

import gymnasium as gym
import numpy as np

Step = tuple[Any, float, bool, bool, dict[str, Any]]


class Recall(gym.Env):
    """A cue, ten blank steps, then a prompt. Repeating the cue pays 1, so guessing scores 0.5."""

    observation_space = gym.spaces.Discrete(4)  # The two cues, blank, prompt.
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._cue, self._time = int(self.np_random.integers(2)), 0
        return self._cue, {}

    def step(self, action: Any) -> Step:
        self._time += 1
        if self._time == 12:
            return 2, float(action == self._cue), True, False, {}
        return 3 if self._time == 11 else 2, 0.0, False, False, {}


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


class SlowCartPole(gym.Wrapper):
    """Sleeps through each step, as a simulator that runs elsewhere would."""

    def __init__(self, seconds: float = 0.005) -> None:
        super().__init__(gym.make("CartPole-v1", disable_env_checker=True))
        self._seconds = seconds

    def step(self, action: Any) -> Any:
        time.sleep(self._seconds)
        return self.env.step(np.int64(action))


def cartpole_paying(reward: float) -> gym.Env:
    """CartPole with its rewards in other units."""
    return gym.wrappers.TransformReward(gym.make("CartPole-v1", disable_env_checker=True), lambda x: float(x) * reward)


gym.register("CartPoleMilli-v0", lambda: cartpole_paying(1e-3))
gym.register("CartPoleMega-v0", lambda: cartpole_paying(1e6))
gym.register("Recall-v0", "benchmarks.tasks:Recall")
gym.register("Bandit-v0", "benchmarks.tasks:Bandit")
gym.register("SlowCartPole-v0", lambda **kwargs: SlowCartPole(**kwargs))
