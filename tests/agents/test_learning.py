"""Short, repeatable runs in which each agent must really learn. `benchmarks.scores` has the long ones."""

import gymnasium as gym
import keras
import numpy as np
import pytest

from seed_rl_lite import agents
from seed_rl_lite.agents import VTraceConfig, evaluate
from tests.harness import metrics, saved, train, write_dataset
from tests.toy_envs import Reach

ON_POLICY = {
    "num_envs": 32,
    "batch_size": 32,
    "unroll_length": 4,
    "total_environment_frames": 6000,
    "learning_rate": 0.03,
}
EPOCHS = ON_POLICY | {"num_epochs": 2, "minibatch_size": 64}
REPLAY = {
    "num_envs": 16,
    "batch_size": 32,
    "total_environment_frames": 3000,
    "learning_rate": 0.01,
    "updates_per_step": 0.15,
}
COMMON = {"deterministic": True, "mlp_sizes": (16,)}


class Copy(gym.Env):
    """Pays 1 for repeating a sign, but one step later: only bootstrapping connects the two. Chance is 0.5."""

    observation_space = gym.spaces.Box(-1, 1, (2,))

    def __init__(self, continuous):
        self.action_space = gym.spaces.Box(-1, 1, (1,)) if continuous else gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign, self.right = self.np_random.choice([-1, 1]), None
        return np.float32([self.sign, 0]), {}

    def step(self, action):
        if self.right is not None:
            return np.float32([0, 0]), float(self.right), True, False, {}
        self.right = bool(np.sum(action) > 0) == (self.sign > 0)
        return np.float32([0, 1 if self.right else -1]), 0.0, False, False, {}


@pytest.mark.parametrize(
    ("agent", "continuous", "settings"),
    [
        ("vtrace", True, ON_POLICY),
        ("a2c", False, ON_POLICY | {"advantage_estimator": "n_step", "core": "gru"}),
        ("vpg", True, ON_POLICY | {"desired_kl": 0.02}),
        ("trpo", True, EPOCHS),
        ("ppo", True, EPOCHS | {"max_policy_lag": 1}),
        ("ppo", False, EPOCHS | {"policy_loss": "kl_penalty"}),
        ("ppo", False, EPOCHS | {"policy_loss": "awr"}),
        ("ppo", True, EPOCHS | {"policy_loss": "vmpo"}),
        ("dqn", False, REPLAY | {"priority_exponent": 0.6, "n_steps": 1}),
        ("c51", False, REPLAY | {"min_value": -2, "max_value": 2}),
        ("r2d2", False, REPLAY | {"updates_per_step": 0.04, "burn_in": 2}),
        ("sac", True, REPLAY | {"entropy_cost": 0.1}),
        ("ddpg", True, REPLAY),
        ("naf", True, REPLAY | {"diagonal": True}),
        ("feudal", False, ON_POLICY),
    ],
)
def test_each_agent_learns_a_delayed_reward(tmp_path, agent, continuous, settings):
    train(tmp_path, Copy, agent, env_kwargs={"continuous": continuous}, **COMMON | settings)
    assert evaluate(tmp_path, Copy, num_episodes=40)["mean_return"] == 1
    assert metrics(tmp_path)[-1]["episode_return"] > 0.75


def test_iql_learns_a_delayed_reward_from_random_logs(tmp_path):
    write_dataset("toy-v0", Copy(continuous=True), 200)
    sizes = {"batch_size": 64, "unroll_length": 50, "total_environment_frames": 25_000, "mlp_sizes": (16,)}
    train(tmp_path, None, "iql", held_out_fraction=0, learning_rate=0.01, **sizes)
    assert evaluate(tmp_path, lambda: Copy(continuous=True), num_episodes=40)["mean_return"] == 1


@pytest.mark.parametrize(("core", "low", "high"), [("lstm", 0.95, 1), ("gru", 0.95, 1), ("none", 0.35, 0.65)])
def test_only_a_core_recalls_a_cue(tmp_path, core, low, high):
    config = VTraceConfig(
        logdir=tmp_path, core=core, total_environment_frames=150_000, num_actors=0, deterministic=True, xla="off"
    )
    agents.train(config, "benchmarks.tasks:Recall-v0")
    assert low <= evaluate(tmp_path, num_episodes=200)["mean_return"] <= high


@pytest.mark.parametrize(
    ("agent", "settings"),
    [
        ("tdm", {"max_horizon": 3}),
        ("ddpg", {"hindsight_ratio": 0.8, "n_steps": 1, "discounting": 0.9, "polyak": 0.95}),
        ("tdm", {"max_horizon": 3, "horizon_encoding": "one_hot", "hindsight_strategy": "episode"}),
        ("tdm", {"max_horizon": 3, "horizon_encoding": "binary", "hindsight_strategy": "final"}),
    ],
)
@pytest.mark.no_export
def test_goals_are_reached_with_hindsight(tmp_path, agent, settings):
    sizes = {"mlp_sizes": (32, 32), "learning_rate": 0.003, "updates_per_step": 0.5, "replay_buffer_size": 3000}
    train(tmp_path, Reach, agent, **COMMON | REPLAY | sizes | settings)
    assert evaluate(tmp_path, Reach, num_episodes=40)["success_rate"] >= 0.9


@pytest.mark.no_export
def test_target_return_ends_a_run_once_a_hundred_episodes_reach_it(tmp_path):
    result = train(tmp_path, Copy, env_kwargs={"continuous": False}, target_return=0.9, **COMMON | ON_POLICY)
    assert result.episode_return >= 0.9
    assert 200 <= result.steps < 6000


@pytest.mark.parametrize("agent", ["vtrace", "sac"])
def test_a_users_encoder_is_trained_and_exported(tmp_path, agent):
    encoder = keras.Sequential(
        [
            keras.Input([3]),
            keras.layers.Dense(7),
            keras.layers.Dropout(0.5),
            keras.layers.LayerNormalization(),
        ]
    )
    before = encoder.weights[0].numpy()
    train(tmp_path, "Pendulum-v1", agent, encoder=encoder)
    assert (encoder.weights[0].numpy() != before).any()
    assert any(np.array_equal(array, encoder.weights[0].numpy()) for array in saved(tmp_path, "policy/").values())
    assert evaluate(tmp_path, num_episodes=1)["mean_length"] == 200
