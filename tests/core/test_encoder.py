import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.stats import rankdata

from hypercell._core.encoder import rank_scores


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, sparse.csc_matrix])
def test_rank_scores_follow_scipys_ranks_through_ties_empty_rows_and_several_blocks(form):
    counts = np.random.default_rng(0).poisson(0.6, (5000, 20)).astype(float)
    counts[[3, 2047, -1]] = 0
    ranks = rankdata(np.where(counts > 0, counts, np.nan), axis=1, nan_policy="omit")
    scores = np.nan_to_num(1 - np.log1p(-ranks / ((counts > 0).sum(1, keepdims=True) + 1)))
    scores *= np.sqrt(20 / ((scores**2).sum(1, keepdims=True) + 1))
    assert_allclose(rank_scores(form(counts)).toarray(), scores, rtol=1e-6)
    assert_allclose(rank_scores(form(np.log1p(7 * counts))).toarray(), scores, rtol=1e-6)
