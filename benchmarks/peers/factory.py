"""Sample Factory on vtrace-cartpole. It runs in the peer's own environment.

Its release on PyPI crashes with V-trace on, so it runs without; that is no more work for it.
"""

import argparse
from pathlib import Path

import gymnasium as gym
from progress_file import ProgressFile
from sample_factory.algo.runners.runner import AlgoObserver, Runner
from sample_factory.cfg.arguments import parse_full_cfg, parse_sf_args
from sample_factory.envs.env_utils import register_env
from sample_factory.train import make_runner


def make_env(name: str, *_: object, **__: object) -> gym.Env:
    return gym.make(name, disable_env_checker=True)


class Report(AlgoObserver):
    def __init__(self, logdir: Path) -> None:
        self.progress = ProgressFile(logdir)

    def on_training_step(self, runner: Runner, training_iteration_since_resume: int) -> None:
        self.progress.write(runner.env_steps.get(0, 0))


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--serial", action="store_true")
    parser.add_argument("--logdir", type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--scale", type=int, default=1)
    given = parser.parse_args()
    settings = {
        "env": "CartPole-v1",
        "train_dir": given.logdir / "factory",
        "device": given.device,
        "serial_mode": given.serial,
        "async_rl": not given.serial,
        "batched_sampling": True,
        "num_workers": given.workers,
        "num_envs_per_worker": 64 * given.scale // given.workers,
        "worker_num_splits": 1 if given.serial else 2,
        "rollout": 32,
        "batch_size": 2048 * given.scale,
        "use_rnn": False,
        "recurrence": 1,
        "actor_critic_share_weights": False,
        "nonlinearity": "tanh",
        "decorrelate_envs_on_one_worker": False,
    }
    arguments = [f"--{name}={value}" for name, value in settings.items()] + ["--encoder_mlp_layers", "64", "64"]
    register_env("CartPole-v1", make_env)
    _, runner = make_runner(parse_full_cfg(parse_sf_args(arguments)[0], arguments))
    runner.register_observer(Report(given.logdir))
    runner.init()
    runner.run()


if __name__ == "__main__":
    main()
