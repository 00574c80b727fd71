import re

import pytest
import tensorflow as tf
from gymnasium import spaces

from tests.harness import as_batch, make_agent, random_unroll


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("a2c", {"advantage_estimator": "n_step", "core": "lstm", "use_time_step": True}),
        ("ppo", {"policy_loss": "vmpo", "early_stop_kl": 0.1, "recompute_advantages": True}),
        ("trpo", {}),
        ("vtrace", {}),
        ("c51", {}),
        ("r2d2", {"burn_in": 2}),
        ("ddpg", {}),
        ("iql", {}),
    ],
)
def test_xla_bakes_no_data_into_an_update(name, settings):
    """An update that needed an input's value to compile would be compiled again for every batch."""
    action = spaces.Discrete(3) if name in ("c51", "r2d2") else spaces.Box(-1, 1, (2,))
    agent = make_agent(spaces.Box(-3, 3, (3,)), action, name, **settings)
    compiled = tf.function(agent.update, autograph=False, jit_compile=True)

    def constants(seed):
        batch = as_batch(agent, random_unroll(agent, seed=seed))
        hlo = compiled.experimental_get_compiler_ir(batch, tf.constant(seed / 2), tf.constant([seed, 0]))("hlo")
        return re.findall(r"constant\(.*?\)", hlo)

    assert constants(0) == constants(1) != []
