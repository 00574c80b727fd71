"""Batched inference for whichever groups are ready."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from seed_rl_lite.errors import TrainingError
from seed_rl_lite.learner.agent import Agent
from seed_rl_lite.learner.devices import Placement
from seed_rl_lite.learner.fed_call import FedCall
from seed_rl_lite.learner.snapshot import Snapshot
from seed_rl_lite.learner.tracks import Track
from seed_rl_lite.named_state import named
from seed_rl_lite.networks.policy import Observation
from seed_rl_lite.networks.weight_copy import WeightCopy


class Inference:
    """Acts with a copy of the weights, so that an update in progress never shows through.

    A call costs more than its arithmetic, and each argument and result adds to that. So all float32 inputs
    beside the observation travel as one matrix, and so do all outputs beside the action.
    """

    def __init__(
        self, agent: Agent, num_groups: int, group_size: int, placement: Placement, rng: np.random.Generator
    ) -> None:
        self._agent, self._rng, self._placement = agent, rng, placement
        self._num_groups, self._group_size = num_groups, group_size
        self._rows = _spans(*[group_size] * num_groups)
        policy, distribution = agent.policy, agent.policy.distribution
        self._explores = agent.exploration(np.arange(1), 0) is not None
        self._inputs = _spans(distribution.noise_size, policy.state_size, policy.reads_reward, self._explores)
        shapes = {name: policy.column_shapes[key] for name, key in agent.layout.from_policy.items()}
        self._draws, self._state, *spans = _spans(
            distribution.draw_size, policy.state_size, *map(math.prod, shapes.values())
        )
        self._columns = [(name, span, (-1, *shape)) for (name, shape), span in zip(shapes.items(), spans, strict=True)]
        self._weights = WeightCopy(named(policy))
        assign = tf.function(lambda vectors: self._weights.assign(Snapshot(policy.weights, vectors)), autograph=False)
        self._assign = assign.get_concrete_function(Snapshot.take(policy.weights).vectors)
        self._compiled: dict[int, FedCall] = {}
        self.version = 0

    @property
    def compile_seconds(self) -> float:
        return sum(call.compile_seconds for call in self._compiled.values())

    def load(self, weights: Snapshot, version: int) -> None:
        self._assign(weights.vectors)
        self.version = version

    def act(self, tracks: Sequence[Track], steps: int) -> None:
        """Answers the newest observation of each track: in its unroll, and in the rows that its actor reads."""
        padded = min(1 << (len(tracks) - 1).bit_length(), self._num_groups)
        call = self._compiled.get(padded) or self._compile(padded)
        noise, state, reward, at_random = self._inputs
        extras = call.inputs[-1]
        extras[:, noise] = self._rng.random((len(extras), noise.stop), np.float32)
        for track, rows in zip(tracks, self._rows, strict=False):
            for batch, observation in zip(call.inputs, track.steps.observation, strict=False):
                batch[rows] = observation
            if state.start < reward.stop:
                extras[rows, state], extras[rows, reward] = track.state, track.steps.reward[:, None]
            if self._explores and (chance := self._agent.exploration(track.rollout.env[0], steps)) is not None:
                extras[rows, at_random.start] = self._rng.random(self._group_size) < chance

        outputs, *actions = [output.numpy() for output in call.run()]
        if not np.isfinite(outputs).all():
            raise TrainingError("the policy's output is NaN or infinite: try a lower --learning_rate")
        for track, rows in zip(tracks, self._rows, strict=False):
            columns = {name: outputs[rows, span].reshape(shape) for name, span, shape in self._columns}
            track.acted(outputs[rows, self._draws], columns, outputs[rows, self._state], self.version)
            for target, action in zip(track.steps.action, actions, strict=True):
                target[:] = action[rows]

    def _compile(self, groups: int) -> FedCall:
        size = groups * self._group_size
        leaves = self._agent.policy.spaces.observation_leaves
        specs = [tf.TensorSpec([size, *leaf.space.shape], leaf.space.dtype) for leaf in leaves]
        specs.append(tf.TensorSpec([size, self._inputs[-1].stop]))
        self._compiled[groups] = FedCall(self._graph, specs, self._placement.xla_inference, self._placement)
        return self._compiled[groups]

    def _graph(self, *inputs: tf.Tensor) -> list[tf.Tensor]:
        policy = self._agent.policy
        *leaves, extras = inputs
        uniform, state, reward, at_random = (extras[:, span] for span in self._inputs)
        observation = Observation(leaves, reward[:, 0] if policy.reads_reward else None)
        noise = policy.noise(uniform, at_random[:, 0] > 0 if self._explores else None)
        action, columns, state = policy.act(self._weights.variables, observation, state, noise)
        kept = [columns[key] for key in self._agent.layout.from_policy.values()]
        kept = [tf.reshape(tf.cast(x, tf.float32), [extras.shape[0], math.prod(x.shape[1:])]) for x in kept]
        # A greedy draw from NaN is a number like any other, so the sum of the parameters comes along.
        witness = tf.reduce_sum(columns["parameters"], -1, keepdims=True)
        return [tf.concat([columns["draw"], state, *kept, witness], -1), *action]


def _spans(*sizes: int) -> list[slice]:
    return list(itertools.starmap(slice, itertools.pairwise(itertools.accumulate(sizes, initial=0))))
