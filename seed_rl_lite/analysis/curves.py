"""Reads a run's learning curve in bounded memory, and aligns the curves of several seeds."""

from collections.abc import Sequence

import numpy as np

from seed_rl_lite.storage.folder import RunFolder

_POINTS = 400
_SLACK = 0.02  # Runs of one budget begin and end a little apart, so each is extended by this share of the frames.


def read_curve(folder: RunFolder, metric: str) -> np.ndarray:
    """Returns frames and values, shape [2, N]. A long run is thinned evenly, and keeps its first and last point."""
    points, stride, count, last = list[tuple[float, float]](), 1, 0, None
    for row in folder.metric_rows():
        if row.get(metric) is not None:
            last = row["frames"], row[metric]
            points += [last] * (count % stride == 0)
            count += 1
            if len(points) > 4 * _POINTS:
                points, stride = points[::2], 2 * stride
    return np.array(sorted(dict([*points, last] if last else []).items()), float).reshape(-1, 2).T


def aligned(curves: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Resamples curves over the range of frames that any of them covers.

    Args:
        curves: For each run, its frames and its values, shape [2, N]. N may differ between runs.

    Returns:
        The frames, shape [F], and each run's values at them, shape [len(curves), F]. A value is NaN where its run has
        no data, and at each frame some run has data.
    """
    frames = np.linspace(min(curve[0, 0] for curve in curves), max(curve[0, -1] for curve in curves), _POINTS)
    slack = _SLACK * frames[-1]
    covered = np.array([(x[0] - slack <= frames) & (frames <= x[-1] + slack) for x, _ in curves])
    values = np.where(covered, [np.interp(frames, *curve) for curve in curves], np.nan)
    return frames[covered.any(0)], values[:, covered.any(0)]
