"""Holds the observations that a loaded policy is given to the same contract as those of training."""

from typing import Any

import numpy as np

from seed_rl_lite.envs import space_json
from seed_rl_lite.envs.groups.checks import StepChecker
from seed_rl_lite.envs.sets import SetFault, SetTooLarge
from seed_rl_lite.envs.source import EnvSource, no_env
from seed_rl_lite.envs.steps import Steps
from seed_rl_lite.errors import UserError


class Contract(StepChecker):
    """Checks one observation at a time against the spaces that a manifest describes."""

    def __init__(self, described: dict[str, Any]) -> None:
        source = EnvSource("the caller", space_json.from_json(described), 1, no_env)
        super().__init__(source, Steps.allocate(source, 1), 0)
        self._write = self.writer()

    def checked(
        self, observation: Any, reward: Any, mask: dict[str, np.ndarray]
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Returns the leaves and the `mask` by name, and the reward, each [1, ...], or raises a `UserError`."""
        with np.errstate(over="ignore"):
            self._write(0, observation)
            self.put_rewards([reward])
        for entries in mask.values():
            self._steps.observation[-1][:] = entries
        self.check()
        return {leaf.name("observation"): rows for leaf, rows in self._observed} | mask, self._steps.reward

    def _bad(self, rows: int | slice, fault: str, remedy: str) -> Any:
        return UserError(f"the policy was given {fault}: pass one observation of the space that it was trained on")

    def _bad_set(self, rows: int | slice, fault: SetFault) -> Exception:
        if not isinstance(fault, SetTooLarge):
            return super()._bad_set(rows, fault)
        remedy = "export the run with that flag, or give load_policy the run folder and max_set_size"
        return UserError(f"the policy was given {fault.args[0]}: {remedy}")
