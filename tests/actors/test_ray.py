import sys

import pytest

from benchmarks import cluster
from tests.harness import ROOT


@pytest.mark.skipif(not cluster.can_isolate(), reason="Ray is started only in a network namespace of its own")
def test_training_on_a_cluster_outlives_a_node_and_uses_it_again(tmp_path):
    result = cluster.run_isolated(
        [sys.executable, "-m", "tests.actors.ray_scenario", str(tmp_path)],
        cwd=ROOT,
        capture_output=True,
        timeout=350,
    )
    assert result.returncode == 0, result.stdout + result.stderr
