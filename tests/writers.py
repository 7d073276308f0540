"""Writes episodes in every format and dialect that is read. Each writer returns the source and what it keeps."""

import bz2
import csv
import gzip
import io
import json
import lzma
import zipfile
from typing import NamedTuple

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from episodes import write_minari
from helpers import write_hdf5


class Written(NamedTuple):
    source: object
    final_obs: bool
    options: dict = {}  # noqa: RUF012


def joined(episodes, name, part=slice(None)):
    return np.concatenate([episode[name][part] for episode in episodes])


def steps_of(episodes):
    return np.concatenate([np.arange(len(episode["reward"])) for episode in episodes])


def flat_arrays(episodes, rng):
    arrays = {
        rng.choice(["observations", "obs", "states"]): joined(episodes, "obs", slice(-1)),
        "actions": joined(episodes, "action"),
        "rewards": joined(episodes, "reward").reshape(-1, *[1] * rng.integers(2)),
        "terminals": joined(episodes, "terminated").astype(rng.choice(["?", "f", "i"])),
    }
    arrays |= (
        {"timeouts": joined(episodes, "truncated")} if rng.integers(2) else {"episode_starts": steps_of(episodes) == 0}
    )
    final_obs = bool(rng.integers(2))
    return arrays | ({"next_observations": joined(episodes, "obs", slice(1, None))} if final_obs else {}), final_obs


def hdf5(path, episodes, rng):
    arrays, final_obs = flat_arrays(episodes, rng)
    return Written(write_hdf5(path, **arrays), final_obs)


def npz(path, episodes, rng):
    arrays, final_obs = flat_arrays(episodes, rng)
    with open(path, "wb") as file:
        (np.savez if rng.integers(2) else np.savez_compressed)(file, **arrays)
    return Written(path, final_obs)


def arrays(path, episodes, rng):
    return Written(*flat_arrays(episodes, rng))


def d3rlpy_1(path, episodes, rng):
    own = {"observations": joined(episodes, "obs", slice(-1)), "actions": joined(episodes, "action")}
    own |= {"rewards": joined(episodes, "reward"), "terminals": joined(episodes, "terminated"), "version": "1.0"}
    return Written(write_hdf5(path, **own, episode_terminals=own["terminals"] | joined(episodes, "truncated")), False)


def d3rlpy_2(path, episodes, rng):
    own = {"num_episodes": len(episodes)}
    for i, e in enumerate(episodes):
        own |= {f"observations_{i}": e["obs"][:-1], f"actions_{i}": e["action"], f"rewards_{i}": e["reward"][:, None]}
        own[f"terminated_{i}"] = e["terminated"][-1]
    return Written(write_hdf5(path, **own), False)


def robomimic(path, episodes, rng):
    own, final_obs = {}, bool(rng.integers(2))
    for i, e in enumerate(episodes):
        demo = {"actions": e["action"], "rewards": e["reward"], "dones": e["terminated"], "obs/x": e["obs"][:-1]}
        demo |= {"next_obs/x": e["obs"][1:]} if final_obs else {}
        own |= {f"data/demo_{i}/{name}": array for name, array in demo.items()}
    return Written(write_hdf5(path, **own), final_obs)


def minari(path, episodes, rng):
    return Written(write_minari(path, rng.choice(["hdf5", "arrow", "parquet"]), episodes, rng.integers(2)), True)


NO_LIMIT = {"time_limit": 10**6}  # or imitation's longest episodes would be read as time limits


def imitation_npz(path, episodes, rng):
    own = {"obs": joined(episodes, "obs"), "acts": joined(episodes, "action"), "rews": joined(episodes, "reward")}
    own["indices"] = np.cumsum([len(e["reward"]) for e in episodes])[:-1]
    with open(path, "wb") as file:
        np.savez(file, **own, terminal=[e["terminated"][-1] for e in episodes])
    return Written(path, True, NO_LIMIT)


def _a_row_an_episode(episodes):
    own = {new: [e[old].tolist() for e in episodes] for new, old in (("obs", "obs"), ("acts", "action"))}
    own |= {"infos": [['{"py/reduce": []}']] * len(episodes), "terminal": [e["terminated"][-1] for e in episodes]}
    return pa.table(own | {"rews": [e["reward"].tolist() for e in episodes]})


