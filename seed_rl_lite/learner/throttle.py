"""Flow control between acting and learning."""

import time

from seed_rl_lite.config.runtime import RuntimeConfig
from seed_rl_lite.feeds.sizes import rounds_ahead, sizes_of

_PATIENCE = 2.0
_LONGEST_WAIT = 1.0  # In seconds.
_FIRST_PACE = 0.25  # The seconds that a group is assumed to need for an unroll, until it has finished one.


class Throttle:
    """Limits the unrolls that have been started but not yet learned from to `rounds_ahead + 1` batches.

    This bounds memory use and policy lag. If `rounds_ahead` is 0, training is on-policy.
    """

    def __init__(self, config: RuntimeConfig, group_size: int, spare_batches: int = 0) -> None:
        self._group_size, self._deterministic = group_size, config.deterministic
        self._batch = sizes_of(config).unrolls_per_batch
        self._room = (rounds_ahead(config) + 1 + spare_batches) * self._batch
        self._overlap = min(1, rounds_ahead(config))
        self._under_way: dict[int, None] = {}  # The groups that hold room, in the order in which they got it.

    def may_act(self, group: int) -> bool:
        return group in self._under_way or self._room >= self._group_size

    def admit(self, group: int) -> bool:
        """Returns whether `group` may act now, and reserves room for its unrolls if it is starting new ones."""
        if group not in self._under_way:
            if self._room < self._group_size:
                return False
            self._under_way[group] = None
            self._room -= self._group_size
        return True

    def completed(self, group: int, unrolls: int | None = None) -> None:
        """Records that `group` has finished `unrolls`, by default all. They take room until they are learned from."""
        Throttle.abandoned(self, group)
        self._room -= self._group_size if unrolls is None else unrolls

    def abandoned(self, group: int) -> None:
        """Frees the room of the unfinished unrolls of a group that was lost."""
        if group in self._under_way:
            del self._under_way[group]
            self._room += self._group_size

    def learned(self, unrolls: int | None = None) -> None:
        """Frees the room of `unrolls`, by default a batch, once acting has adopted the weights of their update."""
        self._room += self._batch if unrolls is None else unrolls

    def updates_to_await(self, pending: int, stalled: bool) -> int:
        """Returns how many of the `pending` updates must finish before acting continues.

        `stalled` means that no group is stepping or may act. A deterministic run adopts exactly this many updates, so
        that nothing depends on timing. Each update then overlaps with the collection of one batch, or of none if
        training is on-policy.
        """
        overdue = pending - self._overlap if self._deterministic else 0
        return max(overdue, min(pending, 1) if stalled else 0)


class ImpatientThrottle(Throttle):
    """Lets a group take the room of a much slower one, which may never finish its unroll.

    A group that finds no room takes the oldest reservation, once that is `_PATIENCE` times as old as the group's own
    last unroll took, or once the group has waited for `_LONGEST_WAIT`. The slower group goes on without a reservation,
    and its steps may then be stale.
    """

    def __init__(self, config: RuntimeConfig, group_size: int, spare_batches: int = 0) -> None:
        super().__init__(config, group_size, spare_batches)
        self._began: dict[int, float] = {}
        self._paces: dict[int, float] = {}
        self._waiting_since: dict[int, float] = {}

    def may_act(self, group: int) -> bool:
        return group in self._began or super().may_act(group)

    def admit(self, group: int) -> bool:
        if group in self._began:
            return True
        now = time.monotonic()
        is_overdue = now - self._waiting_since.setdefault(group, now) > _LONGEST_WAIT
        if self._room < self._group_size and self._under_way:
            slowest = next(iter(self._under_way))
            if is_overdue or now - self._began[slowest] > _PATIENCE * self._paces.get(group, _FIRST_PACE):
                super().abandoned(slowest)
        if admitted := super().admit(group):
            self._began[group] = now
            del self._waiting_since[group]
        return admitted

    def completed(self, group: int, unrolls: int | None = None) -> None:
        super().completed(group, unrolls)
        if group in self._began:
            self._paces[group] = time.monotonic() - self._began.pop(group)

    def abandoned(self, group: int) -> None:
        super().abandoned(group)
        for times in (self._began, self._paces, self._waiting_since):
            times.pop(group, None)
