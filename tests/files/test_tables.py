import csv
import gzip
from pathlib import Path

import networkx as nx
import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.io import mmwrite

from disen._utils import memory
from disen._utils.errors import InputError
from disen.io import Dialect, read_dataset, read_table, write_table

from .examples import encode_file, has_note, make_node_table, write_file

NODES = make_node_table()[0]
REFERENCE = NODES.to_csv(index=False)


def format_dates(form):
    dates = pd.to_datetime(NODES["joined"]).dt.strftime(form)
    return NODES.assign(joined=dates).to_csv(index=False)


def format_incomes(mark, **options):
    incomes = [f"{income:,}".replace(",", mark) for income in NODES["income"]]
    return NODES.assign(income=incomes).to_csv(index=False, **options)


DIALECTS = {
    "semicolons and decimal commas": NODES.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": NODES.to_csv(index=False, decimal=","),
    "tabs": NODES.to_csv(index=False, sep="\t"),
    "spaces": NODES.to_csv(index=False, sep=" "),
    "byte-order mark": "\ufeff" + REFERENCE,
    "CRLF": REFERENCE.replace("\n", "\r\n"),
    "mixed line ends": REFERENCE.replace("\n", "\r\n", 9).rstrip(),
    "quoted fields": NODES.to_csv(index=False, quoting=csv.QUOTE_ALL),
    "blank lines": "\n" + REFERENCE.replace("\n", "\n\n  \n,,,,,,\n", 4) + "\n\n",
    "title": "People, as of May\n\n" + REFERENCE,
    "padded title": "People,,,,,,\n,,,,,,\n" + REFERENCE,
    "title and semicolons": "People, all\n"
    + NODES.to_csv(index=False, sep=";", decimal=","),
    "comments": "# people\n# and more\n" + REFERENCE,
    "capital names": NODES.rename(columns=str.upper).to_csv(index=False),
    "capital fields": REFERENCE.replace("Oslo", "OSLO", 3).replace(",law", ",Law", 2),
    "reversed columns": NODES.iloc[:, ::-1].to_csv(index=False),
    "trailing separator": REFERENCE.replace("\n", ",\n"),
    "row names of R": REFERENCE.removeprefix("id,"),
    "total": REFERENCE + f"Total,,{NODES['income'].sum()},,,,\n",
    "thousands commas": format_incomes(","),
    "thousands points": format_incomes(".", sep=";", decimal=","),
    "day first": format_dates("%d.%m.%Y"),
    "month first": format_dates("%m/%d/%y"),
    "month names": format_dates("%d %b %Y"),
}


def assert_matches_reference(path):
    expected, expected_X = encode_file(write_file(REFERENCE, "clean.csv"), label="topic")
    data, X = encode_file(path, label="topic")
    assert data.ids.tolist() == NODES["id"].tolist()
    assert data.labels.names().tolist() == expected.labels.names().tolist()
    np.testing.assert_array_equal(X, expected_X)


@pytest.mark.parametrize("name", DIALECTS)
def test_dialects_give_the_same_result(name):
    assert_matches_reference(write_file(DIALECTS[name]))


def test_other_formats_give_the_same_result():
    assert_matches_reference(
        write_file(gzip.compress(REFERENCE.encode()), "nodes [1].CSV.GZ")
    )
    typed = NODES.assign(joined=pd.to_datetime(NODES["joined"]))
    typed.set_index("id").to_parquet("nodes.parquet")
    assert_matches_reference("nodes.parquet")
    with pd.ExcelWriter("book.xlsx") as book:
        pd.DataFrame([["Read me"]]).to_excel(book, sheet_name="Notes")
        typed.to_excel(book, sheet_name="Nodes", index=False, startrow=2)
        book.sheets["Nodes"]["A1"] = "People"
    assert_matches_reference("book.xlsx")
    graph = nx.Graph()
    graph.add_nodes_from(NODES.set_index("id").to_dict("index").items())
    nx.write_graphml(graph, "nodes.graphml")
    assert_matches_reference("nodes.graphml")


