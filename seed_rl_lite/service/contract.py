"""Writes a simulator's calls into messages and reads them back, and refuses those that break the contract."""

import contextlib
import json
import math
from collections.abc import Collection, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from seed_rl_lite.config.runtime import RuntimeConfig
from seed_rl_lite.envs import space_json
from seed_rl_lite.envs.columns import FromInfo
from seed_rl_lite.envs.groups.checks import StepChecker
from seed_rl_lite.envs.info import GAME_COLUMNS, InfoWriter, metric_columns
from seed_rl_lite.envs.masks import flat_mask, is_binary
from seed_rl_lite.envs.source import EnvSource, no_env
from seed_rl_lite.envs.spaces import MASK_KEY, Leaf, MaskInput, Spaces, nest
from seed_rl_lite.envs.steps import Steps
from seed_rl_lite.errors import BadData, UserError, one_line, require
from seed_rl_lite.service.protocol import MAX_MESSAGE_BYTES, VERSION
from seed_rl_lite.service.service_pb2 import RESUME, START, TERMINATE, TRUNCATE, Hello, Reply, Request

_NAME = "the simulator"
_MAX_SPACE_BYTES = MAX_MESSAGE_BYTES - 2**20  # The rest of a message is for the mask and the info.
_MOST_UNASKED_NUMBERS = 4096  # For each key of the first `info`, which may hold images that the run never reads.
_DTYPES = [
    "bool",
    "float16",
    "float32",
    "float64",
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
]


def simulated(spaces: Spaces, config: RuntimeConfig) -> EnvSource:
    """Returns the source of a run whose steps come from simulators with these spaces. It can make no environment."""
    columns = metric_columns(config.info_keys) | GAME_COLUMNS
    return EnvSource(_NAME, spaces, 1, no_env, columns=columns, limits_are_terminal=config.time_limits == "terminal")


def spaces_in(hello: Hello) -> Spaces:
    """Returns the spaces that a hello describes, or raises a `UserError`."""
    return Spaces(_space(hello.observation_space, "observation_space"), _space(hello.action_space, "action_space"))


def with_mask_of(request: Request, spaces: Spaces) -> Spaces:
    """Returns `spaces` with the action mask that comes beside the observation in `request`, if there is one."""
    if spaces.mask_leaves or not request.action_mask:
        return spaces
    return Spaces(spaces.observation, spaces.action, MaskInput(len(request.action_mask), "the action_mask argument"))


class Writer:
    """Turns the arguments of a client's calls into requests, and replies into actions.

    Attributes:
        hello: The request that opens a stream.
        info_keys: The keys of `info` that the run reads, or None until it has said so.
    """

    def __init__(self, observation_space: gym.Space, action_space: gym.Space) -> None:
        for space in (observation_space, action_space):
            require(isinstance(space, gym.Space), f"a space must be a gymnasium.Space, not {space!r:.60}")
        self._spaces = spaces = Spaces(observation_space, action_space)
        described = {f"{role}_space": json.dumps(x) for role, x in space_json.to_json(spaces).items()}
        self.hello = Request(hello=Hello(version=VERSION, **described))
        self.info_keys: Collection[str] | None = None
        source = EnvSource(_NAME, spaces_in(self.hello.hello), 1, no_env)
        self._steps, self._reward = Steps.allocate(source, 1), np.zeros(1)
        self._checker = _Checker(source, self._steps, 0)
        self._write_observation = self._checker.writer()

    def request(self, call: int, observation: Any, reward: Any, mask: Any, info: Any) -> Request:
        """Returns the request for a call, or raises `BadData` if an argument does not fit into one."""
        if not isinstance(info, Mapping | None):
            raise BadData(f"info must be a dict, not {info!r:.60}")
        self._write_observation(0, observation)
        self._checker.put(self._reward, 0, reward, "reward")
        info, leaves = info or {}, [array.tobytes() for array in self._steps.observation]
        request = Request(call=call, observation=leaves, reward=self._reward[0])
        if (mask := info.get(MASK_KEY) if mask is None else mask) is not None and call not in (TERMINATE, TRUNCATE):
            if not is_binary(entries := flat_mask(mask, self._spaces.action)):
                raise BadData(f"each entry of the {MASK_KEY} must be 1 for an allowed choice, or else 0")
            request.action_mask = entries.astype(np.uint8).tobytes()
        most = _MOST_UNASKED_NUMBERS if self.info_keys is None else math.inf
        for key in info if self.info_keys is None else self.info_keys:
            if isinstance(key, str) and key in info and (numbers := _numbers(info[key])).size <= most:
                request.info[key].values.extend(numbers.astype(float).tolist())
        return request

    def action(self, reply: Reply) -> Any:
        """Returns the action in a reply, in the form that an environment's `step` takes."""
        return nest(self._spaces.action, map(_leaf_value, self._spaces.action_leaves, reply.action))


