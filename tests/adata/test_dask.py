import shutil

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
import zarr
from helpers import analyse, is_lorentz, make
from numpy.testing import assert_allclose
from scipy import sparse

import hypercell as hc

da, distributed = pytest.importorskip("dask.array"), pytest.importorskip("distributed")
WORKER_BYTES = 600e6


@pytest.fixture(scope="module")
def cluster():
    options = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": WORKER_BYTES, "dashboard_address": None}
    with distributed.LocalCluster(host="127.0.0.1", **options) as workers, distributed.Client(workers) as client:
        yield client


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_matrix])
def test_lazily_read_results_equal_those_in_memory(cluster, cells, analysed, store, tmp_path):
    pytest.importorskip("xarray")
    cells.X, cells.layers["counts"] = store(cells.X), store(cells.layers["counts"])
    cells.write_zarr(tmp_path / "cells.zarr")
    lazy, query = (ad.experimental.read_lazy(tmp_path / "cells.zarr") for _ in range(2))
    lazy.X = query.X = lazy.X.rechunk((250, -1))
    hc.tl.hyperbolic_embed(lazy)
    hc.tl.hpa_align(lazy, "batch")
    for key in ("X_lorentz", "X_lorentz_hpa"):
        assert isinstance(lazy.obsm[key], da.Array)
        assert_allclose(lazy.obsm[key].compute(), analysed.obsm[key], atol=1e-6)

    for adata in (query, cells):
        hc.tl.project(adata, analysed, labels="branch")
    assert isinstance(query.obsm["X_poincare"], da.Array)
    assert_allclose(query.obsm["X_poincare"].compute(), cells.obsm["X_poincare"], atol=1e-5)
    ours, expected = (hc.get.metacells(adata, layer="counts", obs_keys="branch_predicted") for adata in (query, cells))
    assert (ours.X != expected.X).nnz == 0
    pd.testing.assert_frame_equal(ours.obs, expected.obs)


def test_lazy_blocks_run_on_the_backend_that_was_chosen(backend, cells, analysed):
    cells.X = da.from_array(cells.X, (250, 20))
    hc.tl.hyperbolic_embed(cells)
    scheduler = "synchronous" if backend == "stand-in" else "threads"  # the stand-in does not reach Dask's threads
    assert_allclose(cells.obsm["X_lorentz"].compute(scheduler=scheduler), analysed.obsm["X_lorentz"], atol=1e-8)


def test_a_store_three_times_the_workers_memory_goes_through(cluster, tmp_path):
    block, n_blocks = hc.datasets.tree(1000, n_genes=1000), 450
    rows = da.from_array(block.X.astype(float), -1)
    x = da.concatenate([rows + i * 1e-3 for i in range(n_blocks)])
    store = zarr.create_array(tmp_path / "x.zarr", shape=x.shape, chunks=x.chunksize, dtype=x.dtype, compressors=None)
    da.store(x, store, lock=False)
    atlas = make(da.from_zarr(tmp_path / "x.zarr"), batch=np.tile(block.obs["batch"].to_numpy(), n_blocks))
    atlas.var_names = block.var_names
    assert atlas.X.nbytes >= 3 * 2 * WORKER_BYTES
    workers = set(cluster.scheduler_info()["workers"])

    atlas.obsm["X_few"] = atlas.X[:, :8]
    hc.tl.hyperbolic_embed(atlas, use_rep="X_few")
    hc.tl.hpa_align(atlas, "batch")
    assert is_lorentz(atlas.obsm["X_lorentz_hpa"][-1000:].compute())
    sc.pp.pca(block, n_comps=8)
    hc.tl.project(atlas, analyse(block))
    meta = hc.get.metacells(atlas, func="mean")
    assert meta.obs["size"].to_numpy() @ meta.X[:, 0].toarray()[:, 0] / atlas.n_obs == pytest.approx(
        block.X[:, 0].mean(dtype=float) + (n_blocks - 1) / 2e3
    )
    assert set(cluster.scheduler_info()["workers"]) == workers
    shutil.rmtree(tmp_path)


def test_a_large_store_in_columns_is_refused_before_it_is_read():
    adata = ad.AnnData(da.zeros((100_000, 20_000), chunks=(-1, 1000)))
    with pytest.raises((ValueError, MemoryError), match="Save it as CSR"):
        hc.tl.hyperbolic_embed(adata, use_rep="X")
