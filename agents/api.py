"""What the commands do, as functions."""

import dataclasses
import logging
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from seed_rl_lite.envs.source import EnvFactory, EnvSource
from seed_rl_lite.errors import UserError
from seed_rl_lite.learner.plan import seated
from seed_rl_lite.runs import conversion, evaluation, recording, video
from seed_rl_lite.runs.callbacks import Callback
from seed_rl_lite.runs.folder import RunFolder, replacing, tensorflow_path, user_path
from seed_rl_lite.runs.launch import launch
from seed_rl_lite.runs.progress import say
from seed_rl_lite.runs.recipe import Recipe
from seed_rl_lite.runs.served import PORTABLE, SEEDED, read_manifest
from seed_rl_lite.settings import given, require, with_choices

from . import catalog, earlier_defaults, presets, trained
from .parts.config import RunConfig

if TYPE_CHECKING:
    from seed_rl_lite.learner.add_ons import AddOn
    from seed_rl_lite.networks.encoders import CustomEncoder

_log = logging.getLogger("seed_rl_lite")
PathLike = str | os.PathLike[str]
_EXPORT_ENTRIES = {"assets", "assets.extra", "fingerprint.pb", "saved_model.pb", "variables"}


@dataclasses.dataclass(frozen=True)
class Result:
    """`episode_return` is the mean of the last 100 episodes of training, or None if none has ended."""

    steps: int
    episode_return: float | None
    saved_model: Path


def train(
    config: RunConfig,
    env: str | EnvFactory | None = None,
    *,
    encoder: "CustomEncoder | None" = None,
    add_ons: "Sequence[AddOn]" = (),
    callbacks: Sequence[Callback] = (),
) -> Result:
    """Trains, or resumes the run in `config.logdir`, and exports the policy.

    Args:
        config: an agent's settings.
        env: a Gymnasium id, or a function that makes one environment. By default, `config.env_name`.
        encoder: a Keras layer to take the place of the CNN and the MLP, or a function that makes one.
            It always runs in inference mode.
        add_ons: objects that add a loss, a reward, state and logs to the agent's own.
        callbacks: functions that get a `Run` with each row of the metrics.
    """
    require(
        isinstance(config, RunConfig),
        f"config must be an agent's config, such as PPOConfig(), not {config!r}",
    )
    require(
        isinstance(callbacks, Sequence) and all(map(callable, callbacks)),
        f"callbacks must be a list of functions, not {callbacks!r}",
    )
    config = with_choices(config, **earlier_defaults.kept(type(config), config.values(), given(config)))
    if env is not None:
        require(config.env_name in ("", env), "give the environment once: as env, or as config.env_name")
    if isinstance(env, str):
        config, env = with_choices(config, env_name=env), None
    folder = RunFolder(config.logdir)
    source = config.source(env, folder.is_of_first_release)
    if not folder.is_of_first_release:  # Which implied no defaults.
        config = dataclasses.replace(config, **presets.implied(config, source.spaces))
    eval_source = _eval_source(config, source, env, folder)
    config = _seated(_counting_frames(config, source, folder), source)
    able = [name for name, other in catalog.AGENTS.items() if other.handles(source.spaces)]
    require(
        config.handles(source.spaces),
        f"{config.agent} cannot act in {' '.join(str(source.spaces.action).split())}: use --agent={', '.join(able)}",
    )
    config.check_environment(source.spaces, source.make)
    recipe = Recipe(config, source, encoder, _all_add_ons(config, add_ons), eval_source, callbacks)
    row = launch(recipe, earlier_defaults.of_today(type(config)))
    return Result(row["steps"], row["episode_return"], folder.model())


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
    how, folder = trained.Evaluation(**options), RunFolder(logdir)
    source = trained.environment(folder, env, how, how.info_keys, how.dataset)
    if video_path is not None:
        video.check_video(user_path(video_path))
    with trained.current_export(folder, best, source, needs=[SEEDED] * how.sample) as (_, policy):
        trained.brief(policy, folder, how.dataset, varied=env is not None or bool(how.env_name or how.env_kwargs))
        if video_path is None:
            return evaluation.play(policy, source, how).scores(how.per_episode)
        return video.record(policy, source, how, user_path(video_path)).scores(how.per_episode)


