"""Comparing groups of samples: one linear model, applied to counts of cells and to expression."""
