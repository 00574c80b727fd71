"""Compiles the agent's update, and runs it on the batches that the feed supplies."""

import collections
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, NamedTuple

import numpy as np
import tensorflow as tf

from seed_rl_lite.errors import TrainingError, require
from seed_rl_lite.feeds.feed import Batch, Feed
from seed_rl_lite.feeds.unroll import Rollout, Unroll
from seed_rl_lite.hardware.devices import Placement
from seed_rl_lite.hardware.zero_copy_call import ZeroCopyCall
from seed_rl_lite.learner.add_ons import AddOn
from seed_rl_lite.learner.agent import Agent
from seed_rl_lite.learner.reports import SKIPPED, Logs, Report, packed, repeat
from seed_rl_lite.named_state import size_of, storage
from seed_rl_lite.networks.snapshot import Snapshot, Vectors

_MAX_SKIPPED_IN_A_ROW = 10
_FEW_WEIGHTS = 30_000


class Trained(NamedTuple):
    """Holds the result of training on one round.

    Attributes:
        weights: The policy's weights after the round.
        scalars: The packed logs of each compiled call, which are still on the device.
    """

    weights: Snapshot
    scalars: list[tf.Tensor]


class Round(NamedTuple):
    """Holds the arguments of `Feed.batches`, and its batches, each with a seed. They may be yet to be computed."""

    collected: Rollout | None
    real: np.ndarray | None
    batches: Iterable[tuple[Any, np.ndarray]]


class Trainer(Generic[Batch]):
    """Passes each round of steps to the agent and its feed, and runs an update on each batch that the feed yields."""

    def __init__(
        self, agent: Agent[Batch], feed: Feed[Batch], placement: Placement, stopping: Callable[[], bool]
    ) -> None:
        self._agent, self._feed, self._placement, self._stopping = agent, feed, placement, stopping
        self._weights = agent.policy.weights
        self._checkpointed = {id(variable): variable for variable in map(storage, agent.weights)}
        # Packing the snapshot inside the update saves a call, but with wide layers it halves the update's speed.
        self._packs_in_update = size_of(agent.policy) <= _FEW_WEIGHTS
        pack = tf.function(
            lambda: Snapshot.take(self._weights).vectors, autograph=False, jit_compile=placement.xla_update
        )
        self._pack = pack.get_concrete_function()
        self._calls: dict[str, ZeroCopyCall] = {}
        self._log_names: list[str] = []
        self._preloading = feed.preload()
        self._skipped_in_a_row = 0
        self.busy_seconds = self.compile_seconds = 0.0  # The second is part of the first.
        self.has_learned = False

    @property
    def is_compiling(self) -> bool:
        return self._update.__name__ in self._calls and not self.has_learned

    def prepare(self, collected: Rollout | None, real: np.ndarray | None) -> Round:
        """Returns a round for `train`. If the feed prefetches, this computes the batches in the calling thread."""
        batches = self._seeded_batches(collected, real)
        return Round(collected, real, list(batches) if self._feed.prefetches else batches)

    def train(self, steps: Round, progress: float) -> Trained:
        """Trains on one round, at the fraction `progress` of the run."""
        began = time.perf_counter()
        with tf.device(self._placement.devices[0]):
            for unroll in self._preloading:
                self._call(self._observe_preloaded, self._feed.typical(unroll))
                if self._stopping():
                    break
            new: Unroll | tuple[()] = ()
            if steps.collected is not None and steps.real is not None:
                new = self._feed.typical(steps.collected.unroll(steps.real))
                # If the batches are at hand, the first update observes the new steps, which saves a call.
                if not (self._feed.prefetches and steps.batches):
                    self._call(self._observe, new)
                    new = ()
            scalars, vectors = [], None
            for index, (batch, seed) in enumerate(steps.batches):
                logs, vectors = self._learn(batch, np.float32(progress), seed, new, np.bool_(index == 0))
                scalars.append(logs)
                if self._stopping():  # With replay, the updates for one round can take minutes.
                    break
            trained = Trained(Snapshot(self._weights, vectors or self._pack()), scalars)
        self.busy_seconds += time.perf_counter() - began
        self.compile_seconds = sum(call.compile_seconds for call in self._calls.values())
        return trained

    def read(self, trained: Trained) -> dict[str, float]:
        """Returns a round's mean logs, or raises a `TrainingError` if too many updates in a row were skipped.

        Call it from the thread that adopts the weights, since that thread has to wait for the device anyway.
        """
        rows = [dict(zip(self._log_names, row.numpy().tolist(), strict=True)) for row in trained.scalars]
        for logs in rows:
            self._skipped_in_a_row = self._skipped_in_a_row + 1 if logs.get(SKIPPED) else 0
            if self._skipped_in_a_row >= _MAX_SKIPPED_IN_A_ROW:
                raise TrainingError(
                    f"gradients were NaN or infinite in {_MAX_SKIPPED_IN_A_ROW} updates in a row, and were not "
                    "applied: lower --learning_rate, or bound the rewards with --max_abs_reward"
                )
        return {name: sum(row[name] for row in rows) / len(rows) for name in self._log_names} if rows else {}

    def validate(self) -> dict[str, float]:
        """Returns mean metrics over the unmasked steps of the validation batches. No update may be running."""
        sums, total = collections.defaultdict[str, float](float), 0
        for batch, steps in self._feed.held_out():
            logs, feedback = self._call(self._validate, batch)
            self._send_feedback(feedback)
            total += steps
            for name, value in logs.items():
                sums[name] += steps * float(value)
        return {name: value / total for name, value in sums.items()} | self._feed.estimates()

    def _send_feedback(self, feedback: Any) -> None:
        if self._feed.wants_feedback:
            self._feed.learned(None if feedback is None else tf.nest.map_structure(np.array, feedback))

    def _seeded_batches(self, collected: Rollout | None, real: np.ndarray | None) -> Iterator[tuple[Batch, np.ndarray]]:
        for batch in self._feed.batches(collected, real):
            yield batch, self._feed.rng.integers(2**31, size=2, dtype=np.int32)

    def _learn(self, *arguments: Any) -> tuple[tf.Tensor, Vectors | None]:
        scalars, feedback, vectors = self._call(self._update, *arguments)
        self._send_feedback(feedback)
        require(
            self.has_learned or not self._agent.policy.is_blind(),
            "the policy's normalisers have seen no data, so its inputs are all 0: call policy.observe in the agent's "
            "`observe` or `update`, or pass --nonormalize_observations",
        )
        self.has_learned = True
        return scalars, vectors

    def _observe(self, unroll: Unroll) -> None:
        self._agent.observe(unroll)
        self._agent.add_ons.observe(unroll)

    def _observe_preloaded(self, unroll: Unroll) -> None:
        self._agent.observe(unroll)

    def _validate(self, batch: Batch) -> Report:
        return self._agent.validate(batch)

    def _update(
        self, batch: Batch, progress: tf.Tensor, seed: tf.Tensor, new: Unroll | tuple[()], is_first: tf.Tensor
    ) -> tuple[tf.Tensor, Any, Vectors | None]:
        if isinstance(new, Unroll):
            tf.cond(is_first, lambda: self._observe(new), lambda: None)
        report = updated(self._agent, self._feed, batch, progress, seed)
        self._log_names = sorted(report.logs)
        vectors = Snapshot.take(self._weights).vectors if self._packs_in_update else None
        return packed(report.logs), report.feedback, vectors

    def _call(self, graph: Callable[..., Any], *arguments: Any) -> Any:
        call = self._calls.get(graph.__name__) or self._trace(graph, arguments)
        if not call.variables:  # The call would have no effect, as when an agent has nothing to observe.
            return None
        for target, values in zip(call.inputs, tf.nest.flatten(arguments), strict=True):
            if np.shape(values) != target.shape:
                raise TrainingError(f"a feed must keep its shapes, but gave {np.shape(values)} after {target.shape}")
            target[...] = values
        return call.run()

    def _trace(self, graph: Callable[..., Any], arguments: tuple[Any, ...]) -> ZeroCopyCall:
        specs = tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype), arguments)
        self._calls[graph.__name__] = call = ZeroCopyCall(
            lambda *inputs: graph(*tf.nest.pack_sequence_as(specs, inputs)),
            tf.nest.flatten(specs),
            self._placement.xla_update,
            self._placement,
        )
        for variable in call.variables:
            require(
                id(variable) in self._checkpointed,
                f"the update uses a variable, {variable.name} of shape {variable.shape}, that no checkpoint would "
                "hold: make it in the constructor, and keep it in an attribute of the agent, a Part or a layer",
            )
        return call


