"""Real runs on simulators that call in."""

import collections
import concurrent.futures
import contextlib
import functools
import json
import shutil
import subprocess
import sys

import gymnasium as gym
import numpy as np
import psutil
import pytest

from seed_rl_lite.agents import UserError, evaluate, load_policy
from seed_rl_lite.agents.cli import main
from seed_rl_lite.client import Refused, RunEnded, connect
from seed_rl_lite.learner import throttle
from seed_rl_lite.storage.folder import RunFolder
from tests.harness import COMMAND, ROOT, metrics, resolved, tiny_config, tiny_flags, train, wait_for
from tests.service.stand_ins import BOX, TWO, play, service_of
from tests.toy_envs import Counter


def served(logdir, simulate, agent="ppo", **settings):
    """Trains in this thread while `simulate` runs in another, and returns what that returns."""

    def once_it_listens():
        wait_for(RunFolder(logdir).service.exists)
        return simulate()

    def end_with_the_simulator(run):
        if simulating.done():
            run.stop()

    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        simulating = thread.submit(once_it_listens)
        train(logdir, None, agent, callbacks=[end_with_the_simulator], serve="127.0.0.1:0", **settings)
        return simulating.result()


def streams_of(batches):
    """Each slot's observations and `done` flags, as a replay buffer stores them: a first row overwrites a last."""
    streams = collections.defaultdict(list)
    for batch, _ in batches:
        for column, env in enumerate(batch.env[0]):
            streams[env][-1:] = zip(batch.observation[0][:, column, 0], batch.done[:, column], strict=True)
    return streams


@pytest.mark.no_export
def test_silent_and_lost_simulators_hold_up_no_other_and_leave_no_score(tmp_path, batches):
    def simulate():
        env = Counter()
        join = functools.partial(connect, *service_of(tmp_path), env.observation_space, env.action_space)
        with contextlib.ExitStack() as stack:
            for _ in range(5):
                with join() as lost:
                    lost.start([10])
                    lost.step([11], 100)
            silent = [stack.enter_context(join()) for _ in range(4)]  # As many as a batch has unrolls.
            for agent in silent:
                agent.start([10])
            assert play(tmp_path, env)
            with pytest.raises(RunEnded):
                silent[0].step([11], 0)

    served(tmp_path, simulate, num_envs=6, minibatch_size=32, core="gru")
    assert {(row["episode_return"], row["episode_length"]) for row in metrics(tmp_path)} - {(None, None)} == {(3, 3)}
    cut = [
        (x.done[1:][ends], x.terminated[1:][ends]) for x, real in batches if (ends := real & (x.reward[1:] > 1)).any()
    ]
    assert cut and all(done.all() and not terminated.any() for done, terminated in cut)


@pytest.mark.no_export
def test_one_simulator_fills_every_slot_of_a_replay_buffer_with_sound_steps(tmp_path, batches):
    def simulate():
        with pytest.raises(Refused, match="dqn cannot act in Box"):
            connect(*service_of(tmp_path), BOX, BOX)
        with pytest.raises(RunEnded), connect(*service_of(tmp_path), gym.spaces.Box(0, 1e6, (1,)), TWO) as agent:
            agent.start([0])
            for time in range(1, 10**6):
                agent.step([time], 1)

    served(tmp_path, simulate, "dqn", total_environment_frames=400, replay_buffer_size=64, unroll_length=4)
    streams = streams_of(batches)
    steps = [(x[0], y[0]) for rows in streams.values() for x, y in zip(rows, rows[1:], strict=False) if not x[1]]  # noqa: RUF007
    assert sorted(steps) == [(time, time + 1) for time in range(len(steps))] and len(steps) >= 400
    assert len(streams) == 4 and metrics(tmp_path)[-1]["gradient_norm"] > 0


def test_a_client_generated_from_the_proto_file_trains_a_run_that_is_like_any_other(tmp_path, capsys):
    logdir = tmp_path / "run"
    for file in ("seed_rl_lite/service/service.proto", "tests/service/generated_client.py"):
        shutil.copy(ROOT / file, tmp_path)
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I.", "--python_out=.", "--grpc_python_out=."]
    subprocess.run([*protoc, "service.proto"], cwd=tmp_path, check=True)
    client = [sys.executable, "generated_client.py", logdir / "service.json"]
    served(logdir, lambda: subprocess.run(client, cwd=tmp_path, check=True), "vtrace", info_keys="level")
    last = metrics(logdir)[-1]
    assert (last["episode_return"], last["episode_length"], last["info/level"]) == (6, 3, 5)
    assert load_policy(logdir).act(np.zeros(2), action_mask=[0, 1, 0]) == 1

    main(["plot", f"--logdir={logdir}", f"--output={tmp_path / 'curve.svg'}"])
    main(["export", f"--logdir={logdir}", f"--export_dir={tmp_path / 'export'}"])
    main(["compare", f"--logdir={logdir}", "--json"])
    said, token = capsys.readouterr(), service_of(logdir)[1]
    assert json.loads(said.out)["settings"][0]["scores"] == [6] and token not in said.out + said.err
    assert [x.name for x in tmp_path.rglob("*") if x.is_file() and token.encode() in x.read_bytes()] == ["service.json"]
    with pytest.raises(UserError, match="no environment to play in: pass --env_name"):
        evaluate(logdir)


