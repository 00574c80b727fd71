"""A Ray cluster of several nodes on this machine, cut off from every network but loopback."""

import contextlib
import os
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

_NAMESPACE = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$0" "$@"']
_INSIDE = "SEED_RL_LITE_ISOLATED"


def can_isolate() -> bool:
    """It takes Linux, with `unshare` and `ip`, and permission to make a network namespace."""
    try:
        return subprocess.run([*_NAMESPACE, "true"], capture_output=True).returncode == 0
    except FileNotFoundError:
        return False


def is_isolated() -> bool:
    return _INSIDE in os.environ


def run_isolated(command: Sequence[str], **options: Any) -> subprocess.CompletedProcess[str]:
    """A Ray head would otherwise query cloud metadata addresses and post a usage report."""
    with tempfile.TemporaryDirectory() as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        quiet = {
            "HOME": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            _INSIDE: "1",
        }
        return subprocess.run([*_NAMESPACE, *command], env=os.environ | quiet, text=True, **options)


@contextlib.contextmanager
def local_cluster() -> Iterator[Any]:
    """A head without CPUs, to which the caller adds nodes."""
    assert is_isolated(), "start Ray only under run_isolated"
    from ray.cluster_utils import Cluster

    cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 0, "include_dashboard": False})
    try:
        yield cluster
    finally:
        cluster.shutdown()
