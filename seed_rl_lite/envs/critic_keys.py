"""Separates the keys of `--critic_keys`, which only value functions read, from the rest of an observation."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym

from seed_rl_lite.envs import space_json
from seed_rl_lite.envs.spaces import MaskEntries, Spaces
from seed_rl_lite.errors import require

# If a game's state joins an observation that is no Dict, that observation goes under this key. Exports take it bare.
WHOLE_OBSERVATION = "<observation>"


def critic_leaves(spaces: Spaces, keys: Sequence[str]) -> frozenset[int]:
    """Returns the indices of the observation leaves that lie under `keys`."""
    return frozenset(i for i, leaf in enumerate(spaces.own_leaves) if leaf.path and str(leaf.path[0]) in keys)


def acting_spaces(spaces: Spaces, keys: Sequence[str]) -> Spaces:
    """Returns the spaces without `keys`, which are those that an export takes."""
    if not critic_leaves(spaces, keys):
        return spaces
    kept = [(key, child) for key, child in spaces.unpadded.items() if str(key) not in keys]
    if [key for key, _ in kept] != [WHOLE_OBSERVATION]:
        return Spaces(gym.spaces.Dict(kept), spaces.action, spaces.mask, spaces.set_options)
    if isinstance(mask := spaces.mask, MaskEntries):
        mask = MaskEntries([(path[1:], entries) for path, entries in mask.parts])
    return Spaces(kept[0][1], spaces.action, mask, spaces.set_options)


def acting_record(record: Mapping[str, Any]) -> Mapping[str, Any]:
    """Returns a checkpoint's record with the spaces that its export takes."""
    if not (keys := record.get("settings", {}).get("critic_keys")):
        return record
    spaces = acting_spaces(space_json.from_json(record["space_json"]), keys)
    return {**record, "spaces": spaces.summary(), "space_json": space_json.to_json(spaces)}


def check_critic_keys(spaces: Spaces, keys: Sequence[str]) -> None:
    """Raises a `UserError` unless `keys` are keys of the observation, and leave the policy something to act on."""
    space = spaces.unpadded
    known = list(map(str, space.spaces)) if isinstance(space, gym.spaces.Dict) else []
    for key in keys:
        require(bool(known), f"--critic_keys needs a Dict of observations, not a {type(space).__name__}")
        require(
            key in known,
            f"--critic_keys names {key!r}, but the keys are {', '.join(known)}: name one of them, and list it in any "
            "--observation_keys too",
        )
    hidden = critic_leaves(spaces, keys)
    require(not hidden & set(spaces.mask_leaves), "the policy needs the action mask: leave it out of --critic_keys")
    require(
        not spaces.action_set or spaces.action_set.present not in hidden,
        "the policy needs the items of --action_set: leave them out of --critic_keys",
    )
    require(len(hidden) < len(spaces.own_leaves), "--critic_keys leaves the policy nothing to observe: name fewer keys")
