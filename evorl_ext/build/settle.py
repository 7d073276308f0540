"""Fills in what a config leaves to its dataset, such as the simulator that the dataset's spec describes."""

import json
from typing import Any, NamedTuple

from evorl_ext.config.run import PBTRunConfig
from evorl_ext.config.sections import EnvOptions
from evorl_ext.datasets.dataset import About, Dataset
from evorl_ext.envs.gymnasium import GymnasiumEnv, registered
from evorl_ext.errors import InputError
from evorl_ext.reporter import Reporter

_ONLY_FOR_THE_EYE = ("render_mode", "camera_id", "camera_name", "default_camera_config")


def settle(config: PBTRunConfig, dataset: Dataset | None, reporter: Reporter) -> PBTRunConfig:
    """Fill in what was left to the dataset, so that `config.yaml` needs no dataset to be evaluated."""
    env, options, method, data = config.env, config.env_options, config.fitness.method, dict[str, Any]()
    if dataset is not None:
        about, reference = dataset.about, config.data.reference_scores
        if env == "auto":
            env, options = _datasets_simulator(config, dataset, reporter)
        if reference is None and about.reference_scores:
            lacking = _departures(about, options)
            reference = None if lacking else about.reference_scores
        else:
            lacking = _departures(about, options) if env == f"gymnasium:{about.env_id}" else []
        if lacking and env is not None:
            withheld = " So there is no normalised score." if about.reference_scores and not reference else ""
            reporter.note(f"Warning: {env} differs from the dataset's environment in {', '.join(lacking)}.{withheld}")
        data = {"obs_keys": about.obs_keys or config.data.obs_keys, "reference_scores": reference}
    if env is not None and (config.data.action_low, config.data.action_high) != (None, None):
        raise InputError(f"data.action_low and data.action_high are for env=null, and {env} has its own bounds.")
    if method == "auto" and config.fitness.function:
        method = "function"
    elif method == "auto":
        method = "fqe" if env is None else "episodes"
    if method != "episodes" and (given := config.stop.model_dump(exclude_none=True)):
        raise InputError(f"stop.{next(iter(given))} needs a simulator, and the dataset names none. Set env.")
    fitness = config.fitness.model_copy(update={"method": method})
    settled = {"env": env, "env_options": options, "fitness": fitness, "data": config.data.model_copy(update=data)}
    return config.model_copy(update=settled)


def _datasets_simulator(config: PBTRunConfig, dataset: Dataset, reporter: Reporter) -> tuple[str | None, EnvOptions]:
    try:
        options, note = _options_for(dataset.about, config.env_options)
    except InputError as problem:
        if config.fitness.method == "episodes":
            raise InputError(
                f"env: the dataset {problem}. Set env, or rank without one by fitness.method=fqe."
            ) from None
        reporter.note(f"The dataset {problem}, so the run has none. To score in one, set env.")
        return None, config.env_options
    reporter.note(note)
    return f"gymnasium:{dataset.about.env_id}", options


class Spec(NamedTuple):
    """How a dataset's environment differs from the one that is registered under its id."""

    kwargs: dict[str, Any]
    max_steps: int | None
    lacking: list[str]  # what plain data cannot bring

    @classmethod
    def of(cls, about: About) -> "Spec":
        usual = registered(str(about.env_id))
        known = _as_stored(usual.kwargs) if usual else {}
        kwargs = {k: v for k, v in about.env_kwargs.items() if k not in _ONLY_FOR_THE_EYE and known.get(k, ...) != v}
        max_steps = None if usual and about.env_max_steps == usual.max_episode_steps else about.env_max_steps
        wrapped = [wrapper.name for wrapper in usual.additional_wrappers] if usual else []
        harmless = (*wrapped, "RecordEpisodeStatistics", "RecordVideo", "RenderCollection", "DataCollector")
        lacking = [f"the wrapper {name}" for name in about.env_wrappers if name not in harmless]
        if usual and about.env_class not in (None, _class_name(usual.entry_point)):
            lacking.append(f"the class {about.env_class}")
        return cls(kwargs, max_steps, lacking)

    def under(self, options: EnvOptions) -> EnvOptions:
        """The user's own options win."""
        merged = {"kwargs": self.kwargs | options.kwargs, "max_steps": options.max_steps or self.max_steps}
        return options.model_copy(update=merged)


def _as_stored(kwargs: dict[str, Any]) -> dict[str, Any]:
    """As a spec's JSON would hold them, so that a tuple equals a list."""
    return json.loads(json.dumps(kwargs, default=repr))


def _class_name(entry_point: Any) -> str:
    return getattr(entry_point, "__name__", None) or str(entry_point).rpartition(":")[2]


def _options_for(about: About, options: EnvOptions) -> tuple[EnvOptions, str]:
    """The options to make it with, and what to tell the user. Raises `InputError` with why it cannot be used."""
    if about.env_id is None:
        raise InputError("names no environment")
    try:
        if registered(about.env_id) is not None:
            return _made(about.env_id, Spec.of(about), options)
    except InputError as error:
        raise InputError(f"comes from {about.env_id}, which cannot be used ({error})") from None
    raise InputError(f"comes from {about.env_id}, which is not installed (pip install '.[gymnasium]' brings many)")


def _made(env_id: str, spec: Spec, options: EnvOptions) -> tuple[EnvOptions, str]:
    whole, scoring = spec.under(options), f"Scoring in the dataset's own environment, gymnasium:{env_id}"
    try:
        GymnasiumEnv(env_id, whole.max_steps, None, whole.kwargs)
    except InputError as error:
        if not spec.kwargs:
            raise
        whole = spec._replace(kwargs={}).under(options)
        GymnasiumEnv(env_id, whole.max_steps, None, whole.kwargs)
        return whole, f"Warning: {scoring}, without its spec's arguments, which fail here ({error})."
    given = list(whole.kwargs)
    if whole.max_steps:
        given.append(f"a time limit of {whole.max_steps}")
    return whole, f"{scoring}, {'with ' + ', '.join(given) if given else 'as registered here'}."


def _departures(about: About, options: EnvOptions) -> list[str]:
    """What a run's environment is known to lack, of the one in which the dataset's reference scores were measured."""
    if about.env_id is None:
        return []
    spec, usual = Spec.of(about), registered(about.env_id)
    if usual is None:  # there is nothing to hold its arguments against
        return spec.lacking
    wanted = _as_stored(usual.kwargs) | spec.kwargs
    given = _as_stored(options.kwargs)
    names = [k for k in (*spec.kwargs, *given) if k not in _ONLY_FOR_THE_EYE and given.get(k, ...) != wanted.get(k)]
    limit = spec.max_steps or usual.max_episode_steps
    found = [f"its {name}" for name in dict.fromkeys(names)]
    if (options.max_steps or usual.max_episode_steps) != limit:
        found.append(f"its time limit of {limit}")
    return found + spec.lacking
