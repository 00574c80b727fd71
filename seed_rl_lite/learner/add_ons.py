"""Add-ons: objects that any agent accepts, and that add a loss, a reward, state and logs."""

import random
from collections.abc import Mapping, Sequence
from types import MappingProxyType

import numpy as np
import tensorflow as tf

from seed_rl_lite.config.runtime import RuntimeConfig
from seed_rl_lite.envs.columns import Column
from seed_rl_lite.errors import require
from seed_rl_lite.feeds.unroll import Layout, Unroll
from seed_rl_lite.learner.reports import Logs, Loss
from seed_rl_lite.named_state import Part
from seed_rl_lite.networks.policy import Policy
from seed_rl_lite.networks.statistics import masked_mean


class AddOn(Part):
    """Adds an auxiliary loss or a reward bonus to any agent. Override the members that you need.

    The variables and layers in its attributes are trained and checkpointed, but not exported.

    Attributes:
        columns: The additional columns that must be stored with each step, by name.
        discounting: If set, the actor-critic agents estimate the value of the bonus with a separate head and this
            discount factor, and ignore episode boundaries.
        transferable: The names of the attributes that `--init_checkpoint` loads, if the earlier run had them.
    """

    columns: Mapping[str, Column] = MappingProxyType({})
    discounting: float | None = None
    transferable: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        """Returns the name that is used in checkpoints and metrics. The default is the name of the class."""
        return type(self).__name__

    def build(self, config: RuntimeConfig, policy: Policy) -> None:
        """Creates the add-on's layers and variables, anew for each run. Their initialisers follow the run's seed.

        Args:
            config: The run's settings.
            policy: The agent's policy, whose weights already exist.
        """

    def observe(self, unroll: Unroll) -> None:
        """Updates running statistics from an `Unroll`. It sees each collected step once, before any update does."""

    def reward(self, unroll: Unroll) -> tf.Tensor | None:
        """Computes a bonus to add to the rewards that the agent learns from. Logged returns do not include it.

        Args:
            unroll: T steps from each of B environments.

        Returns:
            [T, B], the bonus for each step, or None if the add-on has no bonus.
        """
        return None

    def weight(self) -> tf.Tensor | float:
        """Returns the scalar that multiplies the bonus.

        It may change during the run. A separate value head for the bonus is not disturbed by that, because it learns
        from the unweighted bonus.
        """
        return 1.0

    def loss(self, unroll: Unroll, features: tf.Tensor, seed: tf.Tensor) -> tuple[tf.Tensor, Logs] | None:
        """Computes an auxiliary loss to add to the agent's loss.

        Args:
            unroll: The steps of one gradient step. If the agent learns from single transitions, T is 1.
            features: [T, B, F], the features of `unroll.now`, from the forward pass of the agent's own loss.
            seed: [2], an int32 seed that is new for each gradient step.

        Returns:
            A scalar loss and a dict of scalar logs, all of them means over `unroll.real`. None adds no loss.
        """
        return None

    def learn(self, unroll: Unroll, progress: tf.Tensor, seed: tf.Tensor) -> Logs:
        """Takes gradient steps with the add-on's own `Descent`. It is called after each of the agent's updates.

        Args:
            unroll: The steps that the agent has just learned from.
            progress: A scalar, the fraction of the run's frames that have been used.
            seed: [2], an int32 seed that is new for each call.

        Returns:
            A dict of scalar logs.
        """
        return {}

    def pictures(self) -> Mapping[str, tf.Tensor]:
        """Returns images [N, H, W, 1 or 3] in [0, 1], by name, to write to TensorBoard at each checkpoint."""
        return {}


def bonus_column(name: str) -> str:
    """Returns the name of the column that holds an add-on's bonus when its value is estimated separately."""
    return f"rewards/{name}"


