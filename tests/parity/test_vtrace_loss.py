import tensorflow as tf
from gymnasium import spaces

from seed_rl_lite.agents.policy_gradient.diagnostics import diagnostics
from seed_rl_lite.agents.policy_gradient.network import Outputs
from seed_rl_lite.learner.agent import Unroll
from seed_rl_lite.networks.policy import History
from tests.harness import make_agent
from tests.parity.modes import arrays, assert_matches, cases, every_mode, run


@every_mode
@cases("vtrace_loss")
def test_the_agents_loss_equals_seed_rls_in_every_term_and_gradient(case, mode):
    inputs = arrays(case["inputs"])
    agent = make_agent(spaces.Discrete(2), spaces.Discrete(3), normalize_advantages=False, **inputs.pop("flags"))

    def padded(rows, before):
        return tf.pad(rows, [[before, 1 - before]] + [[0, 0]] * (rows.shape.rank - 1))

    def terms(target_logits, behaviour_logits, actions, values, rewards, terminated):
        logits, values, rewards = map(tf.convert_to_tensor, (target_logits, values, rewards))
        history = History([], padded(rewards, 1), None, padded(tf.cast(actions, tf.float32)[..., None], 0), None)
        unroll = Unroll(history, terminated, tf.ones_like(terminated), behaviour_logits)
        parameter = agent.entropy.parameter.value
        with tf.GradientTape() as tape:
            tape.watch([logits, values])
            targets = agent.targets(unroll, Outputs(padded(logits, 0), values))
            total, logs = agent.loss(Outputs(logits, values[:-1]), targets, targets)
        gradients = tape.gradient(total, [logits, values, parameter], unconnected_gradients="zero")
        return (
            logs
            | diagnostics(agent.policy.distribution, targets)
            | {
                "d_total/d_target_logits": gradients[0],
                "d_total/d_values": gradients[1],
                # The cost is exp(speed * parameter), so d cost / d parameter = speed * cost.
                "d_total/d_entropy_cost": gradients[2]
                / (agent.config.entropy_cost_adjustment_speed * agent.entropy.cost),
            }
        )

    assert_matches(run(mode, terms, **inputs), case["outputs"])
