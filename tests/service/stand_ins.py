"""A learner without a network, and simulators that run in threads."""

import concurrent.futures
import contextlib
import copy
import dataclasses
import json
import threading
import unittest.mock

import gymnasium as gym
import numpy as np

from seed_rl_lite.actors.simulator_pool import Simulators
from seed_rl_lite.agents import PPOConfig
from seed_rl_lite.client import RunEnded, connect
from seed_rl_lite.storage.folder import RunFolder
from seed_rl_lite.training.serving import serving

BOX, TWO = gym.spaces.Box(-9, 9, (3,)), gym.spaces.Discrete(2)
ZEROS = np.zeros(3, np.float32)


class _Closed(Exception):
    pass


class Echo:
    """Serves a run folder in a thread. It answers with actions of ones, and lists what a real learner would see.

    Attributes:
        seen: A copy of the row of each step, and None for each group that was lost.
    """

    def __init__(self, logdir, columns=None, **settings):
        self.config = PPOConfig(**{"logdir": logdir, "serve": "127.0.0.1:0", "num_envs": 4} | settings)
        self.seen, self._columns = [], columns or {}
        self._listening, self._stopping = threading.Event(), threading.Event()

    def __enter__(self):
        self._thread = concurrent.futures.ThreadPoolExecutor(1)
        self._serving = self._thread.submit(self._serve)
        while not self._listening.wait(0.01):
            assert not self._serving.done(), self._serving.result()
        self.address, self.token = service_of(self.config.logdir)
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._serving.result()
        self._thread.shutdown()

    def connect(self, observation_space=BOX, action_space=TWO, **options):
        return connect(self.address, self.token, observation_space, action_space, **options)

    def _serve(self):
        requests = Simulators.requests

        def unless_stopping(simulators, timeout):
            self._listening.set()
            if self._stopping.is_set() and simulators._source is None:
                raise _Closed
            return requests(simulators, 0.01)

        with (
            unittest.mock.patch.object(Simulators, "requests", unless_stopping),
            contextlib.suppress(_Closed),
            serving(self.config, lambda source: None) as simulators,
        ):
            planned = dataclasses.replace(self.config, env_batch_size=1)
            pool = simulators.pool(simulators.source().filling(self._columns), planned)
            while not self._stopping.is_set():
                ready, lost = pool.receive(0.01)
                self.seen += [None] * len(lost) + [copy.deepcopy(pool.groups[group]) for group in ready]
                for group in ready:
                    for action in pool.groups[group].action:
                        action[:] = 1
                    pool.send(group)


def service_of(logdir):
    described = json.loads(RunFolder(logdir).service.read_text())
    return described["address"], described["token"]


def play(logdir, env, episodes=10**9, before_step=lambda: None):
    """Plays until the run ends, and returns whether it did."""
    with contextlib.suppress(RunEnded), connect(*service_of(logdir), env.observation_space, env.action_space) as agent:
        for episode in range(episodes):
            observation, info = env.reset(seed=episode)
            action = agent.start(observation, info=info)
            while True:
                before_step()
                assert env.action_space.contains(action)
                observation, reward, terminated, truncated, info = env.step(action)
                if terminated or truncated:
                    break
                action = agent.step(observation, reward, info=info)
            agent.end(observation, reward, terminated, info=info)
        return False
    return True
