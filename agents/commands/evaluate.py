"""The `evaluate` and `record` commands."""

from typing import Any

from seed_rl_lite.envs.source import EnvFactory
from seed_rl_lite.errors import require
from seed_rl_lite.evaluation import matches, recording, video
from seed_rl_lite.export.loaded_policy import SEEDED
from seed_rl_lite.storage.files import PathLike, user_path

from . import playing_env
from .saved_run import SavedRun, load_policies


def evaluate(
    logdir: PathLike,
    env: str | EnvFactory | None = None,
    *,
    best: bool = False,
    last: bool = False,
    video_path: PathLike | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Plays episodes with a run's policy, and returns its scores.

    Args:
        logdir: The run folder.
        env: A Gymnasium id, or a function that makes one environment. It is needed only if the run was trained with
            such a function, or to evaluate on another environment with the same spaces.
        best: Whether to use the run's best policy. By default it is used only if the last is clearly worse.
        last: Whether to use the last policy in any case.
        video_path: A .mp4, .webm or .gif file in which to record the episodes.
        **options: The other flags of the `evaluate` command: `num_episodes`, `seed`, `sample`, `max_episode_steps`,
            `info_keys`, `per_episode`, `env_name`, `env_kwargs`, `env_wrappers`, `max_set_size`, `dataset`,
            `opponent` and `team`.

    Returns:
        A dict with `episodes`, `mean_return`, `std_return`, `mean_length`, and the means of the metrics that come from
        each episode's final `info`. With `per_episode`, `returns` lists each episode's return. A game adds
        `return/PLAYER`, and an `opponent` adds `win_rate`, `draw_rate` and `loss_rate`, each with an interval.

    Raises:
        UserError: The folder holds no run, or the options or the environment do not suit its policy.
    """
    config, run = playing_env.Evaluation(**options), SavedRun(logdir)
    source = playing_env.environment(run, env, config, config.info_keys, config.dataset)
    if video_path is not None:
        video.check_video(user_path(video_path))
    policies = run.policies(best, last, source, needs=[SEEDED] * config.sample)
    varied = env is not None or bool(config.env_name or config.env_kwargs)
    for policy in policies.values():
        playing_env.show_task(policy, run.flags, config.dataset, varied)
    play = matches.player_of(policies, source, _opponent(config.opponent), config.team)
    if video_path is None:
        return play(source, config).scores(config.per_episode)
    return video.record(play, source, config, user_path(video_path)).scores(config.per_episode)


def record(
    logdir: PathLike,
    dataset: str,
    *,
    best: bool = False,
    last: bool = False,
    share_env_kwargs: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Plays episodes with a run's policy, and stores them as a new Minari dataset.

    Args:
        logdir: The run folder.
        dataset: The id of the new dataset, such as `cartpole/expert-v0`.
        best: Whether to use the run's best policy. By default it is used only if the last is clearly worse.
        last: Whether to use the last policy in any case.
        share_env_kwargs: Whether to store the values of the environment's and its wrappers' arguments in the dataset.
        **options: The other flags of the `record` command: `num_episodes`, `seed`, `sample`, `max_episode_steps`,
            `env_name`, `env_kwargs` and `env_wrappers`.

    Returns:
        The scores of the recorded episodes, in the form that `evaluate` returns.
    """
    config, run = playing_env.Playing(**options), SavedRun(logdir)
    recording.new_dataset_path(dataset)
    source = playing_env.environment(run, None, config)
    require(not source.spaces.sets, "a Minari dataset cannot hold a Sequence or a Graph: use evaluate instead")
    require(len(source.teams) == 1, "a dataset holds the episodes of one policy, so record cannot take several teams")
    policies = run.policies(best, last, source, needs=[SEEDED] * config.sample)
    for policy in policies.values():
        playing_env.show_task(policy, run.flags, "", varied=bool(config.env_name or config.env_kwargs))
    return recording.record(matches.player_of(policies, source), source, config, dataset, share_env_kwargs).scores()


def _opponent(name: str) -> matches.Policies | None:
    if name.strip().lower() == "random":
        return matches.AT_RANDOM
    require(not name or user_path(name).is_dir(), f"--opponent must be random, a run folder or an export, not {name!r}")
    return load_policies(name) if name else None