class AddOns(Part):
    """Combines a run's add-ons, so that the learner can call them as one object."""

    def __init__(self, add_ons: Sequence[AddOn], config: RuntimeConfig, layout: Layout) -> None:
        self._by_name = {add_on.name: add_on for add_on in add_ons}
        require(len(self._by_name) == len(add_ons), "two add-ons have the same name: override `name` in one of them")
        self.policy = layout.policy
        self._awaiting_features: set[str] = set()
        self._kept_apart: dict[str, AddOn] = {}
        self.paying: list[str] = []  # The names of the add-ons that have a reward bonus.
        blank = layout.empty(1, 1).unroll(np.ones((1, 1), bool))
        outer_state = random.getstate()  # Restoring it keeps the agent's initial weights independent of add-ons.
        for name, add_on in self._by_name.items():
            random.seed(f"{config.seed}/{name}")
            add_on.build(config, layout.policy)
            # Layers create their weights when they are first called. Tracing calls them without running anything.
            tf.function(self._trace_once, autograph=False).get_concrete_function(name, blank)
        random.setstate(outer_state)

    def members(self) -> Mapping[str, object]:
        return self._by_name

    def observe(self, unroll: Unroll) -> None:
        for add_on in self._by_name.values():
            add_on.observe(unroll)

    def learn(self, unroll: Unroll, progress: tf.Tensor, seed: tf.Tensor) -> Logs:
        add_ons = enumerate(self._by_name.values(), 1)
        return {name: x for i, each in add_ons for name, x in each.learn(unroll, progress, seed + [i, 0]).items()}  # noqa: RUF005

    def pictures(self) -> dict[str, tf.Tensor]:
        return {name: x for add_on in self._by_name.values() for name, x in add_on.pictures().items()}

    @property
    def transferable(self) -> list[str]:
        return [f"{name}/{attribute}" for name, add_on in self._by_name.items() for attribute in add_on.transferable]

    def keep_apart(self) -> dict[str, AddOn]:
        """Returns the add-ons whose bonus has its own discount, and stops adding those bonuses to the rewards.

        From then on, `rewarded` puts each of them in its `bonus_column`, without its weight.
        """
        self._kept_apart = {name: x for name in self.paying if (x := self._by_name[name]).discounting is not None}
        return self._kept_apart

    def rewarded(self, unroll: Unroll, logs: Logs) -> Unroll:
        """Returns `unroll` with the bonuses added, and writes their means into `logs`."""
        rewards, columns = unroll.rewards, dict(unroll.history.columns)
        for name, add_on in self._by_name.items():
            if (bonus := add_on.reward(unroll)) is not None:
                shape = np.shape(bonus)
                require(shape == rewards.shape, f"the reward of {name} has shape {shape}, not [T, B], {rewards.shape}")
                bonus = tf.where(unroll.real, tf.stop_gradient(tf.cast(bonus, tf.float32)), 0.0)
                logs[f"rewards/{name}"] = add_on.weight() * masked_mean(bonus, unroll.real)
                if name in self._kept_apart:  # Like `History.reward`, it is stored in the row after its action.
                    columns[bonus_column(name)] = tf.pad(bonus, [[1, 0], [0, 0]])
                else:
                    rewards += add_on.weight() * bonus
        return unroll._replace(history=unroll.history._replace(columns=columns), rewards=rewards)

    def added_to(self, loss: Loss, unroll: Unroll, seed: tf.Tensor) -> Loss:
        """Returns the agent's `loss` with the add-ons' losses and logs added, if it has features for them."""
        if loss.features is None:
            return loss
        self._awaiting_features.clear()
        for index, (name, add_on) in enumerate(self._by_name.items()):
            if (own := add_on.loss(unroll, loss.features, seed + [index, 0])) is not None:  # noqa: RUF005
                value, logs = own
                loss = loss._replace(value=loss.value + value, logs=loss.logs | {f"losses/{name}": value} | logs)
        return loss

    def check_losses_used(self) -> None:
        """Raises a `UserError` if the update ignores an add-on's loss. Call it after tracing the update."""
        require(
            not self._awaiting_features,
            f"this agent would ignore the loss of {', '.join(self._awaiting_features)}: give its Descent the "
            "add_ons, and return the features in its Loss",
        )

    def _trace_once(self, name: str, unroll: Unroll) -> None:
        """Calls an add-on's methods to create its weights, and records whether it has a bonus and a loss."""
        add_on = self._by_name[name]
        add_on.observe(unroll)
        if add_on.reward(unroll) is not None:
            self.paying.append(name)
        features = tf.zeros([*unroll.real.shape, *self.policy.column_shapes["features"]])
        if (own := add_on.loss(unroll, features, tf.zeros([2], tf.int32))) is not None:
            fits = isinstance(own, tuple) and len(own) == 2 and np.shape(own[0]) == () and isinstance(own[1], dict)
            require(fits, f"the loss of {name} must return a scalar and a dict of logs")
            self._awaiting_features.add(name)
