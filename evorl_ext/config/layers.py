"""Stacks a preset, a file and overrides into one nested dict. A later layer wins."""

import copy
import dataclasses
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from evorl_ext import plugins
from evorl_ext.config import yaml_text
from evorl_ext.config.sections import LONGEST_DISCOUNT, InMemory
from evorl_ext.errors import InputError, suggest

Source = str | os.PathLike[str] | Mapping[str, Any]
Overrides = Sequence[str | Mapping[str, Any]] | Mapping[str, Any]
Key = tuple[str, ...]

AUTO = "auto"  # the key by which a layer asks for a plan: it holds a recipe, or `true` to have one chosen
_SPACE = ("pbt", "space")
_VARYING = (_SPACE, ("pbt", "schedule"), ("grid", "values"))  # each gives a hyperparameter several values
_STRATEGY = ("evolution", "strategy")
_DATA, _KWARGS = ("data", "path"), ("env_options", "kwargs")
_TEXT_KEYS: tuple[str, ...] = ("data.path", "data.decimal", "data.delimiter", "data.sheet", "description", "start_from")
_TEXT_KEYS += ("data.reward", "data.where", "data.time_format")
_FORMULA_KEY = re.compile(r"objective|reward\.terms\.[^.]+|limits\.[^.]+\.cost")
_WEIGHTS = ("reward", "weights")
_SECTIONS: set[Key] = {
    (name,) for name in ("agent", "data", "env_options", "evolution", "fitness", "online", "pbt", "population")
}
_SECTIONS |= {("checkpoint",), ("grid",), ("log",), ("data", "columns"), ("fitness", "fqe")}
_SECTIONS |= {("budget",), ("budget", "measured"), ("race",)}
_DEEPEST = 6
_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel has the presets inside the package, and a checkout has them beside it.
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def preset_files() -> dict[str, Path]:
    return {path.stem: path for path in sorted(CONFIGS.glob("*.yaml"))}


def preset_descriptions() -> dict[str, str]:
    return {name: yaml_text.parse(path.read_bytes(), name)["description"] for name, path in preset_files().items()}


def section_of(config: Any, name: str) -> dict[str, Any]:
    """Of a config that is not checked yet, and so may hold anything."""
    section = config.get(name) if isinstance(config, Mapping) else None
    return section if isinstance(section, dict) else {}


def recipe_in(source: Source) -> Any:
    """What `source` has under `auto`; None if it asks for no plan."""
    return next((layer[AUTO] for layer in reversed(_read(source, ())) if AUTO in layer), None)


def stack(
    source: Source, overrides: Overrides = (), plan: Mapping[str, Any] | None = None
) -> tuple[dict[str, Any], list[str]]:
    """The merged config, and notes on what a later layer took away. `plan` stands in for `auto` or a recipe."""
    layers = [copy.deepcopy(plan or {}) if AUTO in layer else layer for layer in _read(source, ())]
    first_override = len(layers)
    # A new strategy clears the old one's settings, so it goes before the overrides of its own.
    layers += sorted(as_layers(overrides), key=lambda layer: ".".join(_STRATEGY) not in layer)
    config: dict[str, Any] = {}
    notes: list[str] = []
    stages: dict[Key, int] = {}  # the last layer to change each key; the overrides count as one
    for number, layer in enumerate(layers):
        yaml_text.check_aliases({key: value for key, value in layer.items() if not str(key).startswith("data")})
        entries = [_as_discount(*entry) for entry in _entries(layer, ())]
        if len(keys := [key for key, _ in entries]) != len(set(keys)):
            raise InputError(f"{'.'.join(max(keys, key=keys.count))} is given twice.")
        _refuse_a_fixed_grid({key for key, value in entries if value is not None})
        # Within a layer the agent comes last, so that a fixed value wins over a range.
        for key, value in sorted(entries, key=lambda entry: (entry[0] != _STRATEGY, entry[0][0] == "agent")):
            notes += _drop_old_settings(config, value) if key == _STRATEGY else _drop_rivals(config, key, value)
            if key != ("env",) or config.get("env", "auto") not in ("auto", value):
                stages[key] = min(number, first_override)
            if key[:-1] == ("groups",) and value in (None, {}):
                _name_group(config, key[1], removes=value is None and number >= first_override)
            else:
                _assign(config, key, value)
        if any(key[:3] == (*_SPACE, "discount_g") and len(key) > 3 for key, _ in _entries(layer, ())):
            _assign(config, (*_SPACE, "discount", "scale"), "horizon")
    if stages.get(("env",), -1) > stages.get(("description",), len(layers)):
        del config["description"]  # it is about another task
    return config, notes + _drop_old_budget(config, stages, first_override)


