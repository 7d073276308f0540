"""Changes a planned race so that it compares the reward's weights."""

from typing import Any


def for_weights(planned: dict[str, Any], searched: int) -> dict[str, Any]:
    """Any member may hold the only weights that work. So none rests or is favoured, and they differ in no more."""
    pbt, size = planned["pbt"], planned["population"]["size"]
    if size >= 8:  # fewer are all that a budget of steps allows
        size = max(size, searched + 2)
    starts = pbt.get("starts", [])
    if not planned.get("groups") and len({start.get("algorithm") for start in starts}) == 1:
        starts = starts[:1] * size
    race = planned["race"] | {"rest": False, "protect": False}
    return planned | {
        "race": race,
        "pbt": pbt | {"starts": starts},
        "population": planned["population"] | {"size": size},
    }
