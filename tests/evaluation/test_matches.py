"""Scores of games, opponents, teams' exports, and what a competitive run goes by."""

import functools
import json

import minari
import numpy as np
import pytest
from gymnasium import spaces
from scipy import stats

from seed_rl_lite.agents import PPOConfig, TrainingError, UserError, evaluate, load_policy
from seed_rl_lite.agents.cli import main
from seed_rl_lite.agents.commands.evaluate import record
from seed_rl_lite.agents.commands.export import export
from seed_rl_lite.agents.commands.train import resolved_for_environment
from seed_rl_lite.agents.commands.tuning import study
from seed_rl_lite.config.resolving import Sources
from seed_rl_lite.envs.games.random_play import random_actions
from seed_rl_lite.envs.spaces import MaskInput, Spaces
from seed_rl_lite.evaluation import game_scores
from seed_rl_lite.evaluation.matches import AT_RANDOM, Match
from seed_rl_lite.evaluation.playing import PlayConfig
from seed_rl_lite.evaluation.random_games import is_competitive, play_at_random
from seed_rl_lite.export.converters import CONVERTERS
from tests.envs.stepping import source_of
from tests.harness import BOX, checkpoint, flat, metrics, saved, train
from tests.toy_games import Council, Duel

COUNCIL, DUEL = "tests.toy_games:Council", "tests.toy_games:Duel"


@pytest.mark.parametrize("players", [("red", "blue"), ("a_0", "b_0", "b_1"), (0, 1, 2, 3)])
@pytest.mark.parametrize("payoff", ["higher wins", "constant sum", "pursuit", "shared", "own", "none"])
def test_a_game_is_competitive_if_one_sides_gain_is_anothers_loss(payoff, players):
    expected = payoff in ("higher wins", "constant sum", "pursuit")
    source = source_of(functools.partial(Duel, payoff, players))
    assert is_competitive(source, play_at_random(source)) == expected


class Stateful(Duel):
    def state(self):
        return np.float32([self.time])


@pytest.mark.parametrize(
    ("game", "passed", "expected"),
    [
        (Duel, {}, ((), 0.3)),
        (Stateful, {}, ((), 0.3)),
        (Stateful, {"teams": {"a": "red", "b": "blue"}, "competitive": False}, (("state",), 0)),
        (Stateful, {"teams": {"a": "red", "b": "blue"}, "critic_keys": ()}, ((), 0.3)),
        (Duel, {"teams": {"a": "red", "b": "blue"}, "past_opponents": 0.0}, ((), 0)),
    ],
)
def test_trying_a_game_fills_only_the_settings_that_are_auto(game, passed, expected):
    config = resolved_for_environment(Sources(PPOConfig, passed), game)[2]
    assert (config.critic_keys, config.past_opponents) == expected


class Uneven(Duel):
    def action_space(self, agent):
        return spaces.Discrete(3 + (agent in ("speaker_0", "x_1")))


@pytest.mark.parametrize(
    ("players", "teams", "sides"),
    [
        (("player_0", "player_1"), {"player": (0, 1)}, ["player_0", "player_1"]),
        (("red_0", "blue_0", "red_1"), {"all": (0, 1, 2)}, ["red", "blue"]),
        (("speaker_0", "listener_0", "listener_1"), {"speaker": (0,), "listener": (1, 2)}, ["speaker", "listener"]),
        (("x_0", "x_1", "a/b"), {"x_0": (0,), "x_1": (1,), "a_b": (2,)}, ["x_0", "x_1", "a_b"]),
    ],
)
def test_the_default_teams_and_sides(players, teams, sides):
    game = source_of(functools.partial(Uneven, players=players)).game
    assert {team.name: team.seats for team in game.teams} == teams and list(game.sides) == sides


def test_random_actions_are_uniform_over_what_the_mask_allows():
    action = spaces.Dict(a=spaces.MultiDiscrete([3, 2], start=[-1, 0]), b=spaces.MultiBinary(2), c=spaces.Box(2, 3))
    both, masks = Spaces(BOX, action, MaskInput(9, "a test")), np.tile([1, 0, 1, 0, 1, 0, 1, 1, 1], (2000, 1))
    a, b, c = actions = random_actions(both, 2000, masks, np.random.default_rng(0))
    assert both.allows(masks, actions).all() and ((c >= 2) & (c <= 3)).all()
    assert [*a.mean(0), *b.mean(0), c.mean()] == pytest.approx([0, 1, 1, 0.5, 2.5], abs=0.06)


