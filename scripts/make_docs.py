"""Write the parts of the docs that come from elsewhere: the config keys, and the suites' tables and curves.

A test checks that the tables are current.
"""

import json
import re
from collections.abc import Collection
from pathlib import Path

import matplotlib
import suite
from pydantic import BaseModel
from suites.curves import drawn
from suites.schema import FOLDER, Result, Suite
from suites.tables import table

from evorl_ext import agents
from evorl_ext.config.agents import agent_config
from evorl_ext.config.evolution import STRATEGIES, EvolutionConfig, RNNConfig
from evorl_ext.config.groups import GroupConfig
from evorl_ext.config.resolve import LIMITS
from evorl_ext.config.reward import Limit
from evorl_ext.config.run import PBTRunConfig
from evorl_ext.schema import options_of

DOCS = Path(__file__).resolve().parent.parent / "docs"
MARK = "<!-- scripts/make_docs.py writes the rest of this page. -->\n"
SIGNS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}
_RESULTS = re.compile(r"(<!-- results: (\w+) -->).*?<!-- end -->", re.DOTALL)
_WITH_CURVES = ("hard", "peers")
_CELL = {"|": "\\|", "\t": "tab"}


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


def stored(name: str) -> tuple[Suite, list[Result]]:
    return Suite.read(name), suite.results_in(FOLDER / f"{name}.jsonl")


def with_results(text: str) -> str:
    return _RESULTS.sub(lambda found: f"{found[1]}\n\n{table(*stored(found[2]))}\n\n<!-- end -->", text)


def pages() -> dict[Path, str]:
    made = {DOCS / "config-keys.md": config_keys()}
    made |= {DOCS / "agents" / f"{name}.md": agent_tables(name) for name in agents.built_in()}

    def written(path: Path) -> str:
        return path.read_text("utf-8").partition(MARK)[0] if path.exists() else f"# {path.stem}\n\n"

    texts = {path: with_results(path.read_text("utf-8")) for path in DOCS.glob("*.md")}
    return texts | {path: written(path) + MARK + text for path, text in made.items()}


if __name__ == "__main__":
    for page, whole in pages().items():
        page.write_text(whole, encoding="utf-8")
    for drawn_suite in _WITH_CURVES:
        with matplotlib.rc_context({"svg.hashsalt": drawn_suite, "svg.fonttype": "none"}):  # so that it is repeatable
            drawn(*stored(drawn_suite)).savefig(DOCS / "figures" / f"{drawn_suite}.svg", metadata={"Date": None})
