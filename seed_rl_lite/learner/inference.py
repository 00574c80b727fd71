"""Batched inference for whichever groups are ready, by the cheapest engine that gives the right answer."""

import collections
import logging
import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from seed_rl_lite.envs.images import has_images
from seed_rl_lite.errors import TrainingError
from seed_rl_lite.learner.agent import Agent
from seed_rl_lite.learner.devices import Placement
from seed_rl_lite.learner.engines import Arrays, Graph, LiteRtEngine, TensorFlowEngine
from seed_rl_lite.learner.exploration import Spells
from seed_rl_lite.learner.snapshot import Snapshot
from seed_rl_lite.learner.tracks import Track
from seed_rl_lite.named_state import size_of
from seed_rl_lite.networks.policy import Observation

_log = logging.getLogger(__name__)
# LiteRT lays the weights out anew in each call. Beyond this many, that costs more than TensorFlow's call does.
_MOST_LITE_WEIGHTS = 1_000_000
_LEAST_LITE_FRAMES = 10_000  # Converting is quicker than XLA's compiling, but not than a short run without either.
_TOLERANCE = 1e-3  # Of an output's largest entry.


class Inference:
    """Acts with a copy of the weights, so that an update in progress never shows through.

    LiteRT's answer is compared with TensorFlow's after updates 0, 1, 2, 4, 8 and so on. If they differ, or it
    fails, TensorFlow takes over.
    """

    def __init__(
        self,
        agent: Agent,
        num_groups: int,
        group_size: int,
        placement: Placement,
        rng: np.random.Generator,
        weights: Snapshot,
        version: int,
    ) -> None:
        self._agent, self._rng, self._placement, self._num_groups = agent, rng, placement, num_groups
        policy = agent.policy
        self._noise_shape = (group_size, policy.distribution.noise_size)
        self._explores = agent.exploration(np.arange(1), 0) is not None
        self._spells: dict[Track, Spells] = collections.defaultdict(
            lambda: Spells(agent.persistence, self._noise_shape, rng)
        )
        rows = [(leaf.space.shape, leaf.space.dtype) for leaf in policy.spaces.observation_leaves]
        rows += [(self._noise_shape[1:], np.float32), *[((policy.state_size,), np.float32)] * bool(policy.state_size)]
        rows += [((), np.float32)] * policy.reads_reward + [((), np.bool_)] * self._explores
        self.graph = Graph(policy, self._acting, [tf.TensorSpec([group_size, *shape], dtype) for shape, dtype in rows])
        self.engine = self._cheapest_engine()
        self._loads = self._next_check = 0
        self.load(weights, version)

    def load(self, weights: Snapshot, version: int) -> None:
        self.engine.load(weights)
        self._weights, self._loads, self.version = weights, self._loads + 1, version

    def act(self, tracks: Sequence[Track], steps: int) -> None:
        """Answers the newest observation of each track: in its unroll, and in the rows that its actor reads."""
        noise = self._rng.random((len(tracks), *self._noise_shape), np.float32)
        inputs = [self._inputs(track, noise[index], steps) for index, track in enumerate(tracks)]
        names, remembers = self._agent.layout.from_policy, bool(self._agent.policy.state_size)
        for track, (_, draws, *rest) in zip(tracks, self._outputs(inputs), strict=True):
            for target in reversed(track.steps.action):
                target[:] = rest.pop()
            track.acted(draws, zip(names, rest, strict=False), rest[-1] if remembers else None, self.version)

    def _inputs(self, track: Track, noise: np.ndarray, steps: int) -> Arrays:
        policy, inputs = self._agent.policy, [*track.steps.observation, noise]
        if policy.state_size:
            inputs.append(track.state)
        if policy.reads_reward:
            inputs.append(track.steps.reward)
        if self._explores:
            chance = self._agent.exploration(track.rollout.env[0], steps)
            inputs.append(self._spells[track].at_random(0.0 if chance is None else chance, noise, track.steps.done))
        return inputs

    def _acting(self, weights: Sequence[tf.Tensor], *inputs: tf.Tensor) -> list[tf.Tensor]:
        """From `_inputs`: a witness, the draws, the columns that are kept, the state if any, and the action."""
        policy, given = self._agent.policy, iter(inputs)
        leaves, uniform = [next(given) for _ in policy.spaces.observation_leaves], next(given)
        size = uniform.shape[0]
        state = next(given) if policy.state_size else tf.zeros([size, 0])
        observation = Observation(leaves, next(given) if policy.reads_reward else None)
        action, columns, state = policy.act(weights, observation, state, policy.noise(uniform, next(given, None)))
        kept = ["draw", *self._agent.layout.from_policy.values()]
        results = [*(tf.cast(columns[key], tf.float32) for key in kept), *[state] * bool(policy.state_size)]
        # The witness is finite if all else is. That includes the parameters: a greedy draw from NaN is a number.
        seen = results if "parameters" in kept else [*results, tf.cast(columns["parameters"], tf.float32)]
        witness = tf.reduce_sum(tf.concat([tf.reshape(x, [size, math.prod(x.shape[1:])]) for x in seen], -1), -1)
        return [witness, *results, *action]

    def _cheapest_engine(self) -> LiteRtEngine | TensorFlowEngine:
        policy, config = self._agent.policy, self._agent.config
        lasts = self._placement.xla_inference or config.total_environment_frames >= _LEAST_LITE_FRAMES
        repaid = lasts and self._num_groups > 0
        small = size_of(policy) <= _MOST_LITE_WEIGHTS
        if self._placement.devices[0] == "CPU:0" and small and repaid and not has_images(policy.spaces):
            try:
                return LiteRtEngine(self.graph)
            except Exception as error:  # It lacks many operations and dtypes, and says so in many ways.
                _log.debug("LiteRT cannot run this policy: %s", error)
        return TensorFlowEngine(self.graph, self._num_groups, self._placement)

    def _outputs(self, inputs: Sequence[Arrays]) -> list[Arrays]:
        if isinstance(self.engine, LiteRtEngine):
            try:
                outputs = self.engine.run(inputs)
                if _are_finite(outputs) and (self._loads <= self._next_check or self._is_right(inputs[0], outputs[0])):
                    return outputs
            except (RuntimeError, ValueError) as error:
                _log.debug("LiteRT failed: %s", error)
            self.engine = TensorFlowEngine(self.graph, self._num_groups, self._placement)
            self.engine.load(self._weights)
        if not _are_finite(outputs := self.engine.run(inputs)):
            raise TrainingError("the policy's output is NaN or infinite: try a lower --learning_rate")
        return outputs

    def _is_right(self, inputs: Arrays, outputs: Arrays) -> bool:
        self._next_check = max(1, 2 * (self._loads - 1))
        expected = [x.numpy() for x in self._acting(list(self._weights), *map(tf.constant, inputs))]
        return all(
            x.shape == y.shape and np.allclose(x, y, rtol=0, atol=_TOLERANCE * np.abs(y).max(initial=_TOLERANCE))
            for x, y in zip(outputs[1:], expected[1:], strict=True)
        )


def _are_finite(groups: Sequence[Arrays]) -> bool:
    return all(math.isfinite(witness.sum()) for witness, *_ in groups)
