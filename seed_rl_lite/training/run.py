"""Drives a run from its first step to its export, with its reports, evaluations and checkpoints."""

import contextlib
import logging
import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from seed_rl_lite.actors.pool import Pool
from seed_rl_lite.console import alert, say
from seed_rl_lite.errors import TrainingError, WriteError
from seed_rl_lite.export.loaded_policy import LoadedPolicy
from seed_rl_lite.hardware.devices import Placement
from seed_rl_lite.learner.loop import Learner
from seed_rl_lite.learner.run_spec import RunSpec
from seed_rl_lite.learner.run_stats import criterion_of
from seed_rl_lite.storage import sidecar_files
from seed_rl_lite.storage.folder import RunFolder
from seed_rl_lite.storage.state import RunState
from seed_rl_lite.training import progress
from seed_rl_lite.training.callbacks import Run
from seed_rl_lite.training.health_checks import HealthChecks
from seed_rl_lite.training.metrics import Metrics
from seed_rl_lite.training.periodic_eval import PeriodicEval
from seed_rl_lite.training.profiler import Profiler
from seed_rl_lite.training.saving import Saver
from seed_rl_lite.training.team_feeds import TeamFeeds

_log = logging.getLogger(__name__)
# Metrics are reported more often at first, so that even a short run has a learning curve.
_SHORTEST_REPORT_SECONDS, _LONGEST_REPORT_SECONDS = 0.2, 3.0
_HURRIED_SECONDS = 2.0  # How long a second Ctrl-C waits for the update that is under way.


