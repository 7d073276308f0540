"""What a task's actions and observations look like. It imports no JAX."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from evorl_ext import words
from evorl_ext.errors import InputError

USUAL_MASK = "action_mask"  # Gymnasium's and PettingZoo's name for the flags of the legal actions
_DEEPEST = 8
_LEAST_SIDE = 4  # of an image
_MOST_CATEGORIES = 10_000  # in one part
GRID_CATEGORIES = 16  # that a cell of a grid can name


class ActionPart(NamedTuple):
    """One array of an action that is a dict or a tuple."""

    path: tuple[str | int, ...]  # a dict's keys, and a tuple's places
    shape: tuple[int, ...]
    dtype: str
    start: int  # of its entries, in the one vector that agents give

    @property
    def name(self) -> str:
        return "/".join(map(str, self.path))

    @property
    def at(self) -> slice:
        return slice(self.start, self.start + math.prod(self.shape))


@dataclass(frozen=True, eq=False)
class Box:
    """Continuous actions of any shape.

    Attributes:
        low: The least value of each entry.
        high: The greatest value of each entry.
        dtype: Their type. With an integer one they are amounts that come in whole numbers, and each is rounded
            before it is sent.
    """

    low: np.ndarray
    high: np.ndarray
    dtype: str = "float32"
    kind: ClassVar[str] = "continuous"
    counts: ClassVar[tuple[int, ...]] = ()

    @classmethod
    def within(cls, low: Any, high: Any, dtype: Any = "float32") -> "Box":
        """The widest box of float32 bounds that stays within those given. The nearest float32 to 0.1 is above it."""
        low, high = (np.atleast_1d(np.asarray(bound, np.float64)) for bound in (low, high))
        near_low, near_high = low.astype(np.float32), high.astype(np.float32)
        inner_low = np.where(near_low < low, np.nextafter(near_low, np.float32(np.inf)), near_low)
        inner_high = np.where(near_high > high, np.nextafter(near_high, np.float32(-np.inf)), near_high)
        is_held = inner_low > inner_high  # no float32 lies within
        # JAX has no 64-bit types by default, and the 32-bit ones are members of the same space.
        name = np.dtype(dtype).name.replace("64", "32")
        return cls(np.where(is_held, near_low, inner_low), np.where(is_held, near_high, inner_high), name)

    @property
    def size(self) -> int:
        return np.size(self.low)

    @property
    def shape(self) -> tuple[int, ...]:
        return np.shape(self.low)


@dataclass(frozen=True, eq=False)
class Mixed(Box):
    """A dict or a tuple of spaces as one vector: its amounts, and then any choices, each as its option's number.

    So any agent for continuous actions can take it, with choices that are rounded. SAC and PPO draw them as choices.
    """

    parts: tuple[ActionPart, ...] = ()
    choices: tuple[int, ...] = ()  # the options of each

    @functools.cached_property
    def is_whole(self) -> np.ndarray:
        """Which entries come in whole numbers."""
        flags = np.zeros(self.size, bool)
        for part in self.parts:
            flags[part.at] = is_integer(part.dtype)
        return flags


@dataclass(frozen=True)
class Discrete:
    """One action out of several, as a scalar integer.

    Attributes:
        size: How many there are.
        start: The number of the first.
    """

    size: int
    start: int = 0
    kind: ClassVar[str] = "discrete"
    shape: ClassVar[tuple[int, ...]] = ()

    @property
    def counts(self) -> tuple[int, ...]:
        return (self.size,)


class MultiDiscrete:
    """Several choices at once, as an array of integers.

    Args:
        options: How many options each choice has, in the action's shape.
        start: The number of the first option, for all choices or for each.
    """

    kind: ClassVar[str] = "multi-discrete"
    parts: tuple[ActionPart, ...] = ()  # where it stands for a dict or a tuple of choices

    def __init__(self, options: Any, start: Any = 0) -> None:
        options = np.atleast_1d(options)
        if options.dtype.kind not in "iu" or options.min(initial=1) < 1 or not options.size:
            raise InputError(f"MultiDiscrete needs whole numbers of options, each 1 or more, not {options.tolist()}.")
        self.counts: tuple[int, ...] = tuple(options.ravel().tolist())
        self.shape, self.size = options.shape, sum(self.counts)
        self.start = np.broadcast_to(start, options.shape).astype(np.int32)

    def __repr__(self) -> str:
        return f"MultiDiscrete({np.reshape(self.counts, self.shape).tolist()})"


Actions = Box | Discrete | MultiDiscrete


def parts_of(actions: Actions) -> tuple[ActionPart, ...]:
    """Empty unless an action is a dict or a tuple."""
    return actions.parts if isinstance(actions, Mixed | MultiDiscrete) else ()


def mixed_choices(actions: Actions) -> tuple[int, ...]:
    """The options of the choices that follow an action's amounts."""
    return actions.choices if isinstance(actions, Mixed) else ()


