"""Stacks a preset, a file and overrides into one nested dict. A later layer wins."""

import copy
import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from evorl_ext import plugins
from evorl_ext.config import yaml_text
from evorl_ext.config.presets import preset_files
from evorl_ext.config.sections import DataConfig, InMemory
from evorl_ext.config.strategies import canonical_name
from evorl_ext.errors import InputError, suggest

Source = str | os.PathLike[str] | Mapping[str, Any]
Overrides = Sequence[str | Mapping[str, Any]] | Mapping[str, Any]
Key = tuple[str, ...]

AUTO = "auto"  # the key by which a preset asks for a plan
_SPACE = ("pbt", "space")
_VARYING = (_SPACE, ("pbt", "schedule"), ("grid", "values"))  # each gives a hyperparameter several values
_STRATEGY = ("evolution", "strategy")
_DATA, _KWARGS = ("data", "path"), ("env_options", "kwargs")
_DISCOUNTS = ("discount", "discount_g")
_TEXT_KEYS: tuple[str, ...] = ("data.path", "data.decimal", "data.delimiter", "data.sheet", "description", "start_from")
_TEXT_KEYS += ("data.reward", "data.where", "data.time_format")
_SECTIONS: set[Key] = {
    (name,) for name in ("agent", "data", "env_options", "evolution", "fitness", "online", "pbt", "population")
}
_SECTIONS |= {("checkpoint",), ("grid",), ("log",), ("data", "columns"), ("fitness", "fqe")}
_SECTIONS |= {("budget",), ("budget", "measured"), ("race",)}
_DEEPEST = 6


def stack(
    source: Source, overrides: Overrides = (), plan: Mapping[str, Any] | None = None
) -> tuple[dict[str, Any], list[str]]:
    """The merged config, and notes on what a later layer took away. `plan` stands in for the preset `auto`."""
    layers = [layer if plan is None or AUTO not in layer else copy.deepcopy(plan) for layer in _read(source, ())]
    first_override = len(layers)
    # A new strategy clears the old one's settings, so it goes before the overrides of its own.
    layers += sorted(as_layers(overrides), key=lambda layer: ".".join(_STRATEGY) not in layer)
    config: dict[str, Any] = {}
    notes: list[str] = []
    stages: dict[Key, int] = {}  # the last layer to change each key; the overrides count as one
    for number, layer in enumerate(layers):
        yaml_text.check_aliases({key: value for key, value in layer.items() if not str(key).startswith("data")})
        entries = list(_entries(layer, ()))
        if len(keys := [key for key, _ in entries]) != len(set(keys)):
            raise InputError(f"{'.'.join(max(keys, key=keys.count))} is given twice.")
        _refuse_a_fixed_grid({key for key, value in entries if value is not None})
        # Within a layer the agent comes last, so that a fixed value wins over a range.
        for key, value in sorted(entries, key=lambda entry: (entry[0] != _STRATEGY, entry[0][0] == "agent")):
            notes += _drop_old_settings(config, value) if key == _STRATEGY else _drop_rivals(config, key, value)
            if key != ("env",) or config.get("env", "auto") not in ("auto", value):
                stages[key] = min(number, first_override)
            _assign(config, key, value)
    if stages.get(("env",), -1) > stages.get(("description",), len(layers)):
        del config["description"]  # it is about another task
    return config, notes + _drop_old_budget(config, stages, first_override)


def as_layers(overrides: Overrides) -> list[Mapping[str, Any]]:
    listed = [overrides] if isinstance(overrides, str | Mapping) else overrides
    return [layer if isinstance(layer, Mapping) else _parse_override(layer) for layer in listed]


def names_given(overrides: Overrides) -> set[str]:
    """The `python:` names that the overrides give, as text or as objects."""
    layers = as_layers(overrides)
    return plugins.names_in([layers, [value for layer in layers for _, value in _entries(layer, ())]])


def _refuse_a_fixed_grid(keys: set[Key]) -> None:
    """A later layer may fix what an earlier one had in a grid. One layer that does both contradicts itself."""
    for name in (key[2] for key in keys if key[:2] == ("grid", "values") and len(key) == 3):
        if name == "name":
            raise InputError(
                "grid.values.name: a grid is one compiled program, so it holds one agent. Train a run for each "
                "agent.name, and compare them with 'evorl-ext report'."
            )
        for rival in _DISCOUNTS if name in _DISCOUNTS else (name,):
            if ("agent", rival) in keys:
                raise InputError(f"agent.{rival} fixes what grid.values.{name} varies. Remove one of them.")


