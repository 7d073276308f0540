"""Makes sure that a resumed run learns from the transitions that it began with."""

from contextlib import suppress
from typing import Any

from evorl_ext import plugins
from evorl_ext.build.dataset import MOVED, dataset_of, visible
from evorl_ext.config.run import PBTRunConfig, RunConfig
from evorl_ext.datasets.dataset import Dataset
from evorl_ext.datasets.load import read_dataset
from evorl_ext.datasets.rules import RULES, RULES_VERSION
from evorl_ext.errors import InputError
from evorl_ext.reporter import Reporter


def same_data(
    config: RunConfig, given: Dataset | None, stored: dict[str, Any], has_begun: bool, reporter: Reporter
) -> Dataset | None:
    """The dataset that the config names, or that was `given`, read by the rules that the run began with.

    `stored` has the run's `data_fingerprint` and its `data_rules`. A run from before rules 3 did not record them.
    """
    if not isinstance(config, PBTRunConfig) or config.data.path is None:
        return None
    recorded = stored.get("data_fingerprint")
    if recorded is None and has_begun:
        reporter.note("Warning: run.json is lost, so nothing shows whether the dataset is still the same.")
    versions = [RULES_VERSION]
    if given is None and stored.get("data_rules") is None and (has_begun or recorded):
        versions = [2, 1]
    problems = []
    for version in versions:
        try:
            dataset = _read_by_rules(config, version) if given is None else given
            assert dataset is not None
            found = visible(dataset, config).fingerprint()
        except InputError as error:
            problems.append(str(error))
            continue
        if recorded in (None, found):
            if version != RULES_VERSION and not _reads_alike_today(dataset, config):
                reporter.note(
                    "Warning: this run began with a reading of its dataset that has since been corrected. It goes on "
                    "with that one. 'evorl-ext data info' shows what a new run would learn from."
                )
            return dataset
        problems.append(
            f"data.path: {config.data.path} is not the dataset that the run began with: its fingerprint is "
            f"{found}, not {recorded}."
        )
    raise InputError(problems[0] if MOVED in problems[0] else f"{problems[0]} {MOVED}")


def _read_by_rules(config: PBTRunConfig, version: int) -> Dataset | None:
    data = config.data
    if version == RULES_VERSION or not isinstance(data.path, str):
        return dataset_of(config)
    source = plugins.find(data.path, "data.path") if data.path.startswith(plugins.PREFIX) else data.path
    return read_dataset(source() if callable(source) else source, data, RULES[version])


def _reads_alike_today(dataset: Dataset, config: PBTRunConfig) -> bool:
    with suppress(InputError):
        today = dataset_of(config)
        return today is not None and (today.fingerprint(), today.obs_spec) == (dataset.fingerprint(), dataset.obs_spec)
    return False


def check_collected(found: str | None, recorded: str | None, reporter: Reporter) -> None:
    if recorded not in (None, found):
        reporter.note(
            "Warning: the episodes collected from the seed have another fingerprint than when the run began, as "
            "happens on other hardware or library versions. The run goes on with these."
        )
