"""A run from its first step to its export."""

import contextlib
import functools
import logging
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from seed_rl_lite.actors.pool import Pool
from seed_rl_lite.errors import TrainingError
from seed_rl_lite.learner.devices import Placement
from seed_rl_lite.learner.loop import Learner
from seed_rl_lite.runs import checkpoints, companions, progress
from seed_rl_lite.runs.callbacks import Run
from seed_rl_lite.runs.examiner import Examiner
from seed_rl_lite.runs.export import Exporter
from seed_rl_lite.runs.folder import RunFolder
from seed_rl_lite.runs.metrics import Metrics
from seed_rl_lite.runs.profiler import Profiler
from seed_rl_lite.runs.recipe import Recipe
from seed_rl_lite.runs.review import Reviewer
from seed_rl_lite.runs.served import LoadedPolicy
from seed_rl_lite.runs.state import RunState

_log = logging.getLogger(__name__)
# Rows come often at first, so that a short run has a curve too.
_SHORTEST_REPORT_SECONDS, _LONGEST_REPORT_SECONDS = 0.2, 3.0
_HURRIED_SECONDS = 2.0  # How long a second Ctrl-C waits for the update that is under way.


class Training:
    def __init__(
        self, recipe: Recipe, folder: RunFolder, placement: Placement, defaults: Mapping[str, Any], pool: Pool
    ) -> None:
        self._recipe, self._folder, self._placement, self._pool = recipe, folder, placement, pool
        self._config = recipe.config
        with tf.device(placement.devices[0]):
            self._state = RunState(recipe)
            resumed = self._state.open(folder)
        if not resumed:
            folder.write_defaults(defaults)
            folder.write_flags(self._config.values())
        self._ledger = self._state.ledger
        self._first_step = self._saved_steps = self._ledger.steps
        self._logged: dict[str, float | None] = {}  # By callbacks.
        self._failed = self._told_to_stop = False

    def run(self, signals: list[int]) -> dict[str, Any]:
        ledger = self._ledger

        def stopping() -> bool:
            return bool(signals) or self._failed

        with contextlib.ExitStack() as stack:
            learner = self._open(stack, stopping)
            first_second = ledger.seconds
            examiner = Examiner(self._recipe, ledger, learner, self._policy, stopping)
            try:
                self._loop(examiner, signals)
                learner.settle()
                if not signals and not examiner.out_of_patience:
                    examiner.follow(final=True)
                self._metrics.tick()
                self._save()
                row = self._report(final=True)
                companions.write_calls(self._folder, ledger.steps, self._pool.calls if ledger.steps else ())
            except BaseException as error:
                hurried = isinstance(error, KeyboardInterrupt)
                self._pool.close_seconds /= 20 if hurried else 1
                self._salvage(hurried)
                raise
        if not ledger.steps:
            progress.say("Stopped before the first update.")
            return row
        self._export()
        self._conclude(row, ledger.seconds - first_second, examiner.out_of_patience, interrupted=bool(signals))
        return row

    def _open(self, stack: contextlib.ExitStack, stopping: Callable[[], bool]) -> Learner:
        config, ledger, source = self._config, self._ledger, self._recipe.source
        stack.enter_context(tf.device(self._placement.devices[0]))
        acting_rng, feed_rng = np.random.default_rng([config.seed, ledger.steps]).spawn(2)
        self._feed = feed = self._state.make_feed(feed_rng)
        stack.callback(feed.close)
        feed.open(source.make)
        if ledger.steps:
            companions.read_contents(self._folder, ledger.steps, feed.refill)
        self._learner = Learner(self._state.agent, feed, self._pool, self._placement, ledger, acting_rng, stopping)
        stack.callback(self._learner.close)
        self._announce()
        self._metrics = stack.enter_context(
            contextlib.closing(Metrics(self._folder, ledger, config.num_action_repeats))
        )
        total_steps = math.ceil(config.total_environment_frames / config.num_action_repeats)
        self._bar = stack.enter_context(contextlib.closing(progress.Progress(ledger.steps, total_steps)))
        self._reviewer = Reviewer(config, config.concerns, source.spaces, ledger)
        return self._learner

    def _announce(self) -> None:
        config = self._config
        actors = f"{config.num_actors} actor{'s' * (config.num_actors != 1)}" if config.num_actors else "no actors"
        opening = f"Resuming from step {self._ledger.steps:,}:" if self._first_step else "Training"
        acting = f"{config.num_envs} environments in groups of {config.env_batch_size}, {actors}; "
        progress.say(
            f"{opening} {config.agent} on {self._recipe.source.name}; {acting * config.needs_actors}"
            f"device {self._placement}{f', acting in {self._learner.engine}' * config.needs_actors}"
        )

    def _loop(self, examiner: Examiner, signals: list[int]) -> None:
        config, ledger, learner, metrics = self._config, self._ledger, self._learner, self._metrics
        began = reported_at = metrics.tick()
        reported_steps, next_save = ledger.steps, began + config.save_checkpoint_secs
        with contextlib.closing(Profiler(self._folder.path, ledger.updates)) as profiler:
            while not (learner.finished or signals or self._told_to_stop or examiner.out_of_patience):
                learner.turn()
                examined, now = examiner.follow(), metrics.tick()
                if config.profile:
                    profiler.follow(ledger.updates)
                interval = (
                    max((now - began) / 40, _SHORTEST_REPORT_SECONDS) if ledger.steps > reported_steps else math.inf
                )
                if examined or now - reported_at >= min(interval, _LONGEST_REPORT_SECONDS):
                    self._report()
                    reported_at, reported_steps = metrics.tick(), ledger.steps
                if now >= next_save:
                    learner.settle()
                    self._save()
                    next_save = metrics.tick() + config.save_checkpoint_secs

    def _report(self, final: bool = False) -> dict[str, Any]:
        row = self._metrics.measure(self._learner.busy_seconds())
        try:
            for callback in self._recipe.callbacks:
                callback(Run(row, self._logged, self._policy, self._pool, self._stop))
        finally:
            row = row | self._logged
            self._metrics.write(row)
        self._bar.show(row, final)
        self._reviewer.follow(row)
        return row

    def _stop(self) -> None:
        self._told_to_stop = True

    def _policy(self) -> LoadedPolicy:
        return self._exporter.live(self._learner.settled_weights(), self._ledger.steps)

    @functools.cached_property
    def _exporter(self) -> Exporter:
        return Exporter(self._state.agent.policy, self._state.about)

    def _conclude(self, row: dict[str, Any], seconds: float, out_of_patience: bool, interrupted: bool) -> None:
        config, ledger, learner = self._config, self._ledger, self._learner
        ledger.episodes.info.name_absent_keys()
        if ledger.steps > self._first_step:
            progress.say(progress.summary(ledger.steps - self._first_step, seconds, learner.busy_seconds()))
            if not learner.has_learned:
                _log.warning("no gradient step was taken, so the policy is as it was: %s", self._feed.why_idle())
            elif not interrupted and not self._told_to_stop:
                self._reviewer.conclude(row)
        elif not interrupted and not out_of_patience and not self._told_to_stop:
            progress.say("Nothing was trained: the run has met its --total_environment_frames or --target_return.")
        if out_of_patience:
            progress.say(f"--patience={config.patience} is used up: {config.criterion.metric} has stopped improving.")
        finished = learner.finished or self._told_to_stop or out_of_patience
        ending = "Finished." if finished else "Stopped; the same command resumes."
        progress.say(f"{ending} The policy at step {ledger.steps:,} is in {self._folder.model()}")

    def _save(self) -> None:
        folder, steps = self._folder, self._ledger.steps
        if steps == self._saved_steps:
            return
        companions.write_calls(folder, steps, self._pool.calls)
        companions.write_contents(folder, steps, self._feed.contents())
        checkpoints.save(folder.checkpoints, self._state.checkpoint())
        companions.drop_other_contents(folder, steps)
        if self._saved_steps == self._first_step > 0:  # Until now, the folder told of the run as it was.
            folder.write_flags(self._config.values())
            if self._state.forgot_best and (best := folder.model(best=True)).exists():
                best.replace(best.with_name(f"{best.name}-until-{self._first_step}"))
        self._saved_steps = steps
        self._metrics.show(self._state.agent.add_ons.pictures())

    def _salvage(self, hurried: bool) -> None:
        """The failure that led here is the one to report, whatever else goes wrong."""
        self._failed = True
        with contextlib.suppress(Exception):
            if self._learner.salvage(_HURRIED_SECONDS if hurried else None):
                self._save()
                if self._ledger.steps and not hurried:
                    self._export()
        if self._ledger.steps != self._saved_steps:
            _log.warning("no new checkpoint was saved; the earlier ones stand")

    def _export(self) -> None:
        policy, ledger = self._state.agent.policy, self._ledger
        exporter, last = self._exporter, [weight.value for weight in policy.weights]
        exporter.write(self._folder.model(), last, ledger.steps)
        if ledger.steps > self._first_step or not self._state.forgot_best:
            exporter.write(self._folder.model(best=True), ledger.best_weights or last, ledger.steps)


@contextlib.contextmanager
def out_of_memory_explained() -> Iterator[None]:
    try:
        yield
    except (MemoryError, tf.errors.ResourceExhaustedError):
        raise TrainingError(
            "the run ran out of memory: lower --batch_size, --unroll_length, --num_envs, --mlp_sizes or "
            "--replay_buffer_size"
        ) from None
