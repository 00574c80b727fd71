"""Keys of the observation that reach the value functions alone."""

import gymnasium as gym
import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from seed_rl_lite import agents
from seed_rl_lite.envs.critic_keys import check_critic_keys
from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.errors import UserError
from seed_rl_lite.networks.policy import Observation
from tests.harness import BOX, make_agent, random_unroll, resolved, tiny_config, train

SPACE = spaces.Dict({"secret": BOX, "seen": BOX})
ACTIONS = spaces.Box(-1, 1, (2,))


class Secretive(gym.Env):
    action_space = ACTIONS

    def __init__(self, tells=True):
        secret = {"secret": spaces.Dict({"level": spaces.Discrete(3, start=1), "place": BOX})} if tells else {}
        self.observation_space = spaces.Dict({"seen": BOX, **secret})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 5
        return self.observed(), {}

    def step(self, action):
        self.left -= 1
        return self.observed(), float(action[0]), not self.left, False, {}

    def observed(self):
        return self.observation_space.sample() | {"seen": np.full(3, self.left / 5, np.float32)}


class Joined(keras.Layer):
    def call(self, observation):
        return tf.concat(list(observation.values()), -1)


@pytest.mark.parametrize(
    ("agent", "settings"),
    [
        ("ppo", {"core": "lstm"}),
        ("vtrace", {"encoder": Joined}),
        ("trpo", {}),
        ("sac", {}),
        ("ddpg", {}),
    ],
)
def test_changing_the_keys_changes_the_values_and_no_action(agent, settings):
    agent = make_agent(SPACE, ACTIONS, agent, critic_keys="secret", **settings)
    policy, history = agent.policy, random_unroll(agent, length=3).history
    other = history._replace(observation=[history.observation[0] + 1, history.observation[1]])

    def actions(history):
        state, taken = history.state[0], []
        for row in range(3):
            observation = Observation([x[row] for x in history.observation], None)
            action, _, state = policy.act([x.value for x in policy.weights], observation, state, None)
            taken.append(action[0])
        return np.array(taken)

    def values(history):
        if hasattr(agent, "critics"):
            return agent.critics.values(history.rows(0, 1), history.action[:1])
        return policy.evaluate(history).values

    assert np.array_equal(actions(history), actions(other)) and actions(history).std() > 0
    assert np.array_equal(policy.parameters(history)[0], policy.parameters(other)[0])
    assert np.abs(values(history) - values(other)).max() > 1e-3


def test_exports_and_evaluation_work_with_and_without_the_keys(tmp_path):
    run, keys = tmp_path / "run", {"critic_keys": "secret", "observation_keys": "seen,secret"}
    train(run, f"{__name__}:Secretive", "ppo", core="gru", curiosity="rnd", num_epochs=1, **keys)
    agents.export(run, tmp_path / "copy")
    policy, observation = agents.load_policy(tmp_path / "copy"), Secretive().reset()[0]
    action = policy.act(observation)
    policy.reset()
    assert np.array_equal(policy.act({"seen": observation["seen"]}), action)
    assert "secret" not in str([policy.manifest[x] for x in ("spaces", "space_json", "observation", "typical")])
    assert set(policy.inspect(observation)) == {"mean", "std"}
    assert agents.evaluate(run, env_kwargs={"tells": False}) == agents.evaluate(run)
    pytest.importorskip("ai_edge_litert")
    file = agents.export(run, tmp_path / "lite", format="litert")
    assert "observation_secret" not in file.with_name(f"{file.name}.json").read_text()


@pytest.mark.parametrize(
    ("space", "keys", "message"),
    [
        (BOX, ["secret"], "needs a Dict"),
        (SPACE, ["secrets"], "the keys are secret, seen"),
        (SPACE, ["secret", "seen"], "nothing to observe"),
        (spaces.Dict({"seen": BOX, "action_mask": spaces.MultiBinary(2)}), ["action_mask"], "needs the action mask"),
    ],
)
def test_keys_that_cannot_be_kept_from_the_policy_are_refused(space, keys, message):
    with pytest.raises(UserError, match=message):
        check_critic_keys(Spaces(space, spaces.Discrete(2)), keys)


def test_networks_that_would_share_the_keys_are_refused():
    for agent, settings in (("dqn", {}), ("feudal", {}), ("ppo", {"towers": "shared"})):
        with pytest.raises(UserError, match="--critic_keys"):
            resolved(tiny_config(agent, critic_keys="secret", **settings))
    with pytest.raises(UserError, match="pass a function"):
        make_agent(SPACE, ACTIONS, "sac", encoder=Joined(), critic_keys="secret")
