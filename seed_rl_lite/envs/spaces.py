"""Flattens nested spaces into lists of leaves, the form in which every buffer and graph holds them."""

import collections
import functools
import math
import operator
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from seed_rl_lite.distributions import NO_BOUND
from seed_rl_lite.envs.sets import SetOptions, check_items, name_of, padded_space, sets_in
from seed_rl_lite.errors import require

MASK_KEY = "action_mask"
MAX_CHOICES = 2**18  # This limits a space's total of discrete choices, since each is a network input or output.
_MASK_LINE = "an action mask of"  # This begins the line of a summary for a mask beside the observation.
_ARRAY_SPACES = (gym.spaces.Box, gym.spaces.Discrete, gym.spaces.MultiDiscrete, gym.spaces.MultiBinary)


class Leaf(NamedTuple):
    """One array-valued part of a possibly nested space.

    Attributes:
        path: The Dict keys and Tuple indices that lead to the leaf. It is empty if the space is not nested.
        space: The leaf's own space.
        suffix: A suffix that distinguishes its name from that of an earlier leaf.
        by_item: Whether its first axis runs over the items of a set, so that no weight may depend on its length.
    """

    path: tuple[str | int, ...]
    space: Any
    suffix: str = ""
    by_item: bool = False

    def name(self, role: str) -> str:
        """Returns the leaf's name in the SavedModel and in messages, such as `observation_arm_0`."""
        return re.sub(r"[^A-Za-z0-9_]", "_", "_".join(map(str, (role, *self.path)))) + self.suffix

    def pick(self, value: Any) -> Any:
        """Returns this leaf's part of a nested observation or action."""
        return functools.reduce(operator.getitem, self.path, value)

    @property
    def choices(self) -> np.ndarray | None:
        """The number of values of each entry of a Discrete or MultiDiscrete, flattened, or None for other spaces."""
        if isinstance(self.space, gym.spaces.Discrete):
            return np.ravel(self.space.n).astype(np.int64)
        return self.space.nvec.ravel().astype(np.int64) if isinstance(self.space, gym.spaces.MultiDiscrete) else None

    @property
    def item(self) -> "Leaf":
        """The leaf of one item, for a leaf that is `by_item`. A discrete one is flattened."""
        space = self.space
        if isinstance(space, gym.spaces.MultiDiscrete):
            own: Any = gym.spaces.MultiDiscrete(np.ravel(space.nvec[0]), space.dtype, start=np.ravel(space.start[0]))
        elif isinstance(space, gym.spaces.Box):
            own = gym.spaces.Box(space.low[0, ...], space.high[0, ...], dtype=space.dtype.type)
        else:
            own = gym.spaces.MultiBinary(math.prod(space.shape[1:]))
        return Leaf(self.path, own)


class SetLeaves(NamedTuple):
    """Locates one set or graph among the observation's leaves, by their indices.

    Attributes:
        items: The leaves with the features of the items or nodes.
        present: The leaf that tells items from padding.
        edges: The leaves with the features of a graph's edges.
        links: The leaf with the two nodes of each edge, or None for a set. The next leaf tells edges from padding.
    """

    items: list[int]
    present: int
    edges: list[int]
    links: int | None

    def presence(self) -> dict[int, int]:
        """Returns, for each of its leaves, the leaf that tells real rows from padding."""
        of_edges = (
            {} if self.links is None else dict.fromkeys([*self.edges, self.links, self.links + 1], self.links + 1)
        )
        return dict.fromkeys([*self.items, self.present], self.present) | of_edges


def leaves(space: gym.Space, path: tuple[str | int, ...] = ()) -> list[Leaf]:
    """Returns the leaves of `space`, in depth-first order."""
    if isinstance(space, gym.spaces.Dict):
        return [leaf for key, child in space.spaces.items() for leaf in leaves(child, (*path, key))]
    if isinstance(space, gym.spaces.Tuple):
        return [leaf for index, child in enumerate(space.spaces) for leaf in leaves(child, (*path, index))]
    return [Leaf(path, space)]


