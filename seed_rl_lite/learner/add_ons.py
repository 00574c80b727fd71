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
    """Override what you need. Variables and layers in its attributes are trained and checkpointed, not exported."""

    columns: Mapping[str, Column] = MappingProxyType({})  # What the steps should carry for it.
    discounting: float | None = None  # With one, an actor-critic values the bonus apart, and across episodes.
    transferable: tuple[str, ...] = ()  # The attributes that --init_checkpoint takes, where the old run had them.

    @property
    def name(self) -> str:
        """Its name in checkpoints and metrics."""
        return type(self).__name__

    def build(self, config: RuntimeConfig, policy: Policy) -> None:
        """Makes its layers and variables, anew for each run. Their initialisers follow the run's seed."""

    def observe(self, unroll: Unroll) -> None:
        """Sees each collected step once, before any update does: the place for running statistics."""

    def reward(self, unroll: Unroll) -> tf.Tensor | None:
        """A bonus [T, B] on the rewards that are learned from. Logged returns stay the environment's."""
        return None

    def weight(self) -> tf.Tensor | float:
        """A factor on the bonus. It may change from step to step without upsetting a value head of the bonus's own."""
        return 1.0

    def loss(self, unroll: Unroll, features: tf.Tensor, seed: tf.Tensor) -> tuple[tf.Tensor, Logs] | None:
        """A scalar to add to the agent's loss, and logs. Both must be means over `unroll.real`.

        Args:
            unroll: the T steps of a gradient step. Where an agent learns from single transitions, T is 1.
            features: [T, B, F], of `unroll.now`, from the forward pass that the agent's own loss made.
            seed: int32 [2], new for each gradient step.
        """
        return None

    def learn(self, unroll: Unroll, progress: tf.Tensor, seed: tf.Tensor) -> Logs:
        """Follows each of the agent's updates, on the same batch: the place for a `Descent` of its own."""
        return {}

    def pictures(self) -> Mapping[str, tf.Tensor]:
        """For TensorBoard, at each checkpoint: [N, H, W, 1 or 3] in [0, 1], by name."""
        return {}


def bonus_column(name: str) -> str:
    return f"rewards/{name}"


class AddOns(Part):
    """A run's add-ons as one."""

    def __init__(self, add_ons: Sequence[AddOn], config: RuntimeConfig, layout: Layout) -> None:
        self._by_name = {add_on.name: add_on for add_on in add_ons}
        require(len(self._by_name) == len(add_ons), "two add-ons have one name: give one of them another `name`")
        self.policy = layout.policy
        self._awaiting_features: set[str] = set()
        self._kept_apart: dict[str, AddOn] = {}
        self.paying: list[str] = []  # Those that have a bonus.
        blank = layout.empty(1, 1).unroll(np.ones((1, 1), bool))
        outer_state = random.getstate()  # The agent's initial weights do not depend on its add-ons.
        for name, add_on in self._by_name.items():
            random.seed(f"{config.seed}/{name}")
            add_on.build(config, layout.policy)
            # Layers make their weights when they are first called. Tracing does that, and runs nothing.
            tf.function(self._rehearse, autograph=False).get_concrete_function(name, blank)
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
        """Those whose bonus has its own discount. From now on each comes in its `bonus_column`, without its weight."""
        self._kept_apart = {name: x for name in self.paying if (x := self._by_name[name]).discounting is not None}
        return self._kept_apart

    def rewarded(self, unroll: Unroll, logs: Logs) -> Unroll:
        """Adds the bonuses, and enters their means in `logs`."""
        rewards, columns = unroll.rewards, dict(unroll.history.columns)
        for name, add_on in self._by_name.items():
            if (bonus := add_on.reward(unroll)) is not None:
                shape = np.shape(bonus)
                require(shape == rewards.shape, f"the reward of {name} has shape {shape}, not [T, B], {rewards.shape}")
                bonus = tf.where(unroll.real, tf.stop_gradient(tf.cast(bonus, tf.float32)), 0.0)
                logs[f"rewards/{name}"] = add_on.weight() * masked_mean(bonus, unroll.real)
                if name in self._kept_apart:  # Like a reward, in the row that it led to.
                    columns[bonus_column(name)] = tf.pad(bonus, [[1, 0], [0, 0]])
                else:
                    rewards += add_on.weight() * bonus
        return unroll._replace(history=unroll.history._replace(columns=columns), rewards=rewards)

    def added_to(self, loss: Loss, unroll: Unroll, seed: tf.Tensor) -> Loss:
        if loss.features is None:
            return loss
        self._awaiting_features.clear()
        for index, (name, add_on) in enumerate(self._by_name.items()):
            if (own := add_on.loss(unroll, loss.features, seed + [index, 0])) is not None:  # noqa: RUF005
                value, logs = own
                loss = loss._replace(value=loss.value + value, logs=loss.logs | {f"losses/{name}": value} | logs)
        return loss

    def check_heeded(self) -> None:
        """Once the update has been traced."""
        require(
            not self._awaiting_features,
            f"this agent would ignore the loss of {', '.join(self._awaiting_features)}: give its Descent the "
            "add_ons, and return the features in its Loss",
        )

    def _rehearse(self, name: str, unroll: Unroll) -> None:
        add_on = self._by_name[name]
        add_on.observe(unroll)
        if add_on.reward(unroll) is not None:
            self.paying.append(name)
        features = tf.zeros([*unroll.real.shape, *self.policy.column_shapes["features"]])
        if (own := add_on.loss(unroll, features, tf.zeros([2], tf.int32))) is not None:
            fits = isinstance(own, tuple) and len(own) == 2 and np.shape(own[0]) == () and isinstance(own[1], dict)
            require(fits, f"the loss of {name} must return a scalar and a dict of logs")
            self._awaiting_features.add(name)
