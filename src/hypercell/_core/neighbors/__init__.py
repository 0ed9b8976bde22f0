"""The one neighbour search, and the graphs made from it."""

from hypercell._core.cloud import Cloud
from hypercell._core.neighbors.graph import Graph
from hypercell._core.neighbors.lists import Neighbors
from hypercell._core.neighbors.search import (
    MAX_NEIGHBORS,
    Index,
    find_neighbors,
    nearest_row,
    ordered_neighbors,
    search,
)
from hypercell._core.neighbors.weights import entropic_graph, entropic_weights, fuzzy_graph, perplexity, vote

__all__ = [
    "MAX_NEIGHBORS",
    "Cloud",
    "Graph",
    "Index",
    "Neighbors",
    "entropic_graph",
    "entropic_weights",
    "find_neighbors",
    "fuzzy_graph",
    "nearest_row",
    "ordered_neighbors",
    "perplexity",
    "search",
    "vote",
]
