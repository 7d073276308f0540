"""A user's own objects, which a config names as `python:module.name`.

A Flax module is named with its fields, as in `python:nets.Actor(width=32)`. That text is parsed and never run:
it can hold plain values, names, Flax modules and initialisers, and `functools.partial` of a library's function.
"""

import ast
import dataclasses
import functools
import importlib
import inspect
import pkgutil
import re
import site
import sys
import sysconfig
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator

from evorl_ext.errors import InputError

PREFIX = "python:"
NAMEABLE = "Define it, and every function that it holds, with def or class at the top level of a module."
_INITIALIZERS = ("jax.nn.initializers", "flax.linen.initializers")
_LIBRARIES = ("flax.linen", "flax.nnx", "optax", "jax.nn", "jax.numpy", "jax.nn.initializers")  # by their public names
_UNRESOLVED = (ImportError, AttributeError, ValueError, SyntaxError, TypeError)
_GIVEN: dict[str, Any] = {}  # for objects that cannot be imported, such as those defined in a function
_CHECKS = ContextVar[tuple[Callable[[str, str], None], ...]]("checks", default=())
_OUR_FOLDER = str(Path(__file__).parent)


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
        name = next((name for name, given in _GIVEN.items() if given is value), None) or _local_name(value)
    _GIVEN[name] = value
    return name


def _local_name(value: Any) -> str:
    if isinstance(value, type):
        name = f"{PREFIX}{value.__module__}.{value.__qualname__}"
        while "<" in name and name in _GIVEN:  # another class from the same function
            name += "_"
        return name
    # Unlike any other process's, or an old run would silently take a new object for its own.
    return f"{PREFIX}{getattr(value, '__qualname__', type(value).__qualname__)}.<{uuid.uuid4().hex[:8]}>"


def is_local(name: str) -> bool:
    """Whether only this process can find it."""
    return name.startswith(PREFIX) and "<" in name and name in _GIVEN


def names_in(tree: Any) -> set[str]:
    """The names anywhere in a config, as `find` gets them. `gymnasium:module:ID` names its module."""
    if isinstance(tree, Mapping):
        return names_in(list(tree.values()))
    if isinstance(tree, list | tuple):
        return set().union(*map(names_in, tree))
    if not isinstance(tree, str):
        return set()
    if (name := tree.removeprefix("gymnasium:")).startswith(PREFIX):
        return {name}
    return {PREFIX + name.partition(":")[0]} if name != tree and ":" in name else set()


def modules_in(name: str) -> list[str]:
    """What finding it imports, for a message."""
    text = name.removeprefix(PREFIX)
    return list(dict.fromkeys(re.findall(r"([^\W\d][\w.]*)[.:]\w", text))) or [text]


def is_in_this_program(name: str) -> bool:
    """Whether it names only what the running program's own modules define, so that finding it imports nothing.

    A library's objects do not count, as a config could then call any function with any arguments.
    """
    text = name.removeprefix(PREFIX)
    if "<" in text and "(" not in text:
        return name in _GIVEN
    try:
        nodes = list(ast.walk(ast.parse(text.replace(":", ".") if "(" not in text else text, mode="eval")))
    except SyntaxError:
        return False
    inner = [node.value for node in nodes if isinstance(node, ast.Attribute)]
    paths = [ast.unparse(node) for node in nodes if isinstance(node, ast.Attribute | ast.Name) and node not in inner]
    return bool(paths) and all(map(_is_defined_here, paths))


def _is_defined_here(path: str) -> bool:
    home, _, attribute = (path, "", "") if path in sys.modules else path.rpartition(".")
    if (module := sys.modules.get(home)) is None:
        return False
    libraries = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"), _OUR_FOLDER]
    file = getattr(module, "__file__", None)
    is_users = home == "__main__" or (file and not any(Path(file).is_relative_to(place) for place in libraries))
    return bool(is_users) and (not attribute or getattr(vars(module).get(attribute), "__module__", None) == home)


@contextmanager
def checked_by(check: Callable[[str, str], None]) -> Iterator[None]:
    """Within it, `check` gets each name and its key before anything is imported, and may raise."""
    before = _CHECKS.set((*_CHECKS.get(), check))
    try:
        yield
    finally:
        _CHECKS.reset(before)


def find(name: str, key: str) -> Any:
    """The object that the config's `key` names. The caller checks what it is before calling it."""
    for check in _CHECKS.get():
        check(name, key)
    try:
        return _resolve(name.removeprefix(PREFIX))
    except _UNRESOLVED as error:
        if name in _GIVEN:
            return _GIVEN[name]
        if "<" in name:
            raise InputError(f"{key}: {name} existed only in the process that made this run. {NAMEABLE}") from None
        raise InputError(
            f"{key}: cannot find {name} ({error}). Give full names, of modules on PYTHONPATH or in this program."
        ) from None


