"""Rejax's PPO with one epoch on the vector CartPole benchmark. It runs in the peer's own environment.

Its environments are part of its compiled program.
"""

import argparse
from pathlib import Path

import jax
from progress_file import ProgressFile
from rejax import PPO


def main() -> None:
    parser = argparse.ArgumentParser()
    for name in ("--scale", "--iterations"):
        parser.add_argument(name, type=int, default=1)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--logdir", type=Path)
    given = parser.parse_args()
    jax.config.update("jax_platforms", {"cpu": "cpu", "gpu": "cuda"}[given.device])
    algorithm = PPO.create(
        env="CartPole-v1",
        num_envs=512 * given.scale,
        num_steps=32,
        num_minibatches=8,
        num_epochs=1,
        learning_rate=0.0015,
        normalize_observations=True,
        agent_kwargs={"activation": "tanh", "hidden_layer_sizes": (64, 64)},
    )
    train = jax.jit(
        lambda state: jax.lax.fori_loop(0, given.iterations, lambda _, x: algorithm.train_iteration(x), state)
    )
    state, progress = algorithm.init_state(jax.random.PRNGKey(0)), ProgressFile(given.logdir)
    while True:
        state = jax.block_until_ready(train(state))
        progress.write(int(state.global_step))


if __name__ == "__main__":
    main()
