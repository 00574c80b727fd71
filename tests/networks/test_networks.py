import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from seed_rl_lite.agents import UserError
from seed_rl_lite.config.runtime import RuntimeConfig
from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.named_state import named, trainable
from seed_rl_lite.networks.encoders import Conv
from seed_rl_lite.networks.heads import ValueHead
from seed_rl_lite.networks.layers import relu_norm
from seed_rl_lite.networks.policy import Observation
from seed_rl_lite.networks.preprocessing import Preprocessor
from seed_rl_lite.networks.statistics import RunningMoments
from tests.harness import BOX, flat, make_agent, random_unroll, update

RNG = np.random.default_rng(0)
TWO = spaces.Discrete(2)


def preprocessed(space, observations):
    return (
        Preprocessor(Spaces(space, TWO), RuntimeConfig(normalize_images=False))
        .transform([tf.constant(observations)])[0]
        .numpy()
    )


def test_running_moments_equal_those_of_all_real_rows():
    values, real = RNG.normal(1000, 2, (5, 8, 4, 3)).astype(np.float32), RNG.random((5, 8, 4)) < 0.7
    values[~real] = 1e30
    moments = RunningMoments((3,))
    for batch, mask in zip(values, real, strict=True):
        moments.observe(tf.constant(batch), tf.constant(mask))
    np.testing.assert_allclose(moments.mean, values[real].mean(0, np.float64), rtol=1e-6)
    np.testing.assert_allclose(moments.variance, values[real].var(0, np.float64), rtol=1e-3)


def test_popart_changes_its_units_but_no_value():
    head, features = ValueHead(), tf.constant(RNG.normal(size=(6, 4)), tf.float32)
    before = head(features)
    head.reward_size.assign(1.0)
    head.adapt(tf.constant([[30.0, 70.0]]), tf.ones([1, 2], bool))
    assert (float(head.moments.mean), float(head.std)) == (50, 20)
    np.testing.assert_allclose(head(features), before, atol=1e-4)


def test_both_channel_orders_give_the_same_image():
    images = RNG.integers(256, size=(2, 20, 24, 3), dtype=np.uint8)
    for pixels in (images, images.transpose(0, 3, 1, 2)):
        np.testing.assert_allclose(
            preprocessed(spaces.Box(0, 255, pixels.shape[1:], np.uint8), pixels), images / 255, rtol=1e-6
        )


def test_normalised_images_lose_their_background_and_keep_their_contrasts():
    images = np.repeat(RNG.integers(256, size=(1, 3, 20, 24), dtype=np.uint8), 8, 0)
    images[:, :, :10] = RNG.integers(256, size=(8, 3, 10, 24))
    space, real = spaces.Box(0, 255, images.shape[1:], np.uint8), np.arange(8) < 6
    preprocessor = Preprocessor(Spaces(space, TWO), RuntimeConfig(normalize_images=True))
    preprocessor.observe([tf.constant(images[None])], tf.constant(real[None]))
    centred = images.transpose(0, 2, 3, 1) - images[real].mean(0).transpose(1, 2, 0)
    np.testing.assert_allclose(
        preprocessor.transform([tf.constant(images)])[0], centred / centred[real].std(), atol=1e-4
    )


def test_a_discrete_observation_counts_from_its_start():
    np.testing.assert_array_equal(preprocessed(spaces.Discrete(19, start=2), [2, 20]), np.eye(19)[[0, 18]])


@pytest.mark.parametrize(("towers", "count"), [("shared", 1), ("separate", 2)])
@pytest.mark.parametrize("cnn", ["small", "nature", "impala"])
def test_every_weight_of_an_image_network_learns(cnn, towers, count):
    agent = make_agent(spaces.Box(-3, 3, (2, 20, 20)), TWO, cnn=cnn, towers=towers)
    before = [weight.numpy() for weight in trainable(agent.policy).values()]
    update(agent, random_unroll(agent))
    assert len(agent.policy.encoders) == count
    assert all((old != new.numpy()).any() for old, new in zip(before, trainable(agent.policy).values(), strict=True))


def test_mixed_precision_stops_at_the_encoder():
    agent = make_agent(spaces.Box(-3, 3, (3,)), spaces.Box(-1, 1, (2,)), mixed_precision=True, core="gru")
    unroll, before = random_unroll(agent), flat(agent.policy.weights)
    assert agent.policy.encoders[0].mlp[0].compute_dtype == "bfloat16"
    assert {output.dtype for output in agent.policy.evaluate(unroll.history)} == {tf.float32}
    assert {value.dtype for value in update(agent, unroll).logs.values()} == {tf.float32}
    assert (flat(agent.policy.weights) != before).any()


