import json
import resource
import signal
import subprocess
import threading
import types

import optuna
import psutil
import pytest

from seed_rl_lite.agents.cli import main
from seed_rl_lite.agents.commands.children import child_run, side_by_side
from seed_rl_lite.agents.commands.tuning import pruning
from seed_rl_lite.agents.commands.tuning import study as studies
from seed_rl_lite.errors import TrainingError
from seed_rl_lite.storage.folder import checkpoint_steps
from tests.harness import COMMAND, ROOT, command, metrics, tiny_flags, wait_for


def trials(folder):
    return optuna.load_study(study_name="tune", storage=f"sqlite:///{folder / 'study.db'}").trials


@pytest.fixture
def search(tmp_path, monkeypatch, capsys):
    """Runs `tune` on launches that only write the returns of `search.curve`, and a replay buffer.

    There are three cores, but the runs go one after another unless `at_once` says otherwise.
    """

    def launch(folder, arguments, claim, goes_on, variables):
        texts = dict(argument[2:].split("=", 1) for argument in arguments)
        run.launches.append(texts)
        folder.write_flags(texts)
        folder.checkpoints.mkdir(exist_ok=True)
        (folder.checkpoints / "ckpt-1.replay.npz").touch()
        folder.metrics.write_text("")
        run.on_launch(texts, lambda: goes_on([]))
        if ending := run.ending(texts):
            return ending
        for k, score in enumerate(run.curve(texts)):
            with folder.metrics.open("a") as file:
                print(json.dumps({"steps": k, "frames": 20 * k, "seconds": k, "episode_return": score}), file=file)
            if k in (2, 5, 8) and not goes_on(folder.metric_rows()):
                return 0, ""
        folder.write_status({}, finished=True)
        return 0, ""

    def run(*flags, name="study", text="discounting = { low = 0.1, high = 1 }", at_once=1):
        flags = (f"--max_parallel_runs={at_once}", *flags)
        (file := tmp_path / "search.toml").write_text(text)
        main(["tune", *tiny_flags(tmp_path / name), f"--search={file}", "--num_trials=3", "--num_seeds=1", *flags])
        return json.loads(capsys.readouterr().out)

    run.launches, run.ending, run.curve = [], lambda _: None, lambda _: [1.0] * 11
    run.on_launch = lambda texts, goes_on: None
    monkeypatch.setattr(child_run, "_launch", launch)
    monkeypatch.setattr(side_by_side, "usable_cores", lambda: 3)
    monkeypatch.setattr(studies, "_WAIT_SECONDS", 0.02)
    return run


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("learnin_rate = [1]", "did you mean --learning_rate"),
        ("gamma = [0.9]", "use --discounting"),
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


def test_a_search_prunes_bad_trials_outlives_failed_ones_and_reports_fresh_seeds(tmp_path, search):
    search.curve = lambda texts: [-abs(float(texts["discounting"]) - 0.7)] * 11
    search.ending = lambda texts: (1, "error: no") if texts["activation"] == "elu" else None
    text = '\ufeffdiscounting = { low = 0.1, high = 1 }\r\nactivation = ["elu", "tanh", "relu"]\r\n'
    flags, options = ["--num_trials=25", "--num_seeds=3"], {"name": "a %b", "text": text}
    result = search(*flags, **options)
    assert min(result["trials"].values()) > 0 and sum(result["trials"].values()) == 25
    assert result["score"] > -0.1 and len({x["seed"] for x in search.launches}) == len(search.launches) == 25 + 3
    assert f"--discounting={result['flags']['discounting']}\n" in (tmp_path / "a %b/best.cfg").read_text()
    assert not list(tmp_path.rglob("*.replay.npz"))
    assert search(*flags, "--device=cpu", at_once=None, **options) == result and len(search.launches) == 28
    with pytest.raises(SystemExit, match="2"):
        search(*flags, "--lambda_=0.5", **options)