def test_the_example_outlasts_a_killed_learner(tmp_path):
    flags = tiny_flags(
        tmp_path, env_name="", serve="127.0.0.1:0", total_environment_frames=10**6, save_checkpoint_secs=0
    )
    with contextlib.ExitStack() as stack:
        learner = stack.enter_context(subprocess.Popen([*COMMAND, "train", *flags]))
        stack.callback(learner.kill)
        simulator = stack.enter_context(subprocess.Popen([sys.executable, ROOT / "examples/simulator.py", tmp_path]))
        stack.callback(simulator.kill)
        wait_for(RunFolder(tmp_path).newest_checkpoint_steps)
        learner.kill()
        learner.wait()
        service, steps = service_of(tmp_path), RunFolder(tmp_path).newest_checkpoint_steps()
        main(
            ["train", f"--logdir={tmp_path}", f"--total_environment_frames={steps + 300}", "--save_checkpoint_secs=60"]
        )
        assert simulator.wait(60) == 0
    assert service_of(tmp_path) == service and metrics(tmp_path)[-1]["steps"] >= steps + 300
    assert evaluate(tmp_path, "CartPole-v1", num_episodes=2)["mean_return"] > 0


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        ("--serve=8470", "must be HOST:PORT"),
        ("--serve=127.0.0.1:70000", "must be HOST:PORT"),
        ("--eval_every_frames=100", "--eval_every_frames needs an environment of the run's own"),
        ("--env_name=CartPole-v1", "--env_name needs an environment of the run's own"),
        ("--agent=sac --hindsight_ratio=0.5", "needs the compute_reward of an environment"),
        ("--agent=bc --dataset=none-v0", "leave out --serve"),
        ("--deterministic", "cannot be --deterministic"),
        ("--num_actors=2", "leave out --num_actors"),
        ("--num_envs=2000", "at most 1,024 simulators"),
        ("--seeds=1,2", "give --env_name in place of --serve"),
        ("--weight_decay=0.1", "needs --optimizer=adamw"),
    ],
)
def test_what_cannot_work_is_refused_in_one_line_before_a_port_is_opened(tmp_path, capsys, flags, remedy):
    with pytest.raises(SystemExit, match="2"):
        main(["train", "--serve=127.0.0.1:0", f"--logdir={tmp_path}", *flags.split()])
    (line,) = capsys.readouterr().err.splitlines()
    assert remedy in line and not list(tmp_path.iterdir())


def test_someone_elses_folder_opens_no_port_to_other_machines(tmp_path, capsys):
    RunFolder(tmp_path).write_flags({"agent": "ppo", "serve": "0.0.0.0:1", "deterministic": True})
    with pytest.raises(SystemExit, match="2"):
        main(["train", f"--logdir={tmp_path}"])
    assert "if you trust it, pass --serve=0.0.0.0:1" in capsys.readouterr().err


@pytest.mark.no_export
def test_without_serve_no_port_is_opened(tmp_path):
    def listening():
        return {x.laddr for x in psutil.Process().net_connections() if x.status == psutil.CONN_LISTEN}

    before, during = listening(), []
    train(tmp_path, callbacks=[lambda run: during.append(listening())], total_environment_frames=1)
    assert during == [before]


@pytest.fixture
def timed_throttle(monkeypatch):
    """A throttle for batches of two unrolls, and a list that holds the time on its clock."""
    now = [0.0]
    monkeypatch.setattr(throttle, "time", type("Clock", (), {"monotonic": lambda: now[0]}))
    limit = throttle.ImpatientThrottle(resolved(tiny_config("ppo", batch_size=2, minibatch_size=8)), 1)
    return limit, now


def test_only_a_much_slower_simulator_loses_its_place_in_a_batch(timed_throttle):
    limit, now = timed_throttle
    assert limit.admit(0) and limit.admit(1)
    now[0] = 10
    limit.completed(0)
    assert not limit.admit(0)
    now[0] = 21
    assert limit.admit(0) and limit.admit(1)
    limit.completed(0)
    assert not limit.admit(0)  # The batch is complete.
    limit.completed(1)
    limit.learned()
    assert limit.admit(0) and not limit.admit(1)  # The late unroll has taken a place in the next batch.


def test_a_simulator_that_has_paused_waits_at_most_a_second_for_a_silent_one(timed_throttle):
    limit, now = timed_throttle
    assert limit.admit(0) and limit.admit(1)
    now[0] = 600
    limit.completed(0)
    assert not limit.admit(0)
    now[0] = 601.1
    assert limit.admit(0)
