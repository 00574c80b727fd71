"""Settings of the learner that every agent has, and those of replay."""

import re
from typing import Annotated, Literal

from seed_rl_lite.actors.config import ActorConfig
from seed_rl_lite.envs.config import EnvConfig
from seed_rl_lite.networks.config import NetworkConfig
from seed_rl_lite.settings import About, Settings, require, settings

Schedule = Literal["constant", "linear", "cosine"]


@settings
class OptimizerConfig(Settings):
    title = "Optimisation"

    optimizer: Annotated[Literal["adam", "rmsprop"], About("The optimizer.", fixed=True)] = "adam"
    learning_rate: Annotated[float, About("The learning rate at the start.", least=0)] = 3e-4
    learning_rate_schedule: Annotated[Schedule, About("How the rate falls, to 0 at the last frame.")] = "linear"
    clip_norm: Annotated[float | None, About("Limit on the gradient's global norm; 0 or unset: none.", least=0)] = 0.5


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
        if self.device == "auto":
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
class LearnerConfig(ComputeConfig, OptimizerConfig, NetworkConfig, ActorConfig, EnvConfig):
    title = "Learning"

    total_environment_frames: Annotated[int, About("Train until steps x action repeats reach this.", least=1)] = 500_000
    target_return: Annotated[float | None, About("Stop once the last 100 episodes average this.")] = None
    batch_size: Annotated[int, About("Unrolls in an update.", least=1)] = 32
    discounting: Annotated[float, About("The discount factor, gamma.", least=0, most=1)] = 0.99
    max_abs_reward: Annotated[float, About("Clip rewards to this size for learning; 0: no clipping.", least=0)] = 0.0
    max_policy_lag: Annotated[
        int | None,
        About("Updates by which data may be stale; 0 is on-policy. Unset: acting runs one round ahead.", least=0),
    ] = None
    seed: Annotated[int, About("Seeds weights, environments and sampling.", least=0, most=2**63 - 1, fixed=True)] = 1

    @property
    def unrolls_per_batch(self) -> int:
        """How many fresh unrolls go to the trainer at a time."""
        return self.batch_size

    def check(self) -> None:
        super().check()
        require(
            len(self.devices) <= self.batch_size,
            "--batch_size must be at least the number of --device entries",
        )
        require(len(self.devices) < 2 or self.xla != "on", "--xla=on needs a single --device")


@settings
class ReplayConfig(LearnerConfig):
    title = "Replay"

    batch_size: Annotated[int, About("Transitions in an update, or sequences for a recurrent agent.", least=1)] = 64
    n_steps: Annotated[int, About("Rewards summed before bootstrapping.", least=1)] = 3
    replay_buffer_size: Annotated[int, About("Steps that the buffer holds.", least=1)] = 200_000
    replay_buffer_min_size: Annotated[int, About("Steps in the buffer before learning starts.", least=1)] = 1_000
    updates_per_step: Annotated[float, About("Gradient steps for each environment step.", above=0)] = 0.25
    priority_exponent: Annotated[float, About("Alpha of prioritised replay; 0 samples uniformly.", least=0, most=1)] = (
        0.0
    )
    importance_sampling_exponent: Annotated[float, About("Beta of prioritised replay.", least=0, most=1)] = 0.6

    @property
    def unrolls_per_batch(self) -> int:
        return self.num_envs

    @property
    def item_length(self) -> int:
        """Steps in one sampled item."""
        return self.n_steps

    @property
    def item_stride(self) -> int:
        """Steps between the starts of items. A recurrent state is stored only where an unroll starts."""
        return self.unroll_length if self.has_memory else 1

    @property
    def rows_per_env(self) -> int:
        """The buffer's rows for each environment: whole unrolls, with room for an item beside a new one."""
        rows = max(-(-self.replay_buffer_size // self.num_envs), self.item_length + self.unroll_length + 1)
        return -(-rows // self.unroll_length) * self.unroll_length

    def check(self) -> None:
        super().check()
        require(
            self.replay_buffer_min_size <= self.replay_buffer_size,
            "--replay_buffer_min_size must not exceed --replay_buffer_size",
        )