def test_wins_draws_and_losses_are_those_worked_out_by_hand():
    game = source_of(functools.partial(Duel, players=(0, 1, 2))).game
    returns = np.array([[2, 1, 1], [1, 1, 1], [3, 1, 2], [2, 2, 0], [0, np.nan, 1], [5, 5, 6]])
    scores = game_scores.against_opponent(game, ["0", "1", "2"], returns, np.tile(np.eye(3, dtype=bool), (2, 1)))
    assert [scores[f"{x}_rate"] for x in ("win", "draw", "loss")] == [3 / 6, 1 / 6, 2 / 6]
    assert [scores[f"win_rate/{side}"] for side in range(3)] == [1, 0, 0.5]
    assert scores["draw_rate_interval"] == pytest.approx(list(stats.binomtest(1, 6).proportion_ci(method="wilson")))


def test_seats_are_swapped_so_that_a_game_that_one_seat_always_wins_is_even():
    scores = Match(AT_RANDOM, AT_RANDOM)(
        source_of(functools.partial(Duel, "pursuit")), PlayConfig(num_episodes=41)
    ).scores()
    assert scores["episodes"] == 42 and scores["win_rate/red"] > 0.9 and scores["win_rate/blue"] == 0


def test_a_competitive_run_goes_by_its_play_against_random_and_meets_other_runs(tmp_path, capsys, caplog):
    settings = {"total_environment_frames": 20_000, "learning_rate": 0.02, "eval_every_frames": 300}
    assert train(tmp_path / "good", DUEL, "a2c", target_return=1.2, **settings).steps < 20_000
    row = metrics(tmp_path / "good")[-1]
    assert row["episode_return"] == 0 and row["eval/return"] >= 1.2 and row["eval/win_rate"] > 0.8
    assert checkpoint(tmp_path / "good").record["standing"]["criterion"] == "eval/return"
    assert "--competitive=true" in (err := capsys.readouterr().err) and "against random" in err and not caplog.text
    main(["evaluate", f"--logdir={tmp_path / 'good'}", f"--opponent={tmp_path / 'good/saved_model'}"])
    out, err = capsys.readouterr()
    assert json.loads(out)["draw_rate"] == 1 and "--sample" in err
    with pytest.raises(UserError, match="must be random, a run folder or an export"):
        evaluate(tmp_path / "good", opponent="randm")
    with pytest.raises(UserError, match=r"the policy was trained on .* but twice of"):
        evaluate(tmp_path / "good", COUNCIL)


def test_a_turn_based_game_is_scored_filmed_and_recorded(tmp_path):
    train(tmp_path, COUNCIL, "a2c", total_environment_frames=20)
    scores = evaluate(tmp_path, num_episodes=3, video_path=tmp_path / "game.gif")
    assert (scores["mean_return"], scores["return/idle"], scores["mean_length"]) == (
        (-26 + 73 - 16 + 1100) / 4,
        1100,
        1.5,
    )
    assert (tmp_path / "game.gif").read_bytes().startswith(b"GIF")
    record(tmp_path, "council-v0", num_episodes=2)
    episodes = [(x.actions.tolist(), x.rewards.tolist()) for x in minari.load_dataset("council-v0")]
    assert sorted(episodes) == sorted(2 * [([0, 0, 0], [0, 6, -32]), ([1, 1], [8, 64]), ([2], [-16])])


def test_each_team_exports_in_all_formats_also_from_the_checkpoint(tmp_path):
    run, teams = tmp_path / "run", {"late": "late", "others": ["twice", "out", "idle"]}
    train(run, COUNCIL, "a2c", total_environment_frames=20, env_kwargs={"uneven": True}, teams=teams)
    observation, mask = np.float32([1, 2, 1, 1]), np.int8([0, 0, 0, 0, 1])
    for path in (run, run / "saved_model", run / "saved_model/late"):
        assert load_policy(path, team="late").act(observation, action_mask=mask) == 4
    for refused in (lambda: load_policy(run), lambda: export(run, tmp_path / "x"), lambda: load_policy(run, team="x")):
        with pytest.raises(UserError, match="choose one of the teams others, late"):
            refused()
    with pytest.raises(UserError, match="record cannot take several teams"):
        record(run, "council-v0")
    for kind in ("litert", "onnx"):
        model = CONVERTERS[kind].load(export(run, tmp_path / kind, team="late", format=kind).read_bytes())
        assert model({"observation": observation[None], "action_mask": mask[None]})["action"] == 4
    expected = load_policy(run, team="others").inspect(observation[:3], action_mask=[1] * 4)["probabilities"]
    (run / "saved_model").rename(tmp_path / "moved")
    rebuilt = load_policy(export(run, tmp_path / "others", team="others"))
    assert rebuilt.inspect(observation[:3], action_mask=[1] * 4)["probabilities"] == pytest.approx(expected)
    scores = evaluate(run, team="late", opponent=tmp_path / "moved/others", num_episodes=2)
    assert (scores["mean_return"], scores["loss_rate"], scores["opponent_return"]) == (73, 1, pytest.approx(1058 / 3))
    again = {"env_kwargs": {"uneven": True}, "teams": teams, "learning_rate": 0, "seed": 2}
    train(
        tmp_path / "next", COUNCIL, "a2c", total_environment_frames=1, init_checkpoint=run / "best_model/late", **again
    )
    for team, is_taken in (("late", True), ("others", False)):
        then, now = (saved(x, f"teams/{team}/policy/encoders/0") for x in (run, tmp_path / "next"))
        assert np.array_equal(flat(then), flat(now)) == is_taken


