"""`serve_export.py` runs in runs/test_export.py, on a policy that was trained for real."""

import subprocess
import sys

import pytest

from tests.harness import ROOT


@pytest.mark.parametrize(("example", "least"), [("custom_environment.py", 0.9), ("custom_network.py", 150)])
def test_an_example_learns(tmp_path, example, least):
    result = subprocess.run([sys.executable, ROOT / "examples" / example], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert float(result.stdout.split()[-1]) >= least
