import itertools
import json

import numpy as np
import pytest

from seed_rl_lite.agents.cli import main
from seed_rl_lite.analysis.comparison import interquartile_mean, interval
from seed_rl_lite.storage.folder import RunFolder


def write_runs(root, scores, **flags):
    for seed, score in enumerate(scores):
        folder = RunFolder(root / f"{flags}".replace("'", "") / str(seed))
        folder.path.mkdir(parents=True)
        folder.write_flags({"agent": "ppo", "seed": seed, "logdir": folder.path, "lambda_": 0.9} | flags)
        rows = [{"steps": 1, "episode_return": -99}, {"steps": 1000, "seconds": 90, "episode_return": score}]
        folder.metrics.write_text("".join(json.dumps(row) + "\n" for row in rows))


def test_the_interval_is_that_of_all_possible_resamples():
    scores = [0, 1, 2, 4, 8, 16]
    exact = np.sort(list(itertools.product(scores, repeat=6)))[:, 1:5].mean(1)  # Less the best and the worst.
    assert interquartile_mean(scores) == (1 + 2 + 4 + 8) / 4
    assert interval(scores) == pytest.approx(np.percentile(exact, [2.5, 97.5]), abs=0.3)
    assert interval([3, 3, 3]) == (3, 3)
    assert interval([5, 5, 5], [2, 2]) == (3, 3)


def test_compare_groups_seeds_and_says_what_can_be_told(tmp_path, capsys):
    write_runs(tmp_path, [10, 11, 12, 13, 1000], learning_rate=0.1)
    write_runs(tmp_path, [1, 2, 3, 4, 5], learning_rate=0.2)
    write_runs(tmp_path, [9, 10, 11, 13, 15], learning_rate=0.3)
    write_runs(tmp_path, [0, 1, None], learning_rate=0.4)
    main(["compare", f"--logdir={tmp_path}", "--json"])
    out, err = capsys.readouterr()
    result = json.loads(out)
    assert result["differing_flags"] == ["learning_rate"] and "is left out" in err
    assert [x["iqm"] for x in result["settings"]] == pytest.approx([12, 34 / 3, 3, 0.5])
    assert [result["settings"][0][key] for key in ("seeds", "steps", "minutes")] == [[0, 1, 2, 3, 4], 1000, 1.5]
    main(["compare", *(f"--logdir={path}" for path in tmp_path.iterdir())])
    table = capsys.readouterr().out
    for expected in ("too few seeds to tell for #4", "#1 cannot be told from #2", "#1 is better than #3"):
        assert expected in table
    assert table.splitlines()[1].endswith("1.5  --learning_rate=0.1")
