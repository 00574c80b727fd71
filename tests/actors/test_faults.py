import functools
import subprocess
import sys

import numpy as np
import psutil
import pytest

from seed_rl_lite.agents import TrainingError
from tests.harness import checkpoint, flat, metrics, saved, train
from tests.toy_envs import Counter, Faulty

pytestmark = pytest.mark.no_export


@pytest.fixture(autouse=True)
def no_process_outlives_a_run():
    before = set(psutil.Process().children(recursive=True))
    yield
    assert set(psutil.Process().children(recursive=True)) <= before


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("raise", ["raised an error in environment", "ZeroDivisionError: the simulator gave up"]),
        ("exit", ["exited with status 7 in environment"]),
        ("hang", ["hung for over 2 s (--actor_timeout_secs) in environment", "toy_envs.py"]),
    ],
)
def test_a_failing_actor_is_named_and_replaced_and_its_partial_unroll_dropped(tmp_path, batches, caplog, fault, words):
    env = functools.partial(Faulty, fault, once=tmp_path / "failed")
    result = train(
        tmp_path,
        env,
        num_actors=2,
        core="gru",
        actor_timeout_secs=2,
        max_policy_lag=0,
        num_envs=2,
        batch_size=2,
        total_environment_frames=2000,
    )
    assert result.steps >= 2000
    assert all(word in caplog.text for word in words)
    assert metrics(tmp_path)[-1]["episode_length"] == 5
    cuts = 0
    for batch, real in batches:
        times = batch.observation[0][..., 0]
        np.testing.assert_array_equal((times[1:] - times[:-1])[real], 1)  # No step spans the failure.
        cut = batch.done[0] & (times[0] != 5)
        assert not times[1, cut].any()
        cuts += cut.sum()
    assert cuts == 1


def test_an_environment_that_always_fails_ends_the_run_with_its_traceback_and_a_checkpoint(tmp_path):
    with pytest.raises(TrainingError, match=r"(?s)3 times in a row.*toy_envs.py.*the simulator gave up"):
        train(
            tmp_path,
            functools.partial(Faulty, "raise"),
            num_actors=1,
            max_actor_restarts=2,
            total_environment_frames=10**6,
        )
    assert checkpoint(tmp_path).record["steps"] > 0


def test_an_inline_failure_keeps_its_exception_for_the_debugger(tmp_path):
    with pytest.raises(TrainingError, match="environment 0 of") as caught:
        train(tmp_path, functools.partial(Faulty, "raise"))
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


@pytest.mark.parametrize(("fault", "num_actors"), [("nan_reward", 2), ("nan_observation", 0)])
def test_nan_data_is_an_error_that_names_the_environment_and_spares_the_checkpoint(tmp_path, fault, num_actors):
    with pytest.raises(TrainingError, match=rf"environment \d of Faulty-v0 returned a NaN or infinite {fault[4:]}"):
        train(
            tmp_path,
            "tests.toy_envs:Faulty-v0",
            env_kwargs={"fault": fault, "after": 30},
            num_actors=num_actors,
            total_environment_frames=10**6,
        )
    assert checkpoint(tmp_path).record["steps"] > 0
    assert np.isfinite(flat(saved(tmp_path))).all()


def test_a_lambda_and_its_settings_reach_the_actors_which_load_no_tensorflow(tmp_path):
    def length():
        return 99 if "tensorflow" in sys.modules else 6

    train(
        tmp_path,
        lambda extra: Counter(length() + extra),
        env_kwargs={"extra": 2},
        num_action_repeats=2,
        num_actors=2,
    )
    last = metrics(tmp_path)[-1]
    assert (last["episode_return"], last["episode_length"], last["frames"]) == (8, 4, 2 * last["steps"])


def test_the_command_line_and_the_configs_load_no_tensorflow():
    code = "import sys, seed_rl_lite.agents.cli; sys.exit('tensorflow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
