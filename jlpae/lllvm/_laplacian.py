"""Solves and selected entries of the inverse of a large sparse Laplacian.

A breadth-first search sorts the rows into levels that touch only the levels next to them, so the
matrix is block tridiagonal. On a sheet of n points a level holds about √n of them. Unlike a
general sparse factorisation, this tells its memory in advance, and it gives the entries of the
inverse between rows up to two hops apart exactly.
"""

import itertools

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import csgraph

from jlpae.lllvm._graph import Graph, pieces_of

_MIN_BLOCK = 48  # narrower levels are merged: Python's overhead would outweigh their arithmetic


def find_levels(graph: Graph) -> tuple[np.ndarray, list[slice]]:
    """The rows in the order of their levels, and the span of each level in that order."""
    pieces = pieces_of(graph)
    depth = np.zeros(len(pieces))
    for _ in range(3):  # each search starts where the last ended; from a far end, levels are narrow
        order = np.lexsort((-depth, pieces))
        roots = order[np.searchsorted(pieces[order], np.arange(pieces.max() + 1))]
        depth = csgraph.dijkstra(graph, unweighted=True, indices=roots, min_only=True)
    order = np.lexsort((depth, pieces))
    bounds = [0]
    for start in np.flatnonzero(np.diff(depth[order]) != 0) + 1:
        if start - bounds[-1] >= _MIN_BLOCK:
            bounds.append(int(start))
    return order, [slice(a, b) for a, b in itertools.pairwise([*bounds, len(order)])]


class Factor:
    """Of a positive definite matrix whose off-diagonal entries lie on the graph's edges."""

    def __init__(self, matrix: sparse.csr_array, order: np.ndarray, spans: list[slice]) -> None:
        self.order, self.spans, matrix = order, spans, matrix[order][:, order]
        self.places = np.argsort(order)
        self.below = below = [matrix[b, a] for a, b in itertools.pairwise(spans)]
        self.above = [sparse.csr_array(block.T) for block in below]
        self.inverses: list[np.ndarray] = []  # of each level's Schur complement
        self.log_det = 0.0
        for level, span in enumerate(spans):
            schur = matrix[span, span].toarray()
            if level:
                schur -= below[level - 1] @ (below[level - 1] @ self.inverses[-1]).T
            root = linalg.cholesky(schur, lower=True, check_finite=False)
            self.log_det += 2 * np.log(np.diagonal(root)).sum()
            lower = linalg.lapack.dpotri(root, lower=True, overwrite_c=True)[0]
            self.inverses.append(np.ascontiguousarray(lower + np.tril(lower, -1).T))

    def solve(self, right: np.ndarray) -> np.ndarray:
        """The inverse times (n, m) `right`."""
        x, spans = right[self.order], self.spans
        for level, span in enumerate(spans):
            if level:
                x[span] -= self.below[level - 1] @ x[spans[level - 1]]
            x[span] = self.inverses[level] @ x[span]
        for level in reversed(range(len(spans) - 1)):
            x[spans[level]] -= self.inverses[level] @ (self.above[level] @ x[spans[level + 1]])
        return x[self.places]

    def inverse_entries(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Entries (rows[k], columns[k]) of the inverse, for pairs at most two hops apart."""
        first, second = np.sort(self.places[np.stack([rows, columns])], axis=0)
        order, bounds = np.argsort(first), [span.start for span in self.spans]
        cuts = [*np.searchsorted(first[order], bounds), len(order)]
        entries = np.empty(len(rows))
        # The band is blocks (l, l), (l, l + 1) and (l, l + 2) of the inverse, side by side.
        band = next_two = self.inverses[-1]
        for level in reversed(range(len(self.inverses))):
            if level < len(self.above):
                inverse, above = self.inverses[level], self.above[level]
                off_diagonal = -inverse @ (above @ next_two)
                diagonal = inverse - inverse @ (above @ off_diagonal[:, : above.shape[1]].T)
                band = np.hstack([diagonal, off_diagonal])
                next_two = band[:, : sum(above.shape)]
            here = order[cuts[level] : cuts[level + 1]]
            entries[here] = band[first[here] - bounds[level], second[here] - bounds[level]]
        return entries