class Training:
    """One launch of a run. Constructing it builds the agent, and restores the folder's checkpoint if there is one."""

    def __init__(
        self, run_spec: RunSpec, folder: RunFolder, placement: Placement, pool: Pool, policy_class: type[LoadedPolicy]
    ) -> None:
        self._run_spec, self._folder, self._placement, self._pool = run_spec, folder, placement, pool
        self._config, self._policy_class = run_spec.config, policy_class
        for note in run_spec.notes:
            say(note)
        objects = run_spec.objects()  # Before the add-ons are built, which changes them.
        with tf.device(placement.devices[0]):
            self._state = RunState(run_spec)
            resumed = self._state.open(folder)
        self._saver = Saver(run_spec, folder, self._state, objects, pool.calls)
        if not resumed:
            sidecar_files.drop_contents(folder)
            self._saver.write_settings()
        self._stats = self._state.stats
        self._first_step = self._called_back_at = self._stats.steps
        self._logged: dict[str, float | None] = {}  # The metrics that callbacks have logged.
        self._failed = self._told_to_stop = False
        self._collapse = ""

    def run(self, signals: list[int]) -> dict[str, Any]:
        """Trains until the run ends or `signals` gains an entry, then saves and exports. Returns the last metrics."""
        stats = self._stats

        def stopping() -> bool:
            return bool(signals) or self._failed

        with contextlib.ExitStack() as stack:
            learner = self._open(stack, stopping)
            first_second = stats.seconds
            periodic_eval = PeriodicEval(
                self._run_spec, stats, learner, self._policies_to_evaluate, stopping, self._evaluated
            )
            try:
                self._loop(periodic_eval, signals)
                learner.settle()
                if not signals and not periodic_eval.out_of_patience:
                    periodic_eval.run_due(final=True)
                    self._doubt_collapse(periodic_eval)
                self._metrics.tick()
                self._save()
                row = self._report(final=True)
                self._save()  # A callback may have called the environments.
                contents = self._feeds.contents()
            except BaseException as error:
                hurried = isinstance(error, KeyboardInterrupt)
                self._pool.close_seconds /= 20 if hurried else 1
                self._salvage(hurried)
                raise
        if not stats.steps:
            say("Stopped before the first update.")
            return row
        self._collapse = self._saver.export()
        self._saver.save_contents(contents, final=True)
        self._conclude(row, stats.seconds - first_second, periodic_eval.out_of_patience, interrupted=bool(signals))
        return row

    def _open(self, stack: contextlib.ExitStack, stopping: Callable[[], bool]) -> Learner:
        """Creates the feed, the learner and the reporting objects, and registers their cleanup with `stack`."""
        config, stats, source = self._config, self._stats, self._run_spec.source
        stack.enter_context(tf.device(self._placement.devices[0]))
        acting_rng, *feed_rngs = np.random.default_rng([config.seed, stats.steps]).spawn(1 + len(self._state.teams))
        self._feeds = feeds = TeamFeeds(self._state, feed_rngs, source.make, stack)
        if self._pool.calls:
            feeds.envs_called(self._pool.calls)
        if stats.steps and not self._state.new_task:
            sidecar_files.read_contents(self._folder, feeds.refill)
        self._learner = Learner(feeds.trainees, self._pool, self._placement, stats, acting_rng, stopping)
        stack.callback(self._learner.close)
        self._announce()
        self._metrics = stack.enter_context(contextlib.closing(Metrics(self._folder, stats, config.num_action_repeats)))
        total_steps = math.ceil(config.total_environment_frames / config.num_action_repeats)
        self._bar = stack.enter_context(contextlib.closing(progress.Progress(stats.steps, total_steps)))
        self._health_checks = HealthChecks(config, source.spaces, stats)
        return self._learner

    def _announce(self) -> None:
        config = self._config
        actors = f"{config.num_actors} actor{'s' * (config.num_actors != 1)}" if config.num_actors else "no actors"
        opening = f"Resuming from step {self._stats.steps:,}:" if self._first_step else "Training"
        acting = f"{config.num_envs} environments in groups of {config.env_batch_size}, {actors}; "
        if (game := self._run_spec.source.game) and config.needs_actors:
            teams = f", with the teams {', '.join(self._state.teams)}" * (len(game.teams) > 1)
            games = config.num_envs // len(game.players)
            acting = f"{games} game{'s' * (games != 1)} of {len(game.players)} players{teams}, {actors}; "
        acting = f"up to {config.num_envs} at once; " if config.serve else acting
        say(
            f"{opening} {config.agent} on {self._run_spec.source.name}; {acting * config.needs_actors}"
            f"device {self._placement}{f', acting in {self._learner.engine}' * config.needs_actors}"
        )

    def _loop(self, periodic_eval: PeriodicEval, signals: list[int]) -> None:
        config, stats, learner, metrics = self._config, self._stats, self._learner, self._metrics
        began = reported_at = metrics.tick()
        reported_steps, next_save = stats.steps, began + config.save_checkpoint_secs
        with contextlib.closing(Profiler(self._folder.path, stats.updates)) as profiler:
            while not (learner.finished or signals or self._told_to_stop or periodic_eval.out_of_patience):
                learner.turn()
                if learner.is_compiling:  # XLA releases the GIL, and acting will soon have to wait for it.
                    for exporter in self._saver.exporters.values():
                        exporter.prepare()
                evaluated, now = periodic_eval.run_due(), metrics.tick()
                if config.profile:
                    profiler.on_updates(stats.updates)
                interval = (
                    max((now - began) / 40, _SHORTEST_REPORT_SECONDS) if stats.steps > reported_steps else math.inf
                )
                if evaluated or now - reported_at >= min(interval, _LONGEST_REPORT_SECONDS):
                    self._report()
                    reported_at, reported_steps = metrics.tick(), stats.steps
                if now >= next_save and not (learner.finished or self._told_to_stop):
                    learner.settle()
                    if self._save():
                        self._saver.save_contents(self._feeds.contents())
                    next_save = metrics.tick() + config.save_checkpoint_secs

    def _report(self, final: bool = False) -> dict[str, Any]:
        row = self._metrics.measure(self._learner.busy_seconds())
        is_new, self._called_back_at, known = row["steps"] > self._called_back_at, row["steps"], len(self._pool.calls)
        try:
            for callback in self._run_spec.callbacks if is_new else ():
                callback(Run(row, self._logged, self._policies, self._pool, self._stop))
            if calls := self._pool.calls[known:]:
                self._learner.settle()  # The feed belongs to the trainer's thread, which is then idle.
                self._feeds.envs_called(calls)
        finally:
            if self._pool.calls[known:]:  # The unrolls under way still hold episodes of the earlier task.
                self._stats.change_task(self._learner.steps + self._config.num_envs * self._config.unroll_length)
            row = row | self._logged
            self._metrics.write(row)
        self._bar.show(row, final)
        self._health_checks.check(row)
        return row

    def _doubt_collapse(self, periodic_eval: PeriodicEval) -> None:
        """Lets the last policy stand if the scores suggest a collapse, but it plays as well as the best."""
        stats = self._stats
        if self._config.competitive and stats.steps > self._first_step and self._state.checkpoint().collapse():
            stats.evaluations.holds_its_own = periodic_eval.holds_its_own(self._policies(stats.best_weights))
        # After `call_envs`, a new environment would pose another task than the run's.
        if stats.steps == self._first_step or stats.evaluations.criterion or self._pool.calls:
            return
        if self._state.checkpoint().collapse() and periodic_eval.plays_as_well(self._policies(stats.best_weights)):
            stats.change_task(stats.steps)

    def _stop(self) -> None:
        self._told_to_stop = True

    def _policies(self, weights: Sequence[Any] = ()) -> dict[str, LoadedPolicy]:
        """Returns each team's policy by name, with its `weights`, or else as it is after the updates so far."""
        exporters = zip(self._saver.exporters.items(), weights or self._learner.settled_weights(), strict=True)
        return {name: exporter.live(own, self._stats.steps, self._policy_class) for (name, exporter), own in exporters}

    def _evaluated(self, metrics: Mapping[str, float | None]) -> None:
        for team in self._state.teams.values():
            team.agent.after_evaluation(metrics)

    def _policies_to_evaluate(self) -> dict[str, LoadedPolicy]:
        policies = self._policies()
        for name, policy in policies.items():
            self._state.teams[name].agent.before_evaluation(policy)
        return policies

    def _conclude(self, row: dict[str, Any], seconds: float, out_of_patience: bool, interrupted: bool) -> None:
        """Prints how the run ended, with any warnings about what it learned."""
        config, stats, learner = self._config, self._stats, self._learner
        stats.episodes.info.name_absent_keys()
        if stats.steps > self._first_step:
            say(
                progress.summary(
                    stats.steps - self._first_step, seconds, learner.busy_seconds(), config, self._placement
                )
            )
            if (idle := learner.idle_teams()) and not interrupted:
                names, advice = list(self._state.teams), self._feeds.trainees[idle[0]].feed.why_idle()
                whose = f" of {', '.join(names[team] for team in idle)}" * (len(names) > 1)
                _log.warning("no gradient step was taken, so the policy%s is unchanged: %s", whose, advice)
            elif not interrupted and not self._told_to_stop:
                self._health_checks.conclude(row, self._collapse)
        elif not interrupted and not out_of_patience and not self._told_to_stop:
            say("Nothing was trained: the run has met its --total_environment_frames or --target_return.")
        if out_of_patience:
            say(f"--patience={config.patience} is used up: {criterion_of(config).metric} has stopped improving.")
        finished = learner.finished or self._told_to_stop or out_of_patience
        if finished:
            self._saver.mark_finished()
        ending = "Finished." if finished else "Stopped; the same command resumes."
        which = "best policy" if self._collapse else f"policy at step {stats.steps:,}"
        if self._collapse:
            alert(f"The last policy, in {self._folder.model('last')}, is passed over because {self._collapse}.")
        each = f", for each of the teams {', '.join(self._state.teams)}," * (len(self._state.teams) > 1)
        say(f"{ending} The {which}{each} is in {self._folder.model()}")

    def _save(self) -> bool:
        if saved := self._saver.save():
            for agent, _, suffix in self._feeds.trainees:
                self._metrics.show({name + suffix: x for name, x in agent.add_ons.pictures().items()})
        return saved

    def _salvage(self, hurried: bool) -> None:
        """Tries to save after a failure. It suppresses its own errors, so that the original failure is reported."""
        self._failed, failure = True, sys.exception()
        with contextlib.suppress(Exception):
            if self._learner.salvage(_HURRIED_SECONDS if hurried else None):
                self._saver.save()
                if self._stats.steps and not hurried:
                    with contextlib.suppress(Exception):
                        self._saver.export()
                    self._saver.save_contents(self._feeds.contents(), final=True)
        if self._stats.steps != self._saver.saved_steps and not isinstance(failure, WriteError):
            _log.warning("no new checkpoint was saved; the earlier ones are intact")


@contextlib.contextmanager
def out_of_memory_explained() -> Iterator[None]:
    """Turns an out-of-memory error into a `TrainingError` that names the flags to lower."""
    try:
        yield
    except (MemoryError, tf.errors.ResourceExhaustedError):
        raise TrainingError(
            "the run ran out of memory: lower --batch_size, --unroll_length, --num_envs, --mlp_sizes or "
            "--replay_buffer_size"
        ) from None
