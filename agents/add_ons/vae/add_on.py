import dataclasses
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import keras
import tensorflow as tf

from seed_rl_lite.envs.images import ImageLayout, layout_of
from seed_rl_lite.errors import require
from seed_rl_lite.feeds.sizes import sizes_of
from seed_rl_lite.feeds.unroll import Unroll
from seed_rl_lite.learner.add_ons import AddOn
from seed_rl_lite.learner.descent import Descent
from seed_rl_lite.learner.reports import SKIPPED, Logs, Loss, Report, repeat
from seed_rl_lite.named_state import Part, trainable
from seed_rl_lite.networks.encoders import dense
from seed_rl_lite.networks.gathering import gather
from seed_rl_lite.networks.policy import Policy
from seed_rl_lite.networks.statistics import count, statistic
from seed_rl_lite.networks.towers import TowerPolicy

from .loss import kl_from_prior, pixel_errors, vae_loss

if TYPE_CHECKING:
    from ...config import RunConfig

_BATCH, _SHOWN = 32, 8  # The number of images in a gradient step, and the number shown in TensorBoard.
_LEARNING_RATE = 1e-3
_LEAST_VARIANCE = 2e-3  # For pixels in [0, 1]. With less, the KL term would be negligible on noise-free images.
_SHOWN_CHANNELS = 4


class Decoder(Part):
    """Decodes latents [N, Z] into images [N, H, W, C]. It mirrors an encoder with these `filters`."""

    def __init__(self, layout: ImageLayout, filters: list[int]) -> None:
        self.shape = (layout.height, layout.width, layout.before * layout.after)
        self._start = [*(-(-side >> len(filters)) for side in self.shape[:2]), filters[-1]]
        self.hidden = [dense(128, "relu"), dense(math.prod(self._start), "relu")]
        self.convs = [
            keras.layers.Conv2DTranspose(size, 4, 2, "same", data_format="channels_last", activation=activation)
            for size, activation in [*((size, "relu") for size in reversed(filters[:-1])), (self.shape[2], None)]
        ]

    def __call__(self, latents: tf.Tensor) -> tf.Tensor:
        x = tf.reshape(self.hidden[1](self.hidden[0](latents)), [-1, *self._start])
        for conv in self.convs:
            x = conv(x)
        return x[:, : self.shape[0], : self.shape[1]]


