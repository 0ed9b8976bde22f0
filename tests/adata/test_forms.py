"""Data as users really hold it gives the result of clean data."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import analyse, contents, distances, is_lorentz, lift, make, mixing, nearest, overlap, reloaded
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.metrics import homogeneity_score

import hypercell as hc


def scores(adata, rows=slice(600)):
    """What the stochastic steps are compared by."""
    part = adata[rows]
    z, disk = np.asarray(part.obsm["X_lorentz_hpa"]), lift(np.asarray(part.obsm["X_poincare"]))
    purity = homogeneity_score(part.obs["branch"], part.obs["prototype"])
    return [mixing(z, part.obs["batch"]), overlap(nearest(disk), nearest(z)), purity]


def reports(adata):
    return [
        hc.metrics.mmd(adata, "batch"),
        hc.metrics.knn_auc(adata, "branch", "batch"),
        *hc.metrics.alignment_report(adata, label_key="branch").mean(),
        hc.metrics.prototype_report(adata, "branch")["compactness"],
    ]


def read_only(x):
    x.flags.writeable = False
    return x


FORMS = {
    "float64": np.float64,
    "csr": sparse.csr_matrix,
    "csc": sparse.csc_matrix,
    "sparse array": sparse.csr_array,
    "fortran": np.asfortranarray,
    "read-only": read_only,
    "big-endian": lambda x: x.astype(">f4"),
    "data frame": lambda x: pd.DataFrame(x, [f"cell {i}" for i in range(600)]).add_prefix("c").astype("Float64"),
    "times 1e-6": lambda x: x.astype(float) * 1e-6,
    "times 1e6": lambda x: x.astype(float) * 1e6,
    "shifted": lambda x: x.astype(float) + 1e4,
}


@pytest.mark.parametrize("form", FORMS)
def test_storage_and_units_do_not_matter(backend, cells, analysed, form):
    cells.obsm["X_pca"] = FORMS[form](cells.X.copy())
    analyse(cells)
    assert_allclose(cells.obsm["X_lorentz"], analysed.obsm["X_lorentz"], atol=1e-7)
    assert_allclose(cells.obsm["X_lorentz_hpa"], analysed.obsm["X_lorentz_hpa"], atol=1e-4)
    assert_allclose(scores(cells) + reports(cells), scores(analysed) + reports(analysed), atol=0.02)


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_units_do_not_matter_without_an_embedding(backend, cells, scale):
    found = []
    for adata in (cells, make(cells.X * np.float32(scale) + np.float32(100 * scale), **cells.obs)):
        hc.tl.poincare_map(adata)
        hc.tl.distr_reduction(adata)
        hc.pp.neighbors(adata)
        adata.obsm["X_lorentz_hpa"] = adata.X
        found.append(
            [*scores(adata), hc.metrics.mmd(adata, "batch", use_rep="X"), adata.obsp["connectivities"].mean(1).mean()]
        )
    assert_allclose(*found, atol=0.02)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int64, np.float16, bool])
def test_any_numeric_dtype_is_read_as_its_values(backend, cells, dtype):
    values = (np.minimum(cells.layers["counts"], 255) // 30).astype(dtype)
    given, plain = make(values), make(values.astype(float))
    for adata in (given, plain):
        hc.tl.hyperbolic_embed(adata, use_rep="X")
    assert_allclose(given.obsm["X_lorentz"], plain.obsm["X_lorentz"])


BLEMISHES = {
    "constant columns": lambda x: np.c_[x, np.full((600, 3), 7)],
    "duplicate cells": lambda x: np.r_[x, np.tile(x[:1], (40, 1))],
    "all-zero cells": lambda x: np.r_[x, 0 * x[:5]],
    "far outliers": lambda x: np.r_[x, x[:6] * [[1e2], [1e3], [1e4], [-1e6], [1e6], [1e12]]],
}


@pytest.mark.parametrize("blemish", BLEMISHES)
def test_blemishes_hardly_move_the_other_cells(backend, cells, analysed, blemish):
    x = BLEMISHES[blemish](cells.X)
    adata = make(x, **{name: np.resize(column.to_numpy(), len(x)) for name, column in cells.obs.items()})
    analyse(adata)
    assert is_lorentz(adata.obsm["X_lorentz_hpa"])
    assert np.linalg.norm(adata.obsm["X_poincare"], axis=1).max() < 1
    assert np.isfinite(reports(adata)).all()
    for key in ("X_lorentz", "X_lorentz_hpa"):
        assert np.corrcoef(distances(adata.obsm[key][:600]).ravel(), distances(analysed.obsm[key]).ravel())[0, 1] > 0.99
    assert_allclose(scores(adata)[:2], scores(analysed)[:2], atol=0.04)


@pytest.mark.parametrize("shape", [(2, 50), (3, 2), (10, 3), (12, 50), (200, 1)])
def test_defaults_shrink_to_fit(backend, shape):
    adata = analyse(make(np.random.default_rng(0).normal(size=shape), batch=np.arange(shape[0]) % 2))
    hc.pp.neighbors(adata)
    assert is_lorentz(adata.obsm["X_lorentz_hpa"])
    assert np.linalg.norm(adata.obsm["X_poincare"], axis=1).max() < 1
    assert hc.get.metacells(adata, func="mean").obs["size"].sum() == shape[0]
    assert len(hc.pl.alignment(adata, show=False)) == 2


BATCHES = {
    "int": lambda codes: codes * 10,
    "float": lambda codes: codes.astype(float),
    "nullable": lambda codes: pd.array(codes, "Int64"),
    "odd text": lambda codes: np.array(["é/1", "$a$", "NA"])[codes],
    "reordered, unused": lambda codes: pd.Categorical(np.array(list("zyx"))[codes], list("wxyz")),
}


@pytest.mark.parametrize("kind", BATCHES)
def test_batch_names_and_row_order_do_not_matter(backend, cells, analysed, kind, tmp_path):
    order = np.random.default_rng(0).permutation(600)
    cells.obs["batch"] = BATCHES[kind](cells.obs["batch"].cat.codes.to_numpy())
    adata = cells[order].copy()
    hc.tl.hyperbolic_embed(adata)
    hc.tl.hpa_align(adata, "batch")
    assert_allclose(adata.obsm["X_lorentz_hpa"], analysed.obsm["X_lorentz_hpa"][order], atol=1e-4)
    hc.tl.project(cells, reloaded(adata, tmp_path))
    assert_allclose(cells.obsm["X_lorentz_hpa"][order], adata.obsm["X_lorentz_hpa"], atol=1e-8)


def test_a_boolean_batch_can_be_the_reference(analysed):
    analysed.obs["first"] = first = (analysed.obs["batch"] == "batch 1").to_numpy()
    hc.tl.hpa_align(analysed, "first", reference=True)
    assert (analysed.obsm["X_lorentz_hpa"] == analysed.obsm["X_lorentz"]).all(1).tolist() == first.tolist()


def test_one_batch_is_unchanged_and_told(backend, analysed):
    analysed.obs["batch"] = "only"
    with pytest.warns(UserWarning, match="one batch"):
        hc.tl.hpa_align(analysed, "batch")
    assert (analysed.obsm["X_lorentz_hpa"] == analysed.obsm["X_lorentz"]).all()


def test_a_view_becomes_a_copy_that_holds_the_result(backend, analysed):
    before = contents(analysed)
    for tool, slot, key in [
        (hc.tl.hyperbolic_embed, "obsm", "new"),
        (lambda view, **kw: hc.tl.hpa_align(view, "batch", **kw), "obsm", "new"),
        (hc.tl.poincare_map, "obsm", "new"),
        (hc.tl.distr_reduction, "obs", "new"),
        (lambda view, **kw: hc.tl.pseudotime(view, 0, **kw), "obs", "new"),
        (lambda view, **kw: hc.tl.recenter(view, 0, **kw), "obsm", "new"),
        (hc.pp.neighbors, "obsp", "new_distances"),
    ]:
        tool(view := analysed[::3], key_added="new")
        assert not view.is_view
        assert key in getattr(view, slot)
    assert contents(analysed) == before


def test_a_backed_matrix_is_never_read_when_there_is_a_pca(backend, cells, analysed, tmp_path, monkeypatch):
    cells.obsm["X_pca"] = cells.X
    cells.write_h5ad(tmp_path / "a.h5ad")
    backed = ad.read_h5ad(tmp_path / "a.h5ad", backed="r")
    with monkeypatch.context() as patch:
        patch.setattr(ad.AnnData, "X", property(lambda _: pytest.fail(".X was read")))
        analyse(backed)
    assert_allclose(backed.obsm["X_lorentz"], analysed.obsm["X_lorentz"], atol=1e-8)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_matrix, sparse.csc_matrix])
def test_a_backed_matrix_is_embedded_when_there_is_no_pca(cells, analysed, store, tmp_path):
    cells.X = store(cells.X)
    cells.write_h5ad(tmp_path / "a.h5ad")
    backed = analyse(ad.read_h5ad(tmp_path / "a.h5ad", backed="r"))
    assert_allclose(backed.obsm["X_lorentz"], analysed.obsm["X_lorentz"], atol=1e-8)


def test_coordinates_saved_as_float32_are_rebuilt(backend, analysed):
    expected = analysed.obsm["X_lorentz_hpa"]
    for key in list(analysed.obsm):
        analysed.obsm[key] = analysed.obsm[key].astype(np.float32)
    hc.tl.distr_reduction(analysed)
    hc.tl.hpa_align(analysed, "batch")
    assert is_lorentz(analysed.obsm["X_lorentz_hpa"])
    assert_allclose(analysed.obsm["X_lorentz_hpa"], expected, atol=1e-4)


def test_numeric_looking_names_are_names(analysed):
    analysed.obs_names = [str(599 - i) for i in range(600)]
    hc.tl.distr_reduction(analysed)
    hc.tl.recenter(analysed, "0")
    assert_allclose(analysed.obsm["X_poincare"][599], 0, atol=1e-9)
    assert list(analysed.obs.loc[analysed.uns["prototype"]["medoids"], "prototype"]) == list("01234567")
