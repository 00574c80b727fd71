"""The network sees the same inputs whatever the units, the offset, the bounds or the axes of an observation."""

import functools
import json

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from seed_rl_lite.agents import UserError, load_policy
from seed_rl_lite.agents.add_ons.rnd.add_on import RND
from seed_rl_lite.config.runtime import RuntimeConfig
from seed_rl_lite.envs.images import layout_of
from seed_rl_lite.envs.spaces import Leaf, Spaces
from seed_rl_lite.export import conversion
from seed_rl_lite.export.converters import CONVERTERS
from seed_rl_lite.export.exporter import Exporter
from seed_rl_lite.hardware.devices import Placement
from seed_rl_lite.inference.inference import Inference
from seed_rl_lite.networks.preprocessing import Preprocessor
from seed_rl_lite.networks.snapshot import Snapshot
from seed_rl_lite.storage import migrations
from seed_rl_lite.storage.checkpoints import Checkpoint
from tests.harness import make_state, metrics, random_unroll, train
from tests.toy_envs import AnySpaces, goal_space

TWO = spaces.Discrete(2)
UNITS = {  # The factor and the offset of each entry.
    np.float32: [(1, 0), (1e-10, 0), (1e21, 0), (1e-30, 0), (1e36, 0), (1, 1e6)],
    np.float64: [(1, 0), (1e-10, 0), (1e21, 0), (1e-200, 0), (1e300, 0), (1, 1.7e9), (1e-3, -1.7e9), (1e200, 1e210)],
    np.int64: [(1, 0), (1, 1_700_000_000), (1, -1_700_000_000_000_000_001), (10**17, 0)],
    np.int32: [(1, 1_700_000_000)],
    np.uint64: [(1, 1_700_000_000)],
}


def unbounded(shape, dtype=np.float32):
    limits = np.iinfo(dtype) if np.dtype(dtype).kind in "iu" else None
    return spaces.Box(*((limits.min, limits.max) if limits else (-np.inf, np.inf)), shape, dtype)


def digits(*shape):
    return np.random.default_rng(0).integers(10, size=shape)


def inputs_after(space, batches, real=None, xla=False, **settings):
    """The network's inputs for the last of the `batches` [K, T, B, ...], after the statistics have seen them all."""
    preprocessor = Preprocessor(Spaces(space, TWO), RuntimeConfig(**{"normalize_images": False} | settings, xla="off"))
    real = tf.constant(np.ones(batches.shape[1:3], bool) if real is None else real)
    observe = tf.function(lambda x: preprocessor.observe([x], real), autograph=False, jit_compile=xla)
    for batch in batches.astype(space.dtype):
        observe(batch)
    return preprocessor.transform([tf.constant(batches[-1].astype(space.dtype))])[0].numpy()


@pytest.mark.parametrize(("dtype", "xla"), [*((dtype, False) for dtype in UNITS), (np.float64, True)])
def test_each_entry_is_standardised_whatever_its_units_and_offset(dtype, xla):
    (factors, offsets), plain = np.array(UNITS[dtype], dtype).T, digits(3, 8, 4, 1)
    real, raw = digits(8, 4) > 1, plain.astype(dtype) * factors + offsets
    raw[:, ~real] = 0  # Padding counts for nothing.
    seen = inputs_after(unbounded(factors.shape, dtype), raw, real, xla)[real.ravel()]
    expected = (plain[-1][real] - plain[:, real].mean()) / plain[:, real].std()
    np.testing.assert_allclose(seen, np.broadcast_to(expected, seen.shape), atol=2e-4)