def clipped(rewards: tf.Tensor, limit: float) -> tf.Tensor:
    """Clips `rewards` to [-limit, limit]. A limit of 0 turns clipping off."""
    return tf.clip_by_value(rewards, -limit, limit) if limit else rewards


def takes_own_steps(add_on: Any) -> bool:
    """Returns whether an add-on overrides `learn`, in which it may change the policy after the agent's update."""
    return getattr(add_on.learn, "__func__", None) is not AddOn.learn


def updated(agent: Agent[Batch], feed: Feed[Batch], batch: Batch, progress: tf.Tensor, seed: tf.Tensor) -> Report:
    """Builds the graph of one compiled call, which updates the agent on one batch or on each batch of a stack.

    Before each update, the rewards are clipped and the add-ons' bonuses are added. After it, the add-ons learn.
    """

    def one(batch: Batch, seed: tf.Tensor) -> Report:
        logs: Logs = {}
        unrolls: list[Unroll] = []

        def prepared(unroll: Unroll) -> Unroll:
            unrolls.append(unroll)
            rewards = clipped(unroll.rewards, agent.config.max_abs_reward)
            history = agent.policy.prepared(unroll.history)
            return agent.add_ons.rewarded(unroll._replace(history=history, rewards=rewards), logs)

        report = agent.update(feed.with_unroll(batch, prepared), progress, seed)
        require(isinstance(report, Report), f"the update of {type(agent).__name__} must return a Report")
        agent.add_ons.check_losses_used()
        for unroll in unrolls:
            agent.policy.observe_rewards(unroll.history.reward[1:], unroll.real)
        if not any(map(takes_own_steps, agent.add_ons.members().values())):
            return report._replace(logs=report.logs | logs)

        def learn() -> Logs:
            return {name: x for unroll in unrolls for name, x in agent.add_ons.learn(unroll, progress, seed).items()}

        return report._replace(logs=agent.policy.limited(learn, report.logs | logs))

    if not feed.stacked:
        return one(batch, seed)
    return repeat(
        tf.nest.flatten(batch)[0].shape[0],
        lambda index: one(tf.nest.map_structure(lambda x: x[index], batch), seed + [0, 1] * index[None]),
    )
