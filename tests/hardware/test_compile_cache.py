import os
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import tensorflow as tf

from seed_rl_lite.hardware import compile_cache
from seed_rl_lite.hardware.devices import Placement
from seed_rl_lite.hardware.zero_copy_call import ZeroCopyCall
from tests.harness import COMMAND, saved, tiny_flags


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/seed-rl-lite/xla"


def doubled():
    call = ZeroCopyCall(lambda x: 2 * x, [tf.TensorSpec([2])], True, Placement(["CPU:0"], True, True))
    call.inputs[0][:] = 1, 2
    return call.run().numpy().tolist()


def test_a_second_run_compiles_nothing_and_gets_the_same_bits(tmp_path, folder):
    def run(name, seed):
        # Acting during the first update could renumber its program, which the cache then keeps as a further variant.
        flags = tiny_flags(tmp_path / name, xla="on", deterministic=True, max_policy_lag=0, seed=seed)
        subprocess.run([*COMMAND, "train", *flags], check=True, capture_output=True)
        return {path.name: path.stat().st_ino for path in folder.iterdir()}  # Writing an entry makes a new file.

    cold = run("cold", seed=1)
    assert cold and run("cached", seed=1) == cold == run("another-seed", seed=2)
    np.testing.assert_equal(saved(tmp_path / "cached"), saved(tmp_path / "cold"))
    assert not list((tmp_path / "cold").rglob("*.zip"))


def test_no_damage_to_an_entry_gives_other_machine_code(folder):
    programs = {"a.pb": np.random.default_rng(0).bytes(100)}
    compile_cache._write("entry.zip", programs)
    assert compile_cache._read("entry.zip") == programs
    whole = (folder / "entry.zip").read_bytes()
    for place in range(len(whole)):
        for damaged in (whole[:place], whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :]):
            (folder / "entry.zip").write_bytes(damaged)
            assert compile_cache._read("entry.zip") in ({}, programs)


@pytest.mark.parametrize("obstacle", ["a file in its place", "writable by others", "a full disk"])
def test_a_folder_that_cannot_be_used_costs_only_the_cache(folder, obstacle, monkeypatch):
    in_memory = tf.io.gfile.listdir(compile_cache._IN_MEMORY)
    assert doubled() == [2, 4]
    (entry,) = folder.iterdir()
    entry.unlink()
    if obstacle == "a file in its place":
        folder.rmdir()
        folder.touch()
    elif obstacle == "writable by others":
        folder.chmod(0o777)
    else:
        monkeypatch.setattr(zipfile.ZipFile, "writestr", lambda *_: os.write(-1, b""))
    assert doubled() == [2, 4]
    assert not list(folder.glob("*"))
    assert tf.io.gfile.listdir(compile_cache._IN_MEMORY) == in_memory


def test_the_least_recently_used_entries_go_first(folder, monkeypatch):
    monkeypatch.setattr(compile_cache, "MAX_BYTES", 2500)
    programs = {"a.pb": np.random.default_rng(0).bytes(1000)}
    for age, name in enumerate(["used", "unused"]):
        compile_cache._write(name, programs)
        os.utime(folder / name, (age, age))
    compile_cache._read("used")
    compile_cache._write("new", programs)
    assert {path.name for path in folder.iterdir()} == {"used", "new"}


def test_a_graph_keeps_one_bounded_entry_whatever_ran_before_it(folder, monkeypatch):
    monkeypatch.setattr(compile_cache, "_MOST_PROGRAMS", 2)
    for _ in range(3):
        assert doubled() == [2, 4]
    (entry,) = folder.iterdir()
    assert len(compile_cache._read(entry.name)) == 2


def test_another_processor_version_flag_or_graph_gets_another_entry(monkeypatch):
    graph = tf.function(lambda: tf.ones(1)).get_concrete_function().graph
    names = [compile_cache._entry_name(graph), compile_cache._entry_name(graph)]
    monkeypatch.setattr(compile_cache, "_processor", lambda: ["another"])
    names.append(compile_cache._entry_name(graph))
    monkeypatch.setattr(tf.version, "VERSION", "9")
    names.append(compile_cache._entry_name(graph))
    monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_max_isa=AVX")
    names.append(compile_cache._entry_name(graph))
    names.append(compile_cache._entry_name(tf.function(lambda: tf.zeros(1)).get_concrete_function().graph))
    assert names[0] == names[1] and len(set(names)) == 5


@pytest.mark.parametrize("flags", ["--tf_xla_persistent_cache_directory=", "/a/file/of/flags"])
def test_the_users_own_choice_stands(flags, monkeypatch):
    monkeypatch.setenv("TF_XLA_FLAGS", flags)
    compile_cache.enable()
    assert os.environ["TF_XLA_FLAGS"] == flags


def test_the_imports_that_a_command_skips_work_afterwards():
    program = """
import sys
from seed_rl_lite.hardware import devices
devices.skip_optional_imports()
devices.import_tensorflow()
assert not {"scipy.signal", "matplotlib"} & sys.modules.keys()
import matplotlib.pyplot, scipy.signal
"""
    subprocess.run([sys.executable, "-c", program], check=True)
