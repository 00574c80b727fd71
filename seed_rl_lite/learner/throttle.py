"""Flow control between acting and learning."""

from seed_rl_lite.config.runtime import RuntimeConfig
from seed_rl_lite.feeds.sizes import rounds_ahead, sizes_of


class Throttle:
    """Counts the unrolls that are begun and not yet learned from, and keeps them within `rounds_ahead + 1` batches.

    That bounds memory and lag, and with 0 it makes training on-policy.
    """

    def __init__(self, config: RuntimeConfig, group_size: int) -> None:
        self._group_size, self._batch, self._deterministic = (
            group_size,
            sizes_of(config).unrolls_per_batch,
            config.deterministic,
        )
        self._room = (rounds_ahead(config) + 1) * self._batch
        self._overlap = min(1, rounds_ahead(config))
        self._under_way: set[int] = set()

    def may_act(self, group: int) -> bool:
        return group in self._under_way or self._room >= self._group_size

    def admit(self, group: int) -> bool:
        """Whether `group` may act now. If that begins an unroll, it takes up room."""
        if group not in self._under_way:
            if self._room < self._group_size:
                return False
            self._under_way.add(group)
            self._room -= self._group_size
        return True

    def completed(self, group: int) -> None:
        """Its unrolls keep their room until they have been learned from."""
        self._under_way.discard(group)

    def abandoned(self, group: int) -> None:
        if group in self._under_way:
            self._under_way.remove(group)
            self._room += self._group_size

    def learned(self) -> None:
        """Acting has taken over the weights of one more update."""
        self._room += self._batch

    def updates_to_await(self, pending: int, stalled: bool) -> int:
        """How many of the `pending` updates must end before acting goes on. It is `stalled` if no group can move.

        A deterministic run takes over exactly these and no others, so that nothing depends on timing: each
        update overlaps the making of one batch, or of none if training is on-policy.
        """
        overdue = pending - self._overlap if self._deterministic else 0
        return max(overdue, min(pending, 1) if stalled else 0)
