"""Writes the run folders that this format lacks: `python -m tests.runs.make_released`. Never edit old ones."""

import contextlib
import json
import shutil
from pathlib import Path

import numpy as np

from seed_rl_lite.agents import load_policy
from seed_rl_lite.agents.catalog import AGENTS
from seed_rl_lite.runs.folder import FORMAT_VERSION
from tests.harness import train

if __name__ == "__main__":
    root = Path(__file__).with_name("released") / f"format-{FORMAT_VERSION}"
    root.mkdir(exist_ok=True)
    with contextlib.chdir(root):
        for agent in (agent for agent in AGENTS if not Path(agent).exists()):
            env, size = ("CartPole-v1", 4) if agent in ("dqn", "c51", "r2d2") else ("Pendulum-v1", 3)
            memory = {"core": "gru", "use_last_action": True} if agent == "vtrace" else {}
            train(agent, env, agent, learning_rate=0.02, **memory)
            policy, observations = (
                load_policy(agent),
                np.random.default_rng(0).normal(0, 0.3, (12, size)).round(3),
            )
            expected = {
                "observations": observations.tolist(),
                "actions": [policy.act(x).tolist() for x in observations],
            }
            Path(agent, "expected.json").write_text(json.dumps(expected))
            for file in [*Path(agent).glob("events.*"), Path(agent, ".lock")]:
                file.unlink()  # An event file's name holds the host's.
            for model in ["best_model"] + ["saved_model"] * (agent != "vtrace"):
                shutil.rmtree(Path(agent, model))
