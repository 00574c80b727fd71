"""Finds an environment's action mask, wherever the environment keeps it, and reads it at each step.

The first of these places that has a mask counts:

1. The `action_mask` of a Dict observation.
2. `action_masks()`, on the outermost layer that has it.
3. `info["action_mask"]`.
4. The `action_mask` of the observation under a wrapper that flattens, stacks, delays or drops it.

`delivering` moves a mask of the last three kinds into `info`, where `MaskReader` finds it. It is then one more leaf
after those of the observation, unless `spaces_of` finds the same entries in a flattened or stacked observation.
"""

import contextlib
import copy
import functools
import inspect
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from seed_rl_lite.envs.layers import USE_SYNC, Result, Tap, is_stock, layers, replaced, space_of, with_info
from seed_rl_lite.envs.sets import SetOptions
from seed_rl_lite.envs.spaces import MASK_KEY, MaskEntries, MaskInput, Spaces, leaves, mask_sizes, selected
from seed_rl_lite.envs.suites import envpool, pettingzoo
from seed_rl_lite.envs.vector_info import entry_of, member_info
from seed_rl_lite.errors import BadData, require

METHOD = "action_masks"
_IN_INFO = f'info["{MASK_KEY}"]'


def flat_mask(mask: Any, action: Any = None) -> np.ndarray:
    """Returns the entries of a mask as one vector. The parts of a dict follow the order of the keys of `action`."""
    if type(mask) is np.ndarray:
        return mask.ravel()
    if isinstance(mask, Mapping):
        order = action if isinstance(action, Mapping) and set(mask) <= set(action) else dict.fromkeys(mask)
        parts = [flat_mask(mask[key], order[key]) for key in order if key in mask]
    elif isinstance(mask, list | tuple) and not all(map(np.isscalar, mask)):
        children = action if isinstance(action, Sequence) and len(action) == len(mask) else itertools.repeat(None)
        parts = list(map(flat_mask, mask, children))
    else:
        return np.zeros(0, bool) if mask is None else np.ravel(mask)
    return np.concatenate([np.zeros(0, bool), *parts])


def is_binary(entries: np.ndarray) -> bool:
    """Returns whether all entries are 0 or 1. A list of actions or of logits would otherwise pass for a mask."""
    if entries.dtype.char in "?bB":  # For one byte an entry, this is far faster than NumPy's reductions.
        return not entries.tobytes().strip(b"\x00\x01")
    return entries.dtype.kind in "iuf" and bool((entries == (entries != 0)).all())


def mask_input(mask: Any, described: Mapping[str, Any] | None, action: Any) -> dict[str, np.ndarray]:
    """Returns the `action_mask` that a caller passed to a loaded policy, as an input with a batch of size 1.

    Args:
        mask: The mask, or None if the caller passed none.
        described: The manifest's entry for the input, with the fields of `MaskInput`, or None if there is no input.
        action: Anything that is nested as the action is.
    """
    if described is None:
        require(
            mask is None, f"this policy has no input {MASK_KEY}, and reads any mask in its observation: leave it out"
        )
        return {}
    require(mask is not None, f"this policy was trained with a mask: pass {described['origin']} as {MASK_KEY}=...")
    entries, size = flat_mask(mask, action), described["size"]
    require(entries.size == size and is_binary(entries), f"{MASK_KEY} must have {size} entries, each 0 or 1")
    return {MASK_KEY: entries[None]}


class MaskReader:
    """Copies the masks in `info` into `array` [B, size]."""

    def __init__(self, env_name: str, spaces: Spaces, array: np.ndarray) -> None:
        assert spaces.mask_input is not None
        self._action, self._array = spaces.action, array
        self._where = f"{spaces.mask_input.origin} of {env_name}"

    def write(self, row: int, mask: Any, ends: bool) -> None:
        """Writes one environment's mask. An episode's final observation needs none."""
        entries, size = flat_mask(mask, self._action), self._array.shape[1]
        if entries.size == size and is_binary(entries):
            self._array[row] = entries
        elif ends:
            self._array[row] = 1
        else:
            given = "is missing" if mask is None else f"is {' '.join(repr(mask).split()):.80}"
            raise BadData(
                f"the action mask in {self._where} {given}: with every observation, give {size} entries, each 1 for an "
                "allowed choice or else 0"
            )

    def write_all(self, info: Any) -> bool:
        """Writes a vector environment's masks at once and returns True, if they are complete and in one array."""
        masks = info.get(MASK_KEY) if isinstance(info, Mapping) else None
        fits = isinstance(masks, np.ndarray) and masks.shape == self._array.shape and is_binary(masks)
        if fits := fits and bool(np.all(info.get(f"_{MASK_KEY}", True))):
            self._array[:] = masks
        return fits


def late_mask(env_name: str) -> BadData:
    """Returns the error for a mask that appears in `info` only after the first reset."""
    return BadData(f"{env_name} has {_IN_INFO} in a step, but had none in its first reset: return it from reset() too")


