"""`disen links`, and `disen predict` with its model."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from disen.datasets import make_factor_graph

PLANTED = make_factor_graph(120, 2, 6, mean_degree=22, n_features=2, random_state=0)
IDS = np.array([f"{7 * row:03}" for row in range(120)], object)
EDGES = pd.DataFrame(IDS[PLANTED.edges], columns=["source", "target"])
OPTIONS = "--max-iter 10 --n-edges 3 --test-fraction 0"


def read_csv(path):
    return pd.read_csv(path, dtype={"source": str, "target": str, "id": str})


def get_rows(table):
    return table[["source", "target"]].to_numpy().astype(int) // 7


@pytest.fixture(autouse=True)
def input_files(in_temporary_directory):
    nodes = pd.DataFrame(
        PLANTED.X, pd.Index(IDS, name="id"), ["age", "year", "pay", "floor"]
    )
    nodes.to_csv("nodes.csv")
    nodes[::-1].to_csv("reversed.csv")
    EDGES.to_csv("edges.csv", index=False)


@pytest.mark.parametrize("node_table", ["nodes.csv", ""])
def test_links_recommends_new_edges_and_predict_repeats_them(run, node_table):
    run(f"links {node_table} --edges edges.csv {OPTIONS} --no-report")
    table = read_csv("result/links.csv")
    sources, targets = get_rows(table).T
    assert len(table) == 360 and PLANTED.graph[sources, targets].sum() == 0
    communities = PLANTED.communities
    assert np.any(communities[sources] == communities[targets], axis=1).mean() > 0.8
    run("predict result/model.npz reversed.csv --edges edges.csv --n-edges 3 --out again")
    again = read_csv("again/links.csv")
    assert again.source.tolist() == np.repeat(IDS[::-1], 3).tolist()
    merged = table.merge(again, on=["source", "target"])
    assert len(merged) > 350
    np.testing.assert_allclose(merged.score_x, merged.score_y, atol=1e-3)
    first, second = (
        read_csv(f"{name}/embedding.csv").set_index("id") for name in ("result", "again")
    )
    np.testing.assert_allclose(second.loc[first.index, first.columns], first, atol=1e-4)
    assert Path("again/report.html").exists()


def test_relations_are_inferred_for_edges_and_pairs(run):
    names = np.array(["=school", "work", ""])[PLANTED.edge_factor]
    EDGES.assign(relation=np.where(np.arange(len(EDGES)) % 5, "", names)).to_csv(
        "typed.csv", index=False
    )
    EDGES[::-1].to_csv("pairs.csv", index=False)
    run(f"links nodes.csv --edges typed.csv --pairs pairs.csv {OPTIONS} --no-report")
    is_single, is_work = PLANTED.edge_factor >= 0, PLANTED.edge_factor == 1
    shares, scores = (
        read_csv("result/edge_factors.csv"),
        read_csv("result/scores.csv")[::-1],
    )
    for table, column in ((shares, "share_work"), (scores, "p_work")):
        np.testing.assert_array_equal(get_rows(table), PLANTED.edges)
        assert (
            np.mean((table[column] > 0.5).to_numpy()[is_single] == is_work[is_single])
            > 0.75
        )
    factors = read_csv("result/factors.csv")
    assert factors.factor.tolist() == ["'=school", "work"]
    assert set(factors.shared_features[1].split("; ")) <= {"pay", "floor"}


def test_latent_factors_are_written_and_a_later_run_deletes_them(run):
    printed = run(f"links --edges edges.csv --learn-factors {OPTIONS} --no-report")
    assert "Factors found: 2" in printed and len(read_csv("result/factors.csv")) == 2
    assert read_csv("result/edge_factors.csv").shape == (len(EDGES), 4)
    run(f"links --edges edges.csv {OPTIONS} --no-report --overwrite")
    names = sorted(path.name for path in Path("result").iterdir())
    assert names == ["embedding.csv", "links.csv", "model.npz"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "--edges"),
        ("nodes.csv", "--edges"),
        ("--edges edges.csv --n-edges 0", "--n-edges"),
        ("--edges empty.csv", "empty.csv has no edges"),
        ("--edges edges.csv --id name", "NODES"),
        ("nodes.csv --edges edges.csv --pairs unknown.csv", "unknown nodes: 'nobody'"),
    ],
)
def test_invalid_input_is_one_line_and_writes_nothing(run_failing, arguments, message):
    Path("empty.csv").write_text("source,target\n")
    Path("unknown.csv").write_text("source,target\n007,nobody\n")
    assert message in run_failing(f"links {arguments}") and not Path("result").exists()
