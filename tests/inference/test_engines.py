import statistics

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from seed_rl_lite.agents.catalog import AGENTS
from seed_rl_lite.distributions.continuous import Normal
from seed_rl_lite.hardware.devices import Placement
from seed_rl_lite.inference.engines import Graph, LiteRtEngine, TensorFlowEngine
from seed_rl_lite.inference.inference import Inference
from seed_rl_lite.networks.snapshot import Snapshot
from tests.harness import flat, make_agent, saved, spaces_for, train

pytestmark = pytest.mark.no_export

HOST = Placement(["CPU:0"], xla_inference=False, xla_update=False)
VECTOR, LEVER, BUTTONS = spaces.Box(-3, 3, (3,), np.float64), spaces.Box(-2, 1, (2,)), spaces.Discrete(3, start=-1)
MASKED = spaces.Dict(action_mask=spaces.MultiBinary(3), place=spaces.MultiDiscrete([4, 2]), x=VECTOR)
MIXED = spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2), spaces.Box(0, np.inf, (1,))])
CONTEXT = {"use_last_action": True, "use_last_reward": True, "use_time_step": True}
CONTINUOUS = ("sac", "ddpg", "naf", "tdm", "ppo", "trpo")
CASES = [
    *((name, spaces_for(name, VECTOR)[0], LEVER if name in CONTINUOUS else BUTTONS, {}) for name in AGENTS),
    ("vtrace", MASKED, BUTTONS, {"core": "lstm", **CONTEXT}),
    ("dqn", MASKED, BUTTONS, {}),
    ("ppo", spaces.Discrete(5), MIXED, {"core": "gru", "action_bounding": "clip"}),
]


@pytest.fixture(autouse=True)
def short_runs_convert_too(monkeypatch):
    monkeypatch.setattr("seed_rl_lite.inference.inference._LEAST_LITE_FRAMES", 0)


def inference_of(agent):
    return Inference(agent, 2, 16, HOST, np.random.default_rng(0), Snapshot.take(agent.policy.weights))


def random_inputs(graph, rng):
    leaves = graph.policy.spaces.observation_leaves
    for leaf in leaves:
        leaf.space.seed(int(rng.integers(1000)))
    observation = [np.array([leaf.space.sample() for _ in range(16)], leaf.space.dtype) for leaf in leaves]
    others = [(rng.random(spec.shape, np.float32), spec.dtype) for spec in graph.inputs[len(leaves) :]]
    return observation + [x < 0.5 if dtype == tf.bool else x for x, dtype in others]


@pytest.mark.parametrize(("name", "observation", "action", "settings"), CASES)
def test_both_engines_give_the_same_answers(name, observation, action, settings):
    agent, rng = make_agent(observation, action, name, **settings), np.random.default_rng(1)
    inference = inference_of(agent)
    engines = inference.engine, TensorFlowEngine(inference.graph, 2, HOST)
    assert engines[0].name == "LiteRT"
    for _ in range(2):
        for weight in agent.policy.weights:
            weight.assign(weight + rng.uniform(-0.5, 0.5, weight.shape) * (1 if weight.trainable else 0.5) + 0.3)
        groups = [random_inputs(inference.graph, rng) for _ in range(2)]
        for engine in engines:
            engine.load(Snapshot.take(agent.policy.weights))
        for lite, general in zip(*(tf.nest.flatten(engine.run(groups)) for engine in engines), strict=True):
            np.testing.assert_allclose(lite, general, rtol=1e-4, atol=1e-4, strict=True)


def test_both_engines_shape_the_most_extreme_noise_alike():
    policy = make_agent(VECTOR, spaces.Tuple([BUTTONS, LEVER])).policy
    uniform = np.repeat(np.float32([[0], [1e-7], [1e-3], [0.5], [1 - 2**-23], [1 - 2**-24]]), 5, 1)
    shaped = lambda _, x: [policy.distribution.standardize(x), policy.distribution.spread(x)]  # noqa: E731
    engine = LiteRtEngine(Graph(policy, shaped, [tf.TensorSpec(uniform.shape)]))
    np.testing.assert_allclose(engine.run([[uniform]])[0], shaped(None, tf.constant(uniform)), rtol=1e-4, atol=1e-6)


def test_uniform_noise_becomes_normal_within_rounding():
    tail = np.geomspace(2.0**-24, 0.5, 2000, dtype=np.float32)
    uniform = np.concatenate([tail, 1 - tail])
    expected = [statistics.NormalDist().inv_cdf(x) for x in uniform.tolist()]
    np.testing.assert_allclose(Normal(LEVER, True).standardize(tf.constant(uniform)), expected, rtol=1e-6, atol=1e-7)


class Unconvertible(keras.layers.Dense):
    def call(self, x):
        return tf.math.bessel_i0e(super().call(x))


def test_what_litert_cannot_convert_runs_in_tensorflow_without_a_word(tmp_path, capfd):
    train(tmp_path, encoder=Unconvertible(4))
    said = capfd.readouterr().err
    assert "acting in TensorFlow" in said and "bessel" not in said.lower()


@pytest.mark.parametrize("fault", ["drifts", "overflows", "raises"])
def test_tensorflow_takes_over_from_a_litert_that_goes_wrong(tmp_path, monkeypatch, fault):
    settings, run = {"deterministic": True, "total_environment_frames": 300}, LiteRtEngine.run
    train(tmp_path / "sound", **settings)
    loads, load = [], LiteRtEngine.load

    def faulty(self, groups):
        outputs = run(self, groups)
        if len(loads) > 5:
            if fault == "raises":
                raise RuntimeError("gather index out of bounds")
            witness, _, parameters, _ = outputs[0]
            (parameters if fault == "drifts" else witness)[0] += 0.3 if fault == "drifts" else np.inf
        return outputs

    monkeypatch.setattr(LiteRtEngine, "load", lambda self, weights: loads.append(load(self, weights)))
    monkeypatch.setattr(LiteRtEngine, "run", faulty)
    train(tmp_path / "faulty", **settings)
    assert len(loads) == 6
    np.testing.assert_allclose(*(flat(saved(tmp_path / x, "policy/")) for x in ("sound", "faulty")), atol=1e-4)
