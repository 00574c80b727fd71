"""Chooses the kind of group that steps a source's environments."""

from collections.abc import MutableSequence, Sequence

from seed_rl_lite.envs.groups.group import EnvGroup, PythonGroup
from seed_rl_lite.envs.groups.players import PlayersGroup
from seed_rl_lite.envs.groups.vector import SameStepGroup, VectorGroup
from seed_rl_lite.envs.source import EnvSource
from seed_rl_lite.envs.steps import Steps


def make_group(
    source: EnvSource,
    steps: Steps,
    first: int,
    seed: Sequence[int],
    busy_with: MutableSequence[int] | None = None,
) -> EnvGroup:
    """Returns the group that suits `source`, not yet started. `EnvGroup` describes the arguments."""
    kind: type[EnvGroup]
    if source.make_vector is None:
        kind = PlayersGroup if source.game else PythonGroup
    else:
        kind = SameStepGroup if source.same_step else VectorGroup
    return kind(source, steps, first, seed, [first] if busy_with is None else busy_with)
