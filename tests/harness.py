"""Small runs, in this process or as the real command."""

import copy
import dataclasses
import json
import subprocess
import sys
import time
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np
import tensorflow as tf
from gymnasium import spaces

from seed_rl_lite import agents
from seed_rl_lite.agents.bc.feed import DemoBatch
from seed_rl_lite.agents.catalog import AGENTS
from seed_rl_lite.config.resolving import Sources, changed_fields, derived_values, resolve
from seed_rl_lite.envs.source import EnvSource
from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.feeds.replay.buffer import Sample
from seed_rl_lite.feeds.replay.config import ReplayBufferConfig
from seed_rl_lite.feeds.replay.feed import Replay
from seed_rl_lite.learner.run_spec import RunSpec
from seed_rl_lite.named_state import named
from seed_rl_lite.storage import checkpoints
from seed_rl_lite.storage.folder import RunFolder
from seed_rl_lite.storage.state import RunState
from tests.toy_envs import goal_space

ROOT = Path(__file__).parent.parent
COMMAND = [str(Path(sys.executable).with_name("seed-rl-lite"))]
BOX = spaces.Box(-3, 3, (3,))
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
    config_class = AGENTS.get(agent, agent)
    settings = {"dataset": "toy-v0"} | settings if config_class.from_datasets else settings
    own = replay if issubclass(config_class, ReplayBufferConfig) else {}
    return config_class(**TINY | own | ({"horizon": 3, "manager_size": 4} if agent == "feudal" else {}) | settings)


def resolved(config, both=None):
    """With its derived settings filled, for these `Spaces` or else for discrete actions."""
    return resolve(Sources(type(config), changed_fields(config)), both or Spaces(BOX, spaces.Discrete(2)))


def task_for(agent):
    """The id of an environment that it can train on."""
    discrete = "CartPole-v1" if agent in ("dqn", "c51", "r2d2") else "Pendulum-v1"
    return "tests.toy_envs:Reach-v0" if agent == "tdm" else discrete


def spaces_for(agent, observation=BOX):
    """An observation space and an action space that it can train on."""
    action = spaces.Discrete(3) if agent in ("dqn", "c51", "r2d2") else spaces.Box(-1, 1, (2,))
    return goal_space(observation) if agent == "tdm" else observation, action


def train(logdir, env="CartPole-v1", agent="vtrace", encoder=None, add_ons=(), callbacks=(), **settings):
    config = tiny_config(agent, logdir=logdir, **settings)
    return agents.train(config, env, encoder=encoder, add_ons=add_ons, callbacks=callbacks)


def write_dataset(name, env, episodes=4, act=None, named=False, **options):
    """By Minari's own API alone. `act` is from an observation to an action; by default, a random one."""
    import minari
    from minari.data_collector import EpisodeBuffer

    def stacked(space, values):
        return gym.vector.utils.concatenate(space, values, gym.vector.utils.create_empty_array(space, len(values)))

    buffers = []
    env.action_space.seed(0)
    for seed in range(episodes):
        rows, actions = [(copy.deepcopy(env.reset(seed=seed)[0]), 0, False, False)], []
        while not any(rows[-1][2:]):
            actions.append(act(rows[-1][0]) if act else env.action_space.sample())
            rows.append(copy.deepcopy(env.step(actions[-1])[:4]))
        observations, *rest = zip(*rows, strict=True)
        nested = stacked(env.observation_space, observations), stacked(env.action_space, actions)
        buffers.append(EpisodeBuffer(None, None, None, *nested, *(list(column[1:]) for column in rest)))
    both = {"observation_space": env.observation_space, "action_space": env.action_space}
    with warnings.catch_warnings(action="ignore"):
        return minari.create_dataset_from_buffers(name, buffers, env if named else None, **both, **options)


def make_state(observation_space, action_space, agent="vtrace", encoder=None, add_ons=(), **settings):
    source = EnvSource("a test", Spaces(observation_space, action_space), 1, None)
    config = tiny_config(agent, **settings)
    if config.from_datasets:  # Its default budget comes from the datasets, which need not exist here.
        config = dataclasses.replace(config, **derived_values(dataclasses.replace(config, dataset=()), source.spaces))
    config = config if config.from_datasets else resolved(config, source.spaces)
    state = RunState(RunSpec(config, source, encoder, add_ons))
    state.agent = state.teams[""].agent
    return state


def make_agent(*arguments, **settings):
    """Its normalisers take it that they have seen a little data, of mean 0 and deviation 1."""
    agent = make_state(*arguments, **settings).agent
    for name, count in named(agent.policy).items():
        if name.startswith("preprocessor/") and name.endswith("/count"):
            count.assign(1e-9)
    return agent


def random_unroll(agent, length=6, width=4, seed=0, done=None):
    """Steps that `agent` could have taken, as tensors."""
    rng, rollout, policy = np.random.default_rng(seed), agent.layout.empty(length, width), agent.policy
    for array in (*rollout.observation, rollout.reward):
        array[:] = rng.normal(size=array.shape)
    rollout.done[:] = rng.random(rollout.done.shape) < 0.2 if done is None else done
    rollout.terminated[:] = rollout.done & (rng.random(rollout.done.shape) < 0.5)
    parameters, _ = policy.parameters(tf.nest.map_structure(tf.constant, rollout.unroll(~rollout.done[:-1]).history))
    if "behaviour" in rollout.columns:
        rollout.columns["behaviour"][:] = parameters
    rollout.action[:] = policy.distribution.draw(parameters, policy.distribution.noise(rollout.done.shape, [seed, 0]))
    return tf.nest.map_structure(tf.constant, rollout.unroll(~rollout.done[:-1]))


def as_batch(agent, unroll):
    """What the agent's feed would make of it."""
    if agent.config.agent in ("tdm", "iql"):
        unroll = unroll.first_step()
    if agent.config.agent == "bc":
        return DemoBatch(unroll, ())
    return Sample(unroll, tf.linspace(0.5, 1.0, unroll.real.shape[1])[None]) if agent.feed is Replay else unroll


def update(agent, batch, seed=(0, 0)):
    return tf.function(agent.update, autograph=False)(batch, tf.constant(0.0), tf.constant(seed))


def flat(variables):
    """One vector of a list or a dict of variables, tensors or arrays."""
    by_name = variables if isinstance(variables, dict) else dict(enumerate(variables))
    return np.concatenate([np.ravel(array) for array in checkpoints.arrays_of(by_name).values()])


def saved(logdir, prefix=""):
    """The newest checkpoint's variables whose names begin so, in the order of the names."""
    return {name: x for name, x in sorted(checkpoint(logdir).variables.items()) if name.startswith(prefix)}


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
