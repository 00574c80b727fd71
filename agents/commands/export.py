"""The `export` command."""

import os
import shutil
from pathlib import Path

from seed_rl_lite.errors import require
from seed_rl_lite.export import conversion
from seed_rl_lite.export.loaded_policy import PORTABLE, read_manifest
from seed_rl_lite.storage.files import PathLike, replacing, tensorflow_path
from seed_rl_lite.storage.folder import RunFolder

from . import saved_run

_EXPORT_ENTRIES = {"assets", "assets.extra", "fingerprint.pb", "saved_model.pb", "variables"}


def export(logdir: PathLike, export_dir: PathLike, *, best: bool = False, format: str = "saved_model") -> Path:
    """Exports a run's policy. It never overwrites anything but an earlier export.

    Args:
        logdir: The run folder.
        export_dir: The folder to write to. For a SavedModel it must be new, empty or an earlier export.
        best: Whether to export the best policy of the run instead of the last one.
        format: `saved_model`, `litert` or `onnx`.

    Returns:
        The folder of the SavedModel, or the LiteRT or ONNX file.
    """
    require(bool(os.fspath(export_dir)), "no destination was given: pass --export_dir")
    folder, target = RunFolder(logdir), tensorflow_path(export_dir).resolve()
    flags = saved_run.flags_of(folder)
    if format != "saved_model":
        file = conversion.check_target(format, target)
        in_float32 = flags.get("mixed_precision") == "true"  # LiteRT and ONNX Runtime lack bfloat16.
        with saved_run.current_export(folder, best, needs=[PORTABLE], in_float32=in_float32) as (directory, _):
            conversion.convert(directory, format, file)
        return file
    entries = {entry.name for entry in target.iterdir()} if target.is_dir() else set()
    require(
        not target.is_file() and (not entries or (read_manifest(target) is not None and entries <= _EXPORT_ENTRIES)),
        f"--export_dir {target} holds other files, which exporting would replace: choose a new or empty folder",
    )
    with saved_run.current_export(folder, best, needs=["inspect"]) as (directory, _):
        target.parent.mkdir(parents=True, exist_ok=True)
        with replacing(target) as draft:
            shutil.copytree(directory, draft)
    return target
