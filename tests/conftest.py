import fnmatch
import gc
import logging
import os
import signal
from pathlib import Path

import pytest

from seed_rl_lite.hardware.devices import import_tensorflow
from seed_rl_lite.training.signals import stopping_signals

import_tensorflow()

import tensorflow as tf  # noqa: E402

from seed_rl_lite.learner.trainer import Trainer  # noqa: E402
from seed_rl_lite.training.saving import Saver  # noqa: E402

# A second logical device stands in for a GPU. One thread each, since tests run side by side.
tf.config.threading.set_intra_op_parallelism_threads(1)
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
tf.config.list_logical_devices()
# Tracing graphs is most of the tests' time, and these make it a fifth faster.
tf.debugging.disable_traceback_filtering()
gc.set_threshold(50_000)
# Most XLA programs here run a few times, so optimising their machine code is a loss. XLA reads its flags once, at its
# first use, and the commands that tests launch do not get them.
with pytest.MonkeyPatch.context() as patch:
    patch.setenv("XLA_FLAGS", "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true")
    tf.function(lambda x: x + 1, jit_compile=True, autograph=False)(tf.zeros(1))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Marks the tests that quick.txt names. When all tests are collected, a name that matches none is an error."""
    lines = Path(__file__).with_name("quick.txt").read_text().splitlines()
    for name in (line for line in lines if line and not line.startswith("#")):
        pattern = f"tests/{name}".replace("[", "[[]")
        named = [x for x in items if any(fnmatch.fnmatch(x.nodeid, pattern + end) for end in ("", "[[]*", "::*"))]
        if not named and config.args_source == pytest.Config.ArgsSource.TESTPATHS:
            raise pytest.UsageError(f"tests/quick.txt names {name}, which is no test")
        for item in named:
            item.add_marker("quick")


@pytest.fixture(autouse=True)
def no_command_outlasts_its_test():
    """`main` takes over the logger and the signals, as a process of its own may."""
    logger, handlers = logging.getLogger("seed_rl_lite"), {x: signal.getsignal(x) for x in stopping_signals()}
    yield
    logger.handlers, logger.propagate = [], True
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pytest.fixture(autouse=True)
def datasets(tmp_path_factory, monkeypatch):
    """Minari's folder, empty for each test."""
    folder = tmp_path_factory.mktemp("datasets")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(folder))
    return folder


@pytest.fixture(autouse=True, scope="session")
def environment_of_commands(tmp_path_factory):
    """Tests get their own state and cache folders. tf2onnx installs a package `tests`, which must not hide ours."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        (path := tmp_path_factory.mktemp("path")).joinpath("tests").symlink_to(Path(__file__).parent)
        patch.setenv("PYTHONPATH", str(path), prepend=os.pathsep)
        yield


@pytest.fixture(autouse=True)
def exports_only_where_they_matter(request, monkeypatch):
    """Exporting is a third of a tiny run's time."""
    if request.node.get_closest_marker("no_export"):
        monkeypatch.setattr(Saver, "export", lambda self: self._state.checkpoint().collapse())
        monkeypatch.setattr(Trainer, "is_compiling", False)  # The run would use that time to trace its export.


@pytest.fixture
def batches(monkeypatch):
    """Fills with (batch, real) for everything that a run in this process trains on."""
    seen, train = [], Trainer.train

    def spy(self, steps, progress):
        seen.append((steps.collected, steps.real))
        return train(self, steps, progress)

    monkeypatch.setattr(Trainer, "train", spy)
    return seen
