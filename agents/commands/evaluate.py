"""The `evaluate` and `record` commands."""

from typing import Any

from seed_rl_lite.envs.source import EnvFactory
from seed_rl_lite.evaluation import playing, recording, video
from seed_rl_lite.export.loaded_policy import SEEDED
from seed_rl_lite.storage.files import PathLike, user_path
from seed_rl_lite.storage.folder import RunFolder

from . import saved_run


def evaluate(
    logdir: PathLike,
    env: str | EnvFactory | None = None,
    *,
    best: bool = False,
    video_path: PathLike | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Scores a run's policy: `episodes`, `mean_return`, `std_return`, `mean_length`, and figures from `info`.

    `env` is needed only for a run that was given a factory, or to score on another environment. The options are
    the command's: `num_episodes`, `seed`, `sample`, `max_episode_steps`, `info_keys`, `per_episode`, `env_name`,
    `env_kwargs` and `dataset`.
    """
    how, folder = saved_run.Evaluation(**options), RunFolder(logdir)
    source = saved_run.environment(folder, env, how, how.info_keys, how.dataset)
    if video_path is not None:
        video.check_video(user_path(video_path))
    with saved_run.current_export(folder, best, source, needs=[SEEDED] * how.sample) as (_, policy):
        saved_run.show_task(policy, folder, how.dataset, varied=env is not None or bool(how.env_name or how.env_kwargs))
        if video_path is None:
            return playing.play(policy, source, how).scores(how.per_episode)
        return video.record(policy, source, how, user_path(video_path)).scores(how.per_episode)


def record(logdir: PathLike, dataset: str, *, best: bool = False, **options: Any) -> dict[str, Any]:
    """Plays a run's policy into a new Minari dataset, and returns its scores there."""
    how, folder = saved_run.Playing(**options), RunFolder(logdir)
    recording.new_dataset_path(dataset)
    source = saved_run.environment(folder, None, how)
    with saved_run.current_export(folder, best, source, needs=[SEEDED] * how.sample) as (_, policy):
        saved_run.show_task(policy, folder, "", varied=bool(how.env_name or how.env_kwargs))
        return recording.record(policy, source, how, dataset).scores()