def nest(space: gym.Space, values: Iterable[Any]) -> Any:
    """Arranges one value for each leaf in the structure of `space`."""

    def build(node: gym.Space, remaining: Iterator[Any]) -> Any:
        if isinstance(node, gym.spaces.Dict):
            return {key: build(child, remaining) for key, child in node.spaces.items()}
        if isinstance(node, gym.spaces.Tuple):
            return tuple(build(child, remaining) for child in node.spaces)
        return next(remaining)

    return build(space, iter(values))


def selected(space: gym.Space, keys: Sequence[str]) -> gym.Space:
    """Returns the Dict `space` with only `keys` and its action mask, or all of `space` if `keys` is empty.

    The environment needs no wrapper, because leaves are picked from an observation by their paths.
    """
    if not keys:
        return space
    children = space.spaces if isinstance(space, gym.spaces.Dict) else {}
    require(bool(children), f"--observation_keys needs a Dict of observations, not a {type(space).__name__}")
    known = list(map(str, children))
    for key in keys:
        require(key in known, f"--observation_keys names {key!r}, but the keys are {', '.join(known)}")
    return gym.spaces.Dict([(key, child) for key, child in children.items() if str(key) in (*keys, MASK_KEY)])


class MaskPart(NamedTuple):
    """The part of the action mask that covers one leaf of the action.

    Attributes:
        size: The number of mask entries.
        groups: The lengths of consecutive groups of entries, each of which must allow at least one choice.
    """

    size: int
    groups: list[int]


class MaskInput(NamedTuple):
    """Describes an action mask that comes beside the observation.

    Attributes:
        size: The number of entries.
        origin: Where the environment keeps it, in words for the user.
    """

    size: int
    origin: str


class MaskEntries(NamedTuple):
    """Locates an action mask inside a flattened or stacked observation.

    Attributes:
        parts: For each consecutive part of the mask, the path of a leaf and indices into that leaf's flat entries.
    """

    parts: Sequence[tuple[tuple[str | int, ...], np.ndarray]]


class _MaskLeaf(Leaf):
    def name(self, role: str) -> str:
        return MASK_KEY


def mask_sizes(action_leaves: Sequence[Leaf]) -> list[int]:
    """Returns the length of an action mask with 0, 1 and 2 entries for each MultiBinary bit."""
    return [sum(part.size for part in _mask_parts(action_leaves, entries)) for entries in range(3)]


def _mask_parts(action_leaves: Sequence[Leaf], entries_per_bit: int) -> list[MaskPart]:
    parts = []
    for leaf in action_leaves:
        if leaf.choices is not None:
            parts.append(MaskPart(int(leaf.choices.sum()), leaf.choices.tolist()))
        elif isinstance(leaf.space, gym.spaces.MultiBinary) and entries_per_bit:
            bits = math.prod(leaf.space.shape)
            parts.append(MaskPart(bits * entries_per_bit, [2] * bits * (entries_per_bit == 2)))
    return parts


