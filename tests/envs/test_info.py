"""Figures from `info`, in the metrics and as columns."""

import numpy as np
import pytest

from seed_rl_lite.agents import TrainingError, UserError, evaluate
from seed_rl_lite.agents.extend import AddOn, FromInfo, FromPolicy
from tests.harness import checkpoint, metrics, train
from tests.toy_envs import Reporting


def wanting(**columns):
    add_on = AddOn()
    add_on.columns = columns
    return add_on


@pytest.mark.parametrize(("env", "num_actors"), [("Reporting", 0), ("Reporting", 2), ("ReportingVector", 1)])
@pytest.mark.no_export
def test_final_info_is_averaged_and_columns_ride_with_their_observations(tmp_path, caplog, batches, env, num_actors):
    columns = wanting(clock=FromInfo("clock", (2,), np.int32), bonus=FromInfo("bonus", default=-1))
    keys = {"info_keys": "level, bonus,name,absent", "total_environment_frames": 600}
    train(tmp_path, f"tests.toy_envs:{env}-v0", num_actors=num_actors, add_ons=[columns], **keys)
    last = metrics(tmp_path)[-1]
    assert last["info/level"] == last["episode_length"] == pytest.approx(2 + 2 * last["success_rate"])
    assert 0.4 < last["success_rate"] < 0.6
    assert (last["info/bonus"], last["info/name"], last["info/absent"]) == (7, None, None)
    assert caplog.text.count("'name' is not a finite number") == caplog.text.count("'absent' of --info_keys") == 1
    for batch, _ in batches:
        times = batch.observation[0]
        np.testing.assert_array_equal(batch.columns["clock"], times * [1, -1])
        np.testing.assert_array_equal(batch.columns["bonus"], np.where(times[..., 0] == 4, 7, -1))
    scores = evaluate(tmp_path, num_episodes=40)
    assert (scores["success_rate"], scores["info/level"], scores["info/bonus"]) == (0.5, 3, 7)


@pytest.mark.no_export
def test_the_window_of_info_outlives_a_resume_and_evaluate_takes_more_keys(tmp_path):
    steps = train(tmp_path, Reporting, total_environment_frames=400).steps
    train(tmp_path, Reporting, total_environment_frames=steps + 1)
    assert len(checkpoint(tmp_path).record["info"]["success_rate"]) == 100
    assert evaluate(tmp_path, Reporting, num_episodes=40, info_keys=["level"])["info/level"] == 3


@pytest.mark.no_export
@pytest.mark.parametrize(
    ("column", "error", "message"),
    [
        (FromInfo("clok"), TrainingError, r"has no info\['clok'\]"),
        (FromInfo("clock"), TrainingError, r"its column holds finite float32 of shape \(\)"),
        (FromInfo("name"), TrainingError, r"info\['name'\] = 'text'"),
        (FromPolicy("goal"), UserError, "the policy gives draw, parameters, features"),
    ],
)
def test_a_column_that_cannot_be_filled_is_named(tmp_path, column, error, message):
    with pytest.raises(error, match=message):
        train(tmp_path, Reporting, add_ons=[wanting(x=column)])


def test_one_name_cannot_mean_two_columns(tmp_path):
    with pytest.raises(UserError, match="'behaviour' is declared as"):
        train(tmp_path, Reporting, add_ons=[wanting(behaviour=FromInfo("level"))])
