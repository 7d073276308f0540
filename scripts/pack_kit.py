"""Pack the benchmark for a GPU machine that has no network.

    python scripts/pack_kit.py [--out kit]

The folder holds this project, Rejax, the wheels that such a machine lacks, and a `run` script. It needs the dev extra.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.processes import REJAX

ROOT = Path(__file__).resolve().parents[1]
PRESENT, UNUSED = ROOT / "scripts" / "kit" / "present.txt", ROOT / "scripts" / "kit" / "unused.txt"
PYTHON, GLIBC = "3.12", 28
MOST_BYTES = 64 * 2**20


def resolved(*given: str | Path) -> dict[str, str]:
    """All that some requirements come to on that machine: the version of each name."""
    target = ["--python-version", PYTHON, "--python-platform", f"x86_64-manylinux_2_{GLIBC}"]
    command = [sys.executable, "-m", "uv", "pip", "compile", "-q", "--no-header", "--no-annotate", *target, *given]
    pins = subprocess.check_output(command, text=True).split()
    return dict(pin.split("==") for pin in pins)


def missing(needed: dict[str, str]) -> list[str]:
    """What the machine has stays as it is, whatever its version: its JAX is matched to its driver."""
    present = [line.partition("==")[0] for line in PRESENT.read_text().splitlines()]
    return [f"{name}=={version}" for name, version in needed.items() if name not in present]


def pack(kit: Path, peers: Path) -> None:
    needed = resolved(ROOT / "pyproject.toml", "--extra", "brax", peers, PRESENT, "--override", UNUSED)
    pip, wheels = [sys.executable, "-m", "pip", "-qq"], kit / "wheels"
    platforms = [f"--platform=manylinux_2_{minor}_x86_64" for minor in range(17, GLIBC + 1)]
    target = ["--only-binary=:all:", f"--python-version={PYTHON}", "--platform=manylinux2014_x86_64", *platforms]
    subprocess.run([*pip, "download", "--no-deps", *target, "--dest", wheels, *missing(needed)], check=True)
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", wheels, ROOT], check=True)
    no_caches = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "scripts" / "benchmarks", kit / "scripts" / "benchmarks", ignore=no_caches)
    shutil.copy(ROOT / "scripts" / "benchmark", kit / "scripts")
    shutil.copy(ROOT / "scripts" / "kit" / "run", kit)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("kit"), help="a new folder")
    out = parser.parse_args(argv).out
    if out.exists():
        parser.error(f"--out: {out} exists already")
    with tempfile.TemporaryDirectory() as folder:
        kit, peers = Path(folder, "kit"), Path(folder, "peers.txt")
        peers.write_text(REJAX)
        pack(kit, peers)
        size = sum(path.stat().st_size for path in kit.rglob("*") if path.is_file())
        if size >= MOST_BYTES:
            raise SystemExit(f"The kit takes {size / 2**20:.1f} MiB, and must stay under {MOST_BYTES // 2**20}.")
        shutil.move(kit, out)
    print(f"{out} takes {size / 2**20:.1f} MiB. On the machine, run: {out}/run FOLDER")


if __name__ == "__main__":
    main()
