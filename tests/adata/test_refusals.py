"""Bad input is refused with its cause, and changes nothing."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import blobs, contents, make, refused
from scipy import sparse

import hypercell as hc
from hypercell._adata.table import Table

READ_FEATURES = {
    "hyperbolic_embed": hc.tl.hyperbolic_embed,
    "poincare_map": hc.tl.poincare_map,
    "distr_reduction": hc.tl.distr_reduction,
    "neighbors": hc.pp.neighbors,
    "mmd": lambda adata: hc.metrics.mmd(adata, "batch"),
    "knn_auc": lambda adata: hc.metrics.knn_auc(adata, "batch"),
}
READ_BATCHES = {
    "hyperbolic_embed": lambda adata: hc.tl.hyperbolic_embed(adata, per_batch="bad"),
    "hpa_align": lambda adata: hc.tl.hpa_align(adata, "bad"),
    "distr_reduction": lambda adata: hc.tl.distr_reduction(adata, groupby="bad"),
    "project": lambda adata: hc.tl.project(adata, adata.copy(), batch_key="bad"),
    "metacells": lambda adata: hc.get.metacells(adata, func="mean", groupby="bad"),
    "mmd": lambda adata: hc.metrics.mmd(adata, "bad"),
    "knn_auc": lambda adata: hc.metrics.knn_auc(adata, "branch", "bad"),
    "alignment_report": lambda adata: hc.metrics.alignment_report(adata, "bad"),
    "alignment": lambda adata: hc.pl.alignment(adata, "bad"),
}
X = blobs([100])[0]


def spoiled(value):
    x = X.copy()
    x[[4, 9], 2] = value
    return x


@pytest.mark.parametrize("tool", READ_FEATURES)
@pytest.mark.parametrize(
    ("x", "message"),
    [
        (spoiled(np.nan), "2 cell.*'cell 4'"),
        (spoiled(-np.inf), "2 cell.*'cell 4'"),
        (X[:0], "empty: 0 cells"),
        (np.tile(X[0], (100, 1)), "100 cell.*identical.*'cell 0'"),
        (np.rint(np.abs(X)), "raw counts.*log1p"),
        (np.exp(3 * X), "intensities.*arcsinh"),
        (X.astype(complex), "real numbers"),
    ],
)
def test_unfit_values(backend, tool, x, message):
    with refused(adata := make(x, batch=np.arange(len(x)) % 2), message):
        READ_FEATURES[tool](adata)


@pytest.mark.parametrize("tool", READ_BATCHES)
@pytest.mark.parametrize(
    ("column", "message"),
    [
        (np.where(np.arange(600) % 200 == 7, np.nan, 1), "'bad'.*missing for 3 cell.*'cell 7'"),
        (np.where(np.arange(600) % 200 == 7, "", "a"), "'bad'.*missing for 3 cell"),
        ([f"AAC{i}" for i in range(600)], "600 values.*barcodes"),
        (np.arange(600) % 30 / 7, "measurement"),
        (None, r"no obs\[.*'batch', 'branch'"),
    ],
)
def test_unfit_batches(backend, analysed, tool, column, message):
    if column is not None:
        analysed.obs["bad"] = column
    with refused(analysed, message):
        READ_BATCHES[tool](analysed)


@pytest.mark.parametrize(
    ("tool", "options", "message"),
    [
        (hc.tl.hyperbolic_embed, {"n_comps": 51}, "from 1 to 50"),
        (hc.tl.hyperbolic_embed, {"n_comps": 2.5}, "whole number"),
        (hc.tl.hyperbolic_embed, {"curvature": 1}, "curvature"),
        (hc.tl.hyperbolic_embed, {"method": "hydra"}, "'spectral', 'neighbors'"),
        (hc.tl.hyperbolic_embed, {"use_rep": "X_lorentz"}, "hyperbolic already"),
        (hc.tl.hyperbolic_embed, {"layer": "nope"}, "layers, 'counts'"),
        (hc.tl.hyperbolic_embed, {"key_added": "a/b"}, "without '/'"),
        (hc.tl.hyperbolic_embed, {"key_added": "mine"}, "did not write"),
        (hc.tl.hpa_align, {"batch_key": "batch", "use_rep": "X"}, "Euclidean"),
        (hc.tl.hpa_align, {"batch_key": "batch", "use_rep": "X_poincare"}, "is a map"),
        (hc.tl.hpa_align, {"batch_key": "batch", "reference": "nope"}, "has 'batch 1'"),
        (hc.tl.hpa_align, {"batch_key": "batch", "steps": ["scale"]}, "published"),
        (hc.tl.hpa_align, {"batch_key": "batch", "method": "published", "steps": []}, "steps"),
        (hc.tl.hpa_align, {"batch_key": "batch", "fit_on": [0, 1]}, "true or false"),
        (hc.tl.hpa_align, {"batch_key": "batch", "key_added": "X_lorentz"}, "overwrite"),
        (hc.tl.hpa_align, {"batch_key": "batch", "keep": "batch"}, "cannot be told.*'batch 1', 'batch 2'"),
        (hc.tl.hpa_align, {"batch_key": []}, "no column"),
        (hc.pl.poincare, {"dimensions": (1, 0)}, "would not follow"),
        (hc.tl.poincare_map, {"n_comps": 4}, "from 2 to 3"),
        (hc.tl.poincare_map, {"n_neighbors": 600}, "n_neighbors"),
        (hc.tl.poincare_map, {"root": "stem"}, r"\(column, group\)"),
        (hc.tl.poincare_map, {"rng": -1}, "rng"),
        (hc.tl.recenter, {"root": 0, "use_rep": "X_lorentz"}, "not a map"),
        (hc.tl.lineage, {"root": 0, "tips": [5, 5]}, "distinct names"),
        (hc.tl.lineage, {"root": 0, "tips": {"a": 5, "b": 5}}, "lie apart"),
        (hc.tl.distr_reduction, {"n_prototypes": 10, "size_range": (70, 80)}, "8 to 8 are possible"),
        (hc.tl.distr_reduction, {"n_prototypes": 2, "groupby": "batch"}, "one for each group"),
        (hc.tl.distr_reduction, {"affinity": "nope"}, "'entropic'"),
        (hc.tl.distr_reduction, {"affinity": "linear", "loss": "kl"}, "positive"),
        (hc.tl.distr_reduction, {"support": (3, 3), "n_prototypes": 9}, "leave out"),
        (hc.tl.distr_reduction, {"support": (3, 3), "geometry": "hyperbolic"}, "Lorentz"),
        (hc.pp.neighbors, {"n_neighbors": 1}, "n_neighbors"),
    ],
)
def test_impossible_options(analysed, tool, options, message):
    analysed.uns["mine"] = {"precious": 1}
    with refused(analysed, message):
        tool(analysed, **options)


WRITERS = [
    hc.tl.hyperbolic_embed,
    lambda adata, **options: hc.tl.hpa_align(adata, "batch", **options),
    hc.tl.poincare_map,
    lambda adata, **options: hc.tl.recenter(adata, 0, **options),
    lambda adata, **options: hc.tl.pseudotime(adata, 0, **options),
    lambda adata, **options: hc.tl.lineage(adata, 0, **options),
    hc.tl.distr_reduction,
    hc.pp.to_lorentz,
    hc.pp.neighbors,
]


@pytest.mark.parametrize("tool", WRITERS)
def test_the_users_own_columns_and_arrays_are_not_overwritten(analysed, tool):
    analysed.obs["mine"], analysed.obsm["mine"], analysed.obsp["mine_distances"] = (
        1,
        analysed.X,
        sparse.eye(600).tocsr(),
    )
    with refused(analysed, "'mine'"):
        tool(analysed, key_added="mine")


def test_the_users_own_columns_under_our_default_keys_are_not_overwritten(analysed, cells):
    cells.obs["prototype"], cells.obs["novelty"] = cells.obs["branch"], 1.0
    with refused(cells, "'prototype'.*did not write"):
        hc.tl.distr_reduction(cells)
    del cells.obs["prototype"]
    with refused(cells, "own obs.'novelty'"):
        hc.tl.project(cells, analysed)


@pytest.mark.parametrize("tool", [*WRITERS, hc.pp.arcsinh, lambda adata: hc.tl.project(adata, adata.to_memory())])
def test_a_view_of_a_backed_file_is_refused_at_once(analysed, tool, tmp_path):
    analysed.write_h5ad(tmp_path / "a.h5ad")
    with pytest.raises(ValueError, match=r"view of a backed file.*to_memory"):
        tool(ad.read_h5ad(tmp_path / "a.h5ad", backed="r")[:300])


def test_arcsinh_is_not_repeated_after_concat():
    files = [ad.AnnData(np.random.default_rng(seed).gamma(1, 200, (100, 5))) for seed in (0, 1)]
    for adata in files:
        hc.pp.arcsinh(adata)
    with refused(both := ad.concat(files, index_unique="-"), "looks transformed"):
        hc.pp.arcsinh(both)
    hc.pp.arcsinh(both, force=True)
    assert np.allclose(both.X[:100], np.arcsinh(files[0].X / 5))


def test_a_missing_step_is_named(cells):
    for tool, step in [
        (lambda adata: hc.tl.hpa_align(adata, "batch"), "hyperbolic_embed"),
        (lambda adata: hc.tl.project(adata, adata.copy()), "hyperbolic_embed"),
        (lambda adata: hc.tl.recenter(adata, 0), "poincare_map"),
        (hc.pl.poincare, "poincare_map"),
        (hc.get.corrected, "hpa_align"),
        (hc.metrics.alignment_report, "hpa_align"),
        (hc.get.metacells, "distr_reduction"),
        (hc.pl.prototypes, "distr_reduction"),
    ]:
        with refused(cells, f"Run tl.{step}"):
            tool(cells)


def test_euclidean_coordinates_under_our_key(analysed):
    analysed.obsm["X_lorentz"] = analysed.X.copy()
    with refused(analysed, "does not hold the coordinates"):
        hc.tl.hpa_align(analysed, "batch")


def test_duplicate_names_where_a_cell_has_to_be_named(analysed):
    analysed.obs.index = ["twin", "twin", *analysed.obs_names[2:]]
    for tool in (hc.tl.distr_reduction, lambda adata: hc.tl.recenter(adata, "twin")):
        with refused(analysed, "'twin'.*make_unique"):
            tool(analysed)


@pytest.mark.parametrize("tool", [hc.tl.hyperbolic_embed, lambda adata: hc.tl.hpa_align(adata, "branch")])
def test_an_interrupt_changes_nothing(analysed, tool, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    before = contents(analysed)
    monkeypatch.setattr(Table, "apply", interrupt)
    with pytest.raises(KeyboardInterrupt):
        tool(analysed)
    assert contents(analysed) == before


@pytest.mark.parametrize("dtype", [int, str, "category"])
def test_the_users_own_results_are_kept_even_if_they_look_like_ours(cells, dtype):
    hc.tl.hyperbolic_embed(cells)
    cells.obs["prototype"] = pd.Series(np.arange(600) % 7, cells.obs_names).astype(str).astype(dtype)
    cells.obs["hyperbolic_pseudotime"], cells.obsm["X_poincare"] = 0.5, np.zeros((600, 2))
    for tool in (hc.tl.distr_reduction, hc.tl.poincare_map, lambda adata: hc.tl.pseudotime(adata, 0)):
        with refused(cells, "did not write"):
            tool(cells)


def test_a_mudata_is_refused_with_its_modalities(cells):
    both = pytest.importorskip("mudata").MuData({"rna": cells})
    for tool in (*READ_FEATURES.values(), hc.pp.arcsinh, hc.pl.poincare, hc.get.metacells, hc.get.corrected):
        with pytest.raises(TypeError, match=r"one of the MuData.*'rna'"):
            tool(both)


@pytest.mark.parametrize(("name", "rising"), [("Time (s)", False), ("HDR-T", True)])
def test_a_clock_is_refused_under_any_name(name, rising):
    adata = make(np.c_[X, np.arange(100) % 50 if rising else X[:, 0]])
    adata.var_names = [*"abcdefghij", name]
    with refused(adata, "a clock"):
        hc.tl.hyperbolic_embed(adata)


def test_each_raw_flow_file_is_refused_and_transformed_ones_and_principal_components_pass(shared):
    study = ad.read_h5ad(shared / "studies" / "wnv_brain_flow.h5ad")
    for rows in study.obs.groupby("sample", observed=True).indices.values():
        hc.tl.hyperbolic_embed(make(study.X[rows]))
        with refused(raw := make(500 * np.sinh(study.X[rows])), "intensities"):
            hc.tl.hyperbolic_embed(raw)
    for name in ("zeisel", "pbmc_hao", "snareseq"):
        hc.tl.hyperbolic_embed(ad.read_h5ad(shared / "tasks" / f"{name}.h5ad"))
