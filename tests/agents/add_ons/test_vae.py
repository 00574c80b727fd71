import functools

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from scipy import stats
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from seed_rl_lite.agents import UserError
from seed_rl_lite.agents.add_ons.vae.add_on import VAE
from seed_rl_lite.agents.add_ons.vae.loss import kl_from_prior, pixel_errors, vae_loss
from seed_rl_lite.agents.catalog import AGENTS
from seed_rl_lite.named_state import named
from seed_rl_lite.training.health_checks import Review
from tests.export.test_export import assert_export_equals_live_policy
from tests.harness import (
    BOX,
    as_batch,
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
from tests.toy_envs import AnySpaces

PICTURE = spaces.Box(0, 1, (16, 16, 1))


def test_the_loss_is_the_negative_elbo_at_the_best_variance():
    rng = np.random.default_rng(0)
    (means, log_variances), (images, decoded) = rng.normal(size=(2, 5, 3)), rng.random((2, 5, 4, 4, 2))
    q = stats.norm(means, np.exp(log_variances / 2))
    kl = ((np.log(2 * np.pi) + q.moment(2)) / 2 - q.entropy()).sum(1)
    np.testing.assert_allclose(kl_from_prior(means, log_variances), kl)
    error = np.mean(pixel_errors(images, decoded))
    likelihood = stats.norm(decoded, np.sqrt(error)).logpdf(images).sum((1, 2, 3)).mean()
    constant = 32 / 2 * (1 + np.log(2 * np.pi))
    assert float(vae_loss(error, kl.mean(), 32, 4.0, 0.0)) + constant == pytest.approx(4 * kl.mean() - likelihood)


@pytest.mark.parametrize("name", ["sac", *(name for name in AGENTS if name != "sac")])
def test_the_vae_alone_trains_the_encoder_and_the_agent_sees_its_means(name):
    observation, action = spaces_for(name)
    observation = spaces.Dict(
        {**observation.spaces, "observation": PICTURE} if name == "tdm" else {"x": BOX, "y": PICTURE}
    )
    options = {"burn_in": 2} if name == "r2d2" else {}
    agent = make_agent(observation, action, name, add_ons=[vae := VAE()], vae_latent_size=3, **options)
    policy, unroll = agent.policy, random_unroll(agent, done=False)
    (encoder,) = policy.preprocessor.latents.values()
    means = encoder(tf.reshape(unroll.history.observation[-1], [-1, 16, 16, 1]))[0]
    np.testing.assert_allclose(policy.preprocessor.transform(unroll.history.observation)[-1], means, atol=1e-6)
    prepared = unroll._replace(history=policy.prepared(unroll.history))
    np.testing.assert_allclose(policy.features(prepared.history), policy.features(unroll.history), atol=1e-6)
    start = flat(encoder.weights)
    update(agent, as_batch(agent, prepared))
    assert (flat(encoder.weights) == start).all() and not [x for x in named(agent) if "cnns" in x]
    rest = flat(policy.encoders[0].weights)
    tf.function(vae.learn, autograph=False)(unroll, tf.constant(0.0), tf.constant([0, 0]))
    assert (flat(encoder.weights) != start).any() and (flat(policy.encoders[0].weights) == rest).all()


def test_images_of_odd_shapes_train_show_and_export_without_the_decoder(tmp_path):
    odd = {"stack": spaces.Box(0, 255, (5, 17, 41), np.uint8), "rgb": spaces.Box(0, 255, (16, 19, 3), np.uint8)}
    assert_export_equals_live_policy(
        tmp_path, spaces.Dict(odd | {"x": BOX}), spaces.Discrete(2), vae_latent_size=2, normalize_images=True
    )
    assert {"vae/reconstruction_error", "vae/kl", "vae/prior_error_ratio"} <= metrics(tmp_path)[-1].keys()
    assert len(EventAccumulator(str(tmp_path)).Reload().Tags()["tensors"]) == 4
    assert len(tf.saved_model.load(str(tmp_path / "saved_model")).weights) == len(saved(tmp_path, "policy/"))
    assert saved(tmp_path, "add_ons/vae/decoders")


def test_a_decoder_that_ignores_the_latent_is_warned_of_and_a_run_without_images_is_refused(tmp_path):
    def concerns(ratio, steps):
        row = {"vae/prior_error_ratio": ratio, "vae/steps": steps}
        return tiny_config().concerns(Review(row, np.zeros(0), np.zeros(0), make_agent(BOX, BOX).policy.spaces, False))

    assert "lower --vae_beta" in concerns(1.02, 900)["vae"] and not concerns(1.02, 9) and not concerns(3, 900)
    with pytest.raises(UserError, match="needs an image"):
        train(tmp_path, functools.partial(AnySpaces, BOX, BOX), vae_latent_size=4)
