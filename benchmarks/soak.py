"""Strikes train, tune, record and export 200 times at random, with signals and full disks. Nothing may be lost.

It works on a small file system of its own, which takes Linux and permission to make a mount namespace.
"""

import argparse
import collections
import contextlib
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.harness import TRAIN, note
from seed_rl_lite.actors.process_pool import SHARED_MEMORY
from seed_rl_lite.export.manifest import read_manifest
from seed_rl_lite.storage import sidecar_files
from seed_rl_lite.storage.folder import RunFolder

FULL = "a full disk"
SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
COMMON = ["--num_actors=2", "--save_checkpoint_secs=0.3", "--xla=off"]
_MOUNTED = 'mount -t tmpfs -o size=300m none "$0" && exec "$@" --disk="$0"'


class Task(NamedTuple):
    flags: str
    frames: float
    solved: float


TASKS = {
    "on-policy": Task("--agent=ppo --env_name=CartPole-v1", 2e5, 475),
    "recurrent": Task("--agent=vtrace --core=lstm --env_name=benchmarks.tasks:Recall-v0", 4e5, 0.95),
    "replay": Task("--agent=c51 --env_name=CartPole-v1", 1.5e5, 475),
}
STRIKES = {"on-policy": 55, "recurrent": 40, "replay": 55, "tune": 16, "record": 17, "export": 17}


def require(holds: bool, failure: str) -> None:
    if not holds:
        raise SystemExit(f"FAILED: {failure}")


def is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Command:
    """One command line, which is launched again whenever a strike has ended it."""

    def __init__(self, name: str, arguments: Sequence[str], disk: Path, rng: random.Random) -> None:
        self.name, self._arguments, self._disk, self._rng = name, [TRAIN[0], *arguments], disk, rng
        self.strikes: collections.Counter[str] = collections.Counter()
        self._seen: set[psutil.Process] = set()
        self.launch()

    def launch(self) -> None:
        self._output, self._errors = tempfile.TemporaryFile("w+"), tempfile.TemporaryFile("w+")  # noqa: SIM115
        self.process = psutil.Popen(self._arguments, stdout=self._output, stderr=self._errors)

    def wait_until(self, busy: Callable[[], bool]) -> None:
        """Most strikes wait for the work to be under way. The rest fall wherever they fall, start-up included."""
        patience = time.monotonic() + (600 if self._rng.random() < 0.8 else self._rng.uniform(0, 5))
        while time.monotonic() < patience and not busy() and self.process.poll() is None:
            time.sleep(0.01)

    def strike(self, children_share: float) -> signal.Signals | str | None:
        """Signals a child or the command, or fills the disk. Returns what ended the command, if anything did."""
        children, kind = self._children(), self._rng.choice([*SIGNALS, FULL])
        if children and self._rng.random() < children_share:
            self.strikes[f"{(number := self._rng.choice(SIGNALS)).name} to a child"] += 1
            with contextlib.suppress(psutil.NoSuchProcess):
                self._rng.choice(children).send_signal(number)
            return None
        self.strikes[getattr(kind, "name", FULL)] += 1
        note(f"{self.name}: strike {self.strikes.total()} is {getattr(kind, 'name', FULL)}")
        if kind != FULL:
            with contextlib.suppress(psutil.NoSuchProcess):
                self.process.send_signal(kind)
            self.process.wait(120)
            return kind
        with self._full_disk():
            with contextlib.suppress(psutil.TimeoutExpired):
                self.process.wait(15)
            if self.process.poll() is None and self.name in TASKS:  # Old checkpoints may leave room to train on.
                self.process.terminate()
            status = self.process.wait(300)
        errors = self._read(self._errors)
        last = errors.splitlines()[-1:] or [""]
        crashed = errors.count("Traceback") > errors.count("replacing it")  # A struck actor may leave a traceback.
        said = last[0].startswith("error: ") and str(self._disk) in last[0] and not crashed
        require(status == 0 or said, f"on a full disk, {self.name} ended with status {status}:\n{errors[-2000:]}")
        return FULL

    def finish(self) -> str:
        """Lets the command run to its end, checks that it leaves nothing behind, and returns its output."""
        while self.process.poll() is None:
            self._children()
            time.sleep(0.2)
        require(self.process.returncode == 0, f"{self.name} did not go on:\n{self._read(self._errors)[-2000:]}")
        require(not any(map(is_alive, self._seen)), f"a process of {self.name} is still running")
        require(not (left := drafts(self._disk)), f"{self.name} left {left} behind")
        print(f"{self.name}: passed, after {dict(sorted(self.strikes.items()))}", flush=True)
        return self._read(self._output)

    def _children(self) -> list[psutil.Process]:
        with contextlib.suppress(psutil.NoSuchProcess):
            self._seen.update(self.process.children(recursive=True))
            return list(filter(is_alive, self.process.children()))
        return []

    @contextlib.contextmanager
    def _full_disk(self) -> Iterator[None]:
        with tempfile.TemporaryFile(dir=self._disk) as filler:
            with contextlib.suppress(OSError):
                size = shutil.disk_usage(self._disk).free - self._rng.choice([0, 0, 8192, 30_000])
                os.posix_fallocate(filler.fileno(), 0, size)
            yield

    @staticmethod
    def _read(file: "tempfile._TemporaryFileWrapper[str]") -> str:
        file.seek(0)
        return file.read()


