"""Small runs, in this process or as the real command."""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import tensorflow as tf

from seed_rl_lite import agents
from seed_rl_lite.agents.catalog import AGENTS
from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.learner.config import ReplayConfig
from seed_rl_lite.learner.unrolls import Columns
from seed_rl_lite.runs import checkpoints
from seed_rl_lite.runs.folder import RunFolder
from seed_rl_lite.runs.state import RunState

ROOT = Path(__file__).parent.parent
COMMAND = [str(Path(sys.executable).with_name("seed-rl-lite"))]
# XLA takes seconds to compile, which only the tests that train at length earn back.
TINY = {
    "num_envs": 4,
    "batch_size": 4,
    "unroll_length": 8,
    "total_environment_frames": 200,
    "mlp_sizes": (8,),
    "core_size": 8,
    "num_actors": 0,
    "xla": "off",
}


def tiny_config(agent="vtrace", **settings):
    replay = {"replay_buffer_min_size": 40, "replay_buffer_size": 400, "updates_per_step": 0.1}
    return AGENTS[agent](**TINY | (replay if issubclass(AGENTS[agent], ReplayConfig) else {}) | settings)


def train(logdir, env="CartPole-v1", agent="vtrace", encoder=None, **settings):
    return agents.train(tiny_config(agent, logdir=logdir, **settings), env, encoder=encoder)


def make_agent(observation_space, action_space, agent="vtrace", **settings):
    return RunState(tiny_config(agent, **settings), Spaces(observation_space, action_space), None).agent


def random_unroll(policy, length=6, width=4, seed=0, done=None):
    """Steps that `policy` could have taken, as tensors."""
    rng, columns = np.random.default_rng(seed), Columns.empty(policy, length, width)
    for array in (*columns.observation, columns.reward):
        array[:] = rng.normal(size=array.shape)
    columns.done[:] = rng.random(columns.done.shape) < 0.2 if done is None else done
    columns.terminated[:] = columns.done & (rng.random(columns.done.shape) < 0.5)
    history = tf.nest.map_structure(tf.constant, columns.unroll(~columns.done[:-1]).history)
    parameters = policy.head(policy.features(history))
    columns.behaviour[:] = parameters[:-1]
    columns.action[:] = policy.distribution.draw(parameters, policy.distribution.noise(columns.done.shape, [seed, 0]))
    return tf.nest.map_structure(tf.constant, columns.unroll(~columns.done[:-1]))


def update(agent, batch, seed=0):
    return tf.function(agent.update, autograph=False)(batch, tf.constant(0.0), tf.constant([seed, 0]))


def flat(variables):
    return np.concatenate([np.ravel(array) for array in checkpoints.arrays_of(variables)])


def metrics(logdir):
    return RunFolder(logdir).read_metrics()


def checkpoint(logdir):
    return checkpoints.newest(RunFolder(logdir).checkpoints)


def tiny_flags(logdir, **settings):
    values = TINY | {"mlp_sizes": 8, "env_name": "CartPole-v1", "logdir": logdir} | settings
    return [f"--{name}={json.dumps(value) if isinstance(value, dict) else value}" for name, value in values.items()]


def command(*arguments, cwd=ROOT, **options):
    return subprocess.run([*COMMAND, *map(str, arguments)], cwd=cwd, capture_output=True, text=True, **options)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
