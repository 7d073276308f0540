"""With no simulator: says whether the fittest policy is better than the log, and else lets the log's clone win."""

import time
from typing import Any

import jax
import numpy as np

from evorl_ext.build.experiment import Experiment
from evorl_ext.networks.policy import FeedForward, Policy
from evorl_ext.population import cluster
from evorl_ext.reporter import gain_text
from evorl_ext.runs.limits import estimated
from evorl_ext.runs.results import Finalists
from evorl_ext.storage.folder import plain
from evorl_ext.workflows.keys import Stream
from evorl_ext.workflows.ope.estimator import MOST_OUTSIDE
from evorl_ext.workflows.ope.fitting import clone
from evorl_ext.workflows.ope.gain import Comparison, Gain, Measures, measure
from evorl_ext.workflows.ope.split import AHEAD

_SHOWN, _COLUMNS = 400, 32  # steps and action columns in the report


class Assessor:
    def __init__(self, experiment: Experiment) -> None:
        assert experiment.evidence is not None
        self._fitted, self._flaw = experiment.evidence, experiment.flaw
        self._task, self._agent = (
            experiment.inputs_for(experiment.config, None).task,
            experiment.workflow.groups[0].trainer.agent,
        )
        self._table, self._key = self._task.table, Stream.TEST.key(jax.random.key(experiment.config.seed))
        self._log: Measures | None = None
        self._limits = experiment.config.at_most

    def seconds(self, policy: Policy) -> float:
        """About what `finish` will take. The logging controller's half is done now."""
        start = time.perf_counter()
        self._log = self._measure(policy, True)
        return time.perf_counter() - start

    def finish(self, finalists: Finalists) -> tuple[Finalists, dict[str, Any]]:
        """The finalists, with a clone that wins as one more member, and the actions for the report."""
        policies, evidence = finalists.policies, self._fitted.final
        fittest, policy = policies.best_member, policies.winner
        measures = self._log or self._measure(policy, True), self._measure(policy, False)
        found = Comparison(self._fitted.estimator, evidence, *cluster.leaders(measures))
        gain = found.gain()
        doubt, winner = self._doubt(found, gain), fittest
        if gain is not None and doubt is None:
            note = f"It gains {gain_text(gain._asdict())} over the logging controller."
        elif self._only_the_log_exceeds_a_limit(finalists.summary):
            note = f"{doubt} But the logging controller exceeds a limit, which this policy is estimated to keep to."
        elif isinstance(policy.actor, FeedForward):
            copied = clone(self._key, policy, self._table, evidence.rows, evidence.units)
            winner = len(policies.groups)
            policies = policies.with_member(copied, policies.groups[fittest])._replace(
                best_member=winner, winner=copied
            )
            note = f"{doubt} The winner is the logging controller's clone; the fittest policy is member {fittest}."
        else:
            note = f"{doubt} This agent's policy is no network, so the logging controller has no clone."
        summary = finalists.summary | ({"agent": "bc"} if winner != fittest else {})
        if winner != fittest and self._limits:
            summary |= estimated(self._task.costs.logged, self._task.costs.logged, self._limits)
        summary |= {"verdict": "unknown" if doubt else "better", "verdict_note": note, "fittest_member": fittest}
        summary["assessment"] = self._figures(found, gain)
        return Finalists(policies, plain(summary)), plain(self._actions(found))

    def _only_the_log_exceeds_a_limit(self, summary: dict[str, Any]) -> bool:
        limits = summary.get("limits", {}).values()
        return summary.get("within_limits") is None and any(limit["logged"] > limit["at_most"] for limit in limits)

    def _measure(self, policy: Policy, of_log: bool) -> Measures:
        estimator, _, evidence = self._fitted
        return measure(self._key, estimator, self._agent, self._table, evidence, policy, of_log)

    def _doubt(self, found: Comparison, gain: Gain | None) -> str | None:
        """Why the gain is not to be relied on."""
        if self._flaw:
            return f"The log {self._flaw}"
        if found.share_outside > MOST_OUTSIDE:
            return (
                f"The fittest policy leaves the data on {found.share_outside:.0%} of its steps, where no estimate can "
                "be believed. A log in which the actions vary more would show more."
            )
        if gain is None:
            return "No model of the plant could be trusted, and FQE's fit failed: it left the range that rewards allow."
        if not gain.low > 0:
            return (
                f"The fittest policy gains {gain_text(gain._asdict())} over the logging controller, which may be "
                "nothing. The controller may be hard to beat, or the log too short or too uniform to show how."
            )
        if (second := found.by_fqe()) is not None and second.high < 0:
            return f"Models see a gain, but FQE sees one of {gain_text(second._asdict())}, so one of them is wrong."
        return None

    def _figures(self, found: Comparison, gain: Gain | None) -> dict[str, Any]:
        def rounded(values: Any) -> Any:
            return jax.tree.map(lambda value: float(f"{value:.5g}"), values)

        ensemble, ours, theirs = found.evidence.ensemble, found.policy.rollouts, found.log.rollouts
        share = 1 - float(found.evidence.fqe.discount)  # type: ignore[arg-type]
        fqe = {name: found.fqe_value(measures) for name, measures in (("policy", found.policy), ("log", found.log))}
        models = (
            ours and theirs and {"policy": ours.value.mean() / found.steps, "log": theirs.believed.mean() / found.steps}
        )
        check = ensemble and {
            "error": ensemble.error.max() ** 0.5,
            "expected": ensemble.spread[ensemble.error.argmax()] ** 0.5,
        }
        return {
            "gain": rounded(gain and gain._asdict()),
            "steps": round(found.steps),
            "share_outside": rounded(found.share_outside),
            "logged_reward": rounded(found.logged_reward),
            "by_models": rounded(models),
            "by_fqe": rounded({name: value and value * share for name, value in fqe.items()}),
            "model_check": check and rounded(check) | {"steps": AHEAD, "trusted": ours is not None},
            "ranked_by": "models" if self._fitted.estimator.by_models else "fqe",
        }

    def _actions(self, found: Comparison) -> dict[str, Any]:
        """Each action against the reading that it follows most closely, in the file's units."""
        (batch, action, outside), scaling, labels = found.policy.tried, self._task.scaling, self._task.labels
        obs = batch.obs * scaling.obs_std + scaling.obs_mean
        names = labels.entries if labels else [f"observation {i}" for i in range(self._task.readings(obs.shape[1]))]
        obs, columns = obs[:, : len(names)], []
        centred = (obs - obs.mean(axis=0)) / np.where(np.ptp(obs, axis=0) > 0, obs.std(axis=0), np.inf)
        for i in range(min(action.shape[1], _COLUMNS)):
            low, span = scaling.action_low[i], scaling.action_high[i] - scaling.action_low[i]
            logged, chosen = (
                low + (a[:, i] if self._agent.choices else span * (a[:, i] + 1) / 2) for a in (batch.action, action)
            )
            closest = int(np.abs((chosen - chosen.mean()) @ centred).argmax())
            shown = {"reading": obs[:, closest], "logged": logged, "policy": chosen}
            columns.append(
                {"name": labels.action[i].name if labels else f"action {i}", "against": names[closest]}
                | {key: [float(f"{x:.6g}") for x in values[:_SHOWN]] for key, values in shown.items()}
            )
        return {"columns": columns, "outside": np.flatnonzero(outside[:_SHOWN]), "share_outside": outside.mean()}
