"""The base of every config section."""

from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationInfo, field_validator

FLOAT32_MIN, FLOAT32_MAX = 1.2e-38, 3.4e38
INT32_MAX = 2**31 - 1
MOST_EPISODES = 10**6


def options_of(annotation: Any) -> tuple[Any, ...]:
    """The values of a type that is not a number: a `Literal`'s names, or False and True."""
    kinds = (annotation, *get_args(annotation))
    if bool in kinds:
        return (False, True)
    return tuple(option for kind in kinds if get_origin(kind) is Literal for option in get_args(kind))


class Section(BaseModel):
    """Frozen settings that refuse unknown keys, and numbers that a compiled step cannot hold."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, ser_json_inf_nan="constants")

    @field_validator("*", mode="before")
    @classmethod
    def _true_is_not_a_number(cls, value: Any, info: ValidationInfo) -> Any:
        kind = cls.model_fields[str(info.field_name)].annotation
        if isinstance(value, bool) and bool not in (kind, *get_args(kind)):
            raise ValueError("this key does not take true or false")
        return value

    @field_validator("*")
    @classmethod
    def _fits_32_bits(cls, value: Any) -> Any:
        if isinstance(value, int | float) and abs(value) > (INT32_MAX if type(value) is int else FLOAT32_MAX):
            raise ValueError("the number does not fit in 32 bits")
        if isinstance(value, float) and 0 < abs(value) < FLOAT32_MIN:
            raise ValueError("the number is so small that it is 0 in 32 bits")
        return value
