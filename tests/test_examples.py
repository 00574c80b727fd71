"""The examples that serve a policy run in export/test_export.py, on a policy that was trained for real."""

import re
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
        ("turn_based_game.py", 0.9),
        ("custom_network.py", 150),
        ("auxiliary_loss.py", 100),
    ],
)
def test_an_example_learns(tmp_path, monkeypatch, example, least):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    result = subprocess.run([sys.executable, ROOT / "examples" / example], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert min(float(line.split()[-1]) for line in result.stdout.splitlines()) >= least


def test_the_guides_flag_file_trains_its_drone(tmp_path, monkeypatch):
    shutil.copy(ROOT / "examples/drone.py", tmp_path)
    (tmp_path / "drone.cfg").write_text(re.search(r"```cfg\n(.*?)```", (ROOT / "docs/guide.md").read_text(), re.S)[1])
    monkeypatch.chdir(tmp_path)
    main(["train", "--flagfile=drone.cfg", "--logdir=run", "--deterministic", "--num_actors=0"])
    first = next(row["eval/return"] for row in metrics(tmp_path / "run") if "eval/return" in row)
    scores = evaluate("run")
    assert scores["mean_return"] > 2 * first > 0 and "success_rate" in scores


def test_every_link_in_the_manual_leads_to_a_file_and_a_heading():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
    links = [(page, x) for page in pages for x in re.findall(r"\]\((?!http)([^)\s]+)\)", page.read_text())]
    targets = [(page.name, page.parent / (x.partition("#")[0] or page.name), x.partition("#")[2]) for page, x in links]
    broken = [x for x in targets if not x[1].exists() or (x[2] and x[2] not in anchors(x[1]))]
    assert len(links) > 100 and not broken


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