def is_maskable(action: gym.Space) -> bool:
    """Returns whether an action has a discrete part."""
    return any(mask_sizes(leaves(action)))


def current_mask(spaces: Spaces, observation: Any, info: Any) -> np.ndarray:
    """Returns the mask that came with one observation, as a vector. It is empty if it is missing."""
    if spaces.mask_input:
        return flat_mask(info.get(MASK_KEY) if isinstance(info, Mapping) else None, spaces.action)
    mask = np.concatenate([np.ravel(spaces.observation_leaves[i].pick(observation)) for i in spaces.mask_leaves])
    return mask if spaces.mask_entries is None else mask[spaces.mask_entries]


def has_method(env: Any) -> bool:
    """Returns whether `env` or one of its wrappers has `action_masks`."""
    return _owner(layers(env)) is not None


def delivering(env: Any, calls_members: bool, player: Any = None) -> Any:
    """Returns `env`, tapped so that its `info` has the mask of `action_masks()` or of an inner observation.

    With `calls_members`, it is a vector environment whose `call` reaches the `action_masks` of its members. In a
    game, `player` is one who has a mask.
    """
    chain = layers(env)
    owner, holder = _owner(chain), _holder(chain, player)
    if holder is chain[0]:
        return env
    if owner is not None:
        return Tap(env, _Delivery(chain[0], _from_method(owner), overrides=True))
    if calls_members:
        return Tap(env, _Delivery(chain[0], lambda _: chain[-1].call(METHOD), overrides=True))
    if holder is None:
        return env
    if pettingzoo.is_turn_based(holder):
        return Tap(env, _Delivery(chain[0], lambda player: holder.observe(player)[MASK_KEY]))
    newest, is_game = dict[Any, Any](), pettingzoo.is_game(holder)

    def remember(result: Result) -> Result:
        with contextlib.suppress(LookupError, TypeError):  # The reader then reports that the mask is missing.
            newest.clear()
            seen = result[0] if is_game else {None: result[0]}
            newest.update({player: copy.deepcopy(observation[MASK_KEY]) for player, observation in seen.items()})
        return result

    return Tap(replaced(env, holder, Tap(holder, remember)), _Delivery(chain[0], newest.get))


def spaces_of(
    env: Any,
    keys: Sequence[str],
    member: Any,
    player: Any = None,
    first_step: Callable[[], Result] | None = None,
    sets: SetOptions | None = None,
) -> Spaces:
    """Returns the spaces of what `delivering` returned, with its mask. It may reset `env` to look for one.

    `keys` are those of `--observation_keys`, and `member` is a sub-environment of a vector environment, or None.
    In a game, the spaces are those of `player`, whose first observation and info `first_step` returns.
    """
    chain = layers(env) + ([] if member is None else layers(member))
    observation = selected(space_of(chain[0], "observation", player), keys)
    action, owner, holder = space_of(chain[0], "action", player), _owner(chain), _holder(chain, player)
    with_mask = functools.partial(Spaces, observation, action, set_options=sets)
    if holder is chain[0] or not is_maskable(action):
        return with_mask(None)
    try:
        first, info = first_step() if first_step else _first_step(env, chain[0])
    except Exception:
        if owner is not None or holder is not None:
            raise
        return with_mask(None)  # The group that steps it reports the fault, and a mask that comes late.
    if owner is not None and getattr(owner, METHOD) is None:  # An attribute that no reset fills is no mask.
        owner = None
    located = None if holder is None else _located(chain, holder, player)
    if (mask := info.get(MASK_KEY)) is None and owner is None:
        is_remote = holder is not None and any(isinstance(layer, gym.vector.AsyncVectorEnv) for layer in chain)
        require(bool(located) or not is_remote, f"wrappers in the AsyncVectorEnv hide its {MASK_KEY}: {USE_SYNC}")
        return with_mask(located)
    entries, source = flat_mask(mask, action), next(x for x in (owner, holder, chain[-1]) if x is not None)
    for layer in itertools.takewhile(lambda layer: layer is not source, chain):
        require(
            not _renames_actions(layer),
            f"the wrapper {type(layer).__name__} changes the actions, so the action mask inside it does not fit them: "
            f"define {METHOD}() on that wrapper or outside it",
        )
    if located:
        with contextlib.suppress(ValueError, LookupError, TypeError):
            if np.array_equal(current_mask(spaces := with_mask(located), first, info), entries):
                return spaces
    hidden = f"the {MASK_KEY} of the observation under the wrappers"
    origin = f"{METHOD}()" if owner is not None else _IN_INFO if holder is None else hidden
    return with_mask(MaskInput(entries.size, origin))


