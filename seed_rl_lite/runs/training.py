"""A run from its first step to its export."""

import contextlib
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
from seed_rl_lite.runs import checkpoints, progress
from seed_rl_lite.runs.export import Exporter
from seed_rl_lite.runs.folder import RunFolder
from seed_rl_lite.runs.metrics import Metrics
from seed_rl_lite.runs.profiler import Profiler
from seed_rl_lite.runs.recipe import Recipe
from seed_rl_lite.runs.review import Reviewer
from seed_rl_lite.runs.state import RunState

_log = logging.getLogger(__name__)
# Rows come often at first, so that a short run has a curve too.
_SHORTEST_REPORT_SECONDS, _LONGEST_REPORT_SECONDS = 0.2, 3.0
_HURRIED_SECONDS = 2.0  # How long a second Ctrl-C waits for the update that is under way.


class Training:
    def __init__(self, recipe: Recipe, folder: RunFolder, placement: Placement, defaults: Mapping[str, Any]) -> None:
        config, source = recipe.config, recipe.source
        self._config, self._folder, self._placement = config, folder, placement
        with tf.device(placement.devices[0]):
            self._state = RunState(recipe)
            resumed = self._state.open(folder)
        if not resumed:
            folder.write_defaults(defaults)
            folder.write_flags(config.values())
        self._source, self._ledger = source, self._state.ledger
        self._saved_steps, self._failed = self._ledger.steps, False
        self._first_step = self._ledger.steps

    def run(self, pool: Pool, signals: list[int]) -> dict[str, Any]:
        config, ledger = self._config, self._ledger
        reviewer = Reviewer(config, config.concerns, self._source.spaces, ledger)
        with contextlib.ExitStack() as stack:
            stack.enter_context(tf.device(self._placement.devices[0]))
            acting_rng, feed_rng = np.random.default_rng([config.seed, ledger.steps]).spawn(2)
            feed, agent = self._state.make_feed(feed_rng), self._state.agent
            feed.open(self._source.make)
            stack.callback(feed.close)
            learner = Learner(
                agent, feed, pool, self._placement, ledger, acting_rng, lambda: bool(signals) or self._failed
            )
            stack.callback(learner.close)
            self._announce(learner)
            metrics = stack.enter_context(contextlib.closing(Metrics(self._folder, ledger, config.num_action_repeats)))
            total_steps = math.ceil(config.total_environment_frames / config.num_action_repeats)
            bar = stack.enter_context(contextlib.closing(progress.Progress(ledger.steps, total_steps)))
            first_step, first_second = self._first_step, ledger.seconds

            def report(final: bool = False) -> dict[str, Any]:
                row = metrics.write(learner.busy_seconds())
                bar.show(row, final)
                reviewer.follow(row)
                return row

            try:
                self._loop(learner, metrics, report, signals)
                learner.settle()
                metrics.tick()
                self._save()
                row = report(final=True)
            except BaseException as error:
                hurried = isinstance(error, KeyboardInterrupt)
                pool.close_seconds /= 20 if hurried else 1
                self._salvage(learner, hurried)
                raise
        if not ledger.steps:
            progress.say("Stopped before the first update.")
            return row
        self._export()
        ledger.episodes.info.name_absent_keys()
        if ledger.steps == first_step:
            if not signals:
                progress.say("Nothing was trained: the run has met its --total_environment_frames or --target_return.")
        else:
            progress.say(
                progress.summary(ledger.steps - first_step, ledger.seconds - first_second, learner.busy_seconds())
            )
            if not learner.has_learned:
                _log.warning("no gradient step was taken, so the policy is as it was: %s", feed.why_idle())
            elif not signals:
                reviewer.conclude(row)
        ending = "Finished." if learner.finished else "Stopped; the same command resumes."
        progress.say(f"{ending} The policy at step {ledger.steps:,} is in {self._folder.model()}")
        return row

    def _announce(self, learner: Learner) -> None:
        config = self._config
        actors = f"{config.num_actors} actor{'s' * (config.num_actors != 1)}" if config.num_actors else "no actors"
        opening = f"Resuming from step {self._ledger.steps:,}:" if self._first_step else "Training"
        progress.say(
            f"{opening} {config.agent} on {self._source.name}; {config.num_envs} environments in groups of "
            f"{config.env_batch_size}, {actors}; device {self._placement}, acting in {learner.engine}"
        )

    def _loop(self, learner: Learner, metrics: Metrics, report: Callable[[], object], signals: list[int]) -> None:
        config, ledger = self._config, self._ledger
        began = reported_at = metrics.tick()
        reported_steps, next_save = ledger.steps, began + config.save_checkpoint_secs
        with contextlib.closing(Profiler(self._folder.path, ledger.updates)) as profiler:
            while not learner.finished and not signals:
                learner.turn()
                now = metrics.tick()
                if config.profile:
                    profiler.follow(ledger.updates)
                interval = (
                    max((now - began) / 40, _SHORTEST_REPORT_SECONDS) if ledger.steps > reported_steps else math.inf
                )
                if now - reported_at >= min(interval, _LONGEST_REPORT_SECONDS):
                    report()
                    reported_at, reported_steps = now, ledger.steps
                if now >= next_save:
                    learner.settle()
                    self._save()
                    next_save = metrics.tick() + config.save_checkpoint_secs

    def _save(self) -> None:
        if self._ledger.steps != self._saved_steps:
            checkpoints.save(self._folder.checkpoints, self._state.checkpoint())
            if self._saved_steps == self._first_step > 0:  # Until now, the folder told of the run as it was.
                self._folder.write_flags(self._config.values())
                if self._state.forgot_best and (best := self._folder.model(best=True)).exists():
                    best.replace(best.with_name(f"{best.name}-until-{self._first_step}"))
            self._saved_steps = self._ledger.steps

    def _salvage(self, learner: Learner, hurried: bool) -> None:
        """The failure that led here is the one to report, whatever else goes wrong."""
        self._failed = True
        with contextlib.suppress(Exception):
            if learner.salvage(_HURRIED_SECONDS if hurried else None):
                self._save()
                if self._ledger.steps and not hurried:
                    self._export()
        if self._ledger.steps != self._saved_steps:
            _log.warning("no new checkpoint was saved; the earlier ones stand")

    def _export(self) -> None:
        policy, ledger = self._state.agent.policy, self._ledger
        exporter, last = Exporter(policy, self._state.trained_on), [weight.value for weight in policy.weights]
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
