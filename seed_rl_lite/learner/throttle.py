"""Flow control between acting and learning."""

from seed_rl_lite.config.runtime import RuntimeConfig
from seed_rl_lite.feeds.sizes import rounds_ahead, sizes_of


class Throttle:
    """Limits the unrolls that have been started but not yet learned from to `rounds_ahead + 1` batches.

    This bounds memory use and policy lag. If `rounds_ahead` is 0, training is on-policy.
    """

    def __init__(self, config: RuntimeConfig, group_size: int) -> None:
        self._group_size, self._deterministic = group_size, config.deterministic
        self._batch = sizes_of(config).unrolls_per_batch
        self._room = (rounds_ahead(config) + 1) * self._batch
        self._overlap = min(1, rounds_ahead(config))
        self._under_way: set[int] = set()

    def may_act(self, group: int) -> bool:
        return group in self._under_way or self._room >= self._group_size

    def admit(self, group: int) -> bool:
        """Returns whether `group` may act now, and reserves room for its unrolls if it is starting new ones."""
        if group not in self._under_way:
            if self._room < self._group_size:
                return False
            self._under_way.add(group)
            self._room -= self._group_size
        return True

    def completed(self, group: int) -> None:
        """Records that `group` has finished its unrolls. Their room stays reserved until they are learned from."""
        self._under_way.discard(group)

    def abandoned(self, group: int) -> None:
        """Frees the room of the unfinished unrolls of a group that was lost."""
        if group in self._under_way:
            self._under_way.remove(group)
            self._room += self._group_size

    def learned(self) -> None:
        """Frees the room of one batch, once acting has adopted the weights of its update."""
        self._room += self._batch

    def updates_to_await(self, pending: int, stalled: bool) -> int:
        """Returns how many of the `pending` updates must finish before acting continues.

        `stalled` means that no group is stepping or may act. A deterministic run adopts exactly this many updates, so
        that nothing depends on timing. Each update then overlaps with the collection of one batch, or of none if
        training is on-policy.
        """
        overdue = pending - self._overlap if self._deterministic else 0
        return max(overdue, min(pending, 1) if stalled else 0)