def record(logdir: PathLike, dataset: str, *, best: bool = False, **options: Any) -> dict[str, Any]:
    """Plays a run's policy into a new Minari dataset, and returns its scores there."""
    how, folder = trained.Playing(**options), RunFolder(logdir)
    recording.new_dataset_path(dataset)
    source = trained.environment(folder, None, how)
    with trained.current_export(folder, best, source, needs=[SEEDED] * how.sample) as (_, policy):
        trained.brief(policy, folder, "", varied=bool(how.env_name or how.env_kwargs))
        return recording.record(policy, source, how, dataset).scores()


def export(logdir: PathLike, export_dir: PathLike, *, best: bool = False, format: str = "saved_model") -> Path:
    """Writes the run's newest policy in that format. Only an earlier export is ever overwritten."""
    require(bool(os.fspath(export_dir)), "no destination was given: pass --export_dir")
    folder, target = RunFolder(logdir), tensorflow_path(export_dir).resolve()
    flags = trained.flags_of(folder)
    if format != "saved_model":
        file = conversion.check_target(format, target)
        in_float32 = flags.get("mixed_precision") == "true"  # The runtimes of devices have no bfloat16.
        with trained.current_export(folder, best, needs=[PORTABLE], in_float32=in_float32) as (directory, _):
            conversion.convert(directory, format, file)
        return file
    entries = {entry.name for entry in target.iterdir()} if target.is_dir() else set()
    require(
        not target.is_file() and (not entries or (read_manifest(target) is not None and entries <= _EXPORT_ENTRIES)),
        f"--export_dir {target} holds other files, which exporting would replace: choose a new or empty folder",
    )
    with trained.current_export(folder, best, needs=["inspect"]) as (directory, _):
        target.parent.mkdir(parents=True, exist_ok=True)
        with replacing(target) as draft:
            shutil.copytree(directory, draft)
    return target


def _all_add_ons(config: RunConfig, own: "Sequence[AddOn]") -> "list[AddOn]":
    require(isinstance(own, Sequence), f"add_ons must be a list, not {own!r}")
    add_ons = [*catalog.add_ons(config), *own]
    for add_on in add_ons:
        from seed_rl_lite.learner.add_ons import AddOn

        require(
            isinstance(add_on, AddOn), f"an add-on must be an instance of a class derived from AddOn, not {add_on!r}"
        )
    return add_ons


def _eval_source(config: RunConfig, source: EnvSource, env: EnvFactory | None, folder: RunFolder) -> EnvSource | None:
    if not source.has_env:
        require(not config.eval_every_frames, "--eval_every_frames needs an environment: pass --env_name")
        return None
    if not config.eval_env_kwargs:
        return source
    variant = dataclasses.replace(config, env_kwargs={**config.env_kwargs, **config.eval_env_kwargs})
    try:
        other = variant.source(env, folder.is_of_first_release)
    except UserError as error:
        raise UserError(f"with --eval_env_kwargs, {error}") from error
    trained.check_spaces(source.spaces.summary(), other)
    return other


def _seated(config: RunConfig, source: EnvSource) -> RunConfig:
    fitted = seated(config, source.seats) if config.needs_actors else config
    if changed := [f"--{name}={x}" for name, x in fitted.values().items() if x != config.values()[name]]:
        say(f"Using {' '.join(changed)}, since each environment of {source.name} takes up {source.seats} rows.")
    return fitted


def _counting_frames(config: RunConfig, source: EnvSource, folder: RunFolder) -> RunConfig:
    """Where the emulator skips frames itself, that is the number of repeats."""
    frames = source.repeats * source.own_repeats
    if frames != config.num_action_repeats and folder.is_of_first_release:
        _log.warning(
            "a step takes %d frames, but this run began by counting %d, and goes on so",
            frames,
            config.num_action_repeats,
        )
        return config
    return dataclasses.replace(config, num_action_repeats=frames)
