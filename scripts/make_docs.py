"""Write the parts of the docs that come from the code: config keys, the agents' tables and the API reference.

A test checks that they are current.
"""

import inspect
import json
import re
import textwrap
from collections.abc import Collection
from pathlib import Path
from typing import Any

from pydantic import BaseModel

import evorl_ext
from evorl_ext import agents
from evorl_ext.config.agents import agent_config
from evorl_ext.config.evolution import STRATEGIES, EvolutionConfig, RNNConfig
from evorl_ext.config.groups import GroupConfig
from evorl_ext.config.resolve import LIMITS
from evorl_ext.config.reward import Limit
from evorl_ext.config.run import PBTRunConfig
from evorl_ext.schema import options_of
from evorl_ext.workflows.search import Search

DOCS = Path(__file__).resolve().parent.parent / "docs"
MARK = "<!-- scripts/make_docs.py writes the rest of this page. -->\n"
SIGNS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}
_INTERNAL = ("self", "run", "warmed")  # arguments that only the package gives
_CELL = {"|": "\\|", "\t": "tab"}
# The public members of each class. Those not listed are the package's own.
MEMBERS = {
    "Run": "finished config summary history schedule table figures policy export render",
    "Policy": "reset __call__",
    "Scaling": "of to_agent to_env",
    "OfflineBuffer": "of sample",
    "ReplayBuffer": "empty size add sample",
    "Env": "start advance reset step step_and_reset",
    "Rollout": "of",
    "Agent": "of init update act policy init_carry explore observe when",
    "Hyperparams": "replace",
    "HostEnv": "make start advance close",
    "Scheduler": "init decide propose",
    "Search": "init step train score select copy",
}


def rows(model: type[BaseModel], prefix: str = "", skip: Collection[str] = ()) -> list[str]:
    lines = []
    for name, field in model.model_fields.items():
        kind = field.annotation
        if name in skip or name == "name":
            continue
        if isinstance(kind, type) and issubclass(kind, BaseModel):
            lines += rows(kind, f"{prefix}{name}.")
            continue
        names = [f"`{_CELL.get(option, option)}`" for option in options_of(kind) if isinstance(option, str)]
        limits = [
            f"{sign} {getattr(b, key):g}" for b in field.metadata for key, sign in SIGNS.items() if hasattr(b, key)
        ]
        limits += [f"≤ {LIMITS[prefix + name]:,}"] if prefix + name in LIMITS else []
        lines.append(
            f"| `{prefix}{name}` | `{json.dumps(field.default)}` | {', '.join(names + limits)} | {field.description} |"
        )
    return lines


def tables(by_title: dict[str, list[str]]) -> str:
    head = ["| Key | Default | Values | Meaning |", "|---|---|---|---|"]
    return "".join(f"\n## {title}\n\n" + "\n".join(head + body) + "\n" for title, body in by_title.items())


def config_keys() -> str:
    by_title = {"Runs": rows(PBTRunConfig, skip=["agent", "groups"])}
    fields = GroupConfig.model_fields.items()
    by_title["Groups"] = [f"| `groups.NAME.{key}` | The run's |  | {field.description} |" for key, field in fields]
    by_title["Limits"] = [f"| `limits.NAME.{key}` |  |  | {it.description} |" for key, it in Limit.model_fields.items()]
    by_title["Neuroevolution"] = rows(RNNConfig, "agent.") + rows(EvolutionConfig, "evolution.")
    for name, settings in STRATEGIES.items():
        by_title[f"`evolution.strategy: {name}`"] = rows(settings, "evolution.settings.")
    links = ", ".join(f"[`{name}`](agents/{name}.md#settings)" for name in agents.built_in())
    return f"\nThe other keys of `agent` depend on `agent.name`: {links}.\n" + tables(by_title)


def agent_tables(name: str) -> str:
    config = agent_config(name)
    traced = config.hyperparameter_names()
    settings = [key for key in config.model_fields if key not in traced]
    text = tables({"Settings": rows(config, "agent.", traced), "Hyperparameters": rows(config, "agent.", settings)})
    if variants := config.CLASS.variants:
        text += "\n## Variants\n\n| `agent.variant` | Differs from the defaults in |\n|---|---|\n"
        for variant, values in variants.items():
            text += f"| `{variant}` | {', '.join(f'`{key}` {value}' for key, value in values.items())} |\n"
    return text


def markdown(doc: str) -> str:
    """Of a docstring with Google's sections."""

    def section(found: re.Match[str]) -> str:
        title, body = found[1], textwrap.dedent(found[2]).strip()
        if title == "Example":
            return f"```text\n{body}\n```\n\n"
        if title == "Returns":
            return f"Returns: {' '.join(body.split())}\n\n"
        items = re.sub(r"(?m)^([\w*, ]+): ", r"- `\1`: ", re.sub(r"\n +", " ", body))
        return f"Raises:\n\n{items}\n\n" if title == "Raises" else f"{items}\n\n"

    return re.sub(r"(?m)^(Args|Attributes|Returns|Raises|Example):\n((?:(?: {4}.*)?\n)+)", section, doc + "\n").strip()


def entry(name: str, value: Any, level: int) -> str:
    value = value.fget if isinstance(value, property) else value
    call = ""
    if not (inspect.isclass(value) and (issubclass(value, Exception) or name in MEMBERS or name == "Dataset")):
        given = [p for p in inspect.signature(value).parameters.values() if p.name not in _INTERNAL]
        call = str(inspect.Signature([p.replace(annotation=p.empty) for p in given]))
        call = re.sub(r"<function (\w+) at \w+>", r"optax.\1", call) if given or name == "Run.figures" else ""
    doc = markdown(inspect.getdoc(value) or "")
    assert doc, f"{name} has no docstring"
    members = [entry(f"{name}.{own}", getattr(value, own), level + 1) for own in MEMBERS.get(name, "").split()]
    return f"\n{'#' * level} `{name}{call}`\n\n{doc}\n" + "".join(members)


def api() -> str:
    text = "\n## `evorl_ext`\n" + "".join(entry(name, getattr(evorl_ext, name), 3) for name in evorl_ext.__all__)
    text += "\n## `evorl_ext.agents`\n" + "".join(entry(name, getattr(agents, name), 3) for name in agents.__all__)
    members = (entry(f"workflow.{name}", getattr(Search, name), 3) for name in MEMBERS["Search"].split())
    return (
        text + "\n## What `make_workflow` returns\n\nNeuroevolution has `init` and `step` alone.\n" + "".join(members)
    )


def pages() -> dict[Path, str]:
    made = {DOCS / "config-keys.md": config_keys(), DOCS / "api.md": api()}
    made |= {DOCS / "agents" / f"{name}.md": agent_tables(name) for name in agents.built_in()}

    def written(path: Path) -> str:
        return path.read_text("utf-8").partition(MARK)[0] if path.exists() else f"# {path.stem}\n\n"

    return {path: written(path) + MARK + text for path, text in made.items()}


if __name__ == "__main__":
    for page, whole in pages().items():
        page.write_text(whole, encoding="utf-8")
