"""Timings, and the papers' experiments. Run each as `python -m benchmarks.NAME` from the repository's root."""