def test_trials_and_fresh_seeds_run_side_by_side_and_a_failure_leaves_the_others(search):
    together = threading.Barrier(3, timeout=60)
    search.on_launch = lambda *_: together.wait()
    search.ending = lambda texts: (1, "error: no") if texts["seed"] == "100001" else None
    search.curve = lambda texts: [int(texts["seed"]) % 10] * 11
    result = search("--num_seeds=3", at_once=None)
    assert result["trials"] == {"complete": 2, "pruned": 0, "fail": 1} and result["best_trial"] == 2
    assert result["scores"] == [0, 1, 2] and len(search.launches) == 6


def test_the_most_demanding_choice_limits_the_trials_at_once(search, monkeypatch):
    widths = []

    def counted(jobs, most, **options):
        widths.append(most)
        return side_by_side.side_by_side(jobs, most, **options)

    monkeypatch.setattr(studies, "side_by_side", counted)
    monkeypatch.setattr(side_by_side, "runs_that_fit", lambda config, _: 16 // config.num_envs)
    search.curve = lambda texts: [-int(texts["num_envs"])] * 11
    assert search(text="num_envs = [4, 8]", at_once=None)["flags"] == {"num_envs": "4"} and widths == [2, 4]


def test_a_deterministic_search_does_not_depend_on_which_trial_ends_first(tmp_path, search):
    def outcomes(name, at_once):
        search("--deterministic", "--num_trials=11", name=name, at_once=at_once)
        return [(x.params, x.state.name, x.value) for x in trials(tmp_path / name)]

    def end_every_third_late(texts, _):
        if (number := int(texts["seed"]) - 100_000) in (0, 3, 6):
            wait_for(lambda: any(x.number == number + 2 and x.state.is_finished() for x in trials(tmp_path / "b")))

    search.curve = lambda texts: [float(texts["discounting"]) - 9 * (texts["seed"] in ("100005", "100008"))] * 11
    in_order = outcomes("a", 1)
    search.on_launch = end_every_third_late
    assert outcomes("b", 3) == in_order and [in_order[n][1] for n in (5, 8)] == ["COMPLETE", "PRUNED"]


def test_searches_with_other_seeds_share_no_trials_or_seeds(search):
    for name, seed in (("a", 1), ("b", 2), ("c", 1)):
        search(f"--seed={seed}", name=name)
    for flag, count in (("seed", 8), ("discounting", 6)):
        values = [texts[flag] for texts in search.launches]
        assert len(set(values[:8])) == count and values[8:] == values[:4]


def test_a_search_of_format_2_goes_on_with_its_seeds_and_a_half_chosen_trial(tmp_path, search):
    (tmp_path / "study").mkdir()
    study = optuna.create_study(storage=f"sqlite:///{tmp_path}/study/study.db", study_name="tune", direction="maximize")
    study.set_user_attr("search file", {"discounting": [0.1, 1.0, False, None], "num_envs": [4, 9, False, 2]})
    begun = study.ask().suggest_float("discounting", 0.1, 1)
    result = search(text="discounting = { low = 0.1, high = 1 }\nnum_envs = { low = 4, high = 9, step = 2 }")
    assert [texts["seed"] for texts in search.launches] == ["1", "2", "3", "10001"]
    assert result["trials"]["complete"] == 3 and search.launches[0]["discounting"] == str(begun)


def test_a_trial_that_collapses_is_pruned(tmp_path, search):
    search.curve = lambda _: [9.0] * 4 + [0.0] * 7 if len(search.launches) == 5 else [1.0] * 11
    search("--num_trials=6")
    assert [x.state.name for x in trials(tmp_path / "study")] == ["COMPLETE"] * 4 + ["PRUNED", "COMPLETE"]


def test_the_median_counts_trials_that_ended_early_and_knows_the_direction():
    complete = [types.SimpleNamespace(intermediate_values={3: x}, value=10 * x) for x in (1, 2, 3, 4)]
    cases = [(2, 0, 1), (3, 2.4, 1), (3, 2.5, 1), (4, 24, 1), (3, 2.4, -1), (3, 2.6, -1)]
    losing = [pruning.is_losing(mark, score, complete, sign) for mark, score, sign in cases]
    assert losing == [False, True, False, True, False, True] and not pruning.is_losing(3, 0, complete[:3], 1)


@pytest.mark.parametrize("status", [0, 130, -signal.SIGTERM, -signal.SIGKILL])
def test_a_trial_that_a_signal_stops_is_resumed(search, status):
    search.ending = lambda _: (status, "") if len(search.launches) in (1, 2, 4) else None
    assert search("--num_trials=1")["trials"] == {"complete": 1, "pruned": 0, "fail": 0}
    assert [texts["seed"] for texts in search.launches] == ["100000"] * 3 + ["110000"] * 2


def test_only_a_crash_or_a_lack_of_memory_fails_a_trial(tmp_path, monkeypatch):
    def ending(status):
        monkeypatch.setattr(child_run, "_launch", lambda *_: (status, ""))
        return child_run.run(tmp_path, {}, None, lambda _: True)

    assert "died of signal 11" in ending(-signal.SIGSEGV) and "memory runs out" in ending(-signal.SIGKILL)
    with pytest.raises(TrainingError, match="keeps being stopped"):
        ending(-signal.SIGTERM)


def test_a_failed_write_stops_the_other_trials_and_each_keeps_its_replay_buffer(tmp_path, search):
    def on_launch(texts, goes_on):
        if texts["seed"] == "100001":
            wait_for(lambda: len(search.launches) == 3)
        elif texts["seed"] == "100002":
            wait_for(lambda: not goes_on())

    search.on_launch, search.ending = on_launch, lambda texts: (74, "") if texts["seed"] == "100001" else None
    with pytest.raises(SystemExit, match="1"):
        search(at_once=2)
    assert sorted(path.parts[-3] for path in tmp_path.rglob("*.replay.npz")) == ["trial-001", "trial-002"]
    search.on_launch, search.ending = lambda *_: None, lambda _: None
    assert search()["trials"]["complete"] == 3
    assert search.launches[3:5] == sorted(search.launches[:3], key=lambda texts: texts["seed"])[1:]


@pytest.mark.parametrize(("room", "full"), [(20_000, "study.db"), (400_000, "trial-00")])
def test_a_full_disk_ends_a_search_in_one_line_and_fails_no_trial(tmp_path, search, room, full):
    (tmp_path / "search.toml").write_text("discounting = { low = 0.1, high = 1 }")
    flags = [*tiny_flags(tmp_path / "study"), "--mlp_sizes=256,256", f"--search={tmp_path / 'search.toml'}"]
    ended = command("tune", *flags, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)))
    (line,) = ended.stderr.splitlines()
    assert ended.returncode == 1 and str(tmp_path / "study") in line and full in line
    assert search("--mlp_sizes=256,256")["trials"] == {"complete": 3, "pruned": 0, "fail": 0}


