import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.io import mmwrite

from disen import GraphSmoother
from disen._utils.errors import InputError
from disen.io import read_dataset, read_edges, read_features, read_table

from .examples import encode_file, has_note, write_file

PATH = np.array([[0, 1, 0, 0], [1, 0, 1, 0], [0, 1, 0, 1], [0, 0, 1, 0]], dtype=float)
WEIGHTED = PATH * np.add.outer(range(4), range(4)) / 3


@pytest.fixture(autouse=True)
def node_file(in_temporary_directory):
    write_file("id,x\n007,1\n7,2\nNA,3\nd,4\n", "nodes.csv")


def read_adjacency(edges, **options):
    return read_dataset("nodes.csv", edges=edges, **options).graph.toarray()


@pytest.mark.parametrize(
    "text",
    [
        "source,target\n007,7\n7,NA\nNA,d\n",
        "NA,d\n7,NA\n007,7\n",
        "citing;cited\r\n007;7\r\n\r\n7;NA\r\nNA;d\r\n",
        "# Nodes: 4 Edges: 3\n# From\tTo\n007\t7\n7\tNA\nNA\td\n",
        "007  7\n  7 NA\n NA  d\n",
        ",a,b\n0,007,7\n1,7,NA\n2,NA,d\n",
        "year,TO,From\n1999,007,7\n2001,7,NA\n2024,NA,d\n",
        "a,b\n007,7\n7,007\n007,7\n7,NA\nd,NA\nd,d\n",
    ],
)
def test_edge_lists(text):
    np.testing.assert_array_equal(read_adjacency(write_file(text)), PATH)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("Weight;a;b\n0,1;007;7\n0,3;7;NA\n0,5;NA;d\n", {}),
        ("007 7 1\n7 NA 3\nNA d 5\n7 007 0.5\n", {}),
        ("a,b,calls\n007,7,1\n7,NA,3\nNA,d,5\n", {"weight": "calls"}),
        ("1,007,7\n3,7,NA\n5,NA,d\n", {"source": 2, "target": 3, "weight": 1}),
    ],
)
def test_weights(text, options):
    np.testing.assert_allclose(read_adjacency(write_file(text), **options), WEIGHTED)
    np.testing.assert_array_equal(
        read_adjacency(write_file(text), **options | {"weight": "none"}), PATH
    )


def test_matrices_and_graphs():
    np.save("dense.npy", WEIGHTED)
    sparse.save_npz("sparse.npz", sparse.csr_array(WEIGHTED))
    mmwrite("graph.mtx", sparse.coo_array(WEIGHTED))
    graph = nx.relabel_nodes(nx.Graph(WEIGHTED), dict(enumerate(["007", "7", "NA", "d"])))
    nx.write_graphml(graph, "graph.graphml")
    nx.to_pandas_edgelist(graph).to_parquet("edges.parquet")
    nx.to_pandas_edgelist(graph).to_excel("edges.xlsx", index=False)
    named = pd.DataFrame(WEIGHTED, list(graph), list(graph))
    named.iloc[[2, 0, 3, 1], ::-1].to_csv("matrix.csv")
    for name in [
        "dense.npy",
        "sparse.npz",
        "graph.mtx",
        "graph.graphml",
        "edges.parquet",
        "edges.xlsx",
        "matrix.csv",
    ]:
        np.testing.assert_allclose(read_adjacency(name), WEIGHTED, err_msg=name)
    np.testing.assert_allclose(read_dataset("graph.graphml").graph.toarray(), WEIGHTED)


def test_row_indices_as_endpoints():
    write_file("x,y\n.1,1\n.2,1\n.3,1\n.4,1\n", "nodes.csv")
    np.save("index.npy", np.nonzero(PATH))
    np.savetxt("pairs.txt", np.argwhere(PATH))
    for name in "index.npy", "pairs.txt", write_file("0,1\n1,2\n2,3\n"):
        np.testing.assert_array_equal(read_adjacency(name), PATH)


