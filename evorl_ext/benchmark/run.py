"""Takes the benchmark's figures in turn, and saves each as it comes."""

import json
import tempfile
import time
from pathlib import Path

import cpuinfo
import jax

from evorl_ext.api.training import train
from evorl_ext.benchmark import costs, forms, reference
from evorl_ext.benchmark.text import Figures
from evorl_ext.errors import DoesNotFitError
from evorl_ext.population.devices import request_cpu_devices, usable_cores
from evorl_ext.reporter import Reporter
from evorl_ext.runs.summary import versions
from evorl_ext.storage.files import write_new, write_whole
from evorl_ext.version import commit

FORMAT_VERSION = 1
RACE = ("env=gymnax:Pendulum-v1", "budget.updates=5000")
_MARGIN = 1.5  # times what a figure is expected to take, which must be left


class Record:
    """The figures so far, and their file."""

    def __init__(self, out: Path, reporter: Reporter) -> None:
        self._began, self._reporter = time.perf_counter(), reporter
        self.figures: Figures = {"format_version": FORMAT_VERSION, "machine": machine(), "finished": False}
        self.figures |= {"records": [], "forms": [], "races": [], "costs": []}
        self._path = write_new(out, self._content())

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._began

    def add(self, kind: str, name: str, figure: Figures) -> None:
        self.figures[kind].append({"name": name} | figure)
        write_whole(self._path, self._content())
        size = f", {figure['members']} member(s)" if "members" in figure else ""
        self._reporter.note(f"{self.seconds:3.0f} s  {kind}: {name}{size}")

    def finish(self) -> Figures:
        self.figures["finished"] = True
        write_whole(self._path, self._content())
        return self.figures

    def _content(self) -> bytes:
        self.figures["seconds"] = self.seconds
        return json.dumps(self.figures, indent=1).encode() + b"\n"


def benchmark(out: Path, minutes: float, reporter: Reporter) -> Figures:
    """Check the maths, race one task, and measure as many costs as `minutes` leave time for."""
    request_cpu_devices()
    record = Record(out, reporter)
    for path in sorted(reference.RECORDS.glob("*.npz")):
        error, key = reference.check(path)
        record.add("records", path.stem, {"error": error, "at": key, "passed": error < reference.TOLERANCE})
    for name, make in forms.FORMS.items():
        record.add("forms", name, forms.compared(make(jax.random.key(0))))
    record.add("races", " ".join(RACE), race())
    add_costs(record, 60 * minutes)
    return record.finish()


def machine() -> Figures:
    device, processor = jax.devices()[0], cpuinfo.get_cpu_info().get("brand_raw", "an unnamed processor")
    return {
        "device": processor if device.platform == "cpu" else device.device_kind,
        "platform": device.platform,
        "devices": jax.device_count(),
        "processor": processor,
        "cores": usable_cores(),
        "commit": commit(),
        "versions": versions(),
    }


def race() -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        summary = train("auto", RACE, Path(folder, "run"), quiet=True).summary
    kept = "test_return", "learned", "updates", "env_steps", "seconds", "compile_seconds"
    return {key: summary[key] for key in kept}


def add_costs(record: Record, deadline: float) -> None:
    for size in costs.SIZES:
        for name, workload in costs.WORKLOADS.items():
            members, began = max(size, workload.fewest), record.seconds
            figure: Figures
            if began + _MARGIN * expected_seconds(record.figures["costs"], name, members) > deadline:
                figure = {"skipped": "There was no time left for it."}
            else:
                try:
                    figure = costs.cost(workload, members) | {"seconds": record.seconds - began}
                except DoesNotFitError as error:
                    figure = {"skipped": str(error)}
            record.add("costs", name, {"members": members} | figure)


def expected_seconds(earlier: list[Figures], name: str, members: int) -> float:
    """The longest that a figure has taken, and two rounds at the cost of the workload's largest size so far."""
    measured = [figure for figure in earlier if "skipped" not in figure]
    longest = max((figure["seconds"] for figure in measured), default=0.0)
    own = [figure for figure in measured if figure["name"] == name]
    if not own:
        return longest
    largest = max(own, key=lambda figure: figure["members"])
    return longest + 2 * largest["round_seconds"] * members / largest["members"]
