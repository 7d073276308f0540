"""Write the tiny runs that tests/storage opens, for the current format version.

    python tests/stored/make.py

Run it once, when the version is raised. The archives of released versions are never made again.
"""

import importlib
import os
import signal
import sys
import tarfile
import tempfile
from contextlib import chdir, suppress
from pathlib import Path
from typing import Any

import jax
import numpy as np

import evorl_ext
from evorl_ext.config import yaml_text
from evorl_ext.storage.folder import FORMAT_VERSION

TARGET = Path(__file__).resolve().parent / f"format-{FORMAT_VERSION}.tar.xz"
SHARDED = TARGET.with_name(f"format-{FORMAT_VERSION}-sharded.tar.xz")
STUDY = TARGET.with_name(f"format-{FORMAT_VERSION}-study.tar.xz")
COMMON = ["fitness.episodes=2", "fitness.test_episodes=4", "env_options.max_steps=10", "checkpoint.keep=1"]
PBT = ["population.size=3", "agent.hidden_sizes=[4]", "agent.batch_size=8", "pbt.rounds=5", "pbt.updates_per_round=4"]
EVOLUTION = ["population.size=4", "agent.hidden_size=3", "evolution.generations=5", "evolution.generations_per_call=1"]
ONLINE = ["agent.num_bins=5", "online.random_steps=5", "online.buffer_size=100"]
DATA = "data.path=pendulum.csv"
OWN = "{env: 'gymnax:Pendulum-v1', agent: {name: 'python:own_agent.Cloner', width: 4, batch_size: 8}}"
GROUPS = """
env: gymnax:Pendulum-v1
groups: {sac: {agent: {name: sac, num_bins: 5}}, ppo: {agent: {name: ppo}, online: {num_envs: 2, rollout_steps: 4}}}
"""
RUNS = {
    "sac": ["pbt-sac-pendulum", *PBT, *ONLINE, "agent.normalize_obs=true"],
    "flash": ["pbt-sac-pendulum", *PBT, *ONLINE, "agent.network=flash", "online.buffer=private"],
    "rebrac": ["pbt-rebrac-pendulum", *PBT, DATA, "pbt.explore=pb2"],
    "iql": ["pbt-iql-pendulum", *PBT, DATA, "pbt.winner=best"],
    "bc": ["pbt-bc-pendulum", *PBT, DATA, "agent.actor=python:own_parts.Actor(width=4)"],
    "own": ["own.yaml", "population.size=3", "pbt.rounds=5", "pbt.updates_per_round=4", DATA, "pbt.winner=best"],
    "race": ["auto", "env=gymnax:Pendulum-v1", *PBT[1:], "population.size=4", "pbt.rounds=12", DATA],
    "ppo": [
        "pbt-ppo-cartpole",
        *PBT,
        "agent.memory=gru",
        "agent.memory_size=3",
        "online={num_envs: 2, rollout_steps: 4}",
    ],
    "log": ["pbt-rebrac-pendulum", *PBT, DATA, "env=null", "data.history=1", "fitness.fqe.updates=5"],
    "tuned": ["pbt-iql-pendulum", *PBT, DATA, *ONLINE[1:], "online.fine_tune=true", "start_from=iql-finished"],
    "groups": ["groups.yaml", *PBT, *ONLINE[1:], "population.size=4", "pbt.winner=playoff"],
    "ga": ["ga-rnn-cartpole", *EVOLUTION, "evolution.eval_steps=15", "evolution.env_transfer=true"],
    "es": ["es-rnn-pendulum", *EVOLUTION],
}


def stop_at_round_3(line: dict[str, Any]) -> None:
    if line["round"] == 3:
        os.kill(os.getpid(), signal.SIGINT)


def write_dataset() -> None:
    rng = np.random.default_rng(0)
    rows = np.column_stack([rng.normal(size=(40, 3)), rng.uniform(-2, 2, 40), rng.normal(size=40), np.arange(40) // 10])
    np.savetxt("pendulum.csv", rows, "%.4g", ",", header="obs_0,obs_1,obs_2,action,reward,episode", comments="")


def anonymous(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid, entry.gid, entry.uname, entry.gname, entry.mtime = 0, 0, "", "", 0
    return entry


def write_sharded() -> None:
    """The run `sac`, by two processes."""
    processes = importlib.import_module("processes")
    words = ["train", RUNS["sac"][0], *COMMON, *RUNS["sac"][1:], "checkpoint.every_seconds=0", "checkpoint.keep=3"]
    words += ["--out", "sharded", "--coordinator", processes.free_address(), "--num-processes", "2", "--process-id"]
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        for process in [processes.launch(*words, index, devices=1) for index in range(2)]:
            if (ended := processes.ended(process))[0]:
                sys.exit(ended[2])
        Path("sharded/report.html").unlink()
        with tarfile.open(SHARDED, "w:xz") as archive:
            archive.add(".", filter=anonymous)


def write_whole() -> None:
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        write_dataset()
        Path("own.yaml").write_text(OWN)
        Path("groups.yaml").write_text(GROUPS)
        for name, (preset, *overrides) in RUNS.items():
            given: Any = {
                key: yaml_text.parse(value, key) for key, _, value in (o.partition("=") for o in (*COMMON, *overrides))
            }
            if name == "bc":  # its data is given in memory, and so is kept in its folder
                given["data.path"] = evorl_ext.load_dataset(given["data.path"])
            policy = evorl_ext.train(preset, given, f"{name}-finished", quiet=True).policy()
            obs = np.linspace(-1, 1, policy.obs_dim)
            np.savetxt(f"{name}-action.txt", np.ravel(policy(obs, policy.reset(jax.random.key(0)))[0]))
            with suppress(KeyboardInterrupt):
                evorl_ext.train(preset, given, f"{name}-unfinished", quiet=True, callback=stop_at_round_3)
        for path in (*Path().glob("*/config.yaml"), *Path().rglob("_CHECKPOINT_METADATA")):
            path.write_text(path.read_text().replace(f"{Path.cwd()}/", ""))  # the dataset's place, made relative
        for report in Path().glob("*/report.html"):  # large, and made again from the rest
            report.unlink()
        TARGET.parent.mkdir(exist_ok=True)
        with tarfile.open(TARGET, "w:xz") as archive:
            archive.add(".", filter=anonymous)


def write_study() -> None:
    """Of its three runs, one is finished, one was cut off after its last checkpoint, and one has not begun."""
    shared = {key: yaml_text.parse(value, key) for key, _, value in (o.partition("=") for o in (*COMMON, *EVOLUTION))}
    design = {"seeds": 3, "shared": shared, "configs": ["ga-rnn-cartpole"], "tasks": ["gymnax:CartPole-v1"]}
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        Path("study.yaml").write_text(yaml_text.dump(design))
        for part in (1, 2):
            evorl_ext.study("study.yaml", "study", part=(part, 3), quiet=True)
        for pattern in ("report.html", "results/*", "seed-2/result.json", "seed-2/summary.json"):
            for path in Path().rglob(pattern):
                path.unlink()
        for path in Path().rglob("_CHECKPOINT_METADATA"):
            path.write_text(path.read_text().replace(f"{Path.cwd()}/", ""))
        with tarfile.open(STUDY, "w:xz") as archive:
            archive.add(".", filter=anonymous)


if __name__ == "__main__":
    sys.path += [str(TARGET.parents[2] / "examples"), str(TARGET.parents[1])]
    for target, write in ((TARGET, write_whole), (SHARDED, write_sharded), (STUDY, write_study)):
        if target.exists():
            print(f"{target} exists, and later releases must go on opening it.")
        else:
            write()
