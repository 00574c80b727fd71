import contextlib
import functools
from collections.abc import Collection

import tensorflow as tf

from seed_rl_lite.learner.reports import SKIPPED
from seed_rl_lite.networks.heads import PolicyHead
from seed_rl_lite.networks.statistics import statistic

from ..extend import Descent, Loss, Report, Setup, Unroll
from ..parts.multiplier import Multiplier
from ..parts.policy_gradient.agent import ActorCriticAgent
from ..parts.policy_gradient.baseline import Targets
from ..parts.policy_gradient.diagnostics import diagnostics
from ..parts.policy_gradient.epochs import epochs
from ..parts.policy_gradient.estimators import chosen_estimator
from ..parts.policy_gradient.loss import importance_weights, surrogate_loss, total_loss
from ..parts.policy_gradient.network import ActorCritic, behaviour
from ..parts.policy_gradient.warm_start import WarmStart
from .config import PPOConfig
from .loss import Scored, adapted_kl_penalty, awr_loss, clipped_surrogate_loss, vmpo_loss

_PENALTY_LIMITS = (1e-4, 1e4)  # Without limits, the KL penalty could double or halve too far to recover.


class PPO(ActorCriticAgent):
    """Proximal policy optimisation (Schulman et al., 2017). `--policy_loss` also offers AWR and V-MPO."""

    config: PPOConfig

    def __init__(self, config: PPOConfig, setup: Setup) -> None:
        gae = chosen_estimator(config, on_policy="gae")
        super().__init__(config, setup, ActorCritic(config, setup), gae, least_advantage_std=0.0)
        self.vmpo_temperature = Multiplier(1.0, learned=True, speed=config.kl_cost_adjustment_speed)
        self.vmpo_kl = Multiplier(1.0, learned=True, speed=config.kl_cost_adjustment_speed)
        self.kl_penalty = statistic(1.0)
        self.warm_start = WarmStart(config, self.policy)
        self.descent = Descent(config, self.members(), self.add_ons, self.warm_start.speeds)

    def start_without(self, lacking: Collection[str]) -> bool:
        """Begins a warm start if `--init_checkpoint` lacks only the value function, and returns whether it did."""
        return self.warm_start.begin(lacking)

    def update(self, batch: Unroll, progress: tf.Tensor, seed: tf.Tensor) -> Report:
        """Makes one PPO update on a batch of unrolls.

        1. `baseline.targets` computes GAE from the current values: with delta[t] = r[t] + gamma V[t + 1] - V[t], the
           advantage is A[t] = delta[t] + gamma lambda A[t + 1], and the value target is V[t] + A[t]. It then
           standardises the advantages.
        2. `epochs` shuffles the batch, and takes a gradient step on `loss` for each minibatch. With
           `--recompute_advantages`, it repeats step 1 between epochs.
        3. PopArt's statistics and the observation normalisers are updated, and any KL penalty adapts.

        Args:
            batch: Fresh unrolls, of [T, B] steps.
            progress: The fraction of the run that is over, a scalar.
            seed: The seed of the shuffles, int32 [2].

        Returns:
            A report with the update's logs.
        """
        config, unroll, pace = self.config, self.baseline.prepared(batch, progress), self.descent.schedule(progress)
        targets = self.baseline.targets(unroll)

        def step(minibatch: Unroll, targets: Targets) -> Report:
            loss = functools.partial(self.loss, whole=Scored(targets.advantages, targets.weights, minibatch.real))
            return self.descent.step(loss, minibatch, targets, pace=pace)

        recompute = self.baseline.targets if config.recompute_advantages else None
        sizes = config.num_epochs, config.minibatch_size
        with self._std_floor(progress):
            logs = epochs(step, unroll, targets, self.policy, *sizes, seed, config.early_stop_kl, recompute)
        self.baseline.adapt(unroll, targets)
        desired_kl = config.desired_kl if config.policy_loss in ("kl_penalty", "vmpo") else None
        self.policy.observe_within(unroll, config.target_kl, config.early_stop_kl, desired_kl)
        if config.policy_loss == "kl_penalty":
            logs["policy/step_kl"] = kl = self.policy.kl_from(behaviour(unroll), unroll)
            penalty = adapted_kl_penalty(self.kl_penalty.value, kl, config.desired_kl)
            penalty = tf.clip_by_value(penalty, *_PENALTY_LIMITS)
            self.kl_penalty.assign(tf.where(logs[SKIPPED] < 1, penalty, self.kl_penalty.value))
        self.warm_start.advance(unroll)
        return Report(logs | self.horizon.logs() | diagnostics(self.policy.distribution, unroll, targets))

    def _std_floor(self, progress: tf.Tensor) -> contextlib.AbstractContextManager[None]:
        """Returns a context that keeps the standard deviation above the decaying floor of `--std_fraction`."""
        config, head = self.config, self.policy.head
        if not config.std_fraction:
            return contextlib.nullcontext()
        assert isinstance(head, PolicyHead)
        return head.keeping_std(config.initial_std * (1 - progress / config.std_fraction))

    def loss(self, unroll: Unroll, targets: Targets, whole: Scored) -> Loss:
        """Returns the sum of the policy loss, the value loss, the entropy bonus and the KL penalty.

        Args:
            unroll: A minibatch of [T, B] steps, or one device's share of it.
            targets: The advantages and value targets of those steps, [T, B].
            whole: The advantages of the whole minibatch, which only V-MPO needs.
        """
        config, advantages, real = self.config, targets.advantages, unroll.real
        parameters, _, features, _ = outputs = self.policy.evaluate(unroll.now)
        log_probs = self.policy.log_probs(parameters, unroll)
        ratios = importance_weights(log_probs, targets.behaviour_log_probs, real)
        own = Scored(advantages, targets.weights, real)
        match config.policy_loss:
            case "clip":
                policy_loss = clipped_surrogate_loss(ratios, advantages, real, config.clip_epsilon)
                kl = self.kl.loss(parameters, unroll)
            case "kl_penalty":
                policy_loss = surrogate_loss(ratios, advantages, real)
                kl = self.kl.loss_at(parameters, unroll, self.kl_penalty.value, None)
            case "awr":
                policy_loss = awr_loss(log_probs, *own, config.awr_temperature, config.awr_max_weight)
                kl = self.kl.loss(parameters, unroll)
            case "vmpo":
                temperature = self.vmpo_temperature.cost
                policy_loss = vmpo_loss(log_probs, own, whole, temperature, config.vmpo_epsilon)
                kl = self.kl.loss_at(parameters, unroll, self.vmpo_kl.cost, config.desired_kl)
        value = self.baseline.loss(outputs, unroll, targets, config.value_clip)
        return total_loss(policy_loss, value, self.entropy.loss(parameters, unroll), kl, features=features)
