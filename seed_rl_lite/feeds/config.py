"""What must be known of a feed before anything starts: the size of its batches and buffers."""

from collections.abc import Callable
from typing import Annotated, ClassVar, Literal

import gymnasium as gym

from seed_rl_lite.actors.config import ActorConfig
from seed_rl_lite.envs.config import EnvConfig
from seed_rl_lite.envs.datasets import Dataset
from seed_rl_lite.envs.goals import GoalRules
from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.networks.config import NetworkConfig
from seed_rl_lite.settings import About, require, settings


@settings
class FeedConfig(NetworkConfig, ActorConfig, EnvConfig):
    title = "Batches"
    needs_actors: ClassVar[bool] = True  # If not, no environment is stepped, and the feed has its own data.

    batch_size: Annotated[int, About("Unrolls in an update.", least=1)] = 32

    @property
    def unrolls_per_batch(self) -> int:
        """How many fresh unrolls go to the feed at a time."""
        return self.batch_size

    @property
    def rows_per_update(self) -> int:
        """How many observations go through the network at once."""
        return self.batch_size * (self.unroll_length + 1)

    @property
    def uses_of_a_step(self) -> float:
        """How many batches a step is in, on average."""
        return 1.0

    def buffer_bytes(self, row: float) -> dict[str, float]:
        """The feed's memory, by the flag that sets it, if a step takes `row` bytes."""
        return {}

    def check_environment(self, spaces: Spaces, make_env: Callable[[], gym.Env]) -> None:
        """Raises a `UserError` for an environment that these settings cannot work with."""


@settings
class DatasetConfig(FeedConfig):
    title = "Datasets"

    dataset: Annotated[tuple[str, ...], About("The ids of local Minari datasets to learn from.")] = ()

    def datasets(self) -> list[Dataset]:
        return [Dataset(name, self.observation_keys) for name in self.dataset]

    def check(self) -> None:
        super().check()
        require(len(set(self.dataset)) == len(self.dataset), "--dataset names one dataset twice")

    def check_environment(self, spaces: Spaces, make_env: Callable[[], gym.Env]) -> None:
        super().check_environment(spaces, make_env)
        for dataset in self.datasets():
            dataset.check_fits(spaces, "the environment")


@settings
class ReplayBufferConfig(DatasetConfig):
    title = "Replay"

    batch_size: Annotated[int, About("Transitions in an update, or sequences for a recurrent agent.", least=1)] = 64
    n_steps: Annotated[
        int, About("Rewards summed before bootstrapping. With hindsight, the default is 1.", least=1, most=10_000)
    ] = 3
    replay_buffer_size: Annotated[int, About("Steps that the buffer holds.", least=1)] = 200_000
    replay_buffer_min_size: Annotated[int, About("Steps in the buffer before learning starts.", least=1)] = 1_000
    updates_per_step: Annotated[float, About("Gradient steps for each environment step.", above=0, most=10_000)] = 0.25
    priority_exponent: Annotated[float, About("Alpha of prioritised replay; 0 samples uniformly.", least=0, most=1)] = (
        0.0
    )
    importance_sampling_exponent: Annotated[float, About("Beta of prioritised replay.", least=0, most=1)] = 0.6
    save_replay: Annotated[bool, About("Keep the buffer and its priorities with the newest checkpoint.")] = False
    hindsight_ratio: Annotated[
        float, About("The share of samples whose goal is replaced by one that was achieved.", least=0, most=1)
    ] = 0.0
    hindsight_strategy: Annotated[
        Literal["future", "final", "episode"], About("Where in the sample's episode that goal comes from.")
    ] = "future"

    @property
    def unrolls_per_batch(self) -> int:
        return self.num_envs

    @property
    def item_length(self) -> int:
        """Steps in one sampled item."""
        return self.n_steps

    @property
    def rows_per_update(self) -> int:
        return self.batch_size * (self.item_length + 1 if self.has_memory else 2)

    @property
    def uses_of_a_step(self) -> float:
        return self.updates_per_step * self.batch_size * (self.item_length if self.has_memory else 1)

    @property
    def item_stride(self) -> int:
        """Steps between the starts of items. A recurrent state is stored only where an unroll starts."""
        return self.unroll_length if self.has_memory else 1

    @property
    def rows_per_env(self) -> int:
        """The buffer's rows for each environment: whole unrolls, with room for an item beside a new one."""
        rows = max(-(-self.replay_buffer_size // self.num_envs), self.item_length + self.unroll_length + 1)
        return -(-rows // self.unroll_length) * self.unroll_length

    def buffer_bytes(self, row: float) -> dict[str, float]:
        return {
            "--replay_buffer_size": (row + 16 + 24 * bool(self.hindsight_ratio)) * self.rows_per_env * self.num_envs,
            "--batch_size or --n_steps": row * self.batch_size * (self.item_length + 1),
        }

    def check(self) -> None:
        super().check()
        require(
            self.replay_buffer_min_size <= self.replay_buffer_size,
            "--replay_buffer_min_size must not exceed --replay_buffer_size",
        )
        require(
            not (self.hindsight_ratio and self.has_memory),
            "--hindsight_ratio cannot relabel a stored recurrent state: use dqn, c51, sac, ddpg, naf or tdm",
        )

    def check_environment(self, spaces: Spaces, make_env: Callable[[], gym.Env]) -> None:
        super().check_environment(spaces, make_env)
        if self.hindsight_ratio:
            GoalRules(spaces, make_env).close()
