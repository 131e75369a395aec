import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits, load_wine
from sklearn.decomposition import PCA

import disen
from disen._utils.errors import InputError
from disen.io import FeatureEncoder, read_dataset

from .examples import encode_file, has_note, make_node_table, write_file, write_node_tables

NODES, _, TRUTH = make_node_table()


def write_frame(frame):
    return write_file(frame.to_csv(index=False))


def test_each_kind_of_column_is_encoded_and_reported():
    nodes = NODES.assign(mail=NODES["id"] + "@x", one=1)
    nodes.loc[3, "height"] = np.nan
    data, encoder = read_dataset(write_frame(nodes), label="topic"), FeatureEncoder()
    X = pd.DataFrame(encoder.fit_transform(data).toarray(), columns=encoder.feature_names)
    np.testing.assert_allclose(X[["income", "joined"]].std(ddof=0), 1)
    assert X["height"][3] == X["height"].drop(3).median()
    assert X["town: oslo"].eq(nodes["town"] == "Oslo").all()
    assert X["about: c"].eq(nodes["about"].str.contains("c")).all()
    assert {
        "Categories: town",
        "Dates: joined",
        "Words: about",
        "Left out, as different in every row: mail",
        "Left out, as empty or constant: one",
        "Filled 1 missing value with the median: height",
        "Scaled to unit variance: height, income, joined",
    } <= set(data.notes)


def test_transform_is_independent_of_other_rows():
    encoder = FeatureEncoder()
    X = encoder.fit_transform(read_dataset(write_frame(NODES), label="topic")).toarray()
    few = NODES.iloc[[0, 5], ::-1].rename(columns=str.title).assign(extra=1)
    np.testing.assert_array_equal(
        encoder.transform(read_dataset(write_frame(few))).toarray(), X[[0, 5]]
    )
    with pytest.raises(InputError, match="lacks the model's columns income"):
        encoder.transform(read_dataset(write_frame(NODES.drop(columns="income"))))


def test_only_columns_in_different_units_are_scaled():
    pixels, wine = load_digits().data[:300], load_wine().data
    components = PCA(12).fit_transform(wine)
    for X in pixels[:, pixels.std(axis=0) > 0], components:
        np.testing.assert_array_equal(
            encode_file(write_frame(pd.DataFrame(X)), text=False)[1], X
        )
    for unit in 1, 1e-8, 1e200:
        np.testing.assert_allclose(
            encode_file(write_frame(pd.DataFrame(wine * unit)))[1].std(0), 1
        )


def test_numeric_codes_are_categories():
    data = read_dataset(
        write_file("id,zip,ward\na,01234,1\nb,01234,1\nc,99,2\nd,99,2\n"),
        categorical=["ward"],
    )
    assert FeatureEncoder().fit_transform(data).shape == (4, 4)
    assert has_note(data, "Categories: ward, zip")


@pytest.mark.parametrize(
    "leak",
    [
        np.char.upper(TRUTH),
        np.unique(TRUTH, return_inverse=True)[1] + np.linspace(0, 0.5, len(TRUTH)),
        [f"{topic} number {row}" for row, topic in enumerate(TRUTH)],
    ],
)
def test_target_leakage_is_detected(leak):
    data, X = encode_file(write_frame(NODES.assign(leak=leak)), label="topic")
    assert [note.split()[2] for note in data.notes if "leaks the label" in note] == ["leak"]
    # The column is left out if it is missing for the unlabeled nodes.
    nodes = NODES.assign(leak=pd.Series(leak).where(NODES["topic"] != ""))
    data, without = encode_file(write_frame(nodes), label="topic")
    assert has_note(data, "leaking the label") and without.shape[1] < X.shape[1]


@pytest.mark.parametrize(
    "date_format",
    [
        "%d %b %Y",
        "%B %d, %Y",
        "%d-%b-%y",
        "%m/%d/%y %H:%M",
        "%d.%m.%y",
        "%Y/%m/%d %I:%M %p",
    ],
)
def test_date_formats_give_the_same_days(date_format):
    dates = pd.date_range("1969-05-02", periods=40, freq="671D")
    encoder = FeatureEncoder(scale="never")
    frame = pd.DataFrame({"id": range(40), "when": dates.strftime(date_format)})
    X = encoder.fit_transform(read_dataset(write_frame(frame)))
    np.testing.assert_array_equal(X[:, 0], -244 + 671 * np.arange(40))
    # The first date is ambiguous on its own, so it needs the field order of the fit.
    assert encoder.transform(read_dataset(write_frame(frame[:1]))).tolist() == [[-244]]


def test_distant_and_invalid_dates():
    data = read_dataset(write_file("id,when\na,9999-12-31\nb,1970-01-02\n"))
    assert FeatureEncoder(scale="never").fit_transform(data).tolist() == [[2932896], [1]]
    with pytest.raises(InputError, match="row 3 has 'soon', but expected a date"):
        encode_file(write_file("id,when\na,2020-01-01\nb,2020-01-02\nc,soon\n"))
    with pytest.raises(InputError, match="day or with the month"):
        encode_file(write_file("id,when\na,13/01/2020\nb,01/14/2020\nc,01/02/2020\n"))


def fit_categories(values):
    frame = pd.DataFrame({"id": range(2 * len(values)), "kind": 2 * values})
    encoder = FeatureEncoder()
    encoder.fit_transform(read_dataset(write_frame(frame), categorical="kind"))
    disen.save(encoder, "encoder.npz")
    return disen.load("encoder.npz")


def transform_categories(encoder, values):
    data = read_dataset(
        write_frame(pd.DataFrame({"id": range(len(values)), "kind": values}))
    )
    rows = encoder.transform(data).toarray()
    return [row.argmax() if row.any() else None for row in rows], data


@pytest.mark.parametrize(
    ("fitted", "new"),
    [
        (["AA", "Aa", "aa"], ["AA", "Aa", "aa"]),
        (["F", "M", "X"], ["f", "m", "x"]),
        (["1", "2", "30"], ["1.0", "2.00", "30.0"]),
        (["1.0", "2.0", "3.0"], ["1", "2", "3"]),
        (["012", "013", "100"], ["12", "13.0", "100"]),
    ],
)
def test_categories_match_by_value(fitted, new):
    assert transform_categories(fit_categories(fitted), new)[0] == [0, 1, 2]


def test_unknown_categories_are_noted_unless_none_is_known():
    encoder = fit_categories(["north", "south"])
    codes, data = transform_categories(encoder, ["south", "west", ""])
    assert codes == [1, None, None] and has_note(data, "column kind, so treated as missing")
    assert transform_categories(encoder, ["", ""])[0] == [None, None]
    with pytest.raises(InputError, match=r"knows no value in column 'kind'.*'N', 'S'"):
        transform_categories(encoder, ["N", "S", ""])


@pytest.mark.parametrize("header", ["", "# FromNodeId\tToNodeId\n", "source\ttarget\n"])
def test_edge_list_is_not_a_feature_table(header):
    with pytest.raises(InputError, match="looks like an edge list"):
        encode_file(write_file(header + "0\t1\n0\t2\n1\t2\n2\t0\n"))


def test_prediction_needs_the_row_of_every_neighbor(run):
    nodes = write_node_tables()[0]
    run("classify nodes.csv --edges edges.csv --label topic --max-iter 2 --folds 0")
    model = disen.load("result/model.npz")
    for policy in "refuse", "add":
        with pytest.raises(InputError, match="list every node in the table"):
            model.read(write_frame(nodes[:5]), edges="edges.csv", unknown_nodes=policy)