class _Delivery:
    """Adds to a result's `info` the mask that `read` gives for a player, or for None if there are no players."""

    def __init__(self, outermost: Any, read: Callable[[Any], Any], overrides: bool = False) -> None:
        self._read, self._overrides = read, overrides
        self._is_game, self._is_vector = pettingzoo.is_game(outermost), isinstance(outermost, gym.vector.VectorEnv)

    def __call__(self, result: Result) -> Result:
        if self._is_game:
            infos = dict(result[-1] or {})
            for player in result[0]:
                ends = any(flags.get(player) for flags in result[2:4])
                infos[player] = self._added((infos.get(player),), player, ends)[0]
            return (*result[:-1], infos)
        if self._is_vector and isinstance(result[-1], list):
            return (*result[:-1], [{**x, MASK_KEY: mask} for x, mask in zip(result[-1], self._read(None), strict=True)])
        return self._added(result, None, not self._is_vector and any(map(np.any, result[2:4])))

    def _added(self, result: Result, player: Any, ends: bool) -> Result:
        if not self._overrides and isinstance(result[-1], Mapping) and MASK_KEY in result[-1]:
            return result
        try:
            if self._is_vector:  # Its flags of which members have a mask would be stale.
                result = with_info(result, f"_{MASK_KEY}", True)
            return with_info(result, MASK_KEY, self._read(player))
        except Exception:
            if not ends:  # Other libraries never ask for the mask of a final observation, so there may be none.
                raise
            return result


def _from_method(owner: Any) -> Callable[[Any], Any]:
    """Reads `action_masks`, which may also be an attribute.

    A game's takes a player, or gives a dict by player. A turn-based game's may give the mover's mask.
    """
    method = getattr(owner, METHOD) if inspect.isroutine(inspect.getattr_static(owner, METHOD)) else None
    if pettingzoo.is_game(owner) and method and inspect.signature(method).parameters:
        return method

    def read(player: Any) -> Any:
        mask = mask() if callable(mask := getattr(owner, METHOD)) else mask
        is_the_movers = pettingzoo.is_turn_based(owner) and not (isinstance(mask, Mapping) and player in mask)
        return mask if player is None or is_the_movers else mask[player]

    return read


def _owner(chain: Sequence[Any]) -> Any:
    """Returns the outermost layer that defines `action_masks`, or None."""
    return next((layer for layer in chain if inspect.getattr_static(layer, METHOD, layer) is not layer), None)


def _renames_actions(layer: Any) -> bool:
    """Returns whether an action wrapper changes most actions. One that only adds noise to some does not count."""
    if not isinstance(layer, gym.ActionWrapper) or is_stock(layer, "StickyAction"):
        return False
    (space := copy.deepcopy(layer.action_space)).seed(0)
    actions = [space.sample() for _ in range(32)]
    return sum(not np.array_equal(flat_mask(layer.action(copy.deepcopy(x))), flat_mask(x)) for x in actions) > 16


def _holder(chain: Sequence[Any], player: Any) -> Any:
    """Returns the outermost layer whose observation has a current mask for that layer's actions, or None."""
    holder, held = None, None
    for layer in chain:
        space = space_of(layer, "observation", player)
        own = space.spaces.get(MASK_KEY) if isinstance(space, gym.spaces.Dict) else None
        if holder is not None and own != held:
            break
        if is_stock(layer, "Delay", "FrameStack"):
            holder = None
        elif holder is None and own is not None:
            size = sum(math.prod(leaf.space.shape or ()) for leaf in leaves(own))
            holder, held = (layer if size in mask_sizes(leaves(space_of(layer, "action", player))) else None), own
    return holder


def _located(chain: Sequence[Any], holder: Any, player: Any) -> MaskEntries | None:
    """Follows the entries of the holder's mask out through the wrappers, or returns None if one may alter them."""
    space = space_of(holder, "observation", player)
    parts = [(x.path, np.arange(math.prod(x.space.shape))) for x in leaves(space[MASK_KEY], (MASK_KEY,))]
    for layer in reversed(list(itertools.takewhile(lambda layer: layer is not holder, chain))):
        inside, space = {leaf.path: leaf.space for leaf in leaves(space)}, space_of(layer, "observation", player)
        if is_stock(layer, "FlattenObservation"):
            starts = dict(zip(inside, np.cumsum([0, *map(gym.spaces.flatdim, inside.values())]), strict=False))
            parts = [((), starts[path] + entries) for path, entries in parts]
        elif is_stock(layer, "FrameStackObservation"):
            parts = [(path, (layer.stack_size - 1) * math.prod(inside[path].shape) + x) for path, x in parts]
        elif (
            isinstance(layer, gym.ObservationWrapper | gym.vector.VectorObservationWrapper)
            or is_stock(layer, "Delay", "Max")
            or inside != {leaf.path: leaf.space for leaf in leaves(space)}
        ):
            return None
    return MaskEntries(parts)


def _first_step(env: Any, outermost: Any) -> tuple[Any, Mapping[str, Any]]:
    """Resets `env`, and returns the observation and the info of its first sub-environment."""
    observation, info = env.reset(seed=None if envpool.is_pool(env) else 0)
    if isinstance(outermost, gym.vector.VectorEnv):
        with contextlib.suppress(LookupError, TypeError):  # A batch of sets is no nest of arrays, and holds no mask.
            observation = entry_of(observation, 0, tuples_nest=True)
        info = member_info(info, 0, [MASK_KEY])
    return observation, info if isinstance(info, Mapping) else {}
