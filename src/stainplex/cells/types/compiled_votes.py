"""A forest's votes on the many cells of a slide.

Each process compiles it anew, as numba's cache fails where it has no folder to write to.
"""

import numba
import numpy as np

from stainplex.cells.types.votes import Trees, descend

ABREAST = 8
"""The cells that go down a tree together, so that the processor fetches their nodes at once."""
INDEX = np.uint32
"""A signed one would be tested, at each use, for counting from the end."""

_descend = numba.njit(inline="always")(descend)


@numba.njit(nogil=True)
def count_votes(trees: Trees, values: np.ndarray) -> np.ndarray:
    (cells, markers), types = values.shape, trees.shares.shape[1]
    votes, flat, nodes = np.zeros((cells, types)), values.ravel(), np.empty(ABREAST, INDEX)
    for root in trees.roots:
        for first in range(0, cells, ABREAST):
            nodes[:], moving = root, True
            while moving:
                moving = False
                for lane in range(ABREAST):  # a fixed count, which the compiler unrolls
                    node, start = nodes[lane], INDEX(min(first + lane, cells - 1) * markers)
                    nodes[lane] = _descend(trees, node, flat, start)
                    moving |= nodes[lane] != node
            for lane in range(min(ABREAST, cells - first)):
                row, cell = trees.leaf_rows[nodes[lane]], INDEX(first + lane)
                for kind in range(types):
                    votes[cell, kind] += trees.shares[row, kind]
    return votes
