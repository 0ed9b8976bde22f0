"""Public data, downloaded once and checked against its checksums, and a simulation that needs no network.

Downloads are kept in the folder that the environment variable `HYPERCELL_DATA` names, or else in the user's cache.
"""

from hypercell.datasets._public import (
    bcr_xl,
    breast_cancer,
    cytof,
    fcs_files,
    pancreas,
    pbmc,
    snareseq,
    teaseq,
    west_nile,
)
from hypercell.datasets._tree import tree

__all__ = [
    "bcr_xl",
    "breast_cancer",
    "cytof",
    "fcs_files",
    "pancreas",
    "pbmc",
    "snareseq",
    "teaseq",
    "tree",
    "west_nile",
]
