"""What the learner makes of games: each player's stream, the teams' batches, and past opponents."""

import collections
import itertools

import numpy as np
import pytest

from seed_rl_lite.inference.games.opponents import POOL_SIZE, OpponentPool
from seed_rl_lite.inference.inference import Inference
from tests.harness import checkpoint, flat, metrics, saved, train, wait_for
from tests.training.test_interruptions import running

COUNCIL, DUEL = "tests.toy_games:Council", "tests.toy_games:Duel"
# By seat: the time of each move, its reward, the time of the next observation, and how the episode ends there.
BY_HAND = {
    0: [(0, 0, 1, ""), (1, 2 + 4, 4, ""), (4, 32 - 64, 6, "terminated")],
    1: [(2, 8, 5, ""), (5, 64, 6, "truncated")],
    2: [(3, -16, 5, "terminated")],
}
RETURNS = {"return/twice": -26, "return/late": 73, "return/out": -16, "return/idle": 1100}
pytestmark = pytest.mark.no_export


def streams(batches):
    """The steps that were trained on, by seat and slot: (game, time, reward, next time, terminated)."""
    found = collections.defaultdict(list)
    for batch, real in batches:
        for column, t in np.argwhere(real.T):
            (seat, time, game), later = batch.observation[0][t, column, :3], batch.observation[0][t + 1, column]
            assert (later[0], later[2], batch.action[t, column, 0]) == (seat, game, seat)
            step = game, time, batch.reward[t + 1, column], later[1], batch.terminated[t + 1, column]
            found[seat, batch.env[0, column]].append(step)
    return found


def by_hand(seat):
    for game in itertools.count(1):
        yield from ((game, *step, end == "terminated") for *step, end in BY_HAND[seat])


@pytest.mark.parametrize(
    ("agent", "settings"),
    [("ppo", {"unroll_length": 5}), ("dqn", {"env_kwargs": {"uneven": True}}), ("vtrace", {"env_batch_size": 4})],
)
def test_each_players_stream_is_the_one_worked_out_by_hand(tmp_path, batches, agent, settings):
    """The first agent's unrolls end early, and the others wait for full ones."""
    train(tmp_path, COUNCIL, agent, num_envs=8, batch_size=8, total_environment_frames=400, **settings)
    found = streams(batches)
    assert sorted(seat for seat, _ in found) == [0, 0, 1, 1, 2, 2]
    for (seat, _), steps in found.items():
        assert steps == list(itertools.islice(by_hand(seat), len(steps))) and len(steps) >= 16
    row = metrics(tmp_path)[-1]
    assert row["steps"] == sum(map(len, found.values())) and row["stale_steps"] == 0
    assert {name: row[name] for name in RETURNS} == RETURNS and row["episode_return"] == sum(RETURNS.values()) / 4
    for batch, _ in batches if agent != "ppo" else ():
        seat, time = np.moveaxis(batch.observation[0][..., :2], -1, 0)
        assert (batch.done == ((time == 6) | ((seat == 2) & (time == 5)))).all()


def test_the_streams_are_the_same_after_a_kill_a_resume_and_a_lost_actor(tmp_path, batches, caplog):
    run, crash = tmp_path / "run", tmp_path / "crashed"
    crash.touch()
    settings = {"env_name": COUNCIL, "env_kwargs": {"crash": str(crash)}, "num_envs": 8, "batch_size": 8}
    with running(run, agent="a2c", past_opponents=0.5, save_checkpoint_secs=0, **settings) as (learner, _):
        wait_for(lambda: any(row["updates"] > 8 for row in metrics(run)))
        learner.kill()
    before = checkpoint(run)
    crash.unlink()
    train(
        run,
        settings.pop("env_name"),
        "a2c",
        num_actors=2,
        total_environment_frames=before.record["steps"] + 600,
        **settings,
    )
    assert "exited with status 7" in caplog.text
    for (seat, _), steps in streams(batches).items():
        expected = [step[1:] for step in itertools.islice(by_hand(seat), len(BY_HAND[seat]))]
        starts = [index for index, step in enumerate(steps) if step[1] == expected[0][0]]
        games = [[step[1:] for step in steps[a:b]] for a, b in itertools.pairwise([0, *starts[1:], None])]
        assert sum(game != expected for game in games[:-1]) <= 1 and len(games) > 10  # The crash cuts one short.
        assert all(game == expected[: len(game)] for game in games)
    kept = before.opponents.keys() & checkpoint(run).opponents.keys()
    assert len(kept) > 1 and all(
        (
            flat(dict(sorted(before.opponents[x].items()))) == flat(dict(sorted(checkpoint(run).opponents[x].items())))
        ).all()
        for x in kept
    )


