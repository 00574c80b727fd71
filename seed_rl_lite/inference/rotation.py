"""Spreads the steps of a few simulators over all of a run's slots."""

import collections

_UNROLLS_IN_A_SLOT = 32  # Each move costs at most one unroll of padding.


class Rotation:
    """Decides when a busy group trades its slot for that of an idle one.

    A replay buffer gives each slot an equal share of its room, so a simulator that kept its slot could fill only that.
    `room` is that share, in unrolls. A group moves on before it overwrites its own steps.
    """

    def __init__(self, num_groups: int, room: float) -> None:
        self._stay = int(max(1, min(_UNROLLS_IN_A_SLOT, room - 1)))
        self._idle = dict.fromkeys(range(num_groups))  # The one whose slot has been unused for longest comes first.
        self._unrolls = collections.Counter[int]()

    def joined(self, group: int) -> None:
        self._idle.pop(group, None)

    def left(self, group: int) -> None:
        self._idle[group] = None

    def partner_of(self, group: int) -> int | None:
        """Counts a finished unroll of `group`, and returns the idle group that it should now trade with, if any."""
        self._unrolls[group] += 1
        if self._unrolls[group] % self._stay or not self._idle:
            return None
        partner = next(iter(self._idle))
        self._idle[partner] = self._idle.pop(partner)
        return partner
