import numpy as np
import pytest
from helpers import blobs, distances, lorentz_points, make, nearest, overlap, refused, same_share, transfer
from sklearn.metrics import homogeneity_score, roc_auc_score, silhouette_score

import hypercell as hc


def test_mmd_equals_the_dense_formula(backend):
    adata = make(blobs([25, 20])[0], batch=np.repeat(["a", "b"], [25, 20]))
    adata.obsm["X_lorentz"] = z = lorentz_points(45, 3)
    hc.pp.to_lorentz(adata)
    d = distances(z)
    kernel = np.exp(-(d**2) / (10 * np.median(d[np.triu_indices(45, 1)])))
    expected = kernel[:25, :25].mean() + kernel[25:, 25:].mean() - 2 * kernel[:25, 25:].mean()
    assert hc.metrics.mmd(adata, "batch") == pytest.approx(expected)


def test_knn_auc_equals_scikit_learns_and_leaves_out_missing_labels(backend):
    x, label = blobs([150, 150], gap=1.5)
    batch, known = np.arange(300) % 2, np.arange(300) % 7 > 0
    adata, areas = make(x, batch=batch, label=np.where(known, label, np.nan)), []
    for b in (0, 1):
        own, rest = known & (batch == b), known & (batch != b)
        areas.append(roc_auc_score(label[own], label[rest][distances(x[own], x[rest]).argsort(1)[:, :15]].mean(1)))
    assert hc.metrics.knn_auc(adata, "label", "batch") == pytest.approx(np.mean(areas))
    expected = roc_auc_score(label[known], label[known][nearest(x[known])].mean(1))
    assert hc.metrics.knn_auc(adata, "label") == pytest.approx(expected)


def test_discrepancy_is_the_mean_squared_distance_of_lorentz_pairs():
    x, y = lorentz_points(40, 3).reshape(2, 20, 4)
    assert hc.metrics.discrepancy(x, y) == pytest.approx((np.diag(distances(x, y)) ** 2).mean())
    with pytest.raises(ValueError, match="Lorentz"):
        hc.metrics.discrepancy(x[:, 1:], y[:, 1:])


def test_the_alignment_report_matches_brute_force(backend, analysed):
    report = hc.metrics.alignment_report(analysed, label_key="branch")
    before, after, obs = analysed.obsm["X_lorentz"], analysed.obsm["X_lorentz_hpa"], analysed.obs
    own, means = (obs["batch"] == "batch 2").to_numpy(), report.mul(report["n_cells"] / 600, axis=0).sum()
    assert means["transfer_after"] == pytest.approx(
        transfer(after, obs["batch"], obs["branch"]), abs=0.01
    )  # tied votes
    assert means["purity_before"] == pytest.approx(same_share(before, obs["branch"]).mean(), abs=0.001)
    assert report["neighbors_kept"]["batch 2"] == pytest.approx(
        overlap(nearest(before[own]), nearest(after[own])), abs=1e-3
    )
    assert report["matched"].between(0.8, 1.001).all()
    unlabelled = hc.metrics.alignment_report(analysed)["mixing_before"]["batch 2"]
    assert unlabelled == pytest.approx(
        (1 - same_share(before, obs["batch"])[own].mean()) * 599 / (~own).sum(), abs=1e-3
    )


def test_the_report_shows_a_reference_as_unmoved_and_scores_other_tools(analysed):
    hc.tl.hpa_align(analysed, "batch", reference="batch 1")
    assert list(hc.metrics.alignment_report(analysed)["displacement"] > 0) == [False, True, True]
    assert (hc.metrics.alignment_report(analysed, "batch", before="X", after="X")["neighbors_kept"] == 1).all()
    with refused(analysed, "Pass `batch_key` and `before`"):
        hc.metrics.alignment_report(analysed, after="X")


def test_the_prototype_report_matches_scikit_learn(backend):
    x, label = blobs([60, 60, 60], gap=5)
    hc.tl.distr_reduction(adata := make(x, label=label), 9, size_range=(20, 20))
    report, groups = hc.metrics.prototype_report(adata, "label"), adata.obs.groupby("prototype", observed=True)
    residual = x - adata.to_df().groupby(adata.obs["prototype"], observed=True).transform("mean").to_numpy()
    majority, positions = groups["label"].agg(lambda s: s.mode()[0]), adata.uns["prototype"]["positions"]
    apart = distances(positions) * (1 - np.eye(9))
    assert report["homogeneity"] == pytest.approx(homogeneity_score(label, adata.obs["prototype"]))
    assert report["compactness"] == pytest.approx(1 - (residual**2).mean(0).sum() / x.var(0).sum(), abs=1e-5)
    assert report["silhouette"] == pytest.approx(silhouette_score(apart, majority, metric="precomputed"))
    assert min(report["nmi"], report["recovery"]) > 0.85
