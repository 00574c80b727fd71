"""Ranks settings by their final scores across seeds, and says which differences are significant."""

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from seed_rl_lite.analysis import statistics
from seed_rl_lite.analysis.runs import OBJECTS, Agents, Run, by_setting, differing, find_runs, require_metric
from seed_rl_lite.errors import require

_ENOUGH_SEEDS = 5
_DEFAULT_METRICS = ("best/return", "eval/return", "episode_return", "estimate/return", "losses/held_out")
_LOWER_IS_BETTER = re.compile(r"losses/.*|vae/reconstruction_error|(\w+/)?episode_cost|seconds|skipped_updates")
_HIGHER_IS_BETTER = re.compile(r"episode_return|(\w+/)?(return(/.*)?|success_rate|win_rate)|steps_per_second")
# Scores can be compared only where all of these are equal.
_CONDITIONS = {
    "environments": ("env_name", "env_kwargs", "env_wrappers", "atari_mode", "factory", "folder"),
    "datasets": ("dataset",),
    "limits": ("cost_limit", "cost_key"),
    "budgets": ("total_environment_frames", "target_return", "patience"),
}


@dataclasses.dataclass(frozen=True)
class _Setting:
    """The runs of one setting, and their scores in `metric`."""

    runs: list[Run]
    metric: str

    @property
    def counted(self) -> list[Run]:
        """The finished runs that have a score. If there are none, the unfinished ones stand in."""
        scored = [run for run in self.runs if run.last.get(self.metric) is not None]
        return [run for run in scored if run.finished] or scored

    @property
    def scores(self) -> list[float]:
        """One score for each seed. Runs that repeat a seed are not independent, so they count as their mean."""
        counted = self.counted
        seeds = dict.fromkeys(run.seed for run in counted)
        return [float(np.mean([run.last[self.metric] for run in counted if run.seed == seed])) for seed in seeds]

    @property
    def iqm(self) -> float:
        return float(statistics.interquartile_mean(self.scores))

    @property
    def over_limit(self) -> list[Run]:
        """The counted runs that break their `--cost_limit`."""
        return [run for run in self.counted if run.breaks_limit]

    @property
    def lacking(self) -> list[Run]:
        """The runs of the seeds that have no final score."""
        seeds = {run.seed for run in self.counted if run.finished}
        return [run for run in self.runs if run.seed not in seeds]

    @property
    def has_one_task(self) -> bool:
        """Whether callbacks left the environments that `metric` comes from in the same state in every run."""
        return self.metric.startswith("eval/") or all(run.calls == self.runs[0].calls for run in self.runs)

    def conditions(self) -> dict[tuple[str, str], object]:
        """Returns what two settings must share to be compared, keyed by its kind and its name."""
        run, names = self.runs[0], dict(_CONDITIONS)
        if self.metric.startswith("eval/"):
            names["evaluations"] = ("eval_env_kwargs", "eval_episodes")
        elif self.metric in ("estimate/return", "losses/held_out"):
            names["evaluations"] = ("held_out_fraction",)
        shared = {(kind, name): run.values.get(name, "") for kind, own in names.items() for name in own}
        return {**shared, ("environments", "call_envs"): {} if self.metric.startswith("eval/") else run.calls}


def compare(logdirs: Sequence[str], agents: Agents, metric: str = "") -> dict[str, Any]:
    """Groups runs into the seeds of settings, and ranks the settings by their final scores.

    Args:
        logdirs: Run folders, or folders that contain runs.
        agents: The config classes by name.
        metric: The metric to compare. A leading `-` says that lower is better, and a `+` that higher is. The default
            is the first of `best/return`, `eval/return`, `episode_return`, `estimate/return` and `losses/held_out` that
            all finished runs have. Settings that break their `--cost_limit` come last, whatever their score.

    Returns:
        A dict with the `metric`, whether `higher` or `lower` is `better` (None if that is not known), the names of the
        `differing_flags`, a summary of each of the `settings` from best to worst, the paths of the runs that are
        `without_score`, and the `verdicts` as sentences.
    """
    runs = find_runs(logdirs, agents)
    better = {"-": "lower", "+": "higher"}.get(metric[:1])
    metric = metric[bool(better) :] or _default_metric(runs)
    better = better or (
        "lower" if _LOWER_IS_BETTER.fullmatch(metric) else "higher" if _HIGHER_IS_BETTER.fullmatch(metric) else None
    )
    require_metric(runs, metric)
    settings = [own for group in by_setting(runs, metric) if (own := _Setting(group, metric)).counted]
    require(bool(settings), f"no run has a final {metric!r}: train for longer, or change --metric")
    settings.sort(key=lambda setting: setting.iqm, reverse=better != "lower")
    settings.sort(key=lambda setting: len(setting.over_limit) / len(setting.counted))
    names = differing([setting.runs[0].setting(metric) for setting in settings])
    return {
        "metric": metric,
        "better": better,
        "differing_flags": names,
        "settings": [_summary(setting, names) for setting in settings],
        "without_score": [str(run.folder.path) for run in runs if run.last.get(metric) is None],
        "verdicts": list(_verdicts(dict(enumerate(settings, 1)), better)),
    }


