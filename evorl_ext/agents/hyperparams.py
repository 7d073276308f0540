"""Typed hyperparameters, as a pytree whose structure does not depend on their values."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self, dataclass_transform

import jax
import jax.numpy as jnp

from evorl_ext.agents.declare import Declared, check_fields, declarations, declare
from evorl_ext.errors import InputError, suggest


def hyperparam(
    default: Any,
    doc: str,
    *,
    read_if: tuple[str, Callable[..., Any]] | None = None,
    run_length: bool = False,
    ends_at: float | str | None = None,
    skips_work: bool = False,
    **bounds: float,
) -> Any:
    """Declare a field of a `Hyperparams` class: a `float`, `int`, `bool` or `Literal`, and optionally `None`.

    `bounds` are any of `gt`, `ge`, `lt` and `le`.
    `read_if` says when the agent reads it, in words and as a function of the values that its arguments name.
    With `run_length`, a run sets it to its number of updates when it is unset.
    `ends_at` is the learning rate after that many, or the name of its field. A run is not extended at a rate of 0.
    With `skips_work`, a run in which it is always 0 or unset passes that as a Python value, to be tested by `if`.
    """
    return declare(
        default, Declared(doc, bounds, read_if=read_if, run_length=run_length, ends_at=ends_at, skips_work=skips_work)
    )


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
    return optional.given if isinstance(optional, Maybe) else optional is not None


def given_or(optional: Any, fallback: Any) -> Any:
    """An optional hyperparameter's value, or `fallback` where it is unset."""
    if isinstance(optional, Maybe):
        return jnp.where(optional.given, optional.value, fallback)
    return fallback if optional is None else optional


def is_off(value: Any) -> bool:
    """Whether it is known, while tracing, to be 0 or unset."""
    return value is None or (isinstance(value, int | float) and value == 0)


@dataclass_transform(kw_only_default=True, frozen_default=True)
class Hyperparams:
    """The base of an agent's hyperparameters. A subclass is a frozen dataclass, and a pytree.

    Any number may be a traced array. Sets that differ in any value, a name or None included, can be stacked.
    A wrong name raises `TypeError`, and a value out of bounds `InputError`.
    """

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, kw_only=True)(cls)
        described = (f"{name}: {own.field()[1].description}" for name, own in declarations(cls).items())
        cls.__doc__ = "\n".join([f"{cls.__qualname__}, by keyword.\n", *described])
        jax.tree_util.register_pytree_with_keys(cls, cls._flatten, cls._unflatten)

    def __new__(cls, **values: Any) -> Self:
        if unknown := [name for name in values if name not in declarations(cls)]:
            raise TypeError(f"{cls.__qualname__} has no '{unknown[0]}'. {suggest(unknown[0], declarations(cls))}")
        return super().__new__(cls)

    def __post_init__(self) -> None:
        self.check_values({name: [value] for name, value in check_fields(self).items()})
        for name, own in declarations(type(self)).items():
            if own.names and not isinstance(getattr(self, name), str | Choice):
                raise InputError(f"{name} must be one of {', '.join(own.names)}. To vary it, stack whole Hyperparams.")

    @classmethod
    def check_values(cls, possible: Mapping[str, Any]) -> None:
        """Raise `InputError` if values can clash. `possible` lists the extremes of each value that is known."""

    def replace(self, **changes: Any) -> Self:
        """A copy with some values changed."""
        return replace(self, **changes)  # type: ignore[type-var]

    def _flatten(self) -> tuple[list[tuple[Any, Any]], None]:
        def traceable(value: Any, own: Declared) -> Any:
            if own.names and isinstance(value, str):
                return Choice(own.names.index(value), own.names)
            if own.optional and not isinstance(value, Maybe):
                return Maybe(own.annotation.__args__[0](1) if value is None else value, value is not None)
            return value

        fields = declarations(type(self)).items()
        return [(jax.tree_util.GetAttrKey(name), traceable(getattr(self, name), own)) for name, own in fields], None

    @classmethod
    def _unflatten(cls, _: None, values: Any) -> Self:
        made = object.__new__(cls)  # JAX fills pytrees with all kinds of things, so nothing is checked
        vars(made).update(zip(declarations(cls), values, strict=True))
        return made