def find_class(name: str, key: str) -> type:
    if not isinstance(found := find(name, key), type):
        raise InputError(f"{key}: {name} is not a class. Give the class itself, and its arguments as keys.")
    return found


def _resolve(text: str) -> Any:
    return _evaluate(ast.parse(text, mode="eval").body) if "(" in text else pkgutil.resolve_name(text)


def _is_module_class(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, importlib.import_module("flax.linen").Module)


def nnx_class_of(value: Any) -> Any:
    """If it is a module of Flax NNX, its class, or a `functools.partial` of that. Otherwise None."""
    cls = value.func if isinstance(value, functools.partial) else value if isinstance(value, type) else type(value)
    nnx = sys.modules.get("flax.nnx")  # whoever has such a module has imported it
    return cls if nnx is not None and isinstance(cls, type) and issubclass(cls, nnx.Module) else None


def _may_be_partial(function: Any) -> bool:
    home = getattr(function, "__module__", None) or ""
    return (
        _is_module_class(function)
        or nnx_class_of(function) is function
        or home.partition(".")[0] in ("flax", "jax", "optax")
    )


def _evaluate(node: Any) -> Any:
    if isinstance(node, ast.Attribute):
        if (dotted := ast.unparse(node)).partition(".")[0] in sys.stdlib_module_names - {"__main__"}:
            raise ValueError(f"{dotted} is from Python's standard library")
        return pkgutil.resolve_name(dotted)
    if isinstance(node, ast.Name):
        raise ValueError(f"{node.id} lacks its module")
    if isinstance(node, ast.Tuple | ast.List):
        return tuple(map(_evaluate, node.elts))
    if isinstance(node, ast.Dict):
        return dict(zip(map(_evaluate, node.keys), map(_evaluate, node.values), strict=True))
    if not isinstance(node, ast.Call):
        return ast.literal_eval(node)
    given, named = list(map(_evaluate, node.args)), {str(k.arg): _evaluate(k.value) for k in node.keywords}
    if ast.unparse(node.func) == "functools.partial" and len(given) == 1 and _may_be_partial(given[0]):
        return functools.partial(given[0], **named)
    called = _evaluate(node.func) if isinstance(node.func, ast.Attribute) else None
    if called is not None and nnx_class_of(called) is called and not given:  # an agent makes it, with its own keys
        return functools.partial(called, **named)
    if not (_is_module_class(called) or ast.unparse(node.func).rpartition(".")[0] in _INITIALIZERS):
        raise ValueError("only a Flax module or initialiser, or functools.partial, can take arguments")
    return called(*given, **named)  # type: ignore[misc]


def _describe(value: Any) -> str:
    """Text that `_evaluate` turns into an equal object. Raises `LookupError` if there is none."""
    value = value.item() if getattr(value, "shape", None) == () else value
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
            changed = {f.name: given for f in fields if (given := getattr(value, f.name)) is not f.default}
            return f"{_dotted(type(value))}({', '.join(_keywords(changed))})"
        if getattr(value, "__module__", "") == "jax._src.nn.initializers" and "<locals>" in value.__qualname__:
            # An initialiser is a closure over the arguments that it was made with.
            maker = f"{_INITIALIZERS[0]}.{value.__qualname__.partition('.')[0]}"
            held, taken = inspect.getclosurevars(value).nonlocals, inspect.signature(_resolve(maker)).parameters
            given = {name: own for name, own in held.items() if own is not taken[name].default}
            return f"{maker}({', '.join(_keywords(given))})"
    return _dotted(value)


def _keywords(values: Mapping[str, Any]) -> list[str]:
    return [f"{name}={_describe(value)}" for name, value in values.items()]


def _dotted(value: Any) -> str:
    """Its public name in a library, else its own, else that of a variable in its module."""
    home = getattr(value, "__module__", None) or ""
    names = [f"{library}.{getattr(value, '__name__', '')}" for library in _LIBRARIES if library in sys.modules]
    names.append(f"{home}.{getattr(value, '__qualname__', '')}")
    if home != "__main__":  # whose variables are given new values
        names += [
            f"{home}.{name}" for name, own in getattr(sys.modules.get(home), "__dict__", {}).items() if own is value
        ]
    for name in names:
        with suppress(*_UNRESOLVED):
            if pkgutil.resolve_name(name) is value:
                return name
    raise LookupError(value)
