"""What the runtime knows of a source of batches, and the simplest one."""

import abc
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Generic, TypeVar

import gymnasium as gym
import numpy as np

from seed_rl_lite.feeds.unroll import Layout, Rollout, Unroll

Batch = TypeVar("Batch")


class Feed(abc.ABC, Generic[Batch]):
    """Turns collected steps, or data of its own, into batches. It runs in the trainer's thread, in NumPy.

    A batch is a nest of arrays whose shapes never change. The agent's `update` gets it as tensors.
    """

    drops_stale_steps = False  # Whether steps beyond --max_policy_lag are marked as not real.
    stacked = False  # Whether `batches` yields several at once, along a first axis, for one compiled call.
    wants_feedback = True  # Whether to call `learned`, for which the trainer has to wait for the device.

    def __init__(self, config: Any, layout: Layout, rng: np.random.Generator) -> None:
        self.config, self.layout, self.rng = config, layout, rng

    @abc.abstractmethod
    def batches(self, collected: Rollout | None, real: np.ndarray | None) -> Iterator[Batch]:
        """Takes a round of steps and which of them count, or None without actors, and yields what is now due."""

    @abc.abstractmethod
    def with_unroll(self, batch: Batch, change: Callable[[Unroll], Unroll]) -> Batch:
        """`batch`, as tensors, with `change` applied to its steps. That is how rewards are clipped and added to."""

    def open(self, make_env: Callable[[], gym.Env]) -> None:
        """Comes before the first round. It may make an environment, to ask it questions."""

    def close(self) -> None:
        """Comes after the last."""

    def typical(self, collected: Unroll) -> Unroll:
        """What running statistics should see of a round. That differs if the feed's batches alter observations."""
        return collected

    def learned(self, feedback: Any) -> None:
        """Gets the update's `Report.feedback` on what was last yielded, as arrays."""

    def held_out(self) -> Iterator[tuple[Batch, int]]:
        """The same batches each time, which are never learned from, and how many real steps each has."""
        return iter(())

    def preload(self) -> Iterator[Unroll]:
        """Takes in data of its own before the first round, and yields it, shaped as a round, for the agent to see."""
        return iter(())

    def why_idle(self) -> str:
        """What to tell a user whose run ended without a batch."""
        return "raise --total_environment_frames"

    def state(self) -> dict[str, np.ndarray]:
        """What a checkpoint should keep."""
        return {}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        """Follows the constructor in a resumed run whose checkpoint has such state."""

    def contents(self) -> dict[str, np.ndarray]:
        """What is too large for `state`. It is kept beside the newest checkpoint only, and the run can do without."""
        return {}

    def refill(self, contents: Mapping[str, np.ndarray]) -> None:
        """Takes them back, reading each once. If they do not fit, it raises a `UserError` and is as it was."""


class Fresh(Feed[Unroll]):
    """Each batch of `batch_size` unrolls, once, as soon as it is collected."""

    drops_stale_steps = True

    def batches(self, collected: Rollout | None, real: np.ndarray | None) -> Iterator[Unroll]:
        assert collected is not None and real is not None
        yield collected.unroll(real)

    def with_unroll(self, batch: Unroll, change: Callable[[Unroll], Unroll]) -> Unroll:
        return change(batch)
