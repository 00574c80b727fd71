import os
import subprocess
import sys
import threading
import time

import pytest

from seed_rl_lite.actors import cpu_affinity
from seed_rl_lite.actors.cores import allowed_cores
from seed_rl_lite.actors.listener import Listener

pytestmark = pytest.mark.skipif(len(allowed_cores()) < 2, reason="needs two cores")


def test_a_run_gathers_on_a_busy_machine_and_all_of_it_spreads_again(monkeypatch):
    cores, clocks, done = allowed_cores(), [0.0, 0.0, 0.0], threading.Event()
    monkeypatch.setattr(cpu_affinity, "_seconds_spent", lambda *_: tuple(clocks))
    monkeypatch.setattr(cpu_affinity, "_SURVEY_SECONDS", -float("inf"))
    together, latecomer = cpu_affinity.CpuAffinity(), threading.Thread(target=done.wait)

    def after_a_second(idle, others):
        clocks[:] = clocks[0] + 1, clocks[1] + idle, clocks[2] + others
        together.adjust([actor.pid])
        return [os.sched_getaffinity(task) for task in (0, actor.pid)]

    with subprocess.Popen([sys.executable, "-c", "import sys; sys.stdin.read()"], stdin=subprocess.PIPE) as actor:
        try:
            after_a_second(0, 0)
            assert after_a_second(idle=0, others=0.1) == [cores] * 2  # It is the run itself that fills the machine.
            assert after_a_second(idle=0, others=len(cores) - 1) == [{together.core}] * 2
            latecomer.start()
            assert after_a_second(idle=0.2, others=len(cores) - 1) == [{together.core}] * 2
            assert after_a_second(idle=1, others=0) == [cores] * 2
            assert os.sched_getaffinity(latecomer.native_id) == cores
        finally:
            done.set()
            together.spread()


def test_an_actor_spins_only_when_allowed_and_after_a_short_wait(monkeypatch):
    yields, (reading, writing) = [], os.pipe()
    monkeypatch.setattr(os, "sched_yield", lambda: yields.append(time.sleep(0.001)))
    monkeypatch.setattr("seed_rl_lite.actors.listener._SHORT_WAIT", 0.2)
    listener, spun = Listener(reading), []
    for delay, spins in ((0, True), (0.4, True), (0.4, True), (0, True), (0.1, False)):
        yields.clear()
        threading.Timer(delay, os.write, [writing, b"x"]).start()
        assert listener.read(spins) == b"x"
        spun.append(bool(yields))
    assert spun == [False, True, False, False, False]
    os.close(reading)
    os.close(writing)
