"""Send cells down the trees of a forest, and add up the shares of the leaves that they reach."""

from typing import Any, NamedTuple

import numpy as np

LEVELS_BETWEEN_SWEEPS = 4


class Trees(NamedTuple):
    """A `Forest`'s arrays, with each leaf's row of `shares`."""

    roots: np.ndarray
    marker: np.ndarray
    threshold: np.ndarray
    left: np.ndarray
    leaf_rows: np.ndarray
    shares: np.ndarray


def descend(trees: Trees, nodes: Any, flat: np.ndarray, starts: Any) -> Any:
    """One level, for one cell or for many. A cell's values begin at its start in `flat`."""
    return trees.left[nodes] + (flat[starts + trees.marker[nodes]] > trees.threshold[nodes])


def count_votes(trees: Trees, values: np.ndarray) -> np.ndarray:
    """(cells, types). All go down a tree together, and those at a leaf are swept out."""
    votes, flat = np.zeros((len(values), trees.shares.shape[1])), values.ravel()
    for root in trees.roots:
        cells, leaves = np.arange(len(values)), np.full(len(values), root)
        while len(cells):
            nodes, starts = leaves[cells], cells * values.shape[1]
            for _ in range(LEVELS_BETWEEN_SWEEPS):
                nodes = descend(trees, nodes, flat, starts)
            leaves[cells] = nodes
            cells = cells.compress(trees.left[nodes] != nodes)
        votes += trees.shares.take(trees.leaf_rows[leaves], axis=0)
    return votes
