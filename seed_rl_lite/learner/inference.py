"""Batched inference for whichever groups are ready."""

import itertools
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from seed_rl_lite.errors import TrainingError
from seed_rl_lite.learner.agent import Agent
from seed_rl_lite.learner.devices import Placement
from seed_rl_lite.learner.fed_call import FedCall
from seed_rl_lite.learner.snapshot import Snapshot
from seed_rl_lite.learner.unrolls import Track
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
        self._inputs = _spans(distribution.noise_size, policy.state_size, policy.config.use_last_reward, self._explores)
        self._outputs = _spans(distribution.draw_size, distribution.param_size, policy.state_size)
        self._weights = WeightCopy(policy.weights)
        assign = tf.function(lambda vectors: self._weights.assign(Snapshot(policy.weights, vectors)), autograph=False)
        self._assign = assign.get_concrete_function(Snapshot.take(policy.weights).vectors)
        self._compiled: dict[int, FedCall] = {}
        self.version = 0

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
            if self._explores and (chance := self._agent.exploration(track.columns.env[0], steps)) is not None:
                extras[rows, at_random.start] = self._rng.random(self._group_size) < chance

        outputs, *actions = [output.numpy() for output in call.run()]
        if not np.isfinite(outputs).all():
            raise TrainingError("the policy's output is NaN or infinite: try a lower --learning_rate")
        draws, parameters, state = self._outputs
        for track, rows in zip(tracks, self._rows, strict=False):
            track.acted(outputs[rows, draws], outputs[rows, parameters], outputs[rows, state], self.version)
            for target, action in zip(track.steps.action, actions, strict=True):
                target[:] = action[rows]

    def _compile(self, groups: int) -> FedCall:
        size = groups * self._group_size
        leaves = self._agent.policy.spaces.observation_leaves
        specs = [tf.TensorSpec([size, *leaf.space.shape], leaf.space.dtype) for leaf in leaves]
        specs.append(tf.TensorSpec([size, self._inputs[-1].stop]))
        self._compiled[groups] = FedCall(self._graph, specs, self._placement.xla_inference, self._placement.devices[0])
        return self._compiled[groups]

    def _graph(self, *inputs: tf.Tensor) -> list[tf.Tensor]:
        policy = self._agent.policy
        *observation, extras = inputs
        noise, state, reward, at_random = (extras[:, span] for span in self._inputs)
        with self._weights.in_use():
            parameters, state = policy.step(observation, tf.reshape(reward, [-1]), state)
        if self._explores:
            draws = policy.explore(parameters, noise, at_random[:, 0] > 0)
        else:
            draws = policy.choose(parameters, noise)
        action = policy.distribution.to_action(draws)
        outputs = tf.concat([draws, parameters, policy.remember(state, draws)], -1)
        return [outputs, *(leaf.pick(action) for leaf in policy.spaces.action_leaves)]


def _spans(*sizes: int) -> list[slice]:
    return list(itertools.starmap(slice, itertools.pairwise(itertools.accumulate(sizes, initial=0))))
