from gymnasium import spaces

from seed_rl_lite.parametric_distribution import get_parametric_distribution_for_action_space
from tests.parity.modes import arrays, assert_matches, cases, every_mode, run

SPACES = {
    "Discrete(5)": spaces.Discrete(5),
    "MultiDiscrete([3, 3])": spaces.MultiDiscrete([3, 3]),
    "Box(-1, 1, (2,))": spaces.Box(-1, 1, (2,)),
}


@every_mode
@cases("parametric_distribution")
def test_distributions_match_the_reference(case, mode):
    inputs = arrays(case["inputs"])
    distribution = get_parametric_distribution_for_action_space(SPACES[inputs.pop("space")])

    def figures(parameters, other_parameters, actions):
        return {
            "param_size": distribution.param_size,
            "log_prob": distribution.log_prob(parameters, actions),
            "entropy": distribution.entropy(parameters),
            "kl_divergence": distribution.kl_divergence(parameters, other_parameters),
        }

    assert_matches(run(mode, figures, **inputs), case["outputs"])
