"""The training loop, which chooses actions for the groups that are ready and passes full batches to the trainer."""

import collections
import concurrent.futures
import contextlib
import dataclasses
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from seed_rl_lite.actors.pool import Pool
from seed_rl_lite.envs.episodes import WINDOW
from seed_rl_lite.errors import TrainingError
from seed_rl_lite.feeds.feed import Feed
from seed_rl_lite.feeds.unroll import Rollout
from seed_rl_lite.hardware.devices import Placement
from seed_rl_lite.inference.collector import Collector, LockstepCollector, Weights
from seed_rl_lite.inference.games.collector import GameCollector
from seed_rl_lite.learner.agent import Agent
from seed_rl_lite.learner.run_stats import RunStats
from seed_rl_lite.learner.throttle import ImpatientThrottle, Throttle
from seed_rl_lite.learner.trainer import Round, Trained, Trainer
from seed_rl_lite.networks.snapshot import Snapshot

_MAX_WAIT = 0.1  # In seconds. A turn returns this soon so that the caller can report progress and notice signals.
_SHORT_WAIT = 0.001  # This applies while an update may finish at any moment and let waiting groups act.


class Trainee(NamedTuple):
    """An agent and its feed. A run has one for each team of a game, and otherwise one.

    Attributes:
        agent: The agent.
        feed: Its feed.
        suffix: What follows the names of its logs, to tell them from those of other teams.
    """

    agent: Agent[Any]
    feed: Feed[Any]
    suffix: str = ""


@dataclasses.dataclass
class _Update:
    future: concurrent.futures.Future[dict[int, Trained]]  # By team.
    steps: int
    unrolls: int | None
    lag: float
    recorded: bool = False


