import itertools
import json
import resource

import imageio_ffmpeg
import pytest

from seed_rl_lite.agents import TrainingError, UserError, evaluate, load_policy
from seed_rl_lite.agents.cli import main
from seed_rl_lite.config.runtime import RuntimeConfig
from seed_rl_lite.envs.source import make_source
from seed_rl_lite.evaluation.playing import PlayConfig, play
from tests.harness import metrics, train
from tests.toy_envs import Counter


def frames_of(video):
    reader = imageio_ffmpeg.read_frames(str(video))
    return next(reader)["size"], list(reader)


def test_short_episodes_are_not_favoured(tmp_path):
    policy, lengths = load_policy(train(tmp_path, Counter).saved_model), itertools.cycle([1, 100])
    source = make_source(RuntimeConfig(), lambda: Counter(next(lengths)))
    scores = play(policy, source, PlayConfig(num_episodes=4), num_envs=2).scores()
    assert scores == {"episodes": 4, "mean_return": 50.5, "std_return": 49.5, "mean_length": 50.5}
    with pytest.raises(UserError, match="outlasted --max_episode_steps=2"):
        evaluate(tmp_path, Counter, max_episode_steps=2)
    with pytest.raises(UserError, match="cannot be rendered"):
        evaluate(tmp_path, Counter, video_path=tmp_path / "film.mp4")


@pytest.mark.no_export
def test_evaluate_prints_one_json_object_and_films_every_step(tmp_path, capsys):
    logdir = tmp_path / "a $run; (1) 'é'"
    train(logdir)
    main(["evaluate", f"--logdir={logdir}", "--num_episodes=2", f"--video={logdir / '-my: film.mp4'}"])
    scores = json.loads(capsys.readouterr().out)
    assert list(scores) == ["episodes", "mean_return", "std_return", "mean_length"]
    size, frames = frames_of(logdir / "-my: film.mp4")
    assert (size, len(frames)) == ((600, 400), 2 * (scores["mean_length"] + 1))

    (logdir / "-my: film.mp4").rename(film := tmp_path / "film.mp4")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))  # As on a full disk.
    try:
        with pytest.raises(TrainingError, match=f"writing {film} failed"):
            evaluate(logdir, num_episodes=1, video_path=film)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert frames_of(film)[1] == frames


@pytest.mark.parametrize("env", ["InvertedPendulum-v5", "LunarLander-v3"])
@pytest.mark.no_export
def test_real_suites_train_and_evaluate(tmp_path, env):
    train(tmp_path, env, num_actors=1, total_environment_frames=1000)
    assert metrics(tmp_path)[-1]["episode_length"] > 1
    assert evaluate(tmp_path, num_episodes=1)["mean_length"] > 1


def test_the_atari_preset_trains_and_its_film_shows_the_screen(tmp_path):
    short = '--env_kwargs={"max_num_frames_per_episode": 200}'
    small = ["--num_envs=2", "--batch_size=2", "--cnn=small", "--total_environment_frames=600"]
    main(["train", "--preset=atari", "--env_name=ALE/Pong-v5", f"--logdir={tmp_path}", short, *small])
    assert metrics(tmp_path)[-1]["frames"] == 4 * metrics(tmp_path)[-1]["steps"]
    scores = evaluate(tmp_path, num_episodes=1, video_path=tmp_path / "pong.gif")
    size, frames = frames_of(tmp_path / "pong.gif")
    assert (size, len(frames)) == ((160, 210), scores["mean_length"] + 1)
    assert frames[0] != frames[-1]
