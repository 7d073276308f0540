"""Turns pydantic's findings into one message that names the key."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError

from evorl_ext.errors import InputError, suggest
from evorl_ext.schema import options_of

Model = TypeVar("Model", bound=BaseModel)
_EXAMPLES = {
    ".space.": "{low: 0.1, high: 1} or {choices: [...]}",
    ".randomize.": "{low: 0.8, high: 1.2}",
    ".limits.": '{cost: "obs[0] > 1", at_most: 5}',
    ".reward.terms": 'terms by name, as in {effort: "-square(action)"}',
}


def validate(model: type[Model], raw: Any, prefix: str = "", also_known: Iterable[str] = ()) -> Model:
    """`raw` as a `model`, whose keys start with `prefix`. Typos are matched to `also_known` too."""
    try:
        return model.model_validate(raw)
    except ValidationError as error:
        # A typo is the likely cause of a missing key, so it comes first.
        first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise InputError(_describe(model, first, prefix, list(also_known))) from None


def _describe(model: type[BaseModel], problem: Mapping[str, Any], prefix: str, also_known: list[str]) -> str:
    path, annotation = [prefix] if prefix else [], model
    holder: Any = model
    for part in problem["loc"]:
        if get_origin(annotation) is dict:
            annotation = get_args(annotation)[1]
        elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
            holder, field = annotation, annotation.model_fields.get(part)
            annotation = field.annotation if field else None  # type: ignore[assignment]
        else:
            break  # the rest names a list's item or a union's branch
        path.append(str(part))
    key, given = ".".join(path), problem["input"]

    match problem["type"]:
        case "extra_forbidden":
            section = "".join(f"{part}." for part in path[:-1])
            elsewhere = [known for known in [*also_known, *all_keys(model)] if known.endswith(f".{path[-1]}")]
            hint = suggest(path[-1], holder.model_fields)
            if elsewhere and not difflib.get_close_matches(path[-1], holder.model_fields, cutoff=0.9):
                return f"Unknown key {key}. Did you mean '{elsewhere[0]}'?"
            return f"Unknown key {key}. " + hint.replace("mean '", f"mean '{section}")
        case "missing":
            return f"{key} is missing from the config."
        case "literal_error":
            return f"{key}: unknown value {given!r}. {suggest(given, options_of(annotation))}"
        case "model_type" | "dict_type":
            example = next((text for part, text in _EXAMPLES.items() if part in f".{key}"), "a section of keys")
            return f"{key} must be {example}, not {given!r}."
        case "tuple_type":
            return f"{key} must be a list, such as [64, 64], not {given!r}."
        case "int_parsing" | "int_type" if type(None) in get_args(annotation):
            return f"{key} must be a whole number or null, not {given!r}."
        case "value_error":
            text = str(problem["ctx"]["error"])
            return (f"{key}: " if key else "") + text + ("" if text.endswith(("?", ".")) else ".")
    return f"{key}: {problem['msg'][0].lower()}{problem['msg'][1:]}, but got {given!r}."


def all_keys(model: type[BaseModel], prefix: str = "") -> list[str]:
    keys = []
    for name, field in model.model_fields.items():
        kind = field.annotation
        if isinstance(kind, type) and issubclass(kind, BaseModel):
            keys += all_keys(kind, f"{prefix}{name}.")
        else:
            keys.append(prefix + name)
    return keys
