import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest

from seed_rl_lite.actors.cores import usable_cores
from seed_rl_lite.agents.cli import main
from seed_rl_lite.agents.commands.children import child_run, worker
from seed_rl_lite.agents.commands.children.side_by_side import side_by_side
from seed_rl_lite.storage.folder import RunFolder
from tests.harness import COMMAND, ROOT, metrics, tiny_flags, train, wait_for

COUNTER = "tests.toy_envs:Counter-v0"


def test_seeds_stop_on_a_signal_resume_and_end_with_their_scores(tmp_path, capsys):
    flags = tiny_flags(tmp_path, env_name=COUNTER, env_kwargs={"length": 5}, total_environment_frames=1e9, seeds="3-4")
    first = RunFolder(tmp_path / "seed-3")
    with subprocess.Popen([*COMMAND, "train", *flags], cwd=ROOT, stderr=subprocess.PIPE, text=True) as parent:
        try:
            wait_for(lambda: parent.poll() is not None or any(row["steps"] for row in metrics(first.path)))
            children = psutil.Process(parent.pid).children(recursive=True)
            parent.send_signal(signal.SIGTERM)
            assert "Seed 3 has stopped" in parent.communicate(timeout=120)[1]
        finally:
            parent.kill()
    assert parent.returncode == 0 and children and not any(child.is_running() for child in children)
    steps = first.newest_checkpoint_steps()
    assert steps == metrics(first.path)[-1]["steps"] > 0 and not first.is_finished()

    budget = max(steps, RunFolder(tmp_path / "seed-4").newest_checkpoint_steps()) + 100
    main(["train", f"--logdir={tmp_path}", f"--total_environment_frames={budget}", "--discounting=0.5"])
    said = capsys.readouterr().err
    assert f"Resuming from step {steps:,}" in (first.path / "log.txt").read_text()
    assert "Seed 3: Changed since the checkpoint" in said and "Resuming from" not in said
    assert "episode_return is 5 (seed 3), 5 (seed 4)" in said and "95% interval of 5 to 5" in said
    assert [RunFolder(tmp_path / f"seed-{n}").read_flags()["seed"] for n in (3, 4)] == ["3", "4"]
    assert first.newest_checkpoint_steps() >= budget and (tmp_path / "seed-4/saved_model/saved_model.pb").exists()


@pytest.fixture
def launches(monkeypatch):
    """Trains in this process instead of a child, one run at a time. Seed 2 fails the first time."""
    seen, lock = [], threading.Lock()

    def launch(folder, arguments, claim, goes_on, variables):
        texts = dict(x[2:].split("=", 1) for x in arguments)
        with lock:
            seen.append(seed := int(texts["seed"]))
            if seed == 2 and seen.count(2) == 1:
                return 1, "error: the simulator gave up"
            Path(variables[worker.ALERTS]).write_text("warning: look here\n")
            frames = float(texts.get("total_environment_frames", 200))
            train(folder.path, COUNTER, seed=seed, env_kwargs={"length": 5}, total_environment_frames=frames)
        return 0, ""

    monkeypatch.setattr(child_run, "_launch", launch)
    return seen


@pytest.mark.no_export
def test_a_failed_seed_leaves_the_others_and_only_what_is_due_is_launched_again(tmp_path, launches, capsys):
    flags = tiny_flags(tmp_path, env_name=COUNTER, env_kwargs={"length": 5}, seeds="2,1")
    with pytest.raises(SystemExit, match="1"):
        main(["train", *flags])
    said = capsys.readouterr().err
    assert "Seed 2 failed: the simulator gave up" in said and "1 of 2 seeds failed (2)" in said
    assert "episode_return is 5 (seed 1)." in said and "Seed 1: warning: look here" in said
    assert "\n100% " in said
    main(["train", f"--logdir={tmp_path}"])
    assert "Training seed 2. " in capsys.readouterr().err
    main(["train", *flags])
    assert sorted(launches) == [1, 2, 2]
    main(["train", f"--logdir={tmp_path}", "--total_environment_frames=300"])
    assert sorted(launches) == [1, 1, 2, 2, 2] and metrics(tmp_path / "seed-1")[-1]["steps"] >= 300


@pytest.mark.no_export
def test_seeds_never_go_on_with_different_settings(tmp_path, launches, capsys):
    def refusal(*flags):
        with pytest.raises(SystemExit, match="2"):
            main(["train", f"--logdir={tmp_path}", *flags])
        return capsys.readouterr().err

    train(tmp_path / "seed-1", COUNTER, env_kwargs={"length": 5})
    main(["train", f"--flagfile={tmp_path}/seed-1/flags.cfg", "--seeds=1,3", f"--logdir={tmp_path}"])
    assert launches == [3]
    assert "seeds 1 and 4 differ in --" in refusal("--seeds=1,4", f"--env_name={COUNTER}")
    assert "use --seeds alone" in refusal("--seed=1")
    assert "add --seeds=1,3" in refusal(f"--env_name={COUNTER}")
    main(["train", f"--logdir={tmp_path}", "--seeds=1", "--total_environment_frames=300"])
    assert "differ in --total_environment_frames" in refusal() and launches == [3, 1]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--seeds=1,1"], "twice"),
        (["--seeds=1-3,2"], "twice"),
        (["--seeds=5-1"], "--seeds=1-3"),
        (["--seeds=0-999999999999"], "at most 1,000"),
        ([f"--seeds={2**63}"], "below 2^63"),
        (["--seed", "3", "--seeds=1,2"], "use --seeds alone"),
        (["--seeds=1,x"], "--seeds"),
        (["--seeds=-1"], "at least 0"),
        (["--seeds="], "--seeds"),
        (["--seeds=1,2", "--seed=3"], "use --seeds alone"),
        (["--seeds=1,2", "--agent=sac"], "sac cannot act"),
        (["--seeds=1,2", "--learning_rte=1"], "--learning_rate"),
    ],
)
def test_a_mistake_is_refused_before_any_seed_starts(tmp_path, capsys, flags, message):
    with pytest.raises(SystemExit, match="2"):
        main(["train", "--env_name=CartPole-v1", f"--logdir={tmp_path / 'runs'}", *flags])
    assert message in capsys.readouterr().err and not (tmp_path / "runs").exists()


def test_deterministic_jobs_keep_the_cores_that_they_would_have_alone():
    seen = side_by_side([lambda _, variables: (os.sched_getaffinity(0), variables)] * 2, 2, deterministic=True)
    assert seen == [(os.sched_getaffinity(0), {})] * 2


def test_jobs_side_by_side_have_cores_of_their_own():
    width, before = min(2, usable_cores()), os.sched_getaffinity(0)
    together = threading.Barrier(width, timeout=60)
    code = "import loky, os; print(loky.cpu_count(), *os.sched_getaffinity(0))"

    def job(stopping, variables):
        together.wait()
        return subprocess.check_output([sys.executable, "-c", code], env=os.environ | variables).split()

    seen = side_by_side([job] * width, 8, lambda: None)
    assert [int(own[0]) for own in seen] == [usable_cores() // width] * width
    assert sorted(int(core) for own in seen for core in own[1:]) == sorted(before) and os.sched_getaffinity(0) == before
