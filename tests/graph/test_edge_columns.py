import numpy as np
import pytest

from disen._utils.errors import InputError
from disen.graph.edge_columns import is_unix_time, resolve_edge_columns


def resolve_names(header, types=("knows",), **options):
    names = header.split(",")
    schema = resolve_edge_columns(names, lambda index: types, **options)
    return ",".join("-" if index is None else names[index] for index in schema[:4])


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("Weight,TARGET,Source", "Source,TARGET,Weight,-"),
        ("source,target,relation", "source,target,-,relation"),
        ("source,target,key", "source,target,-,-"),
        ("from,to,source,target", "source,target,-,-"),
        ("year,TO,From,value,weight", "From,TO,weight,-"),
        ("graph_id,dst_id,src_id", "src_id,dst_id,-,-"),
        ("FromNodeId,ToNodeId,x", "FromNodeId,ToNodeId,-,-"),
        ("source_name,target_name,source_id,target_id", "source_id,target_id,-,-"),
        (":START_ID(P),w:int,:END_ID(P),:TYPE", ":START_ID(P),:END_ID(P),w:int,:TYPE"),
        ("protein1,protein2,fusion,combined_score", "protein1,protein2,combined_score,-"),
        ("#node1,node2,node1_string_id,node2_string_id", "#node1,node2,-,-"),
        ("gene_a,gene_b,source", "gene_a,gene_b,-,-"),
        ("head,relation,tail", "head,tail,-,relation"),
        ("start_date,end_date,user,item", "user,item,-,-"),
        ("Unnamed: 0,user,friend,timestamp,count", "user,friend,count,-"),
        ("target,other", "other,target,-,-"),
        ("v,w", "v,w,-,-"),
    ],
)
def test_roles_follow_the_names(header, expected):
    assert resolve_names(header) == expected


@pytest.mark.parametrize(
    "header", ["user,calls,friend", "user,item,f1,f2", "src,dst,from,to", "user"]
)
def test_ambiguous_endpoints_raise(header):
    with pytest.raises(InputError, match="two endpoints"):
        resolve_names(header)


def test_options_and_known_ids_resolve_ambiguous_endpoints():
    header = "user,calls,friend"
    assert resolve_names(header, weight=1) == "user,friend,calls,-"
    assert resolve_names(header, source=2, target=0) == "friend,user,-,-"
    assert resolve_names(header, is_id_column=lambda index: index != 1) == "user,friend,-,-"


def test_only_the_last_of_three_unnamed_columns_is_a_weight():
    weights = [resolve_edge_columns(range(count), list).weight for count in (2, 3, 4)]
    assert weights == [None, 2, None]


@pytest.mark.parametrize(
    ("types", "relation", "is_directed"),
    [(["Directed"], None, True), (["Undirected"], None, False), (["knows"], 2, None)],
)
def test_type_column_is_a_direction_or_a_relation(types, relation, is_directed):
    schema = resolve_edge_columns(["Source", "Target", "Type"], lambda index: types)
    assert (schema.relation, schema.is_directed) == (relation, is_directed)


def test_unix_times_are_recognized():
    seconds = np.array([1.1e9, 1.7e9])
    assert is_unix_time(seconds) and is_unix_time(1000 * seconds)
    assert not is_unix_time(np.array([3.0, 1.7e9]))
