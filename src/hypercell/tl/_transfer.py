"""Giving new cells a reference's labels, in levels where those nest."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from hypercell._adata.labels import Labels
from hypercell._adata.reader import Source
from hypercell._adata.reference_neighbors import ReferenceNeighbors
from hypercell._adata.table import Table
from hypercell._core.novelty import NOVEL
from hypercell.tl._replay import Replay

CALIBRATION_CELLS, CALIBRATION_POOL = 2000, 30_000  # left out in turn, and voting on them
PRIOR_CELLS = 5.0  # imaginary ones at each of 20 shares
UNSURE = 0.3  # a subtype with less confidence is left open


def _calibrated(shares: np.ndarray, trial: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Turn shares of the vote into chances, by how often the `trial` votes for reference cells were `right`."""
    from sklearn.linear_model import LogisticRegression

    def odds(shares: np.ndarray) -> np.ndarray:
        return np.log((shares + 0.03) / (1.03 - shares))[:, None]

    # Imaginary cells that are right as often as their share says keep a clean reference from promising certainty.
    usual = np.linspace(0.3, 0.98, 20)
    right = np.r_[right, np.repeat([True, False], len(usual))]
    weights = np.r_[np.ones(len(trial)), PRIOR_CELLS * usual, PRIOR_CELLS * (1 - usual)]
    return LogisticRegression().fit(odds(np.r_[trial, usual, usual]), right, weights).predict_proba(odds(shares))[:, 1]


def _trial(theirs: Source, labels: Labels, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Let reference cells be voted on by the others. Give the winning shares, and whether they were right."""
    if len(known) < 3:
        return np.zeros(0), np.zeros(0, bool)
    pool = theirs.table.sample(CALIBRATION_POOL, 0, known)
    cells = theirs.table.take(pool)
    neighbors = ReferenceNeighbors.of(
        Table(cells[:CALIBRATION_CELLS]), cells, hyperbolic=theirs.hyperbolic
    ).without_first()
    winners, shares = neighbors.vote(labels[pool])
    return shares, winners.codes == labels.codes[pool[:CALIBRATION_CELLS]]


def _families(fine: Labels, coarse: Labels) -> np.ndarray | None:
    """Give each fine label its coarse one, if the first nest within the second."""
    both = (fine.codes >= 0) & (coarse.codes >= 0)
    families, shares = coarse[both].majority(fine.codes[both], len(fine))
    return families if len(coarse) < len(fine) and (shares == 1).all() else None


def transfer(replay: Replay, wanted: Mapping[str, Labels]) -> Iterator[tuple[str, pd.Categorical, np.ndarray]]:
    """Yield each column's predictions and confidences. A finer column keeps within what coarser ones gave."""
    theirs = replay.theirs(replay.space)
    coverage = replay.coverage
    given: dict[str, np.ndarray] = {}
    for name, labels in sorted(wanted.items(), key=lambda item: len(item[1])):
        known = np.flatnonzero(labels.codes >= 0)
        if len(known) == len(labels.codes):
            neighbors = replay.neighbors(replay.space)
        else:
            neighbors = ReferenceNeighbors.of(
                replay.aligned(replay.space), theirs.table.take(known), hyperbolic=theirs.hyperbolic
            )
        winners, shares = neighbors.vote(labels[known])
        confidence = _calibrated(shares, *_trial(theirs, labels, known))
        is_family = any(_families(other, labels) is not None for other in wanted.values())
        confidence *= coverage.aligned * (~coverage.distant if is_family else coverage.known)
        withheld = coverage.distant.copy() if is_family else coverage.novelty > NOVEL
        for above, codes in given.items():
            if (families := _families(labels, wanted[above])) is not None:
                withheld |= (families[winners.codes] != codes) | (confidence < UNSURE)
        given[name] = np.where(withheld, -1, winners.codes)
        yield name, labels.named(given[name]), confidence
