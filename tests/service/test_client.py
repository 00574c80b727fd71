"""The client against a learner without a network."""

import gc
import math
import socket
import stat
import subprocess
import sys
import threading
import traceback

import gymnasium as gym
import numpy as np
import pytest

from benchmarks import cluster
from seed_rl_lite import client
from seed_rl_lite.client import Refused, RunEnded, connect
from seed_rl_lite.envs.columns import FromInfo
from seed_rl_lite.errors import UserError
from seed_rl_lite.service.server import Stream
from seed_rl_lite.storage.folder import RunFolder
from tests.harness import ROOT, wait_for
from tests.service.stand_ins import BOX, TWO, ZEROS, Echo


@pytest.fixture
def learner(tmp_path):
    with Echo(tmp_path) as echo:
        yield echo


def scores(learner):
    return [step.info["game/return"].item() for step in learner.seen if step and step.done[0]]


def test_nested_spaces_masks_and_info_arrive_as_they_were_sent(tmp_path):
    observation_space = gym.spaces.Dict(
        image=gym.spaces.Box(0, 255, (2, 2, 3), np.uint8),
        parts=gym.spaces.Tuple([gym.spaces.Discrete(19, start=2), gym.spaces.MultiBinary(2)]),
    )
    action_space = gym.spaces.Dict(move=gym.spaces.Discrete(3, start=-1), push=gym.spaces.Box(-1, 1, (2, 1)))
    image = np.arange(12, dtype=np.uint8).reshape(3, 2, 2).T
    observation, columns = {"image": image, "parts": (20, [1, 0])}, {"pose": FromInfo("pose", (2, 2))}
    info = {"pose": np.eye(2), "level": 3, "success": True, "name": "text", 5: object()}
    info["frame"] = np.zeros(3_000_000, np.uint8)  # As doubles, it would not fit in a message.
    with (
        Echo(tmp_path, columns, info_keys="level") as learner,
        learner.connect(observation_space, action_space) as agent,
    ):
        assert action_space.contains(agent.start(observation, action_mask=[True, False, True], info=info))
        action = agent.step(observation, np.float32(0.5), info=info | {"action_mask": np.int8([0, 0, 1])})
        agent.end(observation, 2, terminated=False, info=info)
    assert action["move"] == 1 and type(action["move"]) is int and action["push"].tolist() == [[1], [1]]
    first, second, last = learner.seen[:3]
    assert [x[0].tolist() for x in first.observation] == [image.tolist(), 20, [1, 0], [1, 0, 1]]
    assert (second.observation[-1].tolist(), second.reward[0], second.done[0]) == ([[0, 0, 1]], 0.5, False)
    assert second.info["pose"][0].tolist() == [[1, 0], [0, 1]] and (last.done[0], last.terminated[0]) == (True, False)
    finals = {name: last.info[name][0] for name in ("info/level", "success_rate", "game/return", "game/length")}
    assert list(finals.values()) == [3, 1, 2.5, 2]


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda agent: agent.step(np.zeros(4), 1), r"shape \(4,\), not \(3,\)"),
        (lambda agent: agent.step([0, math.nan, 0], 1), "NaN or infinite observation"),
        (lambda agent: agent.step("abc", 1), "return numbers"),
        (lambda agent: agent.step(ZEROS, 1e300), "NaN or infinite reward"),
        (lambda agent: agent.end(ZEROS, math.nan), "NaN or infinite reward"),
        (lambda agent: agent.end(ZEROS, None), "the reward None"),
        (lambda agent: agent.step(ZEROS, 1, action_mask=[1, 1]), "began without an action_mask"),
        (lambda agent: agent.step(ZEROS, 1, info=[1]), "info must be a dict"),
        (lambda agent: agent.start(ZEROS), "out of order.*call end first"),
    ],
)
@pytest.mark.parametrize("goes_on", [False, True])
def test_a_refused_call_names_its_cause_and_cuts_the_episode_off(learner, mistake, cause, goes_on):
    with learner.connect() as agent:
        agent.start(ZEROS)
        with pytest.raises(Refused, match=cause):
            mistake(agent)
        if goes_on:
            assert agent.step(ZEROS, 100) == 1
            agent.end(ZEROS, 100)
        agent.start(ZEROS)
        agent.end(ZEROS, 7)
        with pytest.raises(Refused, match=r"out of order.*call start first"):
            agent.step(ZEROS, 1)
    assert learner.seen[1] is None
    np.testing.assert_array_equal(scores(learner), [math.nan] * goes_on + [7])


def test_the_first_sound_episode_decides_whether_there_is_a_mask(learner):
    with learner.connect() as agent:
        for mask, cause in (([1, 1, 1], "has 3 entries"), ([0, 0], "allows no action"), ([0, 2], "must be 1")):
            with pytest.raises(Refused, match=cause):
                agent.start(ZEROS, action_mask=mask)
        agent.start(ZEROS, action_mask=[0, 1])
        with pytest.raises(Refused, match="has an action_mask, but the call's is missing"):
            agent.step(ZEROS, 0)


