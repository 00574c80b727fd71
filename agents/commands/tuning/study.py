"""Runs the trials of a search, and then runs the best settings again on fresh seeds."""

import json
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO, Annotated, Any

import numpy as np

from seed_rl_lite.analysis.runs import OPERATIONAL
from seed_rl_lite.analysis.statistics import interquartile_mean
from seed_rl_lite.config import flag_files
from seed_rl_lite.config.fields import About, Settings, describe, settings
from seed_rl_lite.config.flags import flag_text
from seed_rl_lite.config.resolving import resolve
from seed_rl_lite.console import say
from seed_rl_lite.errors import TrainingError, import_extra, require
from seed_rl_lite.learner.run_stats import criterion_of
from seed_rl_lite.storage import sidecar_files
from seed_rl_lite.storage.files import replacing, user_path, writing
from seed_rl_lite.storage.folder import RunFolder
from seed_rl_lite.storage.migrations import searches

from ...config import RunConfig
from ..children import child_run
from ..sources import environment_of
from ..train_flags import TrainFlags
from . import pruning
from .search import Search, read_search, suggest

# Each --seed owns a block of seeds. Trial n takes the nth, and the fresh seeds come after those of all trials.
_SEEDS_PER_SEARCH, _MOST_TRIALS = 100_000, 10_000
_RANDOM_TRIALS = 6
_WAIT_SECONDS = 1.0


@settings
class TuneConfig(Settings):
    """The flags that `tune` has in addition to those of `train`."""

    title = "Search"

    search: Annotated[str, About("A TOML file with a range or choices for each flag to search.")] = ""
    num_trials: Annotated[int, About("The total number of trials in the search.", least=1, most=_MOST_TRIALS)] = 20
    num_seeds: Annotated[
        int, About("The number of fresh seeds on which to rerun the best settings.", least=1, most=_MOST_TRIALS)
    ] = 3


def tune(how: TuneConfig, train_flags: TrainFlags, texts: Mapping[str, str]) -> dict[str, Any]:
    """Runs or resumes a hyperparameter search, and scores the best settings on fresh seeds.

    Args:
        how: The search file, and the numbers of trials and of fresh seeds.
        train_flags: The parser of the agent's flags.
        texts: The flags of `train` that all trials share. Their `logdir` is the folder of the search.

    Returns:
        A dict with the best trial's `flags` and `flagfile`, their `scores` in `metric` on the fresh `seeds`, and the
        interquartile mean of those as `score`. It also has the number of the `best_trial`, the `best_trial_score`, and
        in `trials` the counts of complete, pruned and failed trials.
    """
    require(bool(how.search), "no search file was given: pass --search")
    optuna = import_extra("optuna", "tune", "tune")
    from sqlalchemy.exc import DatabaseError

    folder, shared = RunFolder(texts.get("logdir", "")), {name: x for name, x in texts.items() if name != "logdir"}
    require(not folder.flags.exists(), f"{folder.path} is a run's folder: give the search a --logdir of its own")

    config = train_flags.sources(shared).merged()
    spaces = environment_of(config).spaces

    def check(own: dict[str, str]) -> None:
        typed = train_flags.texts([f"--{name}={text}" for name, text in (shared | own).items()])
        resolve(train_flags.sources(typed), spaces)

    check({})
    search = read_search(user_path(how.search), describe(train_flags.config_class), check)
    with writing(folder.path):
        try:
            study = _Study(folder.path, config, shared, search)
            while study.work(how.num_trials):
                pass
            return study.confirm(how.num_seeds)
        except (optuna.exceptions.StorageInternalError, DatabaseError) as error:
            # Optuna's own message blames the data, so this reports SQLite's.
            raise OSError(f"study.db: {getattr(error.__cause__, 'orig', error.__cause__ or error)}") from None