def _drop_old_budget(config: dict[str, Any], stages: dict[Key, int], overrides: int) -> list[str]:
    """A budget sets the run's length, unless a later layer does."""
    budget = max((stage for key, stage in stages.items() if key[0] == "budget"), default=None)
    for key in (("pbt", "rounds"), ("evolution", "generations")):
        if budget is not None and stages.get(key, -1) > budget:
            del config["budget"]
            return [f"{'.'.join(key)} is set, so the budget is dropped."]
        if stages.get(key) == budget == overrides and isinstance(own := config["budget"], dict) and any(own.values()):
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
    return [layer] if base is None else [*_read(str(base), seen), layer]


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
    if key in _TEXT_KEYS and value != "null":
        return {key: value}
    return {key: yaml_text.parse(value, f"The value of {key}")}


def _entries(layer: Mapping[Any, Any], prefix: Key) -> Iterator[tuple[Key, Any]]:
    """Leaves by their full key. A whole range counts as a leaf: it replaces the one below it."""
    for name, value in layer.items():
        key = (*prefix, *str(name).split("."))
        if len(key) > _DEEPEST:
            raise InputError(f"Unknown key {'.'.join(key)}: it is nested too deeply.")
        if key == ("data",) and _is_data(value):
            key = _DATA
        elif key == ("fitness",) and callable(value):
            key = ("fitness", "function")
        elif key == _KWARGS:
            value = _keywords(value)
        if key in _SECTIONS and (value is None or (isinstance(value, Mapping) and not value)):
            continue  # a heading with nothing under it changes nothing
        if ":" in key[-1]:
            raise InputError(f"Unknown key {'.'.join(key)}. Put a space after each colon, as in {{low: 0.1, high: 1}}.")
        if key[:2] == _SPACE and key[3:] == ("choices",):
            yield key[:3], {"choices": value}
        elif key == _DATA and not isinstance(value, str | os.PathLike | InMemory | int | float | None):
            yield key, InMemory(value)
        elif isinstance(value, type) or (key[0] != "env_options" and (callable(value) or hasattr(value, "init"))):
            yield key, plugins.name_of(value)
        elif not isinstance(value, Mapping):
            yield key, os.fspath(value) if isinstance(value, os.PathLike) else value
        elif key[:-1] == _SPACE and ("choices" in value or {"low", "high"} <= value.keys()):
            yield key, dict(value)
        elif not value:
            yield key, None if key in _VARYING else {}
        else:
            yield from _entries(value, key)


def _is_data(value: Any) -> bool:
    """Whether it is a dataset itself, rather than the section about one."""
    if isinstance(value, Mapping):
        return not value.keys() & DataConfig.model_fields.keys() and any(
            hasattr(own, "shape") for own in value.values()
        )
    return not isinstance(value, str | os.PathLike | int | float | list | None)


def _keywords(value: Any) -> Any:
    """An `EnvParams`, or its name, as plain values that the run folder can hold."""
    if isinstance(value, str) and value.startswith(plugins.PREFIX):
        value = plugins.find(value, ".".join(_KWARGS))
    value = vars(value) if dataclasses.is_dataclass(value) else value
    if not isinstance(value, Mapping):
        return value
    return {name: own.tolist() if hasattr(own, "tolist") else own for name, own in value.items()}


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


def _drop_rivals(config: dict[str, Any], key: Key, value: Any) -> list[str]:
    """A hyperparameter is fixed, searched, scheduled or in a grid, under one of its names."""
    fixes = len(key) == 2 and key[0] == "agent"
    if not (fixes or (len(key) > 2 and key[:2] in _VARYING and value is not None)):
        return []
    name, notes = key[1] if fixes else key[2], []
    for rival in _DISCOUNTS if name in _DISCOUNTS else (name,):
        if isinstance(config.get("agent"), dict) and rival != "name":
            config["agent"].pop(rival, None)
        if isinstance(pbt := config.get("pbt"), dict) and key[:2] != _SPACE and _are_sets(pbt.get("starts")):
            pbt["starts"] = [{k: v for k, v in start.items() if k != rival} for start in pbt["starts"]]
        for (outer, inner), what in zip(_VARYING, ("search", "schedule", "grid"), strict=True):
            section = config[outer].get(inner) if isinstance(config.get(outer), dict) else None
            if isinstance(section, dict) and rival in section and key[:3] != (outer, inner, rival):
                del section[rival]
                notes.append(f"{'.'.join(key[:3])} is set, so {rival} is taken out of the {what}.")
    return notes


def _are_sets(starts: Any) -> bool:
    return isinstance(starts, list | tuple) and all(isinstance(start, Mapping) for start in starts)


def _drop_old_settings(config: dict[str, Any], strategy: Any) -> list[str]:
    """One strategy's settings mean something else, or nothing, to another."""
    section = config.get("evolution")
    if not isinstance(section, dict) or canonical_name(section.get("strategy", "ga")) == canonical_name(strategy):
        return []
    dropped = [key for key in ("settings", "mutation_std") if section.pop(key, None) is not None]
    return [f"The strategy is now {strategy}, so the earlier evolution.{key} is dropped." for key in dropped]
