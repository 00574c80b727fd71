import json
import shutil

import numpy as np
import pytest

from seed_rl_lite.agents.cli import main
from seed_rl_lite.agents.commands.train_flags import expand_flag_files
from seed_rl_lite.config import flag_files
from seed_rl_lite.errors import UserError
from seed_rl_lite.storage.folder import RunFolder
from seed_rl_lite.training.run import Training
from tests.harness import checkpoint, metrics, train


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("--logdir=run --agent=ppo  # first try", ["--logdir=run", "--agent=ppo"]),
        ("\ufeff--seed 3\r\n   # note\r\n\t--deterministic\r\n// old", ["--seed=3", "--deterministic"]),
        ("--seed=3 \\\n  --agent=ppo\\\n--xla = off \\ # last", ["--seed=3", "--agent=ppo", "--xla=off"]),
        ("--target_return -200 --profile --seed=2 #2nd", ["--target_return=-200", "--profile", "--seed=2"]),
        ('--env_kwargs={"a": "x # y --z", "b": [1, 2]} # mine', ['--env_kwargs={"a": "x # y --z", "b": [1, 2]}']),
        ("""--env_kwargs '{"a": 1}' --mlp_sizes=32, 16""", ['--env_kwargs={"a": 1}', "--mlp_sizes=32, 16"]),
        (
            '--logdir=bob\'s run #2\n--logdir="a # b"\n--logdir=a#b',
            ["--logdir=bob's run #2", "--logdir=a # b", "--logdir=a#b"],
        ),
        ("--logdir=run -agent=ppo //first", ["--logdir=run", "-agent=ppo"]),
        ("--mlp_sizes= # none\n--seed\n3", ["--mlp_sizes=", "--seed", "3"]),
    ],
)
def test_lines_as_people_write_them(tmp_path, text, expected):
    (tmp_path / "flags").write_bytes(text.encode())
    assert flag_files.read(tmp_path / "flags") == expected


@pytest.mark.parametrize("path", ["run agent=ppo", "run #1 try", "run# first", '"my run', "my\\ run"])
def test_a_path_that_may_have_swallowed_something_is_refused_unless_it_is_quoted(tmp_path, path):
    file = tmp_path / "flags.cfg"
    file.write_text(f"--logdir={path}")
    with pytest.raises(UserError, match="unclear where the path") as refusal:
        expand_flag_files([f"--flagfile={file}"])
    file.write_text(str(refusal.value).partition(" as in ")[2].partition(", and any")[0])
    assert expand_flag_files([f"--flagfile={file}"]) == [f"--logdir={path}"]
    file.write_text(f"--logdir={path}")
    (tmp_path / "checkpoints").mkdir()  # In a run's own file, the path is whole.
    assert expand_flag_files([f"--flagfile={file}"])[-1] == f"--logdir={tmp_path}"


def test_whatever_a_run_records_is_read_back(tmp_path):
    rng, pieces = np.random.default_rng(0), ["a", " ", "#", "--b", "'", "\\", "=", "{", "é", "//"]
    texts = ["".join(rng.choice(pieces, rng.integers(6))) for _ in range(500)]
    values = {f"flag{i}": text for i, text in enumerate([*texts, *(json.dumps({x: x + '"'}) for x in texts)])}
    values["atari_mode"] = "standard"
    RunFolder(tmp_path).write_flags(values)
    assert RunFolder(tmp_path).read_flags() == values


def test_a_copied_run_resumes_where_it_is_and_names_what_changed(tmp_path, capsys, caplog):
    steps = train(tmp_path / "original", total_environment_frames=600).steps
    copy = shutil.copytree(tmp_path / "original", tmp_path / "copy")
    main(["train", f"--flagfile={copy / 'flags.cfg'}", "--total_environment_frames=700", "--lambda_=0.5"])
    assert metrics(copy)[-1]["steps"] > steps == metrics(tmp_path / "original")[-1]["steps"]
    assert (
        "Changed since the checkpoint: --total_environment_frames=600 (now 700); --lambda_=0.97 (now 0.5); "
        "--adapt_lambda=true (now false)\n" in capsys.readouterr().err
    )
    assert checkpoint(copy).record["best_return"] is not None


def test_other_env_kwargs_are_named_and_reset_the_best(tmp_path, capsys):
    env = "tests.toy_envs:Counter-v0"
    train(tmp_path, env, env_kwargs={"length": 5})
    main(["train", f"--logdir={tmp_path}", "--env_kwargs={}", "--total_environment_frames=400"])
    assert '--env_kwargs={"length": 5} (now {})' in capsys.readouterr().err
    assert checkpoint(tmp_path).record["best_return"] == metrics(tmp_path)[-1]["episode_return"] == 3
    assert len(list(tmp_path.glob("best_model-until-*/saved_model.pb"))) == 1


def test_a_resume_that_is_stopped_at_once_leaves_the_best_and_the_flags(tmp_path, monkeypatch):
    train(tmp_path, "tests.toy_envs:Counter-v0", env_kwargs={"length": 5})
    files = [tmp_path / "flags.cfg", tmp_path / "best_model/variables/variables.data-00000-of-00001"]
    before = [file.read_bytes() for file in files]
    monkeypatch.setattr(Training, "_loop", lambda *_: None)
    train(tmp_path, "tests.toy_envs:Counter-v0", env_kwargs={"length": 3}, total_environment_frames=400)
    assert [file.read_bytes() for file in files] == before
