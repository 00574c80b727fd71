"""The interface through which a callback observes and controls a run."""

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
    """A run in progress, which is passed to each callback for every row of the metrics that has new steps.

    Acting pauses while a callback runs.

    Attributes:
        metrics: The newest row of metrics.jsonl, as a dict.
        policy: A snapshot of the current policy, with `act`, `reset` and `inspect`.
        policies: In a game, such a snapshot for each team, by the team's name.
    """

    def __init__(
        self,
        row: Mapping[str, Any],
        logged: dict[str, float | None],
        policies: Callable[[], dict[str, LoadedPolicy]],
        pool: Pool,
        stop: Callable[[], None],
    ) -> None:
        self._row, self._logged, self._policies, self._pool, self._stop = row, logged, policies, pool, stop

    @property
    def metrics(self) -> dict[str, Any]:
        """The newest row of metrics.jsonl, including the values that callbacks have logged."""
        return {**self._row, **self._logged}

    @functools.cached_property
    def policies(self) -> dict[str, LoadedPolicy]:
        """The current policy of each team of a game, by the team's name."""
        return self._policies()

    @property
    def policy(self) -> LoadedPolicy:
        """The current policy, as `load_policy` would return it. Later training does not change it."""
        (name, policy), *others = self.policies.items()
        require(not others, f"each team of this run has its own policy: use run.policies[{name!r}] and the like")
        return policy

    def log(self, **values: float | None) -> None:
        """Adds metrics to this row, and repeats them in later rows until they are logged again.

        Args:
            **values: A scalar for each name, which must not be one of the run's own metrics. None, NaN and infinity
                are written as null.
        """
        for name, value in values.items():
            require(name not in self._row, f"run.log: {name!r} is one of the run's own metrics: use another name")
            number = value if value is None or np.ndim(value) else np.asarray(value).item()
            require(number is None or isinstance(number, numbers.Real), f"run.log takes numbers, not {name}={value!r}")
            self._logged[name] = number + 0 if number is not None and math.isfinite(number) else None

    def stop(self) -> None:
        """Ends the run, which then saves and exports as if it had finished."""
        self._stop()

    def call_envs(self, method: str, /, *args: Any, **kwargs: Any) -> None:
        """Calls a method of every training environment.

        The call is repeated on any environment that is made later, including after a resume.

        Args:
            method: The name of the method.
            *args: Its positional arguments: numbers, strings, None, NumPy arrays, and lists, tuples or dicts of them.
            **kwargs: Its keyword arguments, of the same types.
        """
        self._pool.call(EnvCall.of(method, args, kwargs))


Callback = Callable[[Run], object]
