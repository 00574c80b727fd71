"""Keeps XLA's machine code for the CPU between runs, in the user's cache folder.

TensorFlow has a persistent cache of its own, but it fails a call when a file is damaged or cannot be written, and it
never deletes one. So it is given a folder in memory, and this module moves checked entries between there and the disk.
TensorFlow compares an entry's whole program with the one that it needs, so an entry for another program is ignored.
"""

import contextlib
import hashlib
import logging
import os
import platform
import stat
import threading
import uuid
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import platformdirs

_log = logging.getLogger(__name__)
MAX_BYTES = 256 * 2**20
# TensorFlow numbers a program by the tensors that were made before it, so one graph may come in a few variants.
_MOST_PROGRAMS = 12
_IN_MEMORY = "ram://seed-rl-lite-xla"
_FLAGS = f"--tf_xla_persistent_cache_directory={_IN_MEMORY} --tf_xla_persistent_cache_device_types=CPU"
_one_at_a_time = threading.Lock()


def enable() -> None:
    """Turns the cache on, unless the user has set up TensorFlow's own. Call it before TensorFlow is imported."""
    flags = os.environ.get("TF_XLA_FLAGS", "")
    if "tf_xla_persistent_cache" not in flags and flags.lstrip()[:1] in ("", "-"):  # Otherwise it names a file.
        os.environ["TF_XLA_FLAGS"] = f"{flags} {_FLAGS}".strip()


@contextlib.contextmanager
def cached(graph: Any) -> Iterator[None]:
    """Wraps the first call of the `tf.Graph`: offers its stored machine code, or stores what the call compiles."""
    import tensorflow as tf

    if _FLAGS not in os.environ.get("TF_XLA_FLAGS", ""):
        yield
        return
    with _one_at_a_time:
        name, files = _entry_name(graph), tf.io.gfile
        files.makedirs(_IN_MEMORY)
        stored, earlier = _read(name), set(files.listdir(_IN_MEMORY))
        for program, code in stored.items():
            with files.GFile(f"{_IN_MEMORY}/{program}", "wb") as file:
                file.write(code)
        try:
            yield
        finally:
            programs = {}
            for program in (x for x in files.listdir(_IN_MEMORY) if x.endswith(".pb") and x not in earlier):
                with files.GFile(f"{_IN_MEMORY}/{program}", "rb") as file:
                    programs[program] = file.read()
                files.remove(f"{_IN_MEMORY}/{program}")
        if programs.keys() - stored.keys():
            _write(name, dict(list((stored | programs).items())[-_MOST_PROGRAMS:]))


def _entry_name(graph: Any) -> str:
    """Returns a file name that depends on the graph, apart from its names, and on all else that shapes its code."""
    import tensorflow as tf

    threads = tf.config.threading.get_intra_op_parallelism_threads(), os.cpu_count()
    flags = [os.environ.get(name) for name in ("XLA_FLAGS", "TF_XLA_FLAGS", "TF_ENABLE_ONEDNN_OPTS")]
    context = (tf.version.VERSION, tf.version.GIT_VERSION, platform.platform(), _processor(), threads, flags)
    whole = graph.as_graph_def()
    bodies = sorted(map(_digest, [whole.node, *(function.node_def for function in whole.library.function)]))
    return f"{hashlib.sha256(repr((context, bodies)).encode()).hexdigest()}.zip"


def _digest(nodes: Iterable[Any]) -> str:
    """Hashes the types, constants and shapes of a function's operations."""
    digest = hashlib.sha256()
    for node in nodes:
        values = (node.attr[key].SerializeToString() for key in ("value", "shape") if key in node.attr)
        digest.update(b"".join([node.op.encode(), *values]))
    return digest.hexdigest()


def _processor() -> list[str]:
    """Returns the processor's model and instruction sets. Where Linux does not list them, the host's name stands in."""
    with contextlib.suppress(OSError):
        first_core = Path("/proc/cpuinfo").read_text().partition("\n\n")[0].splitlines()
        return [x for x in first_core if x.startswith(("vendor", "cpu family", "model", "flags", "Features", "CPU "))]
    return [platform.node()]


def _folder() -> Path:
    """Returns the cache's folder, or raises `OSError` if another user could put machine code there."""
    folder = platformdirs.user_cache_path("seed-rl-lite") / "xla"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = folder.stat()
    if status.st_uid != os.getuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise PermissionError(f"other users can write to {folder}")
    return folder


def _read(name: str) -> dict[str, bytes]:
    """Returns an entry's programs by file name, or none if it is missing or fails the archive's checksums."""
    try:
        path = _folder() / name
        with zipfile.ZipFile(path) as archive:
            programs = {program: archive.read(program) for program in archive.namelist()}
    except Exception as error:  # A damaged archive raises errors of many types.
        _log.debug("the compile cache has no entry to use: %s", error)
        return {}
    with contextlib.suppress(OSError):
        os.utime(path)
    return programs


def _write(name: str, programs: dict[str, bytes]) -> None:
    """Stores an entry if it can, and deletes the least recently used files beyond `MAX_BYTES`."""
    with contextlib.suppress(OSError):
        folder = _folder()
        draft = folder / f"{uuid.uuid4().hex}.draft"
        try:
            with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
                for program, code in programs.items():
                    archive.writestr(program, code)
            draft.replace(folder / name)
        finally:
            draft.unlink(missing_ok=True)
        total = 0
        for status, path in sorted(((x.stat(), x) for x in folder.iterdir()), key=lambda x: -x[0].st_mtime_ns):
            if (total := total + status.st_size) > MAX_BYTES:
                path.unlink(missing_ok=True)