class _Study:
    """An Optuna study, which parallel copies of the command share through SQLite.

    A trial belongs to the process that holds the lock on its folder.
    """

    def __init__(self, root: Path, config: RunConfig, shared: dict[str, str], search: Search) -> None:
        import optuna
        import sqlalchemy

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._optuna, self._root, self._shared = optuna, root, shared
        self._search, self._states = search, optuna.trial.TrialState
        self._seed, (self._metric, self._sign) = config.seed, criterion_of(config)
        identity = json.loads(json.dumps({"flags": shared, "search file": search}))
        with child_run.claimed(root, wait=True):
            url = sqlalchemy.URL.create("sqlite", database=str(root / "study.db")).render_as_string()
            self._storage = optuna.storages.RDBStorage(url, {"connect_args": {"timeout": 60}})
            self._study = optuna.create_study(
                storage=self._storage,
                study_name="tune",
                direction="maximize" if self._sign > 0 else "minimize",
                load_if_exists=True,
            )
            stored = searches.attributes(self._study.user_attrs, config.seed)
            # The first seed is stored first, so that no kill leaves the other attributes without it.
            attributes = {"first seed": config.seed * _SEEDS_PER_SEARCH} | identity | stored
            for key, value in identity.items():
                require(
                    _decisive(attributes[key]) == _decisive(value),
                    f"the search in {root} began with other {key}, {attributes[key]}: use a new --logdir",
                )
            for key in (key for key in attributes if key not in stored):
                self._study.set_user_attr(key, attributes[key])
            self._first_seed = attributes["first seed"]

    def work(self, count: int) -> bool:
        """Runs an unfinished trial, adds a new one, or waits for other copies. Returns whether work remains."""
        for number in self._unfinished():
            with child_run.claimed(self._folder(number)) as claim:
                if claim and number in self._unfinished():
                    self._run(number, claim)
                    return True
        with child_run.claimed(self._root, wait=True):
            if len(self._study.get_trials(deepcopy=False)) < count:
                self._study.ask()
                return True
        if waiting := bool(self._unfinished()):
            time.sleep(_WAIT_SECONDS)
        return waiting

    def confirm(self, count: int) -> dict[str, Any]:
        """Reruns the best settings on `count` fresh seeds, since selection biases the best trial's own score."""
        ends = [x.state.name.lower() for x in self._study.trials]
        if "complete" not in ends:
            raise TrainingError(f"no trial finished: see {self._folder(0) / child_run.LOG}")
        best, seeds = self._study.best_trial, [self._seed_of(_MOST_TRIALS + index) for index in range(count)]
        texts, file = self._shared | _texts(best.params), self._root / "best.cfg"
        with child_run.claimed(self._root, wait=True), replacing(file) as draft:
            draft.write_text("".join(flag_files.line(name, text) + "\n" for name, text in texts.items()), "utf-8")
        say(f"Trial {best.number} is the best, and its flags are in {file}. Running them on {count} fresh seeds.")
        scores = [self._confirmed(self._root / f"best-{best.number}/seed-{x}", texts | {"seed": str(x)}) for x in seeds]
        score = float(interquartile_mean(scores))
        say(f"On fresh seeds, {self._metric} is {score:.4g}: {', '.join(f'{x:.4g}' for x in scores)}.")
        return {
            "metric": self._metric,
            "score": score,
            "scores": scores,
            "seeds": seeds,
            "flags": _texts(best.params),
            "flagfile": str(file),
            "best_trial": best.number,
            "best_trial_score": best.value,
            "trials": {end: ends.count(end) for end in ("complete", "pruned", "fail")},
        }

    def _run(self, number: int, claim: IO[str]) -> None:
        own, chosen = self._open(number)
        folder, texts = RunFolder(self._folder(number)), self._shared | chosen | {"seed": str(self._seed_of(number))}
        reported, losing = dict(self._study.trials[number].intermediate_values), list[float]()

        def goes_on(rows: Iterable[Mapping[str, Any]]) -> bool:
            judged = max(reported, default=0)  # It is judged again, since a kill may have come before the verdict.
            budget = float(folder.read_flags().get("total_environment_frames", "inf"))
            for mark, score in pruning.scores_at_marks(rows, self._metric, budget).items():
                if mark not in reported:
                    own.report(reported.setdefault(mark, score), mark)
            complete = self._study.get_trials(deepcopy=False, states=[self._states.COMPLETE])
            due = [(mark, score) for mark, score in sorted(reported.items()) if mark >= judged]
            losing.extend(score for mark, score in due if pruning.is_losing(mark, score, complete, self._sign))
            return not losing

        fault = child_run.run(folder.path, texts, claim, goes_on)
        score = self._final_score(folder.path)
        sidecar_files.drop_contents(folder)
        if fault and losing:
            self._study.tell(own, state=self._states.PRUNED)
            self._say(own, f"was pruned at {self._metric} {losing[0]:.4g}")
        elif fault or score is None:
            self._fail(own, fault or f"it ended without a value of {self._metric}")
        else:
            self._study.tell(own, score)
            self._say(own, f"has {self._metric} {score:.4g}")

    def _open(self, number: int) -> tuple[Any, dict[str, str]]:
        """Returns a trial and its flags. It chooses those that it lacks, also after a kill while they were chosen."""
        with child_run.claimed(self._root, wait=True):
            seed = int(np.random.SeedSequence([number, self._seed]).generate_state(1)[0])
            sampler = self._optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIALS, constant_liar=True)
            # A `Study` keeps the trials that its sampler has seen until its next `ask`, so this takes a new one.
            study = self._optuna.load_study(study_name="tune", storage=self._storage, sampler=sampler)
            study_id = self._storage.get_study_id_from_name("tune")
            own = self._optuna.Trial(study, self._storage.get_trial_id_from_study_id_trial_number(study_id, number))
            return own, suggest(own, self._search)

    def _seed_of(self, number: int) -> int:
        return (self._first_seed + number) % 2**63

    def _fail(self, own: Any, fault: str) -> None:
        own.set_user_attr("fault", fault)
        self._study.tell(own, state=self._states.FAIL)
        self._say(own, f"failed ({fault})")

    def _say(self, own: Any, outcome: str) -> None:
        say(f"Trial {own.number} {outcome}: {' '.join(f'--{name}={x}' for name, x in _texts(own.params).items())}")

    def _confirmed(self, folder: Path, texts: Mapping[str, str]) -> float:
        with child_run.claimed(folder, wait=True) as claim:
            assert claim is not None
            fault = "" if (folder / ".finished").exists() else child_run.run(folder, texts, claim, lambda _: True)
            if fault or (score := self._final_score(folder)) is None:
                raise TrainingError(f"the best settings failed on a fresh seed, in {folder}: {fault or 'no score'}")
            sidecar_files.drop_contents(RunFolder(folder))
            (folder / ".finished").touch()
        return score

    def _final_score(self, folder: Path) -> float | None:
        score = None
        for row in RunFolder(folder).metric_rows():
            score = row.get(self._metric)
        return score

    def _unfinished(self) -> list[int]:
        return [x.number for x in self._study.get_trials(deepcopy=False, states=[self._states.RUNNING])]

    def _folder(self, number: int) -> Path:
        return self._root / f"trial-{number:03}"


def _decisive(values: Mapping[str, Any]) -> dict[str, Any]:
    """Leaves out the flags that a search may change as it goes on, such as `--device`."""
    return {name: x for name, x in values.items() if name not in OPERATIONAL or not isinstance(x, str)}


def _texts(params: Mapping[str, Any]) -> dict[str, str]:
    return {name: flag_text(value) for name, value in params.items()}
