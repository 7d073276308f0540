"""How a race's rounds are split between its sizes."""


def rungs(size: int, survivors: int, rounds: int, final_share: float) -> list[tuple[int, int]]:
    """Each size, halving down to `survivors`, and its rounds.

    The last size gets `final_share` of the members' rounds, and the others split the rest evenly.
    """
    sizes = [size]
    while sizes[-1] > survivors:
        sizes.append(max(-(-sizes[-1] // 2), survivors))
    weights = [(1 - final_share) / (len(sizes) - 1) / own for own in sizes[:-1]] + [final_share / sizes[-1]]
    planned, done = [], 0
    for rung, own in enumerate(sizes, 1):
        end = min(max(round(rounds * sum(weights[:rung]) / sum(weights)), done + 1), rounds)
        planned.append((own, end - done))
        done = end
    return planned
