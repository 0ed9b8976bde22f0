"""Embedding Euclidean rows in hyperbolic space."""

from hypercell._core.embed.spectral import SAMPLE_SIZE, SpectralEmbedding, fit_spectral

__all__ = ["SAMPLE_SIZE", "SpectralEmbedding", "fit_spectral"]
