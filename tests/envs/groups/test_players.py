import numpy as np
import pytest

from seed_rl_lite.agents import A2CConfig, TrainingError, UserError, evaluate
from seed_rl_lite.config.runtime import RuntimeConfig
from seed_rl_lite.envs.source import make_source
from tests.envs.stepping import source_of, stepped
from tests.harness import checkpoint, metrics, train
from tests.toy_games import Council, Relay

RELAY, COUNCIL = "tests.toy_games:Relay", "tests.toy_games:Council"
MEAN_RETURN, MEAN_LENGTH = (2 + 50 + 100) / 3, (2 + 5 + 1) / 3


@pytest.mark.no_export
def test_players_who_come_and_go_give_the_returns_and_steps_worked_out_by_hand(tmp_path, batches):
    """A game is 8 steps of players. The stayer has 5 and a final row, so its unroll of 12 is two games."""
    sizes = {"num_envs": 3, "batch_size": 3, "unroll_length": 12, "total_environment_frames": 48}
    assert train(tmp_path, RELAY, "a2c", core="gru", **sizes).steps == 3 * 2 * 8
    assert checkpoint(tmp_path).record["episodes"] == [[pytest.approx(MEAN_RETURN), pytest.approx(MEAN_LENGTH)]] * 6
    assert metrics(tmp_path)[-1]["success_rate"] == pytest.approx(1 / 3)
    batch, real = batches[1]
    assert real[:6].T.astype(int).tolist() == [[1, 1, 0, 1, 1, 0], [1, 1, 1, 1, 1, 0], [0, 1, 0, 1, 0, 0]]
    assert batch.reward[1:7].T.tolist() == [[1, 1, 0, 1, 1, 0], [10, 10, 10, 10, 10, 0], [0, 100, 0, 100, 0, 0]]
    ends = np.argwhere((batch.terminated[1:] & real).T).tolist()
    assert ends == [[0, 1], [0, 4], [2, 1], [2, 3]]  # The stayer's limit bootstraps.
    assert not batch.state[0][real[0]].any()


@pytest.mark.parametrize("agent", ["r2d2", "vtrace"])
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
        ({"env_name": COUNCIL, "env_kwargs": {"uneven": True}, "teams": {"all": "*"}}, r"those of late are.*--teams"),
        ({"env_name": RELAY, "teams": {"a": ["early", "late"]}}, "puts stayer in no team"),
        ({"env_name": RELAY, "teams": {"a": "*", "b": "l*"}}, "puts late in a and b"),
        ({"env_name": RELAY, "teams": {"a": "*", "b": "soon*"}}, "matches no player: the players are early"),
        ({"env_name": RELAY, "teams": {"../a": "*"}}, "letters, digits"),
        ({"env_name": RELAY, "teams": {"a": {"b": 1}}}, "patterns of players"),
        ({"env_name": RELAY, "num_action_repeats": 2}, "not for games"),
    ],
)
def test_a_game_with_settings_that_do_not_suit_it_is_refused_with_a_remedy(settings, message):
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


class Vanishing(Council):
    def step(self, action):
        super().step(action)
        if self.time == 2:
            self.agents.remove("twice")


class Lingering(Council):
    def _was_dead_step(self, action):
        pass


@pytest.mark.parametrize(("game", "message"), [(Vanishing, "out of `agents` before"), (Lingering, "stays in the game")])
def test_a_game_that_breaks_the_order_of_turns_is_refused(game, message):
    def act(steps):
        steps.action[0][:] = range(4)

    with pytest.raises(TrainingError, match=message):
        stepped(source_of(game), 8, act=act)


@pytest.mark.no_export
def test_an_agent_whose_unrolls_cannot_end_early_gets_padding_for_absent_players(tmp_path, batches, monkeypatch):
    monkeypatch.setattr(A2CConfig, "takes_turns", False)
    train(tmp_path, RELAY, "a2c", num_envs=3, batch_size=3, unroll_length=6, total_environment_frames=8)
    assert batches[0][1].T.astype(int).tolist() == [[1, 1, 0, 0, 0, 0], [1, 1, 1, 1, 1, 0], [0, 0, 0, 1, 0, 0]]
