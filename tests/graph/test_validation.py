import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from disen._utils.errors import InputError
from disen.graph import check_graph
from disen.graph.validation import check_raw_adjacency

from ..helpers import make_random_graph, seeds


def to_dense_adjacency(graph, n_nodes, ids=None):
    return check_graph(graph, n_nodes, ids).adjacency.toarray()


@given(seeds, st.integers(4, 30))
def test_all_formats_give_the_same_graph(seed, n):
    rng = np.random.default_rng(seed)
    canonical = make_random_graph(rng, n, 5)
    upper = sparse.triu(canonical, format="coo")
    triples = np.column_stack([upper.row, upper.col, upper.data])
    reversed_edges = triples[:, [1, 0, 2]] * [1, 1, 0.5]
    raw_edges = rng.permutation(
        np.vstack([triples, reversed_edges, triples, [[1, 1, 9], [0, 1, 0]]])
    )
    shuffled = canonical.copy()
    for row in range(n):
        span = slice(*shuffled.indptr[row : row + 2])
        shuffled.indices[span], shuffled.data[span] = (
            canonical.indices[span][::-1],
            canonical.data[span][::-1],
        )
    shuffled.has_sorted_indices = False
    original_indices = shuffled.indices.copy()
    for graph in [
        1e30 * canonical,
        upper,
        shuffled,
        sparse.csc_matrix(canonical + sparse.eye_array(n)),
        canonical.toarray(),
        raw_edges,
        raw_edges.tolist(),
        pd.DataFrame(raw_edges[:, ::-1], columns=["Weight", "TARGET", "source"]),
        nx.from_scipy_sparse_array(canonical),
    ]:
        np.testing.assert_allclose(
            to_dense_adjacency(graph, n), canonical.toarray() / canonical.data.mean()
        )
    np.testing.assert_array_equal(shuffled.indices, original_indices)


def test_unweighted_edge_arrays_in_both_orientations():
    edges = np.array([[0, 1], [1, 2], [2, 1], [3, 0]])
    expected = [[0, 1, 0, 1], [1, 0, 1, 0], [0, 1, 0, 0], [1, 0, 0, 0]]
    for graph in (edges, edges.T, edges.astype(np.uint8), pd.DataFrame(edges)):
        np.testing.assert_array_equal(to_dense_adjacency(graph, 4), expected)
    assert not to_dense_adjacency([], 3).any()


@pytest.mark.parametrize(
    "ids", [["007", "7", "NA"], [2**53 + 1, 2**53, 5], [2, 0, 1], [(0, 1), (1, 0), (1, 1)]]
)
def test_ids_are_matched_exactly_and_not_by_position(ids):
    index = pd.Index(ids, tupleize_cols=False)
    edges = pd.DataFrame({"a": [ids[2], ids[0]], "b": [ids[0], ids[1]], "w": [1.5, 0.5]})
    expected = [[0, 0.5, 1.5], [0.5, 0, 0], [1.5, 0, 0]]
    networkx_graph = nx.from_pandas_edgelist(
        edges.rename(columns={"w": "weight"}), "a", "b", "weight"
    )
    for graph in (edges, networkx_graph):
        np.testing.assert_array_equal(to_dense_adjacency(graph, 3, index), expected)


def test_dataframe_matrix_is_matched_by_id():
    matrix = pd.DataFrame(np.diag([1, 0, 0], 1), index=list("dcba"), columns=list("dcba"))
    assert to_dense_adjacency(matrix, 4, pd.Index(list("abcd")))[2, 3] == 1


def test_node_ids_are_inferred_without_n_nodes():
    checked = check_graph([("b", "c"), ("a", "b")], None)
    adjacency, ids = checked.adjacency, checked.node_ids
    assert ids.tolist() == ["a", "b", "c"] and adjacency[0, 1] == 1
    assert check_graph([(0, 3), (1, 3)], None).node_ids is None
    assert check_graph([(10**12, 5)], None).node_ids.tolist() == [5, 10**12]


def make_invalid_csr():
    matrix = sparse.csr_array(np.ones((4, 4)))
    matrix.indices[3] = 10**6
    return matrix


@pytest.mark.parametrize(
    ("graph", "ids", "message"),
    [
        (make_invalid_csr(), None, "invalid sparse matrix"),
        (sparse.eye_array(5), None, r"shape \(5, 5\), but 4 nodes"),
        ([(0, 4), (-1, 2)], None, "unknown nodes: -1"),
        ([("a", "z")], list("abcd"), "unknown nodes: 'z'"),
        ([("a", "b")], list("abba"), "Duplicate node ids: 'b', 'a'"),
        ([("a", "b")], None, "not row indices"),
        ([(0.5, 1)], None, "not row indices"),
        (np.array([[2.0**60, 1, 1]]), [1, 2, 3, 2**60], "not exact as floats"),
        ([(0, 1, -2)], None, "from row 0 to row 1 has -2"),
        ([(0, 1, np.nan)], None, "finite"),
        ([(0, 1, np.inf)], None, "finite"),
        ([(0, 1, "heavy")], None, "must be real numbers"),
        ("edges.csv", None, "graph must be a SciPy"),
        (pd.DataFrame(np.zeros((2, 5))), None, "Name them source and target"),
        (nx.path_graph(3), None, "3 nodes, but there are 4 rows"),
    ],
)
def test_invalid_graph_error_names_the_cause(graph, ids, message):
    with pytest.raises(InputError, match=message):
        check_graph(graph, 4, None if ids is None else pd.Index(ids))


@pytest.mark.parametrize("n", [3, 8])
def test_raw_adjacency_averages_directions_without_rescaling(rng, n):
    matrix = 50 * rng.random((n, n)) * (rng.random((n, n)) < 0.7)
    expected = (matrix + matrix.T) / 2 * (1 - np.eye(n))
    for graph in (
        matrix,
        sparse.csr_array(matrix),
        nx.from_numpy_array(matrix, create_using=nx.DiGraph),
        nx.from_numpy_array(expected),
    ):
        adjacency = check_raw_adjacency(graph, n).adjacency
        np.testing.assert_array_equal(adjacency.toarray(), expected)
    with pytest.raises(InputError, match=r"at most 1e\+100"):
        check_raw_adjacency(1e200 * matrix, n)
