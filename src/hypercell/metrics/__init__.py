"""Checking results. Large data is scored on a random sample, so memory is bounded."""

from hypercell.metrics._alignment import alignment_report
from hypercell.metrics._markers import marker_distances
from hypercell.metrics._paper import discrepancy, knn_auc, mmd
from hypercell.metrics._prototypes import prototype_report

__all__ = ["alignment_report", "discrepancy", "knn_auc", "marker_distances", "mmd", "prototype_report"]
