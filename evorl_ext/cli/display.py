"""What the commands print. Progress goes to standard error, and results to standard output."""

from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from evorl_ext.runs.reporter import PlainReporter, Reporter, fitness_text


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
        self._progress.start()

    def round(self, line: dict[str, Any]) -> None:
        self._progress.update(self._task, completed=line["round"], description=fitness_text(line))

    def end(self) -> None:
        self._progress.stop()


def make_reporter() -> Reporter:
    console = Console(stderr=True)
    return BarReporter(console) if console.is_terminal and not console.is_dumb_terminal else PlainReporter()


def score_text(mean: float | None, error: float | None, episodes: int, env: str, backend: str | None) -> str:
    score = "a non-finite return" if mean is None else f"{mean:.1f}"
    spread = "" if error is None else f" (standard error {error:.1f})"
    return f"{score}{spread} on {episodes:,} fresh episodes of {env}" + (f", {backend} backend" if backend else "")


def normalized_text(result: dict[str, Any]) -> str:
    """A line of its own, or nothing."""
    if result["normalized_score"] is None:
        return ""
    return f"\nNormalised: {result['normalized_score']:.1f}. {result['normalized_score_note']}"


def summary_text(summary: dict[str, Any], path: str) -> str:
    member = summary["best_member"]
    ranked = summary["fitness_method"] != "none"
    lines = [f"Winner: member {member}" if ranked else f"Members were not ranked; member {member} is the default"]
    if summary.get("best_is_mean"):
        lines[0] += ", the mean of the search distribution"
    if summary["env"] is not None:
        keys = ("test_return", "test_standard_error", "test_episodes", "env", "backend")
        lines.append(f"Score:  {score_text(*(summary[key] for key in keys))}{normalized_text(summary)}")
    if summary["fitness_method"] == "fqe":
        lines.append(f"FQE:    {summary['best_fitness']:.1f}. {summary['fitness_note']}")
    shown = [*summary["searched"], *(["discount"] if "discount_g" in summary["searched"] else [])]
    for name in shown:
        value = summary["hyperparams"][name]
        lines.append(
            f"  {name:<{max(map(len, shown))}}  " + (f"{value:.6g}" if isinstance(value, float) else f"{value}")
        )
    if summary["divergences"]:
        lines.append(f"Members diverged {summary['divergences']} time(s); see 'diverged' in metrics.jsonl.")
    lines.append(f"Time:   {summary['seconds']:.1f} s, of which {summary['compile_seconds']:.1f} s compiling")
    lines.append(f"Policy: evorl_ext.load_policy({path!r})")
    return "\n".join(lines)
