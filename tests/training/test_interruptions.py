"""Real processes and real signals."""

import contextlib
import itertools
import json
import os
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from seed_rl_lite.agents import evaluate, load_policy
from seed_rl_lite.export.manifest import read_manifest
from seed_rl_lite.learner.trainer import Trainer
from seed_rl_lite.training.metrics import Metrics
from tests.harness import COMMAND, ROOT, checkpoint, command, metrics, tiny_flags, train, wait_for

ENDLESS = {"num_actors": 2, "total_environment_frames": 10**9}


def hear_hangups():
    """If the tests run under nohup, the command would inherit that SIGHUP is ignored, and rightly leave it so."""
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


@contextlib.contextmanager
def running(logdir, **settings):
    """Yields the learner once it trains, and requires its actors and shared memory to end with it."""
    with subprocess.Popen(
        [*COMMAND, "train", *tiny_flags(logdir, **ENDLESS | settings)],
        cwd=ROOT,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=hear_hangups,
    ) as learner:
        try:
            wait_for(lambda: learner.poll() is not None or any(row["steps"] for row in metrics(logdir)))
            actors, descendants = (psutil.Process(learner.pid).children(recursive=x) for x in (False, True))
            shared = [m.path for m in psutil.Process(learner.pid).memory_maps() if m.path.startswith("/dev/shm")]
            assert len(actors) == 2 and shared
            assert not any(process.net_connections() for process in [psutil.Process(learner.pid), *descendants])
            yield learner, actors
        finally:
            learner.kill()
    wait_for(lambda: all(map(is_gone, descendants)), 10)
    assert not any(Path(path).exists() for path in shared)


def is_gone(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_signals_save_and_exit_cleanly_even_after_an_actor_was_killed(tmp_path, number):
    with running(tmp_path) as (learner, actors):
        actors[0].kill()
        steps = metrics(tmp_path)[-1]["steps"]
        wait_for(lambda: metrics(tmp_path)[-1]["steps"] > steps + 2000)
        os.killpg(learner.pid, number)  # As a terminal does.
        _, console = learner.communicate(timeout=60)
    assert learner.returncode == 0
    assert "died of signal 9" in console
    assert "Traceback" not in console
    assert checkpoint(tmp_path).record["steps"] == metrics(tmp_path)[-1]["steps"]
    assert (tmp_path / "saved_model").exists()


@contextlib.contextmanager
def launched(logdir, **settings):
    flags = tiny_flags(logdir, total_environment_frames=10**9, **settings)
    with subprocess.Popen([*COMMAND, "train", *flags], cwd=ROOT, stderr=subprocess.PIPE, text=True) as learner:
        try:
            yield learner
        finally:
            learner.kill()


def test_a_run_outlives_the_reader_of_its_console(tmp_path):
    with launched(tmp_path) as learner:
        learner.stderr.close()
        wait_for(lambda: any(row["steps"] for row in metrics(tmp_path)))
        learner.send_signal(signal.SIGINT)
        assert learner.wait(60) == 0
    assert load_policy(tmp_path).act([0.0] * 4) in (0, 1)


def test_sigterm_saves_while_an_inline_environment_hangs(tmp_path):
    kwargs = {"fault": "hang", "after": 40, "once": str(tmp_path / "hung")}
    with launched(tmp_path, env_name="tests.toy_envs:Faulty-v0", env_kwargs=kwargs) as learner:
        wait_for((tmp_path / "hung").exists)
        learner.terminate()
        assert "environment 0 of Faulty-v0 does not answer" in learner.communicate(timeout=60)[1]
    assert learner.returncode == 0 and checkpoint(tmp_path).record["steps"] > 0


def test_one_ctrl_c_cuts_a_long_round_of_replay_short(tmp_path):
    with launched(tmp_path, agent="dqn", updates_per_step=10_000, replay_buffer_min_size=40) as learner:
        wait_for(lambda: any(row["steps"] for row in metrics(tmp_path)))
        learner.send_signal(signal.SIGINT)
        assert learner.wait(60) == 0
    assert checkpoint(tmp_path).variables["descent/steps"] < 100_000


def test_a_second_ctrl_c_does_not_wait_for_an_update(tmp_path):
    with launched(tmp_path, agent="ppo", num_epochs=10_000, minibatch_size=1, unroll_length=64) as learner:
        wait_for(lambda: metrics(tmp_path))
        for _ in range(2):
            time.sleep(0.5)
            learner.send_signal(signal.SIGINT)
        assert "Traceback" not in learner.communicate(timeout=60)[1]
    assert learner.returncode == 130


def test_ctrl_c_while_the_command_is_still_importing_shows_no_traceback(tmp_path):
    (tmp_path / "numpy.py").write_text("import signal\nsignal.raise_signal(signal.SIGINT)")
    result = command("train", env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert (result.returncode, result.stderr) == (130, "")


@pytest.mark.parametrize(("where", "method"), [(Trainer, "_learn"), (Metrics, "write")])
def test_an_unexpected_exception_saves_and_exports(tmp_path, monkeypatch, where, method):
    original, calls = getattr(where, method), itertools.count()
    monkeypatch.setattr(where, method, lambda *args: original(*args) if next(calls) < 3 else 1 / 0)
    with pytest.raises(ZeroDivisionError):
        train(tmp_path, total_environment_frames=10**9)
    assert read_manifest(tmp_path / "saved_model")["steps"] == checkpoint(tmp_path).record["steps"] > 0


def test_after_sigkill_nothing_remains_even_of_a_hung_actor_and_the_run_resumes(tmp_path):
    kwargs = {"fault": "hang", "once": str(tmp_path / "hung")}
    with running(tmp_path, env_name="tests.toy_envs:Faulty-v0", env_kwargs=kwargs, save_checkpoint_secs=0) as (
        learner,
        _,
    ):
        wait_for(lambda: (tmp_path / "hung").exists() and list(tmp_path.glob("checkpoints/*.index")))
        learner.kill()
    steps = checkpoint(tmp_path).record["steps"]
    assert evaluate(tmp_path, num_episodes=1)["mean_return"] == 5  # From the checkpoint: there is no export.
    resumed = train(tmp_path, "tests.toy_envs:Faulty-v0", env_kwargs=kwargs, total_environment_frames=steps + 1)
    assert steps < resumed.steps <= steps + 32
    history = [row["steps"] for row in metrics(tmp_path)]
    assert history == sorted(history)


@pytest.mark.parametrize("room", [4096, 40_000], ids=["for_no_checkpoint", "for_no_export"])
def test_a_full_disk_loses_no_earlier_checkpoint_or_export(tmp_path, room):
    """A limit on file size makes writes fail part-way, as a full disk does, and needs no privileges."""
    steps = train(tmp_path, mlp_sizes=(32,), core="gru").steps
    flags = tiny_flags(tmp_path, mlp_sizes=32, core="gru", total_environment_frames=steps + 1)
    (tmp_path / "metrics.jsonl").unlink()
    result = subprocess.run(["prlimit", f"--fsize={room}", *COMMAND, "train", *flags], capture_output=True, text=True)
    assert result.returncode == 1
    assert "intact" in result.stderr
    assert "Traceback" not in result.stderr
    assert (checkpoint(tmp_path).record["steps"] == steps) == (room == 4096)
    assert json.loads((tmp_path / "saved_model/assets.extra/seed_rl_lite.json").read_text())["steps"] == steps
    assert load_policy(tmp_path).act([0.0] * 4) in (0, 1)
