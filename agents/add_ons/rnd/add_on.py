import dataclasses
from typing import TYPE_CHECKING

import keras
import tensorflow as tf

from seed_rl_lite.config.runtime import RuntimeConfig
from seed_rl_lite.feeds.sizes import sizes_of
from seed_rl_lite.feeds.unroll import Unroll
from seed_rl_lite.learner.add_ons import AddOn
from seed_rl_lite.learner.reports import Logs
from seed_rl_lite.learner.trainer import clipped
from seed_rl_lite.named_state import Part
from seed_rl_lite.networks.encoders import Encoder, dense
from seed_rl_lite.networks.policy import Policy
from seed_rl_lite.networks.preprocessing import Preprocessor
from seed_rl_lite.networks.reward_size import RewardSize
from seed_rl_lite.networks.statistics import RunningMoments, count, masked_mean, statistic

from .loss import prediction_errors, running_returns

if TYPE_CHECKING:
    from ...config import RunConfig

_OUTPUTS = 64
_CLIP = 5.0  # Standardised observations are clipped at this many standard deviations.
_TRACKS = 64  # How many of a batch's unrolls carry their return on to the next batch.
_MEMORY = 2_000  # The return statistics span this many steps. Errors fall a thousandfold, so old ones must fade.
_WEIGHT = 15.0  # The default weight, as a multiple of the size of the first rewards.
_LEAST_STD = 0.25  # A floor, relative to the mean return, for when all observations are equally novel.


class Embedding(Part):
    def __init__(self, policy: Policy, config: RuntimeConfig) -> None:
        self.encoder, self.projection = Encoder(policy.spaces, config, None), dense(_OUTPUTS, gain=1.0)

    def __call__(self, inputs: list[tf.Tensor]) -> tf.Tensor:
        return self.projection(self.encoder.encode(inputs, []))


class RND(AddOn):
    """Random network distillation (Burda et al., 2018), which rewards the agent for reaching novel observations.

    The bonus is the error of a trained network in predicting a fixed, random network's output on the next observation.
    """

    name = "rnd"
    discounting: float

    def build(self, config: "RunConfig", policy: Policy) -> None:  # type: ignore[override]
        """Creates the fixed target network, the predictor, and their own observation normaliser."""
        self.discounting = config.curiosity_discounting
        network = RuntimeConfig(
            mlp_sizes=(64, 64), activation="relu", cnn="small", normalize_images=True, xla=config.xla
        )
        network = dataclasses.replace(network, image_channels=config.image_channels, critic_keys=config.critic_keys)
        self.preprocessor = Preprocessor(policy.spaces, network)
        self.target, self.predictor = Embedding(policy, network), Embedding(policy, network)
        self.target(self.preprocessor.transform(policy.blank_inputs()[0].leaves))
        for weight in self.target.weights:
            weight.trainable = False
            if weight.name == "bias":  # Without biases it is linear along each ray, and too easy to extrapolate.
                weight.assign(keras.initializers.RandomNormal(stddev=0.5)(weight.shape))
        steps_per_batch = sizes_of(config).unrolls_per_batch * config.unroll_length
        self.returns = RunningMoments(rate=min(1.0, steps_per_batch / _MEMORY))
        self.steps, self._config = keras.Variable(0, dtype="int64", trainable=False), config
        self.latest_returns = statistic(0.0, (_TRACKS,))
        self.reward_size = RewardSize()

    def observe(self, unroll: Unroll) -> None:
        """Updates the observation normaliser, and the statistics of the intrinsic return that scale the bonus."""
        self.preprocessor.observe([leaf[1:] for leaf in unroll.history.observation], unroll.real)
        self.steps.assign_add(tf.cast(count(unroll.real), tf.int64))
        tracked = tf.nest.map_structure(lambda x: x[:, :_TRACKS], unroll)
        width, latest = tracked.real.shape[1], self.latest_returns.value
        returns = running_returns(self._errors(tracked), tracked.real, latest[:width], self.discounting)
        self.latest_returns.assign(tf.concat([returns[-1], latest[width:]], 0))
        self.returns.observe(returns, tracked.real)

    def reward(self, unroll: Unroll) -> tf.Tensor:
        """Returns the bonus [T, B]: the prediction error, divided by the intrinsic return's standard deviation."""
        # Not in `observe`: the weight must take on the rewards' units in the same update as the agent's values do.
        self.reward_size.observe(clipped(unroll.history.reward[1:], self._config.max_abs_reward), unroll.real)
        std = self.returns.std(_LEAST_STD * self.returns.mean)
        return tf.math.divide_no_nan(self._errors(unroll), std)

    def loss(self, unroll: Unroll, features: tf.Tensor, seed: tf.Tensor) -> tuple[tf.Tensor, Logs]:
        """Returns the predictor's mean squared error, a scalar, and no logs. It does not use the agent's features."""
        return masked_mean(self._errors(unroll), unroll.real), {}

    def weight(self) -> tf.Tensor | float:
        """Returns the current weight of the bonus.

        The weight decays cubically, so that it spends some time at each order of magnitude that the rewards might have.
        """
        config = self._config
        weight = _WEIGHT * self.reward_size.value if config.curiosity_weight is None else config.curiosity_weight
        if config.curiosity_fraction is None:
            return weight
        steps = config.curiosity_fraction * config.total_environment_frames / config.num_action_repeats
        return weight * tf.nn.relu(1 - tf.cast(self.steps.value, tf.float32) / steps) ** 3

    def _errors(self, unroll: Unroll) -> tf.Tensor:
        """Returns the prediction error [T, B] on the observation that each step led to."""
        standardised = self.preprocessor.transform([leaf[1:] for leaf in unroll.history.observation])
        inputs = [tf.clip_by_value(x, -_CLIP, _CLIP) for x in standardised]
        return tf.reshape(prediction_errors(self.predictor(inputs), self.target(inputs)), unroll.real.shape)
