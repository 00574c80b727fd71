"""A run folder from someone else runs none of its code, and one's own needs no further flag."""

import contextlib
import functools
import os
import shutil
import sys
from pathlib import Path

import keras
import pytest

from seed_rl_lite import stored_names
from seed_rl_lite.agents import UserError, evaluate, load_policy
from seed_rl_lite.agents.cli import main
from seed_rl_lite.fingerprints import fingerprint, outlined, same
from seed_rl_lite.storage.folder import RunFolder
from tests.harness import train
from tests.toy_envs import Counter

TOUCHES = "import pathlib\nimport gymnasium\npathlib.Path('ran').touch()\nmake = gymnasium.Env\n"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    train(logdir := tmp_path_factory.mktemp("original"))
    return logdir


@pytest.mark.parametrize(
    "stored",
    [
        {"env_name": "os:system", "env_kwargs": '{"command": "touch ran"}'},
        {"env_name": "run.inside:make"},
        {"env_name": "script:make"},
        {"env_name": "gymnasium:make", "env_kwargs": '{"id": "run.inside:Id-v0"}'},
        {"env_wrappers": "run.inside:make"},
        {"agent": "run.inside:make"},
    ],
)
def test_no_command_runs_what_a_received_folder_names(original, stored, capsys):
    run = RunFolder(shutil.copytree(original, "run"))
    (run.path / "inside.py").write_text(TOUCHES)
    Path("script.py").write_text(TOUCHES.replace("import gymnasium", ""))
    run.write_flags(run.read_flags() | stored)
    shutil.rmtree(run.model())
    for command in ("evaluate --logdir=run", "record --logdir=run --dataset=a-v0", "train --logdir=run"):
        for arguments in {command, command.replace("train --logdir=run", "train --flagfile=run/flags.cfg")}:
            with pytest.raises(SystemExit, match="2"):
                main(arguments.split())
            assert "which is not run because" in capsys.readouterr().err
    with contextlib.suppress(UserError):
        load_policy("run")
    assert not Path("ran").exists()


def test_a_received_folder_neither_joins_a_cluster_nor_calls_special_methods(original):
    run = RunFolder(shutil.copytree(original, "run"))
    calls = run.checkpoints / f"ckpt-{run.newest_checkpoint_steps()}.calls.json"
    calls.write_text('[["__setattr__", "[]"]]')
    with pytest.raises(UserError, match="no method of an environment's own"):
        train("run")
    run.write_flags(run.read_flags() | {"ray_address": "127.0.0.1:1"})
    with pytest.raises(UserError, match=r"Ray cluster that is new here: if you trust it, pass --ray_address=127"):
        train("run")


def test_ones_own_odd_factory_needs_no_flag_and_on_another_machine_the_remedy_works(monkeypatch, tmp_path):
    Path("odd_factory.py").write_text("def make():\n    return __import__('gymnasium').make('CartPole-v1')\n")
    train("run", "odd_factory:make")
    expected = evaluate("run")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another"))
    with pytest.raises(UserError, match=r"if you trust it, pass --env_name=odd_factory:make$"):
        evaluate("run")
    assert evaluate("run", env_name="odd_factory:make") == evaluate("run") == expected


@pytest.mark.parametrize(
    ("name", "passes"),
    [
        ("tests.toy_envs:Counter", True),
        ("tests.toy_envs:Counter-v0", True),
        ("tests.toy_envs:reporting_vector", True),
        ("gymnasium.wrappers:FrameStackObservation", True),
        ("pettingzoo.classic.rps_v2:parallel_env", True),
        ("envpool:CartPole-v1", True),
        ("tests.toy_envs:os.system", False),
        ("tests.toy_envs:is_first", False),
        ("numpy:load", False),
        ("minari:delete_dataset", False),
        ("seed_rl_lite.user_code:find", False),
        ("seed_rl_lite.agents.__main__:main", False),
    ],
)
def test_a_name_that_is_new_here_passes_only_if_it_makes_an_environment(name, passes):
    try:
        stored_names.check(name, Path("run"), "remedy")
    except UserError as error:
        assert not passes and str(error).endswith(": remedy")
    else:
        assert passes


def test_a_module_that_an_installed_package_hides_is_named():
    Path("json").mkdir()
    Path("json/task.py").touch()
    with pytest.raises(UserError, match="hides the json in the working directory: rename yours"):
        train("run", "json.task:make")


def test_fingerprints_tell_objects_apart_by_what_they_hold_and_show_none_of_it():
    class Options:
        def __init__(self, size):
            self.size = size

        def make(self):
            return Counter(self.size)

    def objects(size):
        options, table, log = Options(size), {"sizes": [size]}, [os.urandom(4)]

        def helper():
            return Counter(size)

        return [
            lambda: Counter(options.size),
            lambda: Counter(table["sizes"][0]),
            lambda: helper(),
            lambda: log.append(size),
            options.make,
            functools.partial(Counter, size),
            keras.layers.Dense(size),
            keras.Sequential([keras.layers.Dense(size)]),
        ]

    first, again, other = (list(map(fingerprint, objects(size))) for size in (987654321, 987654321, 2))
    assert first == again and len({*first, *other}) == 16 and "987654321" not in str(first)
    assert fingerprint(lambda: Counter(5, 8, 5)) != fingerprint(lambda: Counter(5, 8, 8))
    nested = [eval("lambda: [lambda: WIND]", {"WIND": wind}) for wind in (1, 5)]
    assert fingerprint(nested[0]) != fingerprint(nested[1])
    assert len({fingerprint(functools.partial(Counter, tags)) for tags in ({0, 8}, {8, 0})}) == 1
    assert same(outlined("Counter"), fingerprint(Counter)) and not same(outlined("Counter of 3"), fingerprint(Counter))
