"""How time and memory grow with the environments, the unroll, the length of a run and the replay buffer,
with the runs in one process, and what --deterministic costs.
"""

import argparse
import gc
import tempfile
import time

import numpy as np
import psutil

from benchmarks.harness import ENDLESS, TRAIN, measure, print_table, running
from seed_rl_lite.agents import DQNConfig, VTraceConfig, train
from seed_rl_lite.config.resolving import Sources, changed_fields, resolve
from seed_rl_lite.envs.source import make_source
from seed_rl_lite.feeds.replay.config import ReplaySizes
from seed_rl_lite.hardware.devices import import_tensorflow

CARTPOLE = [*TRAIN, ENDLESS, "--env_name=CartPole-v1", "--batch_size=64"]


def megabytes(process: psutil.Process) -> float:
    return process.memory_info().rss / 1e6


def sizes() -> None:
    rows = []
    for envs, unroll in ((64, 32), (640, 32), (64, 320)):
        with running([*CARTPOLE, "--vectorization=python", f"--num_envs={envs}", f"--unroll_length={unroll}"]) as run:
            begin = run.wait_for(lambda row: row["steps"] > 150_000)
            time.sleep(6)
            end, learner = run.folder.read_metrics()[-1], psutil.Process(run.process.pid)
            per_step = (end["seconds"] - begin["seconds"]) / (end["steps"] - begin["steps"])
            actor = max(map(megabytes, learner.children()))
            rows.append([envs, unroll, f"{per_step * 1e6:.1f}", f"{megabytes(learner):.0f}", f"{actor:.0f}"])
    print_table(["Environments", "Unroll", "µs per step", "Learner, MB", "Largest actor, MB"], rows)


def determinism() -> None:
    flags = [*CARTPOLE, "--vectorization=python", "--num_envs=64", "--unroll_length=32"]
    rows = [
        [flag, f"{measure([*flags, flag], seconds=4).rate:,.0f}"] for flag in ("--nodeterministic", "--deterministic")
    ]
    print_table(["vtrace-cartpole", "Steps per second"], rows)


def long_run() -> None:
    rows = []
    with running([*CARTPOLE, "--num_envs=512", "--unroll_length=32", "--save_checkpoint_secs=5"]) as run:
        for millions in (1, 5, 10, 15, 21):
            run.wait_for(lambda row, steps=millions * 1e6: row["steps"] >= steps)
            learner = psutil.Process(run.process.pid)
            rows.append([millions, f"{sum(map(megabytes, [learner, *learner.children()])):.0f}"])
    print_table(["Million steps", "Learner and actors, MB"], rows)


def replay() -> None:
    import_tensorflow()
    from seed_rl_lite.feeds.replay.buffer import Buffer
    from seed_rl_lite.learner.run_spec import RunSpec
    from seed_rl_lite.storage.agent_state import AgentState

    rows, rng = [], np.random.default_rng(0)
    for size in (100_000, 1_000_000):
        config = DQNConfig(
            env_name="CartPole-v1", replay_buffer_size=size, batch_size=256, priority_exponent=0.6, unroll_length=125
        )
        source = make_source(config)
        config = resolve(Sources(DQNConfig, changed_fields(config)), source.spaces)
        batch = AgentState(RunSpec(config, source)).agent.layout.empty(125, config.num_envs)
        batch.env[0] = np.arange(config.num_envs)
        buffer = Buffer(ReplaySizes(config, has_memory=False), batch, rng)
        while buffer.steps_added < size:
            buffer.add(batch)
        sampling, updating = [], []
        for _ in range(2000):
            errors, began = rng.random((1, 256)), time.perf_counter()
            items, _ = buffer.sample(1)
            sampled = time.perf_counter()
            buffer.reprioritize(items, errors)
            sampling.append(sampled - began)
            updating.append(time.perf_counter() - sampled)
        rows.append([f"{size:,}", f"{np.median(sampling) * 1e6:.0f}", f"{np.median(updating) * 1e6:.0f}"])
    print_table(["Items", "µs to sample 256", "µs to update their priorities"], rows)


def repeated_training() -> None:
    rows = []
    for xla in ("auto", "off"):
        sizes = []
        for _ in range(6):
            with tempfile.TemporaryDirectory() as logdir:
                train(VTraceConfig(logdir=logdir, total_environment_frames=10_000, xla=xla), "CartPole-v1")
            gc.collect()
            sizes.append(megabytes(psutil.Process()))
        rows.append([xla, f"{(sizes[-1] - sizes[1]) / 4:.0f}"])
    print_table(["--xla", "MB that each call of `train` keeps"], rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (sizes, long_run, determinism, replay, repeated_training)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=list(parts), choices=list(parts))
    for name in parser.parse_args().parts:
        parts[name]()
