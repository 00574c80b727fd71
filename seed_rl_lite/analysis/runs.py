"""Finds runs, and gives the one identity of a setting by which `compare` and `plot` group them into seeds."""

import dataclasses
import difflib
import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from seed_rl_lite import fingerprints
from seed_rl_lite.config.fields import defaults
from seed_rl_lite.config.flags import flag_text, parse_settings, without_secrets
from seed_rl_lite.config.runtime import PLANNED, RuntimeConfig
from seed_rl_lite.errors import UserError, require
from seed_rl_lite.learner.run_stats import BEST_COST
from seed_rl_lite.storage import sidecar_files
from seed_rl_lite.storage.folder import RunFolder

Agents = Mapping[str, type[RuntimeConfig]]
# These flags say where and how fast a run computes, and what it keeps on disk.
OPERATIONAL = (
    *("logdir", "save_checkpoint_secs", "save_replay", "profile", "deterministic", "vectorization"),
    *(*PLANNED, "actor_timeout_secs", "max_actor_restarts", "ray_address", "serve", "device", "xla", "onednn"),
)
# What tells settings apart besides their flags. `folder` stands in for the flags of a run that has lost them.
OBJECTS = ("factory", "encoder", "add_ons", "call_envs", "folder")
_ATARI_IDS = re.compile(r"ALE/|ale_py|NoFrameskip|Deterministic|envpool")
_EVALUATION = ("eval_episodes", "eval_env_kwargs")


@dataclasses.dataclass(frozen=True)
class Run:
    """What the analysis knows of one run.

    Attributes:
        folder: The run folder.
        values: The text of each flag, spelled in one way, and the fingerprint of each Python object.
        calls: The latest arguments of each method that a callback has called through `call_envs`.
        last: The last logged value of each metric.
        finished: Whether the run came to its own end.
    """

    folder: RunFolder
    values: dict[str, str]
    calls: dict[str, str]
    last: dict[str, Any]
    finished: bool

    @property
    def seed(self) -> int | None:
        return int(text) if (text := self.values.get("seed", "")).isdecimal() else None

    @property
    def breaks_limit(self) -> bool:
        return breaks_limit(self.values, self.last)

    def setting(self, metric: str) -> dict[str, str]:
        """Returns the values that can change what the run learns, or how `metric` is measured."""
        ignored = {"seed", "info_keys", *OPERATIONAL}
        if all(self.values.get(x, "none") == "none" for x in ("patience", "cost_limit")):  # Evaluations only read.
            ignored |= {"eval_every_frames", *(() if metric.startswith("eval/") else _EVALUATION)}
        return {name: text for name, text in sorted(self.values.items()) if name not in ignored}


def breaks_limit(flags: Mapping[str, str], last: Mapping[str, Any]) -> bool:
    """Returns whether a run has a `--cost_limit`, and its `last` metrics do not show that its policy keeps it."""
    if (limit := flags.get("cost_limit", "none")) == "none":
        return False
    cost = next((last[name] for name in (BEST_COST, "eval/episode_cost", "episode_cost") if name in last), None)
    return cost is None or cost > float(limit)


def find_runs(logdirs: Sequence[str], agents: Agents) -> list[Run]:
    """Returns every run in or below the given folders, once each.

    Args:
        logdirs: Run folders, or folders that contain runs.
        agents: The config classes by name. A run that is older than one of their flags has that flag's default.
    """
    require(bool(logdirs), "no run folder was given: pass --logdir")
    found: dict[Path, None] = {}
    for logdir in logdirs:
        paths = _run_paths(RunFolder(logdir).path)
        require(bool(paths), f"there is no run in {logdir}: give the --logdir of a run, or a folder of runs")
        found |= dict.fromkeys(paths)
    runs = [_read(RunFolder(path), agents) for path in found]
    for name in OBJECTS:  # A fingerprint without contents belongs with the full one, if only one agrees with it.
        texts = {run.values[name] for run in runs}
        for run in runs:
            others = [x for x in texts if x != run.values[name] and fingerprints.same(x, run.values[name])]
            run.values[name] = max(run.values[name], *others, key=len) if len(others) == 1 else run.values[name]
    return [run for run in runs if run.last or run.folder.flags.exists()]


def require_metric(runs: Sequence[Run], metric: str) -> None:
    """Raises a `UserError` unless some run has logged `metric`."""
    if not any(metric in run.last for run in runs):
        names = sorted({name for run in runs for name in run.last})
        close = " or ".join(difflib.get_close_matches(metric, names, 3, cutoff=0))
        raise UserError(f"no run has logged {metric!r}: " + (f"try --metric={close}" if close else "train for longer"))


def by_setting(runs: Iterable[Run], metric: str) -> list[list[Run]]:
    """Groups the runs that are seeds of one setting, each group in the order of its seeds."""
    groups: dict[tuple[tuple[str, str], ...], list[Run]] = {}
    for run in runs:
        groups.setdefault(tuple(run.setting(metric).items()), []).append(run)
    return [sorted(group, key=lambda run: run.seed or 0) for group in groups.values()]


def differing(settings: Sequence[Mapping[str, str]]) -> list[str]:
    """Returns the names that differ between settings. A flag that some agents lack counts only if it is needed."""
    names = sorted({name for own in settings for name in own}, key=lambda name: (name != "agent", name))
    shared = [name for name in names if len({own[name] for own in settings if name in own}) > 1]
    if len({tuple(own.get(name) for name in shared) for own in settings}) == len(settings):
        return shared
    return [name for name in names if len({own.get(name) for own in settings}) > 1]


def _run_paths(root: Path) -> list[Path]:
    """Returns the run folders at or below `root`, also behind links."""
    seen, paths = set(), []
    for parent, folders, files in os.walk(root, followlinks=True):
        path = Path(parent).resolve()
        if path not in seen and ("metrics.jsonl" in files or ("flags.cfg" in files and "checkpoints" in folders)):
            paths.append(path)
        folders[:] = [] if path in seen else sorted(folders)
        if "flags.cfg" in files:  # What a run has set aside is no further seed.
            folders[:] = [name for name in folders if not re.fullmatch(r"until-\d+", name)]
        seen.add(path)
    return paths


def _read(folder: RunFolder, agents: Agents) -> Run:
    stored, last = folder.read_flags(), dict[str, Any]()
    for row in folder.metric_rows():
        last |= row
    cls = agents.get(stored.get("agent", ""), RuntimeConfig)
    flags = defaults(cls) | stored | parse_settings(cls, stored)
    if not _ATARI_IDS.search(flags["env_name"]):  # If it matters for another id, `num_action_repeats` differs too.
        flags["atari_mode"] = "standard"
    calls = dict(sidecar_files.read_calls(folder))
    objects = dict.fromkeys(OBJECTS, "none") | folder.read_objects()
    # Objects that a run did not record are taken to be equal only among the runs of one folder.
    objects |= {name: f"unknown:{folder.path.parent}" for name, text in objects.items() if text == "unknown"}
    objects |= {"call_envs": ",".join(sorted(calls)) or "none", "folder": "none" if stored else str(folder.path)}
    # A folder may have been copied without its status and checkpoints, and the metrics then tell.
    budget = flags["total_environment_frames"] if "total_environment_frames" in stored else 0
    finished = folder.is_finished() or (isinstance(budget, int | float) and last.get("frames", -1) >= budget)
    return Run(folder, {name: _spelled(x) for name, x in flags.items()} | objects, calls, last, finished)


def _spelled(value: Any) -> str:
    value = int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 1e16 else value
    return without_secrets(json.dumps(value, sort_keys=True) if isinstance(value, Mapping) else flag_text(value))
