"""Finds run folders, and identifies the runs that differ only in their seed."""

from collections.abc import Sequence
from pathlib import Path

from seed_rl_lite.errors import require
from seed_rl_lite.storage.folder import RunFolder

_NOT_A_SETTING = ("seed", "logdir", "save_checkpoint_secs", "profile")


def run_folders(logdirs: Sequence[str]) -> list[RunFolder]:
    """Returns every run in or below the given folders, without duplicates."""
    require(bool(logdirs), "no run folder was given: pass --logdir")
    found: dict[Path, None] = {}
    for logdir in logdirs:
        files = sorted(RunFolder(logdir).path.rglob("metrics.jsonl"))
        require(bool(files), f"there is no run in {logdir}: give the --logdir of a run, or a folder of runs")
        found |= dict.fromkeys(file.parent.resolve() for file in files)
    return [RunFolder(path) for path in found]


def setting_of(folder: RunFolder) -> dict[str, str]:
    """Returns a run's flags, without those that may differ between the seeds of one setting."""
    return {name: text for name, text in sorted(folder.read_flags().items()) if name not in _NOT_A_SETTING}
