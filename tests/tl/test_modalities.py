import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.stats import ortho_group

import hypercell as hc

LINKS = [(f"rna {i}", f"protein {i}") for i in range(12)]


def measure(name, sizes, seed=0, shift=0.0):
    """Measure six types in 12 linked features, in which 4 and 5 are alike, and in 20 of the side's own."""
    linked = np.random.default_rng(0).normal(0, 1.5, (6, 12))
    linked[5] = linked[4] + 0.3 * linked[5]
    rng, kind = np.random.default_rng([seed, *name.encode()]), np.repeat(np.arange(len(sizes)), sizes)
    means = np.hstack([linked, np.random.default_rng(list(name.encode())).normal(0, 1.5, (6, 20))])
    x = (means[kind] + rng.normal(size=(len(kind), 32))) * (1 + len(name) / 10) + shift
    obs = pd.DataFrame({"truth": kind}, [f"{name} {seed} {i}" for i in range(len(x))])
    return ad.AnnData(x, obs, pd.DataFrame(index=[f"{name} {i}" for i in range(32)]))


@pytest.fixture
def sides():
    rna = measure("rna", [300, 150, 150, 150, 150, 150])
    rna.obs["kind"] = rna.obs["truth"].astype(str)
    return {"rna": rna, "protein": measure("protein", [100, 250, 150, 150, 150, 150])}


def accuracy(joint, modality="protein", kinds=range(6)):
    obs = joint.obs[(joint.obs["modality"] == modality) & joint.obs["truth"].isin(kinds)]
    return (obs["kind_predicted"].astype(object) == obs["truth"].astype(str)).mean()


def test_labels_cross_although_compositions_differ_and_the_inputs_stay_as_they_were(sides):
    before = {name: side.copy() for name, side in sides.items()}
    joint = hc.tl.align_modalities(sides, LINKS, labels="kind")
    assert list(joint.obs_names) == [*sides["rna"].obs_names, *sides["protein"].obs_names]
    assert accuracy(joint) > 0.95
    assert joint.uns["modalities"]["agreement"].mean() > 0.4
    for name, side in sides.items():
        assert np.array_equal(side.X, before[name].X)
        assert side.obs.equals(before[name].obs)


def test_unlinked_features_tell_apart_types_that_the_links_hardly_do(sides):
    only = {name: side[:, :12].copy() for name, side in sides.items()}
    poor, rich = (accuracy(hc.tl.align_modalities(s, LINKS, labels="kind"), kinds=[4, 5]) for s in (only, sides))
    assert rich > poor + 0.1


@pytest.mark.filterwarnings("ignore:No population")
def test_wrong_links_and_no_links_are_warned_of(sides):
    with pytest.warns(UserWarning, match="do not agree"):
        hc.tl.align_modalities(sides, [(f"rna {(i + 5) % 12}", f"protein {i}") for i in range(12)])
    with pytest.warns(UserWarning, match="matched by shape"):
        hc.tl.align_modalities(sides)


def test_without_links_a_turned_copy_is_found(sides):
    turned = ad.AnnData(sides["rna"].X @ ortho_group.rvs(32, random_state=0), sides["rna"].obs[["truth"]])
    with pytest.warns(UserWarning, match="a guess"):
        joint = hc.tl.align_modalities({"rna": sides["rna"], "protein": turned}, [], labels="kind")
    assert accuracy(joint) > 0.95
    assert joint.obs_names[0] == "rna 0 0-rna"


def test_without_links_cells_keep_their_distance_from_the_middle():
    rng = np.random.default_rng(0)
    time = rng.random(900) ** 2
    sides = {name: ad.AnnData(np.outer(time, [20, 0, 0, 0]) + rng.normal(size=(900, 4))) for name in "ab"}
    with pytest.warns(UserWarning, match="a guess"):
        joint = hc.tl.align_modalities(sides, [])
    assert abs(np.corrcoef(joint.obsm["X_joint"][:, 0], np.r_[time, time])[0, 1]) > 0.95


