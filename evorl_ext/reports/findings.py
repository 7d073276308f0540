"""What a reader of the report should not miss."""

import numpy as np

from evorl_ext.reports.ranges import late, stuck_end
from evorl_ext.storage.folder import SUMMARY, gaps_text
from evorl_ext.storage.history import History

_CROWDED = 0.1  # of a range: how near an end the median member must be
_SATURATED = 0.1  # of the target's mass


def findings(history: History) -> list[str]:
    folder = history.folder
    damaged = [f"{SUMMARY} is damaged. {folder.resume_hint()}"] if SUMMARY in folder.damaged() else []
    if history.lost:  # advice from a part of the record would mislead
        return [*damaged, f"{gaps_text(history.lost)}, so the plots have a gap.", *_divergence(history)]
    if not len(history.fitness):
        return damaged
    return [*damaged, *_edges(history), *_divergence(history), *_saturation(history)]


def _edges(history: History) -> list[str]:
    """The hyperparameters that the search has pushed to an end of their range."""
    found: list[str] = []
    if "race" in history.config:  # its survivors are too few to say where a range should lie
        return found
    for name, entry in history.config.get("pbt", {}).get("space", {}).items():
        if "choices" in entry:
            continue
        values = history.hyperparams[name]
        crowded = stuck_end(np.nanmedian(late(values)), entry, _CROWDED)
        winners = stuck_end(late(history.of_winner(values)), entry)
        for end in (end for end in ("low", "high") if end in (crowded, winners)):
            who, span = ("most members stay", "the run") if end == crowded else ("the winner stays", "its line")
            found.append(
                f"{name} is stuck at the {end} end of its range ({entry[end]:g}): "
                f"{who} there over the last quarter of {span}. "
                f"A better value may lie beyond it; try moving pbt.space.{name}.{end}."
            )
    return found


def _divergence(history: History) -> list[str]:
    rounds, members = np.nonzero(history.diverged)
    if not len(rounds):
        return []
    distinct = list(dict.fromkeys(members.tolist()))
    shown = ", ".join(map(str, distinct[:10])) + (", ..." if len(distinct) > 10 else "")
    return [f"{len(distinct)} member(s) diverged ({shown}), first in round {rounds[0] + 1}. Lower the step sizes."]


def _saturation(history: History) -> list[str]:
    if "edge_mass" not in history.metrics:
        return []
    mass = late(history.of_winner(history.metrics["edge_mass"])[history.trained]).mean()
    if not mass > _SATURATED:
        return []
    return [
        f"The critic's support is saturated: {mass:.0%} of the winner's target lies on its end atoms late in its line, "
        "so values beyond them look alike. Lower the discount, or widen agent.v_min and agent.v_max."
    ]
