"""What the commands print. Progress goes to standard error, and results to standard output."""

from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from evorl_ext.reporter import PlainReporter, Reporter, fitness_text


class BarReporter(Reporter):
    def __init__(self, console: Console) -> None:
        self._console = console
        self._progress = Progress(
            MofNCompleteColumn(),
            BarColumn(),
            TextColumn("{task.description}", markup=False),
            TimeRemainingColumn(),
            TextColumn("left"),
            console=console,
            speed_estimate_period=3600,  # a round may take minutes
        )

    def note(self, message: str) -> None:
        self._console.print(message, markup=False, highlight=False, emoji=False, soft_wrap=True)

    def begin(self, rounds: int, done: int, seconds: float) -> None:
        self._task = self._progress.add_task("", total=rounds, completed=done)
        self._rounds = rounds
        self._progress.start()

    def round(self, line: dict[str, Any]) -> None:
        done = line["spent"] * self._rounds if "spent" in line else line["round"]  # a race goes by its budget
        self._progress.update(self._task, completed=done, description=fitness_text(line))

    def end(self) -> None:
        self._progress.stop()


def make_reporter() -> Reporter:
    console = Console(stderr=True)
    return BarReporter(console) if console.is_terminal and not console.is_dumb_terminal else PlainReporter()