def test_a_client_is_refused_at_once_for_its_token_its_spaces_or_a_full_run(learner):
    with pytest.raises(Refused, match="token is not this run's"):
        connect(learner.address, "0" * 64, BOX, TWO)
    with pytest.raises(Refused, match="token is malformed"):
        connect(learner.address, f"{learner.token}\n", BOX, TWO)
    with pytest.raises(UserError, match="limit is 15,728,640"):
        learner.connect(gym.spaces.Box(0, 255, (4096, 4096), np.uint8))
    with pytest.raises(UserError, match="first, then its token") as swapped:
        connect(learner.token, learner.address, BOX, TWO)
    assert learner.token[:20] not in "".join(traceback.format_exception(swapped.value))
    agents = [learner.connect() for _ in range(3)]
    with learner.connect() as first:
        first.start(ZEROS)
    with pytest.raises(Refused, match=r"action space is Discrete\(2\), not Discrete\(3\)"):
        learner.connect(BOX, gym.spaces.Discrete(3))
    with pytest.raises(Refused, match="observation space is Box"):
        learner.connect(gym.spaces.Box(-9, 9, (4,)))
    with learner.connect() as last, pytest.raises(Refused, match="already has 4 clients: raise its --num_envs"):
        last.start(ZEROS)
        learner.connect()
    for agent in [*agents, learner.connect()]:
        assert agent.start(ZEROS) == 1
        agent.close()


def test_the_first_episode_sets_the_spaces_and_the_order_of_their_keys(learner):
    learner.connect(gym.spaces.Box(0, 1, (7,))).close()
    observation, spaces = (
        {"a": ZEROS, "b": 0},
        [gym.spaces.Dict([("b", TWO), ("a", BOX)]), gym.spaces.Dict([("a", BOX), ("b", TWO)])],
    )
    with learner.connect(spaces[0]) as first, learner.connect(spaces[1]) as second:
        assert first.start(observation) == 1
        with pytest.raises(Refused, match="keys in the same order"):
            second.start(observation)


def test_an_info_in_the_place_of_terminated_is_refused(learner):
    with learner.connect() as agent:
        agent.start(ZEROS)
        with pytest.raises(Refused, match="terminated is a dict"):
            agent.end(ZEROS, 1.0, {"is_success": 1})
    wait_for(lambda: None in learner.seen)
    assert len(learner.seen) == 2


def test_clients_that_come_and_go_leave_nothing_behind(learner):
    threads = threading.active_count()
    for _ in range(100):
        with learner.connect() as agent:
            agent.start(ZEROS)
    wait_for(lambda: learner.seen.count(None) == 100 and threading.active_count() <= threads, seconds=20)
    gc.collect()
    assert sum(type(x) is Stream for x in gc.get_objects()) <= 2


def test_a_client_waits_for_a_run_that_stopped_but_not_for_one_that_finished(tmp_path):
    with Echo(tmp_path) as first:
        agent, impatient = first.connect(), first.connect(reconnect_secs=0)
        agent.start(ZEROS)
    with pytest.raises(ConnectionError, match="no learner answers"):
        impatient.start(ZEROS)
    with Echo(tmp_path) as second:
        assert (second.address, second.token) == (first.address, first.token)
        assert agent.step(ZEROS, 1) == 1
        agent.end(ZEROS, 1)
        agent.start(ZEROS)
        RunFolder(tmp_path).write_status({}, finished=True)
    np.testing.assert_array_equal(scores(second), [math.nan])
    for call in (lambda: agent.step(ZEROS, 1), lambda: agent.end(ZEROS, 1), lambda: agent.start(ZEROS)):
        with pytest.raises(RunEnded):
            call()
    agent.close()


def test_a_port_that_is_taken_or_has_no_learner_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(client, "HANDSHAKE_SECONDS", 0)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        with pytest.raises(UserError, match="Address already in use"), Echo(tmp_path, serve=address):
            pass
    with pytest.raises(ConnectionError, match=f"no learner answers at {address}"):
        connect(address, "0", BOX, TWO)


def test_only_the_owner_can_read_the_token(learner, tmp_path):
    holders = [path for path in tmp_path.rglob("*") if path.is_file() and learner.token in path.read_text()]
    assert holders == [tmp_path / "service.json"] and stat.S_IMODE(holders[0].stat().st_mode) == 0o600


def test_the_client_imports_no_tensorflow():
    check = "import sys, seed_rl_lite.client; assert not {'tensorflow', 'keras', 'ray'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)


@pytest.mark.skipif(not cluster.can_isolate(), reason="other addresses are used only in a network namespace")
def test_off_loopback_the_traffic_is_encrypted(tmp_path):
    scenario = [sys.executable, "-m", "tests.service.off_loopback", str(tmp_path)]
    result = cluster.run_isolated(scenario, cwd=ROOT, capture_output=True, timeout=120)
    assert result.returncode == 0, result.stdout + result.stderr