def bounds(actions: Actions) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest value of each entry, as float32 vectors."""
    if isinstance(actions, Box):
        return np.ravel(actions.low).astype(np.float32), np.ravel(actions.high).astype(np.float32)
    first = np.ravel(actions.start).astype(np.float32)
    return first, first + np.array(actions.counts, np.float32) - 1


def beyond(low: Any, high: Any, actions: Actions) -> np.ndarray:
    """Which entries of those bounds pass the space's own, by more than rounding."""
    least, most = bounds(actions)
    rounding = 1e-5 * (most - least) + np.spacing(np.maximum(-least, most))
    return np.maximum(least - np.ravel(low), np.ravel(high) - most) > rounding


def action_dim(actions: Actions) -> int:
    """The numbers in one action."""
    return actions.size if isinstance(actions, Box) else len(actions.counts)


def policy_shape(actions: Actions) -> tuple[int, ...] | None:
    """The shape that a policy must give its actions, if that is not a plain vector's or a single choice's."""
    return actions.shape if len(actions.shape) > 1 or isinstance(actions, MultiDiscrete) else None


def policy_dtype(actions: Actions) -> str | None:
    """The type that a policy must give its amounts, if that is not float32."""
    return actions.dtype if isinstance(actions, Box) and actions.dtype != "float32" else None


def nearest_member(actions: Actions, action: Any, xp: Any = np) -> Any:
    """The action within the bounds, and rounded if it must be whole. NaN stays NaN. `xp` is numpy or jax.numpy."""
    if isinstance(actions, Box):
        low, high, is_whole = np.asarray(actions.low, "f"), np.asarray(actions.high, "f"), is_integer(actions.dtype)
    else:
        low, high = (bound.reshape(actions.shape) for bound in bounds(actions))
        is_whole = True
    # Unlike a clip, this leaves the derivative whole at a bound.
    action = xp.where(action < low, low, xp.where(action > high, high, action))
    if isinstance(actions, Mixed):
        return xp.where(actions.is_whole, xp.round(action), action)
    return xp.round(action) if is_whole else action


def middle_action(actions: Actions) -> tuple[float, ...]:
    """The middle of each range, which stands in for the last action at an episode's start."""
    middle = nearest_member(actions, np.mean(bounds(actions), axis=0).reshape(actions.shape))
    return tuple(np.ravel(middle).tolist())


def is_integer(dtype: str) -> bool:
    return np.dtype(dtype).kind != "f"


def has_no_legal_option(flags: Any, counts: Sequence[int]) -> Any:
    """Whether a mask leaves some choice with no option. `flags` has the choices' options one after another."""
    is_stuck = False
    for count, end in zip(counts, itertools.accumulate(counts), strict=True):
        is_stuck = is_stuck | ~(flags[..., end - count : end] > 0).any(axis=-1)
    return is_stuck


@dataclass(frozen=True)
class Part:
    """One array of an observation. Its `name` is a path such as `arm/0`, or empty if it is the whole."""

    name: str
    shape: tuple[int, ...]
    dtype: str = "float32"  # or, for an image, `uint8` or `bool`
    top: float = 1.0  # the value of an image's brightest pixel
    options: tuple[int, ...] = ()  # the least and the greatest value, if each entry names a category
    is_grid: bool = False  # an image whose entries name categories, from 0
    is_text: bool = False  # its entries are those that `words.encoded` makes of a string

    @classmethod
    def of(cls, name: str, shape: Sequence[int], dtype: Any) -> "Part":
        part = cls(name, tuple(map(int, shape)), str(dtype), 255.0 if str(dtype) == "uint8" else 1.0)
        return part if part.is_bytes and part.is_image else cls(name, part.shape)

    @classmethod
    def of_categories(cls, name: str, shape: tuple[int, ...], counts: Any, start: Any) -> "Part":
        """Each entry names one of `counts` options, from `start`. Too many to make one-hot are read as amounts."""
        least, most = int(np.min(start)), int(np.max(start + counts - 1))
        is_few = (most - least + 1) * math.prod(shape) <= _MOST_CATEGORIES
        return cls(name, shape, options=(least, most) if is_few else ())

    @classmethod
    def of_text(cls, name: str) -> "Part":
        return cls(name, (words.SLOTS,), is_text=True)

    @property
    def could_be_a_grid(self) -> bool:
        """By its shape."""
        is_flat = len(self.shape) < 2 or bool(self.options)
        return not is_flat and min(self.shape[self.sides : self.sides + 2]) >= _LEAST_SIDE

    def as_grid(self) -> "Part":
        return Part(self.name, self.shape, self.dtype if self.is_bytes else "int32", GRID_CATEGORIES, is_grid=True)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_bytes(self) -> bool:
        return self.dtype in ("uint8", "bool")

    @property
    def sides(self) -> int:
        """The first of the two axes of an image's height and width. The other axes are channels."""
        channels_last = len(self.shape) > 2 and self.shape[-3] >= min(self.shape[-2:])
        return len(self.shape) - (3 if channels_last else 2)

    @property
    def is_image(self) -> bool:
        """A small matrix of floats is features."""
        if self.is_grid:
            return True
        if len(self.shape) < 2 or self.options:
            return False
        least = _LEAST_SIDE if len(self.shape) > 2 or self.dtype == "uint8" else 4 * _LEAST_SIDE
        return min(self.shape[self.sides : self.sides + 2]) >= least

    def __str__(self) -> str:
        return f"{self.name} {self.shape}".strip()


