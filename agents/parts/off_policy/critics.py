"""The critics of continuous actions that SAC, DDPG and TDM use, with their target networks and their optimizer."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from seed_rl_lite.learner.add_ons import AddOns
from seed_rl_lite.learner.reports import SKIPPED, Logs, merged
from seed_rl_lite.named_state import named
from seed_rl_lite.networks.encoders import Encoder, dense

from ...extend import (
    Descent,
    History,
    Loss,
    Observation,
    Part,
    Report,
    Setup,
    TowerPolicy,
    Unroll,
    WeightCopy,
    trainable,
)
from ..regression import squared
from .config import CriticConfig
from .scale import Scale, multiply
from .transitions import Steps, without_padding

CUSTOM_HIDDEN = 256  # The user's encoder does not see the action, so a layer after it must combine the two.
Backup = Callable[[tf.Tensor], tf.Tensor]  # From the values [..., T, B] that steps bootstrap from, to their targets.


def critic_loss(values: tf.Tensor, targets: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """Returns half the weighted mean squared TD error, summed over the critics.

    Args:
        values: Each critic's Q values, [critics, B].
        targets: The targets, [1, B].
        weights: The importance weights of prioritised replay, [1, B].

    Returns:
        A scalar.
    """
    return tf.reduce_sum(tf.reduce_mean(weights * squared(values - targets), -1))


class Critics(Part):
    """Holds `count` Q networks with `size` outputs each, their target networks, and their optimizer.

    If they share an encoder with the actor, only the critics train it, because the actor could raise Q just by changing
    the encoder. The add-ons' losses go to whichever optimizer trains the actor's encoder.

    Critics with a memory train one of the policy's towers, whose number is `tower`, and read its features. Acting runs
    that tower too, so the replay buffer has its state. They learn from T steps of each item, and wherever the methods
    below say [critics, B], they give [critics, T * B].
    """

    def __init__(
        self,
        config: CriticConfig,
        setup: Setup,
        policy: TowerPolicy,
        add_ons: AddOns | None,
        count: int,
        size: int = 1,
        tower: int | None = None,
    ) -> None:
        self._tower = tower
        self._policy, self._shares = policy, isinstance(setup.encoder, keras.Layer)
        self.encoders, self.heads = map(
            list, zip(*(self._network(config, setup, size) for _ in range(count)), strict=True)
        )
        self.values(policy.blank_history(), policy.blank_history().action)
        networks: dict[str, object] = {"encoders": self.encoders, "heads": self.heads}
        if tower is not None:
            networks["memory"] = [policy.encoders[tower], policy.cores[tower]]
        self.target = WeightCopy(self._followed(networks))
        self.descent = Descent(config, networks, add_ons if self._shares else None)

    def actor_descent(self, config: CriticConfig, add_ons: AddOns, **others: Part) -> Descent:
        """Returns the optimizer of the actor and of any `others`. It leaves out what critics train."""
        policy = self._policy
        parts = {
            "policy": trainable(policy, excluding=(self.encoders, policy.encoders[1:], policy.cores[1:])),
            **others,
        }
        return Descent(config, parts, None if self._shares else add_ons)

    def first(self) -> dict[str, Any]:
        """Returns the variables of the first critic, by their paths in an agent that holds this part as `critics`."""
        return named({"critics": {"encoders": self.encoders[:1], "heads": self.heads[:1]}})

    def first_value(self, scale: Scale, history: History, draws: tf.Tensor) -> tf.Tensor:
        """Returns the first critic's Q values [B] in the units of the rewards, for the arguments of `values`."""
        memory, now = None, Observation([x[0] for x in history.observation], history.reward[0])
        if self._tower is not None:  # An export does not know its batch size, which unrolling a core would need.
            memory = self._policy.step_features(now, history.state[0], self._tower)
        return scale.in_reward_units(self.outputs(history, draws, 1, memory)[0, :, 0])

    def rescale(self, factor: tf.Tensor) -> None:
        """Multiplies the outputs of the critics and of their target networks by the scalar `factor`."""
        last = trainable({"heads": [{len(head) - 1: head[-1]} for head in self.heads]})
        multiply([*last.values(), *(self.target.members()[name] for name in last)], factor)

    def values(self, history: History, draws: tf.Tensor) -> tf.Tensor:
        """Returns each critic's Q values, [critics, B].

        Args:
            history: One row of observations, [1, B, ...].
            draws: The actions, as pre-squash samples, [1, B, A].
        """
        return self.outputs(history, draws)[..., 0]

    def outputs(
        self, history: History, draws: tf.Tensor, count: int | None = None, memory: tf.Tensor | None = None
    ) -> tf.Tensor:
        """Returns all the outputs of the first `count` critics, [critics, B, size], for the arguments of `values`.

        `memory` is the features of the critics' tower, if the caller has them already.
        """
        values = []
        for x, head in zip(self.encoded(history, draws, count, memory), self.heads, strict=False):
            for layer in head:
                x = layer(x)
            values.append(x)
        return tf.stack(values)

    def encoded(
        self, history: History, draws: tf.Tensor, count: int | None = None, memory: tf.Tensor | None = None
    ) -> list[tf.Tensor]:
        """Returns the features [B, F] that each critic's head reads, for the arguments of `outputs`."""
        inputs = self._policy.preprocessor.transform(history.observation, history.columns)
        if self._tower is None:
            context = [
                self._policy.distribution.features(draws[0]),
                *self._policy.context(history.reward[0], history.state[0]),
            ]
        else:
            memory = self._policy.features(history, self._tower) if memory is None else memory
            context = [tf.reshape(x, [-1, x.shape[-1]]) for x in (self._policy.distribution.features(draws), memory)]
        return [encoder.encode(inputs, context) for encoder in self.encoders[:count]]

    def pooled(self, history: History, draws: tf.Tensor) -> tf.Tensor:
        """Returns the minimum over the critics' Q values, [T, B]. The arguments are those of `values`."""
        return tf.reshape(tf.reduce_min(self.values(history, draws), 0), history.done.shape)

    def target_value(self, history: History, draws: tf.Tensor) -> tf.Tensor:
        """Returns the `pooled` Q values of the target critics, [T, B]. The arguments are those of `values`."""
        with self.target.in_use():
            return self.pooled(history, draws)

    def learn(
        self, steps: Steps, later_draws: tf.Tensor, backup: Backup, weights: tf.Tensor, pace: tf.Tensor, scale: Scale
    ) -> Report:
        """Calls `fit` with the `backup` of the target critics' value of `later_draws`, the actions at `steps.later`."""
        targets = backup(steps.bootstrapped(self.target_value(steps.later, later_draws)))
        return self.fit(steps.learned, targets, weights, pace, scale)

    def fit(self, step: Unroll, targets: tf.Tensor, weights: tf.Tensor, pace: tf.Tensor, scale: Scale) -> Report:
        """Takes one gradient step on `critic_loss`.

        Args:
            step: The transitions, [1, B, ...].
            targets: Their targets, [1, B].
            weights: The importance weights of prioritised replay, [1, B].
            pace: The factor on the learning rate, a scalar.
            scale: The scale of the targets, with which `Q/value` is logged in the units of the rewards.

        Returns:
            A report whose feedback is each transition's absolute TD error, averaged over the critics, [B].
        """
        logs, errors = self.descent.step(self._loss, step, targets, weights, pace=pace)
        return Report(logs | {"Q/value": scale.in_reward_units(logs["Q/value"])}, errors)

    def delayed(self, delay: int, improve_actor: Callable[[], Logs], critic_logs: Logs) -> Logs:
        """Calls `improve_actor` after every `delay` steps of the critics, and returns its logs with `critic_logs`."""

        @tf.function(autograph=False)
        def scaled() -> Logs:  # Logs are averaged over all updates, but only one in `delay` has these.
            return {name: x if name == SKIPPED else delay * x for name, x in improve_actor().items()}

        due = (self.descent.steps % delay == 0) & (critic_logs[SKIPPED] == 0)
        no_logs = dict.fromkeys(scaled.get_concrete_function().structured_outputs, 0.0)
        return merged(critic_logs, tf.cond(due, scaled, lambda: no_logs))

    def features(self, step: Unroll) -> tf.Tensor | None:
        """Returns the features [1, B, F] for the add-ons' losses, or None unless the critics train the encoder."""
        return self._policy.features(step.now) if self._shares else None

    def _network(self, config: CriticConfig, setup: Setup, size: int) -> tuple[Encoder, list[Any]]:
        """Makes one critic's encoder, and the layers of its head."""
        mixes = setup.encoder is not None or not config.mlp_sizes
        head = [*[dense(CUSTOM_HIDDEN, config.activation) for _ in range(mixes)], dense(size, gain=1.0)]
        return Encoder(setup.spaces, config, setup.encoder, is_critic=True), head

    def _followed(self, networks: dict[str, object]) -> dict[str, Any]:
        """Returns the variables of which the target networks have their own copies."""
        return trainable(networks)

    def _loss(self, step: Unroll, targets: tf.Tensor, weights: tf.Tensor) -> Loss:
        values = self.values(step.now, step.actions)
        if self._tower is not None:
            targets, weights = (tf.reshape(x, [1, -1]) for x in (targets, without_padding(weights, step.real)))
        loss, errors = critic_loss(values, targets, weights), tf.reduce_mean(tf.abs(values - targets), 0)
        if self._tower is not None:
            errors = tf.reduce_mean(tf.where(step.real, tf.reshape(errors, step.real.shape), 0.0), 0)
        return Loss(loss, {"losses/Q": loss, "Q/value": tf.reduce_mean(values)}, self.features(step), feedback=errors)
