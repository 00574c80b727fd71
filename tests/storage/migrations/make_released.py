"""Run as a module at a release, it writes the run folders of today's format. Never edit old ones."""

import contextlib
import json
import os
import shutil
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np

from seed_rl_lite.agents import load_policy
from seed_rl_lite.agents.catalog import AGENTS
from seed_rl_lite.storage.folder import FORMAT_VERSION
from tests.harness import task_for, train, write_dataset

DATASETS, PICTURES = ("toy-v0", "toy-v1"), "benchmarks.tasks:Centre-v0"
RUNS = {agent: (agent, task_for(agent), {}) for agent in AGENTS} | {
    "vtrace": ("vtrace", task_for("vtrace"), {"core": "gru", "use_last_action": True}),
    "ppo-rnd": ("ppo", task_for("ppo"), {"curiosity": "rnd"}),
    "sac-hindsight": ("sac", task_for("tdm"), {"hindsight_ratio": 0.8}),
    "bc-few-shot": ("bc", task_for("bc"), {"dataset": DATASETS, "context_episodes": 2}),
    "ppo-from-clone": ("ppo", task_for("bc"), {"init_checkpoint": "bc"}),
    "ppo-vae": ("ppo", PICTURES, {"vae_latent_size": 2}),
    "sac-saved-replay": ("sac", task_for("sac"), {"dataset": "toy-v0", "save_replay": True, "eval_every_frames": 100}),
}


def write_datasets():
    """The same each time, so that they need not be kept."""
    for name in DATASETS:
        write_dataset(name, gym.make(task_for("bc"), max_episode_steps=10), named=True)


def briefed(policy):
    if policy.needs_demonstrations:
        policy.imitate([(np.full((2, 3), 0.5), np.full((2, 1), -1))])
    return policy


def observations_of(env):
    def rows(size):
        return rng.normal(0, 0.3, (12, size)).round(3).tolist()

    rng = np.random.default_rng(0)
    if env == PICTURES:
        return rng.integers(256, size=(2, 16, 16, 3)).tolist()
    if env != task_for("tdm"):
        return rows(4 if env == "CartPole-v1" else 3)
    keys = ("observation", "achieved_goal", "desired_goal")
    return [dict(zip(keys, row, strict=True)) for row in zip(rows(3), rows(2), rows(2), strict=True)]


if __name__ == "__main__":
    root = Path(__file__).with_name("released") / f"format-{FORMAT_VERSION}"
    root.mkdir(exist_ok=True)
    with contextlib.chdir(root), tempfile.TemporaryDirectory() as os.environ["MINARI_DATASETS_PATH"]:
        write_datasets()
        for name, (agent, env, settings) in ((name, run) for name, run in RUNS.items() if not Path(name).exists()):
            train(name, env, agent, learning_rate=0.02, **settings)
            policy, observations = briefed(load_policy(name)), observations_of(env)
            expected = {"observations": observations, "actions": [policy.act(x).tolist() for x in observations]}
            Path(name, "expected.json").write_text(json.dumps(expected))
            for file in [*Path(name).glob("events.*"), Path(name, ".lock")]:
                file.unlink()  # An event file's name holds the host's.
            for model in ["best_model"] + ["saved_model"] * (name != "vtrace"):
                shutil.rmtree(Path(name, model))
