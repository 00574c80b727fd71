import csv
import datetime
import io
import re

import gymnasium as gym
import minari
import numpy as np
import pyarrow.csv
import pyarrow.parquet
import pytest

from seed_rl_lite.agents import BCConfig, UserError, import_table, load_policy
from seed_rl_lite.agents.cli import main
from seed_rl_lite.envs.datasets import Dataset, source_of
from seed_rl_lite.envs.table_columns import Fields, TableColumn
from seed_rl_lite.evaluation import dataset_draft
from seed_rl_lite.tables import reading
from tests.harness import train

CLEAN = """\
shop,stock,sky,sale,order,profit,closed
a,1200.5,sun,true,none,1.5,false
b,7,café,false,large,-2,false
a,3,rain,false,small,0.25,false
b,8,sun,true,none,4,true
a,4,sun,false,large,8,false
"""
ROLES = {"episode": "shop", "action": "order", "reward": "profit", "terminated": "closed"}
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
SAVED = {
    "semicolons and decimal commas": SEMICOLONS,
    "thousands": SEMICOLONS.replace("1200", "1.200"),
    "tabs": CLEAN.replace(",", "\t"),
    "byte order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "header case": CLEAN.replace("shop,stock", "Shop , STOCK"),
    "empty rows": CLEAN.replace("\nb,8", "\n\n  \n,,,,,,\nb,8") + "\n\n",
    "title": "Our shop; all orders,,,\n\n" + CLEAN,
    "title with quotes": '"Our shop" in June\n' + CLEAN,
    "index of pandas": "".join(f"{i or 'Unnamed: 0'},{x}\n" for i, x in enumerate(CLEAN.split())),
    "capitals": CLEAN.replace("true", "TRUE").replace("false", "FALSE"),
    "other spellings": CLEAN.replace(",7,café", ",7.0e0, cafe\u0301").replace("-2", "\u22122"),
    "index and dates": "".join(
        f"{i or ''},{f'2025-01-0{i}' if i else 'on'},{x}\n" for i, x in enumerate(CLEAN.split())
    ),
}


