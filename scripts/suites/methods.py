"""`auto`, and the three rivals that get its defaults, space, play-off, updates, steps and evaluation episodes."""

from typing import Any

from evorl_ext.api.training import dry_run
from evorl_ext.reporter import Reporter

METHODS = ("auto", "one agent", "random search", "PBT")


def plan_of(overrides: list[str]) -> dict[str, Any]:
    return dry_run(Reporter(), "auto", overrides)


def config_of(method: str, planned: dict[str, Any]) -> dict[str, Any]:
    """`planned` is the config.yaml of auto's run."""
    config = {name: dict(section) if isinstance(section, dict) else section for name, section in planned.items()}
    pbt, size = config["pbt"], config["population"]["size"]
    if method == "one agent":
        config["population"]["size"], pbt["starts"] = 1, pbt["starts"][:1]
        if "random_steps" in config.get("online", ()):
            config["online"]["random_steps"] *= size
    elif method != "auto":
        del config["race"], pbt["resample_probability"]
        # Members still differ in their algorithm and their exploration, but draw what is searched.
        pbt["starts"] = [{k: v for k, v in start.items() if k not in pbt["space"]} for start in pbt["starts"]]
        if method == "random search":  # PBT that never leaves its warm-up, so the two share a compiled program
            pbt["warmup_rounds"] = 2**30
    return config
