"""Feed damaged datasets or configs to their readers, under a cap on memory.

    python tests/fuzz.py readers|config [--minutes 10] [--seed 0] [--out fuzz-failures]

Each must end in a result or an InputError, within 20 s. An input that does not is kept, and the exit status is 1.
"""

import argparse
import collections
import faulthandler
import itertools
import json
import logging
import re
import resource
import shutil
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from evorl_ext import InputError, load_dataset
from evorl_ext.config import yaml_text
from evorl_ext.config.changes import leaves
from evorl_ext.config.layers import preset_files
from evorl_ext.datasets.describe import describe
from evorl_ext.planning.plan import draft

MEMORY, SECONDS = 4 * 2**30, 20
CELLS = [
    "",
    "nan",
    "inf",
    "1e999",
    "-1",
    "2",
    "1e30",
    "1,5",
    "2.515",
    "[1, 2]",
    "[]",
    "[",
    '"',
    "Total",
    "true",
    "t",
    "\0",
]
VALUES = [*CELLS, "null", "0", "0.5", "2e9", "1e-40", ".inf", ".nan", "{}", "{a: 1}", "[[1, 2]]", "[null]", "[{}]", "~"]
VALUES += [
    "{low: 0, high: 1}",
    "{choices: [1, 2]}",
    "auto",
    "sac",
    "rnn",
    "&a [*a]",
    "!!set {a}",
    "!!binary x",
    "? [a]",
]
OPTIONS: list[dict[str, Any]] = [{}, {}, {}, {"time_limit": 3}, {"terminals_reset": False}, {"decimal": "comma"}]


def pick(rng: np.random.Generator, items: Any) -> Any:
    return items[rng.integers(len(items))]


def damaged(content: bytes, rng: np.random.Generator) -> bytes:
    for _ in range(rng.integers(1, 4)):
        at, length = rng.integers(len(content) + 1), rng.integers(1, 40)
        word = re.compile(rb"[\w.-]+").search(content, int(at))
        content = pick(
            rng,
            [
                content[:at],
                content[:at] + content[at + length :],
                content[: at + length] + content[at:],
                content[:at] + rng.bytes(1) + content[at + 1 :],
                *[content[: word.start()] + pick(rng, CELLS).encode() + content[word.end() :] if word else b""] * 3,
            ],
        )
    return content


def odd_array(array: np.ndarray, rng: np.random.Generator) -> Any:
    forms = [array[:-1], array[:0], array[None], array[..., None], array.T, array[0], array * np.nan, array * 1e38]
    return pick(rng, [*forms, array.astype(str), array.astype(complex), array * 0, {"x": array}, {}, None, [[1], []]])


def a_dataset(path: Path, rng: np.random.Generator) -> Callable[[], object]:
    episodes, writers = (__import__(name) for name in ("episodes", "writers"))
    count = rng.integers(1, 5)
    own = episodes.make_episodes(rng.integers(1, 9, count), rng.integers(2, size=count).astype(bool).tolist())
    source = pick(rng, [*writers.WRITERS, *[writers.text] * 10, writers.arrays])(path, own, rng).source
    if isinstance(source, Path):
        file = pick(rng, sorted(own for own in path.rglob("*") if own.is_file())) if path.is_dir() else path
        file.write_bytes(damaged(file.read_bytes(), rng))
    elif isinstance(source, dict):
        name = pick(rng, list(source))
        source[name] = odd_array(source[name], rng)
    else:
        source = source.astype({(name := pick(rng, source.columns)): object})
        source.at[rng.integers(len(source)), name] = pick(rng, [None, "x", [1, 2], {}, np.inf, 1e300, 1j, 7])
    return lambda: json.dumps(describe(load_dataset(source, **pick(rng, OPTIONS))), allow_nan=False)


def a_config(path: Path, rng: np.random.Generator) -> Callable[[], object]:
    preset = pick(rng, list(preset_files()))
    given = ["data.path=log.csv"] * (preset == "auto" or "needs data.path" in preset_files()[preset].read_text())
    whole = draft(preset, given)[0].resolved()
    if rng.integers(2):
        path.write_bytes(damaged(yaml_text.dump(whole).encode(), rng))
        return lambda: yaml_text.dump(draft(path, ())[0].resolved())
    keys = [*dict(leaves(whole)), "budget.updates", "budget.minutes", "grid.seeds", "grid.values.tau", "race.survivors"]
    keys += ["pbt.starts", "pbt.schedule.tau", "pbt.space.tau", "agent.discount_g", "agent.variant", "base", "auto"]
    for _ in range(rng.integers(1, 3)):
        given.append(f"{pick(rng, keys).rsplit('.', pick(rng, [0, 0, 0, 1]))[0]}={pick(rng, VALUES)}")
    path.write_text(json.dumps([preset, *given]))
    return lambda: yaml_text.dump(draft(preset, given)[0].resolved())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("target", choices=["readers", "config"])
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("fuzz-failures"))
    args = parser.parse_args()
    sys.path.append(str(Path(__file__).parents[1] / "tests"))  # it has the writers of each format
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    warnings.simplefilter("ignore")
    logging.disable()
    outcomes, end = collections.Counter[str](), time.monotonic() + 60 * args.minutes
    for case in itertools.takewhile(lambda _: time.monotonic() < end, itertools.count()):
        with tempfile.TemporaryDirectory(prefix=f"fuzz-{args.seed}-{case}-") as scratch:
            make = a_dataset if args.target == "readers" else a_config
            attempt = make(Path(scratch) / "input.yaml", np.random.default_rng([args.seed, case]))
            faulthandler.dump_traceback_later(SECONDS, exit=True)  # a crash or a hang leaves the scratch folder
            try:
                attempt()
                outcome = "results"
            except InputError:
                outcome = "refusals"
            except Exception as error:
                place = traceback.extract_tb(error.__traceback__)[-1]
                outcome = f"{type(error).__name__} at {Path(place.filename).name}:{place.lineno}"
                if outcome not in outcomes:
                    print(shutil.copytree(scratch, args.out / Path(scratch).name), traceback.format_exc(-4), flush=True)
            faulthandler.cancel_dump_traceback_later()
            outcomes[outcome] += 1
    print(", ".join(f"{count:,} {outcome}" for outcome, count in outcomes.items()))
    return int(bool(outcomes.keys() - {"results", "refusals"}))


if __name__ == "__main__":
    sys.exit(main())
