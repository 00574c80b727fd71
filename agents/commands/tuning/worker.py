"""The command, for a parent program: it stops, and saves, once its standard input closes, even by a kill."""

import os
import runpy
import signal
import sys
import threading


def _stop_at_end_of(lifeline: int) -> None:
    os.read(lifeline, 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    threading.Thread(target=_stop_at_end_of, args=[sys.stdin.fileno()], daemon=True).start()
    runpy.run_module("seed_rl_lite.agents", run_name="__main__")
