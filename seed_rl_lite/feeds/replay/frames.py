"""Stores large observations a frame at a time, so that a frame which several stacks share is stored once."""

import math
import zlib
from collections.abc import Mapping

import numpy as np

from seed_rl_lite.errors import require
from seed_rl_lite.feeds.stacks import Stacking, likely_bytes, possible_stackings, stacking_of
from seed_rl_lite.free_memory import available_bytes

_SPARE = 1.125  # Room for the extra frames with which episodes begin. Memory is taken only once it is written to.


class FrameTable:
    """Holds `size` observations, and is read and written by row as an array is.

    Each row lists the slots of its frames. A frame is found by its contents, so nothing depends on which rows follow
    each other, and every observation is rebuilt exactly. An observation that is no stack is a single frame.

    Attributes:
        slots: [size, most frames], the slots of each row's frames. Slot 0 always holds a frame of zeros.
        stacking: How an observation divides into frames. It is None until `recognise` has seen some.
    """

    def __init__(self, size: int, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.shape, self.dtype = (size, *shape), dtype
        self.slots = np.zeros((size, max(x.depth for x in possible_stackings(shape))), np.int32)
        self.stacking: Stacking | None = None
        self._frames = np.zeros((1, 0), dtype)
        self._uses: list[int] = []  # The number of times that rows list each slot.
        self._free: list[int] = []
        self._by_checksum: dict[int, int] = {}

    def recognise(self, observations: np.ndarray, done: np.ndarray) -> None:
        """Finds the `stacking` from the first consecutive `observations` [T, B, ...], with `done` [T, B]."""
        if self.stacking is None:
            stacking, whole = stacking_of(observations, done), observations[0, 0].nbytes
            if whole / stacking.depth > likely_bytes(self.shape[1:], self.dtype):  # The run was planned with less.
                _require_room(self.shape[0] * whole / stacking.depth)
            self._allocate(stacking, 1)
            self._index_frames(1)

    def __setitem__(self, rows: np.ndarray, observations: np.ndarray) -> None:
        assert self.stacking is not None
        stacks = self.stacking.split(np.asarray(observations, self.dtype).reshape(-1, *self.shape[1:]))
        for row, stack in zip(rows.ravel().tolist(), stacks, strict=True):
            slots = self.slots[row, : len(stack)]
            earlier, slots[:] = slots.tolist(), [self._store(frame) for frame in stack]
            for slot in earlier:
                self._release(slot)

    def take(self, rows: np.ndarray, axis: int = 0) -> np.ndarray:
        """Returns the observations at `rows`, which may have any shape."""
        assert self.stacking is not None and axis == 0
        return self.stacking.joined(self._frames.take(self.slots[rows, : self.stacking.depth], axis=0), self.shape[1:])

    def contents(self, name: str) -> dict[str, np.ndarray]:
        """Returns what has to be saved besides `slots`, under names that begin with `name`."""
        if self.stacking is None:
            return {}
        return {f"{name}_frames": self._frames[: len(self._uses)], f"{name}_stacking": np.array(self.stacking)}

    def refill(self, contents: Mapping[str, np.ndarray], name: str) -> None:
        """Restores the `contents`, after `slots` has been restored."""
        frames = contents[f"{name}_frames"]
        self._allocate(Stacking(*contents[f"{name}_stacking"].tolist()), len(frames))
        self._frames[: len(frames)] = frames
        self._index_frames(len(frames))

    def _allocate(self, stacking: Stacking, least: int) -> None:
        self.stacking, values = stacking, math.prod(self.shape[1:]) // stacking.depth
        spare = _SPARE if stacking.depth > 1 else 1
        self._frames = np.zeros((max(least, int(spare * self.shape[0]) + stacking.depth + 1), values), self.dtype)

    def _index_frames(self, filled: int) -> None:
        """Works out from `slots` which of the first `filled` slots are in use."""
        self._uses = np.bincount(self.slots.ravel(), minlength=filled).tolist()
        self._free = [slot for slot in range(1, filled) if not self._uses[slot]]
        used = (slot for slot in range(filled) if self._uses[slot] or not slot)
        self._by_checksum = {zlib.crc32(self._frames[slot].data): slot for slot in used}

    def _store(self, frame: np.ndarray) -> int:
        """Returns the slot that holds `frame`, which it fills if there is none."""
        data = frame.tobytes()
        slot = self._by_checksum.get(checksum := zlib.crc32(data))
        if slot is None or self._frames[slot].tobytes() != data:  # Different frames can have one checksum.
            slot = self._by_checksum[checksum] = self._free.pop() if self._free else self._new_slot()
            self._frames[slot] = frame
        self._uses[slot] += 1
        return slot

    def _new_slot(self) -> int:
        if (slot := len(self._uses)) == len(self._frames):  # Very short episodes share few frames.
            _require_room(self._frames.nbytes)
            earlier, self._frames = self._frames, np.zeros((slot + slot // 2, self._frames.shape[1]), self.dtype)
            self._frames[:slot] = earlier
        self._uses.append(0)
        return slot

    def _release(self, slot: int) -> None:
        self._uses[slot] -= 1
        if slot and not self._uses[slot]:
            if self._by_checksum.get(checksum := zlib.crc32(self._frames[slot].data)) == slot:
                del self._by_checksum[checksum]
            self._free.append(slot)


def _require_room(needed: float) -> None:
    require(
        needed <= (available := available_bytes()),
        f"the replay buffer needs {needed / 1e9:,.1f} GB more memory, but {available / 1e9:,.1f} GB is available: "
        "lower --replay_buffer_size",
    )


class SavedRows:
    """Reads one array of a saved buffer by environment and row, whether or not it was stored a frame at a time."""

    def __init__(self, contents: Mapping[str, np.ndarray], name: str, shape: tuple[int, ...]) -> None:
        self._rows, self._shape = contents[name], shape
        self._stacking = Stacking(*contents[f"{name}_stacking"].tolist()) if f"{name}_stacking" in contents else None
        self._frames = contents[f"{name}_frames"] if self._stacking else self._rows

    def at(self, envs: np.ndarray, rows: np.ndarray) -> np.ndarray:
        if self._stacking is None:
            return self._rows[envs, rows]
        return self._stacking.joined(self._frames[self._rows[envs, rows, : self._stacking.depth]], self._shape)
