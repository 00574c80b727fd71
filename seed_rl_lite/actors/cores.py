"""Finds the CPU cores that a run may use."""

import os
import sys

# Every actor gets this variable, which reserves the GPU for the learner even if an environment imports a framework.
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


def usable_cores() -> int:
    """Returns the number of cores that the process's affinity and its container's CPU quota allow."""
    import loky  # This is imported here because actors do not need it.

    return int(loky.cpu_count())


def allowed_cores() -> set[int]:
    """Returns the ids of the cores that this thread may run on, or an empty set where that cannot be known."""
    return os.sched_getaffinity(0) if sys.platform == "linux" else set()
