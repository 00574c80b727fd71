import pytest

from seed_rl_lite.learner.throttle import Throttle
from tests.harness import tiny_config


def unrolls_begun(throttle):
    begun = 0
    while throttle.admit(0):
        throttle.completed(0)
        begun += 2
    return begun


@pytest.mark.parametrize(("lag", "batches"), [(0, 1), (2, 3), (None, 4)])
def test_acting_runs_ahead_by_the_lag_and_each_update_frees_one_batch(lag, batches):
    throttle = Throttle(tiny_config(num_envs=12, batch_size=4, max_policy_lag=lag), group_size=2)
    assert unrolls_begun(throttle) == 4 * batches
    throttle.learned()
    assert unrolls_begun(throttle) == 4


def test_an_unroll_under_way_may_finish_and_a_lost_one_gives_its_room_back():
    throttle = Throttle(tiny_config(max_policy_lag=0), group_size=2)
    assert [throttle.admit(group) for group in (0, 1, 2, 0)] == [True, True, False, True]
    assert not throttle.may_act(2)
    throttle.abandoned(1)
    throttle.abandoned(1)
    assert [throttle.admit(group) for group in (2, 1)] == [True, False]


@pytest.mark.parametrize(
    ("settings", "stalled", "awaited"),
    [
        ({}, False, [0, 0, 0]),
        ({}, True, [0, 1, 1]),
        ({"deterministic": True}, False, [0, 0, 1]),
        ({"deterministic": True, "max_policy_lag": 0}, False, [0, 1, 2]),
    ],
)
def test_acting_waits_only_when_it_is_stalled_or_must_be_repeatable(settings, stalled, awaited):
    throttle = Throttle(tiny_config(**settings), group_size=2)
    assert [throttle.updates_to_await(pending, stalled) for pending in range(3)] == awaited
