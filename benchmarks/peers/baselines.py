"""Stable-Baselines3 and SBX on one benchmark. It runs in the peer's own environment."""

import argparse
import functools
import importlib
import os
import sys
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from progress_file import ProgressFile
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecMonitor


class AtariEnvs(VecEnv):
    """ale-py's C++ vector environment, which is much faster than the peer's usual wrappers."""

    def __init__(self, count: int, threads: int) -> None:
        importlib.import_module("ale_py")
        self.envs = gym.make_vec("ALE/Pong-v5", count, num_threads=threads, autoreset_mode="SameStep")
        super().__init__(count, self.envs.single_observation_space, self.envs.single_action_space)

    def reset(self) -> np.ndarray:
        return self.envs.reset(seed=0)[0]

    def step_async(self, actions: np.ndarray) -> None:
        self.actions = np.asarray(actions, np.int64)

    def step_wait(self) -> tuple:
        observations, rewards, terminated, truncated, _ = self.envs.step(self.actions)
        return observations, rewards.astype(np.float32), terminated | truncated, [{}] * self.num_envs

    def get_attr(self, attr_name: str, indices: object = None) -> list[None]:
        return [None] * self.num_envs

    close = set_attr = env_method = env_is_wrapped = None  # Training calls none of them.


class Report(BaseCallback):
    """When a rollout starts, all steps before it have been trained on."""

    def __init__(self, logdir: Path, target: float | None) -> None:
        super().__init__()
        self.progress, self.target = ProgressFile(logdir), target

    def _on_rollout_start(self) -> None:
        self.progress.write(self.model.num_timesteps)
        episodes = self.model.ep_info_buffer
        if self.target and len(episodes) == 100 and np.mean([episode["r"] for episode in episodes]) >= self.target:
            sys.exit(0)

    def _on_step(self) -> bool:
        return True


def main() -> None:
    parser = argparse.ArgumentParser()
    for name in ("library", "benchmark"):
        parser.add_argument(name)
    for name in ("--threads", "--env_threads", "--train_freq", "--seed", "--scale"):
        parser.add_argument(name, type=int, default=1)
    parser.add_argument("--subprocesses", action="store_true")
    parser.add_argument("--logdir", type=Path)
    parser.add_argument("--device", default="cpu")
    given = parser.parse_args()
    torch.set_num_threads(given.threads)
    os.environ["JAX_PLATFORMS"] = device = {"cpu": "cpu", "gpu": "cuda"}[given.device]  # So it cannot fall back.
    if device == "cuda" and given.library != "sbx" and not torch.cuda.is_available():
        sys.exit("this build of PyTorch sees no GPU")
    library, scale = importlib.import_module(given.library), given.scale

    def make(algorithm: str, *arguments: object, **settings: object) -> Any:
        return getattr(library, algorithm)(*arguments, device=device, **settings)

    def envs(name: str, count: int) -> VecEnv:
        factory = functools.partial(gym.make, name, disable_env_checker=True)
        return (SubprocVecEnv if given.subprocesses else DummyVecEnv)([factory] * count)

    def one_pass(policy: str, env: VecEnv, steps: int) -> object:
        if given.library == "sbx":  # It has no A2C.
            return make("PPO", policy, env, n_steps=steps, batch_size=steps * env.num_envs, n_epochs=1)
        return make("A2C", policy, env, n_steps=steps)

    if given.benchmark == "vtrace-cartpole":
        model = one_pass("MlpPolicy", envs("CartPole-v1", 64 * scale), 32)
    elif given.benchmark == "ppo-halfcheetah":
        model = make(
            "PPO", "MlpPolicy", envs("HalfCheetah-v5", 8 * scale), n_steps=256, batch_size=64 * scale, n_epochs=10
        )
    elif given.benchmark == "vtrace-pong":
        model = one_pass("CnnPolicy", AtariEnvs(16 * scale, given.env_threads), 16)
    elif given.benchmark == "sac-pendulum":
        steps = {"train_freq": given.train_freq, "gradient_steps": given.train_freq}
        model = make("SAC", "MlpPolicy", envs("Pendulum-v1", 1), batch_size=256 * scale, learning_starts=100, **steps)
    else:  # RL Baselines3 Zoo's tuned settings for CartPole-v1.
        tuned = {"n_steps": 32, "batch_size": 256, "gae_lambda": 0.8, "gamma": 0.98, "n_epochs": 20}
        schedules = {"learning_rate": lambda left: 1e-3 * max(left, 0), "clip_range": lambda left: 0.2 * max(left, 0)}
        model = make("PPO", "MlpPolicy", VecMonitor(envs("CartPole-v1", 8)), seed=given.seed, **tuned, **schedules)
        model.learn(100_000, Report(given.logdir, 475))
        sys.exit("the target was not reached")
    model.learn(10**12, Report(given.logdir, None))


if __name__ == "__main__":
    main()