def as_layers(overrides: Overrides) -> list[Mapping[str, Any]]:
    listed = [overrides] if isinstance(overrides, str | Mapping) else overrides
    layers = [layer if isinstance(layer, Mapping) else _parse_override(layer) for layer in listed]
    for layer in layers:
        _refuse_an_unset_section(layer)
    return layers


def _refuse_an_unset_section(override: Mapping[str, Any]) -> None:
    """In a file, that is a heading with nothing under it. In an override, it was meant to change something."""
    for key, value in override.items():
        if value is None and tuple(str(key).split(".")) in _SECTIONS:
            example = "race.survivors" if key == "race" else f"{key}.KEY"
            raise InputError(
                f"{key} is a section, so {key}=null would change nothing. Unset a key, as in {example}=null."
            )


def written_out(layer: Mapping[str, Any]) -> dict[str, Any]:
    """The same layer with dotted keys and plain values, which a file can hold."""
    entries = {".".join(key): value for key, value in _entries(layer, ())}
    if any(isinstance(value, InMemory) for value in entries.values()):
        raise InputError("data.path: a study cannot keep data that is in memory. Save it, or give a python: name.")
    return entries


def names_given(overrides: Overrides) -> set[str]:
    """The `python:` names that the overrides give, as text or as objects."""
    layers = as_layers(overrides)
    return plugins.names_in([layers, [value for layer in layers for _, value in _entries(layer, ())]])


def _refuse_a_fixed_grid(keys: set[Key]) -> None:
    """A later layer may fix what an earlier one had in a grid. One layer that does both contradicts itself."""
    for name in (key[2] for key in keys if key[:2] == ("grid", "values") and len(key) == 3):
        if name == "name":
            raise InputError(
                "grid.values.name: each agent is a program of its own. Make a group for each, as in "
                "'groups={sac: {agent: {name: sac}}, ppo: {agent: {name: ppo}}}', and the grid trains them all."
            )
        if ("agent", name) in keys:
            raise InputError(f"agent.{name} fixes what grid.values.{name} varies. Remove one of them.")


def _drop_old_budget(config: dict[str, Any], stages: dict[Key, int], overrides: int) -> list[str]:
    """A budget sets the run's length, unless a later layer does."""
    budget = max((stage for key, stage in stages.items() if key[0] == "budget"), default=None)
    for key in (("pbt", "rounds"), ("evolution", "generations")):
        if budget is not None and stages.get(key, -1) > budget:
            del config["budget"]
            return [f"{'.'.join(key)} is set, so the budget is dropped."]
        if stages.get(key) == budget == overrides and any(section_of(config, "budget").values()):
            return [f"The budget sets the run's length, so {'.'.join(key)} has no effect."]
    return []


def _read(source: Source, seen: tuple[Path, ...]) -> list[Mapping[str, Any]]:
    """A source's layers, its `base` first."""
    if isinstance(source, Mapping):
        layer = dict(source)
    else:
        path = _locate(os.fspath(source), seen[-1].parent if seen else Path())
        if path in seen:
            raise InputError(f"base: {path} is its own base.")
        seen += (path,)
        try:
            layer = yaml_text.parse(path.read_bytes(), str(path))
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
        if not isinstance(layer, dict):
            problem = "is empty" if layer is None else "does not hold 'key: value' lines"
            raise InputError(f"The config {path} {problem}.")
    base = layer.pop("base", None)
    layers = [] if base is None else _read(str(base), seen)
    if (recipe := layer.pop(AUTO, None)) is not None:  # the file's other keys lie over the plan
        layers = [{AUTO: recipe}, *(earlier for earlier in layers if AUTO not in earlier)]
        if recipe is True:
            layer.pop("description", None)  # it is about `auto`, and not about the run
    return [*layers, layer]


