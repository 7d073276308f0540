"""How an agent declares a setting or a hyperparameter. Its checks, config key and docs all come from that."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, get_args, get_type_hints

import numpy as np
from pydantic import BaseModel, Field, create_model

from evorl_ext.errors import InputError, suggest
from evorl_ext.schema import Section, options_of
from evorl_ext.validation import validate

# When an agent reads a value: in words, and as a test of the settings and hyperparameters that its arguments name.
ReadIf = tuple[str, Callable[..., Any]]


class Declared(NamedTuple):
    """All that is known of one setting or hyperparameter."""

    doc: str = ""
    bounds: Any = None  # pydantic's `gt`, `ge`, `lt`, `le` and `min_length`
    part: bool = False  # it may be an object of the user's
    read_if: ReadIf | None = None
    run_length: bool = False  # a run sets it to its own length when it is unset
    ends_at: float | str | None = None  # the last rate of a schedule of that length, or the field that holds it
    skips_work: bool = False  # the agent leaves work out while it is `is_off`
    annotation: Any = None
    default: Any = None

    def field(self, **more: Any) -> tuple[Any, Any]:
        """For pydantic's `create_model`."""
        doc = self.doc
        if self.read_if:
            doc += f" It is read only if {self.read_if[0]}."
        if self.run_length:
            doc += " Unset is the run's length, and in a loop of your own, never."
        return self.annotation, Field(self.default, description=doc, **(self.bounds or {}), **more)

    @property
    def optional(self) -> bool:
        return type(None) in get_args(self.annotation)

    @property
    def names(self) -> tuple[str, ...]:
        """The options of a `Literal`."""
        return tuple(option for option in options_of(self.annotation) if isinstance(option, str))


def declare(default: Any, declared: Declared) -> Any:
    return dataclasses.field(default=default, metadata={"declared": declared})


def setting(default: Any, doc: str, **bounds: Any) -> Any:
    """A field of an agent that may change a shape, and so is compiled in."""
    return declare(default, Declared(doc, bounds))


def part(default: Any, doc: str) -> Any:
    """A setting that takes the user's own module or function."""
    return declare(default, Declared(doc, part=True))


def declarations(cls: Any) -> dict[str, Declared]:
    """A dataclass's fields that have a default."""
    return _declarations(cls)


@functools.cache
def _declarations(cls: type) -> dict[str, Declared]:
    hints = get_type_hints(cls, include_extras=True)
    return {
        field.name: field.metadata.get("declared", Declared())._replace(
            annotation=hints[field.name], default=field.default
        )
        for field in dataclasses.fields(cls)
        if field.default is not dataclasses.MISSING
    }


@functools.cache
def _model(cls: type) -> type[BaseModel]:
    fields: Any = {name: declared.field() for name, declared in declarations(cls).items() if not declared.part}
    return create_model(cls.__name__, __base__=Section, __config__={"arbitrary_types_allowed": True}, **fields)


def check_fields(instance: Any) -> dict[str, Any]:
    """Check the fields that hold plain Python values, give them their declared types, and return them."""
    for name, declared in declarations(type(instance)).items():
        value = getattr(instance, name)
        if declared.part and declared.names and isinstance(value, str) and value not in declared.names:
            raise InputError(f"{name}: unknown value {value!r}. {suggest(value, declared.names)}")
    model = _model(type(instance))  # type: ignore[arg-type]
    given = {name: getattr(instance, name) for name in model.model_fields}
    given = {name: value.item() if isinstance(value, np.generic) else value for name, value in given.items()}
    plain = {name: value for name, value in given.items() if isinstance(value, int | float | str | list | tuple | None)}
    checked = validate(model, plain)
    for name in plain:
        object.__setattr__(instance, name, getattr(checked, name))
    return {name: getattr(checked, name) for name in plain}
