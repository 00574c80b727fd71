import json
import subprocess

import optuna
import pytest

from seed_rl_lite.agents.cli import main
from seed_rl_lite.agents.commands.tuning import trial
from seed_rl_lite.storage.folder import RunFolder, checkpoint_steps
from tests.harness import COMMAND, ROOT, command, metrics, tiny_flags, wait_for


def trials(folder):
    return optuna.load_study(study_name="tune", storage=f"sqlite:///{folder / 'study.db'}").trials


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("learnin_rate = [1]", "did you mean --learning_rate"),
        ("awr_temperature = [0.1]", "not a flag of vtrace"),
        ("learning_rate = 0.1", "a list of choices, or a range"),
        ("learning_rate = { low = 0, high = 1, log = true }", "low must be above 0"),
        ("learning_rate = { low = 1, high = 0.1 }", "low must be below high"),
        ("learning_rate = { low = 0, hi = 1 }", "a range such as"),
        ("discounting = { low = 0.9, high = 1.5 }", "at most 1"),
        ("batch_size = { low = 1, high = 4.5 }", "a whole number"),
        ('activation = ["tanh", "rellu"]', "not 'rellu'"),
        ("activation = { low = 1, high = 2 }", "only a number has a range"),
        ("seed = [1, 2]", "cannot be searched"),
        ("learning_rate = [", "must be TOML"),
        ("", "names no flag"),
    ],
)
def test_a_mistake_in_the_search_file_is_named_before_any_trial(tmp_path, capsys, text, message):
    (tmp_path / "search.toml").write_text(text)
    with pytest.raises(SystemExit, match="2"):
        main(["tune", *tiny_flags(tmp_path / "study"), f"--search={tmp_path / 'search.toml'}"])
    assert message in capsys.readouterr().err and not (tmp_path / "study").exists()


def test_a_search_prunes_bad_trials_outlives_failed_ones_and_reports_fresh_seeds(tmp_path, monkeypatch, capsys):
    """Training is replaced: a run's return is minus its distance from a discount of 0.7, and elu fails."""
    seeds = []

    def scripted(folder, texts, claim, goes_on):
        seeds.append(texts["seed"])
        RunFolder(folder).write_flags(texts)
        rows = [{"frames": 20 * k, "episode_return": -abs(float(texts["discounting"]) - 0.7)} for k in range(11)]
        RunFolder(folder).metrics.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return "error: no" if texts["activation"] == "elu" else "" if goes_on(rows[:6]) else "Stopped"

    monkeypatch.setattr(trial, "run", scripted)
    search = tmp_path / "search.toml"
    search.write_text('\ufeffdiscounting = { low = 0.1, high = 1 }\r\nactivation = ["elu", "tanh", "relu"]\r\n')
    arguments = ["tune", *tiny_flags(tmp_path / "a %b"), f"--search={search}", "--num_trials=25"]
    main(arguments)
    result = json.loads(capsys.readouterr().out)
    assert min(result["trials"].values()) > 0 and sum(result["trials"].values()) == 25
    assert result["score"] > -0.1 and len(set(seeds)) == len(seeds) == 25 + 3
    assert f"--discounting={result['flags']['discounting']}\n" in (tmp_path / "a %b/best.cfg").read_text()
    main(arguments)
    assert json.loads(capsys.readouterr().out) == result and len(seeds) == 28
    with pytest.raises(SystemExit, match="2"):
        main([*arguments, "--lambda_=0.5"])


def test_a_killed_search_resumes_its_trial_and_copies_share_it(tmp_path):
    (tmp_path / "search.toml").write_text("mlp_sizes = [[8], '8,8']")
    flags = tiny_flags(study := tmp_path / "study", total_environment_frames=8000, save_checkpoint_secs=0.1)
    arguments = ["tune", *flags, f"--search={tmp_path / 'search.toml'}", "--num_trials=3", "--num_seeds=1"]
    with subprocess.Popen([*COMMAND, *arguments], cwd=ROOT) as first:
        wait_for(lambda: checkpoint_steps(study / "trial-000/checkpoints"))
        first.kill()
    with subprocess.Popen([*COMMAND, *arguments], cwd=ROOT, stdout=subprocess.PIPE, text=True) as copy:
        assert json.loads(command(*arguments).stdout) == json.loads(copy.communicate()[0])
    assert [x.state.name for x in trials(study)] == ["COMPLETE"] * 3
    assert "Resuming from step" in (study / "trial-000/log.txt").read_text()
    assert command("train", f"--flagfile={study / 'best.cfg'}", f"--logdir={tmp_path / 'again'}").returncode == 0
    assert metrics(tmp_path / "again")[-1]["steps"] >= 8000
