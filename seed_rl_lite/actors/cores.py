"""The processor cores that a run may use."""

import os
import sys

# In every actor's environment variables. The GPU is the learner's, even if an environment imports a framework.
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


def usable_cores() -> int:
    """Within the process's affinity, and its container's CPU quota."""
    import loky  # Actors have no need of it.

    return int(loky.cpu_count())


def allowed_cores() -> set[int]:
    """The numbers of those that this thread may run on; none where that cannot be known."""
    return os.sched_getaffinity(0) if sys.platform == "linux" else set()