class Learner:
    """Acts in the calling thread and trains in a second one. They overlap because TensorFlow releases the GIL.

    With `--deterministic`, groups are served one at a time, in the order in which their actions were sent, and new
    weights are adopted only when the next batch goes to the trainer. The results then do not depend on timing.
    """

    def __init__(
        self,
        teams: Sequence[Trainee],
        pool: Pool,
        placement: Placement,
        stats: RunStats,
        rng: np.random.Generator,
        stopping: Callable[[], bool],
    ) -> None:
        config, agents, feed = pool.config, [team.agent for team in teams], teams[0].feed
        self._config, self._pool, self._stats, self._steps = config, pool, stats, stats.steps
        self._weights: Weights = [Snapshot.take(agent.policy.weights) for agent in agents]  # Those that are acting.
        self._settled: Weights = self._weights  # Those after the last update that the stats have recorded.
        self._offer_as_opponent()
        common = pool, placement, stats.episodes, rng, self._weights, stats.updates
        self._collector: Collector = (
            GameCollector(agents, *common, stats.opponents)
            if pool.source.game and pool.groups
            else LockstepCollector(agents[0], *common)
        )
        self._trainers = [Trainer(team.agent, team.feed, placement, stopping) for team in teams]
        self._suffixes = [team.suffix for team in teams]
        self._thread = concurrent.futures.ThreadPoolExecutor(1, "trainer")
        throttle_class = ImpatientThrottle if pool.has_visitors else Throttle
        self._throttle = throttle_class(config, pool.group_size, self._collector.spare_batches)
        self._oldest_lag = config.max_policy_lag if feed.drops_stale_steps else None

        # The groups that owe a step, in the order of their actions.
        self._stepping = collections.deque(() if pool.has_visitors else range(len(pool.groups)))
        self._arrived: list[int] = []
        self._waiting: list[int] = []  # The groups that are waiting for actions.
        self._updates: collections.deque[_Update] = collections.deque()
        self._inference_seconds = self._waiting_seconds = 0.0
        self.finished = self._is_finished()

    def turn(self) -> None:
        """Runs one iteration of the loop: adopts new weights, sends actions, and collects the steps that arrive."""
        if not self._adopt_updates():
            return
        if self._pool.groups:
            self._act()
            self._receive()
        else:  # The feed has its own data, and a round counts as one batch of unrolls.
            steps = self._config.batch_size * self._config.unroll_length
            self._submit({0: self._trainers[0].prepare(None, None)}, steps, None, lag=0.0)

    def settle(self) -> None:
        """Waits until the variables and the stats reflect every submitted batch. This does not affect acting."""
        for update in self._updates:
            self._record(update)

    def settled_weights(self) -> Weights:
        """Waits for all submitted batches, and returns the policies' weights after the last of them."""
        self.settle()
        return self._settled

    def validate(self) -> dict[str, float]:
        """Returns the agent's metrics on the feed's validation batches."""
        self.settle()
        return self._trainers[0].validate()

    def check_target(self) -> None:
        """Finishes the run if a new evaluation has reached `--target_return`."""
        self.finished = self.finished or self._is_finished()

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
        return self._collector.inferences[0].engine.name

    def idle_teams(self) -> list[int]:
        """Returns the indices of the teams that have taken no gradient step."""
        return [index for index, trainer in enumerate(self._trainers) if not trainer.has_learned]

    @property
    def is_compiling(self) -> bool:
        """Returns whether the update has been traced, and its first call is under way."""
        return any(trainer.is_compiling for trainer in self._trainers)

    def busy_seconds(self) -> dict[str, float]:
        """Returns the seconds spent on each activity. They overlap, as actors, trainer and this thread run at once."""
        inline, compiling = (
            self._config.num_actors == 0,
            sum(x.engine.compile_seconds for x in self._collector.inferences),
        )
        compiling_updates = sum(trainer.compile_seconds for trainer in self._trainers)
        return {
            "environment": self._pool.busy_seconds,
            "inference": max(0.0, self._inference_seconds - compiling),
            "update": max(0.0, sum(trainer.busy_seconds for trainer in self._trainers) - compiling_updates),
            "compiling": compiling + compiling_updates,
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
            self._weights = _replaced(self._weights, self._record(update := updates.popleft()))
            self._throttle.learned(update.unrolls)
            adopted += 1
        if adopted:
            self._collector.load(self._weights, self._collector.version + adopted)
        return True

    def _record(self, update: _Update) -> dict[int, Trained]:
        """Waits for an update, and adds it to the stats unless that has been done already."""
        trained, stats = update.future.result(), self._stats
        if not update.recorded:
            update.recorded = True
            stats.steps, stats.updates = stats.steps + update.steps, stats.updates + 1
            self._settled = _replaced(self._settled, trained)
            for team, own in trained.items():
                stats.log({name + self._suffixes[team]: x for name, x in self._trainers[team].read(own).items()})
            stats.log({"policy_lag": update.lag})
        return trained

    def _act(self) -> None:
        due: list[int] = []
        held: list[int] = []
        for group in self._waiting:
            (due if self._throttle.admit(group) else held).append(group)
        self._waiting = held
        if due:
            began = time.perf_counter()
            self._collector.act(due, self._steps)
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
        self._waiting.append(group)
        for completion in self._collector.observe(group):
            self._throttle.completed(completion.group, completion.unrolls)
            for batches in completion.batches:
                if not self.finished:
                    self._hand_over(batches)

    def _lose(self, group: int) -> None:
        for holder in (self._stepping, self._arrived, self._waiting):
            if group in holder:
                holder.remove(group)
        self._throttle.abandoned(group)
        self._collector.lose(group)

    def _hand_over(self, batches: Mapping[int, Rollout]) -> None:
        rounds, steps, total_lag = {}, 0, 0.0
        for team, batch in batches.items():
            lags = self._collector.version + len(self._updates) - batch.version
            real = ~batch.done[:-1]
            if self._oldest_lag is not None:
                # Only a slow group that others overtook can exceed the limit. Masking its steps spares them the wait.
                stale = real & (lags > self._oldest_lag)
                self._stats.stale_steps += int(stale.sum())
                real &= ~stale
            if real.any() or len(self._trainers) == 1:  # A team may not have moved at all.
                rounds[team] = self._trainers[team].prepare(batch, real)
            steps, total_lag = steps + int(real.sum()), total_lag + float(lags[real].sum())
        self._submit(rounds, steps, sum(batch.env.size for batch in batches.values()), total_lag / max(steps, 1))

    def _submit(self, rounds: Mapping[int, Round], steps: int, unrolls: int | None, lag: float) -> None:
        progress = self._steps * self._config.num_action_repeats / self._config.total_environment_frames
        future = self._thread.submit(
            lambda: {team: self._trainers[team].train(x, progress) for team, x in rounds.items()}
        )
        self._updates.append(_Update(future, steps, unrolls, lag))
        self._steps += steps
        self._stats.consider(self._weights, self._config.num_envs)
        self._offer_as_opponent()
        self.finished = self._is_finished()

    def _offer_as_opponent(self) -> None:
        if self._config.past_opponents:
            self._stats.opponents.offer(self._weights, self._steps)

    def _is_finished(self) -> bool:
        config, episodes = self._config, self._stats.episodes
        if self._steps * config.num_action_repeats >= config.total_environment_frames:
            return True
        if config.target_return is None:
            return False
        if config.competitive:
            score = self._stats.evaluations.figures.get("eval/return")
        else:
            score = episodes.mean_return if len(episodes.recent) == WINDOW else None
        return score is not None and score >= config.target_return


def _replaced(weights: Weights, trained: Mapping[int, Trained]) -> Weights:
    return [trained[team].weights if team in trained else own for team, own in enumerate(weights)]