def _locate(name: str, folder: Path) -> Path:
    presets = preset_files()
    if name in presets:
        return presets[name]
    path = folder / os.path.expanduser(name)
    if os.path.isdir(path) and name:
        raise InputError(f"{path} is a folder. Name a preset or a YAML file, such as {path / 'config.yaml'}.")
    if os.path.isfile(path):
        return path.resolve()
    if name.endswith((".yaml", ".yml")) or os.sep in name:
        raise InputError(f"There is no config file {path}.")
    raise InputError(f"Unknown preset '{name}'. {suggest(name, presets)}")


def _parse_override(text: str) -> dict[str, Any]:
    key, equals, value = (part.strip() for part in text.partition("="))
    if not (key and equals):
        raise InputError(f"'{text}' is not an override. Write key=value, as in population.size=16.")
    if not value:
        raise InputError(f"{key} has no value after '='. To unset it, write {key}=null.")
    if _FORMULA_KEY.fullmatch(key) and value[0] not in "'\"" and value != "null":  # YAML would misread much of one
        return {key: value}
    if key in _TEXT_KEYS and value != "null":
        return {key: value}
    return {key: yaml_text.parse(value, f"The value of {key}")}


def _entries(layer: Mapping[Any, Any], prefix: Key) -> Iterator[tuple[Key, Any]]:
    """Leaves by their full key. A whole range counts as a leaf: it replaces the one below it."""
    for name, value in layer.items():
        key = (*prefix, *str(name).split("."))
        if len(key) > _DEEPEST:
            raise InputError(f"Unknown key {'.'.join(key)}: it is nested too deeply.")
        if key == ("data",) and not isinstance(value, Mapping | str | int | float | list | None):
            raise InputError("data is a section. Give the dataset as data.path.")
        if key == ("fitness",) and callable(value):
            raise InputError("fitness is a section. Give the function as fitness.function.")
        if key == _KWARGS:
            value = _keywords(value)
        if key in _SECTIONS and (value is None or (isinstance(value, Mapping) and not value)):
            continue  # a heading with nothing under it changes nothing
        if ":" in key[-1]:
            raise InputError(f"Unknown key {'.'.join(key)}. Put a space after each colon, as in {{low: 0.1, high: 1}}.")
        if key[:2] == _SPACE and key[3:] == ("choices",):
            yield key[:3], {"choices": value}
        elif key == _DATA and not isinstance(value, str | os.PathLike | InMemory | int | float | None):
            yield key, InMemory(value)
        elif _is_an_object(key, value):
            yield key, plugins.name_of(value)
        elif key == ("compare_with",) and isinstance(value, str):
            yield key, plugins.PREFIX + value.removeprefix(plugins.PREFIX)
        elif not isinstance(value, Mapping):
            yield key, os.fspath(value) if isinstance(value, os.PathLike) else value
        elif key[:-1] in (_SPACE, _WEIGHTS) and ("choices" in value or {"low", "high"} <= value.keys()):
            yield key, dict(value)
        elif not value:
            yield key, None if key in _VARYING else {}
        else:
            yield from _entries(value, key)


def _is_an_object(key: Key, value: Any) -> bool:
    """One of the user's, for which the config holds a `python:` name."""
    if key == ("env",):
        return not isinstance(value, str | os.PathLike | int | float | list | Mapping | None)
    return isinstance(value, type) or (key[0] != "env_options" and (callable(value) or hasattr(value, "init")))


def discount_of(g: Any, key: str = "discount_g") -> float:
    if isinstance(g, bool) or not isinstance(g, int | float) or not 0 <= g < math.inf:
        raise InputError(f"{key} must be a number, 0 or more, not {g!r}: the discount is 1 - exp(-g).")
    return min(-math.expm1(-g), LONGEST_DISCOUNT)


def with_discount(values: Mapping[str, Any]) -> dict[str, Any]:
    """A set of hyperparameters, with `discount` in place of `discount_g`."""
    return dict(("discount", discount_of(v)) if name == "discount_g" else (name, v) for name, v in values.items())


