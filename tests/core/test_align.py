"""The loss, the shift and the field, each on its own."""

import numpy as np
import pytest
from helpers import blobs, nearest, overlap
from numpy.testing import assert_allclose

from hypercell._core.align.batch import POPULATIONS, Batch
from hypercell._core.align.field import Bending, bend
from hypercell._core.align.loss import FLOOR, UNMATCHED, Target
from hypercell._core.align.shift import Shift, fit_shift, starts


def batch(sizes, seed, move=lambda x, label: x):
    x, label = blobs(sizes, seed=seed)
    order = np.random.default_rng(seed).permutation(len(x))
    return Batch.of(move(x, label)[order] / 10, 0 * label, seed), x[order] / 10, label[order]


@pytest.fixture(scope="module")
def target():
    return Target(batch([500, 500, 500, 500, 0], 0)[0].cells, POPULATIONS, np.random.default_rng(0))


def test_a_population_of_twelve_times_the_cells_counts_for_little_more():
    found, _, label = batch([2400, 200, 200], 1)
    totals = np.bincount(label, found.cells.weights)
    assert totals.max() < 3 * totals.min()


def test_the_loss_ignores_proportions_and_charges_a_fixed_price_for_a_type_without_a_counterpart(target):
    assert target.compare(batch([1200, 100, 0, 300, 0], 1)[0].cells).loss < 0.4
    alone = batch([0, 0, 0, 0, 500], 1)[0].cells
    for cells in (alone, alone.at(alone.points + 5)):
        assert target.compare(cells).loss == pytest.approx(np.log1p(UNMATCHED / FLOOR), abs=0.05)


@pytest.mark.parametrize(("scale", "sizes"), [(1, [300, 100, 300, 50, 1500]), (0.6, [400, 400, 400, 400, 0])])
def test_the_shift_undoes_a_planted_one_even_beside_a_large_private_type(target, scale, sizes):
    found, clean, _ = batch(sizes, 1, lambda x, _: scale * x + 1)
    settled = [fit_shift(found.cells, target, start) for start in starts(found.cells, target.others)]
    shift, left = min(settled, key=lambda pair: pair[1].loss)
    assert_allclose(shift(found.cells.points), clean, atol=0.04)
    assert left.loss < target.compare(found.cells).loss - 1


def test_the_field_undoes_each_types_own_shift_leaves_a_private_type_and_obeys_its_stiffness(target):
    shifts = np.random.default_rng(3).normal(size=(5, 10)) * [[0.6], [0.6], [0.6], [0.6], [0]]
    found, clean, label = batch([400] * 5, 1, lambda x, label: x + shifts[label])
    x, kept = found.cells.points, []
    for stiffness in (1000, 1):
        field, _ = bend(found, x, x, target, Bending(stiffness), np.random.default_rng(0))
        kept.append(overlap(nearest(x + field(x)), nearest(x)))
    before, after = (np.linalg.norm(z - clean, axis=1) for z in (Shift()(x), x + field(x)))
    assert after[label < 4].mean() < 0.35 * before[label < 4].mean()
    assert after[label == 4].mean() < 0.5 * before[label < 4].mean()
    assert kept[0] > kept[1] > 0.85