def test_inference_runs_only_for_the_players_who_are_to_move(tmp_path, monkeypatch):
    widths, outputs = set(), Inference._outputs
    monkeypatch.setattr(
        Inference, "_outputs", lambda self, x: widths.add(sum(len(y[0]) for y in x)) or outputs(self, x)
    )
    train(tmp_path, COUNCIL, "a2c", num_envs=8, batch_size=8, total_environment_frames=30)
    assert widths == {2}


def test_a_recurrent_learner_sees_the_states_that_acted_across_unrolls_that_end_early(tmp_path, batches):
    settings = {"core": "gru", "use_last_action": True, "normalize_observations": False}
    train(tmp_path, DUEL, "a2c", learning_rate=0, past_opponents=0.5, unroll_length=5, eval_episodes=2, **settings)
    assert any(batch.state.any() and real[0].any() and batch.done[-2:].all(0).any() for batch, real in batches)
    assert max(abs(row.get("policy/kl(old|new)", 0)) for row in metrics(tmp_path)) < 1e-6


@pytest.mark.parametrize(("share", "least", "most"), [(0, 0, 0), (0.5, 0.35, 0.65), (1, 0.97, 1)])
def test_only_the_current_policys_side_of_a_game_against_an_earlier_one_is_trained_on(
    tmp_path, batches, share, least, most
):
    train(tmp_path, DUEL, "a2c", past_opponents=share, total_environment_frames=600, eval_every_frames=600)
    seats = collections.defaultdict(set)
    for batch, real in batches:
        for seat, tag in batch.observation[0][:-1][real]:
            seats[tag].add(seat)
    alone = [min(own) for own in seats.values() if len(own) == 1]
    assert least <= len(alone) / len(seats) <= most and (not share or 0.3 < np.mean(alone) < 0.7)
    assert bool(checkpoint(tmp_path).opponents) == bool(share)


def test_the_pool_is_bounded_and_spread_over_the_whole_run():
    pool = OpponentPool()
    for steps in range(0, 10**6, 1000):
        pool.offer([steps], steps)
        assert len(pool.policies) <= POOL_SIZE
    assert min(pool.policies) == 0 and np.diff([*pool.policies, 10**6]).max() < 2.5 * 10**6 / POOL_SIZE


def test_each_team_has_its_own_weights_optimizer_and_buffer_and_resumes_with_them(tmp_path, caplog, batches):
    settings = {"teams": {"a": "red", "b": ["bl*"]}, "competitive": False}
    train(tmp_path, DUEL, "dqn", **settings)
    first = {team: saved(tmp_path, f"teams/{team}/") for team in "ab"}
    assert all(any("descent/momentum" in name for name in own) for own in first.values())
    moments = [{x.rpartition("/")[2]: y for x, y in first[team].items() if "/moments/" in x} for team in "ab"]
    assert [own["origin"][0] + own["mean"][0] / own["gain"][0] for own in moments] == pytest.approx([0, 1])  # The seat.
    assert {"losses/Q/a", "losses/Q/b"} <= metrics(tmp_path)[-1].keys()
    train(tmp_path, DUEL, "dqn", total_environment_frames=260, replay_buffer_min_size=90, **settings)
    for team in "ab":  # Only the saved buffer has enough steps to go on learning at once.
        steps = f"teams/{team}/descent/steps"
        assert saved(tmp_path)[steps] > first[team][steps] > 0
    assert "fresh" not in caplog.text
