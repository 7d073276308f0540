"""Typed hyperparameters, as a pytree whose structure does not depend on their values."""

from collections.abc import Mapping
from dataclasses import Field, dataclass, field, replace
from typing import Any, ClassVar, Self, dataclass_transform

import jax
import jax.numpy as jnp

from evorl_ext.agents.declare import Declared, ReadIf, check_fields, declarations, declare
from evorl_ext.errors import InputError, suggest


def hyperparam(
    default: Any,
    doc: str,
    *,
    read_if: ReadIf | None = None,
    run_length: bool = False,
    ends_at: float | str | None = None,
    skips_work: bool = False,
    **bounds: float,
) -> Any:
    """Declare a field of a `Hyperparams` class: a `float`, `int`, `bool` or `Literal`, and optionally `None`.

    Args:
        default: Its value when none is given.
        doc: What it means, for the docs and the config.
        read_if: When the agent reads it, in words and as a function of the settings and hyperparameters that the
            function's arguments name. A search over a value that is never read is refused.
        run_length: Whether a run sets it to its number of updates when it is unset.
        ends_at: The learning rate after that many updates, or the name of the field that holds it.
            A run is not extended at a rate of 0.
        skips_work: Whether a run in which it is always 0 or unset passes that as a Python value, to be tested by `if`.
        **bounds: Any of `gt`, `ge`, `lt` and `le`.

    Returns:
        A dataclass field.
    """
    declared = Declared(doc, bounds, read_if=read_if, run_length=run_length, ends_at=ends_at, skips_work=skips_work)
    return declare(default, declared)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Choice:
    """A name while it is traced. It compares with names as the name itself would."""

    index: Any
    options: tuple[str, ...] = field(metadata={"static": True})

    def __eq__(self, name: object) -> Any:
        if not isinstance(name, Choice) and name not in self.options:
            raise InputError(
                f"A hyperparameter is compared with {name!r}, which it cannot be. {suggest(name, self.options)}"
            )
        return self.index == (name.index if isinstance(name, Choice) else self.options.index(name))

    def __ne__(self, name: object) -> Any:
        return jnp.logical_not(self == name)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Maybe:
    """A number or None while it is traced, so that members can differ in which. Read it with `given_or`."""

    value: Any  # 1 where it is unset, which is safe to divide by
    given: Any


def is_given(optional: Any) -> Any:
    """Whether an optional hyperparameter is set. The answer is traced if the hyperparameter is."""
    return optional.given if isinstance(optional, Maybe) else optional is not None


def given_or(optional: Any, fallback: Any) -> Any:
    """Read an optional hyperparameter. `is None` cannot, as members of a population may differ in whether it is set.

    Args:
        optional: A field of `Hyperparams` whose type allows `None`.
        fallback: What stands in where it is unset.

    Returns:
        Its value, or `fallback`.
    """
    if isinstance(optional, Maybe):
        return jnp.where(optional.given, optional.value, fallback)
    return fallback if optional is None else optional


def is_off(value: Any) -> bool:
    """Whether it is known, while tracing, to be 0 or unset."""
    return value is None or (isinstance(value, int | float) and value == 0)


@dataclass_transform(kw_only_default=True, frozen_default=True)
class Hyperparams:
    """The base of an agent's hyperparameters. A subclass is a frozen dataclass, and a pytree.

    Declare each field with `hyperparam`, and give values by keyword. Any number may be a traced array.
    Sets that differ in any value, a name or None included, can be stacked.

    Attributes:
        READ_IF: The `read_if` of `hyperparam` by field, for a class that keeps these rules in one place.

    Raises:
        TypeError: If a name is not one of its fields.
        InputError: If a value is out of bounds.

    Examples:
        >>> import jax
        >>> import numpy as np
        >>> from evorl_ext.agents import Hyperparams, hyperparam
        >>> class Descent(Hyperparams):
        ...     lr: float = hyperparam(0.5, "The step size.", gt=0)
        >>> population = jax.tree.map(lambda *values: np.array(values), Descent(), Descent(lr=0.25))
        >>> population.lr.tolist()
        [0.5, 0.25]
    """

    READ_IF: ClassVar[Mapping[str, ReadIf]] = {}

    def __init_subclass__(cls) -> None:
        for name, rule in vars(cls).get("READ_IF", {}).items():
            if not isinstance(plain := vars(cls).get(name), Field):
                raise TypeError(f"{cls.__qualname__}.READ_IF names '{name}', which is not a hyperparam of that class.")
            setattr(cls, name, declare(plain.default, plain.metadata["declared"]._replace(read_if=rule)))
        dataclass(frozen=True, kw_only=True)(cls)
        described = (f"{name}: {declared.field()[1].description}" for name, declared in declarations(cls).items())
        cls.__doc__ = "\n".join([f"{cls.__qualname__}, by keyword.\n", *described])
        jax.tree_util.register_pytree_with_keys(cls, cls._flatten, cls._unflatten)

    def __new__(cls, **values: Any) -> Self:
        if unknown := [name for name in values if name not in declarations(cls)]:
            raise TypeError(f"{cls.__qualname__} has no '{unknown[0]}'. {suggest(unknown[0], declarations(cls))}")
        return super().__new__(cls)

    def __post_init__(self) -> None:
        self.check_values({name: [value] for name, value in check_fields(self).items()})
        for name, declared in declarations(type(self)).items():
            if declared.names and not isinstance(getattr(self, name), str | Choice):
                raise InputError(
                    f"{name} must be one of {', '.join(declared.names)}. To vary it, stack whole Hyperparams."
                )

    @classmethod
    def check_values(cls, possible: Mapping[str, Any]) -> None:
        """Raise `InputError` if values can clash. `possible` lists the extremes of each value that is known."""

    def replace(self, **changes: Any) -> Self:
        """Change some values.

        Args:
            **changes: The new values, by name. They are checked as the first ones were.

        Returns:
            A copy with those values.
        """
        return replace(self, **changes)  # type: ignore[type-var]

    def _flatten(self) -> tuple[list[tuple[Any, Any]], None]:
        children = []
        for name, declared in declarations(type(self)).items():
            value = getattr(self, name)
            if declared.names and isinstance(value, str):
                value = Choice(declared.names.index(value), declared.names)
            elif declared.optional and not isinstance(value, Maybe):
                number_type = declared.annotation.__args__[0]
                value = Maybe(number_type(1), False) if value is None else Maybe(value, True)
            children.append((jax.tree_util.GetAttrKey(name), value))
        return children, None

    @classmethod
    def _unflatten(cls, _: None, values: Any) -> Self:
        instance = object.__new__(cls)  # JAX fills pytrees with all kinds of things, so nothing is checked
        vars(instance).update(zip(declarations(cls), values, strict=True))
        return instance
