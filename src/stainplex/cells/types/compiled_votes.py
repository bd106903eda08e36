"""A forest's votes on the many cells of a slide."""

import numba
import numpy as np

ABREAST = 8
"""The cells that go down a tree together, so that the processor fetches their nodes at once."""


@numba.njit(nogil=True, cache=True)
def count_votes(
    values: np.ndarray,
    roots: np.ndarray,
    marker: np.ndarray,
    threshold: np.ndarray,
    left: np.ndarray,
    leaf_rows: np.ndarray,
    shares: np.ndarray,
) -> np.ndarray:
    """(cells, types). Indices are unsigned, or each would be tested for counting from the end."""
    votes, nodes = np.zeros((len(values), shares.shape[1])), np.empty(ABREAST, np.uint32)
    last = len(values) - 1
    for root in roots:
        for first in range(0, len(values), ABREAST):
            nodes[:], moving = root, True
            while moving:
                moving = False
                for lane in range(ABREAST):  # a fixed count, which the compiler unrolls
                    node, cell = nodes[lane], np.uint32(min(first + lane, last))
                    nodes[lane] = left[node] + (
                        values[cell, np.uint32(marker[node])] > threshold[node]
                    )
                    moving |= nodes[lane] != node
            for lane in range(min(ABREAST, len(values) - first)):
                row, cell = np.uint32(leaf_rows[nodes[lane]]), np.uint32(first + lane)
                for kind in range(shares.shape[1]):
                    votes[cell, kind] += shares[row, kind]
    return votes
