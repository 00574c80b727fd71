"""Runs batched inference for the groups that are ready, on the cheapest engine that gives correct results."""

import collections
import logging
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
import tensorflow as tf

from seed_rl_lite.envs.images import has_images
from seed_rl_lite.envs.steps import Steps
from seed_rl_lite.errors import TrainingError
from seed_rl_lite.hardware.devices import Placement
from seed_rl_lite.inference.engines import Graph, GroupArrays, LiteRtEngine, TensorFlowEngine
from seed_rl_lite.inference.exploration import PersistentExploration
from seed_rl_lite.named_state import size_of
from seed_rl_lite.networks.policy import Observation
from seed_rl_lite.networks.snapshot import Snapshot

if TYPE_CHECKING:
    from seed_rl_lite.learner.agent import Agent

_log = logging.getLogger(__name__)
# LiteRT repacks the weights in every call. With more weights than this, that costs more than a TensorFlow call.
_MOST_LITE_WEIGHTS = 1_000_000
_LEAST_LITE_FRAMES = 10_000  # Converting is faster than XLA compilation, but a shorter run without XLA skips both.
_TOLERANCE = 1e-3  # LiteRT may differ from TensorFlow by this fraction of an output's largest entry.


class Slots(Protocol):
    """The B slots of a group, as inference reads them.

    Attributes:
        steps: Their newest step.
        state: Their recurrent states, [B, S].
    """

    steps: Steps
    state: np.ndarray

    @property
    def numbers(self) -> np.ndarray:
        """The index of each slot among the agent's environments, [B]."""


class Decided(NamedTuple):
    """The policy's outputs for N slots.

    Attributes:
        draws: The pre-squash samples, [N, ...].
        columns: The values [N, ...] of each `FromPolicy` column, by name.
        state: The next recurrent state [N, S], or None without a core.
        action: The action, as one array [N, ...] for each leaf.
    """

    draws: np.ndarray
    columns: dict[str, np.ndarray]
    state: np.ndarray | None
    action: Sequence[np.ndarray]


class _Inputs(NamedTuple):
    """The inputs of the acting graph in order, as specs, arrays or tensors. One that is not needed is None."""

    observation: list[Any]  # [B, ...] for each leaf
    noise: Any  # [B, noise_size], uniform
    state: Any  # [B, S]
    reward: Any  # [B]
    at_random: Any  # [B], whether to take a random action

    def flat(self) -> list[Any]:
        return [*self.observation, *[x for x in self[1:] if x is not None]]


