"""`train --seeds`, which trains one ordinary run for each seed, side by side."""

import collections
import contextlib
import re
import statistics
import threading
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from seed_rl_lite.analysis import comparison
from seed_rl_lite.analysis.runs import OPERATIONAL
from seed_rl_lite.config.fields import About, Settings, describe, settings
from seed_rl_lite.config.flags import flag_text, read, without_secrets
from seed_rl_lite.config.runtime import RuntimeConfig, values_of
from seed_rl_lite.console import say
from seed_rl_lite.errors import TrainingError, UserError, require
from seed_rl_lite.storage.folder import RunFolder
from seed_rl_lite.training.progress import AGAINST_RANDOM, Progress

from ..catalog import AGENTS
from .children import child_run, worker
from .children.side_by_side import runs_at_once, side_by_side
from .sources import trust_code
from .train import resolved_for_environment
from .train_flags import TrainFlags

_MOST_SEEDS = 1000
_SEED = describe(RuntimeConfig)["seed"]


@settings
class Seeds(Settings):
    """The flag that makes `train` launch several runs."""

    title = "Several seeds"

    seeds: Annotated[str, About("Train these seeds side by side, each in LOGDIR/seed-N: 1,2,3 or 1-3.")] = ""


@settings
class Early(Seeds):
    """The flags that tell whether a command means several runs."""

    logdir: str = ""
    env_name: str = ""
    dataset: str = ""

    def chosen(self) -> tuple[int, ...]:
        """Returns `--seeds`. A command that names neither seeds nor a task resumes those in its folder, if any."""
        if self.seeds or not self.logdir or RunFolder(self.logdir).flags.exists():
            return _parsed(self.seeds)
        names = [path.parent.name for path in RunFolder(self.logdir).path.glob("seed-*/flags.cfg")]
        found = tuple(sorted(int(name[5:]) for name in names if re.fullmatch(r"seed-(0|[1-9][0-9]*)", name)))
        require(
            not (found and (self.env_name or self.dataset)),
            f"{self.logdir} holds the runs of several seeds: add --seeds={flag_text(found)}, or use another --logdir",
        )
        return found


def _parsed(text: str) -> tuple[int, ...]:
    """Returns the seeds in a list of numbers and of ranges that include both ends, such as 1-3,7."""
    seeds: list[int] = []
    for item in re.findall(r"[^\s,]+", text.strip("[]()")):
        match = re.fullmatch(r"([0-9]{1,19})(?:-([0-9]{1,19}))?", item)
        first, last = (int(match[1]), int(match[2] or match[1])) if match else (1, 0)
        require(
            first <= last < 2**63,
            f"--seeds takes whole numbers of at least 0 and below 2^63, or rising ranges of them, not {item!r}: "
            "write --seeds=1,2,3 or --seeds=1-3",
        )
        require(
            len(seeds) + last - first < _MOST_SEEDS,
            f"--seeds takes at most {_MOST_SEEDS:,} seeds: split them over several commands",
        )
        seeds += range(first, last + 1)
    require(len(set(seeds)) == len(seeds), "--seeds names a seed twice: give each one once")
    return tuple(seeds)


def refuse_seed(arguments: Sequence[str], logdir: str) -> None:
    """Raises `UserError` if these arguments of a command that trains several seeds include `--seed`."""
    require(
        not read([_SEED], arguments, known_only=True),
        f"--seed cannot apply to the several runs in {RunFolder(logdir).path}: use --seeds alone",
    )


def train_seeds(seeds: Sequence[int], logdir: str, arguments: Sequence[str]) -> None:
    """Trains or resumes a run for each seed, and reports their scores.

    Args:
        seeds: The seeds.
        logdir: The folder that gets a run folder `seed-N` for each seed.
        arguments: The command line of `train`, which all the runs share.

    Raises:
        UserError: The flags cannot work for some seed. Nothing has been written.
        TrainingError: Some seeds failed. The others have been trained to their end.
    """
    root = RunFolder(logdir)
    require(not root.flags.exists(), f"{root.path} is a run's folder: give --seeds a --logdir of its own")
    runs = [_SeedRun(seed, root.path / f"seed-{seed}", arguments) for seed in seeds]
    _require_one_setting(runs)
    due = [run for run in runs if not run.is_done]
    faults = dict(zip(due, _train(due), strict=True)) if due else {}
    failed = [run for run, fault in faults.items() if fault]
    _report([run for run in runs if run not in failed])
    if failed:
        which = f"{len(failed)} of {len(runs)} seeds failed ({_listed(failed)})"
        raise TrainingError(f"{which}: see {failed[0].log}. Once that is mended, the same command resumes them")


