import numpy as np
import pytest
from helpers import blobs, is_lorentz, make, refused
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.linalg import orthogonal_procrustes
from sklearn.decomposition import PCA
from sklearn.metrics import homogeneity_score

import hypercell as hc
from hypercell._core.reduce import AFFINITIES, microclusters
from hypercell._core.reduce.plans import HardPlan


def purity(adata, label="branch"):
    return homogeneity_score(adata.obs[label], adata.obs["prototype"])


def test_defaults_give_one_prototype_for_75_cells_on_every_backend(backend, analysed):
    on_numpy = purity(analysed)
    hc.tl.distr_reduction(analysed)
    stored = analysed.uns["prototype"]
    assert list(analysed.obs["prototype"].cat.categories) == list(stored["names"]) == list("01234567")
    assert stored["positions"].shape == (8, 3)
    assert is_lorentz(stored["positions"])
    assert list(analysed.obs["prototype"][stored["medoids"]]) == list(stored["names"])
    assert purity(analysed) == pytest.approx(on_numpy, abs=0.02)


@pytest.mark.parametrize(("count", "sizes"), [(1, None), (600, None), (20, (30, 30)), (13, (40, 50)), (None, (5, 10))])
def test_the_count_and_the_size_range_hold(backend, analysed, count, sizes):
    hc.tl.distr_reduction(analysed, count, size_range=sizes)
    found = analysed.obs["prototype"].value_counts()
    assert len(found) == (count or 60)
    assert found.between(*sizes or (1, 600)).all()


@pytest.mark.parametrize("many", [4000, 54_000])
def test_a_distinct_group_of_15_gets_its_own_prototype(many):
    for seed in range(8):
        x, label = blobs([many, 3000, 2985, 15], 20, seed=seed)
        hc.tl.distr_reduction(adata := make(x), rng=seed)
        own = adata.obs["prototype"].to_numpy() == adata.obs["prototype"][label == 3].mode()[0]
        assert own[label != 3].sum() <= 2
        assert own[label == 3].sum() >= 14


def test_many_cells_keep_their_rows_groups_and_medoids(backend):
    x, label = blobs([1500] * 8)
    hc.tl.distr_reduction(adata := make(x, label=label, sample=np.arange(12_000) % 2), 40, groupby="sample")
    assert min(purity(adata, "label"), purity(adata, "sample")) > 0.99
    assert list(adata.obs["prototype"][adata.uns["prototype"]["medoids"]]) == list(adata.uns["prototype"]["names"])


def test_no_prototype_spans_two_groups_and_a_small_group_gets_one(backend, analysed):
    analysed.obs["sample"] = np.where(np.arange(600) < 3, "small", analysed.obs["batch"])
    hc.tl.distr_reduction(analysed, 25, groupby="sample")
    assert (analysed.obs.groupby("prototype", observed=True)["sample"].nunique() == 1).all()
    assert analysed.obs["prototype"].nunique() == 25
    assert analysed.obs["prototype"][:3].nunique() == 1
    assert purity(analysed) > 0.75


def test_a_users_graph_decides(backend):
    adata = make(blobs([200])[0], label=np.arange(200) % 4)
    adata.obsp["mine"] = sparse.csr_matrix(adata.obs["label"].to_numpy()[:, None] == adata.obs["label"].to_numpy())
    hc.tl.distr_reduction(adata, 4, affinity="mine")
    assert purity(adata, "label") == pytest.approx(1)
    hc.pp.neighbors(adata)
    with refused(adata, "Pass the connectivities"):
        hc.tl.distr_reduction(adata, affinity="distances")


@pytest.mark.parametrize("solver", ["conditional_gradient", "mirror_descent"])
@pytest.mark.parametrize("affinity", AFFINITIES)
def test_every_affinity_and_solver_finds_planted_clusters(backend, affinity, solver):
    x, label = blobs([60, 50, 40])
    hc.tl.distr_reduction(adata := make(x, label=label), 6, affinity=affinity, solver=solver)
    assert purity(adata, "label") > 0.95
    assert (np.diff(adata.uns["prototype"]["objective"]) <= 0).all()
    if solver == "mirror_descent":
        assert_allclose(adata.obsm["prototype_plan"].sum(1), 1, rtol=1e-5)
        hc.tl.distr_reduction(adata)
    assert "prototype_plan" not in adata.obsm


def test_the_linear_model_with_a_prototype_for_each_cell_is_pca(backend):
    x = blobs([20, 20, 20])[0]
    hc.tl.distr_reduction(adata := make(x), 60, affinity="linear")
    z, expected = adata.uns["prototype"]["positions"][adata.obs["prototype"].cat.codes], PCA(2).fit_transform(x)
    assert_allclose(z @ orthogonal_procrustes(z, expected)[0], expected, atol=1e-4)


def test_a_grid_stays_fixed_and_sorts_the_cells(backend, analysed):
    hc.tl.distr_reduction(analysed, support=(5, 6))
    stored = analysed.uns["prototype"]
    assert_allclose(stored["positions"][[0, 1, 29]], [[-2.5, 2], [-1.5, 2], [2.5, -2]])
    assert stored["objective"][-1] < stored["objective"][0]
    assert purity(analysed) > 0.7


@pytest.fixture
def in_microclusters(monkeypatch):
    monkeypatch.setattr(microclusters, "LEAST_MICROCLUSTERS", 0)


@pytest.mark.parametrize("sizes", [None, (60, 90)])
def test_microclusters_keep_the_count_the_sizes_the_groups_and_the_medoids(backend, in_microclusters, sizes):
    x, label = blobs([750] * 8)
    adata = make(x, label=label, sample=np.where(np.arange(6000) < 70, "small", np.arange(6000) % 2))
    hc.tl.distr_reduction(adata, 80, groupby="sample", size_range=sizes)
    stored, found = adata.uns["prototype"], adata.obs["prototype"].value_counts()
    assert not stored["params"]["exact_objective"]
    assert len(found) == 80
    assert found.between(*stored["params"]["size_range"]).all()
    assert purity(adata, "sample") == pytest.approx(1)
    assert purity(adata, "label") > (0.9 if sizes else 0.99)
    assert list(adata.obs["prototype"][stored["medoids"]]) == list(stored["names"])


def test_microclusters_are_as_pure_as_single_cells(monkeypatch):
    hc.tl.distr_reduction(adata := hc.datasets.tree(9000, n_batches=1, depth=4))
    by_cells = purity(adata)
    monkeypatch.setattr(microclusters, "LEAST_MICROCLUSTERS", 0)
    hc.tl.distr_reduction(adata)
    assert by_cells != purity(adata) > by_cells - 0.01


def test_microclusters_take_many_copies_of_one_cell(in_microclusters):
    x = blobs([3000])[0]
    x[:2500] = x[0]
    hc.tl.distr_reduction(adata := make(x), 40)
    assert adata.obs["prototype"].value_counts().between(9, 300).sum() == 40


def test_more_prototypes_than_distinct_cells_are_refused():
    adata = make(np.repeat(blobs([5])[0], 40, axis=0))
    with refused(adata, r"5 \(the distinct cells\)"):
        hc.tl.distr_reduction(adata, 6)


def test_the_descent_on_the_plan_lowers_the_objective_beyond_moving_the_positions(analysed, monkeypatch):
    hc.tl.distr_reduction(analysed, 30)
    monkeypatch.setattr(HardPlan, "improved", lambda plan, found: (plan, found))
    hc.tl.distr_reduction(analysed, 30, key_added="frozen")
    assert analysed.uns["prototype"]["objective"][-1] < 0.99 * analysed.uns["frozen"]["objective"][-1]
