"""The weights of the reward's terms and of the limits' costs: their ranges, and where members begin within them."""

import math
from typing import Any, TypeVar

import numpy as np

from evorl_ext.buffers.weighing import Weighing
from evorl_ext.config.reward import Weight, WeightRange, weight_name
from evorl_ext.config.run import PBTRunConfig, RunConfig
from evorl_ext.envs.terms import Sizes
from evorl_ext.reporter import Reporter
from evorl_ext.search.space import SYMLOG_SPAN, Range, Space

Config = TypeVar("Config", bound=RunConfig)
_TERM_REACH = 1 + SYMLOG_SPAN**0.5  # the top of a `symlog` range, over its middle
_COST_REACH = 1000  # likewise, for a cost's range, on a log scale
_FIRST_COST_FACTORS = (1, 4, 1 / 4, 16)  # so that the first members lie on both sides of a limit


def unset_weights(config: RunConfig) -> list[str]:
    """Neuroevolution ranks by the limits themselves, so their costs need no weights there."""
    names = [name for name in config.weighed if isinstance(config, PBTRunConfig) or name in config.terms]
    return [name for name in names if name not in config.reward.weights]


def with_weights(config: Config, sizes: Sizes | None, horizon: float, reporter: Reporter) -> Config:
    """With a weight or a range for each that has none, so that `config.yaml` holds them. Episodes last `horizon`."""
    if not (unset := unset_weights(config)):
        return config
    assert sizes is not None
    given, names = config.reward.weights, config.weighed
    # One that was never seen is taken for an event of size 1. As a term, it happens once in an episode.
    spreads = dict(zip(names, np.where(sizes.spread > 0, sizes.spread, horizon**-0.5), strict=True))
    amounts = dict(zip(names, np.where(sizes.when_present > 0, sizes.when_present, 1), strict=True))
    fixed = [abs(middle(given[name])) * spreads[name] for name in config.terms if name in given]
    unit = max(fixed, default=0) or spreads[names[0]]  # how much a term of usual weight varies

    is_searched = isinstance(config, PBTRunConfig) and not config.grid.active
    weights: dict[str, Weight] = {}
    for name in unset:
        if name in config.limits:
            usual = unit / max(amounts[name], abs(config.limits[name].at_most) / horizon)  # a loose one needs little
            weights[name] = WeightRange(low=_tidy(usual / _COST_REACH), high=_tidy(usual * _COST_REACH), scale="log")
        elif is_searched and name in config.reward.searched:
            weights[name] = WeightRange(low=0, high=_tidy(_TERM_REACH * unit / spreads[name]), scale="symlog")
        else:
            weights[name] = _tidy(unit / spreads[name])
    if len(names) > 1:
        usual_ones = ", ".join(f"{name} {middle(weight):.3g}" for name, weight in weights.items())
        reporter.note(f"Weights, from each part's measured size: {usual_ones}. reward.weights changes them.")
    whole = {name: (given | weights)[name] for name in names if name in given | weights}
    return config.model_copy(
        update={"reward": config.reward.model_copy(update={"weights": whole, "measured": tuple(unset)})}
    )


def _tidy(number: float) -> float:
    return float(f"{np.clip(number, 1e-30, 1e30):.3g}")


def middle(weight: Weight) -> float:
    """Of a range, on its scale. For a schedule it is the first value."""
    if not isinstance(weight, WeightRange):
        return weight[0][1] if isinstance(weight, tuple) else weight
    if weight.scale == "linear":
        return (weight.low + weight.high) / 2
    if weight.scale == "log":
        return math.sqrt(weight.low * weight.high)
    knee = max(abs(weight.low), abs(weight.high)) / SYMLOG_SPAN
    place = sum(math.copysign(math.log1p(abs(end) / knee), end) for end in (weight.low, weight.high)) / 2
    return math.copysign(knee * math.expm1(abs(place)), place)


def weighing_of(config: PBTRunConfig, horizon: float, scale: float = 1.0, shift: float = 0.0) -> Weighing | None:
    if not config.has_formulas:
        return None
    signs = [-1 if name in config.limits else 1 for name in config.weighed]
    centres = [config.limits[name].at_most / horizon if name in config.limits else 0 for name in config.weighed]
    names = tuple(map(weight_name, config.weighed))
    return Weighing(names, np.array(signs, "f") * np.float32(scale), np.array(centres, "f"), np.float32(shift))


def weights_of_kind(config: RunConfig, kind: type) -> dict[str, Any]:
    """By their hyperparameters' names: the fixed ones, those with a range, or those with a schedule."""
    return {weight_name(name): weight for name, weight in config.reward.weights.items() if isinstance(weight, kind)}


def weight_space(config: PBTRunConfig) -> Space:
    ranges = weights_of_kind(config, WeightRange)
    return {name: Range(np.float32(each.low), np.float32(each.high), each.scale) for name, each in ranges.items()}


def first_weights(config: PBTRunConfig) -> dict[str, Any]:
    """For each member, with NaN where it is drawn, as all terms' are in a random search.

    Member 0 has the middle of each range. Each of the next leaves one term out, which shows one that misleads at once.
    """
    size, weights, first = config.population.size, config.reward.weights, dict[str, Any]()
    searched = config.reward.searched if config.pbt.exploit != "none" else []
    for left_out, name in enumerate(searched, 1):
        weight: Any = weights[name]
        values = np.where(np.arange(size) <= len(searched), middle(weight), np.nan)
        first[weight_name(name)] = np.where(np.arange(size) == left_out, np.clip(0, weight.low, weight.high), values)
    factors = np.ones(size) if searched or config.is_sweep else np.resize(_FIRST_COST_FACTORS, size)
    for name in config.limits:
        if isinstance(weight := weights[name], WeightRange):
            first[weight_name(name)] = np.clip(middle(weight) * factors, weight.low, weight.high)
    return {name: values.astype(np.float32) for name, values in first.items()}
