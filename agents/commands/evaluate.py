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
    """Plays episodes with a run's policy, and returns its scores.

    Args:
        logdir: The run folder.
        env: A Gymnasium id, or a function that makes one environment. It is needed only if the run was trained with
            such a function, or to evaluate on another environment with the same spaces.
        best: Whether to use the best policy of the run instead of the last one.
        video_path: A .mp4, .webm or .gif file in which to record the episodes.
        **options: The other flags of the `evaluate` command: `num_episodes`, `seed`, `sample`, `max_episode_steps`,
            `info_keys`, `per_episode`, `env_name`, `env_kwargs` and `dataset`.

    Returns:
        A dict with `episodes`, `mean_return`, `std_return`, `mean_length`, and the means of the metrics that come from
        each episode's final `info`. With `per_episode`, `returns` lists each episode's return.

    Raises:
        UserError: The folder holds no run, or the options or the environment do not suit its policy.
    """
    config, folder = saved_run.Evaluation(**options), RunFolder(logdir)
    source = saved_run.environment(folder, env, config, config.info_keys, config.dataset)
    if video_path is not None:
        video.check_video(user_path(video_path))
    with saved_run.current_export(folder, best, source, needs=[SEEDED] * config.sample) as (_, policy):
        varied = env is not None or bool(config.env_name or config.env_kwargs)
        saved_run.show_task(policy, folder, config.dataset, varied)
        if video_path is None:
            return playing.play(policy, source, config).scores(config.per_episode)
        return video.record(policy, source, config, user_path(video_path)).scores(config.per_episode)


def record(
    logdir: PathLike, dataset: str, *, best: bool = False, share_env_kwargs: bool = False, **options: Any
) -> dict[str, Any]:
    """Plays episodes with a run's policy, and stores them as a new Minari dataset.

    Args:
        logdir: The run folder.
        dataset: The id of the new dataset, such as `cartpole/expert-v0`.
        best: Whether to use the best policy of the run instead of the last one.
        share_env_kwargs: Whether to store the values of the environment's and its wrappers' arguments in the dataset.
        **options: The other flags of the `record` command: `num_episodes`, `seed`, `sample`, `max_episode_steps`,
            `env_name` and `env_kwargs`.

    Returns:
        The scores of the recorded episodes, in the form that `evaluate` returns.
    """
    config, folder = saved_run.Playing(**options), RunFolder(logdir)
    recording.new_dataset_path(dataset)
    source = saved_run.environment(folder, None, config)
    with saved_run.current_export(folder, best, source, needs=[SEEDED] * config.sample) as (_, policy):
        saved_run.show_task(policy, folder, "", varied=bool(config.env_name or config.env_kwargs))
        return recording.record(policy, source, config, dataset, share_env_kwargs).scores()
