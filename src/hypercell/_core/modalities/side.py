"""One modality as the fit sees it: its own principal components, its linked features, and prototypes of both."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hypercell._backend import pooling
from hypercell._core.clusters import Clusters
from hypercell._core.sizes import FEW_CLUSTERS, N_COMPS, POPULATION_CELLS


@dataclass(frozen=True)
class Side:
    """A sample of one modality's cells."""

    axes: np.ndarray  # from features to components
    links: np.ndarray  # from features to links, in standard deviations; 0 for a link that this side lacks
    cells: np.ndarray  # their components
    member: np.ndarray  # each cell's prototype
    linked: np.ndarray  # each cell's links

    @classmethod
    def of(cls, x: np.ndarray, links: np.ndarray, rng: np.random.Generator) -> Side:
        """Summarise rows of features by their own geometry. Each column of `links` marks features to add up."""
        from sklearn.utils.extmath import randomized_svd

        centered = x - x.mean(0)
        axes = randomized_svd(centered, min(N_COMPS, *x.shape), random_state=rng.integers(2**31))[2].T
        comps = centered @ axes
        radius = np.sqrt(comps.var(0).sum())
        axes, comps = axes / radius, comps / radius

        # A linked gene that most cells miss would sort them by luck, so it is read from the components that much.
        measured = x @ links
        predicting = axes @ np.linalg.lstsq(comps, measured, rcond=1e-6)[0]
        links = links + (measured == 0).mean(0) * (predicting - links)
        linked = x @ links
        deviations = np.where(np.ptp(linked, axis=0) > 0, linked.std(0), np.inf)

        size = min(len(x) // FEW_CLUSTERS, POPULATION_CELLS)
        member = Clusters.of(comps, len(x), size, rng).member
        return cls(axes, links / deviations, comps + x.mean(0) @ axes, member, linked / deviations)

    @property
    def shares(self) -> np.ndarray:
        """Each prototype's share of the cells."""
        return np.bincount(self.member) / len(self.member)

    def means(self, values: np.ndarray) -> np.ndarray:
        """Average the cells' values over each prototype."""
        return pooling(self.member, self.member.max() + 1, float) @ values / np.bincount(self.member)[:, None]

    def weights(self, masses: np.ndarray) -> np.ndarray:
        """Share out the prototypes' masses among their cells."""
        return (masses / np.bincount(self.member))[self.member]
