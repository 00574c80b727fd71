"""The compiled update, fed with fresh unrolls or from replay."""

import time
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from seed_rl_lite.errors import TrainingError
from seed_rl_lite.learner.agent import PRIORITIES, Agent, Samples, Unroll
from seed_rl_lite.learner.config import LearnerConfig, ReplayConfig
from seed_rl_lite.learner.descent import SKIPPED
from seed_rl_lite.learner.devices import Placement
from seed_rl_lite.learner.fed_call import FedCall
from seed_rl_lite.learner.replay import Replay
from seed_rl_lite.learner.snapshot import Snapshot
from seed_rl_lite.learner.unrolls import Columns

_MAX_SKIPPED_IN_A_ROW = 10
# More updates in one call save little, and would only let priorities go stale and samples fill memory.
_MAX_UPDATES_PER_CALL = 32
_MAX_BYTES_PER_CALL = 32e6


class Trained(NamedTuple):
    weights: Snapshot | None  # The policy's, if they changed.
    logs: dict[str, float]


class Trainer:
    """Trains on each batch of fresh unrolls once."""

    def __init__(self, config: LearnerConfig, agent: Agent, placement: Placement, rng: np.random.Generator) -> None:
        self._agent, self._placement, self._rng = agent, placement, rng
        self._weights = agent.policy.weights
        # A call of its own: compiled into the update, the packing halves the speed of one with wide layers.
        pack = tf.function(
            lambda: Snapshot.take(self._weights).vectors, autograph=False, jit_compile=placement.xla_update
        )
        self._pack = pack.get_concrete_function()
        self._update: FedCall | None = None
        self._log_names: list[str] = []
        self._skipped_in_a_row = 0
        self.busy_seconds = 0.0

    def train(self, batch: Columns, real: np.ndarray, progress: float) -> Trained:
        began = time.perf_counter()
        with tf.device(self._placement.devices[0]):
            trained = self._train(batch, real, progress)
        self.busy_seconds += time.perf_counter() - began
        return trained

    def _train(self, batch: Columns, real: np.ndarray, progress: float) -> Trained:
        return self._call(batch.unroll(real), progress)[0]

    def _call(self, data: Unroll | Samples, progress: float) -> tuple[Trained, Any]:
        seed = self._rng.integers(2**31, size=2, dtype=np.int32)
        inputs = [*tf.nest.flatten(data), np.float32(progress), seed]
        if self._update is None:
            self._update = self._trace(data, inputs)
        for target, values in zip(self._update.inputs, inputs, strict=True):
            target[...] = values
        scalars, priorities = self._update.run()
        logs = dict(zip(self._log_names, scalars.numpy().tolist(), strict=True))
        self._skipped_in_a_row = self._skipped_in_a_row + 1 if logs.get(SKIPPED) else 0
        if self._skipped_in_a_row >= _MAX_SKIPPED_IN_A_ROW:
            raise TrainingError(
                f"gradients were NaN or infinite in {_MAX_SKIPPED_IN_A_ROW} updates in a row, and were not applied: "
                "lower --learning_rate, or bound the rewards with --max_abs_reward"
            )
        return Trained(Snapshot(self._weights, self._pack()), logs), priorities

    def _trace(self, structure: Unroll | Samples, inputs: list[Any]) -> FedCall:
        def update(*inputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor | None]:
            *data, progress, seed = inputs
            logs = self._agent.update(tf.nest.pack_sequence_as(structure, data), progress, seed)
            priorities = logs.pop(PRIORITIES, None)
            self._log_names = sorted(logs)
            return tf.stack([logs[name] for name in self._log_names]), priorities

        specs = [tf.TensorSpec(x.shape, x.dtype) for x in inputs]
        return FedCall(update, specs, self._placement.xla_update, self._placement.devices[0])


class ReplayTrainer(Trainer):
    """Stores each batch, then makes the updates that its steps have earned.

    Acting waits when it gets too far ahead of this, so updates per step hold at any speed of the actors.
    """

    def __init__(self, config: ReplayConfig, agent: Agent, placement: Placement, rng: np.random.Generator) -> None:
        super().__init__(config, agent, placement, rng)
        self._replay = Replay(config, Columns.empty(agent.policy, 1, 1), rng)
        self._updates_per_step = config.updates_per_step
        per_batch = config.updates_per_step * config.num_envs * config.unroll_length
        fitting = _MAX_BYTES_PER_CALL / (self._replay.bytes_per_item * config.batch_size)
        self._per_call = max(1, int(min(per_batch, fitting, _MAX_UPDATES_PER_CALL)))
        self._owed = 0.0

    def _train(self, batch: Columns, real: np.ndarray, progress: float) -> Trained:
        self._replay.add(batch)
        trained = Trained(None, {})
        if self._replay.is_ready:
            self._owed += self._updates_per_step * int(real.sum())
            while self._owed >= self._per_call:
                items, samples = self._replay.sample(self._per_call)
                trained, priorities = self._call(samples, progress)
                self._replay.reprioritize(items, priorities.numpy())
                self._owed -= self._per_call
        return trained


def make_trainer(config: LearnerConfig, agent: Agent, placement: Placement, rng: np.random.Generator) -> Trainer:
    if isinstance(config, ReplayConfig):
        return ReplayTrainer(config, agent, placement, rng)
    return Trainer(config, agent, placement, rng)
