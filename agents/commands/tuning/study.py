"""Runs the trials of a search side by side, and then runs the best settings again on fresh seeds."""

import contextlib
import dataclasses
import functools
import json
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import IO, Annotated, Any

import numpy as np

from seed_rl_lite.analysis.runs import OPERATIONAL, breaks_limit
from seed_rl_lite.analysis.statistics import interquartile_mean
from seed_rl_lite.config import flag_files
from seed_rl_lite.config.fields import About, Settings, describe, settings
from seed_rl_lite.config.flags import flag_text
from seed_rl_lite.config.resolving import resolve
from seed_rl_lite.console import say
from seed_rl_lite.errors import TrainingError, UserError, import_extra, require
from seed_rl_lite.hardware.plan import fitted
from seed_rl_lite.learner.run_stats import BEST_RETURN, criterion_of
from seed_rl_lite.storage import sidecar_files
from seed_rl_lite.storage.files import replacing, user_path, writing
from seed_rl_lite.storage.folder import RunFolder
from seed_rl_lite.storage.migrations import searches

from ...config import RunConfig
from ..children import child_run
from ..children.side_by_side import runs_at_once, side_by_side
from ..sources import environment_of
from ..train import with_observed
from ..train_flags import TrainFlags
from . import pruning
from .search import Search, extremes, read_search, suggest

# Each --seed owns a block of seeds. Trial n takes the nth, and the fresh seeds come after those of all trials.
_SEEDS_PER_SEARCH, _MOST_TRIALS = 100_000, 10_000
_RANDOM_TRIALS = 6
# With --deterministic, a trial waits for the trials that are at least this many before it, and learns only from those.
_DETERMINISTIC_LAG = 4
_WAIT_SECONDS = 0.5


@settings
class TuneConfig(Settings):
    """The flags that `tune` has in addition to those of `train`."""

    title = "Search"

    search: Annotated[str, About("A TOML file with a range or choices for each flag to search.")] = ""
    num_trials: Annotated[int, About("The total number of trials in the search.", least=1, most=_MOST_TRIALS)] = 20
    num_seeds: Annotated[
        int, About("The number of fresh seeds on which to rerun the best settings.", least=1, most=_MOST_TRIALS)
    ] = 3
    max_parallel_runs: Annotated[
        int | None, About("The most runs to train at once. With none, the cores and the memory decide.", least=1)
    ] = None


