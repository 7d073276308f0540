"""A user's own objects, which a config names as `python:module.name`.

A Flax module is named with its fields, as in `python:nets.Actor(width=32)`. That text is parsed and never run:
it can hold plain values, names, Flax modules, and `functools.partial` of a Flax, JAX or optax function.
"""

import ast
import dataclasses
import functools
import importlib
import pkgutil
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any

from pydantic import AfterValidator

from evorl_ext.errors import InputError

PREFIX = "python:"
_LIBRARIES = ("flax.linen", "optax", "jax.nn", "jax.numpy", "jax.nn.initializers")  # by their public names
_UNRESOLVED = (ImportError, AttributeError, ValueError, SyntaxError, TypeError)
_GIVEN: dict[str, Any] = {}  # for objects that cannot be imported, such as those defined in a function


def _is_a_name(text: str) -> str:
    if not text.startswith(PREFIX):
        raise ValueError(f"write it as {PREFIX}module.name, not '{text}'")
    return text


Name = Annotated[str, AfterValidator(_is_a_name)]


def name_of(value: Any) -> str:
    """A name by which `find` gets `value` again: in any process if it can be imported, and else in this one."""
    try:
        name = PREFIX + _describe(value)
    except LookupError:
        kind = value if hasattr(value, "__qualname__") else type(value)
        name = f"{PREFIX}{kind.__module__}.{kind.__qualname__}{'' if kind is value else '.<object>'}"
        while "<" in name and _GIVEN.get(name, value) is not value:  # another from the same place
            name += "_"
        if "<" not in name and not isinstance(value, type):  # importing that name would give something else
            name += f".<{len(_GIVEN)}>"
    _GIVEN[name] = value
    return name


def is_local(name: str) -> bool:
    """Whether only this process can find it."""
    return name.startswith(PREFIX) and "<" in name and name in _GIVEN


def find(name: str, key: str) -> Any:
    """The object that the config's `key` names. The caller checks what it is before calling it."""
    try:
        return _resolve(name.removeprefix(PREFIX))
    except _UNRESOLVED as error:
        if name in _GIVEN:
            return _GIVEN[name]
        why = "it was not defined at a module's top level" if "<" in name else error
        raise InputError(
            f"{key}: cannot find {name} ({why}). Define it in a module on PYTHONPATH, or in this program."
        ) from None


def find_class(name: str, key: str) -> type:
    if not isinstance(found := find(name, key), type):
        raise InputError(f"{key}: {name} is not a class.")
    return found


def _resolve(text: str) -> Any:
    return _evaluate(ast.parse(text, mode="eval").body) if "(" in text else pkgutil.resolve_name(text)


def _is_module_class(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, importlib.import_module("flax.linen").Module)


def _may_be_partial(function: Any) -> bool:
    home = getattr(function, "__module__", None) or ""
    return _is_module_class(function) or home.partition(".")[0] in ("flax", "jax", "optax")


def _evaluate(node: Any) -> Any:
    if isinstance(node, ast.Attribute):
        if (dotted := ast.unparse(node)).partition(".")[0] in sys.stdlib_module_names - {"__main__"}:
            raise ValueError(f"{dotted} is from Python's standard library")
        return pkgutil.resolve_name(dotted)
    if isinstance(node, ast.Tuple | ast.List):
        return tuple(map(_evaluate, node.elts))
    if isinstance(node, ast.Dict):
        return dict(zip(map(_evaluate, node.keys), map(_evaluate, node.values), strict=True))
    if not isinstance(node, ast.Call):
        return ast.literal_eval(node)
    given, named = list(map(_evaluate, node.args)), {str(k.arg): _evaluate(k.value) for k in node.keywords}
    if ast.unparse(node.func) == "functools.partial" and len(given) == 1 and _may_be_partial(given[0]):
        return functools.partial(given[0], **named)
    if not (isinstance(node.func, ast.Attribute) and _is_module_class(cls := _evaluate(node.func))):
        raise ValueError("only a Flax module, or functools.partial of a library's function, can take arguments")
    return cls(*given, **named)


def _describe(value: Any) -> str:
    """Text that `_evaluate` turns into an equal object. Raises `LookupError` if there is none."""
    if value is None or type(value) in (bool, int, str) or (type(value) is float and value - value == 0):
        return repr(value)
    if type(value) in (tuple, list):
        return f"[{', '.join(map(_describe, value))}]"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_describe(k)}: {_describe(v)}" for k, v in value.items()) + "}"
    with suppress(LookupError):
        if isinstance(value, functools.partial) and not value.args and _may_be_partial(value.func):
            return f"functools.partial({', '.join([_describe(value.func), *_keywords(value.keywords)])})"
        if _is_module_class(type(value)):
            fields = [f for f in dataclasses.fields(value) if f.init and f.name != "parent"]
            changed = {f.name: own for f in fields if (own := getattr(value, f.name)) is not f.default}
            return f"{_dotted(type(value))}({', '.join(_keywords(changed))})"
    return _dotted(value)


def _keywords(values: Mapping[str, Any]) -> list[str]:
    return [f"{name}={_describe(value)}" for name, value in values.items()]


def _dotted(value: Any) -> str:
    """Its public name in a library, else its own, else that of a global variable which holds it."""
    home = getattr(value, "__module__", None) or ""
    names = [f"{library}.{getattr(value, '__name__', '')}" for library in _LIBRARIES if library in sys.modules]
    names.append(f"{home}.{getattr(value, '__qualname__', '')}")
    for module in (home, "__main__"):
        held = getattr(sys.modules.get(module), "__dict__", {})
        names += [f"{module}.{name}" for name, own in held.items() if own is value and not name.startswith("_")]
    for name in names:
        with suppress(*_UNRESOLVED):
            if pkgutil.resolve_name(name) is value:
                return name
    raise LookupError(value)
