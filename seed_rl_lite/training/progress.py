"""Shows a run's progress on standard error."""

import time
from typing import Any

from tqdm import tqdm

from seed_rl_lite.console import guarded_stderr, say

_LINE_SECONDS = 5.0
_LABELS = {"losses/held_out": "held-out loss", "eval/return": "evaluated"}
_REMEDIES = {
    "environment": "the environment: raise --num_actors if there are idle cores",
    "inference": "inference: raise --num_envs, so that each call has a larger batch",
    "update": "the update: use a smaller network, fewer epochs or a GPU",
    "compiling": "compiling: that matters less in a longer run, and --xla=off shortens it",
}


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

    def show(self, row: dict[str, Any], final: bool = False) -> None:
        """Shows a row of the metrics. Without a terminal, it prints only every few seconds, and the `final` row."""
        steps, rate, score = row["steps"], row["steps_per_second"], row["episode_return"]
        left = tqdm.format_interval(max(0, self._total - steps) / rate) if rate else "?"
        scores = [f"{label} {_shown(row[name])}" for name, label in _LABELS.items() if name in row]
        scores = [f"return {_shown(score)}"] * (score is not None or not scores) + scores
        text = f"{steps:,} steps, {rate:,.0f}/s, {', '.join(scores)}, {left} left"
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


def _shown(value: float | None) -> str:
    return "-" if value is None else f"{value:.2g}" if 0 < abs(value) < 0.1 else f"{value:,.2f}"


def summary(steps: int, seconds: float, busy_seconds: dict[str, float]) -> str:
    """Returns the line that ends a run. It names the part that was busy for longest, and what would speed it up."""
    worst = max(_REMEDIES, key=busy_seconds.__getitem__)
    return f"Trained {steps:,} steps in {seconds:,.1f} s. The bottleneck is {_REMEDIES[worst]}."