def _as_discount(key: Key, value: Any) -> tuple[Key, Any]:
    """`discount_g` is `discount` on the scale `horizon`: 1 - exp(-g). Nothing past this function knows of it."""
    if key == ("pbt", "starts") and _are_sets(value):
        return key, [with_discount(start) for start in value]
    if "discount_g" not in key or key[0] == "env_options":
        return key, value
    where = ".".join(key[: key.index("discount_g") + 1])

    def converted(value: Any) -> Any:
        if isinstance(value, Mapping):
            ends = {name: converted(end) for name, end in value.items() if name != "scale"}
            return ends if "choices" in ends else ends | {"scale": "horizon"}
        if not isinstance(value, list | tuple):
            return value if value is None or key[-1] == "scale" else discount_of(value, where)
        if key[:2] == ("pbt", "schedule"):
            return [
                [step[0], *map(converted, step[1:])] if isinstance(step, list | tuple) and step else step
                for step in value
            ]
        return list(map(converted, value))

    return tuple("discount" if name == "discount_g" else name for name in key), converted(value)


def _keywords(value: Any) -> Any:
    """An `EnvParams`, or its name, as plain values that the run folder can hold."""
    if isinstance(value, str) and value.startswith(plugins.PREFIX):
        value = plugins.find(value, ".".join(_KWARGS))
    value = vars(value) if dataclasses.is_dataclass(value) else value
    if not isinstance(value, Mapping):
        return value
    return {name: field.tolist() if hasattr(field, "tolist") else field for name, field in value.items()}


def _assign(config: dict[str, Any], key: Key, value: Any) -> None:
    section = config
    for depth, name in enumerate(key[:-1], 1):
        if section.get(name) is None:
            section[name] = {}
        section = section[name]
        if not isinstance(section, dict):
            raise InputError(f"Unknown key {'.'.join(key)}: {'.'.join(key[:depth])} is a value, not a section.")
    if value is None and key[:2] in _VARYING and len(key) <= 3:
        if section.pop(key[-1], None) is None and len(key) == 3:
            raise InputError(f"{'.'.join(key)} is null, but is not searched. {suggest(key[-1], section)}")
    else:
        section[key[-1]] = value


def _name_group(config: dict[str, Any], name: str, removes: bool) -> None:
    """A name with nothing under it makes a group, or leaves one as it is. An override of null removes it."""
    groups = config["groups"] = section_of(config, "groups")
    groups.setdefault(name, {})
    if removes:
        del groups[name]


def _drop_rivals(config: dict[str, Any], key: Key, value: Any) -> list[str]:
    """A hyperparameter is fixed, searched, scheduled or in a grid."""
    fixes = len(key) == 2 and key[0] == "agent"
    if not (fixes or (len(key) > 2 and key[:2] in _VARYING and value is not None)):
        return []
    name = key[1] if fixes else key[2]
    notes, pbt = [], section_of(config, "pbt")
    if name != "name":
        section_of(config, "agent").pop(name, None)
    if key[:2] != _SPACE and _are_sets(pbt.get("starts")):
        pbt["starts"] = [{other: start[other] for other in start if other != name} for start in pbt["starts"]]
    for (outer, inner), what in zip(_VARYING, ("search", "schedule", "grid"), strict=True):
        section = section_of(config.get(outer), inner)
        if name in section and key[:3] != (outer, inner, name):
            del section[name]
            notes.append(f"{'.'.join(key[:3])} is set, so {name} is taken out of the {what}.")
    return notes


def _are_sets(starts: Any) -> bool:
    return isinstance(starts, list | tuple) and all(isinstance(start, Mapping) for start in starts)


def _drop_old_settings(config: dict[str, Any], strategy: Any) -> list[str]:
    """One strategy's settings mean something else, or nothing, to another."""
    section = config.get("evolution")
    if not isinstance(section, dict) or section.get("strategy", "ga") == strategy:
        return []
    dropped = [key for key in ("settings", "mutation_std") if section.pop(key, None) is not None]
    return [f"The strategy is now {strategy}, so the earlier evolution.{key} is dropped." for key in dropped]
