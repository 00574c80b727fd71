import numpy as np
import pytest

from seed_rl_lite.agents import TrainingError, UserError, evaluate
from seed_rl_lite.config.runtime import RuntimeConfig
from seed_rl_lite.envs.source import make_source
from tests.envs.stepping import source_of, stepped
from tests.harness import checkpoint, metrics, train
from tests.toy_games import Relay

RELAY = "tests.toy_games:Relay"
MEAN_RETURN, MEAN_LENGTH = (2 + 50 + 100) / 3, (2 + 5 + 1) / 3


@pytest.mark.no_export
def test_players_who_come_and_go_give_the_returns_and_steps_worked_out_by_hand(tmp_path, batches):
    """A game is 8 steps of players, in 5 steps and a reset. So an unroll of 12 is two games."""
    sizes = {"num_envs": 3, "batch_size": 3, "unroll_length": 12, "total_environment_frames": 48}
    assert train(tmp_path, RELAY, "a2c", core="gru", **sizes).steps == 3 * 2 * 8
    assert checkpoint(tmp_path).record["episodes"] == [[pytest.approx(MEAN_RETURN), pytest.approx(MEAN_LENGTH)]] * 6
    assert metrics(tmp_path)[-1]["success_rate"] == pytest.approx(1 / 3)
    batch, real = batches[1]
    assert real[:6].T.astype(int).tolist() == [[1, 1, 0, 0, 0, 0], [1, 1, 1, 1, 1, 0], [0, 0, 0, 1, 0, 0]]
    assert batch.reward[1:7].T.tolist() == [[1, 1, 0, 0, 0, 0], [10, 10, 10, 10, 10, 0], [0, 0, 0, 100, 0, 0]]
    assert np.argwhere(batch.terminated[:6].T).tolist() == [[0, 2], [2, 4]]  # The stayer's limit bootstraps.
    assert batch.state[0].any(1).tolist() == [False] * 3


@pytest.mark.parametrize("agent", ["ppo", "dqn", "r2d2", "vtrace"])
def test_a_game_trains_in_actors_and_is_evaluated_and_filmed(tmp_path, capsys, agent):
    assert train(tmp_path, RELAY, agent, num_envs=8, num_actors=2).episode_return == pytest.approx(MEAN_RETURN)
    assert "--num_envs=6" in capsys.readouterr().err
    for options in ({}, {"video_path": tmp_path / "game.gif"}):
        scores = evaluate(tmp_path, num_episodes=3, per_episode=True, **options)
        assert scores["returns"] == [pytest.approx(MEAN_RETURN)] * 3
        assert (scores["mean_length"], scores["success_rate"]) == pytest.approx((MEAN_LENGTH, 1 / 3))
    assert (tmp_path / "game.gif").read_bytes().startswith(b"GIF")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env_name": RELAY, "env_kwargs": {"odd_one": "late"}}, r"that of late is Discrete\(4\).*pad_action_space"),
        ({"env_name": "tests.toy_games:turn_based"}, "turn-based.*parallel_env"),
        ({"env_name": RELAY, "num_action_repeats": 2}, "not for games"),
    ],
)
def test_a_game_that_one_policy_cannot_play_is_refused_with_a_remedy(settings, message):
    with pytest.raises(UserError, match=message):
        make_source(RuntimeConfig(**settings))


class TeamPrize(Relay):
    """Pays the early player, who ends at time 2, a prize at `when`. All other steps list it with a reward of 0."""

    def __init__(self, when):
        super().__init__()
        self.when = when

    def step(self, actions):
        observations, rewards, *rest = super().step(actions)
        return observations, rewards | {"early": 7.0 * (self.time == self.when)}, *rest


def test_a_reward_for_a_player_who_has_left_is_refused_and_one_in_its_last_step_counts():
    def played(when, **settings):
        def act(steps):
            steps.action[0][:] = range(3)

        return stepped(source_of(lambda: TeamPrize(when), **settings), 5, act=act).reward[:, 0].sum()

    with pytest.raises(TrainingError, match=r"reward 7.0 to the player 'early', who has left.*step in which that"):
        played(5)
    assert (played(2), played(5, env_mode="as_given")) == (7, 0)