def imitation_folder(path, episodes, rng):
    path.mkdir()
    table, cut = _a_row_an_episode(episodes), rng.integers(len(episodes))
    shards = {"data-00000-of-00002.arrow": table[:cut], "data-00001-of-00002.arrow": table[cut:]}
    for name, shard in shards.items():
        with pa.ipc.new_stream(path / name, table.schema) as stream:
            stream.write_table(shard)
    (path / "state.json").write_text(json.dumps({"_data_files": [{"filename": name} for name in shards]}))
    return Written(path, True, NO_LIMIT)


def imitation_parquet(path, episodes, rng):
    pq.write_table(_a_row_an_episode(episodes), path)
    return Written(path, True, NO_LIMIT)


def columns_of(episodes, rng):
    """A table in one of the layouts that mark episodes, with its columns in any order."""
    final_obs, style = bool(rng.integers(2)), rng.choice(["{}_{}", "{}{}", "{}[{}]", "{} {}"])
    vectors = {"obs": joined(episodes, "obs", slice(-1)), "action": joined(episodes, "action")}
    vectors |= {"next_obs": joined(episodes, "obs", slice(1, None))} if final_obs else {}
    columns = {style.format(name, i): own for name, rows in vectors.items() for i, own in enumerate(rows.T)}
    columns |= {"reward": joined(episodes, "reward"), "terminated": joined(episodes, "terminated").astype(int)}
    episode, layout = np.cumsum(steps_of(episodes) == 0), rng.integers(4)
    columns |= [
        {"truncated": joined(episodes, "truncated")},
        {"episode": episode},
        {"episode_id": np.char.add("run ", episode.astype(str)), "step": steps_of(episodes)},
        {"t": steps_of(episodes)},
    ][layout]
    if rng.integers(2):
        columns["Temp, \u00b0C"] = rng.choice(["warm; dry", "k\u00fchl, 'ok'", 'a "b"', ""], len(episode))
    return {name: columns[name] for name in rng.permutation(list(columns)).tolist()}, final_obs


def frame(path, episodes, rng):
    columns, final_obs = columns_of(episodes, rng)
    return Written(pd.DataFrame(columns), final_obs)


def parquet(path, episodes, rng):
    columns, final_obs = columns_of(episodes, rng)
    pd.DataFrame(columns).to_parquet(path) if rng.integers(2) else pd.DataFrame(columns).to_feather(path)
    return Written(path, final_obs)


def rows_of(columns, rng):
    """With some of what people put around a table."""
    rows = [list(columns), *map(list, zip(*(own.tolist() for own in columns.values()), strict=True))]
    if not rng.integers(3):
        rows.insert(1, [rng.choice(["m/s", "[K]", "%", "-"]).item() for _ in columns])
    if not rng.integers(3):
        rows.insert(rng.integers(1, len(rows) + 1), [""] * len(columns))
    if not rng.integers(3):
        rows.append(["Total", *[1.5] * (len(columns) - 1)])
    titles = [["Line 3, night shift; exported 1.2.2026"], ["Operator", "A|B"], []]
    return titles[: rng.integers(4)] + rows


def xlsx(path, episodes, rng):
    columns, final_obs = columns_of(episodes, rng)
    book = openpyxl.Workbook()
    book.active.append(["Notes on the log"])
    sheet = book.create_sheet("Log")
    for row in rows_of(columns, rng):
        sheet.append(row)
    book.save(path)
    return Written(path, final_obs)


def _xz(content):
    return lzma.compress(content, preset=0)


def _zipped(content):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("logs/log.csv", content)
        archive.writestr("__MACOSX/logs/._log.csv", b"\0\5\26\7")
    return packed.getvalue()


def text(path, episodes, rng):
    columns, final_obs = columns_of(episodes, rng)
    delimiter, mark = rng.choice(list(",;\t|")).item(), rng.choice(list(".,")).item()
    quoting, end = [csv.QUOTE_MINIMAL, csv.QUOTE_ALL][rng.integers(2)], rng.choice(["\n", "\r\n", "\r"]).item()
    writer = csv.writer(lines := io.StringIO(), delimiter=delimiter, quoting=quoting, lineterminator=end)
    for row in rows_of(columns, rng):
        writer.writerow([repr(cell).replace(".", mark) if isinstance(cell, float) else cell for cell in row])
    content = lines.getvalue().removesuffix(end * rng.integers(2))
    encoded = content.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
    path.write_bytes([bytes, bytes, bytes, gzip.compress, bz2.compress, _xz, _zipped][rng.integers(7)](encoded))
    return Written(path, final_obs)


FILES = [hdf5, npz, d3rlpy_1, d3rlpy_2, robomimic, minari, imitation_npz, imitation_folder, imitation_parquet]
FILES += [parquet, xlsx, text]
WRITERS = [*FILES, arrays, frame]
