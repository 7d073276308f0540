"""Guards what opening a run imports."""

from contextlib import AbstractContextManager
from pathlib import Path

from evorl_ext.reporter import PlainReporter


def importing(run: Path, trust: bool | None, env: str | None = None) -> AbstractContextManager[None]:
    """`env` is the user's own choice, and not the run's."""
    from evorl_ext import plugins
    from evorl_ext.storage.trust import opening

    return opening(run, trust, PlainReporter().note, plugins.names_in(env))
