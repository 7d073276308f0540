"""What the runs whose agents gather their own data have in common."""

from typing import Any, ClassVar, Self

from pydantic import model_validator

from evorl_ext.config.run import Made, PBTRunConfig
from evorl_ext.config.sections import DataConfig
from evorl_ext.config.start import Start
from evorl_ext.datasets.dataset import Dataset
from evorl_ext.networks.normalize import Scaling
from evorl_ext.reporter import Reporter
from evorl_ext.workflows.trainer import Task


class GatheringRunConfig(PBTRunConfig):
    UNUSED_SECTION: ClassVar[str | None] = "data"
    ONLINE_KEYS: ClassVar[tuple[str, ...]]  # those of the section `online` that it reads

    def task(self, dataset: Dataset | None, env: Any, start: Start | None, reporter: Reporter) -> Made:
        agent, scaling = self.built_agent(env), Scaling.of(env)
        return Made(Task.of(env, start.scaling(agent, env, scaling, reporter) if start else scaling), agent)

    def resolved(self) -> dict[str, Any]:
        whole = super().resolved()
        return whole | {"online": {key: whole["online"][key] for key in self.ONLINE_KEYS}}

    @model_validator(mode="after")
    def _gathers_its_data(self) -> Self:
        name = self.agent.name
        if self.UNUSED_SECTION and self.data != DataConfig():
            key = next(iter(self.data.model_dump(exclude_defaults=True)))
            raise ValueError(
                f"data.{key}: {name} gathers its own data here. Only sac and the offline agents take a data.path"
            )
        if unread := [key for key in self.online.model_dump(exclude_defaults=True) if key not in self.ONLINE_KEYS]:
            raise ValueError(f"online.{unread[0]}: {name} reads only {', '.join(self.ONLINE_KEYS)} there. Remove it")
        self.require_env(name, or_auto=not self.UNUSED_SECTION)
        return self
