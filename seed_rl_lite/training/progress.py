"""Shows a run's progress on standard error."""

import time
from typing import Any

from tqdm import tqdm

from seed_rl_lite.actors.cores import usable_cores
from seed_rl_lite.config.runtime import RuntimeConfig
from seed_rl_lite.console import guarded_stderr, say
from seed_rl_lite.hardware.devices import Placement

_LINE_SECONDS = 5.0
_LABELS = {"losses/held_out": "held-out loss", "estimate/return": "estimated", "eval/return": "evaluated"}
_LABELS |= {"episode_cost": "cost"}
AGAINST_RANDOM = ("eval/return", "eval/win_rate", "eval/loss_rate")  # What a competitive game shows.
_COLUMNS, _BAR_COLUMNS = 80, 10  # The percentage and the shortest bar take the second number.
_PARTS = ("environment", "inference", "update", "compiling")


class Progress:
    """Shows a live progress bar on a terminal, and prints plain lines anywhere else."""

    def __init__(self, steps: int, total_steps: int) -> None:
        self._total = total_steps
        self._bar = tqdm(
            total=total_steps,
            initial=min(steps, total_steps),
            disable=None,
            dynamic_ncols=True,
            bar_format="{percentage:3.0f}%|{bar}| {desc}",
        )
        self._last_line = time.monotonic()

    def resize(self, total_steps: int) -> None:
        """Changes the number of steps that counts as 100%."""
        self._total = self._bar.total = total_steps

    def show(self, row: dict[str, Any], final: bool = False) -> None:
        """Shows a row of the metrics. Without a terminal, it prints only every few seconds, and the `final` row."""
        steps, columns = row["steps"], None if self._bar.disable else self._bar.format_dict["ncols"]
        text = _status(row, self._total, (columns or _COLUMNS) - _BAR_COLUMNS)
        if not self._bar.disable:
            self._bar.n = min(steps, self._total)
            with guarded_stderr():
                self._bar.set_description_str(text)
        elif final or time.monotonic() - self._last_line >= _LINE_SECONDS:
            self._last_line = time.monotonic()
            say(f"{min(1, steps / self._total):4.0%} {text}")

    def close(self) -> None:
        with guarded_stderr():
            self._bar.close()


def _status(row: dict[str, Any], total_steps: int, width: int) -> str:
    """Returns the fullest text that fits in `width`. It shortens the counts first, and drops the scores last."""
    steps, rate, score = row["steps"], row["steps_per_second"], row["episode_return"]
    remaining = max(0, total_steps - steps)
    left = f"{tqdm.format_interval(remaining / (rate or 1)) if rate or not remaining else '?'} left"
    scores = [f"{label} {_shown(row[name])}" for name, label in _LABELS.items() if name in row]
    scores = [f"return {_shown(score)}"] * (score is not None or not scores) + scores
    if all(row.get(name) is not None for name in AGAINST_RANDOM):  # The mean return of opposed players says nothing.
        score, wins, losses = (row[name] for name in AGAINST_RANDOM)
        scores = [f"against random {_shown(score)}, won {wins:.0%}, lost {losses:.0%}"]
    exact, short = [f"{steps:,} steps", f"{rate:,.0f}/s"], [f"{_count(steps)} steps", f"{_count(rate)}/s"]
    texts = [", ".join([*counts, *scores, left]) for counts in (exact, short, short[:1], [])]
    return next((text for text in texts if len(text) <= width), ", ".join(scores))


def _count(value: float) -> str:
    return f"{value:.0f}" if value < 1000 else tqdm.format_sizeof(value)


def _shown(value: float | None) -> str:
    if value is None:
        return "-"
    if 0 < abs(value) < 0.1 or abs(value) >= 1e6:
        return f"{value:.3g}"
    return f"{value:,.2f}" if abs(value) < 1000 else f"{value:,.0f}"


def summary(
    steps: int, seconds: float, busy_seconds: dict[str, float], config: RuntimeConfig, placement: Placement
) -> str:
    """Returns the line that ends a run. It names the part that was busy for longest, and what would speed it up."""
    worst = max(_PARTS, key=busy_seconds.__getitem__)
    return f"Trained {steps:,} steps in {seconds:,.1f} s. The bottleneck is {_advice(worst, config, placement)}."


def _advice(part: str, config: RuntimeConfig, placement: Placement) -> str:
    """Returns the name of a part, with the remedies that this run, as it was planned, does not use yet."""
    if part == "compiling":
        uses_xla = placement.xla_update or (placement.xla_inference and config.needs_actors)
        return "compiling: that matters less in a longer run" + ", and --xla=off shortens it" * uses_xla
    if part == "update":
        return "the update: use a smaller network" + " or a GPU" * placement.devices[0].startswith("CPU")
    if config.serve:
        return "inference" if part == "inference" else "the simulators: connect more of them"
    if part == "inference":
        return "inference: raise --num_envs, so that each call has a larger batch"
    actors = config.num_actors or 0
    if max(1, actors) >= usable_cores() and not config.ray_address:
        return "the environment: it has every core, so only a faster environment or more cores would help"
    return (
        f"the environment: raise --num_actors{' and --num_envs' * (actors >= config.num_envs)} if there are idle cores"
    )
