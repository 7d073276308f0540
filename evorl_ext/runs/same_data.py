"""Makes sure that a resumed run learns from the transitions that it began with."""

from contextlib import suppress

from evorl_ext.config.data import MOVED, dataset_of
from evorl_ext.config.offline import visible
from evorl_ext.config.run import PBTRunConfig, RunConfig
from evorl_ext.config.sections import DataConfig
from evorl_ext.datasets.dataset import Dataset
from evorl_ext.errors import InputError
from evorl_ext.reporter import Reporter


class _AsFirstRead(DataConfig):
    """The first release's rules, by which some files are misread."""

    VERSION = 1


def same_data(
    config: RunConfig, given: Dataset | None, recorded: str | None, has_begun: bool, reporter: Reporter
) -> Dataset | None:
    """The dataset that the config names, or that was `given`. `recorded` is the run's fingerprint of it."""
    if not isinstance(config, PBTRunConfig) or config.data.path is None:
        return None
    try:
        dataset = dataset_of(config.data) if given is None else given
        assert dataset is not None
        if recorded is None and has_begun:
            reporter.note("Warning: run.json is lost, so nothing shows whether the dataset is still the same.")
        if recorded is None or recorded == (found := visible(dataset, config).fingerprint()):
            return dataset
        problem = (
            f"data.path: {config.data.path} is not the dataset that the run began with: its fingerprint is "
            f"{found}, not {recorded}."
        )
    except InputError as error:
        problem = str(error)
    with suppress(InputError):
        if (dataset := dataset_of(_AsFirstRead(**dict(config.data)))) and visible(
            dataset, config
        ).fingerprint() == recorded:
            reporter.note(
                "Warning: this run began with a reading of its dataset that has since been corrected. It goes on "
                "with that one. 'evorl-ext data info' shows what a new run would learn from."
            )
            return dataset
    raise InputError(problem if MOVED in problem else f"{problem} {MOVED}")


def check_collected(found: str | None, recorded: str | None, reporter: Reporter) -> None:
    if recorded not in (None, found):
        reporter.note(
            "Warning: the episodes collected from the seed have another fingerprint than when the run began, as "
            "happens on other hardware or library versions. The run goes on with these."
        )
