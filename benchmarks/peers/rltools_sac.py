"""RLtools on the small SAC benchmark, whose sizes are its defaults. It runs in the peer's own environment."""

import argparse
import itertools
import os
from pathlib import Path

import gymnasium as gym
import numpy as np
from progress_file import ProgressFile
from rltools import SAC


def pendulum() -> gym.Env:
    """RLtools takes actions in [-1, 1]."""
    bound = np.ones(1, np.float32)
    env = gym.wrappers.RescaleAction(gym.make("Pendulum-v1", disable_env_checker=True), -bound, bound)
    env.reset(seed=0)
    return env


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--threads", default="1")
    parser.add_argument("--nomkl", action="store_true", help="Use its own matrix products.")
    parser.add_argument("--logdir", type=Path)
    given, _ = parser.parse_known_args()
    os.environ["MKL_NUM_THREADS"] = given.threads
    compiled = SAC(
        pendulum,
        interface_name="plain" if given.nomkl else "mkl",
        enable_blas=not given.nomkl,
        enable_evaluation=False,
        STEP_LIMIT=10**9,
        REPLAY_BUFFER_CAP=200_000,
    )
    state, progress = compiled.State(0), ProgressFile(given.logdir)
    for steps in itertools.count(1):
        state.step()
        if steps % 100 == 0:
            progress.write(steps)


if __name__ == "__main__":
    main()
