"""Compares the scores of several settings across seeds, with the statistics of Agarwal et al., 2021."""

import collections
import logging
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from seed_rl_lite.analysis.runs import run_folders, setting_of
from seed_rl_lite.errors import require

_log = logging.getLogger(__name__)
_ENOUGH_SEEDS = 5  # With fewer, a bootstrap interval is far too narrow.
_RESAMPLES = 10_000
_LOWER_IS_BETTER = ("losses/",)


class _Run(NamedTuple):
    seed: int | None
    path: str
    last: Mapping[str, Any]  # The run's last row of metrics.


def interquartile_mean(scores: Any, axis: int = -1) -> Any:
    """Returns the mean of the middle half of `scores` along `axis`."""
    from scipy import stats

    return stats.trim_mean(scores, 0.25, axis=axis)


def interval(*samples: Sequence[float]) -> tuple[float, float]:
    """Returns a 95% percentile bootstrap confidence interval.

    For one sample it is the interval of the interquartile mean. For two, it is the interval of the first sample's
    interquartile mean minus the second's.
    """
    from scipy import stats

    def statistic(first: np.ndarray, *second: np.ndarray, axis: int) -> Any:
        return interquartile_mean(first, axis) - sum(interquartile_mean(x, axis) for x in second)

    options = {"n_resamples": _RESAMPLES, "method": "percentile", "vectorized": True, "rng": np.random.default_rng(0)}
    low, high = stats.bootstrap([np.sort(x) for x in samples], statistic, **options).confidence_interval
    return float(low), float(high)


def compare(logdirs: Sequence[str], metric: str = "") -> dict[str, Any]:
    """Groups runs that differ only in their seed, and ranks the groups by their final scores.

    Args:
        logdirs: Run folders, or folders that contain runs.
        metric: The metric to compare. The default is the first of `eval/return`, `episode_return` and `losses/held_out`
            that every run has.

    Returns:
        A dict with the `metric`, the names of the `differing_flags`, a summary of each of the `settings` from best to
        worst, and the `verdicts` as sentences.
    """
    groups = collections.defaultdict[tuple[tuple[str, str], ...], list[_Run]](list)
    for folder in run_folders(logdirs):
        seed, rows = folder.read_flags().get("seed"), folder.read_metrics() or [{}]
        groups[tuple(setting_of(folder).items())].append(_Run(seed and int(seed), str(folder.path), rows[-1]))  # type: ignore[arg-type]
    everyone = [run for runs in groups.values() for run in runs]
    metric = metric or _shared_metric(everyone)
    unscored = [run for run in everyone if run.last.get(metric) is None]
    require(len(unscored) < len(everyone), f"no run has a final {metric!r}: train for longer, or change --metric")
    for run in unscored:
        _log.warning("%s has no final %s, and is left out", run.path, metric)
    scored = [(dict(key), own) for key, runs in groups.items() if (own := [x for x in runs if x not in unscored])]
    names = _differing([flags for flags, _ in scored])
    settings = [_summary({x: flags[x] for x in names if x in flags}, runs, metric) for flags, runs in scored]
    settings.sort(key=lambda setting: setting["iqm"], reverse=not metric.startswith(_LOWER_IS_BETTER))
    return {"metric": metric, "differing_flags": names, "settings": settings, "verdicts": _verdicts(settings)}


def table(comparison: Mapping[str, Any]) -> str:
    """Formats the result of `compare` as a table, followed by its verdicts."""
    rows = [["#", "seeds", f"IQM of {comparison['metric']}", "95% interval", "steps", "minutes", "flags that differ"]]
    for number, setting in enumerate(comparison["settings"], 1):
        bounds = " to ".join(map(_shown, setting["interval"])) if setting["interval"] else "-"
        flags = " ".join(f"--{name}={text}" for name, text in setting["flags"].items()) or "none"
        cells = [_shown(setting["iqm"]), bounds, f"{setting['steps']:,.0f}", f"{setting['minutes']:,.1f}"]
        rows.append([str(number), str(len(setting["seeds"])), *cells, flags])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join([*map(str.rjust, row[:-1], widths), row[-1]]) for row in rows]
    return "\n".join([*lines, "", *comparison["verdicts"]]).rstrip()


def _shared_metric(runs: Sequence[_Run]) -> str:
    """Returns the first metric that every run has, preferring evaluation returns to training returns."""
    for metric in ("eval/return", "episode_return", "losses/held_out"):
        scored = [run.last.get(metric) is not None for run in runs if run.last.get("steps")]
        if all(scored) and scored:
            return metric
    return "episode_return"


def _differing(settings: Sequence[Mapping[str, str]]) -> list[str]:
    """Returns the names of the flags that differ between the settings.

    A flag that one agent or an older release lacks counts only if nothing else tells two settings apart.
    """
    names = sorted({name for flags in settings for name in flags}, key=lambda name: (name != "agent", name))
    differing = [name for name in names if len({flags[name] for flags in settings if name in flags}) > 1]
    if len({tuple(flags.get(name) for name in differing) for flags in settings}) == len(settings):
        return differing
    return [name for name in names if len({flags.get(name) for flags in settings}) > 1]


def _summary(flags: Mapping[str, str], runs: list[_Run], metric: str) -> dict[str, Any]:
    runs = sorted(runs, key=lambda run: run.seed or 0)
    scores, steps = ([run.last.get(name, 0) for run in runs] for name in (metric, "steps"))
    if len({run.seed for run in runs}) < len(runs):
        _log.warning("runs with the settings of %s repeat a seed, so they are not independent samples", runs[0].path)
    return {
        "flags": flags,
        "seeds": [run.seed for run in runs],
        "scores": scores,
        "iqm": float(interquartile_mean(scores)),
        "interval": interval(scores) if len(scores) > 1 else None,
        "enough_seeds": len({run.seed for run in runs}) >= _ENOUGH_SEEDS,
        "steps": float(np.mean(steps)),
        "least_steps": min(steps),
        "minutes": float(np.mean([run.last.get("seconds", 0) for run in runs])) / 60,
        "runs": [run.path for run in runs],
    }


def _verdicts(settings: Sequence[Mapping[str, Any]]) -> list[str]:
    numbered, verdicts = dict(enumerate(settings, 1)), []
    if few := [f"#{number}" for number, setting in numbered.items() if not setting["enough_seeds"]]:
        verdicts.append(f"There are too few seeds to tell for {', '.join(few)}: run at least {_ENOUGH_SEEDS} of each.")
    if uneven := [f"#{number}" for number, x in numbered.items() if x["least_steps"] < 0.9 * x["steps"]]:
        verdicts.append(f"The runs of {', '.join(uneven)} differ in length: some may be unfinished.")
    if len({setting["flags"].get("env_name") for setting in settings}) > 1:
        return [*verdicts, "The environments differ, so these scores are not on one scale."]
    for number, other in list(numbered.items())[1:]:
        if settings[0]["enough_seeds"] and other["enough_seeds"]:
            low, high = interval(settings[0]["scores"], other["scores"])
            relation = "cannot be told from" if low <= 0 <= high else "is better than"
            verdicts.append(f"#1 {relation} #{number}: the difference is {_shown(low)} to {_shown(high)}.")
    return verdicts


def _shown(value: float) -> str:
    return f"{value:,.1f}" if abs(value) >= 100 else f"{value:.3g}"