@pytest.fixture
def imported(tmp_path, monkeypatch):
    """Imports a text in chunks of two rows, and returns the description and the episodes. Nothing is written."""
    monkeypatch.setattr(reading, "_CELLS_PER_CHUNK", 15)
    episodes = []
    monkeypatch.setattr(dataset_draft.DatasetDraft, "create", lambda _, *x, **options: episodes.append((x, options)))
    monkeypatch.setattr(dataset_draft.DatasetDraft, "add", lambda _, episode: episodes.append(episode))
    monkeypatch.setattr(dataset_draft.DatasetDraft, "publish", lambda _: None)

    def run(content, **roles):
        episodes.clear()
        (tmp_path / "t.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return import_table(tmp_path / "t.csv", "t-v0", **ROLES | roles), episodes[0], episodes[1:]

    return run


def test_a_table_becomes_a_dataset_that_minari_reads_and_is_never_overwritten(tmp_path, capsys, datasets):
    (tmp_path / "t.csv").write_text(CLEAN)
    arguments = [
        "import",
        f"--table={tmp_path}/t.csv",
        "--dataset=shop/t-v0",
        *(f"--{k}={x}" for k, x in ROLES.items()),
    ]
    main(arguments)
    shown = capsys.readouterr().out
    assert "sky     observation: 3 categories (café, rain, sun)" in shown and "Returns: 2 to 9.75" in shown
    assert "2 episodes, of which 1 terminate" in shown and "Lengths: 2 to 3" in shown
    cut, ended = dataset = minari.load_dataset("shop/t-v0")
    assert dataset.action_space == gym.spaces.Discrete(3)
    assert cut.observations["numbers"].tolist() == [[1200.5, 1], [3, 0], [4, 0]]
    assert cut.observations["categories"].tolist() == [2, 1, 2] and cut.actions.tolist() == [1, 2]
    assert (cut.rewards.tolist(), cut.truncations.tolist(), cut.terminations.any()) == ([1.5, 0.25], [0, 1], False)
    assert (ended.rewards.tolist(), ended.terminations.tolist(), ended.truncations.any()) == ([-2, 4], [0, 1], False)
    own = Dataset("shop/t-v0")
    assert own.episode(0, own.spaces, whole=True).reward.tolist() == [1.5, 0.25, 8]
    with pytest.raises(UserError, match="exists already"):
        import_table(tmp_path / "t.csv", "shop/t-v0", **ROLES)
    (tmp_path / "t.csv").write_text(CLEAN.replace(",3,", ",,"))
    with pytest.raises(UserError, match="row 4, column 'stock' is empty"):
        import_table(tmp_path / "t.csv", "other/t-v0", **ROLES)
    assert [path.name for path in datasets.iterdir()] == ["shop"]


@pytest.mark.parametrize("form", [*SAVED, "parquet", "cp1252", "utf-16"])
def test_a_file_as_people_save_it_gives_the_same_dataset(imported, form):
    pyarrow.parquet.write_table(pyarrow.csv.read_csv(io.BytesIO(CLEAN.encode())), parquet := io.BytesIO())
    encoded = {"cp1252": CLEAN.encode("cp1252"), "utf-16": SAVED["tabs"].encode("utf-16")}
    content = (SAVED | encoded | {"parquet": parquet.getvalue()})[form]
    assert repr(imported(content, encoding=form * (form in encoded))[1:]) == repr(imported(CLEAN)[1:])


@pytest.mark.parametrize(
    ("content", "message", "remedy"),
    [
        ("Title\n\n" + CLEAN.replace(",3,", ",n/a,"), "row 6, column 'stock' has 'n/a'", {"categories": "stock"}),
        (CLEAN.replace("\na,3,", "\n\na,NaN,"), "row 5, column 'stock' has 'NaN'", {"observation": "sky"}),
        (CLEAN.replace(",3,", ",1e39,"), "row 4, column 'stock' has '1e39'", None),
        (CLEAN.replace("rain", ""), "row 4, column 'sky' is empty", {"observation": "stock"}),
        (CLEAN.replace("rain", "Sun"), "row 4, column 'sky' has 'Sun', and row 2 has 'sun'", {"categories": "sky"}),
        (CLEAN.replace("0.25", ""), "row 4, column 'profit' is empty", None),
        (CLEAN.replace("small,0.25", ","), "row 4, column 'order' is empty", None),
        (CLEAN.replace("4,true", "4,maybe"), "row 5, column 'closed' has 'maybe'", None),
        (CLEAN.replace("\nb,7", "\n,7"), "row 3, column 'shop' is empty", None),
        (CLEAN.replace("0.25", "0,25"), "row 4 has 8 cells", None),
        (
            SEMICOLONS.replace("0,25", "0.25"),
            "row 2, column 'profit' has '1,5', with a decimal comma, but row 4",
            None,
        ),
        (re.sub(r",\d+", "", SEMICOLONS).replace("1200", "1.200"), "row 2, column 'stock'", {"decimal": "comma"}),
        (re.sub(r"\n(.),", r"\n\1,$", CLEAN), r"row 2, column 'stock' has '\$1200.5', which is no number", None),
        (CLEAN.replace("profit", "profits"), "no column 'profit': did you mean 'profits'", None),
        (CLEAN.replace("sky", "Stock"), "two columns called 'stock'", None),
        (CLEAN.encode("cp1252"), "--encoding=cp1252", {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), "--encoding=utf-16", {"encoding": "utf-16"}),
        (CLEAN.replace("closed", "closed,note").replace("-2,false", '-2,false,"big'), "row 3 has a quote", None),
        (CLEAN + "Total,1222.5,,,,11.75,\n", "row 7, column 'sky' is empty.*a total or a note, delete it", None),
        (CLEAN.split()[0], "no rows", None),
        ("".join(f"{i or ''}{x}\n" for i, x in enumerate(CLEAN.split()[:3])), "every episode has one row", None),
        (b"PK\3\4", "save it as CSV", None),
        (b"PAR1", "reading .* failed", None),
    ],
    ids=range(23),
)
def test_a_bad_or_ambiguous_cell_is_named_and_the_remedy_works(imported, content, message, remedy):
    with pytest.raises(UserError, match=message):
        imported(content)
    assert remedy is None or len(imported(content, **remedy)[2]) == 2


@pytest.mark.parametrize(
    ("cells", "options", "space", "first"),
    [
        (["-1", "1", "0.0"], {}, gym.spaces.Discrete(3, start=-1), -1),
        (["20", "5", "0"], {}, gym.spaces.Discrete(3), 2),
        (["20", "5", "0"], {"numbers": "a"}, gym.spaces.Box(0, 20, (1,)), [20]),
        (["0.5", "2", "-1"], {}, gym.spaces.Box(-1, 2, (1,)), [0.5]),
        (["TRUE", "false", "true"], {}, gym.spaces.Discrete(2), 1),
        (["1", "2", "1"], {"action": "a,b"}, gym.spaces.MultiDiscrete([2, 1], start=[1, 0]), [1, 0]),
    ],
)
def test_whole_numbers_and_texts_are_discrete_actions_and_other_numbers_a_box(imported, cells, options, space, first):
    text = "shop,x,a,b,profit,closed\n" + "".join(f"s,{i},{cell},on,1,0\n" for i, cell in enumerate(cells))
    _, (_, spaces), (episode,) = imported(text, **{"action": "a"} | options)
    assert spaces["action_space"] == space and episode.actions[0].tolist() == first


def test_an_episode_ends_where_a_column_says_and_only_a_logged_final_observation_is_used(imported):
    rows = ["1,0,1,0,0", "2,1,2,1,0", "3,0,3,0,1", "4,,,0,0", "5,1,5,0,0", "6,0,6,0,1", "7,1,7,0,0", "8,,,1,0"]
    text = "shop,x,order,profit,closed,cut\n" + "".join(f"s,{row}\n" for row in rows)
    found = [(x.observations[:, 0].tolist(), x.terminations[-1]) for x in imported(text, truncated="cut")[2]]
    assert found == [([1, 2, 2], True), ([3, 4], False), ([5, 6], False), ([7, 8], True)]
    shown, _, (episode,) = imported("shop,x,next_x,order,profit,closed\ns,1,2,0,1,0\ns,2,3,1,1,0\n")
    assert episode.observations.tolist() == [[1], [2], [3]] and "left out: it holds the next value of 'x'" in shown


def test_columns_that_give_the_future_away_are_left_out_or_pointed_out(imported, caplog):
    rng, text = np.random.default_rng(0), io.StringIO()
    csv.writer(text).writerow(["shop", "order", "profit", "closed", "a", "b", "c", "d", "step", "next bid", "fine"])
    for shop in range(3):
        total = (sums := np.cumsum(rewards := rng.normal(0, 9, 8)))[-1]
        for step, (reward, so_far) in enumerate(zip(rewards, sums, strict=True)):
            later = [so_far, total - so_far + reward, total, so_far - reward, -step, *rng.random(2)]
            csv.writer(text).writerow([shop, step % 2, round(reward, 2), 0, *np.round(later, 2)])
    shown, ((metadata,), _), _ = imported(text.getvalue())
    assert [x["name"] for x in metadata["columns"]["observation"]] == ["d", "step", "next bid", "fine"]
    assert shown.count("gives the future away") == 3
    assert re.findall(r"column '(.*?)'", caplog.text) == ["d", "next bid", "step"] and "backwards" in caplog.text
    imported(text.getvalue(), observation="fine,a")
    assert "'a' gives the future away" in caplog.text


@pytest.mark.parametrize("paid", [[0, 0, 0, 900], [-900, 0, 0, 0], [30, 0, 70, 10]], ids=["last", "first", "debt"])
def test_a_constant_a_small_number_and_a_debt_do_not_give_the_future_away(imported, paid):
    text = "shop,age,share,debt,order,profit,closed\n"
    for shop in range(6):
        for step, reward in enumerate(paid):
            debt = 2000 + 100 * shop - sum(paid[:step])
            text += f"{shop},{30 + shop},0.{step + shop},{debt},{step % 2},{reward},{step == 3}\n"
    ((metadata,), _) = imported(text)[1]
    assert [x["name"] for x in metadata["columns"]["observation"]] == ["age", "share", "debt"]


@pytest.mark.parametrize("form", ["{0:%Y-%m-%d}", "{0:%d.%m.%Y}", "{0.month}/{0.day}/{0.year} 9:05", "{1}"])
def test_a_table_with_its_newest_row_first_is_pointed_out_however_it_writes_dates(imported, caplog, form):
    days = [datetime.date(2024, 11, 25) + datetime.timedelta(23 * i) for i in range(8)]
    rows = [f"s,{form.format(day, day.toordinal())},{i % 3},{i % 2},1,0\n" for i, day in enumerate(days)]
    for step in (1, -1):
        imported("shop,date,x,order,profit,closed\n" + "".join(rows[::step]))
        assert ("'date' often runs backwards" in caplog.text) == (step < 0)


def test_rewards_that_only_the_last_rows_hold_are_pointed_out(imported, caplog):
    imported("shop,x,order,profit,closed\n" + "".join(f"s,{i},{i % 2},{i // 9},0\n" for i in range(10)))
    assert "last rows hold 100% of the rewards" in caplog.text


def test_an_ending_in_every_row_of_an_episode_is_pointed_out(imported, caplog):
    imported("shop,x,order,profit,closed\n" + "".join(f"{i // 5},{i},{i % 2},1,{i // 5}\n" for i in range(10)))
    assert "most episodes have one step" in caplog.text


def test_tables_go_together_if_their_columns_do_whatever_their_ranges(tmp_path):
    for name, column, most in (("a", "x", 1.5), ("b", "x", 4.5), ("c", "y", 1.5)):
        (tmp_path / "t.csv").write_text(f"shop,{column},order,profit,closed\ns,1,0,1,0\ns,2,{most},1,1\n")
        import_table(tmp_path / "t.csv", f"{name}-v0", **ROLES)
    assert source_of(["a-v0", "b-v0"], BCConfig()).spaces.action == gym.spaces.Box(0, 4.5, (1,))
    with pytest.raises(UserError, match=r"c-v0 has .*'y'.* where the dataset a-v0 has .*'x'"):
        source_of(["a-v0", "c-v0"], BCConfig())


def test_later_logs_are_read_in_the_columns_of_the_earlier_ones_by_names_and_labels(tmp_path):
    later = "shop,sale,sky,stock,more,order,profit,closed\nc,true,sun,5,1,small,1,0\nc,false,rain,6,1,none,2,0\n"
    for name, text in (("a", CLEAN), ("b", later)):
        (tmp_path / "t.csv").write_text(text, "utf-8")
        import_table(tmp_path / "t.csv", f"{name}-v0", **ROLES)
    first, second = Dataset("a-v0"), Dataset("b-v0")
    second.read_as(first.columns, "the run")
    found = second.episode(0, first.spaces, whole=True)
    assert [x.tolist() for x in (*found.observation, *found.action)] == [[2, 1], [[5, 1], [6, 0]], [2, 1]]
    with pytest.raises(UserError, match="a-v0 has 'café' as its sky, which is new"):
        first.read_as(second.columns, "the run")
    with pytest.raises(UserError, match="a-v0 lacks the column 'more'"):
        first.read_as(second.columns | {"observation": [{"name": "more"}]}, "the run")


def test_several_actions_come_back_by_name():
    fields = Fields([TableColumn("price"), TableColumn("size", [5, 10]), TableColumn("gear", [1, 2])])
    member = fields.from_row({"Price": "2.5", "size": 10.0, "gear": np.int64(1), "other": None})
    assert fields.space(np.zeros(3), np.full(3, 3.0), np.float64).contains(member)
    assert fields.to_cells(member) == {"price": 2.5, "size": 10, "gear": 1}


def test_the_columns_reach_the_manifest_and_the_policy_takes_a_row(tmp_path):
    (tmp_path / "t.csv").write_text(CLEAN)
    import_table(tmp_path / "t.csv", "toy-v0", **ROLES)
    policy = load_policy(train(tmp_path / "run", None, "bc", held_out_fraction=0, learning_rate=0.1).saved_model)
    assert policy.manifest["columns"]["action"] == [{"name": "order", "labels": ["large", "none", "small"]}]
    row = {"Stock": 3, "sky": "rain", "sale": False}
    assert policy.act(row) == "small" and policy.act({"numbers": [3, 0], "categories": 1}) == 2
    assert policy.inspect(row)["probabilities"].argmax() == 2
    for bad, message in (({"sky": "fog"}, "one of café, rain, sun"), ({"Stock": ""}, "as its stock")):
        with pytest.raises(UserError, match=message):
            policy.act(row | bad)
    with pytest.raises(UserError, match="the row lacks sky, sale"):
        policy.act({"stock": 1})
