"""The critic's part in an update: value targets, advantages, the value loss, and the statistics that scale them."""

import dataclasses
from typing import NamedTuple

import tensorflow as tf

from seed_rl_lite.learner.add_ons import AddOns, bonus_column
from seed_rl_lite.networks.heads import ValueHead
from seed_rl_lite.networks.statistics import RunningMoments, weighted_moments

from ...extend import Loss, Part, Unroll, masked_mean
from ..cost_limit import CostLimit, with_costs
from .config import ActorCriticConfig
from .estimators import Estimator
from .horizon import Horizon
from .network import ActorCritic, Outputs, behaviour
from .value_function import ValueFunction, ValueTargets, plain_returns

_MIN_STD = 1e-6


class Targets(NamedTuple):
    """The quantities that a loss treats as constants. Each tensor is [T, B]."""

    behaviour_log_probs: tf.Tensor
    log_rhos: tf.Tensor  # log(pi / mu) at the time when the targets were computed.
    advantages: tf.Tensor
    weights: tf.Tensor  # V-trace's clipped importance weights, for a policy loss that has none of its own.
    task: ValueTargets
    bonuses: dict[str, ValueTargets]
    cost: tuple[ValueTargets, ...] = ()  # It has one entry with `--cost_limit`.

    def with_old_values_of(self, first: "Targets") -> "Targets":
        """Returns these targets with the predictions of `first`, from which value clipping measures a change."""

        def merged(own: ValueTargets, earlier: ValueTargets) -> ValueTargets:
            return own._replace(old_values=earlier.old_values)

        bonuses = {name: merged(own, first.bonuses[name]) for name, own in self.bonuses.items()}
        cost = tuple(map(merged, self.cost, first.cost))
        return self._replace(task=merged(self.task, first.task), bonuses=bonuses, cost=cost)


