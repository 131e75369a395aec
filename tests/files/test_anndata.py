import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.decomposition import PCA

import disen
from disen.io import read_table

from ..helpers import compute_1nn_accuracy

SHORT_FIT_OPTIONS = {"max_iter": 15, "verbose": False}


@pytest.fixture
def pbmc(anndata, pbmc_file):
    with warnings.catch_warnings(action="ignore"):
        return anndata.read_h5ad(pbmc_file)


@pytest.fixture
def counts(anndata, rng):
    """Three cell types, with far more variance from sequencing depth than from type."""
    cell_types = np.arange(240) % 3
    rates = np.exp(0.5 * rng.normal(size=(3, 120)))[cell_types] * rng.lognormal(
        1, 0.7, (240, 1)
    )
    return anndata.AnnData(
        sparse.csr_array(rng.poisson(rates)),
        pd.DataFrame(
            {"kind": np.array(["B", "NK", "T"])[cell_types]}, [f"c{k}" for k in range(240)]
        ),
        pd.DataFrame(index=[f"Gene{k}" for k in range(120)]),
    )


def test_embed_reuses_scanpy_components_and_graph(pbmc, anndata):
    disen.anndata.embed(pbmc, **SHORT_FIT_OPTIONS)
    model = disen.CouplingSNE(random_state=0, max_iter=15)
    expected = model.fit_transform(pbmc.obsm["X_pca"], graph=pbmc.obsp["connectivities"])
    np.testing.assert_array_equal(pbmc.obsm["X_disen"], expected)
    pbmc.write_h5ad("cells.h5ad")
    assert "not rescaled" in anndata.read_h5ad("cells.h5ad").uns["disen"]["X_disen"]


def test_spread_labels_writes_to_obs(pbmc):
    expected, is_labeled = pbmc.obs["bulk_labels"], np.arange(700) % 4 == 0
    pbmc.obs["type"] = expected.astype(str).where(is_labeled, "?")
    disen.anndata.spread_labels(pbmc, "type", unlabelled=["?"], verbose=False)
    is_correct = pbmc.obs["type_predicted"].astype(str) == expected.astype(str)
    confidence = pbmc.obs["type_predicted_confidence"]
    assert (
        is_correct[~is_labeled].mean() > 0.72
        and confidence[is_correct].mean() > confidence[~is_correct].mean()
    )


def test_transfer_labels_matches_genes_by_name(pbmc, anndata, rng):
    reference, cells = pbmc[::2].copy(), pbmc[1::2]
    genes = rng.permutation(765)[:700]
    query = anndata.AnnData(
        cells.raw.X[:, genes],
        var=pd.DataFrame(index=cells.raw.var_names[genes].str.title()),
    )
    disen.anndata.transfer_labels(
        reference, query, "bulk_labels", min_confidence=0.6, verbose=False
    )
    actual, expected = (
        np.asarray(query.obs["bulk_labels_predicted"]),
        np.asarray(cells.obs["bulk_labels"]),
    )
    is_confident = query.obs["bulk_labels_predicted_confidence"] >= 0.6
    np.testing.assert_array_equal(actual != "unknown", is_confident)
    assert (
        0.5 < is_confident.mean() < 1
        and np.mean(actual[is_confident] == expected[is_confident]) > 0.8
    )
    assert "Matched 700 genes" in query.uns["disen"]["bulk_labels_predicted"]


def test_raw_counts_are_normalized_without_modifying_the_input(counts, capsys):
    counts.layers["counts"], original_counts = counts.X, counts.X.toarray()
    counts.X, counts.obsm["X_pca"] = sparse.csr_array(counts.shape), np.zeros((240, 2))
    disen.anndata.embed(counts, layer="counts", key_added="X_map", max_iter=200)
    assert compute_1nn_accuracy(counts.obsm["X_map"], counts.obs["kind"].to_numpy()) > 0.95
    summary = capsys.readouterr().out
    assert "Raw counts: normalized" in summary and "50 principal components" in summary
    np.testing.assert_array_equal(counts.layers["counts"].toarray(), original_counts)


def test_query_cells_are_predicted_independently(counts):
    reference, query, single_cell = (
        counts[:150].copy(),
        counts[150:].copy(),
        counts[150:151].copy(),
    )
    for cells in query, single_cell:
        disen.anndata.transfer_labels(
            reference, cells, "kind", pool_cells=False, **SHORT_FIT_OPTIONS
        )
    assert np.mean(np.asarray(query.obs["kind_predicted"]) == query.obs["kind"]) > 0.9
    pd.testing.assert_frame_equal(single_cell.obs, query.obs[:1], atol=1e-4)


def test_errors_leave_the_anndata_unchanged(counts):
    renamed, centered = counts.copy(), counts.copy()
    renamed.var_names = [f"ENSG{k}" for k in range(120)]
    centered.X = counts.X.toarray() - 0.5
    for query, message in (
        (renamed, "share only 0 gene names"),
        (centered, "centered values"),
    ):
        with pytest.raises(ValueError, match=message):
            disen.anndata.transfer_labels(counts, query, "kind")
        assert list(query.obs) == ["kind"]
    for options, message in (
        ({"use_rep": "X_scvi"}, "no obsm"),
        ({"layer": "raw"}, "no layer"),
    ):
        with pytest.raises(ValueError, match=message):
            disen.anndata.embed(counts, **options)
    with pytest.raises(ValueError, match="no column 'type'"):
        disen.anndata.spread_labels(counts, "type")


def test_cli_classifies_scanpy_file(run, run_failing, pbmc_file, pbmc):
    summary = run(
        f"classify {pbmc_file} --label bulk_labels --genes cd79a --folds 0 --max-iter 3 "
        "--min-confidence 0"
    )
    assert "neighbor graph" in summary
    assert '"name": "CD79A"' in Path("result/report.html").read_text("utf-8")
    run(f"predict result/model.npz {pbmc_file} --out more --no-report --min-confidence 0")
    fitted, new = (read_table(f"{name}/predictions.csv") for name in ("result", "more"))
    assert fitted["label"].equals(new["label"])
    # Another file's components are in another basis, and must not be taken for these.
    pbmc.varm["PCs"], pbmc.obsm["X_pca"] = -pbmc.varm["PCs"], -pbmc.obsm["X_pca"]
    pbmc.write_h5ad("other.h5ad")
    assert "--use-rep X" in run_failing("predict result/model.npz other.h5ad --out other")


@pytest.mark.parametrize("has_components", [False, True])
def test_cli_projects_new_cells_by_gene_name(run, counts, has_components):
    reference, query = counts[:150].copy(), counts[150:, ::-1].copy()
    if has_components:
        X = reference.X.toarray()
        reference.X = np.log1p(1e4 * X / X.sum(axis=1, keepdims=True))
        pca = PCA(10).fit(reference.X)
        reference.obsm["X_pca"], reference.varm["PCs"] = (
            pca.transform(reference.X),
            pca.components_.T,
        )
        reference.obsp["connectivities"] = sparse.eye_array(150, k=3).tocsr()
        query.obsm["X_pca"] = np.zeros((90, 10))
    reference.write_h5ad("reference.h5ad")
    query.write_h5ad("query.h5ad")
    run("classify reference.h5ad --label kind --folds 0 --max-iter 15 --no-report")
    assert "Raw counts" in run("predict result/model.npz query.h5ad --out more --no-report")
    assert np.mean(read_table("more/predictions.csv")["label"] == query.obs["kind"]) > 0.9
