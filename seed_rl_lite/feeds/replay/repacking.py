"""Turns a saved replay buffer into rounds of unrolls again, for a resumed run whose buffer has another layout."""

import ast
import operator
from collections.abc import Iterator, Mapping

import numpy as np

from seed_rl_lite.errors import require
from seed_rl_lite.feeds.replay.config import ReplayBufferConfig
from seed_rl_lite.feeds.replay.frames import SavedRows
from seed_rl_lite.feeds.unroll import Rollout


def repacked(
    contents: Mapping[str, np.ndarray], example: Rollout, config: ReplayBufferConfig, rows_per_env: int
) -> Iterator[Rollout]:
    """Yields the saved steps, with the old streams laid end to end and shared out among the new environments.

    Args:
        contents: What `Buffer.contents` returned.
        example: A `Rollout` with the run's arrays.
        config: The settings of the new buffer.
        rows_per_env: Its size. If the steps do not all fit, each old stream loses its oldest.
    """
    shapes, saved_columns, *_ = ast.literal_eval(contents["layout"].item())
    lacking = ", ".join(name for name in example.columns if name not in saved_columns)
    require(not lacking, f"its steps lack the columns {lacking}")
    leaves, after = len(example.observation), len(example.observation) + len(saved_columns)
    places = [
        *range(leaves),
        *(leaves + saved_columns.index(name) for name in example.columns),
        *range(after, after + 4),
    ]
    row_shapes = {f"rows_{place}": shapes[f"rows_{place}"][0][2:] for place in places}
    wanted_shapes = [x.shape[2:] for x in example.by_row()]
    require(list(row_shapes.values())[leaves:] == wanted_shapes[leaves:], "its columns have other shapes")
    # The run's spaces are the same, so its observations can differ only in the room for their sets.
    require(all(map(operator.le, row_shapes.values(), wanted_shapes)), "it has a larger --max_set_size")
    arrays, states = [SavedRows(contents, name, shape) for name, shape in row_shapes.items()], contents["states"]

    length, size, cursors = config.unroll_length, shapes["rows_0"][0][1], contents["cursors"]
    stride, most_rounds = size // shapes["states"][0][1], max(1, rows_per_env // length - 1)
    room = max(1, most_rounds * config.num_envs // len(cursors)) * length
    streams = []
    for env, cursor in enumerate(cursors.tolist()):
        first = min(cursor, -(-max(0, cursor + 1 - min(size, room)) // stride) * stride)
        steps = first + np.arange(-(-(cursor + 1 - first) // length) * length)
        streams.append([np.full(len(steps), env), np.minimum(steps, cursor) % size, steps - cursor])
    envs, rows, past_end = np.concatenate(streams, 1)

    rounds = min(most_rounds, -(-len(envs) // (length * config.num_envs)))
    for number in range(rounds):
        wanted = (np.arange(config.num_envs) * rounds + number) * length + np.arange(length + 1)[:, None]
        at = np.minimum(wanted, len(envs) - 1)
        rollout = example.with_rows(
            list(map(_padded, (array.at(envs[at], rows[at]) for array in arrays), wanted_shapes))
        )
        rollout.done |= past_end[at] >= 0  # A stream's last row is a truncation, and padding follows it.
        rollout.state[0] = states[envs[at[0]], np.minimum(rows[at[0]] // stride, states.shape[1] - 1)]
        yield rollout


def _padded(rows: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Pads `rows` [T, B, ...] with zeros to [T, B, *shape]."""
    return np.pad(rows, [(0, 0), (0, 0), *((0, new - old) for new, old in zip(shape, rows.shape[2:], strict=True))])
