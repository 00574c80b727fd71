"""Plots learning curves, with a band across the seeds of each setting."""

import collections
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from seed_rl_lite.analysis.runs import run_folders, setting_of
from seed_rl_lite.errors import import_extra, require
from seed_rl_lite.storage.files import replacing

_FORMATS = (".png", ".svg", ".pdf")
_MOST_LABELLED = 3


def plot(logdirs: Sequence[str], output: Path, metric: str = "episode_return") -> None:
    """Plots a metric against environment frames, with one panel for each environment.

    Each line is the mean over the seeds of one setting, and its band spans their minimum and maximum.

    Args:
        logdirs: Run folders, or folders that contain runs.
        output: The .png, .svg or .pdf file to write.
        metric: The name of a metric in metrics.jsonl.
    """
    require(output.suffix.lower() in _FORMATS, f"--output must end in {', '.join(_FORMATS)}, not {output.name!r}")
    require(not output.is_dir(), f"--output must name a file, but {output} is a folder")
    import_extra("matplotlib", "plot", "plot")
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    panels: dict[str, dict[tuple[tuple[str, str], ...], list[np.ndarray]]] = {}
    for folder in run_folders(logdirs):
        flags = setting_of(folder)
        curve = [(row["frames"], row[metric]) for row in folder.read_metrics() if row.get(metric) is not None]
        require(bool(curve), f"{folder.metrics} holds no values of {metric!r}: train for longer, or change --metric")
        settings = panels.setdefault(flags.get("env_name", ""), collections.defaultdict(list))
        settings[tuple(flags.items())].append(np.transpose(curve))

    columns = min(len(panels), 3)
    rows = -(-len(panels) // columns)
    figure = Figure((6 * columns, 3.8 * rows), layout="constrained")
    for index, (env_name, settings) in enumerate(panels.items()):
        axes = figure.add_subplot(rows, columns, index + 1)
        for label, curves in zip(_labels([dict(key) for key in settings]), settings.values(), strict=True):
            frames, values = on_common_frames(curves)
            seeds = f" ({len(curves)} seeds)" * (len(curves) > 1)
            marker = "o" if np.ptp(frames) == 0 else ""  # A curve of one point has no line to show.
            (line,) = axes.plot(frames, values.mean(0), label=_literal(label + seeds), marker=marker)
            axes.fill_between(frames, values.min(0), values.max(0), color=line.get_color(), alpha=0.2, linewidth=0)
        axes.set(title=_literal(env_name), xlabel="environment frames", ylabel=_literal(metric))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.3)
        axes.legend()
    output.parent.mkdir(parents=True, exist_ok=True)
    with replacing(output) as draft:
        figure.savefig(draft, format=output.suffix.lower()[1:], dpi=120)


def on_common_frames(curves: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Resamples curves over the range of frames that all of them cover.

    Args:
        curves: For each run, its frames and its values, shape [2, N]. N may differ between runs.

    Returns:
        The common frames, shape [400], and each run's values at them, shape [len(curves), 400].
    """
    last = min(curve[0, -1] for curve in curves)
    frames = np.linspace(min(last, max(curve[0, 0] for curve in curves)), last, 400)
    return frames, np.array([np.interp(frames, *curve) for curve in curves])


def _labels(settings: list[dict[str, str]]) -> list[str]:
    """Labels each setting with its agent, and the flags in which it differs from that agent's other settings."""
    labels = []
    for own in settings:
        rivals = [other for other in settings if other.get("agent") == own.get("agent")]
        differing = [f"{name}={text}" for name, text in own.items() if any(other.get(name) != text for other in rivals)]
        more = ["..."] * (len(differing) > _MOST_LABELLED)
        labels.append(" ".join([own.get("agent", "run"), *differing[:_MOST_LABELLED], *more]))
    return labels


def _literal(text: str) -> str:
    return text.replace("$", r"\$")  # Otherwise Matplotlib reads it as a formula.
