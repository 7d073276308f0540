"""A run's record as arrays, and the winner's line of descent."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from evorl_ext.errors import InputError
from evorl_ext.storage.folder import RunFolder, gaps, gaps_text
from evorl_ext.storage.migrations import derived_totals

AXES = {"env_steps": "environment steps", "updates": "updates", "seconds": "seconds", "round": "round"}
_COLUMNS = ("fitness", "parent", "diverged", "cut", "restarted", "woken_as")


def members_of(line: dict[str, Any]) -> list[int]:
    """The identity of each row of a line. Neuroevolution and format version 1 count them from 0."""
    return line.get("member") or list(range(len(line["fitness"])))


@dataclass(frozen=True)
class History:
    """Arrays are (round, member). A number that is unset, not finite or not there is NaN."""

    folder: RunFolder
    config: dict[str, Any]
    summary: dict[str, Any] | None
    seconds: np.ndarray  # these three are totals so far, with an entry per round
    env_steps: np.ndarray
    updates: np.ndarray
    fitness: np.ndarray
    parent: np.ndarray
    diverged: np.ndarray
    present: np.ndarray  # false while a member rests, and once it has left the population
    cut: np.ndarray  # after that round
    restarted: np.ndarray  # likewise
    hyperparams: dict[str, np.ndarray]  # names and flags are kept as objects
    metrics: dict[str, np.ndarray]
    lost: list[list[int]]  # the first and the last of each stretch of rounds whose lines are gone
    against: str | None = None  # what its plots have on their x axis; see `axis`

    @classmethod
    def read(cls, folder: RunFolder) -> Self:
        summary, config = folder.summary(), folder.config()
        size, seconds, rounds = config["population"]["size"], [], []
        done = summary["rounds"] if summary else max(folder.checkpoint_rounds(), default=0)
        # By round, as a line lacks the losses of a group that did not train.
        columns: dict[str, dict[int, np.ndarray]] = defaultdict(dict)
        hyperparams: dict[str, list[np.ndarray]] = defaultdict(list)

        def by_member(row: list[Any], members: list[int], kind: Any = float, others: Any = np.nan) -> np.ndarray:
            whole = np.full(size, others, kind)
            whole[members] = row
            return whole

        spent, totals = [], []
        for line in folder.metrics():
            spent.append({"round": line["round"], "turns": len(line["fitness"]), "env_steps": line.get("env_steps")})
            totals.append((line.get("total_env_steps"), line.get("total_updates")))
            seconds.append(line["seconds"])
            rounds.append(line["round"])
            members = members_of(line)
            line["diverged"] = np.isin(members, line["diverged"]).tolist()
            for name in ("cut", "restarted"):
                columns[name][line["round"]] = by_member([1] * len(line.get(name, ())), line.get(name, []))
            woken_as = line.get("woken_as", {})  # the parents of members that were resting
            columns["woken_as"][line["round"]] = by_member([*woken_as.values()], [*map(int, woken_as)])
            for name, row in line.items():
                if isinstance(row, list) and name not in ("member", "cut", "rested", "restarted"):
                    columns[name][line["round"]] = by_member(row, members)
            for name, row in line["hyperparams"].items():
                kind = object if any(isinstance(value, str | bool) for value in row) else float
                # One that a later release added is missing from the first lines. Its first value stands for them.
                if missing := len(seconds) - len(hyperparams[name]) - 1:
                    hyperparams[name] += [by_member(row, members, kind, row[0])] * missing
                hyperparams[name].append(by_member(row, members, kind))
        done = max([done, *rounds[-1:]])

        def by_round(known: dict[int, np.ndarray]) -> np.ndarray:
            rows = np.reshape(list(known.values()), (-1, size))
            whole = np.full((done, size), np.nan, rows.dtype)
            whole[np.array(list(known), int) - 1] = rows
            return whole

        fitness, parent, diverged, cut, restarted, woken = (by_round(columns.pop(name, {})) for name in _COLUMNS)
        known = np.array(totals, float).reshape(-1, 2)
        if np.isnan(known).any():
            known = np.where(np.isnan(known), derived_totals(config, summary, spent), known)
        present, parent = ~np.isnan(parent), np.fmax(parent, woken)
        return cls(
            folder,
            config,
            summary,
            np.interp(np.arange(done) + 1, [0, *rounds], [0, *seconds]),
            np.interp(np.arange(done) + 1, [0, *rounds], [0, *known[:, 0]]),
            np.interp(np.arange(done) + 1, [0, *rounds], [0, *known[:, 1]]),
            fitness,
            np.where(np.isnan(parent), np.arange(size), parent).astype(int),
            diverged == 1,
            present,
            cut == 1,
            restarted == 1,
            {name: by_round(dict(zip(rounds, rows, strict=True))) for name, rows in hyperparams.items()},
            {name: by_round(rows) for name, rows in columns.items()},
            gaps(rounds, done),
        )

    @property
    def name(self) -> str:
        return self.folder.path.resolve().name

    @property
    def evolves(self) -> bool:
        return "evolution" in self.config

    @property
    def has_parents(self) -> bool:
        """An evolution strategy draws new members in each generation."""
        return not self.evolves or self.config["evolution"]["strategy"] == "ga"

    @property
    def collapsed(self) -> bool:
        """Whether it ended because every member diverged."""
        return bool(self.present[-1:].any() and self.diverged[-1, self.present[-1]].all())

    @property
    def cuts(self) -> list[dict[str, Any]]:
        """The `members` that left a race after each `round`."""
        rows = enumerate(self.cut, 1)
        return [{"round": round, "members": np.flatnonzero(row).tolist()} for round, row in rows if row.any()]

    @property
    def rounds(self) -> np.ndarray:
        return np.arange(1, len(self.fitness) + 1)

    @property
    def axis(self) -> str:
        """That which was asked for, or else the first that tells its rounds apart."""
        if self.against is not None:
            return self.against
        return next((name for name in ("env_steps", "updates") if (getattr(self, name) > 0).all()), "round")

    @property
    def x(self) -> np.ndarray:
        return self.rounds if self.axis == "round" else getattr(self, self.axis)

    @cached_property
    def winning_round(self) -> int:
        """Counted from 1. Of equally good rounds, it is the latest."""
        if self.summary is not None:
            return self.summary.get("best_round", len(self.fitness)) or 1  # 0 is the policy that it started from
        keeps_earlier_ones = self.config.get("pbt", {}).get("winner", "last") != "last" or "limits" in self.config
        if not (keeps_earlier_ones and len(self.fitness)):
            return len(self.fitness)
        return len(self.fitness) - int(self._counted_fitness.max(axis=1)[::-1].argmax())

    @property
    def _counted_fitness(self) -> np.ndarray:
        """That of a member outside the limits does not count, unless nobody has been within them."""
        is_within = self.metrics.get("within_limits", np.zeros(1)) == 1
        return np.nan_to_num(np.where(is_within | ~is_within.any(), self.fitness, np.nan), nan=-np.inf)

    @property
    def winner(self) -> int:
        """The fittest so far, until the run has finished."""
        if self.summary is not None:
            return self.summary.get("fittest_member", self.summary["best_member"])  # a clone has no line of descent
        if not len(self.fitness):
            return 0
        return int(self._counted_fitness[self.winning_round - 1].argmax())

    @cached_property
    def lineage(self) -> np.ndarray:
        """The winner's ancestor in each round up to the winning one: the member that held its weights."""
        line = np.full(min(self.winning_round, len(self.fitness)), self.winner)
        for round in reversed(range(len(line) - 1)):
            line[round] = self.parent[round, line[round + 1]]
        return line

    def of_winner(self, values: np.ndarray) -> np.ndarray:
        """NaN where lost rounds hide the ancestor."""
        ancestors = values[np.arange(len(self.lineage)), self.lineage]
        ancestors[: self._unknown] = np.nan
        return ancestors

    @property
    def trained(self) -> np.ndarray:
        """Whether the winner's weights were trained, in each round of `lineage`. A restart threw earlier ones away."""
        rounds = np.arange(len(self.lineage))
        last_restart = max(np.flatnonzero(self.restarted[rounds[:-1], self.lineage[1:]]), default=-1)
        return self.present[rounds, self.lineage] & (rounds > last_restart)

    @property
    def winning_group(self) -> str | None:
        """None if the config has no groups, or no round is done."""
        if self.summary is not None:
            return self.summary["hyperparams"].get("group")
        return self.of_winner(self.hyperparams["group"])[-1] if "group" in self.hyperparams else None

    @property
    def _unknown(self) -> int:
        """The rounds before the winner's line can be followed."""
        return max((last for first, last in self.lost if first <= self.winning_round), default=0)

    @cached_property
    def varied(self) -> list[str]:
        """The searched hyperparameters, then the others that differ by member or by round."""
        searched = [name for name in self.config.get("pbt", {}).get("space", {}) if name in self.hyperparams]
        # Groups differ in their defaults, which says nothing.
        groups = self.hyperparams.get("group", np.zeros(self.present.shape))
        parts = [self.present & (groups == group) for group in set(groups[self.present])]
        differing = [name for name, rows in self.hyperparams.items() if any(_differ(rows[part]) for part in parts)]
        return list(dict.fromkeys([*searched, *differing, *(["group"] if len(parts) > 1 else [])]))

    def schedule(self) -> dict[str, np.ndarray]:
        """Every hyperparameter as the winner's ancestors trained with it, in each round in which they did."""
        if self.evolves:
            raise InputError(f"{self.folder.path} is a neuroevolution run: it evolves weights, and has no schedule.")
        if not len(self.fitness):
            raise InputError(f"{self.folder.path} has done no round yet. {self.folder.resume_hint()}")
        if self._unknown:
            raise InputError(f"{gaps_text(self.lost)}, and the schedule with them. {self.folder.train_again_hint()}")
        return {name: self.of_winner(rows)[self.trained] for name, rows in self.hyperparams.items()}


def _differ(values: np.ndarray) -> bool:
    return len(set(map(str, values)) if values.dtype == object else np.unique(values)) > 1