def test_unknown_nodes_are_rejected_dropped_or_added():
    edges = write_file("a,b\n007,7\n7,NA\nNA,d\nd,e\nf,e\n")
    with pytest.raises(
        InputError, match=r"2 nodes that nodes\.csv lacks: 'f', 'e'.*drop.*add"
    ):
        read_adjacency(edges)
    np.testing.assert_array_equal(read_adjacency(edges, unknown_nodes="drop"), PATH)
    data, X = encode_file("nodes.csv", edges=edges, unknown_nodes="add")
    assert data.ids[4:].tolist() == ["f", "e"] and data.graph.nnz == 10
    assert X[:, 0].tolist() == [1, 2, 3, 4, 2.5, 2.5] and has_note(data, "Added 2 nodes")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b,weight\n007,7,1\n7,d,-2\n", "Row 2 .* the weight -2"),
        ("a,b,weight\n007,7,1\n7,d,NaN\n", "Row 2 .* no weight"),
        ("a,b,weight\n007,7,inf\n", "row 1 is infinite"),
        ("a,b\n007,7\nd,\n", "Row 2 .* no node"),
        ("007\n7\n", "two endpoints"),
        ("0 1 0 0 0\n" * 5, "has 5 nodes, but nodes.csv has 4 rows"),
    ],
)
def test_invalid_edges_raise(text, message):
    with pytest.raises(InputError, match=message):
        read_adjacency(write_file(text))


def test_estimators_accept_the_readers_output():
    table, edges = read_table("nodes.csv"), read_edges(write_file("007,7\n7,NA\nNA,d\n"))
    np.testing.assert_allclose(
        GraphSmoother(1).fit_transform(table, graph=edges),
        GraphSmoother(1).fit_transform(table.to_numpy(), graph=PATH),
    )


@pytest.mark.parametrize(
    "text",
    [
        "node_id,feature_id,value\nd,u,2\n007,v,1\n007,v,1\nd,v,3\n",
        "VALUE;word;id\n2,0;u;d\n1;v;007\n3;v;d\n",
        "d u 2\n007 v 1\nd v 3\n",
    ],
)
def test_features_as_rows_of_node_feature_and_value(text):
    X = encode_file("nodes.csv", features=write_file(text), ignore=["x"])[1]
    assert X.tolist() == [[0, 1], [0, 0], [0, 0], [2, 3]]
    values, ids, names = read_features("table.csv")
    assert pd.DataFrame(values.toarray(), ids, names).loc["d", "v"] == 3


def test_features_as_a_matrix_and_in_the_wrong_shape():
    np.save("X.npy", PATH)
    np.testing.assert_array_equal(
        encode_file("nodes.csv", features="X.npy", ignore=[2])[1], PATH
    )
    np.save("X.npy", PATH[:3])
    with pytest.raises(InputError, match=r"3 rows, but nodes\.csv has 4"):
        read_dataset("nodes.csv", features="X.npy")
    with pytest.raises(InputError, match="one row per node"):
        read_dataset("nodes.csv", features=write_file("id,a,b\n7,1,2\nd,3,4\n"))


def test_empty_edge_list():
    np.testing.assert_array_equal(
        read_adjacency(write_file("source,target,weight\n")), 0 * PATH
    )


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("string.txt", "protein1 protein2 combined_score\n007 7 1\n7 NA 3\nNA d 5\n"),
        (
            "neo4j.csv",
            ":START_ID,weight:int,:END_ID,:TYPE\n007,1,7,K\n7,3,NA,K\nNA,5,d,K\n",
        ),
        ("prose.txt", "# Weighted friendship graph\n007 7 1\n7 NA 3\nNA d 5\n"),
        ("out.konect", "% sym posweighted\n% 3 4 4\n007\t7 1 9\n7\tNA 3 9\nNA\td 5 9\n"),
        (
            "r.txt",
            '"from" "to" "weight"\n"1" "007" "7" 1\n"2" "7" "NA" 3\n"3" "NA" "d" 5\n',
        ),
        ("ids.csv", "user,count,note,friend\n007,1,x,7\n7,3,y,NA\nNA,5,z,d\n"),
        (
            "cytoscape.csv",
            "SUID,interaction,name,weight\n1,pp,007 (pp) 7,1\n2,pp,7 (pp) NA,3\n"
            "3,pd,NA (pd) d,5\n",
        ),
    ],
)
def test_exports_of_other_programs(name, text):
    np.testing.assert_allclose(read_adjacency(write_file(text, name)), WEIGHTED)


