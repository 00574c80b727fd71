"""Finds out why TensorFlow does not use a GPU. TensorFlow gives the reason only in a log that we silence."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from seed_rl_lite.errors import missing_extra

_DEVICE_FILES = Path("/dev")
_PROBE = "import tensorflow as tf; tf.config.list_physical_devices('GPU')"


def is_gpu_offered() -> bool:
    """Returns whether the machine has an NVIDIA GPU that the user has not hidden."""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1")
    return not hidden and (any(_DEVICE_FILES.glob("nvidia[0-9]*")) or shutil.which("nvidia-smi") is not None)


def why_unusable() -> str:
    """Returns TensorFlow's reasons for not using the GPU, followed by a remedy.

    It runs a fresh interpreter, because TensorFlow looks for GPUs and reads its log level only once in a process.
    """
    verbose = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "0", "TF_CPP_VMODULE": "dso_loader=1"}
    log = subprocess.run([sys.executable, "-P", "-c", _PROBE], env=verbose, capture_output=True, text=True).stderr
    lines = (line.partition("] ")[2].partition("; ")[0] for line in log.splitlines())
    reasons = dict.fromkeys(x for x in lines if re.search(r"(?i)(fail|cannot|could not|ignoring).*(cu|gpu)", x))
    said = " ".join(reason.rstrip(".") + "." for reason in reasons) or "Nothing."
    return f"TensorFlow says: {said} {missing_extra('Loading CUDA', 'gpu')}"
