"""Which column of a table is what."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence

from evorl_ext.datasets.rules import Options, Rules
from evorl_ext.errors import InputError, suggest

Roles = dict[str, list[str]]

# The names of arrays. Columns may have a few more.
OBS = ("observations", "observation", "obs", "states", "state")
NEXT_OBS = (*(f"next_{name}" for name in OBS), "obs_next", "obs2")
ACTION = ("actions", "action", "acts", "act")
REWARD = ("rewards", "reward", "rews", "rew")
TERMINATED = ("terminals", "terminal", "terminations", "terminated")
DONE = ("dones", "done")  # any end: a termination unless it is also marked as a time limit
TRUNCATED = ("timeouts", "timeout", "truncations", "truncated")
STARTS = ("episode_starts", "episode_start", "is_first")

_OBS = (*OBS, "state_feature", "o", "s")
VECTORS = {
    "obs": _OBS,
    "next_obs": (*NEXT_OBS, "next_state_feature", "next_o", "next_s", "state_next", "observation_next"),
    "action": (*ACTION, "a", "u"),
}
# `action_prob` is about the action, not part of it.
_ASIDE = re.compile(r"(^|_)((log_?)?(probs?|probas?|probabilit(y|ies))|log_?p[is]?|names?)\d*(_|$)")
_ASIDE_WITHIN_WORDS = re.compile("prob|logp|log_p|name")
SCALARS = {
    "reward": (*REWARD, "r"),
    "terminated": (*TERMINATED, "is_terminal"),
    "done": (*DONE, "is_last"),
    "truncated": TRUNCATED,
    "starts": STARTS,
    "episode": ("episode_id", "episode", "episode_index", "eps_id", "ep", "trajectory_id", "trajectory", "traj_id"),
    "step": ("step", "timestep", "time_step", "step_id", "step_index", "transition_number", "frame_index", "t"),
}
END_FLAGS = ("terminated", "done", "truncated")
FLAGS = (*END_FLAGS, "starts")


def columns_in(roles: Roles, *wanted: str) -> list[str]:
    """The columns of the `wanted` roles, or of all."""
    return [name for role in wanted or roles for name in roles.get(role, ())]


def matches(pattern: str, name: str) -> bool:
    """Whether a column is meant by a name or a pattern such as `obs_*`."""
    return bool(re.fullmatch(re.escape(plain(pattern)).replace(r"\*", ".*"), plain(name)))


def plain(name: str) -> str:
    """`Next Obs[0]` and `nextObs_0` are both `next_obs_0`."""
    return re.sub(r"[^\w*]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name.strip()).lower()).strip("_")


def _guess(stems: Sequence[str], names: Sequence[str], role: str, rules: Rules) -> list[str]:
    """`obs_0, obs_1, ...` by number; or one column `obs`; or else `obs_x, obs_y, ...` in the table's order."""
    if rules.matches_whole_words and any(re.fullmatch(r"obs[013]", plain(name)) for name in names):
        stems = [stem for stem in stems if stem != "obs2"]  # it is an entry, and not the next observation
    words = [stem for stem in stems if len(stem) > 1]
    pattern = rf"({'|'.join(words)})(_.*|\d+)?"
    if role == "next_obs":
        pattern += rf"|({'|'.join(_OBS)})_.+_next"
    related = [name for name in names if re.fullmatch(pattern, plain(name))]
    aside = _ASIDE if rules.matches_whole_words else _ASIDE_WITHIN_WORDS
    entries = [name for name in related if not aside.search(plain(name))]
    families = []
    for stem in words if entries else stems:
        numbered = [(int(m[1]), name) for name in names if (m := re.fullmatch(rf"{stem}_?(\d{{1,9}})", plain(name)))]
        if family := [name for _, name in sorted(numbered)] or [name for name in names if plain(name) == stem]:
            families.append(family)
    if not families:
        if role != "action" and rules.matches_whole_words:  # a probability can be observed
            entries = [name for name in related if name in entries or "name" not in plain(name)]
        return sorted(entries, key=_number_in) if role == "next_obs" else entries
    if rivals := [name for name in itertools.chain(entries, *families) if name not in families[0]]:
        raise InputError(f"both '{families[0][0]}' and '{rivals[0]}' could be {role}. Set data.columns.{role}.")
    return families[0]


def _number_in(name: str) -> int:
    """Orders `obs_2_next` before `obs_10_next`, and leaves other names as they stand."""
    return int(found[1]) if (found := re.search(r"_(\d{1,9})_next$", plain(name))) else 0


def _named(patterns: Sequence[str], names: Sequence[str], role: str) -> list[str]:
    found = []
    for pattern in patterns:
        matching = [pattern] if pattern in names else [name for name in names if matches(pattern, name)]
        if not matching:
            raise InputError(f"data.columns.{role}: there is no column '{pattern}'. {suggest(pattern, names)}")
        found += matching
    return found


def _identity(name: str) -> str:
    """Letter case does not tell columns apart, but for a temperature `T` beside a step `t`."""
    return name if name == "T" else plain(name)


def find_roles(names: Sequence[str], options: Options) -> Roles:
    """Each role's columns, from the config or by a guess."""
    names = [name for name in names if name.strip()]
    roles = {role: _named(patterns, names, role) for role, patterns in options.columns if patterns is not None}
    ignored = roles.pop("ignore", [])
    names = [name for name in names if name not in ignored or name in columns_in(roles)]
    if "terminated" in roles:
        roles["done"] = []
    if options.reward:
        roles["reward"] = []
    for role in ("next_obs", "obs", "action", *SCALARS):
        if role in roles:
            continue
        taken = set(columns_in(roles))
        free = [name for name in names if name not in taken]
        if role in VECTORS:
            roles[role] = _guess(VECTORS[role], free, role, options.rules)
        else:
            called = ([name for name in free if plain(name) == usual] for usual in SCALARS[role])
            roles[role] = next(filter(None, called), [])
    if options.columns.step is None and sorted(roles["step"]) == ["T", "t"]:
        roles["step"] = ["t"]  # and a temperature
    counts = Counter(map(_identity, names))
    for role, columns in roles.items():
        if repeated := [name for name in columns if counts[_identity(name)] > 1]:
            raise InputError(f"two columns are called '{repeated[0]}'. Rename or remove one.")
        if len(columns) > 1 and role in SCALARS and role != "episode":
            raise InputError(f"data.columns.{role} must name one column, but matches {', '.join(columns)}.")
        if not columns and (role in ("obs", "action") or (role == "reward" and options.needs_a_reward)):
            mend = f"Set data.columns.{role}"
            if role == "reward":
                mend += ", or compute one with data.reward"
            raise InputError(f"no column looks like the {role}. {mend}. Found: {', '.join(names[:30])}.")
    wanted, taken = {name.removeprefix("info.") for name in options.named or ()}, set(columns_in(roles))
    roles["info"] = [name for name in dict.fromkeys(names) if name in wanted and name not in taken]
    return {role: columns for role, columns in roles.items() if columns}
