"""A run whose agent learns from a dataset and from its own new steps: fine-tuning, or SAC with prior data."""

from typing import Any, ClassVar, Self

from pydantic import model_validator

from evorl_ext.agents import Agent
from evorl_ext.config.offline import data_task
from evorl_ext.config.online import OnlineRunConfig
from evorl_ext.config.run import Made
from evorl_ext.config.start import Start
from evorl_ext.datasets.dataset import Dataset
from evorl_ext.errors import InputError
from evorl_ext.reporter import Reporter


class WithDataRunConfig(OnlineRunConfig):
    UNUSED_SECTION: ClassVar[str | None] = None
    ONLINE_KEYS: ClassVar[tuple[str, ...]] = (*OnlineRunConfig.ONLINE_KEYS, "fine_tune")

    def task(self, dataset: Dataset | None, env: Any, start: Start | None, reporter: Reporter) -> Made:
        if env is None:
            raise InputError(f"env: {self.agent.name} is to act in a simulator, and the dataset brings none. Set env.")
        return data_task(self, dataset, env, start, reporter)

    @model_validator(mode="after")
    def _has_both(self) -> Self:
        name = self.agent.name
        if self.data.path is None and self.data.collect_episodes is None:
            raise ValueError(f"online.fine_tune: {name} goes on learning from its dataset too. Add data.path=FILE")
        if getattr(self.agent.CLASS, "explore", Agent.explore) is Agent.explore:
            raise ValueError(f"online.fine_tune: {name} cannot explore. Use agent.name=rebrac or agent.name=iql")
        return self
