import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cljax.data import tables
from cljax.errors import InputError

CLEAN = "id,score,label\n007,0.5,bonafide\nNA,-1.25,spoof\n"


def read(folder, content):
    path = folder / "table.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    table = tables.read_table(path, ("id", "score", "label"))
    return (
        list(table["id"]),
        list(tables.parse_numbers(path, table["score"])),
        list(tables.parse_labels(path, table["label"])),
    )


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r").strip(),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace(",", "   ").replace("\n", " \n\n "),
        CLEAN.replace(",", " , "),
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
        '"The id score and label of each trial\n\n' + CLEAN,
        "\n" + CLEAN.replace("\n", "\n,,\n\n  \n"),
        CLEAN.replace("e\nN", "e,\nN").replace("-", "−"),
        ",Label,SCORE,Id,note\n0,Bona-Fide,.5,007\n1,1.0,-1.25,NA,x\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, content):
    assert read(tmp_path, content) == (["007", "NA"], [0.5, -1.25], [0, 1])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        (CLEAN.replace("NA", "é").encode("cp1252"), "not UTF-8"),
        (CLEAN.replace("label", "class"), "no 'label' column"),
        ("id,score,label,Score\n", "more than one 'score'"),
        ("Title\n\n" + CLEAN.replace("spoof", "maybe"), "line 5: label is 'maybe'"),
        (CLEAN.replace(",spoof", ""), "line 3: label is empty"),
        (CLEAN.replace("0.5", "nan"), "line 2: score is 'nan'"),
        (CLEAN.replace("0.5", '"0,5"'), "line 2: score is '0,5'"),
        (CLEAN.replace("0.5", "0,5"), "line 2: the cell beyond"),
        (CLEAN.replace("0.5", "0,5,1,2"), "line 2"),
        (CLEAN.replace("NA", '"NA'), "close every quote"),
        ("id;score;label\na;1,234;0\n", "thousands or decimals"),
    ],
)
def test_a_faulty_table_is_refused_with_its_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=f"table.csv.*{cause}"):
        read(tmp_path, content)


def test_a_table_over_the_limit_is_refused_unread(tmp_path):
    path = tmp_path / "huge.csv"
    with path.open("wb") as file:
        file.truncate(tables.MAX_TABLE_BYTES + 1)
    with pytest.raises(InputError, match="limit"):
        tables.read_table(path, ("id",))


def test_aliases_yield_to_the_real_name_and_other_columns_are_kept(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("Audio Path,Key,label,Speaker\na,b,c,d\n")
    table = tables.read_table(
        path, ("path", "label"), ("speaker", "split"), {"audio_path": "path", "key": "label"}
    )
    assert table.to_dict("records") == [{"path": "a", "Key": "b", "label": "c", "speaker": "d"}]
    assert list(tables.read_table(path, ("key",), aliases={"key": "class"})["key"]) == ["b"]


@given(
    st.lists(st.text("ab ,;\t\"'#é\n", min_size=1).map(str.strip).filter(bool), max_size=4),
    st.floats(allow_nan=False, allow_infinity=False),
    st.sampled_from(",;\t|"),
)
def test_what_the_csv_module_writes_comes_back_exactly(tmp_path_factory, ids, score, separator):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = [(name, score, "fake") for name in ids]
        csv.writer(file, delimiter=separator).writerows([("id", "score", "label"), *rows])
    assert read(path.parent, path.read_bytes()) == (ids, [score] * len(ids), [1] * len(ids))