def table(comparison: Mapping[str, Any]) -> str:
    """Formats the result of `compare` as a table, followed by its verdicts."""
    metric = comparison["metric"]
    rows = [["#", "seeds", f"IQM of {metric}", "95% interval", "steps", "minutes", "flags that differ"]]
    everyone = [setting["flags"] for setting in comparison["settings"]]
    always = {"agent", "eval_env_kwargs", *OBJECTS, *(name for names in _CONDITIONS.values() for name in names)}
    for number, setting in enumerate(comparison["settings"], 1):
        # Agents differ in dozens of defaults, so a hyperparameter is shown only if it varies for this agent.
        named = always.union(differing([x for x in everyone if x.get("agent") == setting["flags"].get("agent")]))
        counted, begun = len(set(setting["seeds"])), setting["seeds_begun"]
        seeds = f"{counted}{f' of {begun}' * (begun > counted)}{' unfinished' * (not setting['finished'])}"
        bounds = " to ".join(map(_shown, setting["interval"])) if setting["interval"] else "-"
        flags = " ".join(f"{_named(name)}={x}" for name, x in setting["flags"].items() if name in named) or "none"
        cells = [_shown(setting["iqm"]), bounds, f"{setting['steps']:,.0f}", f"{setting['minutes']:,.1f}"]
        rows.append([str(number), seeds, *cells, flags])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join([*map(str.rjust, row[:-1], widths), row[-1]]) for row in rows]
    left_out = [f"{path} has no final {metric}, and is left out." for path in comparison["without_score"]]
    return "\n".join([*lines, "", *left_out, *comparison["verdicts"]]).rstrip()


def _default_metric(runs: Sequence[Run]) -> str:
    runs = [run for run in runs if run.finished] or runs
    counts = {metric: sum(run.last.get(metric) is not None for run in runs) for metric in _DEFAULT_METRICS}
    return max(counts, key=counts.__getitem__) if any(counts.values()) else "episode_return"


def _summary(setting: _Setting, names: Sequence[str]) -> dict[str, Any]:
    runs, scores, values = setting.counted, setting.scores, setting.runs[0].setting(setting.metric)
    steps = [run.last["steps"] for run in runs]
    return {
        "flags": {name: values[name] for name in names if name in values},
        "seeds": [run.seed for run in runs],
        "scores": [run.last[setting.metric] for run in runs],
        "iqm": setting.iqm,
        "interval": statistics.interval(scores) if len(scores) > 1 else None,
        "enough_seeds": len(scores) >= _ENOUGH_SEEDS,
        "seeds_begun": len({run.seed for run in setting.runs}),
        "finished": runs[0].finished,
        "over_cost_limit": [run.seed for run in setting.over_limit],
        "steps": float(np.mean(steps)),
        "least_steps": min(steps),
        "minutes": float(np.mean([run.last["seconds"] for run in runs])) / 60,
        "runs": [str(run.folder.path) for run in runs],
    }


def _verdicts(settings: Mapping[int, _Setting], better: str | None) -> Iterator[str]:
    """Yields the reasons why some settings get no verdict, and then the verdicts on the others."""
    metric, eligible = settings[1].metric, dict(settings)
    if better is None:
        yield f"The highest {metric} is first. If lower is better, pass --metric=-{metric}."
    if few := [number for number, setting in settings.items() if len(setting.scores) < _ENOUGH_SEEDS]:
        which = _listed(few) if len(few) < max(_ENOUGH_SEEDS, len(settings)) else "any setting"
        yield f"There are too few seeds to tell for {which}: run at least {_ENOUGH_SEEDS} seeds of each."
    for number, setting in settings.items():
        if lacking := setting.lacking:  # Runs may have died of being bad, so the others are no fair sample.
            runs = f"{lacking[0].folder.path}{f' and {len(lacking) - 1} more' * (len(lacking) > 1)}"
            state = "without a score" if all(run.finished for run in lacking) else "unfinished"
            remedy = "train further, or leave out of --logdir,"
            yield f"#{number} gets no verdict while it has a run {state}: {remedy} {runs}."
        elif not setting.has_one_task:
            yield f"#{number} gets no verdict, as call_envs made its environments differ: use --eval_every_frames."
        if over := setting.over_limit:
            yield f"#{number} breaks its --cost_limit in {len(over)} of {len(setting.counted)} runs, so it ranks last."
        if lacking or over or not setting.has_one_task or number in few:
            del eligible[number]
    conditions = {number: setting.conditions() for number, setting in settings.items()}
    classes: dict[str, list[int]] = {}
    for number, own in conditions.items():
        classes.setdefault(repr(own), []).append(number)
    if len(classes) > 1:
        unequal = [key for key, value in conditions[1].items() if any(x[key] != value for x in conditions.values())]
        kinds, names = " and ".join(dict.fromkeys(x for x, _ in unequal)), ", ".join(_named(x) for _, x in unequal)
        between = " and ".join(f"({_listed(x)})" if len(x) > 1 else _listed(x) for x in classes.values())
        yield f"The {kinds} differ ({names}), so there is no verdict between {between}."
    for numbers in classes.values():
        if len(peers := {number: eligible[number] for number in numbers if number in eligible}) > 1:
            yield from _against_the_leader(peers, better)


def _against_the_leader(peers: Mapping[int, _Setting], better: str | None) -> Iterator[str]:
    (first, leader), *others = peers.items()
    sign = -1 if better == "lower" else 1
    beaten = statistics.beaten([[sign * score for score in setting.scores] for setting in peers.values()])
    for (number, other), is_beaten in zip(others, beaten, strict=True):
        gap = _shown(abs(leader.iqm - other.iqm))
        if is_beaten:
            yield f"#{first} is {'better' if better else 'higher'} than #{number}: the difference is {gap}."
        else:
            yield f"#{first} cannot be told from #{number}: the difference of {gap} may be chance."


def _listed(numbers: Sequence[int]) -> str:
    return ", ".join(f"#{number}" for number in numbers)


def _named(name: str) -> str:
    return name if name in OBJECTS else f"--{name}"


def _shown(value: float) -> str:
    return f"{value:,.1f}" if abs(value) >= 100 else f"{value:.3g}"
