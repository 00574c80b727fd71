"""Settings of the learner that every agent has."""

import re
from typing import Annotated, Literal

from seed_rl_lite.feeds.config import FeedConfig
from seed_rl_lite.settings import About, Settings, require, settings

Schedule = Literal["constant", "linear", "cosine"]


@settings
class OptimizerConfig(Settings):
    title = "Optimisation"

    optimizer: Annotated[Literal["adam", "adamw", "rmsprop"], About("The optimizer.", fixed=True)] = "adam"
    learning_rate: Annotated[float, About("The learning rate at the start.", least=0)] = 3e-4
    learning_rate_schedule: Annotated[Schedule, About("How the rate falls, to 0 at the last frame.")] = "linear"
    clip_norm: Annotated[float | None, About("Limit on the gradient's global norm; 0 or unset: none.", least=0)] = 0.5
    weight_decay: Annotated[
        float | None, About("Of adamw: the share of each kernel that goes, times the rate. Unset: 0.01.", least=0)
    ] = None

    @property
    def decay(self) -> float:
        return (0.01 if self.weight_decay is None else self.weight_decay) if self.optimizer == "adamw" else 0.0

    def check(self) -> None:
        super().check()
        require(self.optimizer == "adamw" or not self.weight_decay, "--weight_decay needs --optimizer=adamw")


@settings
class ComputeConfig(Settings):
    title = "Compute"

    device: Annotated[
        str, About("auto, cpu, gpu or gpu:1; a list such as gpu:0,gpu:1 splits each batch between them.")
    ] = "auto"
    onednn: Annotated[
        Literal["auto", "on", "off"], About("Use oneDNN's CPU kernels. auto does, unless TF_ENABLE_ONEDNN_OPTS=0.")
    ] = "auto"
    num_threads: Annotated[
        int | None,
        About("TensorFlow's threads for one operation. Unset: by network and cores.", least=1, most=4096),
    ] = None

    @property
    def devices(self) -> list[tuple[str, int]]:
        """Kinds and numbers, such as ("GPU", 0); none for `auto`."""
        if self.device.strip().lower() == "auto":
            return []
        found = [
            re.fullmatch(r"/?(?:device:)?(cpu|gpu)(?::(\d\d?))?", name.strip().lower())
            for name in self.device.split(",")
        ]
        devices = [(match[1].upper(), int(match[2] or 0)) for match in found if match]
        require(
            len(set(devices)) == len(found),
            f"--device must be auto, or different devices like cpu, gpu or gpu:0,gpu:1, not {self.device!r}",
        )
        return devices


@settings
class LearnerConfig(ComputeConfig, OptimizerConfig, FeedConfig):
    title = "Learning"

    total_environment_frames: Annotated[int, About("Train until steps x action repeats reach this.", least=1)] = 500_000
    target_return: Annotated[float | None, About("Stop once the last 100 episodes average this.")] = None
    discounting: Annotated[float, About("The discount factor, gamma.", least=0, most=1)] = 0.99
    max_abs_reward: Annotated[float, About("Clip rewards to this size for learning; 0: no clipping.", least=0)] = 0.0
    max_policy_lag: Annotated[
        int | None,
        About("Updates by which data may be stale; 0 is on-policy. Unset: acting runs one round ahead.", least=0),
    ] = None
    seed: Annotated[int, About("Seeds weights, environments and sampling.", least=0, most=2**63 - 1, fixed=True)] = 1

    def check(self) -> None:
        super().check()
        require(
            len(self.devices) <= self.batch_size,
            "--batch_size must be at least the number of --device entries",
        )
        require(len(self.devices) < 2 or self.xla != "on", "--xla=on needs a single --device")
