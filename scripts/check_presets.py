"""Run a preset on several seeds through the command, and compare each run with a target.

    python scripts/check_presets.py PRESET [key=value ...] [--seeds 1 2 3] [--score -170] [--seconds 40] [--cold]

The time is the whole process's, imports and compilation included. The exit status is 1 if a run misses.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("config", nargs="+", help="a preset, then overrides")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5])
    parser.add_argument("--score", type=float, default=-math.inf, help="the least test return")
    parser.add_argument("--seconds", type=float, default=math.inf, help="the most time for a run")
    parser.add_argument("--out", type=Path, help="keep the run folders here")
    parser.add_argument("--cold", action="store_true", help="give each run an empty compile cache")
    args = parser.parse_args()

    missed = 0
    with tempfile.TemporaryDirectory() as scratch:
        for seed in args.seeds:
            out = Path(args.out or scratch) / f"seed-{seed}"
            command = [
                sys.executable,
                "-m",
                "evorl_ext",
                "train",
                *args.config,
                f"seed={seed}",
                "--out",
                str(out),
            ]
            cache = {"JAX_COMPILATION_CACHE_DIR": f"{scratch}/cache-{seed}"} if args.cold else {}
            start = time.perf_counter()
            process = subprocess.run(command, capture_output=True, text=True, env=os.environ | cache)
            seconds = time.perf_counter() - start
            if process.returncode:
                print(process.stderr, file=sys.stderr)
                return 1
            summary = json.loads((out / "summary.json").read_text())
            score = math.nan if summary["test_return"] is None else summary["test_return"]
            met = score >= args.score and seconds <= args.seconds
            missed += not met
            print(
                f"{'ok  ' if met else 'MISS'} seed {seed}: {score:.1f} on {summary['test_episodes']} episodes, "
                f"{seconds:.1f} s ({summary['compile_seconds']:.1f} s compiling)",
                flush=True,
            )
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