class Spaces:
    """An environment's observation and action spaces, together with their flat lists of leaves.

    The constructor raises `UserError` if a space cannot be trained on. Its `mask` says where the action mask is, if
    that is not the key `action_mask` of the observation. It takes a `Sequence` or a `Graph` only with `set_options`.

    Attributes:
        observation: The Gymnasium observation space of one environment, with its sets padded.
        unpadded: That space as the environment has it.
        set_options: How sets are read, or None if the observation has none.
        sets: The `SetLeaves` of each set and graph.
        action_set: Those of the set whose items the actions pick, or None.
        action: The Gymnasium action space of one environment.
        own_leaves: A `Leaf`, with a `path` and a `space`, for each array in an observation.
        observation_leaves: The `own_leaves`, and then a leaf for the `mask_input` if there is one. Batches hold
            observations as lists of arrays in this order.
        action_leaves: A `Leaf` for each array in an action.
        mask_input: The action mask that comes beside the observation, or None. It restricts the policy's choices, but
            is no input of its encoder.
        mask_leaves: The indices of the observation leaves that hold the action mask. It is empty without a mask.
        mask_entries: The indices of the mask among those leaves' concatenated entries, or None if it is all of them.
        entries_per_bit: The number of mask entries for each MultiBinary bit: 0 if bits are not masked, 1 for "may be
            on", or 2 for "may be off" and "may be on".
        mask_parts: A `MaskPart` for each action leaf that the mask covers.
    """

    def __init__(
        self,
        observation: gym.Space,
        action: gym.Space,
        mask: MaskInput | MaskEntries | None = None,
        set_options: SetOptions | None = None,
    ) -> None:
        self.unpadded: Any = observation
        self.set_options = set_options if any(sets_in(observation)) else None
        check_items(observation)
        observation = padded_space(observation, set_options.size) if set_options else observation
        self.observation, self.action, self.mask = observation, action, mask
        self.observation_leaves = self.own_leaves = _checked_leaves(observation, "observation")
        self.action_leaves = _checked_leaves(action, "action")
        self.mask_input = mask if isinstance(mask, MaskInput) else None
        self.mask_leaves = [i for i, leaf in enumerate(self.own_leaves) if leaf.path[:1] == (MASK_KEY,)]
        self.mask_entries: np.ndarray | None = None
        given = sum(math.prod(self.own_leaves[i].space.shape) for i in self.mask_leaves)
        where, remedy = f"the observation's {MASK_KEY}", ""
        if isinstance(mask, MaskEntries):
            self.mask_leaves, self.mask_entries = _gathered(self.own_leaves, mask)
            given = len(self.mask_entries)
        elif mask is not None:
            self.mask_leaves, given, where = [len(self.own_leaves)], mask.size, f"the mask in {mask.origin}"
            remedy = ", or, if a wrapper changes the actions, define action_masks() on that wrapper"
            self.observation_leaves = [*self.own_leaves, _MaskLeaf((MASK_KEY,), gym.spaces.MultiBinary(max(given, 1)))]
            clash = any(leaf.name("action") == MASK_KEY for leaf in self.action_leaves)
            require(not clash, f"the action's key 'mask' and its {MASK_KEY} would share a name: rename the key")
        sizes = mask_sizes(self.action_leaves)
        bits = sizes[1] - sizes[0]
        wanted = f"{sizes[0]} discrete choices" + (f" and {bits} MultiBinary bits" if bits else "")
        require(
            not self.mask_leaves or (given > 0 and given in sizes),
            f"{where} has {given} entries, but the action space has {wanted}: give it one entry for each{remedy}"
            + ", or rename it if it is not a mask of actions" * (not remedy),
        )
        self.entries_per_bit = sizes.index(given) if self.mask_leaves else 0
        self.mask_parts = _mask_parts(self.action_leaves, self.entries_per_bit)
        self._find_sets()

    def _find_sets(self) -> None:
        sets = {path: _set_leaves(self.own_leaves, path) for path, _ in sets_in(self.unpadded)}
        key = self.set_options.action_set if self.set_options else ""
        self.sets = list(sets.values())
        self.action_set = next((each for path, each in sets.items() if name_of(path) == key), None)
        require(bool(self.action_set) or not key, f"--action_set={key} needs its set under that key of a Dict")
        require(
            not (self.action_set and isinstance(self.mask, MaskEntries)),
            f"--action_set cannot use a flattened or stacked {MASK_KEY}: give the mask in info instead",
        )
        by_item = [i for each in self.sets for i in each.presence()] + (self.mask_leaves if self.action_set else [])
        self.observation_leaves = [x._replace(by_item=i in by_item) for i, x in enumerate(self.observation_leaves)]
        self.own_leaves = self.observation_leaves[: len(self.own_leaves)]

    def allows(self, mask: np.ndarray, action: Sequence[np.ndarray]) -> np.ndarray:
        """Returns whether each of N masks [N, size] allows its action, whose leaves are [N, ...] each."""
        parts = iter(np.split(mask != 0, np.cumsum([part.size for part in self.mask_parts]), 1))
        allowed = np.ones(len(mask), bool)
        for leaf, rows in zip(self.action_leaves, action, strict=True):
            taken = np.reshape(rows, (len(mask), -1))
            if leaf.choices is not None:
                places = taken.astype(np.int64) - np.ravel(leaf.space.start) + np.cumsum(leaf.choices) - leaf.choices
                allowed &= np.take_along_axis(next(parts), places, 1).all(1)
            elif isinstance(leaf.space, gym.spaces.MultiBinary) and self.entries_per_bit:
                part = next(parts)
                may_be_off, may_be_on = (part[:, ::2], part[:, 1::2]) if self.entries_per_bit == 2 else (True, part)
                allowed &= np.where(taken != 0, may_be_on, may_be_off).all(1)
        return allowed

    def summary(self) -> list[str]:
        """Returns a line of text for each leaf. A checkpoint must match these for the environment it resumes on.

        The size of a set is `n`, since the same weights serve any.
        """
        lines = [_line(leaf, "observation") for leaf in self.own_leaves]
        if self.action_set:
            lines.append(
                f"action {self.action.dtype}[] of n from {np.ravel(self.action_leaves[0].space.start).tolist()}"
            )
        else:
            lines += [_line(leaf, "action") for leaf in self.action_leaves]
        size = self.mask_input and ("n" if self.action_set else self.mask_input.size)
        return lines + ([f"{_MASK_LINE} {size} entries"] if self.mask_input else [])


