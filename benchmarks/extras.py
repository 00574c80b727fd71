"""What a larger dataset, evaluation, a saved buffer and each export format cost. Run it on an idle machine."""

import argparse
import dataclasses
import os
import statistics
import subprocess
import tempfile
import time
import timeit
import warnings
from pathlib import Path
from typing import Any
from unittest import mock

import gymnasium as gym
import numpy as np
import psutil

from benchmarks.harness import ENDLESS, TRAIN, print_table, running
from seed_rl_lite.agents import DQNConfig, SACConfig, VTraceConfig, preset, train
from seed_rl_lite.hardware.devices import import_tensorflow
from seed_rl_lite.storage.folder import RunFolder

VTRACE_CARTPOLE = {
    "env_name": "CartPole-v1",
    "vectorization": "python",
    "num_envs": 64,
    "batch_size": 64,
    "unroll_length": 32,
}


def datasets(root: Path) -> None:
    import minari
    from minari.data_collector import EpisodeBuffer

    os.environ["MINARI_DATASETS_PATH"] = str(root)
    rng, rows, length = np.random.default_rng(0), [], 1000
    spaces = {"observation_space": gym.spaces.Box(0, 1, (128,)), "action_space": gym.spaces.Discrete(4)}

    def episode() -> EpisodeBuffer:
        steps = rng.random((length + 1, 128), np.float32), rng.integers(4, size=length), np.zeros(length)
        return EpisodeBuffer(None, None, None, *steps, np.arange(length) == length - 1, np.zeros(length, bool))

    for episodes in (100, 1000):
        with warnings.catch_warnings(action="ignore"):
            minari.create_dataset_from_buffers(f"noise-v{episodes}", [episode() for _ in range(episodes)], **spaces)
        with running([*TRAIN, ENDLESS, "--agent=bc", f"--dataset=noise-v{episodes}"]) as run:
            begin = run.wait_for(lambda row: row["steps"] > 200_000)
            end = run.wait_for(lambda row, since=begin["seconds"]: row["seconds"] > since + 8)
            per_step = (end["seconds"] - begin["seconds"]) / (end["steps"] - begin["steps"])
            memory = psutil.Process(run.process.pid).memory_info().rss
        rows.append([f"{episodes * length:,}", f"{episodes * length * 512 / 1e6:.0f}", f"{memory / 1e6:,.0f}"])
        rows[-1].append(f"{per_step * 1e6:.1f}")
    print_table(["Steps in the dataset", "Its MB", "Learner, MB", "µs per step"], rows)


def watching(root: Path) -> None:
    """Two runs differ by more than this costs, so it is timed inside one, without the episodes themselves."""
    import_tensorflow()
    from seed_rl_lite.evaluation import playing
    from seed_rl_lite.training import periodic_eval, run

    spent = {"examining": 0.0, "playing": 0.0, "calling": 0.0}

    def timing(owner: Any, name: str, key: str) -> Any:
        def timed(*args: Any, _inner: Any = getattr(owner, name), **kwargs: Any) -> Any:  # noqa: B008
            began = time.perf_counter()
            result = _inner(*args, **kwargs)
            spent[key] += time.perf_counter() - began
            return result

        return mock.patch.object(owner, name, timed)

    config = VTraceConfig(
        logdir=str(root), total_environment_frames=2_000_000, eval_every_frames=100_000, **VTRACE_CARTPOLE
    )
    with timing(periodic_eval.PeriodicEval, "run_due", "examining"), timing(playing, "play", "playing"):  # noqa: SIM117
        with timing(run, "Run", "calling"):
            train(config, callbacks=[lambda _: None])
    seconds = RunFolder(root).read_metrics()[-1]["seconds"] - spent["playing"]
    rest = spent["examining"] - spent["playing"] + spent["calling"]
    row = [f"{seconds:.1f}", f"{spent['playing']:.1f}", f"{rest / seconds:.1%}"]
    print_table(
        ["vtrace-cartpole, seconds", "20 evaluations' episodes, seconds", "The rest of them, and a callback"], [row]
    )


def saved_replay(root: Path) -> None:
    import_tensorflow()
    from seed_rl_lite.training.saving import Saver

    configs = {
        "sac on HalfCheetah": SACConfig(critic="plain", env_name="HalfCheetah-v5", total_environment_frames=25_000),
        "dqn on Pong": preset("atari", DQNConfig, env_name="ALE/Pong-v5", total_environment_frames=100_000),
    }
    rows = []
    for name, config in configs.items():
        spent, save = list[float](), Saver.save_contents

        def timed(*arguments: Any, spent: list[float] = spent, save: Any = save, **options: Any) -> None:
            spent.append(timeit.timeit(lambda: save(*arguments, **options), number=1))

        with mock.patch.object(Saver, "save_contents", timed):
            began = time.monotonic()
            train(dataclasses.replace(config, logdir=str(root / name)))
            seconds = time.monotonic() - began
        size = sum(file.stat().st_size for file in (root / name).rglob("*.npz"))
        rows.append([name, f"{seconds:.0f}", f"{size / 1e6:.0f}", f"{sum(spent):.2f}", f"{sum(spent) / seconds:.1%}"])
    print_table(["Run", "Seconds", "Buffer, MB", "Seconds spent saving it", "Share"], rows)


def formats(root: Path) -> None:
    from seed_rl_lite.export.converters import CONVERTERS
    from seed_rl_lite.export.loaded_policy import load_model

    saved, rows = train(VTraceConfig(logdir=str(root), total_environment_frames=20_000), "CartPole-v1").saved_model, []
    model, _ = load_model(saved)
    calls = {"SavedModel": (saved, lambda x: model.signatures["serving_default"](**x)["action"].numpy())}
    for name, runtime in CONVERTERS.items():
        subprocess.run([TRAIN[0], "export", f"--logdir={root}", f"--export_dir={root}", f"--format={name}"], check=True)
        calls[runtime.title] = root / runtime.file, runtime.load((root / runtime.file).read_bytes())
    inputs = {"observation": np.zeros((1, 4), np.float32)}
    for title, (path, act) in calls.items():
        seconds = statistics.median(timeit.repeat(lambda act=act: act(inputs), number=1, repeat=5000))
        rows.append([title, f"{_bytes(path) / 1e3:.0f}", f"{seconds * 1e6:.0f}"])
    print_table(["Format", "kB", "µs per action"], rows)


def _bytes(path: Path) -> int:
    return sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file())


if __name__ == "__main__":
    parts = {part.__name__: part for part in (datasets, watching, saved_replay, formats)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=list(parts), choices=list(parts))
    for name in parser.parse_args().parts:
        with tempfile.TemporaryDirectory() as root:
            parts[name](Path(root))
