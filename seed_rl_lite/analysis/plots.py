"""Plots learning curves, with a band across the seeds of each setting."""

import logging
import re
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from seed_rl_lite.analysis.curves import aligned, read_curve
from seed_rl_lite.analysis.runs import Agents, Run, by_setting, differing, find_runs, require_metric
from seed_rl_lite.errors import import_extra, require
from seed_rl_lite.storage.files import replacing

_log = logging.getLogger(__name__)
_FORMATS = (".png", ".svg", ".pdf")
_WIDTH, _HEIGHT, _LEGEND_ROW = 7.0, 3.8, 0.18  # In inches.
_LABEL_CHARACTERS, _MOST_LABELS = 80, 40


class _Line(NamedTuple):
    name: str
    label: str
    frames: np.ndarray  # [F]
    values: np.ndarray  # [seeds, F], NaN where a seed has no data

    @property
    def mean(self) -> np.ndarray:
        return _mean(self.values)


def plot(logdirs: Sequence[str], agents: Agents, output: Path, metric: str = "") -> None:
    """Plots a metric against environment frames, with one panel for each environment.

    Each line is the mean over the seeds of one setting, and its band spans their minimum and maximum. The line is
    dashed where some seeds have no data.

    Args:
        logdirs: Run folders, or folders that contain runs.
        agents: The config classes by name.
        output: The .png, .svg or .pdf file to write.
        metric: The name of a metric in metrics.jsonl. The default is `episode_return`, or for competitive games
            `eval/return`.
    """
    require(output.suffix.lower() in _FORMATS, f"--output must end in {', '.join(_FORMATS)}, not {output.name!r}")
    require(not output.is_dir(), f"--output must name a file, but {output} is a folder")
    import_extra("matplotlib", "plot", "plot")
    runs = find_runs(logdirs, agents)
    metric = metric or ("eval/return" if all(run.values["competitive"] == "true" for run in runs) else "episode_return")
    require_metric(runs, metric)
    environments: dict[str, list[list[Run]]] = {}
    for group in by_setting(runs, metric):
        values = group[0].values
        title = values["factory"] if values["factory"] != "none" else values["env_name"] or values.get("dataset", "")
        environments.setdefault(title, []).append(group)
    panels = {title: lines for title, groups in environments.items() if (lines := _lines(groups, metric))}
    require(bool(panels), f"no run has a value of {metric!r}: train for longer, or change --metric")
    figure = _figure(panels, metric)
    with replacing(output) as draft:
        figure.savefig(draft, format=output.suffix.lower()[1:], dpi=120, bbox_inches="tight")


def _lines(groups: Sequence[Sequence[Run]], metric: str) -> list[_Line]:
    """Returns a line for each setting that has data, from the highest final value to the lowest."""
    lines = []
    for name, runs in zip(_labels([group[0].setting(metric) for group in groups]), groups, strict=True):
        seeds, curves = [], []
        for run in runs:
            if (curve := read_curve(run.folder, metric)).size:
                seeds.append(run.seed)
                curves.append(curve)
            else:
                _log.warning("%s has no value of %s, and is left out", run.folder.path, metric)
        if curves:
            frames, values = aligned(curves)
            # Runs that repeat a seed count as one, as they do in `compare`.
            values = np.array([_mean(values[[x == seed for x in seeds]]) for seed in dict.fromkeys(seeds)])
            label = name + _seeds_text(len({x.seed for x in runs}), len(values), np.isfinite(values[:, -1]).sum())
            lines.append(_Line(name, textwrap.fill(label, _LABEL_CHARACTERS), frames, values))
    return sorted(lines, key=lambda line: -line.mean[-1])


def _seeds_text(begun: int, shown: int, at_the_end: int) -> str:
    count = f"{shown}{f' of {begun}' * (shown < begun)} seeds"
    return f" ({count}{f', dashed where fewer: {at_the_end} at the end' * int(at_the_end < shown)})" * (begun > 1)


