import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import anndata as ad
import numpy as np
import pytest
from helpers import same_share
from numpy.testing import assert_allclose

import hypercell as hc
from hypercell.datasets import _public


def test_the_tree_is_seeded_and_its_branches_are_planted():
    adata = hc.datasets.tree(700, n_genes=30, n_batches=2, depth=2)
    assert (adata.X == hc.datasets.tree(700, n_genes=30, n_batches=2, depth=2).X).all()
    assert_allclose(np.expm1(adata.X), adata.layers["counts"], rtol=1e-5)
    assert same_share(adata.X, adata.obs["branch"]).mean() > 0.8
    assert adata.obs["time"][adata.obs["branch"] == "stem"].max() < adata.obs["time"][adata.obs["branch"] == "A"].min()


def test_cytof_and_snareseq_equal_the_prepared_tasks(shared):
    for ours, name in [(hc.datasets.cytof(2, "baseline"), "cytof_p2_bt"), (hc.datasets.snareseq(), "snareseq")]:
        task = ad.read_h5ad(shared / "tasks" / f"{name}.h5ad")
        assert_allclose(ours.X, task.X, rtol=1e-5, atol=1e-6)
        assert sorted(ours.obs["cell_type"].value_counts()) == sorted(task.obs["label"].value_counts())


def test_the_breast_cohorts_share_252_genes_and_bcl2_follows_er_status(shared):
    pytest.importorskip("rdata")
    merged = hc.pp.merge_cohorts(hc.datasets.breast_cancer())
    assert merged.shape == (2424, 252)
    assert merged.obs["subtype"].count() == 2186
    bcl2 = (
        merged.to_df()["BCL2"].groupby([merged.obs["batch"], merged.obs["er_status"]], observed=True).mean().unstack()
    )
    assert (bcl2["Positive"] > bcl2["Negative"] + 0.8).all()


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A server on loopback, which the registry points at; and the cache."""
    served, cache = tmp_path / "served", tmp_path / "cache"
    served.mkdir()
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=served))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    entry = f"a.csv {hashlib.sha256(b'whole').hexdigest()} http://127.0.0.1:{server.server_port}/a.csv"
    (tmp_path / "registry.txt").write_text(entry)
    monkeypatch.setattr(_public, "files", lambda _: tmp_path)
    monkeypatch.setenv("HYPERCELL_DATA", str(cache))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield served / "a.csv", cache
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("content", [None, b"who"])
def test_a_failed_or_corrupt_download_keeps_nothing_and_can_be_retried(mirror, content):
    served, cache = mirror
    if content:
        served.write_bytes(content)
    with pytest.raises(OSError, match=r"intact a\.csv"):
        _public._fetch("a.csv")
    assert not list(cache.iterdir())
    served.write_bytes(b"whole")
    assert _public._fetch("a.csv") == str(cache / "a.csv")