def test_matrices(rng):
    X = rng.poisson(1, (12, 5)).astype(float)
    np.save("X.npy", X)
    np.savez("X.npz", X=X, y=np.arange(12) % 2)
    sparse.save_npz("sparse.npz", sparse.csr_array(X))
    mmwrite("X.mtx", sparse.coo_array(X))
    np.savetxt("X.txt", X)
    np.savetxt("aligned.txt", X, "%6.1f", header="a b c d e")
    pd.DataFrame(X).to_csv("pandas.csv")
    for name in [
        "X.npy",
        "X.npz",
        "sparse.npz",
        "X.mtx",
        "X.txt",
        "aligned.txt",
        "pandas.csv",
    ]:
        data, actual = encode_file(name)
        np.testing.assert_array_equal(actual, X, name)
        assert data.ids.tolist() == [str(row) for row in range(12)]
    assert read_dataset("X.npz", label="y").labels.classes.tolist() == ["0", "1"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x;y\n1,5;2,5\n3,5;4,25\n", [[1.5, 2.5], [3.5, 4.25]]),
        ("1,5;2,5\n3,5;4,25\n", [[1.5, 2.5], [3.5, 4.25]]),
        ("1,5\t2,5\n3,5\t4,25\n", [[1.5, 2.5], [3.5, 4.25]]),
        ("x;y\n1,500;2,500\n3,500;4,250\n", [[1.5, 2.5], [3.5, 4.25]]),
        ("x;y\n1.500;2.500\n3.500;4.250\n", [[1.5, 2.5], [3.5, 4.25]]),
        ("x,y\n$1.5,25%\n$3.5,4%\n", [[1.5, 25], [3.5, 4]]),
        ("land,2019,2020\nPeru,1.5,2\nChad,3.5,n/a\n", [[1.5, 2], [3.5, np.nan]]),
        ("name,400,410,420,430\na,1.5,2,3,4\n", [[1.5, 2, 3, 4]]),
        ("x,y\n1.5,(2.5)\nNA,\uff13\n2.5,4-\n", [[1.5, -2.5], [np.nan, 3], [2.5, -4]]),
        ("Peru,1.5,NA\nChad,3.5,4\n", [[1.5, np.nan], [3.5, 4]]),
    ],
)
def test_numbers_and_headers(text, expected):
    np.testing.assert_array_equal(read_table(write_file(text)), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "it is empty"),
        ("id,x\n", "no rows"),
        ('id,x\na,"1,234"\nb,567\n', "1,234 could be for decimals or for thousands"),
        ("id;x\na;1.234\nb;567\n", "1.234 could be for decimals or for thousands"),
        ("id,x\na,01/02/2024\nb,03/04/2024\n", "day or with the month"),
        ("id,x\na,1\nb,about 2\nc,3\n", "row 2 has 'about 2'"),
        ("id,x\na,1\nb,inf\n", "row 2 is infinite"),
        ("id,x,y\na,1,2\nb,3\nc,4,5\n", "'b,3' has 2 fields"),
        ("id,x,y\na,1,2\nb,3,4,5\nc,4,5\n", "'b,3,4,5' has 4 fields"),
        ('id,x\na,"one\nb,two\nc,three\n', "never closed"),
        ("1,2\n3,4,5\n6,7,8\n9,1,1\n", "'1 2' does not fit"),
        ("People,,\na,1,2\nb,3,5\n", "first row has only 'People'"),
        ("a,about 1,2,7\nb,3,4,1\nc,5,6,2\n", "row 1 has 'about 1'.*header=True"),
        ("id,x,x\na,1,2\n", "2 columns are called 'x'"),
        ("id,x\na,1\nb,2\na,3\n", "repeated .*'a'"),
        ("id,x\na,1\n,2\n", "Row 2 .* no id"),
        ("id,town\na,Zürich\n".encode("cp1252"), "not utf-8.*encoding="),
    ],
)
def test_invalid_or_ambiguous_tables_raise(text, message):
    with pytest.raises(InputError, match=message):
        encode_file(write_file(text))


def test_dialect_overrides_inference():
    def read_values(text, **dialect):
        return read_table(write_file(text), dialect=Dialect(**dialect)).to_numpy().tolist()

    assert read_values('id,x\na,"1,234"\nb,567\n', decimal=".") == [[1234], [567]]
    assert read_values('id,x\na,"1,234"\nb,567\n', decimal=",") == [[1.234], [567]]
    assert read_values("id,x\na,Zürich\n".encode("utf-16"), encoding="utf-16") == [
        ["Zürich"]
    ]
    assert read_values("a,b\nc,d\n", header=False) == [["b"], ["d"]]
    assert read_values("id:x\na:1\n", separator=":") == [[1]]


