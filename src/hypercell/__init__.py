"""Hyperbolic embedding, batch alignment, maps and metacells for single-cell data."""
