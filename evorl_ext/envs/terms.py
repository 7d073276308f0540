"""All that a user asks of each step: an objective, the reward's terms, and the limits' costs. It imports no JAX."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from evorl_ext import plugins
from evorl_ext.envs.step_formulas import Names, StepExpression, StepFunction, Transition, example_step, names_of
from evorl_ext.errors import InputError
from evorl_ext.spaces import Actions, ObsSpec, action_dim


class Wanted(NamedTuple):
    """As the config has them: expressions, or `python:` names. Terms and costs are by their keys there."""

    objective: str
    terms: Mapping[str, str]
    costs: Mapping[str, str]
    limits: Mapping[str, float]  # the most of each cost, by the limit's name

    @property
    def texts(self) -> dict[str, str]:
        return {"objective": self.objective, **self.terms, **self.costs}


@dataclass(frozen=True, eq=False)
class Terms:
    formulas: dict[str, StepExpression | StepFunction]  # by their keys: the objective, the terms, and then the costs
    limits: Mapping[str, float]

    @classmethod
    def of(cls, wanted: Wanted, spec: ObsSpec, actions: Actions, info: list[str], more: Names | None = None) -> "Terms":
        """For a task whose steps have those keys of `info`, and any `more` names. A wrong name raises `InputError`."""
        names, example = (more or {}) | names_of(spec, action_dim(actions), info), example_step(spec, actions, info)
        formulas: dict[str, StepExpression | StepFunction] = {}
        for key, text in wanted.texts.items():
            if not text.startswith(plugins.PREFIX):
                formulas[key] = StepExpression(key, text, names, example)
            elif callable(function := plugins.find(text, key)):
                formulas[key] = StepFunction(key, function, spec, actions, example)
            else:
                raise InputError(f"{key}: {text} must be a function of a step.")
        return cls(formulas, wanted.limits)

    @property
    def reads_last_action(self) -> bool:
        return any(formula.reads_last_action for formula in self.formulas.values())

    def __call__(self, steps: Transition, xp: Any = np) -> tuple[Any, Any, Any]:
        """Each step's objective; its terms and then its costs; and the costs alone, or None if there are none."""
        with np.errstate(all="ignore"):
            objective, *terms = (formula(steps, xp) for formula in self.formulas.values())
            both = xp.stack(terms, axis=1).astype(np.float32)
        return objective, both, both[:, -len(self.limits) :] if self.limits else None

    def first_not_finite(self, objective: np.ndarray, terms: np.ndarray) -> str | None:
        """The key of a formula that gave NaN or an infinity."""
        is_finite = [np.isfinite(objective).all(), *np.isfinite(terms).all(axis=0)]
        return next((key for key, is_sound in zip(self.formulas, is_finite, strict=True) if not is_sound), None)


NOT_FINITE = "is NaN or infinite at some step. Guard a division, a root or a log, as in log(max(x, 1e-6))."


class Sizes(NamedTuple):
    """Running sums over some steps, of each term and cost."""

    steps: Any = 0
    nonzero: Any = 0
    total: Any = 0.0
    magnitude: Any = 0.0
    squares: Any = 0.0

    def add(self, terms: np.ndarray) -> "Sizes":
        terms = terms[np.isfinite(terms).all(axis=1)].astype(np.float64)
        more = (
            len(terms),
            np.count_nonzero(terms, axis=0),
            *(each.sum(axis=0) for each in (terms, abs(terms), terms**2)),
        )
        return Sizes(*(before + new for before, new in zip(self, more, strict=True)))

    @property
    def spread(self) -> np.ndarray:
        """The std, or the size of one that never changes."""
        mean, mean_square = self.total / max(self.steps, 1), self.squares / max(self.steps, 1)
        variance = mean_square - mean**2
        return np.sqrt(np.where(variance > 1e-9 * mean_square, variance, mean_square))

    @property
    def when_present(self) -> np.ndarray:
        """The mean size in the steps where it is not 0."""
        return self.magnitude / np.maximum(self.nonzero, 1)
