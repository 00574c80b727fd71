"""Times `train --seeds` against the same default runs, one after another. Each time is of whole commands."""

import subprocess
import tempfile
import time

from benchmarks.harness import TRAIN, note, print_table

_WORK = ["--agent=ppo", "--env_name=Acrobot-v1"]
_TARGET = 1.9


def print_seeds(count: int = 4) -> float:
    """Prints the table for `count` seeds of `ppo` on Acrobot, and returns how many times as fast `--seeds` is."""
    _seconds("--total_environment_frames=1")  # Neither side is then the first to read the libraries or to compile.
    # Half of the single runs come before and half after, so that a drift in the machine's speed favours neither side.
    seeds = range(1, count + 1)
    in_turn = sum(_seconds(f"--seed={seed}") for seed in seeds[::2])
    together = _seconds(f"--seeds=1-{count}")
    in_turn += sum(_seconds(f"--seed={seed}") for seed in seeds[1::2])
    row = [f"{in_turn:.1f} s", f"{together:.1f} s", f"{in_turn / together:.2f}", _TARGET]
    print_table(
        ["Work", "One after another", "`--seeds`", "Ratio", "Target"], [[f"{count} seeds of `ppo` on Acrobot", *row]]
    )
    return in_turn / together


def _seconds(flag: str) -> float:
    with tempfile.TemporaryDirectory() as logdir:
        began = time.monotonic()
        ended = subprocess.run([*TRAIN, *_WORK, flag, f"--logdir={logdir}"], capture_output=True, text=True)
        seconds = time.monotonic() - began
    if ended.returncode:
        raise RuntimeError(f"{ended.args} failed:\n{ended.stderr[-3000:]}")
    note(f"{flag}: {seconds:.1f} s")
    return seconds


if __name__ == "__main__":
    print_seeds()
