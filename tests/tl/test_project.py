import anndata as ad
import numpy as np
import pytest
import scanpy as sc
from helpers import analyse, contents, lift, predicted, refused, reloaded, same_share
from numpy.testing import assert_allclose
from scipy import sparse

import hypercell as hc

KEYS = "X_lorentz", "X_lorentz_hpa", "X_poincare"


def accuracy(z, labels, queries, truth):
    return (predicted(z, labels, queries) == np.asarray(truth)).mean()


@pytest.fixture
def query():
    return hc.datasets.tree(300)


@pytest.mark.parametrize("kind", ["h5ad", "zarr"])
def test_a_left_out_batch_does_as_well_as_in_a_joint_fit_and_the_reference_keeps_its_bits(backend, kind, tmp_path):
    cells = hc.datasets.tree(1500)
    new, labels = (cells.obs["batch"] == "batch 3").to_numpy(), cells.obs["branch"]
    reference, query = reloaded(analyse(cells[~new].copy()), tmp_path, kind), cells[new].copy()
    before = contents(reference)
    hc.tl.project(query, reference, labels="branch")
    assert contents(reference) == before

    z, disk = analyse(cells).obsm["X_lorentz_hpa"], lift(cells.obsm["X_poincare"])
    right = query.obs["branch_predicted"].to_numpy() == labels[new].to_numpy()
    assert right.mean() > accuracy(z[~new], labels[~new], z[new], labels[new]) - 0.03
    assert query.obs["branch_confidence"][right].mean() > query.obs["branch_confidence"][~right].mean() + 0.1
    placed = disk.copy()
    placed[~new], placed[new] = lift(reference.obsm["X_poincare"]), lift(query.obsm["X_poincare"])
    assert same_share(placed, labels)[new].mean() > same_share(disk, labels)[new].mean() - 0.03
    assert hc.get.metacells(reloaded(query, tmp_path, kind), layer="counts").X.sum() == query.layers["counts"].sum()


@pytest.mark.parametrize("task", ["pbmc_3chem", "pancreas_3studies", "cytof_p1_bt"])
def test_a_left_out_real_batch_does_as_well_as_in_a_joint_fit(shared, task):
    cells = ad.read_h5ad(shared / "tasks" / f"{task}.h5ad")
    new, labels = (cells.obs["batch"].cat.codes == 1).to_numpy(), cells.obs["label"]
    reference, query = cells[~new].copy(), cells[new].copy()
    for adata in (reference, cells):
        hc.tl.hyperbolic_embed(adata)
    with pytest.warns(UserWarning, match="one batch") if task.startswith("cytof") else hc.settings.override():
        hc.tl.hpa_align(reference, "batch")
    hc.tl.hpa_align(cells, "batch")
    hc.tl.project(query, reference, labels="label")
    z, right = cells.obsm["X_lorentz_hpa"], query.obs["label_predicted"].to_numpy() == labels[new].to_numpy()
    assert right.mean() > accuracy(z[~new], labels[~new], z[new], labels[new]) - 0.03


@pytest.mark.parametrize("method", ["multilevel", "published"])
def test_cells_of_known_batches_take_the_stored_maps(cells, method):
    hc.tl.hyperbolic_embed(cells)
    hc.tl.hpa_align(cells, "batch", method=method)
    hc.tl.project(query := hc.datasets.tree(600)[::7].copy(), cells)
    assert_allclose(query.obsm["X_lorentz_hpa"], cells.obsm["X_lorentz_hpa"][::7], atol=1e-8)


def test_cells_land_one_by_one_as_in_bulk(analysed, query):
    one = query[[5]].copy()
    for adata in (one, query):
        hc.tl.project(adata, analysed)
    for key in KEYS:
        assert_allclose(one.obsm[key][0], query.obsm[key][5], atol=1e-5)
    assert one.obs["prototype"].iloc[0] == query.obs["prototype"].iloc[5]


@pytest.mark.parametrize("options", [{"method": "neighbors"}, {"per_batch": "batch"}, {"n_comps": 5}])
def test_other_embeddings_extend_to_new_cells(cells, query, options):
    hc.tl.hyperbolic_embed(cells, **options)
    hc.tl.project(query, cells)
    old, new = (adata[adata.obs["batch"] == "batch 1"] for adata in (cells, query))
    assert accuracy(old.obsm["X_lorentz"], old.obs["branch"], new.obsm["X_lorentz"], new.obs["branch"]) > 0.75


def test_genes_are_matched_by_name(analysed, query):
    extra = query[:, :3].copy()
    extra.var_names = ["a", "b", "c"]
    shuffled = ad.concat([query[:, ::-1], extra], axis=1, merge="first")
    shuffled.X, fewer = sparse.csc_matrix(shuffled.X), query[:, 2:].copy()
    hc.tl.project(query, analysed)
    hc.tl.project(shuffled, analysed)
    assert_allclose(shuffled.obsm["X_lorentz_hpa"], query.obsm["X_lorentz_hpa"], atol=1e-8)
    with pytest.warns(UserWarning, match="lacks 2 of 50.*'gene 1', 'gene 2'"):
        hc.tl.project(fewer, analysed)
    assert (fewer.obs["prototype"].to_numpy() == query.obs["prototype"].to_numpy()).mean() > 0.9


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_matrix])
def test_the_references_pca_is_applied_and_the_querys_own_is_left_alone(store):
    reference, query = hc.datasets.tree(400, n_genes=150), hc.datasets.tree(400, n_genes=150)[:100, ::-1].copy()
    reference.X, reference.var["highly_variable"] = store(reference.X), np.arange(150) % 3 > 0
    for adata in (reference, query):
        sc.pp.pca(adata, n_comps=10)
    own = query.obsm["X_pca"].copy()
    hc.tl.hyperbolic_embed(reference)
    hc.tl.project(query, reference)
    assert_allclose(query.obsm["X_lorentz"], reference.obsm["X_lorentz"][:100], atol=1e-4)
    assert (query.obsm["X_pca"] == own).all()


def test_unlabelled_reference_cells_do_not_vote(analysed, query):
    analysed.obs["known"] = analysed.obs["branch"].where(np.arange(600) % 3 == 0)
    hc.tl.project(query, analysed, labels=["known"])
    assert (query.obs["known_predicted"].to_numpy() == query.obs["branch"].to_numpy()).mean() > 0.8


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda q: q[:, :20].copy(), "only 20 of"),
        (lambda q: ad.AnnData(q.X, var=q.var.rename(index=str.upper)), "differ only in case"),
        (lambda q: ad.AnnData(q.layers["counts"], var=q.var), "raw counts"),
        (lambda q: ad.AnnData(np.expm1(q.X) / 1.3, var=q.var), "times as large"),
        (lambda q: ad.AnnData(q.X * np.nan, var=q.var), "NaN"),
    ],
)
def test_a_query_from_another_space_is_refused(analysed, query, spoil, message):
    with refused(query := spoil(query), message):
        hc.tl.project(query, analysed)
