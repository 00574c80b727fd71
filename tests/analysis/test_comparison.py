import json
import os
import shutil
import tracemalloc

import pytest

from seed_rl_lite.agents.catalog import AGENTS
from seed_rl_lite.agents.cli import main
from seed_rl_lite.analysis import comparison
from seed_rl_lite.analysis.curves import read_curve
from seed_rl_lite.config.runtime import values_of
from seed_rl_lite.envs.calls import EnvCall
from seed_rl_lite.errors import UserError
from seed_rl_lite.storage import sidecar_files
from seed_rl_lite.storage.folder import RunFolder
from tests.analysis.runs import write_run, write_seeds
from tests.harness import ROOT

HIGH, LOW = [10, 11, 12, 13, 14], [1, 2, 3, 4, 5]


def compare(root, metric=""):
    return comparison.compare([str(root)], AGENTS, metric)


def table(root, metric=""):
    return comparison.table(compare(root, metric))


def test_compare_groups_seeds_and_says_what_can_be_told(tmp_path, capsys):
    for rate, finals in enumerate([[10, 11, 12, 13, 1000], LOW, [9, 10, 11, 13, 15], [0, 1, None]], 1):
        write_seeds(tmp_path / str(rate), finals, learning_rate=rate / 10)
    main(["compare", f"--logdir={tmp_path}", "--json"])
    result = json.loads(capsys.readouterr().out)
    assert (result["differing_flags"], result["without_score"]) == (["learning_rate"], [str(tmp_path / "4/2")])
    assert [x["iqm"] for x in result["settings"]] == pytest.approx([12, 34 / 3, 3, 0.5])
    assert [result["settings"][0][key] for key in ("seeds", "steps", "minutes")] == [[0, 1, 2, 3, 4], 1000, 1.5]
    main(["compare", *(f"--logdir={path}" for path in tmp_path.iterdir())])
    shown = capsys.readouterr().out
    for expected in ("too few seeds to tell for #4", "#1 cannot be told from #2", "#1 is better than #3", "2 of 3"):
        assert expected in shown
    assert shown.splitlines()[1].endswith("1.5  --learning_rate=0.1")


@pytest.mark.parametrize(
    ("other", "reason"),
    [
        ({"env_name": "Acrobot-v1"}, "environments differ (--env_name)"),
        ({"env_kwargs": {"max_episode_steps": 9}}, "environments differ (--env_kwargs)"),
        ({"env_wrappers": "m:Scale"}, "environments differ (--env_wrappers)"),
        ({"objects": {"factory": "make#1.2"}}, "environments differ (factory)"),
        ({"agent": "sac", "dataset": "expert-v0"}, "datasets differ"),
        ({"eval_env_kwargs": {"wind": 0}}, "evaluations differ"),
        ({"total_environment_frames": 500}, "budgets differ"),
        ({"target_return": 5}, "budgets differ"),
        ({"learning_rate": 0.1, "rows": 2}, "#2 gets no verdict while it has a run unfinished"),
        ({"objects": {"encoder": "Small#1.2"}}, "#1 is better than #2"),
        ({"objects": {"add_ons": "Bonus#1.2"}}, "#1 is better than #2"),
        ({"agent": "sac"}, "#1 is better than #2"),
        ({"learning_rate": 0.1, "rows": 2, "finished": True}, "#1 is better than #2"),
    ],
)
def test_only_settings_that_can_be_compared_get_a_verdict(tmp_path, other, reason):
    write_seeds(tmp_path / "a", HIGH, metric="eval/return")
    write_seeds(tmp_path / "b", LOW, metric="eval/return", **other)
    (verdict,) = compare(tmp_path)["verdicts"]
    assert reason in verdict


def test_a_flag_file_may_be_a_pipe(tmp_path, capsys):
    write_seeds(tmp_path, [1, 2, 3])
    reading, writing = os.pipe()
    os.write(writing, f"--logdir={tmp_path}".encode())
    os.close(writing)
    main(["compare", f"--flagfile=/dev/fd/{reading}", "--json"])
    os.close(reading)
    assert json.loads(capsys.readouterr().out)["settings"][0]["scores"] == [1, 2, 3]


def test_the_table_does_not_list_the_defaults_in_which_agents_differ(tmp_path):
    for number, flags in enumerate([{"agent": "dqn"}, {"clip_norm": 1}, {"clip_norm": 2}]):
        write_run(tmp_path / str(number), [-number] * 10, **flags)
    shown = [line.rpartition("  ")[2] for line in table(tmp_path).splitlines()[1:4]]
    assert shown == ["--agent=dqn", "--agent=ppo --clip_norm=1", "--agent=ppo --clip_norm=2"]


def test_each_task_has_its_own_verdicts(tmp_path):
    for offset, env in ((100, "A"), (0, "B")):
        for rate, finals in ((0.1, HIGH), (0.2, LOW)):
            write_seeds(tmp_path / f"{env}{rate}", [x + offset for x in finals], env_name=env, learning_rate=rate)
    assert [x.partition(":")[0] for x in compare(tmp_path)["verdicts"]] == [
        "The environments differ (--env_name), so there is no verdict between (#1, #2) and (#3, #4).",
        "#1 is better than #2",
        "#3 is better than #4",
    ]


def test_a_curriculum_is_another_setting_whose_training_returns_are_not_compared(tmp_path):
    write_seeds(tmp_path / "plain", HIGH)
    for folder in write_seeds(tmp_path / "steered", LOW):
        sidecar_files.write_calls(folder, 0, [EnvCall.of("set_level", [3], {})])
    (verdict,) = compare(tmp_path)["verdicts"]
    assert "environments differ (call_envs)" in verdict


