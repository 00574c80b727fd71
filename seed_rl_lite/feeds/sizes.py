"""The sizes of a feed's batches and buffers. They are needed to plan a run, before TensorFlow is imported."""

import math

from seed_rl_lite.config.runtime import RuntimeConfig, asks_for_memory


class FeedSizes:
    """The sizes for a feed of fresh unrolls. Other feeds derive from it.

    Attributes:
        unrolls_per_batch: The number of new unrolls in a round.
        rows_per_update: The number of observations that go through the network at once.
        uses_per_step: The mean number of batches in which a collected step appears.
    """

    def __init__(self, config: RuntimeConfig, has_memory: bool) -> None:
        self.config, self.has_memory = config, has_memory
        self.unrolls_per_batch, self.uses_per_step = config.batch_size, 1.0
        self.rows_per_update = config.batch_size * (config.unroll_length + 1)

    @property
    def rows_per_env(self) -> float:
        """The number of an environment's steps that the feed can hold before it overwrites the oldest."""
        return math.inf

    def buffer_bytes(self, row: float) -> dict[str, float]:
        """Returns the bytes that the feed needs, keyed by the flag that sets them, if one step takes `row` bytes."""
        return {}


def sizes_of(config: RuntimeConfig) -> FeedSizes:
    """Returns the sizes of the agent's feed. No policy exists yet, so the flags say whether it has a memory."""
    return (config.feed_sizes or FeedSizes)(config, asks_for_memory(config))


def rounds_ahead(config: RuntimeConfig) -> int:
    """Returns how many batches may be collected beyond the next one to be trained on."""
    lag = config.max_policy_lag
    return math.ceil(config.num_envs / sizes_of(config).unrolls_per_batch) if lag is None else lag
