"""The simulator that a dataset's spec describes, as far as plain data can make it."""

import json
from typing import Any, NamedTuple

from evorl_ext.config.sections import EnvOptions
from evorl_ext.datasets.dataset import About
from evorl_ext.envs.gymnasium import HostEnv, registered
from evorl_ext.errors import InputError

_ONLY_FOR_THE_EYE = ("render_mode", "camera_id", "camera_name", "default_camera_config")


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
        own = {"kwargs": self.kwargs | options.kwargs, "max_steps": options.max_steps or self.max_steps}
        return options.model_copy(update=own)


def _as_stored(kwargs: dict[str, Any]) -> dict[str, Any]:
    """As a spec's JSON would hold them, so that a tuple equals a list."""
    return json.loads(json.dumps(kwargs, default=repr))


def _class_name(entry_point: Any) -> str:
    return getattr(entry_point, "__name__", None) or str(entry_point).rpartition(":")[2]


def own_env(about: About, options: EnvOptions) -> tuple[EnvOptions, str]:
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
        HostEnv(env_id, whole.max_steps, None, whole.kwargs)
    except InputError as error:
        if not spec.kwargs:
            raise
        whole = spec._replace(kwargs={}).under(options)
        HostEnv(env_id, whole.max_steps, None, whole.kwargs)
        return whole, f"Warning: {scoring}, without its spec's arguments, which fail here ({error})."
    given = [*whole.kwargs, *[f"a time limit of {whole.max_steps}"] * bool(whole.max_steps)]
    return whole, f"{scoring}, {'with ' + ', '.join(given) if given else 'as registered here'}."


def departures(about: About, options: EnvOptions) -> list[str]:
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
    other_limit = (options.max_steps or usual.max_episode_steps) != limit
    found = [f"its {name}" for name in dict.fromkeys(names)] + [f"its time limit of {limit}"] * other_limit
    return found + spec.lacking