@pytest.mark.parametrize(
    "text",
    [
        "source,target,relation\n007,7,0\n7,NA,1\nNA,d,2\n",
        "user,friend,timestamp\n007,7,0\n7,NA,1\nNA,d,2\n",
        "007 7 1082040961\n7 NA 1082155839\nNA d 1582414391\n",
        "007 7 pp\n7 NA pd\nNA d pp\n",
    ],
)
def test_relations_and_timestamps_are_not_weights(text):
    np.testing.assert_array_equal(read_adjacency(write_file(text)), PATH)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("user,calls,friend\na,1,b\n", "`source=` and `target=`"),
        ("a b\nb c 2\nc d 3\nd e 1\n", "'a b' does not fit"),
    ],
)
def test_ambiguous_edge_lists_raise(text, message):
    with pytest.raises(InputError, match=message):
        read_edges(write_file(text))


@pytest.mark.parametrize("text", ["P1 P2 950\nP3 P4 151\n", "n5,n9\nn3,n4\n"])
def test_first_edge_is_not_a_header(text):
    assert len(read_edges(write_file(text))) == 2


def test_edges_that_count_from_one_raise_under_every_policy():
    write_file("x,y\n.1,1\n.2,1\n.3,1\n", "nodes.csv")
    for policy in "refuse", "drop", "add":
        with pytest.raises(InputError, match="count from 1"):
            read_adjacency(write_file("1,2\n2,3\n"), unknown_nodes=policy)


@pytest.mark.parametrize("graph_class", [nx.Graph, nx.DiGraph, nx.MultiDiGraph])
@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("graph.gml", nx.write_gml),
        ("graph.gml.gz", nx.write_gml),
        ("graph.gexf", nx.write_gexf),
        ("graph.net", nx.write_pajek),
        ("graph.graphml", nx.write_graphml),
        ("graph.edgelist", nx.write_edgelist),
    ],
)
def test_graph_formats_keep_weights_and_orientation(graph_class, name, write):
    edges = [("7", "007", 1.0), ("7", "NA", 3.0), ("NA", "d", 5.0)]
    graph = graph_class()
    graph.add_weighted_edges_from(edges)
    write(graph, name)
    frame = read_edges(name)
    assert list(frame.itertuples(index=False, name=None)) == edges
    assert frame.attrs["directed"] is (None if "edgelist" in name else graph.is_directed())
    np.testing.assert_allclose(read_adjacency(name), WEIGHTED)
    assert read_dataset(name).ids.tolist() == list(graph)


def test_gml_with_repeated_edges_and_without_labels():
    edge = "edge [ source 1 target 2 value 4 ]"
    text = f'graph [ node [ id 1 town "Zürich" ] node [ id 2 ] {edge} {edge} ]'
    assert read_edges(write_file(text, "g.gml")).to_numpy().tolist() == [["1", "2", 4]] * 2
    assert read_table("g.gml")["town"].to_dict() == {"1": "Zürich", "2": ""}


def test_graphml_keys_defaults_nested_graphs_and_mixed_directions():
    text = """<graphml xmlns="http://graphml.graphdrawing.org/xmlns">
    <key id="k" attr.name="Value" attr.type="double"><default>2</default></key>
    <key id="relation" for="edge"/>
    <graph edgedefault="undirected">
      <node id="a"><data key="k">7</data><graph edgedefault="directed">
        <node id="c"/></graph></node>
      <node id="b"/>
      <edge source="b" target="a" directed="true"><data key="k">9</data></edge>
      <edge source="b" target="c"><data key="relation">owns</data></edge>
    </graph></graphml>"""
    frame = read_edges(write_file(text, "g.graphml"))
    assert frame.attrs["directed"] and frame.fillna("?").to_numpy().tolist() == [
        ["b", "a", 9, "?"],
        ["b", "c", 2, "owns"],
        ["c", "b", 2, "owns"],
    ]
    assert read_table("g.graphml")["Value"].to_dict() == {"a": 7, "b": 2, "c": 2}


