import shutil
import subprocess

import loky
import pytest

from seed_rl_lite.actors.cores import usable_cores
from seed_rl_lite.agents import UserError
from seed_rl_lite.envs.source import make_source
from seed_rl_lite.hardware.plan import plan
from tests.harness import COMMAND, tiny_config, tiny_flags, train


@pytest.mark.parametrize(
    ("settings", "actors", "group"),
    [
        ({"num_envs": 64, "batch_size": 64, "vectorization": "python"}, 7, 4),
        ({"num_envs": 64, "batch_size": 64, "vectorization": "python", "max_policy_lag": 0}, 7, 4),
        ({"num_envs": 512, "batch_size": 64}, 4, 64),  # A vector environment leaves half the cores to the learner,
        ({"num_envs": 64, "batch_size": 64}, 4, 16),  # and a small one is not split further.
        ({"num_envs": 3, "vectorization": "python"}, 3, 1),
        ({"num_envs": 48, "batch_size": 20, "max_policy_lag": 0, "num_actors": 1}, 1, 4),
    ],
)
def test_actors_and_groups_are_chosen_for_eight_cores(settings, actors, group):
    config = tiny_config(env_name="CartPole-v1", **{"num_actors": None} | settings)
    planned = plan(config, make_source(config), 8)
    assert (planned.num_actors, planned.env_batch_size) == (actors, group)


@pytest.mark.parametrize(("vectorization", "actors", "group"), [("python", 2, 32), ("auto", 1, 32)])
def test_a_cpu_quota_counts_as_the_cores(monkeypatch, vectorization, actors, group):
    monkeypatch.setattr(loky, "cpu_count", lambda: 2)
    settings = {"num_envs": 64, "batch_size": 64, "num_actors": None, "mlp_sizes": (64,)}
    config = tiny_config(env_name="CartPole-v1", vectorization=vectorization, **settings)
    planned = plan(config, make_source(config), usable_cores())
    assert (planned.num_actors, planned.env_batch_size) == (actors, group)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"agent": "dqn", "replay_buffer_size": 10**12}, "GB is available: lower --replay_buffer_size"),
        ({"unroll_length": 10**11}, "GB is available: lower --num_envs, --unroll_length"),
        ({"num_envs": 6, "env_batch_size": 3, "max_policy_lag": 0}, "make it divide --batch_size"),
    ],
)
def test_what_cannot_fit_is_refused_before_anything_is_written(tmp_path, settings, message):
    with pytest.raises(UserError, match=message):
        train(tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_too_little_shared_memory_is_refused(tmp_path, monkeypatch):
    usage = shutil.disk_usage("/")._replace(free=10_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(UserError, match=r"shared memory.*lower --num_envs, pass --num_actors=0"):
        train(tmp_path, num_envs=1024, num_actors=1)


def test_buffers_above_a_ulimit_are_refused(tmp_path):
    flags = tiny_flags(tmp_path, agent="dqn", replay_buffer_size=10**8)
    result = subprocess.run(["prlimit", "--as=5000000000", *COMMAND, "train", *flags], capture_output=True, text=True)
    assert result.returncode == 2 and "under ulimit -v" in result.stderr and "--replay_buffer_size" in result.stderr