def _labels(settings: Sequence[Mapping[str, str]]) -> list[str]:
    """Labels each setting with its agent, and the values in which it differs from that agent's other settings."""
    agents = [own.get("agent", "run") for own in settings]
    names = {x: differing([own for own in settings if own.get("agent", "run") == x]) for x in set(agents)}
    exact = [
        " ".join([agent, *(f"{name}={own[name]}" for name in names[agent] if name in own)])
        for agent, own in zip(agents, settings, strict=True)
    ]
    rounded = [re.sub(r"(?<==)-?\d+\.\d{6,}(e-\d+)?(?= |$)", lambda x: f"{float(x[0]):.4g}", label) for label in exact]
    return rounded if len(set(rounded)) == len(rounded) else exact


def _figure(panels: Mapping[str, Sequence[_Line]], metric: str) -> Any:
    """Returns a figure in which each panel has its legend below it, where it can cover no curve."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    columns = min(len(panels), 3)
    rows = -(-len(panels) // columns)
    text_rows = max(sum(1 + x.label.count("\n") for x in lines[: _MOST_LABELS + 1]) for lines in panels.values())
    heights = [_HEIGHT, _LEGEND_ROW * (text_rows + 1)] * rows
    figure = Figure((_WIDTH * columns, sum(heights) + 0.7 * rows), layout="constrained")
    grid = figure.add_gridspec(2 * rows, columns, height_ratios=heights, hspace=0)
    names = sorted({line.name for lines in panels.values() for line in lines})
    for index, (title, lines) in enumerate(panels.items()):
        row, column = divmod(index, columns)
        axes, below = figure.add_subplot(grid[2 * row, column]), figure.add_subplot(grid[2 * row + 1, column])
        handles = [_draw(axes, *pair) for pair in zip(lines, _colours(lines, names), strict=True)]
        labels = [_literal(line.label) for line in lines[:_MOST_LABELS]]
        labels += [f"{len(lines) - _MOST_LABELS} settings that end lower"] * (len(lines) > _MOST_LABELS)
        axes.set(title=_literal(title), xlabel="environment frames", ylabel=_literal(metric))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.3)
        below.set_axis_off()
        below.legend(
            handles[: len(labels)], labels, loc="upper left", frameon=False, fontsize=9, borderpad=0, labelspacing=0.3
        )
    return figure


def _draw(axes: Any, line: _Line, colour: Any) -> Any:
    """Draws one setting, and returns the handle for its legend."""
    complete = np.isfinite(line.values).all(0)
    marker = "o" if np.ptp(line.frames) == 0 else ""  # A curve of one point has no line to show.
    axes.fill_between(line.frames, np.nanmin(line.values, 0), np.nanmax(line.values, 0), fc=colour, alpha=0.15)
    if not complete.all():
        axes.plot(line.frames, line.mean, "--", color=colour)
    return axes.plot(line.frames, np.where(complete, line.mean, np.nan), color=colour, marker=marker)[0]


def _colours(lines: Sequence[_Line], names: Sequence[str]) -> list[Any]:
    """Returns the colours of a panel's lines, given the `names` of the lines in all panels.

    Up to ten names each keep one colour in every panel. More than ten lines get a scale in the legend's order.
    """
    from matplotlib import colormaps

    if len(lines) <= 10:
        return [f"C{names.index(line.name) if len(names) <= 10 else rank}" for rank, line in enumerate(lines)]
    scale = colormaps["turbo"](np.linspace(1, 0, min(len(lines), _MOST_LABELS)))
    return [*map(tuple, scale), *["lightgrey"] * (len(lines) - len(scale))]


def _mean(values: np.ndarray) -> np.ndarray:
    """Returns the mean over the first axis of the values that are not NaN, and NaN where there are none."""
    return np.ma.masked_invalid(values).mean(0).filled(np.nan)


def _literal(text: str) -> str:
    return text.replace("$", r"\$")  # Otherwise Matplotlib reads it as a formula.