def drafts(folder: Path) -> list[str]:
    hidden = (name for _, folders, files in os.walk(folder) for name in folders + files if name.startswith("."))
    return [name for name in hidden if name not in (".lock", ".claim", ".finished")]


def score_of(run: Path) -> float:
    return json.loads(subprocess.check_output([TRAIN[0], "evaluate", f"--logdir={run}", "--num_episodes=100"]))[
        "mean_return"
    ]


def soak_train(name: str, disk: Path, rng: random.Random) -> None:
    task, folder, saved = TASKS[name], RunFolder(disk / name), 0
    flags = [*COMMON, *task.flags.split(), f"--total_environment_frames={task.frames}", f"--logdir={folder.path}"]
    command, training, had_buffer = Command(name, ["train", *flags], disk, rng), False, False
    while command.strikes.total() < STRIKES[name]:
        command.wait_until(lambda saved=saved: folder.newest_checkpoint_steps() > saved)
        training |= folder.newest_checkpoint_steps() > saved
        time.sleep(rng.uniform(0, 0.3))
        require(command.process.poll() is None, f"the run ended by itself after {command.strikes}")
        ending = command.strike(children_share=0.65)
        if training and ending in SIGNALS[1:]:
            require(command.process.returncode == 0, f"{ending!r} ended the run with {command.process.returncode}")
            require(folder.newest_checkpoint_steps() == folder.read_metrics()[-1]["steps"], f"{ending!r} lost steps")
            had_buffer |= name == "replay"
        require(folder.newest_checkpoint_steps() >= saved, "a checkpoint was lost")
        require(bool(sidecar_files.contents_files(folder)) or not had_buffer, "the replay buffer was lost")
        saved = folder.newest_checkpoint_steps()
        if ending:
            command.launch()
            training = False
    command.finish()
    require(folder.newest_checkpoint_steps() >= task.frames, "the last launch stopped short")
    require((score := score_of(folder.path)) >= task.solved, f"the policy scores only {score}")


