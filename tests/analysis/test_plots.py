import numpy as np
import pytest
from matplotlib.figure import Figure

from seed_rl_lite.agents.cli import main
from seed_rl_lite.analysis.curves import aligned
from tests.analysis.runs import write_run


@pytest.fixture
def plotted(tmp_path, monkeypatch):
    """Plots the runs in `tmp_path`, and returns the first panel and its legend."""
    figures, save = [], Figure.savefig
    monkeypatch.setattr(
        Figure, "savefig", lambda self, *x, **options: figures.append(self) or save(self, *x, **options)
    )

    def plot():
        main(["plot", f"--logdir={tmp_path}", f"--output={tmp_path / 'new/curves.svg'}"])
        assert "environment frames" in (tmp_path / "new/curves.svg").read_text()
        return figures[0].axes[0], figures[0].axes[1].get_legend()

    return plot


def labels(legend):
    return [text.get_text() for text in legend.get_texts()]


def test_plot_groups_the_seeds_of_a_setting_as_compare_does(tmp_path, plotted):
    for number, other in enumerate([{}, {"learning_rate": 0.2}, {"objects": {"encoder": "Big#1.2"}}]):
        for seed in (1, 2):
            flags = {"env_name": "a$b$", "learning_rate": 0.1, "seed": seed, "num_actors": seed} | other
            write_run(tmp_path / f"{number}-{seed}", [None, *range(number, number + 9)], **flags)
    assert labels(plotted()[1]) == [
        "ppo encoder=Big#1.2 learning_rate=0.1 (2 seeds)",
        "ppo encoder=none learning_rate=0.2 (2 seeds)",
        "ppo encoder=none learning_rate=0.1 (2 seeds)",
    ]


def test_a_killed_seed_and_one_without_a_score_leave_the_others_whole(tmp_path, plotted, capsys):
    for seed, scores in enumerate([[None], [0, 0], [3] * 10, [6] * 10]):
        write_run(tmp_path / str(seed), scores, seed=seed)
    axes, legend = plotted()
    dashed, solid = (line.get_xydata() for line in axes.lines)
    assert dashed[-1].tolist() == [1000, 4.5] and solid[0].tolist() == [100, 3] and np.isnan(solid[-1, 1])
    assert labels(legend) == ["ppo (3 of 4 seeds, dashed where fewer: 2 at the end)"]
    assert f"{tmp_path / '0'} has no value" in capsys.readouterr().err


def test_twenty_settings_have_distinct_labels_and_colours_that_cover_no_curve(tmp_path, plotted):
    for number in range(20):
        flags = {"batch_size": 1 + number % 2, "clip_norm": number % 2, "discounting": number % 2 / 3}
        write_run(tmp_path / str(number), range(number, number + 10), learning_rate=(1 + number) / 7000, **flags)
    axes, legend = plotted()
    axes.figure.draw_without_rendering()
    box = legend.get_window_extent()
    assert len(set(labels(legend))) == len({line.get_color() for line in axes.lines}) == 20
    assert 0 <= box.y0 < box.y1 < axes.bbox.y0 and box.x1 < axes.figure.bbox.x1


def test_each_seed_counts_where_it_has_data():
    frames, values = aligned([np.array([[0, 100], [0, 100]]), np.array([[20, 200], [40, 400]])])
    assert (frames[0], frames[-1]) == (0, 200) and np.isnan(values[[1, 0], [0, -1]]).all()
    shared = (frames >= 20) & (frames <= 100)
    np.testing.assert_allclose(values[:, shared], [frames[shared], 2 * frames[shared]])