class Baseline(Part):
    """Holds one value function for the task's rewards, and one for each reward bonus that has its own discount.

    The advantage of a step is the weighted sum of their advantages. The bonuses' value heads are not part of the
    policy, so the agent must pass `bonuses` to its `Descent`. With `--cost_limit`, the cost has a value function too,
    in `costs`, and its advantage is subtracted with the weight that `limit` sets.

    `least_advantage_std` is a floor under the standard deviation by which advantages are divided, in units of the mean
    absolute reward. Once a task is solved, the advantages are rounding noise, and scaling that noise up to a standard
    deviation of 1 would degrade the policy. An agent that bounds its steps by other means needs no floor.
    """

    def __init__(
        self,
        config: ActorCriticConfig,
        policy: ActorCritic,
        add_ons: AddOns,
        estimator: Estimator,
        horizon: Horizon,
        least_advantage_std: float,
    ) -> None:
        self._config, self._policy, self._least_advantage_std = config, policy, least_advantage_std
        self._horizon, self._task = horizon, ValueFunction(config, policy.value_head, estimator, horizon)
        self.returns = RunningMoments()
        apart = add_ons.keep_apart()
        self._weight_of = {name: add_on.weight for name, add_on in apart.items()}
        self.bonuses = {
            name: ValueFunction(config, ValueHead(), estimator, horizon, add_on.discounting or 0.0, episodic=False)
            for name, add_on in apart.items()
        }
        self.limit, self.costs = None, None
        if config.cost_limit is not None:
            self.limit, with_popart = CostLimit(config), dataclasses.replace(config, normalize_values=True)
            self.costs = ValueFunction(with_popart, ValueHead(), estimator, horizon)
        for each in filter(None, (*self.bonuses.values(), self.costs)):
            each.head(policy.evaluate(policy.blank_history()).value_features)

    def prepared(self, unroll: Unroll, progress: tf.Tensor) -> Unroll:
        """Updates the horizon and the reward statistics from a batch, and returns the batch to train on.

        With `--scale_rewards`, its rewards are divided by the running standard deviation of the returns.
        """
        self._horizon.observe(unroll, progress)
        if self._config.scale_rewards:
            self.returns.observe(plain_returns(unroll, self._horizon.discounting), unroll.real)
            size = masked_mean(tf.abs(unroll.rewards), unroll.real)  # The fallback scale while all returns are equal.
            scale = tf.where(self.returns.std(0.0) > _MIN_STD * size, self.returns.std(0.0), size)
            unroll = unroll._replace(rewards=tf.math.divide_no_nan(unroll.rewards, scale))
        self._task.prime(unroll)
        for name, bonus in self.bonuses.items():
            bonus.prime(_with_bonus(unroll, name))
        if self.costs:
            self.costs.prime(with_costs(unroll))
        return unroll

    def targets(self, unroll: Unroll, outputs: Outputs | None = None) -> Targets:
        """Computes the value targets and the advantages from the current network.

        The agent's estimator, such as GAE or V-trace, does the estimating. With `--normalize_advantages` the advantages
        are then standardised over the batch. Otherwise they are divided by the scale of the values.

        Args:
            unroll: The batch, of T steps.
            outputs: The network's outputs on all T + 1 rows, if the caller has them already.

        Returns:
            The `Targets`, each [T, B].
        """
        policy = self._policy
        outputs = policy.evaluate(unroll.history) if outputs is None else outputs
        behaviour_log_probs = policy.log_probs(behaviour(unroll), unroll)
        log_rhos = policy.log_probs(tf.stop_gradient(outputs.parameters[:-1]), unroll) - behaviour_log_probs
        (_, advantage, weights), task = self._task.estimate(unroll, outputs.values, log_rhos)
        unit, bonuses = task.unit, {}
        for name, bonus in self.bonuses.items():
            more, bonuses[name] = bonus.estimate(
                _with_bonus(unroll, name), bonus.head(outputs.value_features), log_rhos
            )
            weight = self._weight_of[name]()
            advantage, unit = advantage + weight * more.advantages, tf.maximum(unit, weight * bonuses[name].unit)
        cost: tuple[ValueTargets, ...] = ()
        if self.limit and self.costs:
            of_cost, own = self.costs.estimate(with_costs(unroll), self.costs.head(outputs.value_features), log_rhos)
            advantage, cost = self.limit.penalised(advantage, of_cost.advantages), (own,)
        weights = tf.where(unroll.real, weights, 0.0)
        if self._config.normalize_advantages:
            mean, variance = weighted_moments(advantage, weights)
            floor = self._least_advantage_std * masked_mean(tf.abs(unroll.rewards), unroll.real)
            advantage, unit = advantage - mean, tf.maximum(tf.sqrt(variance), floor) + 1e-8 * unit
        return Targets(behaviour_log_probs, log_rhos, advantage / unit, weights, task, bonuses, cost)

    def loss(self, outputs: Outputs, unroll: Unroll, targets: Targets, clip: float | None = None) -> Loss:
        """Returns the sum of the value losses of the task and of each bonus, weighted by `--baseline_cost`.

        Args:
            outputs: The network's outputs on the T steps, [T, B, ...].
            unroll: The batch, which provides the mask.
            targets: The result of `targets` for these steps.
            clip: The range of PPO's value clipping, or None for no clipping.
        """
        logs = {"losses/V": self._task.loss(outputs.values, unroll.real, targets.task, clip)}
        for name, bonus in self.bonuses.items():
            values = bonus.head(outputs.value_features)
            logs[f"losses/V/{name}"] = bonus.loss(values, unroll.real, targets.bonuses[name], clip)
        if self.costs:
            values = self.costs.head(outputs.value_features)
            logs["losses/V/cost"] = self.costs.loss(values, unroll.real, targets.cost[0], clip)
        return Loss(tf.add_n(list(logs.values())), logs | (self.limit.logs() if self.limit else {}))

    def adapt(self, unroll: Unroll, targets: Targets) -> None:
        """Updates the PopArt statistics of each value function from its targets."""
        self._task.adapt(targets.task, unroll.real)
        for name, bonus in self.bonuses.items():
            bonus.adapt(targets.bonuses[name], unroll.real)
        if self.limit and self.costs:
            self.costs.adapt(targets.cost[0], unroll.real)
            of_reward, of_cost = (x.values - x.old_values for x in (targets.task, *targets.cost))
            has_scale = self.costs.head.reward_size.value > 0
            self.limit.observe_advantages(of_reward, of_cost, unroll.real & has_scale)


def _with_bonus(unroll: Unroll, name: str) -> Unroll:
    """Returns the unroll with the bonus of the add-on `name` in place of its rewards."""
    return unroll._replace(rewards=unroll.history.columns[bonus_column(name)][1:])
