"""Run by test_ray.py, inside a network namespace."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import psutil
import pytest

from benchmarks.cluster import local_cluster
from seed_rl_lite.actors.ray_pool import RayPool, connected
from seed_rl_lite.agents import VTraceConfig, train
from seed_rl_lite.envs.source import make_source
from seed_rl_lite.errors import BadData
from seed_rl_lite.storage.folder import RunFolder

COMMAND = [
    str(Path(sys.executable).with_name("seed-rl-lite")),
    "train",
    "--xla=off",
    "--num_envs=8",
    "--batch_size=4",
]


def wait_for(what, condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.2)


def stepping_on(node):
    """Whether an actor of this node is following the learner's orders. Ray shows that in the process's title."""
    raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
    titles = [" ".join(child.as_dict(["cmdline"], [])["cmdline"]) for child in raylet.children()]
    return any("EnvActor.run" in title for title in titles)


def steer_and_play(logdir, address):
    """A level reaches the successor of a killed actor. Then a game of several players trains."""
    killed = []

    def steer(run):
        row = run.metrics
        if row["info/level"] == 0:
            run.call_envs("set_level", 3)
        elif row["info/level"] == 3 and not killed:
            killed.append(round(row["info/pid"]))
            os.kill(killed[0], signal.SIGKILL)
        elif killed and row["info/pid"] != killed[0]:
            assert row["info/level"] == 3, row
            run.stop()

    tiny = {"ray_address": address, "num_actors": 1, "num_envs": 6, "unroll_length": 8, "xla": "off", "mlp_sizes": [8]}
    config = VTraceConfig(logdir=logdir, info_keys="level,pid", total_environment_frames=10**6, **tiny)
    assert train(config, "tests.toy_envs:Levelled-v0", callbacks=[steer]).steps < 10**6
    game = train(VTraceConfig(logdir=f"{logdir}-game", total_environment_frames=100, **tiny), "tests.toy_games:Relay")
    assert abs(game.episode_return - 152 / 3) < 1e-6


def losing_and_steering(scratch):
    folder = RunFolder(scratch / "run")

    def steps():
        return max((row["steps"] for row in folder.read_metrics()), default=0)

    def trains_on():
        start = steps()
        wait_for("more steps", lambda: steps() > start + 500)

    refused = subprocess.run(
        [*COMMAND, "--env_name=CartPole-v1", f"--logdir={scratch}", "--ray_address=127.0.0.1:1"],
        capture_output=True,
        text=True,
    )
    assert refused.returncode == 2 and "no Ray cluster answers" in refused.stderr, refused.stderr

    with local_cluster() as cluster, (scratch / "log").open("w") as log:
        kept = cluster.add_node(num_cpus=1)
        on_ray = [*COMMAND, f"--ray_address={cluster.address}"]
        run = subprocess.Popen(
            [*on_ray, "--env_name=benchmarks.tasks:SlowCartPole-v0", "--num_actors=2", f"--logdir={folder.path}"],
            stderr=log,
        )
        try:
            wait_for("the first node", lambda: stepping_on(kept))
            lost = cluster.add_node(num_cpus=1)  # Only now, or an older Ray might attach the learner to it.
            wait_for("the second node", lambda: stepping_on(lost))
            trains_on()
            cluster.remove_node(lost, allow_graceful=False)
            trains_on()
            wait_for("the loss to be named", lambda: "replacing it" in (scratch / "log").read_text())
            returned = cluster.add_node(num_cpus=1)
            wait_for("the new node to be used", lambda: stepping_on(returned))
            trains_on()
            run.send_signal(signal.SIGTERM)
            assert run.wait(60) == 0
        finally:
            run.kill()
            print((scratch / "log").read_text())
        assert (folder.model() / "saved_model.pb").exists()
        subprocess.run(
            [sys.executable, "-m", __spec__.name, "steer_and_play", scratch / "steered", cluster.address], check=True
        )


def hanging_and_bad_data_over_tls(scratch, address):
    """The learner has an address that is not loopback. An actor that hangs is replaced, and NaN ends the run."""
    subprocess.run(["ip", "address", "add", "192.0.2.1/32", "dev", "lo"], check=True)
    kwargs = {"fault": "hang", "after": 3, "once": str(scratch / "hung")}
    sizes = {"num_envs": 2, "env_batch_size": 1, "num_actors": 1, "actor_timeout_secs": 1}

    def lost_groups(kwargs):
        config = VTraceConfig(env_name="tests.toy_envs:Faulty-v0", env_kwargs=kwargs, **sizes)
        with contextlib.closing(RayPool(make_source(config), config, 0)) as pool:
            pool.start(0)
            assert pool._secret.private_key
            losses, steps = [], 0
            while steps < 40:
                ready, lost = pool.receive(0.1)
                losses, steps = losses + lost, steps + len(ready)
                for group in ready:
                    pool.send(group)
        return losses

    with connected(address), mock.patch("ray.util.get_node_ip_address", lambda: "192.0.2.1"):
        assert lost_groups(kwargs) == [0, 1]
        with pytest.raises(BadData, match="NaN or infinite reward"):
            lost_groups({"fault": "nan_reward"})


def faults_info_and_agents(scratch):
    with local_cluster() as cluster:
        cluster.add_node(num_cpus=2)
        on_ray = [*COMMAND, f"--ray_address={cluster.address}"]
        faulty = [
            "--env_name=tests.toy_envs:Faulty-v0",
            '--env_kwargs={"fault": "raise"}',
            "--max_actor_restarts=0",
        ]
        failed = subprocess.run(
            [*on_ray, *faulty, "--xla=off", f"--logdir={scratch / 'faulty'}"], capture_output=True, text=True
        )
        assert failed.returncode == 1 and "the simulator gave up" in failed.stderr, failed.stderr

        reporting = ["--env_name=tests.toy_envs:Reporting-v0", "--info_keys=level", "--total_environment_frames=2000"]
        subprocess.run([*on_ray, *reporting, "--xla=off", f"--logdir={scratch / 'info'}"], check=True)
        last = RunFolder(scratch / "info").read_metrics()[-1]
        assert last["info/level"] == last["episode_length"] > 2 and 0 < last["success_rate"] < 1, last

        for agent in ("--agent=tdm --curiosity=rnd", "--agent=naf --hindsight_ratio=0.8", "--agent=feudal"):
            goals = [*agent.split(), "--env_name=tests.toy_envs:Reach-v0", "--total_environment_frames=1200"]
            goals += ["--xla=off", *["--updates_per_step=0.1"] * ("feudal" not in agent)]
            subprocess.run([*on_ray, *goals, "--mlp_sizes=8", f"--logdir={scratch / agent}"], check=True)
            assert RunFolder(scratch / agent).read_metrics()[-1]["gradient_norm"] > 0

        leased = ["--env_name=tests.toy_envs:Leased-v0", f'--env_kwargs={{"folder": "{scratch}", "seconds": 0.2}}']
        subprocess.run(
            [*on_ray, *leased, "--xla=off", "--total_environment_frames=1", f"--logdir={scratch / 'leased'}"],
            check=True,
        )
        assert not list(scratch.glob("lease-*"))
        hanging_and_bad_data_over_tls(scratch, cluster.address)


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
