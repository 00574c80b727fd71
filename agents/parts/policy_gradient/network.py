"""The actor-critic network, which is a policy with a value function."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from seed_rl_lite.envs.images import has_convolutions
from seed_rl_lite.learner.reports import Logs
from seed_rl_lite.named_state import named
from seed_rl_lite.networks.cores import Core
from seed_rl_lite.networks.heads import PolicyHead, ValueHead
from seed_rl_lite.networks.normaliser import Normaliser
from seed_rl_lite.networks.weight_copy import using
from seed_rl_lite.parametric_distribution import get_parametric_distribution_for_action_space

from ...extend import History, Observation, Setup, TowerPolicy, Unroll, masked_mean, trainable
from .config import BEHAVIOUR, ActorCriticConfig

SIDE_SHARE = 0.25  # The fraction of a KL bound that the normalisers may use up, and again the add-ons.
STEP_KL = "policy/step_kl"


class Outputs(NamedTuple):
    parameters: tf.Tensor  # [T, B, param_size]
    values: tf.Tensor  # [T, B]
    features: tf.Tensor  # [T, B, F], of the policy's tower
    value_features: tf.Tensor  # [T, B, F], the same if the towers are shared


class _Bound(NamedTuple):
    unroll: Unroll
    max_kl: tf.Tensor | float
    origin: tf.Tensor | None  # The parameters from which a strict bound is measured.


class ActorCritic(TowerPolicy):
    """A policy head and a value head, on one shared tower or on one tower each."""

    config: ActorCriticConfig
    _bound: _Bound | None = None  # That of the update which is being traced.

    def __init__(
        self, config: ActorCriticConfig, setup: Setup, may_share: bool = True, core: Callable[[Any], Core] = Core
    ) -> None:
        spaces, encoder = setup.spaces, setup.encoder
        costly = has_convolutions(config, spaces) or config.core != "none" or isinstance(encoder, keras.Layer)
        may_share &= not config.critic_keys
        shared = may_share and (costly if config.towers == "auto" else config.towers == "shared")
        distribution = get_parametric_distribution_for_action_space(spaces.action, bounding=config.action_bounding)
        super().__init__(config, spaces, encoder, distribution, 1 if shared else 2, core)
        self.head = PolicyHead(distribution, config.initial_std, state_dependent_std=False)
        self.value_head = ValueHead()

    def build(self) -> None:
        self.evaluate(self.blank_history())
        super().build()

    def evaluate(self, history: History) -> Outputs:
        """Returns the policy's parameters, the values and the features for every row of `history`."""
        parameters, features = self.parameters(history)
        value_features = self.value_inputs(self.features(history, tower=1) if len(self.encoders) > 1 else features)
        return Outputs(parameters, self.value_head(value_features), features, value_features)

    def inspect(self, observation: Observation, state: tf.Tensor) -> dict[str, tf.Tensor]:
        """Adds the `value`, [B], to what the policy reports about an observation, unless it needs `--critic_keys`."""
        if self.critic_keys:
            return super().inspect(observation, state)
        features = self.value_inputs(self.step_features(observation, state, len(self.encoders) - 1))
        return super().inspect(observation, state) | {"value": self.value_head(features)}

    def value_inputs(self, features: tf.Tensor) -> tf.Tensor:
        """Returns the part of the value tower's features that the value head reads. By default that is all of them."""
        return features

    def log_probs(self, parameters: tf.Tensor, unroll: Unroll) -> tf.Tensor:
        """Returns the log-probabilities [T, B] of the unroll's actions under `parameters` [T, B, param_size]."""
        return self.distribution.draw_log_prob(parameters, unroll.actions)

    def kl_from(self, parameters: tf.Tensor, unroll: Unroll) -> tf.Tensor:
        """Returns the mean KL from the policy with `parameters` [T, B, param_size] to the current one, a scalar."""
        return masked_mean(self.distribution.kl(parameters, self.parameters(unroll.now)[0]), unroll.real)

    def refreshed(self, unroll: Unroll) -> Unroll:
        """Returns `unroll` with what `prepared` cached computed anew, as it must be after the preprocessor changes."""
        return unroll._replace(history=self.prepared(unroll.history))

    def observe_within(
        self, unroll: Unroll, *kl_bounds: tf.Tensor | float | None, origin: tf.Tensor | None = None
    ) -> None:
        """Updates the observation normalisers as far as the KL bounds allow, and keeps those bounds for `limited`.

        New statistics change the policy too. Their change is therefore halved until its KL is at most a quarter of the
        smallest bound. The first batch is exempt, because the initial statistics that it replaces mean nothing.

        Args:
            unroll: The batch whose observations update the statistics.
            *kl_bounds: The agent's bounds on the KL of one update. Those that are None are ignored.
            origin: If the bound is strict, the parameters [T, B, param_size] from which it is measured.
        """
        max_kl = min((bound for bound in kl_bounds if bound is not None), default=None)
        self._bound = None if max_kl is None else _Bound(unroll, max_kl, origin)
        all_moments = self.preprocessor.statistics
        if max_kl is None or not all_moments:
            return self.observe(unroll.now.observation, unroll.real)
        before, first = self.parameters(unroll.now)[0], self.is_blind()
        statistics = [variable for x in all_moments for variable in (x.count, x.mean, x.variance)]
        old = {id(x): tf.identity(x.value) for x in statistics}
        estimates = {x: x.estimate() for x in all_moments if isinstance(x, Normaliser)}
        self.observe(unroll.now.observation, unroll.real)
        for x, estimate in estimates.items():  # Moving a frame changes no action, so the new frames stay.
            old[id(x.mean)], old[id(x.variance)] = x.in_frame(estimate)
        limit = tf.where(first, math.inf, SIDE_SHARE * max_kl)
        self._pull_back(statistics, list(old.values()), unroll, before, limit)

    def limited(self, change: Callable[[], Logs], logs: Logs) -> Logs:
        """Halves what the add-ons' `change` does to the policy, such as a VAE's steps, until it fits the KL bound.

        It may use a quarter of a bound that is only a target, and all that the update has left of a strict one.
        """
        bound, self._bound = self._bound, None
        if bound is None:
            return super().limited(change, logs)
        unroll, max_kl, origin = bound
        before = self.parameters(self.refreshed(unroll).now)[0] if origin is None else origin
        others = set(map(id, self.value_weights.values()))
        weights = [x for x in self.weights if x.dtype == "float32" and id(x) not in others]
        old = [tf.identity(x.value) for x in weights]
        logs = logs | change()
        self._pull_back(weights, old, unroll, before, SIDE_SHARE * max_kl if origin is None else max_kl)
        if STEP_KL in logs:
            logs[STEP_KL] = self.kl_from(behaviour(unroll) if origin is None else origin, self.refreshed(unroll))
        return logs

    def _pull_back(
        self,
        variables: Sequence[keras.Variable],
        old: Sequence[tf.Tensor],
        unroll: Unroll,
        before: tf.Tensor,
        limit: tf.Tensor | float,
    ) -> None:
        """Halves the change of `variables` from `old` until the KL from the parameters `before` is within `limit`."""
        new = [tf.identity(x.value) for x in variables]

        def part_way(fraction: tf.Tensor) -> list[tf.Tensor]:
            return [tf.where(fraction < 1, b - (1 - fraction) * (b - a), b) for a, b in zip(old, new, strict=True)]

        def too_far(fraction: tf.Tensor) -> tf.Tensor:
            with using(variables, part_way(fraction)):
                return (self.kl_from(before, self.refreshed(unroll)) > limit) & (fraction > 0)

        (fraction,) = tf.while_loop(too_far, lambda x: [tf.where(x > 1e-3, x / 2, 0.0)], [tf.ones(())])
        for variable, start, value in zip(variables, old, part_way(fraction), strict=True):
            variable.assign(tf.where(fraction > 0, value, start))

    @property
    def value_weights(self) -> dict[str, keras.Variable]:
        """The trainable weights that do not affect the actions."""
        return trainable(self, excluding=(self.encoders[0], self.cores[0], self.head))

    @property
    def speeds(self) -> dict[str, float]:
        """The learning-rate multipliers of the value weights, for a `Descent` that names this network "policy"."""
        return dict.fromkeys(named({"policy": self.value_weights}), self.config.value_speed)


def behaviour(unroll: Unroll) -> tf.Tensor:
    """Returns the parameters [T, B, param_size] of the distributions from which the actions were sampled."""
    return unroll.history.columns[BEHAVIOUR][:-1]