def test_a_mask_reaches_the_discrete_parts_of_a_mixed_action():
    action = spaces.Tuple([spaces.Box(-1, 1, (1,)), spaces.MultiDiscrete([2, 3])])
    policy = make_agent(spaces.Dict(action_mask=spaces.MultiBinary(5)), action).policy
    observation = Observation([tf.constant([[0, 1, 1, 0, 1]] * 300, tf.int8)], None)
    noise = policy.noise(policy.distribution.noise([300], [0, 0]))
    _, choices = policy.act([weight.value for weight in policy.weights], observation, tf.zeros([300, 0]), noise).action
    assert set(map(tuple, choices.numpy())) == {(1, 0), (1, 2)}


def test_burn_in_warms_the_state_but_gets_no_gradient():
    agent = make_agent(spaces.Box(-3, 3, (3,)), TWO, core="lstm")
    policy, history = agent.policy, random_unroll(agent, done=False).history
    with tf.GradientTape() as tape:
        tape.watch(history.observation)
        features = policy.features(policy.burnt_in(history, 2))
    gradient = tape.gradient(features, history.observation[0]).numpy()
    np.testing.assert_allclose(features, policy.features(history)[2:], atol=1e-6)
    assert not gradient[:2].any()
    assert gradient[2:].all()


@pytest.mark.parametrize(("size", "stride"), [(3, 1), (4, 2), (8, 4)])
def test_a_convolution_that_pads_by_itself_pads_as_tensorflow_does(size, stride):
    layer = Conv(2, size, stride, "same", use_bias=False)
    for sides in [(1, 1), (2, 2), (2, 9), (7, 2), (3, 5)]:
        x = tf.constant(RNG.normal(size=(2, *sides, 3)), tf.float32)
        np.testing.assert_allclose(layer(x), tf.nn.conv2d(x, layer.kernel, stride, "SAME"), atol=1e-5)
    assert named(layer).keys() == {"kernel"}  # As checkpoints have it.


@pytest.mark.parametrize(("dtype", "tolerance"), [(tf.float32, 1e-5), (tf.bfloat16, 0.03)])
def test_relu_norm_standardises_each_row_but_leaves_a_narrow_layer_its_signal(dtype, tolerance):
    x = tf.cast(RNG.normal(size=(3, 512)) * [[0], [1], [1e4]], dtype)
    kept = np.maximum(x.numpy().astype(np.float64), 0)
    expected = (kept - kept.mean(-1, keepdims=True)) / np.sqrt(kept.var(-1, keepdims=True) + 0.01)
    assert relu_norm(x).dtype == dtype
    np.testing.assert_allclose(tf.cast(relu_norm(x), tf.float32), expected, atol=tolerance)
    assert relu_norm(tf.constant([[2.0], [-1.0]])).numpy().tolist() == [[2], [0]]


class Compiled(keras.Layer):
    """Keras calls it before its weights exist, and the function would keep the values from then."""

    def __init__(self):
        super().__init__()
        self.inner = keras.layers.Dense(4)

    @tf.function
    def call(self, x):
        return self.inner(x)


@pytest.mark.parametrize("name", ["ddpg", "ppo"])
@pytest.mark.parametrize("encoder", [Compiled, lambda: keras.Sequential([Compiled()])], ids=["outer", "inner"])
def test_an_encoder_with_a_tf_function_is_refused(name, encoder):
    with pytest.raises(UserError, match=r"take @tf\.function off"):
        make_agent(BOX, BOX, name, encoder=encoder)


def test_an_encoder_that_does_not_fit_is_refused_in_one_line():
    with pytest.raises(UserError, match=r"^the encoder fails on its input \[N, 2\], .*--vae_latent_size.*$"):
        make_agent(spaces.Box(0, 1, (16, 16, 1)), TWO, encoder=keras.layers.Conv2D(2, 3), vae_latent_size=2)
    with pytest.raises(UserError, match="the encoder returns a dict: return one tensor"):
        make_agent(spaces.Dict(x=BOX), TWO, encoder=keras.layers.Identity())


def test_a_model_that_has_been_used_elsewhere_is_a_valid_encoder():
    model = keras.Sequential([keras.layers.Dense(5)])
    model.predict(np.ones((1, 3)), verbose=0)
    assert make_agent(BOX, TWO, encoder=model).policy.column_shapes["features"] == (5,)