@pytest.mark.parametrize(
    ("env", "agent", "settings", "message"),
    [
        ("CartPole-v1", "ppo", {"past_opponents": 0.5}, "--past_opponents is for PettingZoo games"),
        ("CartPole-v1", "ppo", {"teams": {"a": "*"}}, "--teams is for PettingZoo games"),
        (COUNCIL, "feudal", {}, "feudal needs all players to move in every step"),
    ],
)
def test_settings_that_do_not_suit_the_environment_are_refused_at_once(tmp_path, env, agent, settings, message):
    with pytest.raises(UserError, match=message):
        train(tmp_path, env, agent, **settings)
    assert not list(tmp_path.iterdir())


def test_the_critic_sees_the_games_state_and_the_export_takes_the_bare_observation(tmp_path, batches):
    train(tmp_path, COUNCIL, "a2c", critic_keys="state", total_environment_frames=20, eval_every_frames=20)
    (own, state, _), real = batches[0][0].observation, batches[0][1]
    assert (state[:-1][real] == own[:-1][real][:, 1:] * [1, -1]).all()
    first_layers = [x.shape[0] for name, x in saved(tmp_path, "policy/encoders").items() if name.endswith("0/kernel")]
    assert first_layers == [3, 5] and evaluate(tmp_path, num_episodes=1)["return/late"] == 73
    assert load_policy(tmp_path).act(np.float32([1, 2, 1]), action_mask=[0, 1, 0, 0]) == 1
    with pytest.raises(UserError, match=r"needs the state\(\) of"):
        train(tmp_path / "none", DUEL, "a2c", critic_keys="state")


class Stateless(Stateful):
    def state(self):
        return np.concatenate([[self.time] for _ in self.agents])


class Flaky(Duel):
    """Raises an exception in each game whose tag is a multiple of `period`."""

    def __init__(self, period):
        super().__init__()
        self.period = period

    def step(self, actions):
        assert self.tag % self.period, "a rare fault"
        return super().step(actions)


def test_random_play_outlasts_rare_faults_and_a_state_that_fails_and_reports_a_broken_game():
    def resolved(game, **passed):
        return resolved_for_environment(Sources(PPOConfig, passed), game)[2]

    assert resolved(Stateless, teams={"a": "red", "b": "blue"}).critic_keys == ()
    assert resolved(functools.partial(Flaky, 12)).competitive
    assert not resolved(functools.partial(Duel, "shared"), past_opponents=0.2).competitive
    with pytest.raises(TrainingError, match=r"in random play before the run.*a rare fault"):
        resolved(functools.partial(Flaky, 1))


class Forgetful(Council):
    def _accumulate_rewards(self):
        pass


class Repetitive(Council):
    def step(self, action):
        mover, earlier = self.agent_selection, self._cumulative_rewards[self.agent_selection]
        super().step(action)
        if action is not None:
            self._cumulative_rewards[mover] += earlier


@pytest.mark.parametrize(("game", "message"), [(Forgetful, "gives only 0"), (Repetitive, "same rewards again")])
def test_a_turn_based_game_that_adds_up_its_rewards_wrongly_is_refused(game, message):
    with pytest.raises(TrainingError, match=message):
        play_at_random(source_of(game))


def test_tune_goes_by_play_against_random_in_a_competitive_game(tmp_path, monkeypatch):
    metrics_seen = []
    monkeypatch.setattr(study._Study, "run_trials", lambda self, *_: metrics_seen.append(self._metric))
    monkeypatch.setattr(study._Study, "confirm", lambda *_: {})
    (tmp_path / "search.toml").write_text("learning_rate = [0.01, 0.001]")
    main(
        [
            "tune",
            f"--env_name={DUEL}",
            "--patience=2",
            f"--search={tmp_path / 'search.toml'}",
            f"--logdir={tmp_path / 'a'}",
        ]
    )
    assert metrics_seen == ["eval/return"]
