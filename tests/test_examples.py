"""The examples that serve a policy run in runs/test_export.py, on a policy that was trained for real."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from seed_rl_lite.agents import evaluate
from seed_rl_lite.agents.cli import main
from tests.harness import ROOT, command, metrics


@pytest.mark.parametrize(
    ("example", "least"),
    [
        ("curriculum.py", 1),
        ("track_with_mlflow.py", 50),
        ("custom_environment.py", 0.9),
        ("custom_network.py", 150),
        ("auxiliary_loss.py", 100),
    ],
)
def test_an_example_learns(tmp_path, monkeypatch, example, least):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    result = subprocess.run([sys.executable, ROOT / "examples" / example], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert min(float(line.split()[-1]) for line in result.stdout.splitlines()) >= least


def test_the_example_agent_is_short_and_runs_from_another_folder_like_any_other(tmp_path):
    source = Path(shutil.copy(ROOT / "examples/custom_agent.py", tmp_path))
    assert len(source.read_text().splitlines()) <= 120

    def output(*arguments):
        result = command(*arguments, cwd=tmp_path)
        assert result.returncode == 0, result.stderr
        return result.stdout

    agent = "--agent=custom_agent:PQNConfig"
    assert "--head_size=128" in output("train", agent, "--help")
    output("train", agent, "--env_name=CartPole-v1", "--logdir=run", "--deterministic", "--num_actors=0")
    steps = metrics(tmp_path / "run")[-1]["steps"]
    output("train", "--flagfile=run/flags.cfg", f"--total_environment_frames={steps + 1}")
    assert metrics(tmp_path / "run")[-1]["steps"] > steps
    shutil.rmtree(tmp_path / "run/best_model")
    output("export", "--logdir=run", "--best", "--export_dir=from_the_checkpoint")
    source.unlink()  # A finished run needs none of the user's code.
    assert evaluate(tmp_path / "run")["mean_return"] >= 475
    main(["export", f"--logdir={tmp_path / 'run'}", f"--export_dir={tmp_path / 'out'}"])
    main(["plot", f"--logdir={tmp_path / 'run'}", f"--output={tmp_path / 'curve.svg'}"])
    assert "custom_agent:PQNConfig" in (tmp_path / "curve.svg").read_text()
