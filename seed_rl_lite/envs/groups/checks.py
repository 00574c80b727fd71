"""Rejects bad data as soon as an environment returns it, so that the error can name that environment."""

import contextlib
import numbers
import reprlib
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from seed_rl_lite.envs.sets import SetFault, padded
from seed_rl_lite.envs.source import EnvSource
from seed_rl_lite.envs.spaces import MASK_KEY, Leaf
from seed_rl_lite.envs.steps import Steps
from seed_rl_lite.errors import BadData

_API = (
    "reset(*, seed, options) must return (observation, info), and step(action) must return (observation, reward, "
    "terminated, truncated, info)"
)
_WEIGH = (
    "a reward must be one number, so weigh its parts in the reward() of a gymnasium.RewardWrapper (in a vector "
    "environment, the rewards() of a VectorRewardWrapper), and pass that as --env_wrappers=module:Class"
)


class StepChecker:
    """Writes and checks the rows of one group, whose first environment has number `first`."""

    def __init__(self, source: EnvSource, steps: Steps, first: int) -> None:
        self._source, self._steps, self._first = source, steps, first
        self._observed = observed = list(zip(source.spaces.own_leaves, steps.observation, strict=False))
        self._floats = [("reward", steps.reward)]
        self._floats += [(leaf.name("observation"), x) for leaf, x in observed if x.dtype.kind == "f"]
        self._discrete = [(leaf, x.reshape(len(x), -1)) for leaf, x in observed if leaf.choices is not None]
        self._masks = [steps.observation[i].reshape(len(steps.done), -1) for i in source.spaces.mask_leaves]
        runs = [(size, bool(x.groups)) for x in source.spaces.mask_parts for size in x.groups or [x.size]]
        self._run_starts = np.cumsum([0, *(size for size, _ in runs[:-1])])
        self._may_be_empty = ~np.array([needed for _, needed in runs], bool)

    def writer(self) -> Callable[[int, Any], None]:
        """Returns a function `write(row, observation)`, which is fast if the shape and dtype already match."""
        writers = [self._leaf_writer(leaf, array) for leaf, array in self._observed]
        if not self._observed[0][0].path:
            return writers[0]

        def write(row: int, observation: Any) -> None:
            observation = self._padded(observation, row)
            for (leaf, _), write_leaf in zip(self._observed, writers, strict=True):
                write_leaf(row, self._picked(leaf, observation, row))

        return write

    def write_all(self, observation: Any) -> None:
        """Writes a vector environment's batch of observations."""
        observation = self._padded(observation, slice(None))
        for leaf, array in self._observed:
            self.put(array, slice(None), self._picked(leaf, observation, 0), leaf.name("observation"))

    def put(self, array: np.ndarray, rows: int | slice, value: Any, name: str) -> None:
        """Writes `value` into `array[rows]`, or raises `BadData` if it does not fit.

        NumPy alone would silently broadcast, wrap or truncate some values. Rounding to a float dtype is allowed.
        """
        target = array[rows, ...]
        try:
            given = np.asarray(value)
        except ValueError:
            given = np.asarray(None)
        if given.dtype == object and all(isinstance(x, numbers.Real) for x in given.flat):
            given = given.astype(np.float64)
        if given.dtype.kind not in "biuf":
            raise self._bad(rows, f"the {name} {_shown(value)}", "return numbers")
        if given.shape != target.shape and given.squeeze().shape != target.squeeze().shape:
            fault = f"the {name} {_shown(value)} of shape {given.shape}, not {target.shape}"
            remedy = "correct it, or its space"
            if array is self._steps.reward:
                remedy = _WEIGH if given.size > target.size else "return one number for each environment"
            raise self._bad(rows, fault, remedy)
        given = given.reshape(target.shape)
        if given.dtype == target.dtype:
            target[...] = given
            return
        with np.errstate(all="ignore"):
            target[...] = given
        if target.dtype.kind != "f" and (lost := target != given).any():
            fault = f"{given[lost].flat[0]} in the {name}, which its dtype {target.dtype} cannot hold"
            raise self._bad(rows, fault, "correct the space's dtype, or convert the values")

    def put_rewards(self, rewards: Sequence[Any]) -> None:
        """Writes one reward for each environment. A reward may be an array with one element."""
        with contextlib.suppress(ValueError):
            if (together := np.array(rewards)).ndim == 1 and together.dtype.kind in "biuf":
                self._steps.reward[:] = together
                return
        for row, reward in enumerate(rewards):
            self.put(self._steps.reward, row, reward, "reward")

    def flag(self, row: int, value: Any) -> bool:
        """Returns a `terminated` or `truncated` value as a bool, or raises `BadData` if it is not a scalar or None."""
        if value is None or (np.size(value) == 1 and np.asarray(value).dtype.kind in "biuf"):
            return bool(value)
        raise self._bad(row, f"{_shown(value)} for terminated or truncated", _API)

    def opened(self, result: Any, row: int) -> tuple[Any, Any]:
        """Checks the result of `reset`, and returns it as (observation, info).

        The type of `info` is checked too, because the old Gym API's bare observation may also have two entries.
        """
        if isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], Mapping | list | None):
            return result[0], result[1]
        raise self._bad(row, f"{_shown(result)} from reset()", _API)

    def explain(self, error: Exception, row: int) -> None:
        """Raises `BadData` if `error`, from our code or a Gymnasium wrapper, shows a non-Gymnasium API."""
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        module, text = frame.f_globals.get("__name__", ""), str(error)
        ours = module.startswith(("gymnasium.", "seed_rl_lite.")) and ("unpack" in text or ".reset() " in text)
        if ours or (frame.f_code.co_name == "step" and "expected 5, got 4" in text):
            which = f"environment {self._first + row} of {self._source.name}"
            raise BadData(f"{which} does not follow Gymnasium's API ({text}): {_API}") from None

    def check(self) -> None:
        """Raises `BadData` for a non-finite value, a discrete value out of range, or a mask that allows no action."""
        for name, values in self._floats:
            if not (finite := np.isfinite(values)).all():
                self._refuse(finite, values, f"a NaN or infinite {name}", f"keep it finite in {values.dtype}")
        for leaf, values in self._discrete:
            indices = values - np.ravel(leaf.space.start)
            if not (inside := (indices >= 0) & (indices < leaf.choices)).all():
                fault = f"a discrete {leaf.name('observation')} outside its space {leaf.space}"
                self._refuse(inside, values, fault, "change one of the two")
        if self._masks:
            masks, entries = np.concatenate(self._masks, 1), self._source.spaces.mask_entries
            masks = masks if entries is None else masks[:, entries]
            possible = np.logical_or.reduceat(masks != 0, self._run_starts, axis=1) | self._may_be_empty
            if not (good := possible.all(1) | self._steps.done).all():
                self._refuse(good, masks, f"an {MASK_KEY} that allows no action", "allow one, or end the episode")

    def culprit(self, rows: int | slice) -> str:
        """Returns the name, for messages, of what wrote `rows`."""
        which = "the vector version" if isinstance(rows, slice) else f"environment {self._first + rows}"
        if (game := self._source.game) and not isinstance(rows, slice):
            return f"{self._source.name}, for the player {game.players[rows % len(game.players)]!r},"
        return f"{which} of {self._source.name}"

    def _leaf_writer(self, leaf: Leaf, array: np.ndarray) -> Callable[[int, Any], None]:
        name, shape, dtype = leaf.name("observation"), array.shape[1:], array.dtype
        fitting = (dtype, np.dtype(np.float64)) if dtype == np.float32 else (dtype,)
        takes_int = shape == () and dtype == np.int64

        def write(row: int, value: Any) -> None:
            if (type(value) is np.ndarray and value.shape == shape and value.dtype in fitting) or (
                takes_int and type(value) is int and abs(value) < 2**63
            ):
                array[row] = value
            else:
                self.put(array, row, value, name)

        return write

    def _padded(self, observation: Any, rows: int | slice) -> Any:
        if (options := self._source.spaces.set_options) is None:
            return observation
        try:
            return padded(self._source.spaces.unpadded, observation, options.size, isinstance(rows, slice))
        except SetFault as fault:
            raise self._bad_set(rows, fault) from None

    def _bad_set(self, rows: int | slice, fault: SetFault) -> Exception:
        return self._bad(rows, *fault.args)

    def _picked(self, leaf: Leaf, observation: Any, row: int) -> Any:
        try:
            return leaf.pick(observation)
        except (LookupError, TypeError):
            fault = f"the observation {_shown(observation)}, which lacks {'/'.join(map(str, leaf.path))}"
            raise self._bad(row, fault, "give it the structure of its space") from None

    def _refuse(self, good: np.ndarray, values: np.ndarray, fault: str, remedy: str) -> None:
        where = tuple(np.argwhere(~good)[0])
        raise self._bad(int(where[0]), f"{fault} ({_shown(values[where].tolist())})", remedy)

    def _bad(self, rows: int | slice, fault: str, remedy: str) -> BadData:
        return BadData(f"{self.culprit(rows)} returned {fault}: {remedy}")


def _shown(value: Any) -> str:
    return " ".join(reprlib.repr(value).split())