class Inference:
    """Chooses actions with a copy of the weights, so that an update in progress never affects them.

    LiteRT's outputs are compared with TensorFlow's after updates 0, 1, 2, 4, 8 and so on. If they differ, or LiteRT
    fails, TensorFlow takes over.
    """

    def __init__(
        self,
        agent: "Agent",
        num_groups: int,
        group_size: int,
        placement: Placement,
        rng: np.random.Generator,
        weights: Snapshot,
        rows_per_call: int | None = None,
    ) -> None:
        """Prepares for `num_groups` calls at once, each on a whole group or, with `decide_rows`, on `rows_per_call`."""
        self._agent, self._rng, self._placement, self._num_groups = agent, rng, placement, num_groups
        policy, rows = agent.policy, rows_per_call or group_size
        self._rows, self._noise_shape = rows, (group_size, policy.distribution.noise_size)
        self._exploration: dict[Slots, PersistentExploration] = collections.defaultdict(
            lambda: PersistentExploration(agent.persistence, self._noise_shape, rng)
        )
        self._specs = _Inputs(
            observation=[
                tf.TensorSpec([rows, *x.space.shape], x.space.dtype) for x in policy.spaces.observation_leaves
            ],
            noise=tf.TensorSpec([rows, policy.distribution.noise_size]),
            state=tf.TensorSpec([rows, policy.state_size]) if policy.state_size else None,
            reward=tf.TensorSpec([rows]) if policy.reads_reward else None,
            at_random=None if agent.exploration(np.arange(1), 0) is None else tf.TensorSpec([rows], tf.bool),
        )
        self.graph = Graph(policy, self._acting, self._specs.flat())
        self.engine = self._cheapest_engine()
        self._loads = self._next_check = 0
        self._weights = Snapshot((), ())
        self.load(weights)

    def load(self, weights: Snapshot) -> None:
        """Acts with `weights` from now on."""
        if weights is self._weights:
            return
        if isinstance(self.engine, LiteRtEngine) and self._agent.policy.needs_float64(weights.arrays()):
            self.engine = TensorFlowEngine(self.graph, self._num_groups, self._placement)
        self.engine.load(weights)
        self._weights, self._loads = weights, self._loads + 1

    def decide(self, groups: Sequence[Slots], steps: int) -> list[Decided]:
        """Chooses actions for the newest observations of all the slots of some groups.

        Args:
            groups: The groups that are ready.
            steps: The number of steps so far in the run, for the exploration schedule.
        """
        return [self._decided(outputs) for outputs in self._outputs(self._inputs_of(groups, steps))]

    def decide_rows(self, groups: Sequence[Slots], rows: Sequence[np.ndarray], steps: int) -> list[Decided]:
        """Chooses actions as `decide` does, but only for the given `rows` of each group, which share their calls."""
        chosen = [[x[own] for x in inputs] for inputs, own in zip(self._inputs_of(groups, steps), rows, strict=True)]
        joined, ends = _joined(chosen), np.cumsum([len(own) for own in rows]).tolist()
        calls = np.arange(-(-ends[-1] // self._rows) * self._rows).reshape(-1, self._rows) % ends[-1]
        outputs = _joined(self._outputs([[x[call] for x in joined] for call in calls]))
        return [self._decided([x[end - len(own) : end] for x in outputs]) for own, end in zip(rows, ends, strict=True)]

    def _decided(self, outputs: GroupArrays) -> Decided:
        policy, names = self._agent.policy, self._agent.layout.from_policy
        state = outputs[2 + len(names)] if policy.state_size else None
        action = outputs[-len(policy.spaces.action_leaves) :]
        return Decided(outputs[1], dict(zip(names, outputs[2:], strict=False)), state, action)

    def _inputs_of(self, groups: Sequence[Slots], steps: int) -> list[GroupArrays]:
        noise = self._rng.random((len(groups), *self._noise_shape), np.float32)
        return [self._inputs(group, noise[index], steps) for index, group in enumerate(groups)]

    def _inputs(self, group: Slots, noise: np.ndarray, steps: int) -> GroupArrays:
        specs, newest, at_random = self._specs, group.steps, None
        if specs.at_random is not None:
            chance = self._agent.exploration(group.numbers, steps)
            at_random = self._exploration[group].at_random(0.0 if chance is None else chance, noise, newest.done)
        elif (share := self._agent.held_noise(group.numbers, steps)) is not None:
            self._exploration[group].at_random(share, noise, newest.done)
        state, reward = None if specs.state is None else group.state, None if specs.reward is None else newest.reward
        return _Inputs(newest.observation, noise, state, reward, at_random).flat()

    def _acting(self, weights: Sequence[tf.Tensor], *flat: tf.Tensor) -> list[tf.Tensor]:
        """Returns a checksum that detects NaN, the pre-squash samples, the stored columns, any state and the action.

        The checksum also covers the distribution's parameters, because a greedy action from NaN parameters is finite.
        """
        policy, given = self._agent.policy, iter(flat)
        inputs = tf.nest.map_structure(lambda spec: None if spec is None else next(given), self._specs)
        size, observation = inputs.noise.shape[0], Observation(inputs.observation, inputs.reward)
        state = tf.zeros([size, 0]) if inputs.state is None else inputs.state
        action, columns, state = policy.act(weights, observation, state, policy.noise(inputs.noise, inputs.at_random))
        kept = ["draw", *self._agent.layout.from_policy.values()]
        results = [*(tf.cast(columns[key], tf.float32) for key in kept), *[state] * bool(policy.state_size)]
        seen = results if "parameters" in kept else [*results, tf.cast(columns["parameters"], tf.float32)]
        checksum = tf.reduce_sum(tf.concat([tf.reshape(x, [size, math.prod(x.shape[1:])]) for x in seen], -1), -1)
        return [checksum, *results, *action]

    def _cheapest_engine(self) -> LiteRtEngine | TensorFlowEngine:
        policy, config = self._agent.policy, self._agent.config
        long_enough = self._placement.xla_inference or config.total_environment_frames >= _LEAST_LITE_FRAMES
        worth_converting = long_enough and self._num_groups > 0
        small = size_of(policy) <= _MOST_LITE_WEIGHTS
        if self._placement.devices[0] == "CPU:0" and small and worth_converting and not has_images(policy.spaces):
            try:
                return LiteRtEngine(self.graph)
            except Exception as error:  # LiteRT lacks many operations and dtypes, and its exception types vary.
                _log.debug("LiteRT cannot run this policy: %s", error)
        return TensorFlowEngine(self.graph, self._num_groups, self._placement)

    def _outputs(self, inputs: Sequence[GroupArrays]) -> list[GroupArrays]:
        """Runs the engine, and switches to TensorFlow permanently if LiteRT fails or gives a wrong result."""
        if isinstance(self.engine, LiteRtEngine):
            try:
                outputs = self.engine.run(inputs)
                if _are_finite(outputs) and (
                    self._loads <= self._next_check or self._is_correct(inputs[0], outputs[0])
                ):
                    return outputs
            except (RuntimeError, ValueError) as error:
                _log.debug("LiteRT failed: %s", error)
            self.engine = TensorFlowEngine(self.graph, self._num_groups, self._placement)
            self.engine.load(self._weights)
        if not _are_finite(outputs := self.engine.run(inputs)):
            raise TrainingError("the policy's output is NaN or infinite: try a lower --learning_rate")
        return outputs

    def _is_correct(self, inputs: GroupArrays, outputs: GroupArrays) -> bool:
        """Returns whether LiteRT's `outputs` match TensorFlow's, and schedules the next comparison."""
        self._next_check = max(1, 2 * (self._loads - 1))
        expected = [x.numpy() for x in self._acting(list(self._weights), *map(tf.constant, inputs))]
        return all(
            x.shape == y.shape and np.allclose(x, y, rtol=0, atol=_TOLERANCE * np.abs(y).max(initial=_TOLERANCE))
            for x, y in zip(outputs[1:], expected[1:], strict=True)
        )


def _joined(groups: Sequence[GroupArrays]) -> GroupArrays:
    return groups[0] if len(groups) == 1 else [np.concatenate(parts) for parts in zip(*groups, strict=True)]


def _are_finite(groups: Sequence[GroupArrays]) -> bool:
    return all(math.isfinite(checksum.sum()) for checksum, *_ in groups)