def tune(how: TuneConfig, train_flags: TrainFlags, texts: Mapping[str, str]) -> dict[str, Any]:
    """Runs or resumes a hyperparameter search, and scores the best settings on fresh seeds.

    Args:
        how: The search file, and the numbers of trials, of fresh seeds and of runs at once.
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

    sources = train_flags.sources(shared)
    sources, env = with_observed(sources, environment_of(sources.merged()))
    config = sources.merged()

    def resolved(own: Mapping[str, str]) -> RunConfig:
        typed = train_flags.texts([f"--{name}={text}" for name, text in {**shared, **own}.items()])
        return resolve(dataclasses.replace(train_flags.sources(typed), observed=sources.observed), env.spaces)

    def at_once(*candidates: Mapping[str, str]) -> int:
        """Returns how many runs may train side by side if each has the most demanding of these flags."""
        counts = []
        for own in candidates:
            with contextlib.suppress(UserError):  # A trial with such flags fails, and the search goes on.
                counts.append(runs_at_once(fitted(resolved(own), env), env))
        return min(min(counts, default=1), how.max_parallel_runs or _MOST_TRIALS)

    resolved({})
    search = read_search(user_path(how.search), describe(train_flags.config_class), resolved)
    with writing(folder.path):
        try:
            study = _Study(folder.path, config, shared, search)
            study.run_trials(how.num_trials, at_once({}, *extremes(search)))
            return study.confirm(how.num_seeds, at_once)
        except (optuna.exceptions.StorageInternalError, DatabaseError) as error:
            # Optuna's own message blames the data, so this reports SQLite's.
            raise OSError(f"study.db: {getattr(error.__cause__, 'orig', error.__cause__ or error)}") from None


class _Study:
    """An Optuna study, which this command's threads and any copies of the command share through SQLite.

    A trial belongs to the thread that holds the lock on its folder.
    """

    def __init__(self, root: Path, config: RunConfig, shared: dict[str, str], search: Search) -> None:
        import optuna
        import sqlalchemy

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._optuna, self._root, self._shared = optuna, root, shared
        self._search, self._states = search, optuna.trial.TrialState
        self._seed, (self._metric, self._sign) = config.seed, criterion_of(config)
        self._is_limited = config.cost_limit is not None or "cost_limit" in search
        self._metric = BEST_RETURN if self._is_limited else self._metric
        self._deterministic = config.deterministic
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

    def run_trials(self, count: int, most: int) -> None:
        """Runs up to `most` trials at once, until the study has `count` trials and all have ended."""
        most = min(most, _DETERMINISTIC_LAG) if self._deterministic else most
        while left := len(self._unfinished()) + max(0, count - len(self._trials())):
            jobs = [functools.partial(self._work, count)] * min(left, most)
            side_by_side(jobs, most, deterministic=self._deterministic)
            if self._unfinished():  # Other copies have them, and may be killed before they end.
                time.sleep(_WAIT_SECONDS)

    def confirm(self, count: int, at_once: Callable[[Mapping[str, str]], int]) -> dict[str, Any]:
        """Reruns the best settings on `count` fresh seeds, since selection biases the best trial's own score.

        `at_once` gives the number of runs with the given flags that may train side by side.
        """
        ends = [x.state.name.lower() for x in self._study.trials]
        if "complete" not in ends:
            raise TrainingError(
                f"no trial finished{' within --cost_limit' * self._is_limited}: see {self._folder(0) / child_run.LOG}"
            )
        best, seeds = self._study.best_trial, [self._seed_of(_MOST_TRIALS + index) for index in range(count)]
        texts, file = self._shared | _texts(best.params), self._root / "best.cfg"
        with child_run.claimed(self._root, wait=True), replacing(file) as draft:
            draft.write_text("".join(flag_files.line(name, text) + "\n" for name, text in texts.items()), "utf-8")
        say(f"Trial {best.number} is the best, and its flags are in {file}. Running them on {count} fresh seeds.")
        jobs = [functools.partial(self._confirmed, self._root / f"best-{best.number}", texts, seed) for seed in seeds]
        scores = side_by_side(jobs, at_once(_texts(best.params)), deterministic=self._deterministic)
        score = float(interquartile_mean(scores))
        say(f"On fresh seeds, {self._metric} is {score:.4g}: {', '.join(f'{x:.4g}' for x in scores)}.")
        over = [seed for seed in seeds if self._breaks_limit(self._root / f"best-{best.number}" / f"seed-{seed}")]
        if over:
            say(f"These flags break --cost_limit on {len(over)} of the {count} fresh seeds.")
        return ({"over_cost_limit": over} if self._is_limited else {}) | {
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

    def _work(self, count: int, stopping: threading.Event, variables: Mapping[str, str]) -> None:
        """Runs one trial after another, until all `count` have ended or belong to others."""
        while not stopping.is_set():
            if self._run_unclaimed(stopping, variables):
                continue
            with child_run.claimed(self._root, wait=True):
                if (number := len(self._trials())) >= count:
                    return
                if self._is_ready(number):
                    self._study.ask()
                    continue
            stopping.wait(_WAIT_SECONDS)

    def _run_unclaimed(self, stopping: threading.Event, variables: Mapping[str, str]) -> bool:
        """Runs the first unfinished trial that belongs to no one, and returns whether there was one."""
        for number in filter(self._is_ready, self._unfinished()):
            with child_run.claimed(self._folder(number)) as claim:
                if claim and number in self._unfinished():
                    self._run(number, claim, stopping, variables)
                    return True
        return False

    def _run(self, number: int, claim: IO[str], stopping: threading.Event, variables: Mapping[str, str]) -> None:
        own, chosen = self._open(number)
        folder, texts = RunFolder(self._folder(number)), self._shared | chosen | {"seed": str(self._seed_of(number))}
        reported, losing = dict(self._trials()[number].intermediate_values), list[float]()

        def goes_on(rows: Iterable[Mapping[str, Any]]) -> bool:
            judged = max(reported, default=0)  # It is judged again, since a kill may have come before the verdict.
            budget = float(folder.read_flags().get("total_environment_frames", "inf"))
            for mark, score in pruning.scores_at_marks(rows, self._metric, budget).items():
                if mark not in reported:
                    own.report(reported.setdefault(mark, score), mark)
            complete = [x for x in self._known_to(number) if x.state == self._states.COMPLETE]
            complete = [] if self._is_limited else complete  # An early return may be high because it breaks the limit.
            due = [(mark, score) for mark, score in sorted(reported.items()) if mark >= judged]
            losing.extend(score for mark, score in due if pruning.is_losing(mark, score, complete, self._sign))
            return not losing and not stopping.is_set()

        fault = child_run.run(folder.path, texts, claim, goes_on, variables)
        if fault and not losing and stopping.is_set():
            return
        score = self._final_score(folder.path)
        sidecar_files.drop_contents(folder)
        if fault and losing:
            self._study.tell(own, state=self._states.PRUNED)
            self._say(own, f"was pruned at {self._metric} {losing[0]:.4g}")
        elif fault or score is None:
            self._fail(own, fault or f"it ended without a value of {self._metric}")
        elif self._breaks_limit(folder.path):  # The sampler ranks a pruned trial below every complete one.
            self._study.tell(own, state=self._states.PRUNED)
            self._say(own, "breaks --cost_limit")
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
            trial_id = self._storage.get_trial_id_from_study_id_trial_number(study_id, number)
            own = self._optuna.Trial(study, trial_id)
            if self._deterministic:  # The sampler would see every trial of its study, so it gets a smaller one.
                known = self._optuna.create_study(sampler=sampler, direction=study.direction)
                known.add_trials(self._known_to(number))
                suggest(choice := known.ask(), self._search)
                for name in choice.params.keys() - own.params.keys():
                    kind = choice.distributions[name]
                    self._storage.set_trial_param(trial_id, name, kind.to_internal_repr(choice.params[name]), kind)
                own = self._optuna.Trial(study, trial_id)
            return own, suggest(own, self._search)

    def _known_to(self, number: int) -> list[Any]:
        """Returns the trials that may decide a trial's flags, and whether it is pruned."""
        return self._trials()[: max(0, number + 1 - _DETERMINISTIC_LAG) if self._deterministic else None]

    def _is_ready(self, number: int) -> bool:
        return not self._deterministic or all(x.state.is_finished() for x in self._known_to(number))

    def _seed_of(self, number: int) -> int:
        return (self._first_seed + number) % 2**63

    def _fail(self, own: Any, fault: str) -> None:
        own.set_user_attr("fault", fault)
        self._study.tell(own, state=self._states.FAIL)
        self._say(own, f"failed ({fault})")

    def _say(self, own: Any, outcome: str) -> None:
        say(f"Trial {own.number} {outcome}: {' '.join(f'--{name}={x}' for name, x in _texts(own.params).items())}")

    def _confirmed(
        self, parent: Path, texts: Mapping[str, str], seed: int, stopping: threading.Event, variables: Mapping[str, str]
    ) -> float:
        folder, texts, fault = parent / f"seed-{seed}", {**texts, "seed": str(seed)}, ""
        with child_run.claimed_in_turn(folder, stopping) as claim:
            if claim is None:
                raise TrainingError(f"the run in {folder} was stopped")
            if not (folder / ".finished").exists():
                fault = child_run.run(folder, texts, claim, lambda _: not stopping.is_set(), variables)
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

    def _breaks_limit(self, folder: Path) -> bool:
        run = RunFolder(folder)
        return self._is_limited and breaks_limit(run.read_flags(), run.read_metrics()[-1])

    def _trials(self) -> list[Any]:
        return self._study.get_trials(deepcopy=False)

    def _unfinished(self) -> list[int]:
        return [x.number for x in self._study.get_trials(deepcopy=False, states=[self._states.RUNNING])]

    def _folder(self, number: int) -> Path:
        return self._root / f"trial-{number:03}"


def _decisive(values: Mapping[str, Any]) -> dict[str, Any]:
    """Leaves out the flags that a search may change as it goes on, such as `--device`."""
    return {name: x for name, x in values.items() if name not in OPERATIONAL or not isinstance(x, str)}


def _texts(params: Mapping[str, Any]) -> dict[str, str]:
    return {name: flag_text(value) for name, value in params.items()}
