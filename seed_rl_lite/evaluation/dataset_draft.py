"""Writes a new Minari dataset in a hidden folder, so that it appears whole or not at all."""

import contextlib
import fcntl
import os
import re
import shutil
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from seed_rl_lite.errors import import_extra, require
from seed_rl_lite.evaluation.dataset_writer import DatasetWriter
from seed_rl_lite.storage.files import sync, writing

_ROOT = "MINARI_DATASETS_PATH"
_ID = r"(?:[-\w][-\w]+/|(?:[-\w]+/){2,})?[-\w]+-v\d+"
_DRAFT = ".recording-"  # Minari ignores hidden folders.


def new_dataset_path(name: str, command: str = "record") -> Path:
    """Returns the path of a new dataset, or raises a `UserError` if its id is invalid or already in use.

    It also removes the drafts that killed commands left.
    """
    minari = import_extra("minari", command, "datasets")
    require(bool(re.fullmatch(_ID, name)), f"--dataset must be an id such as cartpole/expert-v0, not {name!r}")
    require("data" not in name.split("/"), "--dataset cannot have `data` as a namespace: Minari reserves that name")
    root, path = minari.storage.get_dataset_path(), minari.storage.get_dataset_path(name)
    with _locked(root):
        for draft in root.glob(f"{_DRAFT}*"):
            with contextlib.suppress(OSError), _locked(draft, fcntl.LOCK_NB):
                shutil.rmtree(draft)
    require(not path.exists(), f"the dataset {name} exists already: choose another id, or `minari delete {name}`")
    return path


class DatasetDraft(contextlib.ExitStack):
    """A dataset that is being written. Leaving its context removes it, unless it has been published.

    Attributes:
        path: The folder that the dataset will have.
        folder: The hidden folder of the draft, which may also hold scratch files.
    """

    def __init__(self, name: str, command: str) -> None:
        super().__init__()
        self._name, self.path = name, new_dataset_path(name, command)
        import minari

        self._root = minari.storage.get_dataset_path()
        with writing(self.path), _locked(self._root):  # So that no other command finds the draft before it is locked.
            self.folder = Path(tempfile.mkdtemp(dir=self._root, prefix=_DRAFT))
            self.enter_context(_locked(self.folder))
            self.callback(shutil.rmtree, self.folder, ignore_errors=True)

    def create(self, metadata: Mapping[str, Any], **options: Any) -> None:
        """Creates the empty dataset, with further `metadata` and the `options` of `create_dataset_from_buffers`."""
        import minari

        # Minari warns about each optional field that is left out.
        with writing(self.path), _datasets_in(str(self.folder)), warnings.catch_warnings(action="ignore"):
            storage = minari.create_dataset_from_buffers(
                self._name, [], algorithm_name="seed-rl-lite", jpeg_encoding=False, **options
            ).storage
            storage.update_metadata(dict(metadata))
            self._writer = self.enter_context(contextlib.closing(DatasetWriter(storage.data_path)))

    def add(self, episode: Any) -> None:
        """Adds an `EpisodeBuffer`."""
        with writing(self.path):
            self._writer.add(episode)

    def publish(self) -> None:
        """Waits until all episodes are on disk, and then gives the dataset its id."""
        import minari.namespace

        with writing(self.path):
            self._writer.finish()
            for file in (self.folder / self._name).rglob("*"):
                sync(file)
            new_dataset_path(self._name)  # Another command may have taken the id.
            with _locked(self._root):
                namespace = self._name.rpartition("/")[0]
                if namespace and namespace not in minari.namespace.list_local_namespaces():
                    minari.namespace.create_namespace(namespace)
                (self.folder / self._name).rename(self.path)


@contextlib.contextmanager
def _datasets_in(folder: str) -> Iterator[None]:
    """Points Minari at `folder` for the duration of the block."""
    earlier, os.environ[_ROOT] = os.environ.get(_ROOT), folder
    try:
        yield
    finally:
        del os.environ[_ROOT]
        os.environ.update({} if earlier is None else {_ROOT: earlier})


@contextlib.contextmanager
def _locked(folder: Path, options: int = 0) -> Iterator[None]:
    """Holds a lock on `folder`, which ends with the process. With `LOCK_NB`, it raises `OSError` if it cannot."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with contextlib.suppress(*() if options else (OSError,)):  # Some network file systems have no locks.
            fcntl.flock(descriptor, fcntl.LOCK_EX | options)
        yield
    finally:
        os.close(descriptor)
