import collections
import logging
import signal

import pytest

from seed_rl_lite.learner.devices import import_tensorflow
from seed_rl_lite.runs.signals import stopping_signals

import_tensorflow()

import tensorflow as tf  # noqa: E402

from seed_rl_lite.learner.trainer import Trainer  # noqa: E402
from seed_rl_lite.runs.training import Training  # noqa: E402

# A second logical device stands in for a GPU. One thread each, since tests run side by side.
tf.config.threading.set_intra_op_parallelism_threads(1)
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
tf.config.list_logical_devices()


def pytest_addoption(parser):
    parser.addoption("--all-cases", action="store_true", help="Also run what `slow` and `first_cases` leave out.")


def pytest_collection_modifyitems(config, items):
    seen, left_out = collections.Counter(), []
    for item in items:
        seen[item.function] += 1
        marker = item.get_closest_marker("first_cases")
        extra = item.get_closest_marker("slow") or (marker and seen[item.function] > marker.args[0])
        if extra and not config.getoption("--all-cases"):
            left_out.append(item)
    items[:] = [item for item in items if item not in left_out]
    config.hook.pytest_deselected(items=left_out)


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


@pytest.fixture(autouse=True)
def exports_only_where_they_matter(request, monkeypatch):
    """Exporting is a third of a tiny run's time."""
    if request.node.get_closest_marker("no_export"):
        monkeypatch.setattr(Training, "_export", lambda self: None)


@pytest.fixture
def batches(monkeypatch):
    """Fills with (batch, real) for everything that a run in this process trains on."""
    seen, train = [], Trainer.train

    def spy(self, batch, real, progress):
        seen.append((batch, real))
        return train(self, batch, real, progress)

    monkeypatch.setattr(Trainer, "train", spy)
    return seen
