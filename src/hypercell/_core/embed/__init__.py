"""Embedding Euclidean rows in hyperbolic space."""

from hypercell._core.embed.ranking import embed_by_ranking
from hypercell._core.embed.spectral import SpectralEmbedding, fit_spectral
from hypercell._core.embed.stress import Descent

__all__ = ["Descent", "SpectralEmbedding", "embed_by_ranking", "fit_spectral"]