def test_sif_has_relations_several_targets_and_isolated_nodes():
    path = write_file("A pp B C\nD\nC pd A\n", "g.sif")
    rows = [["A", "B", "pp"], ["A", "C", "pp"], ["C", "A", "pd"]]
    assert read_edges(path).to_numpy().tolist() == rows
    assert read_dataset(path).ids.tolist() == ["A", "B", "C", "D"]


def test_bipartite_konect_sides_get_distinct_ids():
    frame = read_edges(write_file("% bip unweighted\n1 1\n2 1\n2 2\n", "out.bip"))
    assert frame.to_numpy().tolist() == [["1", "3"], ["2", "3"], ["2", "4"]]


@pytest.mark.parametrize("edge_type", ["Directed", "Undirected"])
def test_gephi_type_column_declares_the_direction(edge_type):
    frame = read_edges(write_file(f"Source,Target,Type\nb,a,{edge_type}\n"))
    assert frame.to_numpy().tolist() == [["b", "a"]]
    assert frame.attrs["directed"] is (edge_type == "Directed")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("g.txt", "a b {}\nb\n"),
        ("g.net", "*Vertices 2\n*Edges\n1 2\n"),
        ("g.net", "*Vertices 2\n1 a\n2 a\n*Edges\n1 2\n"),
        ("g.net", "*Vertices 3\n1 a\n2 b\n3 c\n*Arcslist\n1 2 3\n"),
        ("g.sif", "a pp\n"),
        ("g.gml", "graph [ edge [ source 1 ] ]"),
        ("g.graphml", '<graphml><graph><edge source="a"/></graph></graphml>'),
        ("g.cyjs", "{}"),
    ],
)
def test_error_names_an_invalid_graph_file(name, text):
    with pytest.raises(
        InputError, match=f"Cannot read {name}: (expected|it l|the l|edge|.cyjs)"
    ):
        read_edges(write_file(text, name))


def test_networkx_edge_list_keeps_hash_signs_and_numpy_weights():
    frame = read_edges(write_file("# edges\na#1 b {}\nb c {'weight': np.float64(2.0)}\n"))
    assert frame.to_numpy().tolist() == [["a#1", "b", 1], ["b", "c", 2]]


@pytest.mark.parametrize("ids", [np.arange(12), np.arange(1, 13), 7 * np.arange(12) + 30])
@pytest.mark.parametrize("extension", ["csv", "xlsx", "parquet"])
def test_shuffled_pandas_exports_give_the_same_graph_by_id(rng, ids, extension):
    pairs = ids[np.column_stack([np.arange(12), (5 * np.arange(12) + 1) % 12])]
    nodes = pd.DataFrame({"node_id": ids, "x": ids / 4}).sample(frac=1, random_state=rng)
    edges = pd.DataFrame(pairs, columns=["user", "friend"]).sample(frac=1, random_state=rng)
    for name, frame in ("nodes", nodes), ("edges", edges):
        write = {"csv": frame.to_csv, "xlsx": frame.to_excel, "parquet": frame.to_parquet}
        write[extension](f"{name}.{extension}")
    data, X = encode_file(f"nodes.{extension}", edges=f"edges.{extension}")
    actual = data.ids.astype(int)[np.transpose(data.graph.nonzero())]
    assert set(map(frozenset, actual)) == set(map(frozenset, pairs))
    np.testing.assert_array_equal(X[:, 0], data.ids.astype(int) / 4)


def test_spellings_of_one_relation_are_merged():
    names = ["Cites", "cites", "cites.", "cites", "caf\u00e9", "cafe\u0301", "A", "a", ""]
    rows = "".join(f"n{index},hub,{name}\n" for index, name in enumerate(names))
    edges = read_edges(write_file(f"source,target,relation\n{rows}", "edges.csv"))
    expected = ["cites"] * 4 + ["cafe\u0301"] * 2 + ["A", "a", ""]
    assert edges["relation"].fillna("").tolist() == expected


def test_unicode_forms_of_one_feature_are_merged():
    text = "node,feature\na,caf\u00e9\nb,cafe\u0301\nc,caf\u00e9\nc,CAF\u00c9\n"
    values, _, names = read_features(write_file(text))
    assert names.tolist() == ["CAF\u00c9", "caf\u00e9"]
    assert values.toarray().tolist() == [[0, 1], [0, 1], [1, 1]]
