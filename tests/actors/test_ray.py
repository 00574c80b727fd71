import sys

import pytest

from benchmarks import cluster
from seed_rl_lite.errors import UserError
from tests.harness import ROOT


@pytest.mark.skipif(not cluster.can_isolate(), reason="Ray is started only in a network namespace of its own")
@pytest.mark.parametrize("scenario", ["losing_and_steering", "faults_info_and_agents"])
def test_training_on_a_cluster(tmp_path, scenario):
    result = cluster.run_isolated(
        [sys.executable, "-m", "tests.actors.ray_scenario", scenario, str(tmp_path)],
        cwd=ROOT,
        capture_output=True,
        timeout=350,
    )
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("error", [RuntimeError("Version mismatch"), ConnectionError("a token is needed")])
def test_rays_own_reason_for_refusing_is_passed_on(monkeypatch, error):
    """Nothing is started or contacted: `ray.init` is replaced."""
    from seed_rl_lite.actors import ray_pool

    def refuse(**options):
        raise error

    monkeypatch.setattr(ray_pool.ray, "init", refuse)
    with pytest.raises(UserError, match=str(error)), ray_pool.connected("auto"):
        pass