class Reader:
    """Writes the requests of one simulator at a time into one row of the step arrays, and keeps its episode's score.

    The score goes to the columns in which a game reports its own. An episode that is cut off leaves NaN there.
    """

    def __init__(self, source: EnvSource, steps: Steps) -> None:
        self._source, self._steps, self._checker = source, steps, _Checker(source, steps, 0)
        self._leaves = list(zip(source.spaces.own_leaves, steps.observation, strict=False))
        self._info = InfoWriter(_NAME, source.columns, steps.info, mask=None, expects_no_mask=False)
        self._shapes = {x.key: x.shape for x in source.columns.values() if isinstance(x, FromInfo)}
        self._return = self._length = math.nan
        self.info_keys = self._info.keys

    def read(self, request: Request) -> None:
        """Writes the step in `request`, or raises `BadData`."""
        steps, starts, ends = self._steps, request.call in (START, RESUME), request.call in (TERMINATE, TRUNCATE)
        self._read_observation(request.observation)
        self._read_mask(request.action_mask, ends)
        with np.errstate(over="ignore"):
            steps.reward[0] = reward = 0.0 if starts else request.reward
        steps.done[0], steps.terminated[0] = (
            ends,
            request.call == TERMINATE or (ends and self._source.limits_are_terminal),
        )
        self._checker.check()
        if ends or self._info.reads_every_step:
            self._info.write(0, {key: self._shaped(key, x.values) for key, x in request.info.items()}, starts, ends)
        if starts:
            self._return = self._length = 0.0 if request.call == START else math.nan
        self._return, self._length = self._return + reward, self._length + (not starts)
        for name, total in zip(GAME_COLUMNS, (self._return, self._length), strict=True):
            steps.info[name][0] = total if ends else math.nan

    def _read_observation(self, given: Collection[bytes]) -> None:
        if len(given) != len(self._leaves):
            raise BadData(f"the observation has {len(given)} arrays, but its space has {len(self._leaves)}")
        for (leaf, row), data in zip(self._leaves, given, strict=True):
            if len(data) != row.nbytes:
                wanted = f"{row.dtype} of shape {row.shape[1:]} takes {row.nbytes}"
                raise BadData(f"the {leaf.name('observation')} has {len(data)} bytes, but {wanted}")
            row[...] = np.ndarray(row.shape, row.dtype, data)

    def _read_mask(self, mask: bytes, ends: bool) -> None:
        spaces = self._source.spaces
        if spaces.mask_input:
            entries, size = np.frombuffer(mask, np.uint8), spaces.mask_input.size
            if not ends and not (entries.size == size and is_binary(entries)):
                raise BadData(
                    f"this run has an {MASK_KEY}, but the call's is {entries.tolist() or 'missing'!s:.60}: with every "
                    f"observation, give {size} entries, each 1 for an allowed choice or else 0"
                )
            self._steps.observation[-1][0] = 1 if ends else entries
        elif mask and not spaces.mask_leaves:
            raise BadData(f"the run's first episode began without an {MASK_KEY}: give one in every call of a new run")

    def _shaped(self, key: str, values: Collection[float]) -> np.ndarray:
        shape = self._shapes.get(key, ())
        return np.array(values).reshape(shape if len(values) == math.prod(shape) else len(values))


class _Checker(StepChecker):
    def culprit(self, rows: int | slice) -> str:
        return _NAME


def _space(text: str, name: str) -> gym.Space:
    try:
        size = _size_in_bytes(described := json.loads(text))
        require(
            size <= _MAX_SPACE_BYTES, f"{name} takes {size:,} bytes, and the limit is {_MAX_SPACE_BYTES:,}: shrink it"
        )
        return space_json.decoded(described)
    except UserError:
        raise
    except Exception as error:  # Gymnasium and NumPy raise many kinds.
        raise UserError(f"{name} is not valid, as {one_line(error):.300} shows: see docs/protocol.md") from None


def _size_in_bytes(described: dict[str, Any]) -> int:
    """Returns the size of a value in a space, from its description. Decoding it would allocate its bounds."""
    if described["type"] in ("Dict", "Tuple"):
        return sum(_size_in_bytes(x[1] if described["type"] == "Dict" else x) for x in described["spaces"])
    dtype = described.get("dtype", "int64")
    require(dtype in _DTYPES, f"a space's dtype must be one of {', '.join(_DTYPES)}, not {dtype!r:.60}")
    shape = (
        described["n"]
        if described["type"] == "MultiBinary"
        else described.get("shape", np.shape(described.get("n", 0)))
    )
    return math.prod(abs(int(size)) for size in np.ravel(shape)) * np.dtype(dtype).itemsize


def _numbers(value: Any) -> np.ndarray:
    """Returns the entries of a number or an array of numbers. Any other value has none."""
    with contextlib.suppress(Exception):
        if (array := np.asarray(value)).dtype.kind in "biuf":
            return array.ravel()
    return np.zeros(0)


def _leaf_value(leaf: Leaf, data: bytes) -> Any:
    array = np.frombuffer(data, leaf.space.dtype).reshape(leaf.space.shape)
    return array.item() if isinstance(leaf.space, gym.spaces.Discrete) else array.copy()