@dataclass(frozen=True)
class ObsSpec:
    """An observation's parts, in the order in which they make up the one vector that agents see."""

    parts: tuple[Part, ...]

    def __post_init__(self) -> None:
        # Bytes come last, so that a buffer can keep them apart.
        object.__setattr__(self, "parts", tuple(sorted(self.parts, key=lambda part: part.is_bytes)))

    @classmethod
    def of(cls, obs: Any) -> "ObsSpec":
        """From one observation: an array, or dicts and tuples of them."""
        parts = [Part.of(name, np.shape(leaf), getattr(leaf, "dtype", float)) for name, leaf in leaves(obs)]
        if not parts:
            raise InputError("the observation is empty.")
        return cls(tuple(parts))

    @classmethod
    def vector(cls, size: int) -> "ObsSpec":
        return cls((Part("", (size,)),))

    @classmethod
    def from_json(cls, stored: Mapping[str, Any] | None) -> "ObsSpec | None":
        """The reverse of `dataclasses.asdict`."""
        if stored is None:
            return None
        parts = (Part(**part | {key: tuple(part[key]) for key in ("shape", "options")}) for part in stored["parts"])
        return cls(tuple(parts))

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)

    @property
    def names(self) -> tuple[str, ...]:
        """Empty for a single array."""
        return tuple(part.name for part in self.parts if part.name)

    @property
    def pixels(self) -> int:
        """The entries, at the vector's end, that fit in a byte."""
        return sum(part.size for part in self.parts if part.is_bytes)

    @property
    def needs_encoding(self) -> bool:
        return any(part.is_image or part.options for part in self.parts)

    @property
    def form(self) -> dict[str, Any]:
        """What two specs must share to mean the same: each part's size, or its shape if it is an image."""
        return {part.name: part.shape if part.is_image else part.size for part in self.parts}

    def places(self) -> dict[Part, slice]:
        ends = itertools.accumulate(part.size for part in self.parts)
        return {part: slice(end - part.size, end) for part, end in zip(self.parts, ends, strict=True)}

    def measured(self, but: str | None = None) -> np.ndarray:
        """Which entries are amounts, to be standardised: not images, categories, text or the part named `but`."""
        flags = [not (part.is_image or part.options or part.is_text or part.name == but) for part in self.parts]
        return np.repeat(flags, [part.size for part in self.parts])

    def entries(self, names: Sequence[str]) -> np.ndarray:
        """Which entries belong to the parts with those names."""
        return np.repeat([part.name in names for part in self.parts], [part.size for part in self.parts])

    def without(self, names: Sequence[str]) -> "ObsSpec":
        return ObsSpec(tuple(part for part in self.parts if part.name not in names))

    def padded(self, vector: Any, names: Sequence[str], xp: Any = np) -> Any:
        """A vector that is `without` those parts, with zeros in their places."""
        if not names:
            return vector
        places, pieces = self.without(names).places(), []
        for part in self.parts:
            is_given = part in places
            pieces.append(vector[..., places[part]] if is_given else xp.zeros((*vector.shape[:-1], part.size), "f"))
        return xp.concatenate(pieces, axis=-1)

    def as_numbers(self) -> "ObsSpec":
        """The same vector, with every part a plain list of numbers."""
        return ObsSpec(tuple(Part(part.name, (part.size,)) for part in self.parts))

    def flatten(self, obs: Any, xp: Any = np) -> Any:
        """As float32. The parts may share leading axes. `xp` is numpy or jax.numpy."""
        rows = []
        for part in self.parts:
            given = entry(obs, part.name, self.names)
            array = xp.asarray(words.encoded(given) if part.is_text else given, xp.float32)
            lead = array.shape[: max(array.ndim - len(part.shape), 0)]
            if array.shape != (*lead, *part.shape):
                if array.size != part.size or array.ndim >= len(part.shape) > 1:
                    what = f"observation's '{part.name}'" if part.name else "observation"
                    raise InputError(f"The {what} has shape {array.shape}, and must have {part.shape}.")
                lead = ()
            rows.append(array.reshape(*lead, part.size))
        if len({row.shape[:-1] for row in rows}) > 1:
            if any(row.size != row.shape[-1] for row in rows):
                raise InputError(f"The observation's parts differ in their leading axes. Their shapes must be {self}.")
            rows = [row.ravel() for row in rows]
        return rows[0] if len(rows) == 1 else xp.concatenate(rows, axis=-1)

    def unflatten(self, vector: Any) -> dict[str, Any]:
        """Each part by its name, in its own shape. A single array is named `obs`."""
        lead = vector.shape[:-1]
        return {part.name or "obs": vector[..., at].reshape(*lead, *part.shape) for part, at in self.places().items()}

    def nested(self, vector: Any) -> Any:
        """One observation in the simulator's form: an array, or dicts and tuples of them."""
        whole: dict[str, Any] = {}
        for part, at in self.places().items():
            array = vector[at].reshape(part.shape).astype(np.int32 if part.options else part.dtype)
            if part.options and isinstance(array, np.ndarray) and not part.shape:
                array = int(array)  # so that it can be a key
            if not part.name:
                return array
            *path, name = part.name.split("/")
            functools.reduce(lambda section, key: section.setdefault(key, {}), path, whole)[name] = array
        return _with_tuples(whole)

    def with_past(self, size: int) -> "ObsSpec":
        """With so many more numbers, after the others and before any bytes."""
        if not self.names and not self.needs_encoding:
            return ObsSpec.vector(self.size + size)
        named = (part if part.name else dataclasses.replace(part, name="obs") for part in self.parts)
        return ObsSpec((*named, Part("the past", (size,))))

    def __str__(self) -> str:
        return ", ".join(map(str, self.parts))


