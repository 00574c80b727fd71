"""The seams, used as an author outside the package would."""

import dataclasses

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from seed_rl_lite.agents import PPOConfig, UserError, evaluate, load_policy, preset
from seed_rl_lite.agents.catalog import AGENTS, find
from seed_rl_lite.agents.extend import (
    AddOn,
    Agent,
    Decision,
    Descent,
    Feed,
    Fresh,
    FromInfo,
    FromPolicy,
    Loss,
    Observation,
    Policy,
    Report,
    RunConfig,
    masked_mean,
    settings,
)
from seed_rl_lite.config.runtime import values_of
from seed_rl_lite.parametric_distribution import get_parametric_distribution_for_action_space
from tests.harness import (
    as_batch,
    checkpoint,
    flat,
    make_agent,
    metrics,
    random_unroll,
    saved,
    spaces_for,
    tiny_config,
    train,
    update,
)
from tests.toy_envs import Counter, Reporting

BOX = spaces.Box(-3, 3, (3,))


class Probe(AddOn):
    """Pulls the features, and a variable of its own, towards 1."""

    def build(self, config, policy):
        self.offset, self.seen = keras.Variable(0.0), keras.Variable(0.0, trainable=False)

    def observe(self, unroll):
        self.seen.assign_add(tf.reduce_sum(tf.cast(unroll.real, tf.float32)))

    def loss(self, unroll, features, seed):
        error = masked_mean(tf.reduce_mean(tf.square(features + self.offset - 1), -1), unroll.real)
        return 100 * error, {"probe": error}


@pytest.mark.parametrize(("name", "shared"), [*((name, False) for name in AGENTS), ("sac", True)])
def test_an_add_ons_loss_trains_its_own_variables_and_the_agents_encoder(name, shared):
    options = {"r2d2": {"burn_in": 2}, "ddpg": {"policy_delay": 1}, "sac": {"policy_delay": 1}}.get(name, {})
    results = []
    for add_ons in ([], [Probe()]):
        encoder = keras.layers.Dense(4, kernel_initializer="identity") if shared else None
        agent = make_agent(*spaces_for(name), name, encoder, add_ons, **options)
        start = flat(agent.policy.weights)
        logs, _ = update(agent, as_batch(agent, random_unroll(agent, done=False)))
        results.append((start, flat([w for encoder in agent.policy.encoders for w in encoder.weights])))
    np.testing.assert_array_equal(results[0][0], results[1][0])
    assert np.abs(results[0][1] - results[1][1]).max() > 1e-4
    assert float(add_ons[0].offset) > 0 and float(logs["losses/Probe"]) == pytest.approx(100 * float(logs["probe"]))


class Paying(AddOn):
    columns = {"clock": FromInfo("clock", (2,))}  # noqa: RUF012

    def reward(self, unroll):
        return unroll.history.columns["clock"][1:, :, 0] - unroll.history.observation[0][1:, :, 0] + 2

    def loss(self, unroll, features, seed):
        return 0.0, {"learned_reward": masked_mean(unroll.rewards, unroll.real)}


@pytest.mark.no_export
@pytest.mark.parametrize("agent", ["ppo", "dqn"])
def test_a_bonus_from_a_column_is_learned_from_and_stays_out_of_the_returns(tmp_path, agent):
    steps = train(tmp_path, Reporting, agent, add_ons=[Paying(), Probe()], max_abs_reward=0.5).steps
    last = metrics(tmp_path)[-1]
    assert (last["rewards/Paying"], last["learned_reward"]) == pytest.approx((2, 2.5))
    assert last["episode_return"] == last["episode_length"]
    assert saved(tmp_path)["add_ons/Probe/seen"] == saved(tmp_path)["policy/preprocessor/moments/0/count"] == steps


def test_an_add_on_can_join_a_run_but_its_state_is_never_dropped(tmp_path, caplog):
    first = train(tmp_path).steps
    second = train(tmp_path, add_ons=[Probe()], total_environment_frames=first + 50).steps
    assert "the checkpoint has no add_ons" in caplog.text
    third = train(tmp_path, add_ons=[Probe()], total_environment_frames=second + 50).steps
    assert saved(tmp_path)["add_ons/Probe/seen"] == third - first
    with pytest.raises(UserError, match="trained with the add-on Probe: pass it again"):
        train(tmp_path)
    assert len(tf.saved_model.load(str(tmp_path / "saved_model")).weights) == len(saved(tmp_path, "policy/"))


@pytest.mark.parametrize("name", AGENTS)
def test_acting_is_a_pure_function_of_plain_operations(name):
    policy = make_agent(*spaces_for(name), name).policy
    weights = [tf.constant(np.abs(np.random.default_rng(0).normal(size=w.shape)), w.dtype) for w in policy.weights]
    noise = policy.noise(policy.distribution.noise([5], [0, 0]), tf.range(5) < 2)
    inputs = (
        weights,
        Observation([tf.ones([5, 3])] * len(policy.spaces.observation_leaves), None),
        tf.zeros([5, policy.state_size]),
        noise,
    )
    traced = tf.function(policy.act, autograph=False).get_concrete_function(*inputs)
    assert not traced.variables and not traced.captured_inputs
    operations = traced.graph.get_operations()
    assert not [op.type for op in operations if op.op_def.is_stateful or "Call" in op.type or "While" in op.type]
    for weight, value in zip(policy.weights, weights, strict=True):
        weight.assign(value)
    step = tf.function(lambda *given: policy.step(*given).parameters, autograph=False)  # Eager code rounds otherwise.
    np.testing.assert_allclose(traced(*inputs).columns["parameters"], step(*inputs[1:3]), rtol=1e-5)