def test_a_killed_search_resumes_its_trial_and_copies_share_it(tmp_path):
    (tmp_path / "search.toml").write_text("mlp_sizes = [[8], '8,8']")
    flags = tiny_flags(study := tmp_path / "study", total_environment_frames=8000, save_checkpoint_secs=0.1)
    arguments = ["tune", *flags, f"--search={tmp_path / 'search.toml'}", "--num_trials=2", "--num_seeds=1"]
    with subprocess.Popen([*COMMAND, *arguments], cwd=ROOT) as first:
        wait_for(lambda: checkpoint_steps(study / "trial-000/checkpoints"))
        (trial,) = (x for x in psutil.Process(first.pid).children() if f"--logdir={study}/trial-000" in x.cmdline())
        trial.terminate()  # The trial alone, and then the search alone.
        wait_for(lambda: "Resuming from" in (study / "trial-000/log.txt").read_text())
        first.kill()
    with subprocess.Popen([*COMMAND, *arguments], cwd=ROOT, stdout=subprocess.PIPE, text=True) as copy:
        assert json.loads(command(*arguments).stdout) == json.loads(copy.communicate()[0])
    assert [x.state.name for x in trials(study)] == ["COMPLETE"] * 2
    assert "Resuming from step" in (study / "trial-000/log.txt").read_text()
    assert command("train", f"--flagfile={study / 'best.cfg'}", f"--logdir={tmp_path / 'again'}").returncode == 0
    assert metrics(tmp_path / "again")[-1]["steps"] >= 8000