def test_what_cannot_change_learning_does_not_split_a_setting(tmp_path):
    same = [
        {"num_actors": 3, "num_threads": 2, "device": "cpu", "xla": "off", "save_replay": True},
        {"eval_every_frames": 100, "eval_episodes": 3, "info_keys": "lives"},
        {"learning_rate": "1e-3", "total_environment_frames": "1e3", "env_kwargs": '{"b": 2,"a": 1}'},
        {"objects": {"factory": "make#1"}},
    ]
    usual = {"agent": "sac", "learning_rate": 0.001, "env_kwargs": {"a": 1, "b": 2}, "objects": {"factory": "make#1.2"}}
    for seed, flags in enumerate(same):
        write_run(tmp_path / str(seed), [1] * 10, seed=seed, **usual | flags)
    assert [x["seeds"] for x in compare(tmp_path)["settings"]] == [[0, 1, 2, 3]]


@pytest.mark.parametrize("version", [1, 2])
def test_a_run_of_an_earlier_release_pools_with_its_repetition(tmp_path, version):
    old = shutil.copytree(ROOT / f"tests/storage/migrations/released/format-{version}/ppo", tmp_path / "old")
    flags = values_of(AGENTS["ppo"]()) | RunFolder(old).read_flags() | {"seed": 2, "num_actors": "auto"}
    flags["atari_mode"] = "standard"
    write_run(tmp_path / "new", [1] * 10, metric="updates", **flags)
    write_run(tmp_path / "other", [0] * 10, metric="updates", **flags | {"curiosity": "rnd"})
    result = compare(tmp_path, "updates")
    assert ([x["seeds"] for x in result["settings"]], result["differing_flags"]) == ([[1, 2], [2]], ["curiosity"])


def test_a_killed_seed_is_shown_and_stays_out_of_the_score(tmp_path):
    write_seeds(tmp_path / "a", HIGH, learning_rate=0.1)
    write_seeds(tmp_path / "b", LOW, learning_rate=0.2)
    killed = write_run(tmp_path / "killed", [-50], seed=9, learning_rate=0.1)
    assert compare(tmp_path)["settings"][0]["scores"] == HIGH
    assert "5 of 6" in table(tmp_path) and "better" not in table(tmp_path)
    killed.write_status({}, finished=True)
    assert "#1 cannot be told from #2" in table(tmp_path)


def test_runs_that_repeat_a_seed_count_once(tmp_path):
    for number, score in enumerate(HIGH):
        write_run(tmp_path / f"copy{number}", [score] * 10, learning_rate=0.1)
    write_seeds(tmp_path / "b", LOW, learning_rate=0.2)
    result = compare(tmp_path)
    assert (result["settings"][0]["iqm"], result["settings"][0]["interval"]) == (12, None)
    assert result["verdicts"] == ["There are too few seeds to tell for #1: run at least 5 seeds of each."]


@pytest.mark.parametrize(
    ("metric", "first", "relation"),
    [("losses/total", 3, "better"), ("info/crashes", 12, "higher"), ("-info/crashes", 3, "better")],
)
def test_a_metric_is_never_ranked_upside_down_in_silence(tmp_path, metric, first, relation):
    write_seeds(tmp_path / "a", HIGH, metric=metric.lstrip("-"), learning_rate=0.1)
    write_seeds(tmp_path / "b", LOW, metric=metric.lstrip("-"), learning_rate=0.2)
    result = compare(tmp_path, metric)
    assert result["settings"][0]["iqm"] == first and f"#1 is {relation} than #2" in result["verdicts"][-1]
    assert ("pass --metric=-info/crashes" in result["verdicts"][0]) == (relation == "higher")


def test_odd_rows_and_foreign_folders_are_passed_over_and_links_are_followed(tmp_path):
    folder = write_run(tmp_path / "run", range(10))
    odd = ["[1]", "7", "null", '{"note": "x"}', '{"steps": "x", "episode_return": 0}', '{"frames": 5, "epis']
    huge = json.dumps({"steps": 10**400, "frames": 1, "seconds": 1, "episode_return": 0})
    folder.metrics.write_bytes(folder.metrics.read_bytes() + b"\xff\x00\n" + "\n".join([huge, *odd]).encode())
    (tmp_path / "all/foreign").mkdir(parents=True)
    (tmp_path / "all/foreign/metrics.jsonl").write_text('{"step": 1, "episode_return": 5}\n')
    (tmp_path / "all/link").symlink_to(folder.path)
    (tmp_path / "all/circle").symlink_to(tmp_path / "all")
    result = compare(tmp_path / "all")
    assert ([x["scores"] for x in result["settings"]], result["without_score"]) == ([[9]], [])
    with pytest.raises(UserError, match="try --metric=episode_return"):
        compare(tmp_path, "return")


def test_a_long_run_is_read_in_flat_memory(tmp_path):
    write_run(tmp_path / "short", [1])
    compare(tmp_path / "short")  # Imports are not measured.
    folder = write_run(tmp_path / "long", range(20_000))
    tracemalloc.start()
    result, curve = compare(folder.path), read_curve(folder, "episode_return")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < folder.metrics.stat().st_size / 3
    assert result["settings"][0]["scores"] == [19_999] and curve[1, [0, -1]].tolist() == [0, 19_999]