class Spaces(NamedTuple):
    """What an environment or a dataset says of a task's form."""

    obs_spec: ObsSpec
    actions: Actions

    @property
    def obs_dim(self) -> int:
        return self.obs_spec.size


def _with_tuples(node: Any) -> Any:
    """A tuple's parts are named by their places."""
    if not isinstance(node, dict):
        return node
    places = [str(place) for place in range(len(node))]
    if node.keys() == set(places):
        return tuple(_with_tuples(node[place]) for place in places)
    return {name: _with_tuples(child) for name, child in node.items()}


def _children(node: Any) -> dict[str, Any] | None:
    if hasattr(node, "_asdict"):
        node = node._asdict()
    elif dataclasses.is_dataclass(node):
        node = vars(node)
    if isinstance(node, Mapping):
        return {str(key): node[key] for key in sorted(node, key=str)}
    return {str(i): child for i, child in enumerate(node)} if isinstance(node, tuple | list) else None


def leaves(obs: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """An observation's arrays by their paths, in sorted order. A list of numbers is one array."""
    children = None if isinstance(obs, list) and all(map(np.isscalar, obs)) else _children(obs)
    if children is None:
        if obs is not None:
            yield path, obs
        return
    if path.count("/") > _DEEPEST:
        raise InputError(f"the observation '{path}' is nested too deeply.")
    for name, child in children.items():
        yield from leaves(child, f"{path}/{name}" if path else name)


def entry(obs: Any, path: str, needed: Sequence[str]) -> Any:
    """The array at `path`, which is one of those `needed`."""
    rest = path
    while rest:
        children = _children(obs) or {}
        name, _, rest = (rest, "", "") if rest in children else rest.partition("/")
        if name not in children:
            raise InputError(f"The observation has no '{path}'; it needs {', '.join(needed)}.")
        obs = children[name]
    return obs


def usual_mask(spec: ObsSpec, actions: Actions) -> str | None:
    """`USUAL_MASK`, if the observation has a part of that name with a flag for each option."""
    fits = any(part.name == USUAL_MASK and part.size == sum(actions.counts) for part in spec.parts)
    return USUAL_MASK if fits else None
