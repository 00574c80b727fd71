"""Runs a command as a child of `tune`. It saves and stops when its standard input closes, as when `tune` is killed."""

import os
import runpy
import signal
import sys
import threading


def _stop_at_end_of(descriptor: int) -> None:
    os.read(descriptor, 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    threading.Thread(target=_stop_at_end_of, args=[sys.stdin.fileno()], daemon=True).start()
    runpy.run_module("seed_rl_lite.agents", run_name="__main__")
