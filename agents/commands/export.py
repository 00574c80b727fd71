"""The `export` command."""

import os
from pathlib import Path

from seed_rl_lite.errors import require
from seed_rl_lite.export import conversion
from seed_rl_lite.export.loaded_policy import PORTABLE
from seed_rl_lite.export.manifest import read_manifest
from seed_rl_lite.storage.files import PathLike, scratch, tensorflow_path

from .playing_env import show_task
from .saved_run import SavedRun

_EXPORT_ENTRIES = {"assets", "assets.extra", "fingerprint.pb", "saved_model.pb", "variables"}


def export(
    logdir: PathLike,
    export_dir: PathLike,
    *,
    best: bool = False,
    last: bool = False,
    format: str = "saved_model",
    team: str = "",
    dataset: str = "",
    share_env_kwargs: bool = False,
    max_set_size: int | None = None,
) -> Path:
    """Exports a run's policy. It never overwrites anything but an earlier export.

    Args:
        logdir: The run folder.
        export_dir: The folder to write to. For a SavedModel it must be new, empty or an earlier export.
        best: Whether to export the run's best policy. By default it is used only if the last is clearly worse.
        last: Whether to export the last policy in any case.
        format: `saved_model`, `litert` or `onnx`.
        team: The team whose policy to export. A game with several teams needs it.
        dataset: For a few-shot policy as LiteRT or ONNX, the demonstrations of the task that the file will perform.
        share_env_kwargs: Whether the manifest has the values of all the environment's and wrappers' arguments.
        max_set_size: The most items in a set, if the export is to take more than the run did.

    Returns:
        The folder of the SavedModel, or the LiteRT or ONNX file.
    """
    require(bool(os.fspath(export_dir)), "no destination was given: pass --export_dir")
    run, target = SavedRun(logdir).of_team(team), tensorflow_path(export_dir).resolve()
    if format != "saved_model":
        file = conversion.check_target(format, target)
        in_float32 = run.flags.get("mixed_precision") == "true"  # LiteRT and ONNX Runtime lack bfloat16.
        policy, write = run.policy(best, last, needs=[PORTABLE], in_float32=in_float32, max_set_size=max_set_size)
        require(policy.needs_demonstrations or not dataset, "--dataset is only for a few-shot policy: leave it out")
        show_task(policy, run.flags, dataset, varied=True)
        with scratch(file.with_name(f"{file.name}.source")) as directory:
            write(directory / "model", share_env_kwargs)
            conversion.convert(directory / "model", format, file, policy.initial_state(1))
        return file
    require(not dataset, "a SavedModel is shown its task through its signature embed: leave out --dataset")
    entries = {entry.name for entry in target.iterdir()} if target.is_dir() else set()
    require(
        not target.is_file() and (not entries or (read_manifest(target) is not None and entries <= _EXPORT_ENTRIES)),
        f"--export_dir {target} holds other files, which exporting would replace: choose a new or empty folder",
    )
    own = [run.folder.model(kind).resolve() for kind in ("best", "last", *["saved"] * (best or last))]
    own += [run.folder.model().resolve()] * bool(run.subfolder)
    require(not any(map(target.is_relative_to, own)), f"{target} is the run's own export: choose another --export_dir")
    run.policy(best, last, up_to_date=True, max_set_size=max_set_size).write(target, share_env_kwargs)
    return target