def soak_tune(name: str, disk: Path, rng: random.Random) -> None:
    (search := disk / "search.toml").write_text("learning_rate = { low = 3e-4, high = 3e-3, log = true }")
    flags = [*COMMON[1:], "--agent=dqn", "--env_name=CartPole-v1", "--total_environment_frames=15000", "--num_actors=0"]
    arguments = ["tune", *flags, f"--search={search}", "--num_trials=4", "--num_seeds=1", f"--logdir={disk / name}"]
    command = Command(name, arguments, disk, rng)

    def saved() -> int:
        return sum(RunFolder(path.parent).newest_checkpoint_steps() for path in (disk / name).rglob("flags.cfg"))

    while command.strikes.total() < STRIKES[name]:
        before = saved()
        command.wait_until(lambda before=before: saved() > before)
        if command.process.poll() is not None or command.strike(children_share=0.25):
            command.launch()
        require(saved() >= before, "a trial lost a checkpoint")
    if command.process.poll():  # A signal to a trial stops the search too.
        command.launch()
    trials = json.loads(command.finish())["trials"]
    require(not trials["fail"] and sum(trials.values()) == 4, f"the trials ended as {trials}")
    require(not list((disk / name).rglob("*.npz")), "a finished trial kept its replay buffer")


def soak_record(name: str, disk: Path, rng: random.Random) -> None:
    import minari

    def episodes() -> list[int]:
        return [len(episode) for episode in minari.load_dataset("soak-v0")] if (root / "soak-v0").exists() else []

    root = Path(os.environ["MINARI_DATASETS_PATH"])
    arguments = ["record", f"--logdir={trained(disk)}", "--dataset=soak-v0", "--num_episodes=40"]
    command = Command(name, arguments, disk, rng)
    while command.strikes.total() < STRIKES[name]:
        earlier = set(root.glob(".*/**/*.hdf5"))
        command.wait_until(lambda earlier=earlier: bool(set(root.glob(".*/**/*.hdf5")) - earlier))
        time.sleep(rng.uniform(0, 1))
        command.strike(children_share=0)
        require(len(episodes()) in (0, 40), "a dataset appeared before it was complete")
        shutil.rmtree(root / "soak-v0", ignore_errors=True)
        command.launch()
    command.finish()
    require(len(episodes()) == 40, "the dataset is incomplete")


def soak_export(name: str, disk: Path, rng: random.Random) -> None:
    out, run = disk / "exports", trained(disk)
    lines = [["export", f"--logdir={run}", f"--export_dir={out / x}", f"--format={x}"] for x in ("saved_model", "onnx")]
    for arguments, count in zip(lines, (STRIKES[name] - 8, 8), strict=True):
        subprocess.run([TRAIN[0], *arguments], check=True, capture_output=True)
        command = Command(name, arguments, disk, rng)
        while command.strikes.total() < count:
            earlier = set(drafts(out))
            command.wait_until(lambda earlier=earlier: set(drafts(out)) != earlier)
            command.strike(children_share=0)
            require(any(map(read_manifest, (out / "saved_model", out / ".saved_model.old"))), "an export was lost")
            require(count != 8 or (out / "onnx/policy.onnx").stat().st_size > 0, "an export was lost")
            command.launch()
        command.finish()


def trained(disk: Path) -> Path:
    if not (run := disk / "on-policy").exists():
        subprocess.run([*TRAIN, *TASKS[run.name].flags.split(), f"--logdir={run}"], check=True, capture_output=True)
    return run


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--runs", nargs="+", default=list(STRIKES), choices=list(STRIKES))
    parser.add_argument("--disk", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.disk is None:
        with tempfile.TemporaryDirectory() as scratch:
            again = [sys.executable, "-m", "benchmarks.soak", *sys.argv[1:]]
            sys.exit(subprocess.call(["unshare", "--map-root-user", "--mount", "sh", "-c", _MOUNTED, scratch, *again]))
    for number in SIGNALS[1:]:  # Under nohup or in the background, the runs would inherit that some are ignored.
        signal.signal(number, signal.default_int_handler)
    os.environ["MINARI_DATASETS_PATH"], shared_before = str(given.disk / "datasets"), set(SHARED_MEMORY.iterdir())
    soaks = dict.fromkeys(TASKS, soak_train) | {"tune": soak_tune, "record": soak_record, "export": soak_export}
    for name in given.runs:
        soaks[name](name, given.disk, random.Random(f"{name} {given.seed}"))
    require(set(SHARED_MEMORY.iterdir()) <= shared_before, "shared memory was left behind")
