import io
import itertools

import pytest

from seed_rl_lite.hardware.devices import Placement
from seed_rl_lite.training import progress
from tests.harness import tiny_config


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("scores", [["eval/return"], ["eval/return", "losses/held_out"]])
def test_the_progress_line_fits_80_columns_with_evaluation(monkeypatch, scores):
    monkeypatch.setattr("sys.stderr", terminal := Terminal())
    for steps, rate, score in itertools.product((0, 123_456, 9_876_543_210), (7, 123_456), (-999.99, -1e-5, -12345678)):
        bar = progress.Progress(0, 10**10)
        bar._bar.dynamic_ncols = lambda _: (79, 24)  # tqdm leaves the last column empty.
        training = None if "losses/held_out" in scores else score
        bar.show({"steps": steps, "steps_per_second": rate, "episode_return": training} | dict.fromkeys(scores, score))
        line = terminal.getvalue().rpartition("\r")[2].rstrip()
        bar.close()
        assert len(line) < 80 and "evaluated -" in line and line.endswith(" left")


@pytest.mark.parametrize(
    ("part", "remedy", "applies", "does_not"),
    [
        ("compiling", "--xla=off", {"xla": True}, {}),
        ("update", "GPU", {}, {"device": "GPU:0"}),
        ("environment", "--num_actors", {}, {"actors": 4}),
    ],
)
def test_the_bottleneck_has_only_remedies_that_are_not_in_use(monkeypatch, part, remedy, applies, does_not):
    def summary(xla=False, device="CPU:0", actors=1):
        busy = dict.fromkeys(("environment", "inference", "update", "compiling"), 0) | {part: 1}
        return progress.summary(1, 1, busy, tiny_config(num_actors=actors), Placement([device], xla, xla))

    monkeypatch.setattr(progress, "usable_cores", lambda: 4)
    assert remedy in summary(**applies) and remedy not in summary(**does_not)
