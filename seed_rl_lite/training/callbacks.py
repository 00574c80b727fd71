"""What a callback sees of a run, and can do to it."""

import functools
import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from seed_rl_lite.actors.pool import Pool
from seed_rl_lite.envs.calls import EnvCall
from seed_rl_lite.errors import require
from seed_rl_lite.export.loaded_policy import LoadedPolicy


class Run:
    """A callback's one argument. Acting waits while the callback runs."""

    def __init__(
        self,
        row: Mapping[str, Any],
        logged: dict[str, float | None],
        policy: Callable[[], LoadedPolicy],
        pool: Pool,
        stop: Callable[[], None],
    ) -> None:
        self._row, self._logged, self._policy, self._pool, self._stop = row, logged, policy, pool, stop

    @property
    def metrics(self) -> dict[str, Any]:
        """The newest row of metrics.jsonl."""
        return {**self._row, **self._logged}

    @functools.cached_property
    def policy(self) -> LoadedPolicy:
        """The current policy, as `load_policy` would return it. Later training does not change it."""
        return self._policy()

    def log(self, **figures: float | None) -> None:
        """Puts numbers in this row of the metrics, and in the later ones until they are logged again."""
        for name, figure in figures.items():
            require(name not in self._row, f"run.log: {name!r} is one of the run's own metrics: use another name")
            number = figure if figure is None or np.ndim(figure) else np.asarray(figure).item()
            require(number is None or isinstance(number, numbers.Real), f"run.log takes numbers, not {name}={figure!r}")
            self._logged[name] = number + 0 if number is not None and math.isfinite(number) else None

    def stop(self) -> None:
        """Ends the run, which then saves and exports as a finished one does."""
        self._stop()

    def call_envs(self, method: str, /, *args: Any, **kwargs: Any) -> None:
        """Calls a method of every training environment, and again of any that is made later, also after a resume."""
        self._pool.call(EnvCall.of(method, args, kwargs))


Callback = Callable[[Run], object]
