import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from episodes import EPISODES, FLAT, NEXT, check, joined

from evorl_ext import InputError, load_dataset
from evorl_ext.datasets.tables import sheets

EPISODE, STEP = np.repeat([7, 3, 5], [3, 4, 4]), np.r_[0:3, 0:4, 0:4]
STEPS = {"obs_10": FLAT["obs"][:, 2], "obs_0": FLAT["obs"][:, 0], "obs_2": FLAT["obs"][:, 1]}
STEPS |= {"action_0": FLAT["actions"][:, 0], "action_1": FLAT["actions"][:, 1], "reward": FLAT["rewards"]}
CLEAN = STEPS | {"episode": EPISODE, "step": STEP, "terminated": joined("terminated"), "action_prob": STEP}


def text_of(columns, order=range(11)):
    return "\n".join([",".join(columns), *(",".join(str(v[i]) for v in columns.values()) for i in order)]) + "\n"


def load(tmp_path, text, encoding="utf-8", **options):
    (tmp_path / "log.csv").write_bytes(text.encode(encoding))
    return load_dataset(tmp_path / "log.csv", **options)


SAVED = {
    "clean": lambda text: text,
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "quoted decimal commas": lambda text: (
        '"' + text.strip().replace(",", '","').replace(".", ",").replace("\n", '"\n"') + '"'
    ),
    "tabs": lambda text: text.replace(",", "\t"),
    "BOM and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "title": lambda text: "sep=,\nRun 3, reward log,,\n\n" + text,
    "blank rows": lambda text: text.replace("\n", "\n,,,\n\n"),
    "letter case": lambda text: text.upper().replace("_", " "),
    "spaces and minus signs": lambda text: text.replace(",", " , ").replace(" -", " \u2212"),
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_a_csv_as_people_save_it(tmp_path, save):
    check(load(tmp_path, save(text_of(CLEAN))), final_obs=False)


def test_utf_16(tmp_path):
    check(load(tmp_path, text_of(CLEAN), "utf-16"), final_obs=False)


def test_interleaved_and_unordered_rows(tmp_path):
    check(load(tmp_path, text_of(CLEAN, [2, 3, 7, 0, 5, 8, 1, 4, 10, 6, 9])), final_obs=False)


def test_episodes_from_a_step_counter_alone(tmp_path):
    check(load(tmp_path, text_of(STEPS | {"t": STEP, "done": joined("terminated")})), final_obs=False)


def test_a_missing_row_cuts_the_episode(tmp_path):
    data = load(tmp_path, text_of(CLEAN, [0, 1, 2, 3, 5, 6, 7, 8, 9, 10]))
    assert data.episode_lengths.tolist() == [3, 1, 2, 4]
    assert "gaps in 'step'" in data.about.cut_by


def test_named_columns_a_step_gap_and_whole_number_actions(tmp_path):
    text = "t,obs_x,obs_x_next,action_left,u,reward,done\n0,1,2,5,9,0,0\n1,2,3,6,9,0,0\n7,8,9,7,9,0,1\n"
    data = load(tmp_path, text)
    assert np.c_[data.obs, data.next_obs, data.action].tolist() == [[1, 2, 5], [2, 3, 6], [8, 9, 7]]
    assert data.truncated.tolist() == [False, True, False]
    assert data.about.discrete
    assert not load(tmp_path, text, discrete=False).about.discrete


def test_rows_that_hold_only_a_final_state(tmp_path):
    lines = ["episode_id,state,action,reward"]
    for i, e in enumerate(EPISODES):
        lines += [
            f'{i},"{o.tolist()}","{a.tolist()}",{r}'
            for o, a, r in zip(e["obs"], e["action"], e["reward"], strict=False)
        ]
        lines.append(f'{i},"{e["obs"][-1].tolist()}",,')
    check(load(tmp_path, "\n".join(lines), time_limit=4))
    assert "data.time_limit" in load(tmp_path, "\n".join(lines)).about.warnings[0]


def test_columns_named_by_the_config(tmp_path):
    columns = {"x": STEPS["obs_0"], "y": STEPS["obs_2"], "Z": STEPS["obs_10"], "push a": STEPS["action_0"]}
    columns |= {"push b": STEPS["action_1"], "gain": STEPS["reward"], "run": EPISODE, "fell": joined("terminated")}
    names = {"obs": ["x", "y", "z"], "action": "push*", "reward": "gain", "episode": "run", "terminated": "fell"}
    check(load(tmp_path, text_of(columns), columns=names), final_obs=False)
    with pytest.raises(InputError, match=r"Set data.columns.obs"):
        load(tmp_path, text_of(columns))
    with pytest.raises(InputError, match="Did you mean 'gain'"):
        load(tmp_path, text_of(columns), columns=names | {"reward": "gains"})


def test_parquet_with_plain_and_list_columns(tmp_path):
    pq.write_table(pa.table(CLEAN | {"frame": [b"unused"] * 11}), tmp_path / "plain")
    check(load_dataset(tmp_path / "plain"), final_obs=False)
    lists = {"observation": FLAT["obs"].tolist(), "next_observation": NEXT.tolist(), "action": FLAT["actions"].tolist()}
    flags = {"reward": FLAT["rewards"], "terminated": joined("terminated"), "truncated": joined("truncated")}
    pq.write_table(pa.table(lists | flags), tmp_path / "lists", row_group_size=4)
    check(load_dataset(tmp_path / "lists"))
    nested = {"observation": [{"x": x, "y": y, "z": z} for x, y, z in FLAT["obs"].tolist()]}
    pq.write_table(pa.table(lists | flags | nested), tmp_path / "structs")
    check(load_dataset(tmp_path / "structs"))
    pq.write_table(pa.table(lists | flags | {"reward": ["x"] * 11}), tmp_path / "text")
    with pytest.raises(InputError, match="column 'reward' holds string"):
        load_dataset(tmp_path / "text")


@pytest.mark.parametrize(
    ("rows", "reward"),
    [
        ('0.5,0.5,"1,234.5",1', 1234.5),
        ('0.5,0.5,"1,234",1', 1234),
        ('"0,5",1,"1.234,5",1', 1234.5),
        ('"0,5",1,"1,234",1', 1.234),
    ],
)
def test_separators_follow_the_files_decimal_mark(tmp_path, rows, reward):
    assert load(tmp_path, f"obs,action,reward,done\n{rows}\n").reward[0] == pytest.approx(reward)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("obs,action,reward,done\n", "no rows"),
        ("obs,action,done\n1,2,0\n", "Set data.columns.reward"),
        ("1,2,3,0\n", "no header"),
        ("obs,action,reward\n1,2,3\n", "it has no transition"),
        ("obs,action,reward,done\n\n1,2,3,0\n1,oops,3,1\n", "line 4, column 'action': 'oops' is not a number"),
        ("obs,action,reward,done\n1,2,,1\n", "line 2, column 'reward' is blank"),
        ("obs,action,reward,done\n1,2,3,2\n", "must be 0 or 1"),
        ("obs,action,reward,done\n1,2,3,0\n1,2", "cut off in line 3"),
        ("obs,action,reward,done\n1,5,2,3,0\n", "line 2 has 5 cells"),
        ('obs,action,reward,done\n1,2,"1,234",1\n', "decimal comma or a thousands separator"),
        ("obs;action;reward;done\n0,5;1.234;1;1\n", "Use one mark"),
        ("obs,action,reward,Reward,done\n1,2,3,4,1\n", "two columns"),
        ("obs_0,obs_goal,action,reward,done\n1,1,2,3,1\n", "could be obs"),
        ("obs,obs.1,action,reward,done\n1,1,2,3,1\n", "could be obs"),
        ("step,obs,action,reward\n0,1,2,3\n0,1,2,3\n1,1,2,3\n1,1,2,3\n", "line 4 and line 5 .*data.columns.episode"),
        ('obs,action,reward,done,note\n1,2,3,0,"see\n1,2,3,1,x\n', "quote that opens in line 2"),
        ("obs_0,state_0,action,reward,done\n1,1,2,3,1\n", "could be obs"),
        ("episode,step,obs,action,reward\n0,0,1,2,3\n0,0,1,2,3\n", "line 2 and line 3 have the same episode and step"),
        ("episode,obs,action,reward\n0,1,2,3\n0,1,,\n0,1,2,3\n", "line 3 has no action and no reward"),
    ],
)
def test_a_bad_csv_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=f"log.csv: .*{message}"):
        load(tmp_path, text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("name", ["\u20ac", "Temp, \u00b0C", "d\u00e9bit m\u00b3/h"])
def test_a_name_is_the_same_in_every_encoding(tmp_path, encoding, end, name):
    text = end.join([f"{name};action;reward;done", "1,5;0,5;1;1", "\x1a"])
    assert load(tmp_path, text, encoding, columns={"obs": name}).about.labels.obs[0].name == name


def test_the_header_settles_the_delimiter(tmp_path):
    text = "Line 3, night shift, week 2, exported, by hand, again\n" * 3 + "obs;action;reward;done\n1,5;0,5;1,5;1\n"
    assert load(tmp_path, text).obs.tolist() == [[1.5]]
    assert load(tmp_path, text.replace(";", "\t"), delimiter="tab").obs.tolist() == [[1.5]]
    with pytest.raises(InputError, match="no column looks like"):
        load(tmp_path, text, delimiter=",")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_episodes_that_outlast_the_first_block(tmp_path, monkeypatch, encoding):
    monkeypatch.setattr(sheets, "_BLOCK_BYTES", 512)
    text = "Run 3\n" + text_of(CLEAN | {"note": [""] * 10 + ["k\u00fchl"]})
    check(load(tmp_path, text, encoding), final_obs=False)


@pytest.mark.parametrize(
    ("key", "value", "spelling"), [("decimal", ".", "point"), ("decimal", ",", "comma"), ("delimiter", "comma", ",")]
)
def test_a_key_has_one_spelling(tmp_path, key, value, spelling):
    with pytest.raises(InputError, match=f"data.{key}={spelling}"):
        load(tmp_path, text_of(CLEAN), **{key: value})
