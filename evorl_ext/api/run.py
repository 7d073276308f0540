"""A run folder, as Python programs and notebooks see it."""

import os
import warnings
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from evorl_ext.errors import InputError, suggest
from evorl_ext.reporter import PlainReporter
from evorl_ext.reports import page, text
from evorl_ext.reports.figures import figures
from evorl_ext.reports.findings import findings
from evorl_ext.reports.importance import Effect, effects
from evorl_ext.reports.report import facts
from evorl_ext.storage.folder import SUMMARY, RunFolder, gaps_text
from evorl_ext.storage.history import AXES, History
from evorl_ext.storage.trust import opening

if TYPE_CHECKING:
    import pandas as pd
    from plotly.graph_objects import Figure

    from evorl_ext.networks.policy import Policy


class Summary(dict[str, Any]):
    """summary.json, which a notebook shows as a table."""

    def _repr_html_(self) -> str:
        return page.table(text.facts(self), heading=False) + page.table(text.sweep_rows(self))


@dataclass(frozen=True)
class Run:
    """A run folder. It keeps up with a run in progress, and can stand wherever a path is wanted.

    Attributes:
        path: The folder.
        trust: As in `load_run`.
    """

    path: Path
    trust: bool | None = field(default=None, repr=False, compare=False)

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    @property
    def finished(self) -> bool:
        """Whether it has a winner and a summary, as it does after a callback ends it early."""
        return RunFolder(self.path).summary() is not None

    @property
    def config(self) -> dict[str, Any]:
        """config.yaml, as a dict."""
        return RunFolder(self.path).config()

    @property
    def summary(self) -> Summary:
        """summary.json, as a dict."""
        folder = RunFolder(self.path)
        if (summary := folder.summary()) is None:
            why = f"a damaged {SUMMARY}" if SUMMARY in folder.damaged() else "not finished, so it has no summary"
            raise InputError(f"{self.path} has {why}. {folder.resume_hint()}")
        return Summary(summary)

    @property
    def history(self) -> "pd.DataFrame":
        """A pandas frame with a row per round and member: fitness, parent, losses and hyperparameters.

        Its `env_steps`, `updates` and `seconds` are what the whole population had spent on training by then.
        """
        import pandas as pd

        past = self._read()
        round, member = np.indices(past.fitness.shape)
        columns = {"round": round + 1, "member": member, "seconds": past.seconds[round], "fitness": past.fitness}
        columns |= {"env_steps": past.env_steps[round], "updates": past.updates[round]}
        columns |= {"parent": past.parent, "diverged": past.diverged} | past.metrics
        for name, values in past.hyperparams.items():
            columns[f"hyperparams/{name}" if name in columns else name] = values
        return pd.DataFrame({name: values[past.present] for name, values in columns.items()})

    @property
    def schedule(self) -> "pd.DataFrame":
        """By round: the winner's ancestor, its fitness, and the hyperparameters that the run varied."""
        import pandas as pd

        past = self._read()
        values = past.schedule()
        (rounds,) = past.trained.nonzero()
        columns = {"member": past.lineage[rounds], "fitness": past.of_winner(past.fitness)[rounds]}
        return pd.DataFrame(columns | {k: values[k] for k in past.varied}, pd.Index(rounds + 1, name="round"))

    @property
    def table(self) -> "pd.DataFrame":
        """For a grid, a seed sweep or a replay: each setting's last fitness over its seeds, best first."""
        import pandas as pd

        if not (rows := self.summary.get("table")):
            raise InputError(
                f"{self.path} has no table: that is for grids, seed sweeps and replays that have a fitness."
            )
        return pd.DataFrame([row["setting"] | {k: v for k, v in row.items() if k != "setting"} for row in rows])

    @property
    def importance(self) -> "pd.DataFrame":
        """For each setting that members differed in: whether it moved the score, and whether it sat at an edge."""
        import pandas as pd

        return pd.DataFrame(effects(self._read()), columns=Effect._fields).set_index("name")

    def figures(self, x: str | None = None) -> dict[str, "Figure"]:
        """The report's plots by name, as Plotly figures.

        Args:
            x: `env_steps`, `updates`, `seconds` or `round`. By default it is steps, or updates if the run takes none.
        """
        from plotly.graph_objects import Figure

        if x not in (None, *AXES):
            raise InputError(f"x: there is no axis {x!r}. {suggest(x, AXES)}")
        return {name: Figure(figure) for name, figure in figures(replace(self._read(), against=x)).items()}

    def policy(self, member: int | None = None) -> "Policy":
        """Load a policy, as `load_policy` does.

        Args:
            member: Whose; by default the winner's.
        """
        from evorl_ext.storage.policies import load_policy

        return load_policy(self.path, member, trust=self.trust)

    def export(self, out: str | os.PathLike[str], format: str | None = None, *, member: int | None = None) -> Path:
        """Write a policy as a file to deploy, and return its path.

        Args:
            out: A file that does not exist yet.
            format: `onnx` or `stablehlo`; by default, as the suffix of `out` says.
            member: Whose policy; by default the winner's.
        """
        from evorl_ext.export.export import export_policy

        with opening(self.path, self.trust, PlainReporter().note):
            return export_policy(self.path, out, format, member, PlainReporter()).path

    def render(self, out: str | os.PathLike[str], *, member: int | None = None, seed: int = 0) -> Path:
        """Write a GIF of one episode, and return its path.

        Args:
            out: A file that does not exist yet.
            member: Whose policy; by default the winner's.
            seed: Picks the episode.
        """
        from evorl_ext.reports.render import render_run

        with opening(self.path, self.trust, PlainReporter().note):
            return render_run(self.path, out, member, seed, None, PlainReporter()).path

    def _read(self) -> History:
        if (past := History.read(RunFolder(self.path))).lost:
            warnings.warn(f"In {self.path}, {gaps_text(past.lost)}.", stacklevel=3)
        return past

    def _repr_html_(self) -> str:
        past = History.read(RunFolder(self.path))
        parts = [page.table([("Run", str(self.path)), *facts(past)], heading=False), page.notices(findings(past))]
        return "".join([*parts, page.table(text.sweep_rows(past.summary or {}))])


def load_run(path: str | os.PathLike[str], *, trust: bool | None = None) -> Run:
    """Open a run, finished or not.

    Args:
        path: Its folder.
        trust: Whether to import the `python:` names in it, which runs their code. By default, only if it is yours.

    Returns:
        The run.
    """
    return Run(RunFolder.open(path).path, trust)
