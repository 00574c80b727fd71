"""Starts TensorFlow, and chooses its threads, kernels and devices, and whether to use XLA."""

import contextlib
import gc
import importlib
import logging
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from seed_rl_lite.config.runtime import RuntimeConfig, devices_of
from seed_rl_lite.envs.images import has_convolutions
from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.errors import require
from seed_rl_lite.hardware import compile_cache, gpu_diagnostics
from seed_rl_lite.hardware.plan import has_large_products

_log = logging.getLogger(__name__)
_skipped_imports: list[str] = []


class Placement(NamedTuple):
    """The devices that a run uses, and which of its graphs XLA compiles.

    Attributes:
        devices: The names of the devices, such as "GPU:0". The first holds the model.
        xla_inference: Whether XLA compiles the acting graph.
        xla_update: Whether XLA compiles the update.
        audit: Whether the graphs contain user code, which must be checked for inputs that XLA would treat as constants.
    """

    devices: list[str]
    xla_inference: bool
    xla_update: bool
    audit: bool = False

    def __str__(self) -> str:
        return f"{' + '.join(self.devices)}, updates {'with' if self.xla_update else 'without'} XLA"


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """Discards output to file descriptor 2, where TensorFlow and LiteRT write banners whatever the log level."""
    console = os.dup(2)
    try:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(console, 2)
        os.close(console)


def skip_optional_imports() -> None:
    """Spares Keras a second of imports that only its audio datasets and its image galleries need.

    Those two then do not work, so only a program that owns its process may call this.
    """
    _skipped_imports[:] = ["scipy.signal", "matplotlib"]


def import_tensorflow(onednn: str = "auto") -> None:
    """Imports TensorFlow and Keras quietly, after setting the environment variables that they read on import."""
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # Otherwise one run takes all the GPU's memory.
    if "keras" not in sys.modules:
        os.environ["KERAS_BACKEND"] = "tensorflow"
    if "tensorflow" in sys.modules:
        return
    default = os.environ.get("TF_ENABLE_ONEDNN_OPTS", "1")
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = {"auto": default, "on": "1", "off": "0"}[onednn]
    quiet = os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "3"
    compile_cache.enable()
    with silenced() if quiet else contextlib.nullcontext(), contextlib.ExitStack() as stack:
        for name in _skipped_imports:
            if name not in sys.modules:
                sys.modules[name] = None  # type: ignore[assignment]  # Importing it now raises ImportError.
                stack.callback(sys.modules.pop, name)
        if gc.isenabled():  # The import creates a million long-lived objects, so collecting garbage only costs time.
            gc.disable()
            stack.callback(gc.enable)
            stack.callback(gc.freeze)
        tf = importlib.import_module("tensorflow")
        importlib.import_module("keras")
        tf.config.list_physical_devices()
    if quiet:
        tf.get_logger().setLevel("ERROR")


def check_backend() -> None:
    """Raises `UserError` unless Keras uses the TensorFlow backend."""
    import keras

    require(
        keras.config.backend() == "tensorflow",
        f"Keras was imported with the {keras.config.backend()} backend, but training needs TensorFlow's: set "
        "KERAS_BACKEND=tensorflow before importing it",
    )


def place(config: RuntimeConfig, spaces: Spaces) -> Placement:
    """Configures TensorFlow's threads and devices, and returns the run's `Placement`.

    On a CPU, XLA gains by fusing small operations, but oneDNN is faster at convolutions and large matrix products. So
    `--xla=auto` avoids XLA for those.
    """
    import_tensorflow(config.onednn)
    check_backend()
    import tensorflow as tf

    asked = devices_of(config)
    cpus = 1 + max((int(name.removeprefix("CPU:")) for name in asked if name.startswith("CPU")), default=0)
    # These can be set only before TensorFlow's first operation. After that, the earlier values remain.
    with contextlib.suppress(RuntimeError):
        tf.config.threading.set_intra_op_parallelism_threads(config.num_threads or 0)
        tf.config.threading.set_inter_op_parallelism_threads(1 + max(1, len(asked)))
    with contextlib.suppress(RuntimeError):
        if cpus > 1:
            split = [tf.config.LogicalDeviceConfiguration()] * cpus
            tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], split)

    on_cpu = bool(asked) and not any(name.startswith("GPU") for name in asked)
    with contextlib.suppress(RuntimeError):
        if on_cpu:  # Otherwise TensorFlow takes memory on every GPU.
            tf.config.set_visible_devices([], "GPU")
    present = [device.name.removeprefix("/device:") for device in tf.config.list_logical_devices()]
    devices = asked or ["GPU:0" if "GPU:0" in present else "CPU:0"]
    if not on_cpu and tf.config.list_physical_devices("GPU") and not tf.config.get_visible_devices("GPU"):
        _log.warning("the GPUs are hidden from this process, as after a run with --device=cpu: a new one has them")
    if not on_cpu and not tf.config.list_physical_devices("GPU") and (asked or gpu_diagnostics.is_gpu_offered()):
        reason = gpu_diagnostics.why_unusable()
        require(not asked, f"--device asks for a GPU, but TensorFlow sees only {', '.join(present)}. {reason}")
        _log.warning("this machine's GPU cannot be used, so the run is on the CPU, as with --device=cpu. %s", reason)
    for device in devices:
        require(device in present, f"--device asks for {device}, but TensorFlow sees only {', '.join(present)}")
    on_gpu = devices[0].startswith("GPU")
    forced = config.xla == "on" or (config.xla == "auto" and on_gpu)
    xla = forced or (config.xla == "auto" and not has_convolutions(config, spaces))
    return Placement(devices, xla, xla and len(devices) == 1 and (forced or not has_large_products(config, spaces)))


@contextlib.contextmanager
def deterministic_kernels(config: RuntimeConfig, placement: Placement) -> Iterator[None]:
    """Selects the deterministic GPU kernels for a run with `--deterministic`, and gives the caller's choice back."""
    import tensorflow as tf
    from tensorflow.python.framework import config as switches  # TensorFlow exports only the call that turns it on.

    with contextlib.ExitStack() as stack:
        on_gpu = any(device.startswith("GPU") for device in placement.devices)
        if config.deterministic and on_gpu and not switches.is_op_determinism_enabled():
            tf.config.experimental.enable_op_determinism()
            stack.callback(switches.disable_op_determinism)
        yield
