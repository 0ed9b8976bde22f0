import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from helpers import contents, distances, lift, make, nearest, overlap, refused, reloaded
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.metrics import homogeneity_score

import hypercell as hc

RAW = np.array([[0, 5, 300], [-2, 0, 1000]])


@pytest.mark.parametrize("store", [np.array, np.float32, sparse.csr_matrix, sparse.csc_array])
@pytest.mark.parametrize("cofactor", [[1, 5, 150], {"2": 150, "0": 1, "1": 5}])
def test_arcsinh_follows_its_formula_once(store, cofactor, tmp_path):
    adata = make(store(RAW))
    adata.layers["raw"] = adata.X
    hc.pp.arcsinh(adata, cofactor)
    assert_allclose(adata.to_df(), np.arcsinh(RAW / [1, 5, 150]), rtol=1e-6)
    assert_allclose(adata.to_df("raw"), RAW)
    with refused(adata := reloaded(adata, tmp_path), "transformed already"):
        hc.pp.arcsinh(adata)
    hc.pp.arcsinh(adata, layer="raw")
    assert_allclose(adata.to_df("raw"), np.arcsinh(RAW / 5), rtol=1e-6)


def test_arcsinh_of_a_view_leaves_its_parent_alone():
    parent = make(RAW.astype(float))
    hc.pp.arcsinh(view := parent[:1])
    assert_allclose(parent.X, RAW)
    assert_allclose(view.X, np.arcsinh(RAW[:1] / 5))


@pytest.mark.parametrize("cofactor", [0, -1, np.nan, [1, 2], {"0": 1}])
def test_arcsinh_refuses_bad_cofactors(cofactor):
    with refused(adata := make(RAW), "cofactor"):
        hc.pp.arcsinh(adata, cofactor)


def test_cohorts_join_on_their_most_variable_shared_genes(tmp_path):
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(90, 5)) * [1, 9, 3, 27, 81] + 4, columns=list("abcde"))
    x.index = [str(i % 50) for i in range(90)]
    cohorts = {"one": ad.AnnData(x[:50]), "two": ad.AnnData(x[50:][list("dcba")] * 100)}
    cohorts["one"].obs["treated"] = True
    before, merged = contents(cohorts), hc.pp.merge_cohorts(cohorts, n_top_genes=2)
    assert list(merged.var_names) == ["b", "d"]
    assert merged.obs_names.is_unique
    second = x[50:][["b", "d"]].to_numpy()
    assert_allclose(merged[merged.obs["batch"] == "two"].X, (second - second.mean(0)) / second.std(0))
    assert_allclose(hc.pp.merge_cohorts(cohorts, standardize=False).X[:50], x[:50][list("abcd")])
    assert reloaded(merged, tmp_path).obs["treated"].isna().sum() == 40
    assert contents(cohorts) == before


@pytest.mark.parametrize(
    ("names", "message"), [("ABC", "differ only in case"), ("xyz", "kind of identifier"), ("abb", "more than once")]
)
@pytest.mark.filterwarnings("ignore:Variable names")
def test_cohorts_whose_genes_do_not_match_are_refused(names, message):
    cohorts = [ad.AnnData(RAW, var=pd.DataFrame(index=list(genes))) for genes in ("abc", names)]
    with pytest.raises(ValueError, match=message):
        hc.pp.merge_cohorts(cohorts)


def test_another_tools_embedding_is_adopted(cells, analysed):
    cells.obsm["ball"], cells.obsm["flat"] = analysed.obsm["X_poincare"], cells.X
    hc.pp.to_lorentz(cells, "ball", model="poincare")
    assert_allclose(cells.obsm["X_lorentz"], lift(cells.obsm["ball"]))
    cells.obsm["far"] = hc.geometry.from_space(cells.obsm["ball"] * 1e7)
    for key, model, message in [
        ("flat", "lorentz", "Euclidean"),
        ("flat", "poincare", "Euclidean"),
        ("far", "lorentz", "radius"),
    ]:
        with refused(cells, message):
            hc.pp.to_lorentz(cells, key, model=model)


def test_neighbours_are_geodesic(backend, analysed):
    hc.pp.neighbors(analysed, key_added="own")
    z, graph = analysed.obsm["X_lorentz_hpa"], analysed.obsp["own_distances"]
    assert overlap(graph.indices.reshape(600, 14), nearest(z, 14)) > 0.999
    assert_allclose(graph.data, distances(z)[graph.nonzero()], rtol=1e-3)


def test_connectivities_are_scanpys_and_its_graph_tools_accept_them(analysed):
    sc.pp.neighbors(analysed)
    expected = analysed.obsp["connectivities"]
    hc.pp.neighbors(analysed, use_rep="X")
    assert abs(analysed.obsp["connectivities"] - expected).max() < 0.01
    hc.pp.neighbors(analysed)
    analysed.uns["iroot"] = int(np.argmin(analysed.obs["time"]))
    sc.tl.leiden(analysed, flavor="igraph", n_iterations=2)
    sc.tl.paga(analysed, "leiden")
    sc.tl.umap(analysed)
    sc.tl.diffmap(analysed)
    sc.tl.dpt(analysed)
    assert homogeneity_score(analysed.obs["branch"], analysed.obs["leiden"]) > 0.75
    assert analysed.uns["paga"]["connectivities"].nnz
    assert np.isfinite(analysed.obsm["X_umap"]).all()
    assert analysed.obs["dpt_pseudotime"].corr(analysed.obs["time"]) > 0.8