class _SeedRun:
    """The run of one seed. Constructing it checks its flags, and writes nothing."""

    def __init__(self, seed: int, path: Path, arguments: Sequence[str]) -> None:
        self.seed, self.folder, self.log = seed, RunFolder(path), path / child_run.LOG
        self._alerts = self.folder.path.absolute() / ".alerts"
        train_flags = TrainFlags(own := [*arguments, f"--logdir={path}"])
        texts = {name: text for name, text in train_flags.texts(own, Seeds).items() if name != "seeds"}
        self._texts = texts | {"seed": str(seed)}
        sources = train_flags.sources(self._texts)
        changed = [name for name, x in sources.passed.items() if name != "logdir" and sources.stored.get(name) != x]
        self.is_done = not changed and self.folder.is_finished()
        self.row: Mapping[str, Any] = {}
        self.steps, self.fitting, self.settings = 0, 0, values_of(sources.merged())
        if not self.is_done:
            env, _, config = resolved_for_environment(sources)
            self.steps = int(config.total_environment_frames // config.num_action_repeats)
            self.fitting = runs_at_once(config, env)
            self.settings = values_of(config)
            self._note(self.folder.metric_rows())
            self.row = {**self.row, "steps_per_second": 0}

    def store_settings(self) -> None:
        """Stores the flags of a run that has not begun, so that it can be resumed even if it never gets its turn."""
        trust_code(self.settings)
        if not self.folder.newest_checkpoint_steps():
            with self.folder.claimed():
                self.folder.write_flags(self.settings)

    def train(self, stopping: threading.Event, variables: Mapping[str, str]) -> str:
        """Trains until the run ends or `stopping` is set. Returns why it failed, or an empty string."""

        def goes_on(rows: Iterable[Mapping[str, Any]]) -> bool:
            self._note(rows)
            return not stopping.is_set()

        fault = ""
        try:
            with child_run.claimed_in_turn(self.folder.path, stopping) as claim, contextlib.ExitStack() as stack:
                if claim:
                    stack.callback(self._repeat_alerts)
                    variables = {**variables, worker.ALERTS: str(self._alerts)}
                    fault = child_run.run(self.folder.path, self._texts, claim, goes_on, variables)
        except (TrainingError, OSError) as error:
            fault = str(error)
        if stopping.is_set():
            say(f"Seed {self.seed} has stopped. The same command resumes it.")
            return fault
        if fault:
            say(f"Seed {self.seed} failed: {fault.removeprefix('error: ')}")
        self.steps, self.row = self.row.get("steps", 0), {**self.row, "steps_per_second": 0}
        return fault

    def _note(self, rows: Iterable[Mapping[str, Any]]) -> None:
        for row in collections.deque(rows, maxlen=1):
            self.row = row

    def _repeat_alerts(self) -> None:
        if self._alerts.exists():
            for line in dict.fromkeys(self._alerts.read_text("utf-8", "replace").splitlines()):
                say(f"Seed {self.seed}: {line}")
            self._alerts.unlink()


def _require_one_setting(runs: Sequence[_SeedRun]) -> None:
    """Refuses seeds whose settings differ, as when a command that changed a flag was stopped halfway."""
    first = runs[0]
    for run in runs:
        for name in sorted(first.settings.keys() - {"seed", *OPERATIONAL}, key=lambda x: (x != "agent", x)):
            if (own := run.settings.get(name)) != (other := first.settings[name]):
                values = " and ".join(without_secrets(flag_text(x)) for x in (other, own))
                raise UserError(
                    f"seeds {first.seed} and {run.seed} differ in --{name} ({values}): "
                    "repeat all the flags that the seeds should have, or use another --logdir"
                )


def _train(runs: Sequence[_SeedRun]) -> list[str]:
    """Trains the runs under one progress display, and returns why each failed."""

    def together() -> dict[str, Any]:
        rows = [run.row for run in runs]
        matches = {name: [row[name] for row in rows if name in row] for name in AGAINST_RANDOM}
        returns = [row["episode_return"] for row in rows if row.get("episode_return") is not None]
        sums = {name: sum(row.get(name) or 0 for row in rows) for name in ("steps", "steps_per_second")}
        sums |= {name: statistics.fmean(x) for name, x in matches.items() if all(matches.values())}
        return sums | {"episode_return": statistics.fmean(returns) if returns else None}

    def total() -> int:
        """Returns the steps that the runs will have made in the end. A run that has ended counts with its own."""
        return max(1, sum(run.steps for run in runs))

    def show(final: bool = False) -> None:
        progress.resize(total())
        progress.show(together(), final)

    for run in runs:
        run.store_settings()
    if len(runs) == 1:
        say(f"Training seed {runs[0].seed}. It writes its output to {runs[0].log}")
    else:
        say(f"Training seeds {_listed(runs)}. Each writes its output to a file like {runs[0].log}")
    jobs, most = [run.train for run in runs], min(run.fitting for run in runs)
    with contextlib.closing(Progress(together()["steps"], total())) as progress:
        faults = side_by_side(jobs, most, show, deterministic=any(run.settings["deterministic"] for run in runs))
        show(final=True)
    return faults


def _report(runs: Sequence[_SeedRun]) -> None:
    """Says the final score of each run, and their interquartile mean with its interval."""
    if not runs:
        return
    try:
        result = comparison.compare([str(run.folder.path) for run in runs], AGENTS)
    except UserError:  # The runs were too short to finish an episode.
        return say("No seed has a score yet: raise --total_environment_frames.")
    for setting in result["settings"]:
        scores = ", ".join(f"{x:.4g} (seed {n})" for n, x in zip(setting["seeds"], setting["scores"], strict=True))
        say(f"The final {result['metric']} is {scores}.")
        if bounds := setting["interval"]:
            low, high = bounds
            say(f"The interquartile mean is {setting['iqm']:.4g}, with a 95% interval of {low:.4g} to {high:.4g}.")


def _listed(runs: Sequence[_SeedRun]) -> str:
    return ", ".join(str(run.seed) for run in runs)
