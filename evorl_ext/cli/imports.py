"""Says what opening a run imports."""

from contextlib import AbstractContextManager
from pathlib import Path

from evorl_ext.reporter import PlainReporter


def importing(run: Path, trust: bool) -> AbstractContextManager[None]:
    from evorl_ext import plugins

    return plugins.named_by(run, trust, PlainReporter().note)
