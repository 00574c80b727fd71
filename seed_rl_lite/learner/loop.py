"""The training loop, which chooses actions for the groups that are ready and passes full batches to the trainer."""

import collections
import concurrent.futures
import contextlib
import dataclasses
import time
from collections.abc import Callable

import numpy as np

from seed_rl_lite.actors.pool import Pool
from seed_rl_lite.envs.episodes import WINDOW
from seed_rl_lite.errors import TrainingError
from seed_rl_lite.feeds.feed import Batch, Feed
from seed_rl_lite.feeds.sizes import sizes_of
from seed_rl_lite.feeds.unroll import Rollout
from seed_rl_lite.hardware.devices import Placement
from seed_rl_lite.inference.inference import Inference
from seed_rl_lite.inference.unroll_builder import Batcher, UnrollBuilder
from seed_rl_lite.learner.agent import Agent
from seed_rl_lite.learner.rotation import Rotation
from seed_rl_lite.learner.run_stats import RunStats
from seed_rl_lite.learner.throttle import ImpatientThrottle, Throttle
from seed_rl_lite.learner.trainer import Trained, Trainer
from seed_rl_lite.networks.snapshot import Snapshot

_MAX_WAIT = 0.1  # In seconds. A turn returns this soon so that the caller can report progress and notice signals.
_SHORT_WAIT = 0.001  # This applies while an update may finish at any moment and let waiting groups act.


@dataclasses.dataclass
class _Update:
    future: concurrent.futures.Future[Trained]
    steps: int
    lag: float
    recorded: bool = False


