"""Which column of a table is what."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence

from evorl_ext.datasets.options import ReadOptions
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
_ASIDE_IN_VERSION_1 = re.compile("prob|logp|log_p|name")
SCALARS = {
    "reward": (*REWARD, "r"),
    "terminated": (*TERMINATED, "is_terminal"),
    "done": (*DONE, "is_last"),
    "truncated": TRUNCATED,
    "starts": STARTS,
    "episode": ("episode_id", "episode", "episode_index", "eps_id", "ep", "trajectory_id", "trajectory", "traj_id"),
    "step": ("step", "timestep", "time_step", "step_id", "step_index", "transition_number", "frame_index", "t"),
}


def plain(name: str) -> str:
    """`Next Obs[0]` and `nextObs_0` are both `next_obs_0`."""
    return re.sub(r"[^\w*]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name.strip()).lower()).strip("_")


def _guess(stems: Sequence[str], names: Sequence[str], role: str, version: int) -> list[str]:
    """`obs_0, obs_1, ...` by number; or one column `obs`; or else `obs_x, obs_y, ...` in the table's order."""
    if version > 1 and any(re.fullmatch(r"obs[013]", plain(name)) for name in names):
        stems = [stem for stem in stems if stem != "obs2"]  # it is an entry, and not the next observation
    words = [stem for stem in stems if len(stem) > 1]
    pattern = rf"({'|'.join(words)})(_.*|\d+)?" + (rf"|({'|'.join(_OBS)})_.+_next" if role == "next_obs" else "")
    kin = [name for name in names if re.fullmatch(pattern, plain(name))]
    aside = [name for name in kin if (_ASIDE if version > 1 else _ASIDE_IN_VERSION_1).search(plain(name))]
    # A probability can be observed.
    observed = [name for name in kin if name not in aside or "name" not in plain(name)]
    kin = [name for name in kin if name not in aside]
    families = []
    for stem in words if kin else stems:
        numbered = [(int(m[1]), name) for name in names if (m := re.fullmatch(rf"{stem}_?(\d{{1,9}})", plain(name)))]
        if family := [name for _, name in sorted(numbered)] or [name for name in names if plain(name) == stem]:
            families.append(family)
    if not families:
        kin = observed if role != "action" and version > 1 else kin
        return sorted(kin, key=_number_in) if role == "next_obs" else kin
    if rivals := [name for name in [*kin, *itertools.chain(*families)] if name not in families[0]]:
        raise InputError(f"both '{families[0][0]}' and '{rivals[0]}' could be {role}. Set data.columns.{role}.")
    return families[0]


def _number_in(name: str) -> int:
    """Orders `obs_2_next` before `obs_10_next`, and leaves other names as they stand."""
    return int(found[1]) if (found := re.search(r"_(\d{1,9})_next$", plain(name))) else 0


def _named(patterns: Sequence[str], names: Sequence[str], role: str) -> list[str]:
    found = []
    for pattern in patterns:
        regex = re.escape(plain(pattern)).replace(r"\*", ".*")
        matching = [pattern] if pattern in names else [name for name in names if re.fullmatch(regex, plain(name))]
        if not matching:
            raise InputError(f"data.columns.{role}: there is no column '{pattern}'. {suggest(pattern, names)}")
        found += matching
    return found


def find_roles(names: Sequence[str], options: ReadOptions) -> Roles:
    """Each role's columns, from the config or by a guess."""
    names = [name for name in names if name.strip()]
    roles = {role: _named(patterns, names, role) for role, patterns in options.columns if patterns is not None}
    ignored = roles.pop("ignore", [])
    names = [name for name in names if name not in ignored or any(name in columns for columns in roles.values())]
    if "terminated" in roles:
        roles["done"] = []
    if options.reward:
        roles["reward"] = []
    for role in ("next_obs", "obs", "action", *SCALARS):
        taken = set(itertools.chain(*roles.values()))
        free = [name for name in names if name not in taken]
        if role in VECTORS and role not in roles:
            roles[role] = _guess(VECTORS[role], free, role, options.VERSION)
        elif role not in roles:
            roles[role] = next((same for s in SCALARS[role] if (same := [n for n in free if plain(n) == s])), [])
    if options.columns.step is None and sorted(roles["step"]) == ["T", "t"]:
        roles["step"] = ["t"]  # and a temperature
    counts = Counter(name if name in ("T", "t") else plain(name) for name in names)
    for role, columns in roles.items():
        if repeated := [name for name in columns if max(counts[plain(name)] * (name != "T"), counts[name]) > 1]:
            raise InputError(f"two columns are called '{repeated[0]}'. Rename or remove one.")
        if len(columns) > 1 and role in SCALARS and role != "episode":
            raise InputError(f"data.columns.{role} must name one column, but matches {', '.join(columns)}.")
        if not columns and role in ("obs", "action", "reward")[: 2 if options.reward else 3]:
            computed = ", or compute one with data.reward" * (role == "reward")
            raise InputError(
                f"no column looks like the {role}. Set data.columns.{role}{computed}. Found: {', '.join(names[:30])}."
            )
    return {role: columns for role, columns in roles.items() if columns}
