"""The interface of feeds, which supply training batches, and the feed for on-policy agents."""

import abc
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar

import gymnasium as gym
import numpy as np

from seed_rl_lite.envs.calls import EnvCall
from seed_rl_lite.feeds.unroll import Layout, Rollout, Unroll

Batch = TypeVar("Batch")


class Feed(abc.ABC, Generic[Batch]):
    """Turns collected steps, or data of its own, into training batches.

    A feed runs in the learner's training thread, and works in NumPy. A batch is a nested structure of arrays whose
    shapes never change. The agent's `update` receives it as tensors.

    Attributes:
        config: The run's settings.
        layout: The shapes and dtypes of the run's rows. `layout.empty(T, B)` allocates arrays for them.
        rng: The seeded generator to use for all random choices.
        drops_stale_steps: Whether steps whose policy lag exceeds `--max_policy_lag` are masked as padding.
        stacked: Whether `batches` yields several batches at once, stacked on a new first axis, for one compiled call.
        wants_feedback: Whether `learned` is called. The training thread then has to wait for the GPU after each call.
        prefetches: Whether the acting thread calls `batches`, and takes all of a round's batches while the previous
            update is still running. The feed then gets no feedback, and must have nothing to preload.
    """

    drops_stale_steps = False
    prefetches = False
    stacked = False
    wants_feedback = True

    def __init__(self, config: Any, layout: Layout, rng: np.random.Generator) -> None:
        self.config, self.layout, self.rng = config, layout, rng

    @abc.abstractmethod
    def batches(self, collected: Rollout | None, real: np.ndarray | None) -> Iterator[Batch]:
        """Takes one round of collected steps, and yields the batches that are now due.

        Args:
            collected: The new unrolls, as arrays [T + 1, B, ...], or None if the config sets `needs_actors = False`.
            real: [T, B], the mask that is false on padding, or None if `collected` is None.

        Yields:
            Any number of batches for the agent's `update`.
        """

    @abc.abstractmethod
    def with_unroll(self, batch: Batch, change: Callable[[Unroll], Unroll]) -> Batch:
        """Applies a function to a batch's `Unroll`. The learner clips rewards and adds bonuses in this way.

        Args:
            batch: One batch, as tensors.
            change: A function that returns a modified `Unroll`.

        Returns:
            The batch with its `Unroll` replaced by the modified one.
        """

    def open(self, make_env: Callable[[], gym.Env]) -> None:
        """Prepares the feed before the first round. It may call `make_env` to get an environment for its own use."""

    def close(self) -> None:
        """Releases whatever `open` created, after the last round."""

    def envs_called(self, calls: Sequence[EnvCall]) -> None:
        """Receives the new calls of `call_envs`, between two rounds. A resumed run first passes all the earlier ones.

        `call.apply(env)` repeats a call on an environment that `open` made.
        """

    def typical(self, collected: Unroll) -> Unroll:
        """Returns the steps that normalisers and add-ons should observe for a round, by default `collected` itself.

        Override it if the feed's batches alter the observations.
        """
        return collected

    def learned(self, feedback: Any) -> None:
        """Receives the `Report.feedback` for the batch that was yielded last, as NumPy arrays."""

    def held_out(self) -> Iterator[tuple[Batch, int]]:
        """Yields each validation batch with its number of unmasked steps.

        The batches are the same on every call, and the agent never trains on them.
        """
        return iter(())

    def estimates(self) -> dict[str, float]:
        """Returns further validation metrics of `layout.policy`, which are no means over batches. NaN means unknown."""
        return {}

    def preload(self) -> Iterator[Unroll]:
        """Loads the feed's own data before the first round, and yields it for the agent to `observe`.

        Each `Unroll` has the shape of a round.
        """
        return iter(())

    def why_idle(self) -> str:
        """Returns advice on which flag to change, for a run that ended without a batch."""
        return "raise --total_environment_frames"

    def state(self) -> dict[str, np.ndarray]:
        """Returns the arrays to save in every checkpoint, by name."""
        return {}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        """Restores the arrays from `state`. It is called after the constructor, if the checkpoint has any."""

    def contents(self) -> dict[str, np.ndarray]:
        """Returns the arrays that are too large for `state`, by name.

        They are saved less often than checkpoints, so the run must be able to resume with older ones, or with none.
        """
        return {}

    def refill(self, contents: Mapping[str, np.ndarray]) -> None:
        """Restores the arrays from `contents`. Each access reads from disk, so read each array only once.

        Raises:
            UserError: The arrays do not fit this feed. The run is then refused.
        """


class Fresh(Feed[Unroll]):
    """Supplies each batch of `batch_size` unrolls once, as an `Unroll`, as soon as it has been collected."""

    drops_stale_steps = True

    def batches(self, collected: Rollout | None, real: np.ndarray | None) -> Iterator[Unroll]:
        assert collected is not None and real is not None
        yield collected.unroll(real)

    def with_unroll(self, batch: Unroll, change: Callable[[Unroll], Unroll]) -> Unroll:
        return change(batch)