def test_a_type_with_no_counterpart_is_reported_and_gets_no_label(sides):
    sides["rna"] = sides["rna"][sides["rna"].obs["truth"] != 2]
    obs = hc.tl.align_modalities(sides, LINKS, labels="kind").obs
    lone = obs["truth"] == 2
    assert obs.loc[lone, "kind_predicted"].isna().mean() > 0.9
    assert obs.loc[~lone, "unmatched"].mean() < 0.05
    assert obs.loc[lone, "matched"].mean() < 0.8 < obs.loc[~lone, "matched"].mean()


def test_three_sides_in_a_mudata_with_batches_and_links_of_one_to_many(sides):
    mudata = pytest.importorskip("mudata")
    runs = {run: measure("image", [80] * 6, seed, seed * np.arange(32) % 3 / 2) for seed, run in enumerate("ab")}
    sides["image"] = ad.concat(runs, label="run")
    links = [(a, b, f"image {i}" if i > 1 else None) for i, (a, b) in enumerate(LINKS)]
    links += [(["rna 2", "rna 3"], ["protein 2", "protein 3"], None)]
    joint = hc.tl.align_modalities(mudata.MuData(sides), links, labels="kind", batch_key="run")
    assert min(accuracy(joint), accuracy(joint, "image")) > 0.9
    assert list(joint.obs["modality_batch"].cat.categories) == ["rna", "protein", "image | a", "image | b"]


def test_sparse_values_give_the_same_result_which_is_saved_and_feeds_the_other_tools(sides, tmp_path):
    expected = hc.tl.align_modalities(sides, LINKS).obsm["X_joint"]
    sides["rna"].X = sparse.csc_matrix(sides["rna"].X)
    hc.tl.align_modalities(sides, LINKS, labels="kind").write_h5ad(tmp_path / "joint.h5ad")
    joint = ad.read_h5ad(tmp_path / "joint.h5ad")
    np.testing.assert_allclose(joint.obsm["X_joint"], expected, atol=1e-6)
    for tool in (hc.tl.poincare_map, hc.tl.distr_reduction, hc.tl.hierarchy):
        tool(joint)
    assert joint.obs.groupby("prototype", observed=True)["modality"].nunique().mean() > 1.5


def test_features_that_a_side_did_not_measure_are_estimated(sides):
    joint, protein = hc.tl.align_modalities(sides, LINKS), sides["protein"]
    found = hc.get.imputed(joint, protein, "protein", ["protein 20", "protein 21"])
    expected = protein.to_df()[found.var_names].groupby(protein.obs["truth"]).mean().loc[sides["rna"].obs["truth"]]
    assert np.corrcoef(found.X[:1050].ravel(), expected.to_numpy().ravel())[0, 1] > 0.95
    np.testing.assert_allclose(found.X[1050:], protein.X[:, 20:22], rtol=1e-6)


@pytest.mark.parametrize(
    ("spoil", "links", "message"),
    [
        (lambda sides: sides.pop("rna"), LINKS, "two modalities"),
        (lambda sides: sides["rna"].X.__setitem__((3, 3), np.nan), LINKS, "'rna' has NaN"),
        (lambda sides: setattr(sides["rna"], "X", np.rint(np.exp(sides["rna"].X))), LINKS, "looks raw"),
        (lambda sides: sides["rna"].obs.insert(0, "modality", "nuclei"), LINKS, "of its own"),
        (lambda sides: None, [link[::-1] for link in LINKS], "no feature 'protein 0'"),
        (lambda sides: None, ["rna 0"], "A link names"),
    ],
)
def test_bad_input_is_refused_with_its_cause(sides, spoil, links, message):
    spoil(sides)
    with pytest.raises((ValueError, KeyError), match=message):
        hc.tl.align_modalities(sides, links)
