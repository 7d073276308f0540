"""YAML as people mean it: 1e-3 is a number, 010 is ten, and a repeated key is an error."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import yaml

from evorl_ext.errors import InputError

_INT = re.compile(r"[-+]?[0-9]+(_[0-9]+)*$")
_FLOAT = re.compile(r"[-+]?(([0-9]+(_[0-9]+)*\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|\.inf)$|\.nan$", re.IGNORECASE)
_REPLACED = tuple(f"tag:yaml.org,2002:{name}" for name in ("int", "float", "timestamp"))
MOST_REPEATED = 100_000  # values, and characters of text


def check_aliases(document: Any) -> None:
    """Refuses nodes or plain values whose shared parts repeat too much: 500 bytes can stand for gigabytes."""
    sizes: dict[int, float] = {}
    repeated = 0.0

    def size(value: Any, key: str) -> float:
        nonlocal repeated
        held = value.value if isinstance(value, yaml.Node) else value
        if not isinstance(value, yaml.Node | Mapping | list | tuple):
            return 1
        if id(value) in sizes:
            if (repeated := repeated + sizes[id(value)]) > MOST_REPEATED:
                raise InputError(
                    f"{key or 'The config'}: its aliases repeat more than the limit of {MOST_REPEATED:,} values, or "
                    "hold themselves. Write it out plainly."
                )
            return sizes[id(value)]
        sizes[id(value)] = float("inf")
        parts: Iterable[tuple[Any, str]] = ((part, key) for part in held)
        if isinstance(value, yaml.MappingNode):
            parts = (pair for name, part in held for pair in ((name, key), (part, _under(key, name.value))))
        elif isinstance(value, Mapping):
            parts = ((part, _under(key, name)) for name, part in value.items())
        sizes[id(value)] = total = 1 + (len(held) if isinstance(held, str) else sum(size(*pair) for pair in parts))
        return total

    size(document, "")


def _under(key: str, name: Any) -> str:
    return f"{key}.{name}".lstrip(".") if isinstance(name, str) else key


class _Loader(yaml.SafeLoader):
    def construct_document(self, node: yaml.Node) -> Any:
        check_aliases(node)  # merge keys are expanded as the document is built
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"'{key.value}' is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


class _Dumper(yaml.SafeDumper):
    """Quotes what `_Loader` would take for a number, and keeps lists on one line."""


_Loader.yaml_implicit_resolvers = {
    first: [(tag, pattern) for tag, pattern in resolvers if tag not in _REPLACED]
    for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
}
for _kind in (_Loader, _Dumper):
    _kind.add_implicit_resolver(_REPLACED[0], _INT, list("-+0123456789"))
    _kind.add_implicit_resolver(_REPLACED[1], _FLOAT, list("-+.0123456789"))
_Loader.add_constructor(_REPLACED[0], lambda _, node: int(node.value))
_Dumper.add_representer(list, lambda dumper, items: dumper.represent_sequence("tag:yaml.org,2002:seq", items, True))


def parse(text: str | bytes, source: str) -> Any:
    """`source` names the text in an error. Bytes may be UTF-8, or UTF-16 with a byte order mark."""
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f" in line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{source} is not valid YAML{line}: {error.problem}.") from None
    except yaml.reader.ReaderError as error:
        raise InputError(f"{source} is not text at byte {error.position}. Save it as UTF-8.") from None
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    except (
        ValueError,
        RecursionError,
        TypeError,
        KeyError,
        AttributeError,
        IndexError,
    ) as error:  # as from a wrong tag
        raise InputError(f"{source} is not valid YAML: {error}.") from None


def dump(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=110)
