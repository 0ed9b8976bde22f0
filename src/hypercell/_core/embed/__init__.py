"""Embedding Euclidean rows in hyperbolic space."""
