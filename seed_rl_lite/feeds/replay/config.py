"""The settings of experience replay, and the sizes that follow from them."""

import contextlib
import functools
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal

import gymnasium as gym

from seed_rl_lite.config.fields import AUTO, About, settings
from seed_rl_lite.config.runtime import RuntimeConfig, asks_for_memory
from seed_rl_lite.envs.datasets import open_datasets
from seed_rl_lite.envs.goals import GoalRules
from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.errors import require
from seed_rl_lite.feeds.sizes import FeedSizes


class ReplaySizes(FeedSizes):
    """The sizes of a replay buffer, whose items are n-step transitions or sequences.

    Attributes:
        item_length: The number of steps in a sampled item.
        item_stride: The steps between the starts of items. A recurrent state is stored only where an unroll starts.
    """

    config: "ReplayBufferConfig"

    def __init__(self, config: "ReplayBufferConfig", has_memory: bool) -> None:
        super().__init__(config, has_memory)
        self.unrolls_per_batch, self.item_stride = config.num_envs, config.unroll_length if has_memory else 1
        learned_from = self.item_length if has_memory else 1
        self.rows_per_update = config.batch_size * (learned_from + 1)
        self.uses_per_step = config.updates_per_step * config.batch_size * learned_from

    @functools.cached_property
    def dataset_steps_per_env(self) -> int:
        """Each environment's share of the rows of `--dataset`, in whole unrolls."""
        config = self.config
        rows = sum(dataset.steps + len(dataset) for dataset in open_datasets(config.dataset, config))
        return -(-rows // (config.num_envs * config.unroll_length)) * config.unroll_length

    @property
    def rows_per_env(self) -> int:
        """The buffer's rows for each environment: whole unrolls, with room for a new one beside an item or the data."""
        config = self.config
        kept = max(self.item_length, self.dataset_steps_per_env + self.item_stride * bool(config.dataset))
        rows = max(-(-config.replay_buffer_size // config.num_envs), kept + config.unroll_length + 1)
        return -(-rows // config.unroll_length) * config.unroll_length

    @property
    def item_length(self) -> int:
        return self.config.n_steps

    def buffer_bytes(self, row: float) -> dict[str, float]:
        config, rows = self.config, self.rows_per_env * self.config.num_envs
        is_data = self.dataset_steps_per_env * config.num_envs > config.replay_buffer_size
        size = "the number of episodes in --dataset" if is_data else "--replay_buffer_size"
        return {
            size: (row + 16 + 24 * bool(config.hindsight_ratio)) * rows,
            "--batch_size or --n_steps": row * config.batch_size * (self.item_length + 1),
        }


@settings
class ReplayBufferConfig(RuntimeConfig):
    """Holds the settings of the `Replay` feed. Derive an agent's config from both this class and `RunConfig`.

    Each field is a flag, and is described by its help text. The priorities follow "Prioritized Experience Replay"
    (Schaul et al., 2016), and the relabelling follows "Hindsight Experience Replay" (Andrychowicz et al., 2017).
    """

    title = "Replay"
    feed_sizes: ClassVar[type[ReplaySizes]] = ReplaySizes
    learns_from_rewards: ClassVar[bool] = True  # If not, hindsight need not be able to recompute them.

    batch_size: Annotated[int, About("The transitions in an update, or sequences with a memory.", least=1)] = 64
    n_steps: Annotated[int, About("Sum this many rewards before bootstrapping.", least=1, most=10_000)] = AUTO
    replay_buffer_size: Annotated[
        int, About("The steps that the buffer holds, or more if --dataset has more.", least=1)
    ] = 200_000
    replay_buffer_min_size: Annotated[int, About("Collect this many steps before learning starts.", least=1)] = 1_000
    updates_per_step: Annotated[float, About("Gradient steps for each environment step.", above=0, most=10_000)] = 0.25
    priority_exponent: Annotated[float, About("Alpha of prioritised replay. 0 is uniform.", least=0, most=1)] = 0.0
    importance_sampling_exponent: Annotated[float, About("Beta of prioritised replay.", least=0, most=1)] = 0.6
    save_replay: Annotated[bool, About("Keep the buffer in the run folder, so that a resumed run has it.")] = True
    dataset: Annotated[tuple[str, ...], About("Fill an empty buffer from these local Minari datasets.")] = ()
    hindsight_ratio: Annotated[float, About("Relabel the goals of this fraction of samples.", least=0, most=1)] = 0.0
    hindsight_strategy: Annotated[
        Literal["future", "final", "episode"], About("Where in the sample's episode the new goal comes from.")
    ] = "future"

    def implied_defaults(self, spaces: Spaces) -> dict[str, Any]:
        # The later actions of a relabelled sample were chosen for another goal, so longer targets would be too low.
        # In a competitive game, one random move can lose, and longer targets would blame the moves before it.
        return {"n_steps": 1 if self.hindsight_ratio or self.competitive is True else 3}

    def check(self) -> None:
        super().check()
        fills = self.replay_buffer_min_size <= self.replay_buffer_size
        require(fills, "--replay_buffer_min_size must not exceed --replay_buffer_size")
        require(
            not (self.hindsight_ratio and self.serve),
            "--hindsight_ratio needs the compute_reward of an environment, and with --serve there is none: set it to 0",
        )
        require(
            not (self.hindsight_ratio and asks_for_memory(self)),
            "--hindsight_ratio cannot relabel a stored recurrent state: use dqn, c51, sac, ddpg, naf or tdm, without "
            "--core, --use_last_action or --use_time_step",
        )

    def check_environment(self, spaces: Spaces, make_env: Callable[[], gym.Env]) -> None:
        super().check_environment(spaces, make_env)
        for dataset in open_datasets(self.dataset, self):
            dataset.check_fits(spaces, "the environment")
            dataset.env.check_task(self, self.num_action_repeats)
        if self.hindsight_ratio:
            with contextlib.closing(GoalRules(spaces, make_env)) as rules:
                rules.check(self.num_action_repeats, self.learns_from_rewards)
