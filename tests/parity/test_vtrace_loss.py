import tensorflow as tf
from gymnasium import spaces

from seed_rl_lite.agents.parts.policy_gradient.diagnostics import diagnostics
from seed_rl_lite.agents.parts.policy_gradient.network import Outputs
from seed_rl_lite.feeds.unroll import Unroll
from seed_rl_lite.learner.trainer import clipped
from seed_rl_lite.networks.policy import History
from tests.harness import make_agent
from tests.parity.modes import arrays, assert_matches, cases, every_mode, run


@every_mode
@cases("vtrace_loss")
def test_the_agents_loss_equals_seed_rls_in_every_term_and_gradient(case, mode):
    inputs = arrays(case["inputs"])
    flags = inputs.pop("flags") | {"normalize_values": False}
    task = spaces.Discrete(2), spaces.Discrete(3)
    agent = make_agent(*task, **flags)

    def padded(rows, before):
        return tf.pad(rows, [[before, 1 - before]] + [[0, 0]] * (rows.shape.rank - 1))

    def terms(target_logits, behaviour_logits, actions, values, rewards, terminated):
        logits, values, rewards = map(tf.convert_to_tensor, (target_logits, values, rewards))
        rewards = clipped(rewards, agent.config.max_abs_reward)
        draws, columns = (
            padded(tf.cast(actions, tf.float32)[..., None], 0),
            {"behaviour": padded(tf.convert_to_tensor(behaviour_logits), 0)},
        )
        unroll = Unroll(History([], None, None, draws, None, columns), rewards, terminated, tf.ones_like(terminated))
        parameter = agent.entropy.parameter.value
        with tf.GradientTape() as tape:
            tape.watch([logits, values])
            targets = agent.baseline.targets(unroll, Outputs(padded(logits, 0), values, None, None))
            total, logs, *_ = agent.loss(Outputs(logits, values[:-1], None, None), unroll, targets)
        gradients = tape.gradient(total, [logits, values, parameter], unconnected_gradients="zero")
        return (
            logs
            | diagnostics(agent.policy.distribution, unroll, targets)
            | {
                "d_total/d_target_logits": gradients[0],
                "d_total/d_values": gradients[1],
                # The cost is exp(speed * parameter), so d cost / d parameter = speed * cost.
                "d_total/d_entropy_cost": gradients[2]
                / (agent.config.entropy_cost_adjustment_speed * agent.entropy.cost),
            }
        )

    assert_matches(run(mode, terms, **inputs), case["outputs"])
