"""Write the parts of the docs that come from elsewhere: the config keys, and the tables and curves of results.

    python scripts/make_docs.py [--add studies/NAME ...]

With --add, it first keeps that study's results in scripts/studies/NAME.jsonl.
A test checks that the tables are current.
"""

import argparse
import json
import re
from collections.abc import Collection
from pathlib import Path

import matplotlib
from pydantic import BaseModel
from results import speed, stored
from results import tables as of_studies
from results.benchmarks import Benchmarks

from evorl_ext import agents, load_study
from evorl_ext.config.agents import agent_config
from evorl_ext.config.evolution import STRATEGIES, EvolutionConfig, RNNConfig
from evorl_ext.config.groups import GroupConfig
from evorl_ext.config.resolve import LIMITS
from evorl_ext.config.reward import Limit
from evorl_ext.config.run import PBTRunConfig
from evorl_ext.schema import options_of
from evorl_ext.studies.tables import markdown

DOCS = Path(__file__).resolve().parent.parent / "docs"
MARK = "<!-- scripts/make_docs.py writes the rest of this page. -->\n"
SIGNS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}
_RESULTS = re.compile(r"(<!-- results: ([\w-]+) -->).*?<!-- end -->", re.DOTALL)
_OF_STUDIES = {
    "brought": of_studies.by_seed,
    "humanoid": of_studies.by_config,
    "presets": of_studies.by_seed,
    "start-up": of_studies.by_seed,
    "easy": of_studies.leads,
    "offline": of_studies.leads,
    "shaping": of_studies.leads,
    "limits": of_studies.limits,
    "logs": of_studies.verdicts,
}
_OF_SPEED = {"speed": speed.against_peers, "settings": speed.against_settings, "loading": speed.loading}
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


def results_text(name: str) -> str:
    if name in _OF_STUDIES:
        return markdown(_OF_STUDIES[name](stored.design(name), stored.results(name)))
    if name in _OF_SPEED:
        return markdown(_OF_SPEED[name]())
    benchmarks = Benchmarks.read()
    if name == "peers":
        table, findings = benchmarks.peer_rows(), benchmarks.peer_findings()
    else:
        table, findings = benchmarks.rows(), benchmarks.findings()
    if not findings:
        return markdown(table)
    return markdown(table) + "\n" + "".join(f"- {finding}\n" for finding in findings)


def with_results(text: str) -> str:
    return _RESULTS.sub(lambda found: f"{found[1]}\n\n{results_text(found[2])}\n<!-- end -->", text)


def pages() -> dict[Path, str]:
    made = {DOCS / "config-keys.md": config_keys()}
    made |= {DOCS / "agents" / f"{name}.md": agent_tables(name) for name in agents.built_in()}

    def written(path: Path) -> str:
        return path.read_text("utf-8").partition(MARK)[0] if path.exists() else f"# {path.stem}\n\n"

    texts = {path: with_results(path.read_text("utf-8")) for path in DOCS.glob("*.md")}
    return texts | {path: written(path) + MARK + text for path, text in made.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--add", nargs="+", type=Path, default=[], metavar="STUDY")
    for folder in parser.parse_args().add:
        if folder.name == "logs" or not (stored.FOLDER / f"{folder.name}.yaml").exists():
            parser.error(
                f"--add: {folder} must have the name of a study in scripts/studies. For logs, use judge_logs.py"
            )
        stored.keep(folder.name, stored.results_of(load_study(folder), with_curves=folder.name == "hard"))
    for page, whole in pages().items():
        page.write_text(whole, encoding="utf-8")
    benchmarks = Benchmarks.read()
    for name, draw in (("hard", benchmarks.figure), ("peers", benchmarks.peer_figure)):
        with matplotlib.rc_context({"svg.hashsalt": name, "svg.fonttype": "none"}):  # so that it is repeatable
            draw().savefig(DOCS / "figures" / f"{name}.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
