"""Decides when a trial is stopped early.

Optuna's `MedianPruner` judges a trial by its best score so far, so it would never stop one that has collapsed.
"""

import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

_MARKS = 10  # A trial is scored after each tenth of its budget.
_FIRST_JUDGED_MARK, _LEAST_COMPLETE_TRIALS = 3, 4


def scores_at_marks(rows: Iterable[Mapping[str, Any]], metric: str, budget: float) -> dict[int, float]:
    """Returns the first score at or after each mark that the `rows` of a run with this `budget` of frames reach."""
    scores: dict[int, float] = {}
    for row in rows:
        if row.get(metric) is not None:
            reached = min(int(_MARKS * row["frames"] / budget), _MARKS - 1)
            scores |= dict.fromkeys(range(len(scores) + 1, reached + 1), row[metric])
    return scores


def is_losing(mark: int, score: float, complete: Sequence[Any], sign: float) -> bool:
    """Returns whether `score` is worse than the median of the `complete` trials at `mark`.

    A trial that ended before the mark, as by `--target_return`, counts with its final score. `sign` is -1 if lower
    scores are better.
    """
    if mark < _FIRST_JUDGED_MARK or len(complete) < _LEAST_COMPLETE_TRIALS:
        return False
    return sign * score < sign * statistics.median(x.intermediate_values.get(mark, x.value) for x in complete)
