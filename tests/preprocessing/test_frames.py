import pickle
from datetime import date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import disen
from disen import IPGDNClassifier
from disen._utils.errors import InputError, InputTypeError
from disen.explain import explain_channels
from disen.preprocessing.frame_columns import get_frame_columns
from disen.preprocessing.frames import FrameEncoder

from ..helpers import make_sbm_dataset, mask_labels

X, CLASSES, GRAPH = make_sbm_dataset(150, n_columns=2, homophily=0.4, signal=0)
Y = mask_labels(CLASSES, slice(60))
COLUMNS = {
    "height": [None if row % 7 == 0 else value for row, value in enumerate(X[:, 0])],
    "town": [["Oslo", "Rome", "Lima"][code] for code in CLASSES[:-1]] + [None],
    "is_member": [None, *(X[1:, 1] > 0).tolist()],
    "joined": [datetime(2020, 1, 1) + timedelta(row) for row in range(149)] + [None],
    "about": [f"row{row} likes item{row % 4}" for row in range(150)],
    "mail": [f"person{row}@example.org" for row in range(150)],
}
FRAME = pd.DataFrame(COLUMNS)


def fit_classifier(features, graph=GRAPH):
    model = IPGDNClassifier(n_layers=0, max_iter=25, random_state=0)
    return model.fit(features, Y, graph=graph)


@pytest.fixture(scope="module")
def model():
    return fit_classifier(FRAME)


def encode_frame(fitted, new=None):
    encoder = FrameEncoder.fit(get_frame_columns(fitted))
    rows = encoder.transform(get_frame_columns(fitted if new is None else new))
    return sparse.csr_array(rows).toarray().tolist()


def test_mixed_frame_is_classified_and_explained_by_name(model):
    assert np.mean(model.transduction_ == CLASSES) > 0.95
    assert model.n_features_in_ == 6 and model.feature_names_in_.tolist() == [*COLUMNS]
    preprocessor = model.model_.preprocessor
    assert set(preprocessor.source_columns) == {0, 1, 2, 3, 4}
    for names in explain_channels(model, FRAME, graph=GRAPH, n_top=1).features:
        assert names[0] in ("town: oslo", "town: rome", "town: lima")


@pytest.mark.parametrize(
    "frame",
    [
        pl.DataFrame(COLUMNS),
        pl.DataFrame(COLUMNS).with_columns(pl.col("town").cast(pl.Categorical)),
        FRAME.astype({"town": "category", "height": "Float64", "is_member": "boolean"}),
        FRAME.convert_dtypes(dtype_backend="pyarrow"),
        FRAME.astype(object),
        FRAME.astype("str"),
    ],
    ids=["polars", "polars categorical", "nullable", "pyarrow", "object", "text"],
)
def test_column_types_do_not_change_the_encoding(frame):
    expected = encode_frame(FRAME)
    np.testing.assert_allclose(encode_frame(frame), expected, rtol=1e-12)
    np.testing.assert_allclose(encode_frame(FRAME, frame), expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1, None, 2, 9], [1, 2, 2, 9]),
        ([Decimal("1.5"), None], [1.5, 1.5]),
        (["1.5", "NA", "?", ""], [1.5] * 4),
        ([None, None], [0, 0]),
        ([date(1970, 1, 3), None], [2, 2]),
        ([timedelta(hours=12), None], [0.5, 0.5]),
        ([datetime.fromisoformat("1970-01-02T12:00+00:00"), None], [1.5, 1.5]),
        (["1970-01-02T14:00+02:00", "1970-01-01"], [1.5, 0]),
    ],
)
@pytest.mark.parametrize("frame_type", [pd.DataFrame, pl.DataFrame])
def test_numbers_and_dates_are_read_and_imputed(frame_type, values, expected):
    assert encode_frame(frame_type({"a": values})) == [[value] for value in expected]


