"""Runs that the first release began and then continued for 20 updates, with a checkpoint before and after.

`continued/` was written by this module as a script, with commit c87276a installed. It uses only public names.
The cases leave out what later releases corrected: replay agents' normalisers, and normalised V-trace advantages.
"""

import functools
import shutil
import tempfile
from pathlib import Path

import gymnasium as gym
import keras

from seed_rl_lite import agents

FOLDER = Path(__file__).with_name("continued")
UPDATES, STEPS_PER_UPDATE = 20, 32
COMMON = {
    "num_envs": 4,
    "batch_size": 4,
    "unroll_length": 8,
    "mlp_sizes": (6, 5),
    "core_size": 4,
    "num_actors": 0,
    "xla": "off",
    "deterministic": True,
}
REPLAY = {
    "replay_buffer_min_size": 20,
    "replay_buffer_size": 400,
    "updates_per_step": 0.07,
    "normalize_observations": False,
}
EPOCHS = {"num_epochs": 2, "minibatch_size": 16}


def encoder():
    return keras.Sequential([keras.layers.Dense(5), keras.layers.LayerNormalization()])


CASES = {  # The config, its settings, and what makes the `encoder` argument.
    "vtrace": (agents.VTraceConfig, {"core": "lstm", "towers": "separate", "target_entropy": 0.1}, None),
    "ppo": (agents.PPOConfig, EPOCHS | {"policy_loss": "vmpo", "scale_rewards": True}, None),
    "ppo-penalty": (agents.PPOConfig, EPOCHS | {"policy_loss": "kl_penalty", "normalize_observations": False}, encoder),
    "a2c": (agents.A2CConfig, {"optimizer": "rmsprop", "target_kl": 0.01, "use_last_action": True}, lambda: encoder),
    "vpg": (agents.VPGConfig, {"desired_kl": 0.01, "normalize_observations": False}, None),
    "trpo": (agents.TRPOConfig, EPOCHS | {"normalize_observations": False, "cg_iterations": 3}, None),
    "r2d2": (agents.R2D2Config, REPLAY | {"burn_in": 2, "update_target_every_n_step": 7, "use_time_step": True}, None),
    "dqn": (agents.DQNConfig, REPLAY | {"priority_exponent": 0.6, "update_target_every_n_step": 7}, None),
    "c51": (agents.C51Config, REPLAY | {"num_atoms": 5, "dueling": False}, None),
    "sac": (agents.SACConfig, REPLAY, None),
    "ddpg": (agents.DDPGConfig, REPLAY, None),
}


def train(name, logdir, frames):
    config_class, settings, make_encoder = CASES[name]
    env = "CartPole-v1" if name in ("r2d2", "dqn", "c51", "a2c") else "Pendulum-v1"
    config = config_class(logdir=str(logdir), total_environment_frames=frames, **COMMON | settings)
    factory = functools.partial(gym.make, env, max_episode_steps=15)
    return agents.train(config, factory, encoder=make_encoder and make_encoder())


def go_on(name, logdir, steps):
    """Filler takes a few steps of each batch, so the budget is a little below that of 20 full ones."""
    return train(name, logdir, steps + int(UPDATES * STEPS_PER_UPDATE * 0.92))


if __name__ == "__main__":
    for name in CASES:
        (FOLDER / name).mkdir(parents=True)
        with tempfile.TemporaryDirectory() as scratch:
            steps = train(name, scratch, 300).steps
            go_on(name, scratch, steps)
            for file in Path(scratch).glob("checkpoints/ckpt-*"):
                shutil.copy(file, FOLDER / name)
