import itertools

import numpy as np
import pytest

from seed_rl_lite.analysis.statistics import beaten, interquartile_mean, interval


def winners(scores):
    """Returns the best setting, and those that it is said to beat."""
    order = np.argsort(-interquartile_mean(scores))
    return order[0], set(order[1:][beaten(list(scores[order]))])


def test_the_interval_is_that_of_all_possible_resamples():
    scores = [0, 1, 2, 4, 8, 16]
    exact = np.sort(list(itertools.product(scores, repeat=6)))[:, 1:5].mean(1)  # Less the best and the worst.
    assert interquartile_mean(scores) == (1 + 2 + 4 + 8) / 4
    assert interval(scores) == pytest.approx(np.percentile(exact, [2.5, 97.5]), abs=0.3)
    assert interval([3, 3, 3]) == (3, 3)


@pytest.mark.parametrize(("equal", "worse"), [(2, 0), (5, 0), (20, 0), (5, 1)])
def test_equal_settings_with_skewed_scores_seldom_have_a_winner(equal, worse):
    rounds = np.random.default_rng(0).lognormal(0, 1.5, (400, equal + worse, 5))
    rounds[:, equal:] -= 1000
    assert np.mean([min(winners(scores)[1], default=equal) < equal for scores in rounds]) <= 0.05


@pytest.mark.parametrize(("count", "deviations"), [(2, 3), (5, 4), (20, 5)])
def test_a_real_difference_is_found_with_five_seeds(count, deviations):
    rounds = np.random.default_rng(0).normal(size=(30, count, 5))
    rounds[:, 0] += deviations
    assert np.mean([winners(scores) == (0, set(range(1, count))) for scores in rounds]) >= 0.8


def test_tied_scores_are_not_told_apart():
    assert beaten([[500] * 5, [500] * 5, [9, 9, 10, 9, 9]]) == [False, True]
