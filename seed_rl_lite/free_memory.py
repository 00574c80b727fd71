"""Finds how much more memory this process may take."""

from pathlib import Path

import psutil

_CONTAINER_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


def available_bytes() -> float:
    """Returns the machine's available memory, or the container's limit if that is lower."""
    limits = [int(text) for path in _CONTAINER_LIMITS if path.exists() and (text := path.read_text().strip()).isdigit()]
    return min([psutil.virtual_memory().available, *limits])