class Learner:
    """Acts in the calling thread and trains in a second one. They overlap because TensorFlow releases the GIL.

    With `--deterministic`, groups are served one at a time, in the order in which their actions were sent, and new
    weights are adopted only when the next batch goes to the trainer. The results then do not depend on timing.
    """

    def __init__(
        self,
        agent: Agent[Batch],
        feed: Feed[Batch],
        pool: Pool,
        placement: Placement,
        stats: RunStats,
        rng: np.random.Generator,
        stopping: Callable[[], bool],
    ) -> None:
        config, layout, size = agent.config, agent.layout, pool.group_size
        self._config, self._pool, self._stats = config, pool, stats
        self._weights = Snapshot.take(agent.policy.weights)
        self._inference = Inference(agent, len(pool.groups), size, placement, rng, self._weights, stats.updates)
        self._trainer = Trainer(agent, feed, placement, stopping)
        self._thread = concurrent.futures.ThreadPoolExecutor(1, "trainer")
        self._builders = [
            UnrollBuilder(layout, config.unroll_length, steps, i * size) for i, steps in enumerate(pool.groups)
        ]
        self._batcher = Batcher(layout, config.unroll_length, sizes_of(config).unrolls_per_batch)
        self._throttle = (ImpatientThrottle if pool.has_visitors else Throttle)(config, size)
        rotates, room = pool.has_visitors and not feed.drops_stale_steps, sizes_of(config).rows_per_env
        self._rotation = Rotation(len(pool.groups), room / config.unroll_length) if rotates else None
        self._oldest_lag = config.max_policy_lag if feed.drops_stale_steps else None

        # The groups that owe a step, in the order of their actions.
        self._stepping = collections.deque(() if pool.has_visitors else range(len(pool.groups)))
        self._arrived: list[int] = []
        self._waiting: list[int] = []  # The groups that are waiting for actions.
        self._updates: collections.deque[_Update] = collections.deque()
        self._steps = stats.steps
        self._inference_seconds = self._waiting_seconds = 0.0
        self.finished = self._is_finished()

    def turn(self) -> None:
        """Runs one iteration of the loop: adopts new weights, sends actions, and collects the steps that arrive."""
        if not self._adopt_updates():
            return
        if self._builders:
            self._act()
            self._receive()
        else:  # The feed has its own data, and a round counts as one batch of unrolls.
            self._submit(None, None, self._config.batch_size * self._config.unroll_length, lag=0.0)

    def settle(self) -> None:
        """Waits until the variables and the stats reflect every submitted batch. This does not affect acting."""
        for update in self._updates:
            self._record(update)

    def settled_weights(self) -> Snapshot:
        """Waits for all submitted batches, and returns the policy's weights after the last of them."""
        self.settle()
        return self._updates[-1].future.result().weights if self._updates else self._weights

    def validate(self) -> dict[str, float]:
        """Returns the agent's metrics on the feed's validation batches."""
        self.settle()
        return self._trainer.validate()

    def salvage(self, patience: float | None) -> bool:
        """Cancels the queued updates after a failure, and waits up to `patience` seconds for a running one.

        Returns:
            Whether no update is still running, so that the variables are safe to save.
        """
        for update in reversed(self._updates):
            update.future.cancel()
        begun = [update for update in self._updates if not update.future.cancelled()]
        if concurrent.futures.wait([update.future for update in begun], patience).not_done:
            return False
        for update in begun:
            if update.future.exception() is None:
                with contextlib.suppress(TrainingError):  # Skipped updates have changed no variable.
                    self._record(update)
        return True

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

    @property
    def steps(self) -> int:
        """Returns the number of steps submitted for training. Unlike `RunStats.steps`, it never depends on timing."""
        return self._steps

    @property
    def engine(self) -> str:
        return self._inference.engine.name

    @property
    def has_learned(self) -> bool:
        return self._trainer.has_learned

    @property
    def is_compiling(self) -> bool:
        """Returns whether the update has been traced, and its first call is under way."""
        return self._trainer.is_compiling

    def busy_seconds(self) -> dict[str, float]:
        """Returns the seconds spent on each activity. They overlap, as actors, trainer and this thread run at once."""
        inline, compiling = self._config.num_actors == 0, self._inference.engine.compile_seconds
        return {
            "environment": self._pool.busy_seconds,
            "inference": max(0.0, self._inference_seconds - compiling),
            "update": max(0.0, self._trainer.busy_seconds - self._trainer.compile_seconds),
            "compiling": compiling + self._trainer.compile_seconds,
            "waiting": self._waiting_seconds - inline * self._pool.busy_seconds,
        }

    def _adopt_updates(self) -> bool:
        """Loads the weights of finished updates for acting. Returns False while acting must wait for an update."""
        updates, deterministic, adopted = self._updates, self._config.deterministic, 0
        stalled = not self._stepping and not any(map(self._throttle.may_act, self._waiting))
        needed = self._throttle.updates_to_await(len(updates), stalled)
        if needed > 0:
            began = time.perf_counter()
            pending = concurrent.futures.wait([updates[needed - 1].future], _MAX_WAIT).not_done
            self._waiting_seconds += time.perf_counter() - began
            if pending:
                return False
        while updates and (adopted < needed if deterministic else updates[0].future.done()):
            self._weights = self._record(updates.popleft()).weights
            self._throttle.learned()
            adopted += 1
        if adopted:
            self._inference.load(self._weights, self._inference.version + adopted)
        return True

    def _record(self, update: _Update) -> Trained:
        """Waits for an update, and adds it to the stats unless that has been done already."""
        trained, stats = update.future.result(), self._stats
        if not update.recorded:
            update.recorded = True
            stats.steps, stats.updates = stats.steps + update.steps, stats.updates + 1
            stats.log(self._trainer.read(trained) | {"policy_lag": update.lag})
        return trained

    def _act(self) -> None:
        due: list[int] = []
        held: list[int] = []
        for group in self._waiting:
            (due if self._throttle.admit(group) else held).append(group)
        self._waiting = held
        if due:
            began = time.perf_counter()
            self._inference.act([self._builders[group] for group in due], self._steps)
            self._pool.learner_is_updating = bool(self._updates)
            for group in due:
                self._pool.send(group)
            self._stepping.extend(due)
            self._inference_seconds += time.perf_counter() - began

    def _receive(self) -> None:
        stepping, arrived, deterministic = self._stepping, self._arrived, self._config.deterministic
        if not (stepping and stepping[0] in arrived):
            began = time.perf_counter()
            soon = self._waiting and (self._updates or self._pool.has_visitors) and not deterministic
            ready, lost = self._pool.receive(
                0 if self._updates and not stepping else _SHORT_WAIT if soon else _MAX_WAIT
            )
            self._waiting_seconds += time.perf_counter() - began
            for group in lost:
                self._lose(group)
            stepping.extend(group for group in ready if group not in stepping)  # A lost group has restarted.
            arrived += ready
        # Deterministic runs handle one group per turn, in order.
        for group in [g for g in list(stepping)[:1] if g in arrived] if deterministic else arrived.copy():
            stepping.remove(group)
            arrived.remove(group)
            self._observe(group)

    def _observe(self, group: int) -> None:
        builder, rotation = self._builders[group], self._rotation
        self._waiting.append(group)
        if rotation:
            rotation.joined(group)
        if builder.observe():
            self._complete(group)
            if rotation and (idle := rotation.partner_of(group)) is not None:
                if self._builders[idle].pad():
                    self._complete(idle)
                builder.trade_slots(self._builders[idle])

    def _complete(self, group: int) -> None:
        builder = self._builders[group]
        self._throttle.completed(group)
        batches = list(self._batcher.add(builder.rollout))
        builder.roll_over(self._stats.episodes)
        for batch in batches:
            if not self.finished:
                self._hand_over(batch)

    def _lose(self, group: int) -> None:
        for holder in (self._stepping, self._arrived, self._waiting):
            if group in holder:
                holder.remove(group)
        self._throttle.abandoned(group)
        if self._rotation:
            self._rotation.left(group)
        if self._pool.has_visitors:  # Leaving is no failure, so the steps so far are sound.
            self._builders[group].truncate()
        else:
            self._builders[group].abandon(self._stats.episodes, self._inference.version)

    def _hand_over(self, batch: Rollout) -> None:
        lags = self._inference.version + len(self._updates) - batch.version
        real = ~batch.done[:-1]
        if self._oldest_lag is not None:
            # Only a slow group that others overtook can exceed the limit. Masking its steps spares them the wait.
            stale = real & (lags > self._oldest_lag)
            self._stats.stale_steps += int(stale.sum())
            real &= ~stale
        steps = int(real.sum())
        self._submit(batch, real, steps, float(lags[real].mean()) if steps else 0.0)

    def _submit(self, batch: Rollout | None, real: np.ndarray | None, steps: int, lag: float) -> None:
        progress = self._steps * self._config.num_action_repeats / self._config.total_environment_frames
        future = self._thread.submit(self._trainer.train, self._trainer.prepare(batch, real), progress)
        self._updates.append(_Update(future, steps, lag))
        self._steps += steps
        self._stats.consider(self._weights, self._config.num_envs)
        self.finished = self._is_finished()

    def _is_finished(self) -> bool:
        config, episodes = self._config, self._stats.episodes
        if self._steps * config.num_action_repeats >= config.total_environment_frames:
            return True
        target = config.target_return
        return target is not None and len(episodes.recent) == WINDOW and (episodes.mean_return or 0.0) >= target