def check_action_set(observation: gym.Space, action: gym.Space, key: str) -> None:
    """Raises a `UserError` unless `key` is empty, or names a set whose items a Discrete action can pick."""
    names = [name_of(path) for path, _ in sets_in(observation)]
    known = f"its sets are {', '.join(names)}" if names else "it has no Sequence or Graph"
    require(not key or key in names, f"--action_set={key} names no set of the observation: {known}")
    require(
        not key or isinstance(action, gym.spaces.Discrete),
        f"--action_set needs a Discrete action, not a {type(action).__name__}: leave it out",
    )


def _set_leaves(own: Sequence[Leaf], path: tuple[str | int, ...]) -> SetLeaves:
    def under(*keys: str) -> list[int]:
        return [i for i, leaf in enumerate(own) if leaf.path[: len(path) + 1] in [(*path, key) for key in keys]]

    require(bool(items := under("items", "nodes")), "the items of a set have no entries: give them at least one")
    return SetLeaves(items, under("present")[0], under("edges"), next(iter(under("edge_links")), None))


def _line(leaf: Leaf, role: str) -> str:
    shape = ["n", *leaf.space.shape[1:]] if leaf.by_item else leaf.space.shape
    name, meaning = leaf._replace(suffix="").name(role), _meaning(leaf.item if leaf.by_item else leaf, role)
    return f"{name} {leaf.space.dtype}[{', '.join(map(str, shape))}]{meaning}"


def _gathered(own: Sequence[Leaf], mask: MaskEntries) -> tuple[list[int], np.ndarray]:
    """Returns the leaves that hold a mask, and the mask's indices among their concatenated entries."""
    holding = {leaf.path: index for index, leaf in enumerate(own) if leaf.path in dict(mask.parts)}
    sizes = [math.prod(own[index].space.shape) for index in holding.values()]
    starts = dict(zip(holding, np.cumsum([0, *sizes]), strict=False))
    return list(holding.values()), np.concatenate([starts[path] + entries for path, entries in mask.parts])


