"""Converts spaces to plain JSON and back, so that a checkpoint or an export opens without its environment."""

from typing import Any

import gymnasium as gym
import numpy as np

from seed_rl_lite.envs.sets import SetOptions
from seed_rl_lite.envs.spaces import MaskEntries, MaskInput, Spaces


def to_json(spaces: Spaces) -> dict[str, Any]:
    """Returns a description of the spaces. The bounds of a Box are shortened to what broadcasts to them."""
    described: dict[str, Any] = {"observation": encoded(spaces.unpadded), "action": encoded(spaces.action)}
    if spaces.set_options:
        described["sets"] = spaces.set_options._asdict()
    if isinstance(spaces.mask, MaskEntries):
        described["mask_entries"] = [[list(path), entries.tolist()] for path, entries in spaces.mask.parts]
    return described | ({"mask_input": list(spaces.mask_input)} if spaces.mask_input else {})


def from_json(stored: dict[str, Any]) -> Spaces:
    """Returns the spaces that `to_json` described."""
    parts = [(tuple(path), np.array(entries)) for path, entries in stored.get("mask_entries", ())]
    mask = MaskInput(*stored["mask_input"]) if "mask_input" in stored else MaskEntries(parts) if parts else None
    sets = SetOptions(**stored["sets"]) if "sets" in stored else None
    return Spaces(decoded(stored["observation"]), decoded(stored["action"]), mask, sets)


def encoded(space: Any) -> dict[str, Any]:
    """Returns the description of one space."""
    if isinstance(space, gym.spaces.Dict):
        return {"type": "Dict", "spaces": [[key, encoded(child)] for key, child in space.spaces.items()]}
    if isinstance(space, gym.spaces.Tuple):
        return {"type": "Tuple", "spaces": [encoded(child) for child in space.spaces]}
    if isinstance(space, gym.spaces.Sequence):
        return {"type": "Sequence", "item": encoded(space.feature_space), "stack": space.stack}
    if isinstance(space, gym.spaces.Graph):
        edge = None if space.edge_space is None else encoded(space.edge_space)
        return {"type": "Graph", "node": encoded(space.node_space), "edge": edge}
    array = {"shape": list(map(int, space.shape)), "dtype": space.dtype.name}
    if isinstance(space, gym.spaces.Box):
        return {"type": "Box", **array, "low": _bound(space.low), "high": _bound(space.high)}
    if isinstance(space, gym.spaces.MultiBinary):
        return {"type": "MultiBinary", **array, "n": np.asarray(space.n).tolist()}
    kind, sizes = ("Discrete", space.n) if isinstance(space, gym.spaces.Discrete) else ("MultiDiscrete", space.nvec)
    return {"type": kind, **array, "n": np.asarray(sizes).tolist(), "start": np.asarray(space.start).tolist()}


def decoded(stored: dict[str, Any]) -> gym.Space:
    """Returns the space that `encoded` described. A discrete space may leave out its `start` and its `dtype`."""
    match stored["type"]:
        case "Dict":
            return gym.spaces.Dict([(key, decoded(child)) for key, child in stored["spaces"]])
        case "Tuple":
            return gym.spaces.Tuple(map(decoded, stored["spaces"]))
        case "Sequence":
            return gym.spaces.Sequence(decoded(stored["item"]), stack=stored["stack"])
        case "Graph":
            parts: list[Any] = [stored[key] and decoded(stored[key]) for key in ("node", "edge")]
            return gym.spaces.Graph(*parts)
        case "Box":
            low, high = (
                np.broadcast_to(np.array(stored[x], stored["dtype"]), stored["shape"]) for x in ("low", "high")
            )
            return gym.spaces.Box(low.copy(), high.copy(), dtype=stored["dtype"])
        case "MultiBinary":
            return gym.spaces.MultiBinary(stored["n"] if "n" in stored else stored["shape"])
        case "Discrete":
            return gym.spaces.Discrete(stored["n"], start=stored.get("start", 0), dtype=stored.get("dtype", "int64"))
        case "MultiDiscrete":
            return gym.spaces.MultiDiscrete(stored["n"], stored.get("dtype", "int64"), start=stored.get("start"))
    raise ValueError(f"no space has the type {stored['type']!r}")


def _bound(values: np.ndarray) -> Any:
    for axis in range(values.ndim):
        values = first if ((first := values.take([0], axis)) == values).all() else values
    values = values.reshape(()) if values.size == 1 else values
    return np.where(
        np.isinf(values), values.astype(str).astype(object), values.astype(object)
    ).tolist()  # JSON has no inf.