def test_nan_in_a_polars_column_is_missing():
    assert encode_frame(pl.DataFrame({"a": [1.0, np.nan]})) == [[1], [1]]


def test_numeric_frame_equals_its_array():
    expected = fit_classifier(X).label_distributions_
    for frame in pd.DataFrame(X), pd.DataFrame(X).astype(pd.SparseDtype(float, 0)):
        model = fit_classifier(frame)
        np.testing.assert_array_equal(model.label_distributions_, expected)
        np.testing.assert_array_equal(model.predict_proba(X, graph=GRAPH), expected)


def test_row_counter_is_left_out(model):
    with_counter = fit_classifier(FRAME.reset_index())
    np.testing.assert_array_equal(with_counter.embedding_, model.embedding_)


def test_sparse_and_text_columns_combine():
    frame = pd.DataFrame({"a": pd.arrays.SparseArray([0.0, 3.0], fill_value=0), "b": "x"})
    assert encode_frame(frame) == [[0, 1], [3, 1]]


@pytest.mark.parametrize("graph", [GRAPH, None])
def test_saved_and_pickled_models_predict_alike(graph, tmp_path):
    model = fit_classifier(FRAME, graph)
    disen.save(model, tmp_path / "model.npz")
    for copy in disen.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(
            copy.predict_proba(FRAME, graph=graph), model.predict_proba(FRAME, graph=graph)
        )


@pytest.mark.parametrize(
    ("fitted", "new"),
    [
        (["north", "south"], [" North", "SOUTH."]),
        ([1, 2], [1.0, 2.0]),
        ([1.0, 2.0], ["1", "2"]),
        (["01", "02"], [1, 2]),
        (["Aa", "aa"], ["Aa", "aa"]),
    ],
)
def test_categories_match_by_value(fitted, new):
    frame = pd.DataFrame({"kind": 2 * fitted}, dtype="category")
    assert encode_frame(frame, pd.DataFrame({"kind": new})) == [[1, 0], [0, 1]]


def test_new_categories_are_missing_unless_none_is_known():
    frame = pd.DataFrame({"kind": 2 * ["north", "south"]})
    with pytest.warns(UserWarning, match="column kind, so treated as missing: 'west'"):
        rows = encode_frame(frame, pd.DataFrame({"kind": ["south", "west", None]}))
    assert rows == [[0, 1], [0, 0], [0, 0]]
    assert encode_frame(frame, pd.DataFrame({"kind": [None]})) == [[0, 0]]
    with pytest.raises(InputError, match=r"knows no value in column 'kind'.*'N', 'S'"):
        encode_frame(frame, pd.DataFrame({"kind": ["N", "S"]}))


@pytest.mark.parametrize(
    ("features", "error", "message"),
    [
        (FRAME.assign(height="tall"), InputError, "'height' of X has 'tall' in row 0"),
        (FRAME.assign(joined="soon"), InputError, "expected a date"),
        (FRAME.assign(height=np.inf), InputError, "'height' of X contains infinity"),
        (FRAME.assign(town=[[1]] * 150), InputTypeError, "'town' of X holds .* list"),
        (FRAME.drop(columns="town"), InputError, "missing:\n- town"),
        (FRAME[:0], InputError, r"shape is \(0, 6\)"),
        (np.zeros((150, 6)), InputTypeError, "X must be a DataFrame"),
    ],
)
def test_mismatched_prediction_input_raises(model, features, error, message):
    with pytest.raises(error, match=message):
        model.predict(features, graph=GRAPH)


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (FRAME[["mail"]], "No column of X is usable"),
        (pd.DataFrame({"a": [*map(str, X[1:, 0]), "n.d."]}), "'n.d.' in row 149"),
        (pd.DataFrame(X, columns=["a", "a"]), "unique column names"),
    ],
)
def test_invalid_training_frame_raises(features, message):
    with pytest.raises(InputError, match=message):
        fit_classifier(features)