@pytest.mark.parametrize(
    "extension", ["csv.gz", "xlsx", "parquet", "npy", "npz", "mtx", "graphml"], ids=str
)
def test_error_names_a_damaged_file(extension):
    with pytest.raises(InputError, match=f"Cannot read broken.{extension}"):
        read_dataset(write_file(b"PK\x03\x04 no more", f"broken.{extension}"))


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("x,ID\n1.5,007\n2.5,7\n3.5,NA\n", ["007", "7", "NA"]),
        (
            "id,x\n9007199254740993,1\n9007199254740992,2\n",
            ["9007199254740993", "9007199254740992"],
        ),
        ("who,x\nAda,1\nBo,2\n", ["Ada", "Bo"]),
        ("paper_id,x\n35,1\n1033,2\n", ["35", "1033"]),
        ("35\t0\t1\n1033\t0\t0\n40\t1\t0\n", ["35", "1033", "40"]),
        ("income,x\n3500,1\n1033,2\n", ["0", "1"]),
        ("height,x\n1.5,1\n1.7,2\n", ["0", "1"]),
        ("town,x\nOslo,1\nOslo,2\n", ["0", "1"]),
    ],
)
def test_id_column_inference(text, ids):
    assert read_dataset(write_file(text)).ids.tolist() == ids


def test_labels():
    table = write_file("id,y\na,-1\nb,1\nc,\nd,1.0\ne,?\n")
    assert read_dataset(table, label="Y").labels.names().tolist() == [
        "-1",
        "1",
        None,
        "1",
        "?",
    ]
    data = read_dataset(table, label=-1, unlabelled=["-1", "?"])
    assert data.labels.codes.tolist() == [-1, 0, -1, 0, -1]
    data = read_dataset(write_file("id,y\na,Aa\nb,aa\nc,Red\nd,red\ne,red\n"), label=2)
    assert set(data.labels.classes) == {"Aa", "aa", "red"} and has_note(data, "Red = red")


def test_formulas_stay_text_in_a_spreadsheet():
    ids = ["=1+1", "@SUM(A1)", "+cmd", "-2+3", "'=1+1", "<script>", "a;=1", "-1"]
    write_table(pd.DataFrame({"=name": ids, "x": -1.5}, ids), "out.csv")
    with Path("out.csv").open(newline="") as file:
        fields = {field for row in csv.reader(file) for field in row}
    assert {field for field in fields if field[0] in "=+-@"} == {"-1", "-1.5"}
    assert '"a;=1"' in Path("out.csv").read_text()
    back = read_table("out.csv")
    assert back.index.tolist() == back["=name"].tolist() == ids


@given(
    st.lists(
        st.text("ab07 ,;\t|'\"=-#\né", min_size=1, max_size=6).map(str.strip).filter(bool),
        min_size=1,
        max_size=8,
        unique=True,
    )
)
def test_ids_round_trip(ids):
    write_table(pd.DataFrame({"x": 0.5}, ids), "out.csv")
    assert read_table("out.csv").index.tolist() == ids


def test_lists_in_parquet():
    lists = {
        "vector": [[0.5, 1.0], [2.0, 3.0]],
        "tags": [["a", "b"], []],
        "map": [{"k": 1}] * 2,
    }
    pd.DataFrame(lists).to_parquet("lists.parquet")
    table = read_table("lists.parquet")
    assert table["vector 2"].tolist() == [1, 3] and table["tags"].tolist() == [
        "['a', 'b']",
        "",
    ]


def test_single_values_are_not_split_into_characters():
    path = write_file("id,y,note,ward\na,NA,u,1\nb,N,v,2\nc,A,w,2\nd,-1,x,1\n")
    data = read_dataset(path, label="y", unlabelled="NA", ignore="note", categorical="ward")
    assert data.labels.names().tolist() == [None, "N", "A", "-1"]
    assert data.feature_columns == data.roles.categorical == ["ward"]
    assert read_dataset(path, label="y", unlabelled=-1).labels.codes[3] == -1


def test_unknown_means_no_label_unless_other_values_are_given():
    path = write_file("id,y\na,Unknown\nb,1\nc,2\n")
    assert read_dataset(path, label="y").labels.names().tolist() == [None, "1", "2"]
    assert "Unknown" in read_dataset(path, label="y", unlabelled="").labels.classes


@pytest.mark.parametrize("extension", ["csv", "parquet"])
@pytest.mark.parametrize("index", [[0, 1, 2, 3], [2, 0, 3, 1], [0, 1, 0, 1], range(4, 8)])
@pytest.mark.parametrize("id_column", ["id", "node_id"])
def test_row_counter_is_neither_id_nor_feature(extension, index, id_column):
    frame = pd.DataFrame({id_column: [3, 1, 0, 2], "x": [0.5, 1, 2, 4]}, index)
    getattr(frame, f"to_{extension}")(f"nodes.{extension}")
    for edges in None, write_file("source,target\n0,1\n2,3\n"):
        data = read_dataset(f"nodes.{extension}", edges=edges)
        assert data.ids.tolist() == ["3", "1", "0", "2"] and data.feature_columns == ["x"]


