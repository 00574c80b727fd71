"""Decides how another agent starts from the checkpoint of an `iql` run."""

import logging
from collections.abc import Mapping

from seed_rl_lite.config.runtime import is_same_agent
from seed_rl_lite.errors import require

from ..catalog import AGENTS
from ..config import RunConfig

_log = logging.getLogger(__name__)
_REMEDY = "use --agent=ppo or --agent=vtrace, which hold the policy still until they have learned its values"


def inherited_flags(cls: type[RunConfig], stored: Mapping[str, str]) -> dict[str, str]:
    """Returns the flags that `cls` takes over if the `stored` flags are those of an `iql` run, and otherwise none.

    With another discount an agent would have another aim, and would first move away from what `iql` has learned.

    Raises:
        UserError: It is a built-in agent that cannot use the policy.
    """
    if stored.get("agent") != "iql" or not cls.needs_actors:
        return {}
    if is_same_agent(cls, "sac"):
        _log.warning("sac starts with new critics, so the policy of iql may first get worse: %s", _REMEDY)
    elif cls in AGENTS.values():
        require(cls.agent in ("ppo", "vtrace"), f"{cls.agent} cannot start from the checkpoint of iql: {_REMEDY}")
    return {"discounting": stored["discounting"]}