class Linear(Policy):
    """No tower. Its state counts the steps, which it also gives as a column."""

    state_size = 1

    def __init__(self, setup):
        super().__init__(setup.spaces, get_parametric_distribution_for_action_space(setup.spaces.action))
        self.layer = keras.layers.Dense(2)

    def step(self, observation, state):
        return Decision(self.layer(observation.leaves[0]), observation.leaves[0], state + 1, {"age": state})


class Lessons(Feed):
    """Says that the action is 1 from time 2 on, and counts its batches."""

    served = 0

    def batches(self, collected, real):
        self.served += 1
        rollout = self.layout.empty(4, 1)
        rollout.observation[0][:, 0, 0], rollout.action[2:] = range(5), 1
        yield rollout.unroll(np.ones((4, 1), bool))

    def with_unroll(self, batch, change):
        return change(batch)

    def state(self):
        return {"served": np.int64(self.served)}

    def restore(self, state):
        self.served = int(state["served"])


class Pupil(Agent):
    feed = Lessons

    def __init__(self, config, setup):
        super().__init__(config, setup, Linear(setup))
        self.descent = Descent(config, {"policy": self.policy})

    def update(self, batch, progress, seed):
        def loss(unroll):
            logits = self.policy.layer(unroll.now.observation[0])
            return Loss(-tf.reduce_mean(self.policy.distribution.draw_log_prob(logits, unroll.actions)), {})

        return self.descent.step(loss, batch, pace=1.0)


@settings
class PupilConfig(RunConfig):
    entry_point = ":Pupil"
    needs_actors = False


def test_a_feed_may_need_no_actors_and_its_state_is_checkpointed(tmp_path, batches):
    for updates in (100, 150):
        train(tmp_path, Counter, PupilConfig, learning_rate=0.1, total_environment_frames=32 * updates)
        assert checkpoint(tmp_path).feed == {"served": updates}
    assert batches == [(None, None)] * 150
    assert [load_policy(tmp_path).act([time]) for time in range(4)] == [0, 0, 1, 1]
    assert evaluate(tmp_path, Counter)["mean_return"] == 3


class Watcher(Pupil):
    feed = Fresh


@settings
class WatcherConfig(RunConfig):
    entry_point = Watcher

    def columns(self):
        return {"age": FromPolicy("age")}


def test_a_policys_own_column_reaches_the_update(tmp_path, batches):
    train(tmp_path, Counter, WatcherConfig)
    assert batches
    for batch, _ in batches:
        np.testing.assert_array_equal(batch.columns["age"][:-1], batch.observation[0][:-1])


def test_an_agent_that_would_ignore_an_add_on_is_refused(tmp_path):
    with pytest.raises(UserError, match="would ignore the loss of Probe"):
        train(tmp_path, Counter, WatcherConfig, add_ons=[Probe()])


def test_a_variable_that_no_checkpoint_would_hold_is_refused(tmp_path, monkeypatch):
    hidden = tf.Variable(0.0)
    monkeypatch.setattr(Watcher, "update", lambda *_: Report({"n": hidden.assign_add(1.0)}))
    with pytest.raises(UserError, match="that no checkpoint would hold"):
        train(tmp_path, Counter, WatcherConfig)


@settings
class Patient(PPOConfig):
    learning_rate: float = 1e-4
    note: str = "plain"


@pytest.mark.no_export
def test_a_variant_of_an_agent_has_its_own_name_and_its_parents_presets_and_runs(tmp_path):
    assert Patient.agent == f"{__name__}:Patient" and find(Patient.agent) is Patient
    assert values_of(preset("mujoco", Patient)) == values_of(preset("mujoco", PPOConfig)) | {
        "agent": Patient.agent,
        "note": "plain",
    }
    steps = train(tmp_path, agent="ppo").steps
    assert train(tmp_path, agent=Patient, total_environment_frames=steps + 1).steps > steps
    assert dataclasses.asdict(tiny_config(Patient)) == vars(tiny_config(Patient))


def test_an_override_that_would_be_ignored_is_refused():
    class Undecorated(PPOConfig):
        learning_rate: float = 1.0

    @settings
    class Untyped(PPOConfig):
        learning_rate = 1.0

    for config_class in (Undecorated, Untyped):
        with pytest.raises(UserError, match="learning_rate would be ignored"):
            config_class()


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        ("no_such_module:Config", "installed or in the working directory"),
        (f"{__name__}:Nothing", "has no Nothing"),
        (f"{__name__}:Pupil", "must name the agent's config"),
    ],
)
def test_what_agent_cannot_name_is_refused(agent, message):
    with pytest.raises(UserError, match=message):
        find(agent)
