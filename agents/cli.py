"""The `seed-rl-lite` command. It installs its Ctrl-C handler before it imports anything slow."""

import os
import signal
import sys
from collections.abc import Sequence

_INTERRUPTED = 128 + signal.SIGINT


def main(argv: Sequence[str] | None = None) -> None:
    """Runs the command line `argv`. The exit status is 2 for a user's mistake, and 1 for a run that failed."""
    # An import that is interrupted may raise any error at all.
    earlier = signal.signal(signal.SIGINT, lambda *_: os._exit(_INTERRUPTED))
    from seed_rl_lite.hardware.devices import skip_optional_imports

    from .commands.main import run

    skip_optional_imports()
    try:
        signal.signal(signal.SIGINT, earlier)
        run(sys.argv[1:] if argv is None else argv)
    except KeyboardInterrupt:
        os._exit(_INTERRUPTED)  # An ordinary exit would wait for an update that is still running.