def test_the_statistics_survive_a_change_of_magnitude():
    raw = digits(4, 8, 4, 1) * np.array([0, 1e-30, 1e30, 2e30])[:, None, None, None]
    expected = (raw[-1].reshape(-1, 1) - raw.mean()) / raw.std()
    np.testing.assert_allclose(inputs_after(unbounded((1,)), raw), expected, atol=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_constant_entry_gives_zero_and_its_rounding_errors_are_not_amplified(dtype):
    raw = np.broadcast_to(np.array([0, 0.1, 1000.1, 1e-10, 1e21, 1.7e9, 1], dtype), (3, 8, 4, 7)).copy()
    raw[:, ::2, :, -1] = np.nextafter(dtype(1), dtype(0))
    seen = inputs_after(unbounded((7,), dtype), raw)
    assert not seen[:, :-1].any() and np.abs(seen[:, -1]).max() < 0.05


@pytest.mark.parametrize(
    ("shape", "settings"),
    [((5, 5, 4), {"cnn": "grid"}), ((16, 16, 4), {}), ((16, 16, 4), {"normalize_images": True})],
    ids=["grid", "image", "normalised image"],
)
def test_each_channel_without_bounds_is_standardised_by_itself(shape, settings):
    space, plain = unbounded(shape, np.float64), digits(2, 8, 4, *shape)
    expected = inputs_after(space, plain, **settings)
    seen = inputs_after(space, plain * [1e-10, 1e21, 1, 1e100] + [0, 0, 1.7e9, 0], **settings)
    np.testing.assert_allclose(seen, expected, atol=1e-4)
    assert (seen.std((0, 1, 2)) > 0.2).all()


def test_each_channel_is_scaled_by_its_own_bounds():
    low, width = np.array([0, -5, 0, 0])[:, None, None], np.array([1, 10, 1e4, 1e-10])[:, None, None]
    plain, high = digits(1, 2, 2, 4, 16, 16) / 9, np.broadcast_to(low + width, (4, 16, 16)).astype(np.float32)
    space = spaces.Box(np.broadcast_to(low, high.shape).astype(np.float32), high)
    expected = plain.reshape(4, 4, 16, 16).transpose(0, 2, 3, 1)
    np.testing.assert_allclose(inputs_after(space, low + plain * width), expected, atol=1e-6)
    high[2] = 2.0**31
    seen = inputs_after(spaces.Box(space.low, high), low + plain * width)
    np.testing.assert_allclose(np.delete(seen, 2, -1), np.delete(expected, 2, -1), atol=1e-6)
    np.testing.assert_allclose([seen[..., 2].mean(), seen[..., 2].std()], [0.5, 0.25], atol=1e-4)


def layout(shape, **settings):
    return layout_of(RuntimeConfig(**settings), Leaf((), spaces.Box(0, 255, shape, np.uint8)))


@pytest.mark.parametrize(
    ("shape", "cnn", "expected"),
    [
        ((48, 19, 19), "small", (48, 19, 19, 1)),
        ((19, 19, 48), "small", (1, 19, 19, 48)),
        ((16, 84, 96), "small", (16, 84, 96, 1)),
        ((4, 48, 19, 19), "small", (192, 19, 19, 1)),
        ((20, 32, 32, 1), "small", (20, 32, 32, 1)),
        ((6, 7, 3), "grid", (1, 6, 7, 3)),
        ((4, 4, 16), "grid", (1, 4, 4, 16)),
        ((10, 10, 10), "grid", (1, 10, 10, 10)),
    ],
)
def test_the_shape_shows_which_axes_are_convolved(shape, cnn, expected):
    assert layout(shape, cnn=cnn) == expected


@pytest.mark.parametrize(("shape", "cnn"), [((32, 32, 32), "small"), ((48, 19, 25), "small"), ((6, 7, 17), "grid")])
def test_an_ambiguous_shape_is_named_and_a_flag_settles_it(shape, cnn):
    with pytest.raises(UserError, match=rf"shape \({shape[0]}, .*pass --image_channels=last or"):
        layout(shape, cnn=cnn)
    assert layout(shape, cnn=cnn, image_channels="first") == (*shape, 1)
    assert layout(shape, cnn=cnn, image_channels="last") == (1, *shape)


def test_the_flag_reaches_curiosity_too():
    space, settings = spaces.Box(0, 1, (20, 16, 18)), {"cnn": "small", "image_channels": "first"}
    make_state(space, TWO, add_ons=[rnd := RND()], **settings)
    assert tuple(rnd.preprocessor.moments[0].mean.shape) == (16, 18, 20)


def test_image_statistics_come_from_all_rows_but_no_padding():
    preprocessor = Preprocessor(Spaces(spaces.Box(0, 1, (16, 16, 1)), TWO), RuntimeConfig(normalize_images=True))
    rows = np.broadcast_to(np.arange(32)[:, None], (32, 8)) % 4
    images = np.broadcast_to((rows / 3)[..., None, None, None], (32, 8, 16, 16, 1)).astype(np.float32)
    for _ in range(4):
        preprocessor.observe([tf.constant(images)], tf.constant(rows < 3))
    assert float(preprocessor.moments[0].count) == 4 * 32
    np.testing.assert_allclose(preprocessor.moments[0].mean, 1 / 3, atol=0.03)


class OneStep(AnySpaces):
    def step(self, action):
        observation, reward, _, _, info = super().step(action)
        return observation, reward, True, False, info


@pytest.mark.no_export
def test_normalised_images_train_when_every_unroll_ends_in_padding(tmp_path):
    env = functools.partial(OneStep, spaces.Box(0, 255, (16, 16, 1), np.uint8), TWO)
    train(tmp_path, env, "a2c", cnn="small", normalize_images=True, unroll_length=16, total_environment_frames=64)
    assert metrics(tmp_path)[-1]["skipped_updates"] == 0


def with_observations(unroll, leaves):
    return unroll._replace(history=unroll.history._replace(observation=list(map(tf.constant, leaves))))


def test_curiosity_and_tdms_distances_do_not_depend_on_the_units():
    box = unbounded((2,), np.float64)
    space = spaces.Dict(dict.fromkeys(goal_space(box), box))
    agent = make_state(space, spaces.Box(-1, 1, (2,)), "tdm", add_ons=[rnd := RND()]).agent
    fresh = [(x, x.numpy()) for x in agent.weights]

    def outputs(factor, offset):
        for variable, value in fresh:
            variable.assign(value)
        unroll = with_observations(random_unroll(agent, done=False), digits(3, 7, 4, 2) * factor + offset)
        agent.observe(unroll)
        rnd.observe(unroll)
        step = unroll.first_step()
        return np.append(rnd.reward(unroll), agent.targets(step, tf.constant([[[0.0], [1.0], [2.0], [0.0]]])))

    expected = outputs(1.0, 0.0)
    for units in [(1e-10, 0.0), (1e100, 0.0), (1.0, 1.7e9)]:
        np.testing.assert_allclose(outputs(*units), expected, atol=1e-4)


def observing(raw):
    """An agent whose normalisers have seen `raw` [T, B, ...], and whose actions depend on it."""
    agent = make_state(unbounded(raw.shape[2:], raw.dtype), spaces.Box(-1, 1, (2,)), "ppo").agent
    agent.policy.observe([tf.constant(raw)], tf.ones(raw.shape[:2], bool))
    agent.policy.head.projection.kernel.assign(agent.policy.head.projection.kernel * 100)
    return agent


@pytest.mark.parametrize(
    ("dtype", "units", "kinds"),
    [
        (np.float32, UNITS[np.float32], ["onnx", "litert"]),
        (np.int64, UNITS[np.int64], ["onnx", "litert"]),
        (np.float64, [(1, 0), (1e-10, 0), (1e21, 0), (0, 1.7e9), (0, 0)], ["litert"]),
        (np.float64, UNITS[np.float64], ["onnx"]),
    ],
    ids=["float32", "int64", "float64 that float32 can hold", "float64"],
)
def test_every_format_takes_the_raw_observation_or_is_refused(tmp_path, dtype, units, kinds):
    factors, offsets = np.array(units, dtype).T
    raw = digits(4, 4, len(units)).astype(dtype) * factors + offsets
    ordinary, policy = (observing(x).policy for x in (digits(4, 4, len(units)) * np.float32(factors != 0), raw))
    plain = tf.constant(digits(4, 4, len(units))[0] * np.float32(factors != 0))
    observation = ordinary.blank_inputs()[0]._replace(leaves=[plain])
    (expected,) = ordinary.act([x.value for x in ordinary.weights], observation, tf.zeros([4, 0]), None).action
    Exporter(policy, {}).write(tmp_path / "model", [x.value for x in policy.weights], {"steps": 0})
    np.testing.assert_allclose(load_policy(tmp_path / "model").act(raw[0, 0]), expected[0], atol=1e-3)
    for kind in kinds:
        conversion.convert(tmp_path / "model", kind, tmp_path / kind)
        given = raw[0].astype(CONVERTERS[kind].substitutes.get(raw.dtype.name, dtype))
        actions = CONVERTERS[kind].load((tmp_path / kind).read_bytes())({"observation": given})["action"]
        np.testing.assert_allclose(actions, expected, atol=1e-3)
    if "litert" not in kinds:
        with pytest.raises(UserError, match=r"LiteRT has no float64.*--format=onnx"):
            conversion.convert(tmp_path / "model", "litert", tmp_path / "litert")


def test_litert_acts_on_float64_until_float32_cannot_hold_it():
    agent, rng = observing(digits(4, 4, 2).astype(np.float64)), np.random.default_rng(0)
    policy = agent.policy
    inference = Inference(agent, 1, 4, Placement(["CPU:0"], True, False), rng, Snapshot.take(policy.weights))
    assert inference.engine.name == "LiteRT"
    policy.preprocessor.moments[0].count.assign(0.0)
    policy.observe([tf.constant(digits(4, 4, 2) + 1.7e9)], tf.ones([4, 4], bool))
    inference.load(Snapshot.take(policy.weights))
    assert inference.engine.name == "TensorFlow"


def test_a_run_of_format_2_keeps_reading_such_observations_as_it_did(tmp_path):
    high = np.broadcast_to(np.float32([1, 100]), (16, 16, 2))
    leaves = {"a": unbounded((2,), np.float64), "b": spaces.Box(0, high), "c": unbounded((20, 16, 16))}
    channels = migrations.flags({"agent": "ppo"}, tmp_path)["image_channels"]
    state = make_state(spaces.Dict(leaves), TWO, "ppo", cnn="small", image_channels=channels)
    added = ("/scales/", "/origin", "/gain", "/adapts", "/needs_float64")
    variables = {name: x for name, x in state.checkpoint().variables.items() if not any(y in name for y in added)}
    state.restore(Checkpoint(json.loads(json.dumps(state.checkpoint().record)), variables, {}, {}, version=2))
    raw = [digits(4, 4, *x.shape).astype(x.dtype) for x in leaves.values()]
    raw[0] = raw[0] * [1e-10, 1] + [0, 2.0**31]
    state.agent.policy.observe(list(map(tf.constant, raw)), tf.ones([4, 4], bool))
    a, b, c = state.agent.policy.preprocessor.transform(list(map(tf.constant, raw)))
    np.testing.assert_allclose(a, (raw[0] - raw[0].mean((0, 1))).reshape(16, 2) * [1e6, 0], atol=1e-8)
    np.testing.assert_allclose(b, raw[1].reshape(16, 16, 16, 2) / 100, rtol=1e-6)
    np.testing.assert_array_equal(c, raw[2].reshape(16, 20, 16, 16))