def _meaning(leaf: Leaf, role: str) -> str:
    """Describes the choices or bounds that map the network's numbers to the environment's values."""
    if leaf.choices is not None:
        return f" of {leaf.choices.tolist()} from {np.ravel(leaf.space.start).tolist()}"
    if role == "action" and isinstance(leaf.space, gym.spaces.Box):
        return f" from {leaf.space.low.tolist()} to {leaf.space.high.tolist()}"
    return ""


def _checked_leaves(space: gym.Space, role: str) -> list[Leaf]:
    found = leaves(space)
    require(bool(found), f"the {role} space is empty: give it at least one Box or discrete space")
    others = dict.fromkeys(str(leaf.path[0]) for leaf in found if leaf.path)
    for leaf in (leaf for leaf in found if leaf.path and not isinstance(leaf.space, _ARRAY_SPACES)):
        others.pop(str(leaf.path[0]), None)
    can_leave_out = role == "observation" and isinstance(space, gym.spaces.Dict) and bool(others)
    leave_out = f"leave it out with --observation_keys={','.join(others)}, or " * can_leave_out
    for leaf in found:
        name = leaf.name(role)
        require(
            isinstance(leaf.space, _ARRAY_SPACES),
            f"{name} is a {type(leaf.space).__name__} space, which has no fixed array shape: {leave_out}wrap the "
            "environment to encode it as a Box, Discrete, MultiDiscrete or MultiBinary, padding if need be",
        )
        require(0 not in leaf.space.shape, f"{name} has no entries: leave it out of the space")
        require(all(type(key) in (str, int) for key in leaf.path), f"the keys of {name} must be str or int")
    choices = sum(sum(leaf.choices.tolist()) for leaf in found if leaf.choices is not None)
    require(
        choices <= MAX_CHOICES,
        f"the {role} space of --env_name has {choices:,} discrete choices, and the limit is {MAX_CHOICES:,}: wrap "
        "the environment to split them into a MultiDiscrete of smaller choices",
    )
    return _distinct(found, role)


def _distinct(found: list[Leaf], role: str) -> list[Leaf]:
    """Adds a numeric suffix to duplicate leaf names. Observation names ignore case, as TensorFlow's signatures do."""

    def key(leaf: Leaf) -> str:
        return leaf.name(role).lower() if role == "observation" else leaf.name(role)

    plain, distinct = set(map(key, found)), dict[str, Leaf]()
    for leaf in found:
        number = 1
        while key(leaf) in distinct or (leaf.suffix and key(leaf) in plain):
            number += 1
            leaf = leaf._replace(suffix=f"_{number}")
        distinct[key(leaf)] = leaf
    return list(distinct.values())


def can_play(trained: Sequence[str], offered: Sequence[str]) -> bool:
    """Returns whether a policy can act in an environment, given the `Spaces.summary` of each.

    The environment may offer additional observation leaves or an action mask, and float dtypes may differ.
    """
    ours, theirs = (
        collections.Counter(re.sub(r" float\d+\[", " float[", x) for x in side) for side in (trained, offered)
    )
    return ours <= theirs and all(line.startswith(("observation", _MASK_LINE)) for line in theirs - ours)


def read_alike(first: Sequence[str], second: Sequence[str]) -> bool:
    """Returns whether two summaries give a network's inputs and outputs the same meaning. Their ranges may differ."""
    names, kinds = [], []
    for lines in (first, second):
        summary = [line for line in lines if not line.startswith(_MASK_LINE)]
        names.append([line.split()[0] for line in summary])
        kinds.append([_kind(line) for line in summary])
    return kinds[0] == kinds[1] and (names[0] == names[1] or sorted(names[0]) != sorted(names[1]))


def _kind(line: str) -> str:
    """Reduces a summary line to its role, shape, choices and which bounds are finite, as that decides the squashing."""
    kind, _, bounds = re.sub(r"^(observation|action)[^[]*", r"\1", line).partition(" from ")
    return f"{kind} {[abs(float(x)) < NO_BOUND for x in re.findall(r'inf|[0-9][-+.e0-9]*', bounds)]}"
