"""Which populations are more or less abundant in a condition.

A leaf is a small group of cells that always stay together, and every population is a set of leaves. The default
populations hold each leaf once, a family joins several of them, and each has up to two parts. Among nested populations
that change, the one with the strongest evidence is the finding.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from hypercell._core.compare.counts import count_effects, robust_offsets
from hypercell._core.compare.design import Design
from hypercell._core.compare.discoveries import DEFAULT, PART, Nesting, discover, shared_p_values, simes
from hypercell._core.compare.linear_model import Effects


def abundance_effects(counts: np.ndarray, nesting: Nesting, designs: Sequence[Design]) -> Effects:
    """Estimate each population's log2 change in each comparison. The arrays have shape (populations, comparisons).

    Each comparison has one of the `designs`. `counts`, of shape (populations, replicates), has the numbers of cells.
    The offsets come from the default populations alone, which hold each cell once. A population with no cell in a
    comparison is not tested there.
    """
    effects = Effects.untested((len(counts), len(designs)))
    for column, design in enumerate(designs):
        compared = counts[:, design.replicates]
        present = compared.sum(1) > 0
        offsets = robust_offsets(compared[present & (nesting.kinds == DEFAULT)], design)
        effects.fill((present, column), count_effects(compared[present], offsets, design))
    return effects


def reported_populations(nesting: Nesting, finding: np.ndarray) -> np.ndarray:
    """Give each leaf the population whose result its cells show, shape (leaves,).

    `finding`, of shape (populations,), is a column of `Discoveries.finding`. A leaf shows the finding that it lies in.
    If the finding is the other part of the leaf's default population, the leaf shows its own part. In all other cases
    it shows its default population.
    """
    defaults = nesting.defaults[nesting.members[nesting.defaults].argmax(0)]
    shown = np.where(finding[defaults] >= 0, finding[defaults], defaults)
    is_split = nesting.kinds[shown] == PART
    for part in np.flatnonzero(nesting.kinds == PART):
        shown[is_split & nesting.members[part]] = part
    return shown


def fdr_of_any_difference(nesting: Nesting, effects: Effects) -> np.ndarray:
    """Test whether each population changes in any comparison, and give each leaf its population's rate."""
    fdr, finding = discover(nesting, simes(shared_p_values(nesting, effects))[:, None])
    return fdr[reported_populations(nesting, finding[:, 0]), 0]


def clearest_change(nesting: Nesting, effects: Effects, finding: np.ndarray) -> np.ndarray:
    """Give each leaf its population's change in the comparison where that has the lowest p-value.

    `effects` and `finding` have shape (populations, comparisons), and the result has shape (leaves,).
    """
    shown = np.array([reported_populations(nesting, column) for column in finding.T]).T
    changes, p_values = (np.take_along_axis(values, shown, 0) for values in (effects.change, effects.p_value))
    return changes[np.arange(len(shown)), np.nan_to_num(p_values, nan=np.inf).argmin(1)]