@pytest.mark.parametrize(
    "text",
    [
        ",paper,x\n0,2,.5\n1,0,.7\n2,1,.9\n",
        "x,paper_id\n.5,2\n.7,0\n.9,1\n",
        "old_id,new_id,x\n1,2,.5\n2,0,.7\n0,1,.9\n",
    ],
)
def test_two_numberings_that_fit_the_edges_raise(text):
    with pytest.raises(InputError, match=r"could be column .*`id=`"):
        read_dataset(write_file(text), edges=write_file("0 1\n1 2\n", "edges.txt"))


@pytest.mark.parametrize(
    "text",
    [
        "A\nB\nC\n",
        "A,red\nB,blue\nC,blue\n",
        "SUID,degree,name\n61,1,A\n62,2,B\n63,1,C\n",
        "age:int,personId:ID(Person),:LABEL\n31,A,P\n25,B,P\n47,C,P\n",
    ],
)
def test_edges_identify_the_id_column_and_the_header(text):
    data = read_dataset(write_file(text), edges=write_file("A B\nB C\n", "edges.txt"))
    assert data.ids.tolist() == ["A", "B", "C"] and data.graph.nnz == 4


@pytest.mark.parametrize("index", [pd.RangeIndex(1, 4), pd.Index([35, 7, 1033])])
def test_parquet_metadata_gives_the_ids_and_the_categories(index):
    columns = {"rank": [2, 0, 1], "ward": pd.Categorical([7, 7, 14])}
    pd.DataFrame(columns, index.rename("paper")).to_parquet("nodes.parquet")
    table = read_table("nodes.parquet")
    assert table.index.tolist() == list(map(str, index))
    assert table.to_dict("list") == {"rank": [2, 0, 1], "ward": ["7", "7", "14"]}


def test_hidden_sheets_merged_ranges_and_numbers_stored_as_text():
    book = openpyxl.Workbook()
    book.active.append(["id", "x"])
    book.active.append(["stale", 1])
    sheet = book.create_sheet("current")
    for row in [], [None, "id", "topic", "x"], [None, "a", "red", "1.234"]:
        sheet.append(row)
    sheet.append([None, "b", None, 2.5])
    sheet.merge_cells("C3:C4")
    book.active.sheet_state, book.active = "hidden", 1
    book.save("book.xlsx")
    table = read_table("book.xlsx", dialect=Dialect(decimal=","))
    assert table.to_dict("list") == {"topic": ["red", "red"], "x": [1234, 2.5]}
    assert read_table("book.xlsx", dialect=Dialect(sheet="sheet")).index.tolist() == [
        "stale"
    ]


def test_sizes_past_the_memory_limit_raise(monkeypatch):
    monkeypatch.setattr(memory, "get_memory_limit", lambda: 2**26)
    write_file(gzip.compress(b"1,2\n" * 2**20) * 4096, "big.csv.gz")
    banner = "%%MatrixMarket matrix coordinate real general\n"
    write_file(f"{banner}1000000000 5 1\n1 1 1\n", "rows.mtx")
    write_file(f"{banner}5 5 1000000000\n1 1 1\n", "entries.mtx")
    np.savez_compressed("big.npz", X=np.zeros((2**13, 2**13), np.int8))
    pd.DataFrame({"x": np.zeros(2**22, np.int8)}).to_parquet("big.parquet")
    for name in "big.csv.gz", "rows.mtx", "entries.mtx", "big.npz", "big.parquet":
        with pytest.raises(InputError, match=f"{name}.*GiB of memory"):
            read_dataset(name)


@pytest.mark.parametrize("columns", [["a", "a"], ["id", "a"], [1, "1"]])
def test_write_table_rejects_duplicate_names(columns):
    with pytest.raises(InputError, match="distinct column names"):
        write_table(pd.DataFrame([[1, 2]], columns=columns), "out.csv")
    assert not Path("out.csv").exists()


def test_workbook_text_shows_its_decimal_separator_and_numbers_keep_theirs():
    frame = pd.DataFrame({"id": ["a", "b"], "x": ["1,5", "2,25"], "y": ["7.771", "950"]})
    frame.to_excel("text.xlsx", index=False)
    assert read_table("text.xlsx")["y"].tolist() == [7771, 950]
    frame.assign(y=[7.771, 950]).to_excel("typed.xlsx", index=False)
    assert read_table("typed.xlsx").to_numpy().tolist() == [[1.5, 7.771], [2.25, 950]]