class VAE(AddOn):
    """Trains the image encoders in the policy's preprocessor with its own optimizer. The agent's never changes them."""

    name = "vae"
    transferable = ("decoders",)

    def build(self, config: "RunConfig", policy: Policy) -> None:  # type: ignore[override]
        """Creates a decoder for each image and the VAE's optimizer, and hides their weights from the agent's."""
        require(isinstance(policy, TowerPolicy), "--vae_latent_size needs a policy that derives from TowerPolicy")
        assert isinstance(policy, TowerPolicy)
        self._config, self._preprocessor, self._leaves = config, policy.preprocessor, policy.spaces.observation_leaves
        self.decoders = {
            index: Decoder(layout, encoder.filters)
            for index, encoder in policy.preprocessor.latents.items()
            if (layout := layout_of(config, self._leaves[index]))
        }
        for decoder in self.decoders.values():
            decoder(tf.zeros([1, config.vae_latent_size]))
        self.shown = {index: statistic(0.0, (_SHOWN, *decoder.shape)) for index, decoder in self.decoders.items()}
        parts = {"encoders": policy.preprocessor.latents, "decoders": self.decoders}
        own = {"optimizer": "adam", "weight_decay": None, "learning_rate": _LEARNING_RATE, "clip_norm": None}
        self.descent = Descent(dataclasses.replace(config, **own, device="auto"), parts)  # type: ignore[arg-type]
        for weight in trainable(parts).values():
            weight.trainable = False

    def learn(self, unroll: Unroll, progress: tf.Tensor, seed: tf.Tensor) -> Logs:
        """Trains the VAE on minibatches of a batch's images.

        It takes at least one gradient step, and enough of them to see each collected image about once over the run.

        Args:
            unroll: The agent's batch, of [T, B] steps.
            progress: The fraction of the run that is over, a scalar.
            seed: The seed of the shuffle and of the latent noise, int32 [2].

        Returns:
            The VAE's logs.
        """
        total = unroll.real.shape.num_elements()
        steps = max(1, round(total / max(1.0, sizes_of(self._config).uses_per_step) / _BATCH))
        # A final observation is a valid image, although the step from it is padding.
        seen = tf.reshape(unroll.real | tf.pad(unroll.real[:-1], [[1, 0], [0, 0]]), [-1])
        order = tf.argsort(tf.random.stateless_uniform([total], seed) - tf.cast(seen, tf.float32))
        places = tf.range(steps * _BATCH) % tf.maximum(tf.cast(count(seen), tf.int32), 1)
        order = tf.reshape(tf.gather(order, places), [steps, _BATCH])

        def step(number: tf.Tensor) -> Report:
            def picked(x: tf.Tensor) -> tf.Tensor:
                return gather(tf.reshape(x[: unroll.real.shape[0]], [total, *x.shape[2:]]), tf.gather(order, number))

            images = {
                i: tf.cast(self._preprocessor.standardised(i, picked(unroll.history.observation[i])), tf.float32)
                for i in self.decoders
            }
            for index, shown in self.shown.items():
                shown.assign(images[index][:_SHOWN])
            own_seed, pace = seed + [0, 1] * (number[None] + 1), self.descent.schedule(progress)
            return self.descent.step(lambda _: self._loss(images, own_seed), unroll, pace=pace)

        logs = repeat(steps, step).logs
        logs[f"vae/{SKIPPED}"], logs["vae/steps"] = logs[SKIPPED], self.descent.steps.value()
        return {name: value for name, value in logs.items() if "vae" in name}

    def pictures(self) -> Mapping[str, tf.Tensor]:
        """Returns images for TensorBoard: recent observations above their reconstructions, and prior samples."""
        pictures, prior = {}, tf.random.stateless_normal([_SHOWN, self._config.vae_latent_size], [0, 0])
        for index, decoder in self.decoders.items():
            images, name = self.shown[index].value, self._leaves[index].name("observation")
            decoded = decoder(self._preprocessor.latents[index](images)[0])
            pictures[f"vae/{name}/above its reconstruction"] = self._tiled(index, images, decoded)
            pictures[f"vae/{name}/prior samples"] = self._tiled(index, decoder(prior))
        return pictures

    def _loss(self, images: Mapping[int, tf.Tensor], seed: tf.Tensor) -> Loss:
        """Returns the sum of `vae_loss` over the image leaves, with the logs."""
        terms = []
        for index, decoder in self.decoders.items():
            means, log_variances = self._preprocessor.latents[index](images[index])
            log_variances = tf.clip_by_value(log_variances, -20.0, 10.0)
            noise = tf.random.stateless_normal(means.shape, seed + [index + 1, 0])  # noqa: RUF005
            decoded, prior = decoder(means + tf.exp(log_variances / 2) * noise), decoder(noise[:_SHOWN])
            unit = tf.math.divide_no_nan(1.0, tf.square(self._preprocessor.pixel_units(index)[1]))
            error = unit * tf.reduce_mean(pixel_errors(images[index], decoded))
            kl = tf.reduce_mean(kl_from_prior(means, log_variances))
            loss = vae_loss(error, kl, math.prod(decoder.shape), self._config.vae_beta, _LEAST_VARIANCE)
            own, others = (pixel_errors(images[index][:_SHOWN], x[:_SHOWN]) for x in (decoded, prior))
            terms.append((loss, error, kl, tf.math.divide_no_nan(tf.reduce_mean(others), tf.reduce_mean(own))))
        loss, error, kl, ratio = map(tf.stack, zip(*terms, strict=True))
        logs = {
            "losses/vae": tf.reduce_sum(loss),
            "vae/reconstruction_error": tf.reduce_mean(error),
            "vae/kl": tf.reduce_sum(kl),
            "vae/prior_error_ratio": tf.reduce_min(ratio),
        }
        return Loss(logs["losses/vae"], logs)

    def _tiled(self, index: int, *rows: tf.Tensor) -> tf.Tensor:
        """Tiles rows of images into one image. Unless the channels are RGB, they are shown one below another."""
        mean, scale = self._preprocessor.pixel_units(index)
        strips = [tf.concat(tf.unstack(tf.math.divide_no_nan(row, scale) + mean), 1) for row in rows]
        if strips[0].shape[-1] != 3:
            strips = [x[..., None] for strip in strips for x in tf.unstack(strip, axis=-1)[:_SHOWN_CHANNELS]]
        return tf.clip_by_value(tf.concat(strips, 0), 0.0, 1.0)[None]
