"""The feed for off-policy agents, which samples minibatches from a replay buffer."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence

import gymnasium as gym
import numpy as np

from seed_rl_lite.envs.calls import EnvCall
from seed_rl_lite.envs.goals import GoalRules
from seed_rl_lite.envs.source import no_env
from seed_rl_lite.errors import require
from seed_rl_lite.feeds.feed import Feed
from seed_rl_lite.feeds.replay.buffer import Buffer, Sample
from seed_rl_lite.feeds.replay.config import ReplayBufferConfig
from seed_rl_lite.feeds.replay.hindsight import Hindsight
from seed_rl_lite.feeds.replay.preload import dataset_rounds
from seed_rl_lite.feeds.unroll import Layout, Rollout, Unroll

# More updates in one compiled call would save little time, while priorities went stale and samples filled memory.
_MAX_UPDATES_PER_CALL = 32
_MAX_BYTES_PER_CALL = 32e6


class Replay(Feed[Sample]):
    """Stores each round in a replay buffer, and yields `--updates_per_step` minibatches for each new step.

    Each minibatch is a `Sample`. Acting waits when it gets too far ahead of learning, so the ratio of updates to steps
    holds however fast the actors are. `ReplayBufferConfig` has the settings, including those for prioritised replay
    (Schaul et al., 2016) and hindsight replay (Andrychowicz et al., 2017).

    Attributes:
        buffer: The replay buffer.
    """

    config: ReplayBufferConfig
    stacked = True

    def __init__(self, config: ReplayBufferConfig, layout: Layout, rng: np.random.Generator) -> None:
        super().__init__(config, layout, rng)
        require(
            not (config.hindsight_ratio and layout.policy.has_memory),
            "--hindsight_ratio cannot relabel a stored recurrent state: use a policy without a memory",
        )
        self._sizes = config.feed_sizes(config, layout.policy.has_memory)
        self.buffer = Buffer(self._sizes, layout.empty(1, 1), rng)
        per_round = config.updates_per_step * config.num_envs * config.unroll_length
        fitting = _MAX_BYTES_PER_CALL / (self.buffer.bytes_per_item * config.batch_size)
        self._per_call = max(1, int(min(per_round, fitting, _MAX_UPDATES_PER_CALL)))
        self._updates_due = 0.0
        self._hindsight: Hindsight | None = None
        self._make_env: Callable[[], gym.Env] = no_env
        self._is_loading, self._loaded = False, list[str]()  # The datasets that the buffer has been given.
        self.wants_feedback = bool(config.priority_exponent) or type(self).learned is not Replay.learned
        is_plain = type(self) is Replay and not (self.wants_feedback or config.hindsight_ratio or config.dataset)
        self.prefetches = is_plain and per_round <= fitting

    def open(self, make_env: Callable[[], gym.Env]) -> None:
        self._make_env = make_env
        if self.config.hindsight_ratio:
            self._hindsight = Hindsight(self.config, GoalRules(self.layout.policy.spaces, make_env), self.rng)

    def close(self) -> None:
        if self._hindsight:
            self._hindsight.rules.close()

    def envs_called(self, calls: Sequence[EnvCall]) -> None:
        if self._hindsight:
            self._hindsight.envs_called(calls)

    def typical(self, collected: Unroll) -> Unroll:
        return self._hindsight.typical(collected) if self._hindsight else collected

    def batches(self, collected: Rollout | None, real: np.ndarray | None) -> Iterator[Sample]:
        assert collected is not None and real is not None
        self.buffer.add(collected)
        if self._hindsight:
            self._hindsight.observe(collected)
        if self.buffer.is_ready:
            self._updates_due += self.config.updates_per_step * int(real.sum())
            while self._updates_due >= self._per_call:
                self._updates_due -= self._per_call
                self._items, samples = self.buffer.sample(self._per_call)
                if self._hindsight:
                    self._hindsight.relabel(samples.unroll, self._items, self.buffer)
                yield samples

    def preload(self) -> Iterator[Unroll]:
        if names := tuple(name for name in self.config.dataset if name not in self._loaded):
            sizes = type(self._sizes)(dataclasses.replace(self.config, dataset=names), self._sizes.has_memory)
            self._is_loading = True  # A buffer that is saved now would never get the rest of the data.
            for rollout in dataset_rounds(sizes, self.layout, self.rng, self._make_env):
                self.buffer.add(rollout)
                yield rollout.unroll(~rollout.done[:-1])
            self.buffer.break_off()
            self._is_loading, self._loaded = False, [*self._loaded, *names]

    def contents(self) -> dict[str, np.ndarray]:
        if not self.config.save_replay or self._is_loading:
            return {}
        return self.buffer.contents() | {"datasets": np.array(self._loaded, str)}

    def refill(self, contents: Mapping[str, np.ndarray]) -> None:
        buffer = Buffer(self._sizes, self.layout.empty(1, 1), self.rng)
        buffer.refill(contents)
        self.buffer, self._loaded = buffer, list(map(str, contents.get("datasets", self.config.dataset)))

    def why_idle(self) -> str:
        if self.buffer.is_ready:
            return "raise --updates_per_step or --total_environment_frames"
        return (
            f"learning waits for --replay_buffer_min_size={self.config.replay_buffer_min_size} steps and a full "
            f"sample, and the buffer got {self.buffer.steps_added:,}: lower that, or raise --total_environment_frames"
        )

    def with_unroll(self, batch: Sample, change: Callable[[Unroll], Unroll]) -> Sample:
        return batch._replace(unroll=change(batch.unroll))

    def learned(self, feedback: np.ndarray | None) -> None:
        if self.config.priority_exponent:
            require(
                np.shape(feedback) == self._items.shape,  # type: ignore[arg-type]
                "--priority_exponent needs the update's feedback to be each item's error, of shape [B]",
            )
            self.buffer.reprioritize(self._items, np.abs(feedback))  # type: ignore[arg-type]
