"""Sorts a table's rows by episode in a scratch file, and reads them back one episode at a time."""

from collections.abc import Iterator
from typing import IO, NamedTuple

import numpy as np

from seed_rl_lite.envs.table_columns import tidy
from seed_rl_lite.errors import UserError, require
from seed_rl_lite.tables.reading import Table
from seed_rl_lite.tables.schema import Schema
from seed_rl_lite.tables.survey import Cell


class LoggedEpisode(NamedTuple):
    """Holds the rows of one episode.

    Attributes:
        steps: [T, C], the encoded cells of the rows that have an action.
        final: [C], those of a further row that has only the final observation, or None.
        terminated: Whether the episode ends by termination.
    """

    steps: np.ndarray
    final: np.ndarray | None
    terminated: bool


class Episodes:
    """A table's episodes, which may be iterated many times. Each keeps its rows in the order of the table.

    Args:
        table: The table.
        schema: What its columns hold.
        file: An empty scratch file.
    """

    def __init__(self, table: Table, schema: Schema, file: IO[bytes]) -> None:
        self._schema, self._file, size = schema, file, schema.dtype.itemsize
        counts = np.array(list(schema.episodes.values()))
        free = dict(zip(schema.episodes, (np.cumsum(counts) - counts).tolist(), strict=True))
        for chunk in table.chunks(schema.names):
            rows, keys = schema.encoded(chunk), chunk.cells[schema.roles.episode].dictionary_encode()
            names, codes = np.unique(list(map(tidy, keys.dictionary.to_pylist())), return_inverse=True)
            codes = codes[np.asarray(keys.indices)]
            groups = np.split(rows[np.argsort(codes, kind="stable")], np.cumsum(np.bincount(codes))[:-1])
            for name, group in zip(names.tolist(), groups, strict=True):
                require(name in free, "the table changed while it was read: import it once it is complete")
                file.seek(free[name] * size)
                file.write(group.tobytes())
                free[name] += len(group)
        complete = list(free.values()) == np.cumsum(counts).tolist()
        require(complete, "the table changed while it was read: import it once it is complete")

    def __iter__(self) -> Iterator[LoggedEpisode]:
        dtype = self._schema.dtype
        self._file.seek(0)
        for count in self._schema.episodes.values():
            yield from self._split(np.frombuffer(self._file.read(count * dtype.itemsize), dtype))

    def _split(self, rows: np.ndarray) -> Iterator[LoggedEpisode]:
        """Yields the episodes in the rows that share one name. A termination or a truncation begins the next."""
        roles, places, cells = self._schema.roles, self._schema.places, rows["cells"]
        names = [*roles.action, roles.reward]
        decided = cells[:, [places[name] for name in names]]
        empty = np.isnan(decided)
        ended = cells[:, [places[name] for name in roles.ends]].sum(1) > 0
        # A row without an action holds a final observation. It is the last, or it has or follows an ending.
        is_final = np.asarray(empty[:, :-1].all(1)) & (empty[:, -1] | (decided[:, -1] == 0))
        is_final &= ended | np.append(False, ended[:-1]) | (np.arange(len(rows)) == len(rows) - 1)
        is_final &= np.append(False, ~is_final[:-1])
        for row, column in np.argwhere(empty & ~is_final[:, None])[:1]:
            raise UserError(
                f"{Cell(rows['row'][row], names[column], '')}: fill it in. Only an episode's last row may go without "
                "its action and its reward, and then lacks both"
            )
        is_last = is_final | (ended & ~np.append(is_final[1:], False))
        for part in np.split(np.arange(len(rows)), np.flatnonzero(is_last[:-1]) + 1):
            terminated = bool(roles.terminated and cells[part, places[roles.terminated]].any())
            yield LoggedEpisode(
                cells[part[~is_final[part]]], cells[part[-1]] if is_final[part[-1]] else None, terminated
            )
