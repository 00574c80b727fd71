"""Keeps the measured scores in scores.json, and writes the tables of docs/scores.md from them."""

import json
import re
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from benchmarks.harness import ROOT, table_lines
from benchmarks.scoring import Row
from seed_rl_lite.analysis.statistics import interquartile_mean

RESULTS, PAGE = ROOT / "benchmarks/scores.json", ROOT / "docs/scores.md"
# By row name, the `seeds` with each one's score, steps, minutes and commit, and any score of `random` play.
Results = dict[str, dict[str, Any]]
Cells = dict[str, str]


def read_results() -> Results:
    return dict(json.loads(RESULTS.read_text()))


def write_results(results: Results) -> None:
    lines = (f"{json.dumps(name)}: {json.dumps(results[name], sort_keys=True)}" for name in sorted(results))
    RESULTS.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def page(suite: Sequence[Row], features: Mapping[str, Row], results: Results) -> str:
    """Returns the page, with each table that follows a comment such as `<!-- suite -->` made from the `results`."""
    measured = [row for row in suite if row.name in results]
    tables = {
        "suite": [_cells(row, results) | _comparison(row, results) | _origin(row, results) for row in measured],
        "means": list(_means(suite, results)),
        "features": [
            {"Feature": feature} | _cells(row, results) | _origin(row, results)
            for feature, row in features.items()
            if row.name in results
        ],
    }

    def table(found: re.Match[str]) -> str:
        rows = tables[found[1]]
        return "\n".join(
            [f"<!-- {found[1]} -->", "", *table_lines(list(rows[0]), [list(x.values()) for x in rows]), ""]
        )

    return re.sub(r"<!-- (\w+) -->\n\n(?:\|.*\n)+", table, PAGE.read_text())


def _scores(row: Row, results: Results) -> list[float]:
    return [seed["score"] for _, seed in sorted(results[row.name]["seeds"].items())]


def _scaled(row: Row, results: Results) -> float:
    """Returns the median on a scale from 0 for random play to 1 for the reference."""
    random = results[row.name]["random"]
    return float((statistics.median(_scores(row, results)) - random) / (row.reference - random))


def _cells(row: Row, results: Results) -> Cells:
    scores = _scores(row, results)
    digits = 2 if max(map(abs, scores)) < 10 else 1 if max(map(abs, scores)) < 50 else 0
    return {
        "Agent": f"`{row.agent}`",
        "Environment": row.task,
        "Flags": f"`{row.flags}`" if row.flags else "",
        "Steps": f"{row.frames or next(iter(results[row.name]['seeds'].values()))['steps']:,.0f}",
        "Median": f"**{statistics.median(scores):z,.{digits}f}**",
        "Seeds": "; ".join(f"{score:z,.{digits}f}" for score in scores),
    }


def _comparison(row: Row, results: Results) -> Cells:
    if row.reference is None:
        return dict.fromkeys(("Reference", "Random", "Scaled"), "")
    random = results[row.name]["random"]
    return {
        "Reference": f"{row.reference:,g}",
        "Random": f"{random:z,.{2 if abs(random) < 10 else 0}f}",
        "Scaled": f"{_scaled(row, results):.2f}",
    }


def _origin(row: Row, results: Results) -> Cells:
    seeds = results[row.name]["seeds"].values()
    return {
        "Minutes": f"{statistics.median(seed['minutes'] for seed in seeds):.1f}",
        "Commit": ", ".join(dict.fromkeys(seed["commit"] for seed in seeds)),
    }


def _means(suite: Sequence[Row], results: Results) -> Iterable[Cells]:
    """Yields the summary of each agent all of whose rows have been measured, if it has four or more."""
    for agent in dict.fromkeys(row.agent for row in suite):
        rows = [row for row in suite if row.agent == agent and row.reference is not None]
        if len(rows) >= 4 and all(row.name in results for row in rows):
            scaled = [_scaled(row, results) for row in rows]
            yield {
                "Agent": f"`{agent}`",
                "Tasks": str(len(rows)),
                # With four copies of each task, one at the edge of the middle half counts in part.
                "Interquartile mean": f"{interquartile_mean(np.repeat(scaled, 4)):.2f}",
                "Lowest": f"{min(scaled):.2f}",
            }
