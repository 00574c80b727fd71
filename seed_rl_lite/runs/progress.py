"""What the user sees of a run, on standard error."""

import contextlib
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tqdm import tqdm

_LINE_SECONDS = 5.0
_FIGURES = {"losses/held_out": "held-out loss", "eval/return": "evaluated"}
_REMEDIES = {
    "environment": "more --num_actors help, given the cores",
    "inference": "more --num_envs make each call count for more",
    "update": "a smaller network, fewer passes over the data or a GPU help",
    "compiling": "a longer run earns it back, and --xla=off shortens it",
}


def say(message: str) -> None:
    with _console():
        tqdm.write(message, file=sys.stderr)


@contextlib.contextmanager
def _console() -> Iterator[None]:
    """A terminal or a pipe that has gone is no reason to lose a run. From then on, nothing is shown."""
    try:
        yield
        sys.stderr.flush()
    except OSError:
        with contextlib.suppress(OSError), Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), sys.stderr.fileno())


class Progress:
    """A live bar on a terminal, and plain lines anywhere else."""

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
        steps, rate, score = row["steps"], row["steps_per_second"], row["episode_return"]
        left = tqdm.format_interval(max(0, self._total - steps) / rate) if rate else "?"
        figures = [f"{label} {_shown(row[name])}" for name, label in _FIGURES.items() if name in row]
        figures = [f"return {_shown(score)}"] * (score is not None or not figures) + figures
        text = f"{steps:,} steps, {rate:,.0f}/s, {', '.join(figures)}, {left} left"
        if not self._bar.disable:
            self._bar.n = min(steps, self._total)
            with _console():
                self._bar.set_description_str(text)
        elif final or time.monotonic() - self._last_line >= _LINE_SECONDS:
            self._last_line = time.monotonic()
            say(f"{min(1, steps / self._total):4.0%} {text}")

    def close(self) -> None:
        with _console():
            self._bar.close()


def _shown(figure: float | None) -> str:
    return "-" if figure is None else f"{figure:.2g}" if 0 < abs(figure) < 0.1 else f"{figure:,.2f}"


def summary(steps: int, seconds: float, busy_seconds: dict[str, float]) -> str:
    shares = ", ".join(f"{part} {min(1, busy / seconds):.0%}" for part, busy in busy_seconds.items())
    worst = max(_REMEDIES, key=busy_seconds.__getitem__)
    return f"Trained {steps:,} steps in {seconds:,.1f} s; {shares}. The bottleneck is the {worst}: {_REMEDIES[worst]}."
