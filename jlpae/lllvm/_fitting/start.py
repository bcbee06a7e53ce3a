"""Layouts to start from. EM keeps a good start, and does not find one by itself."""

import jax
import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import eigsh

from jlpae._geometry.edges import edge_lengths, length_matrix
from jlpae._geometry.scaling import isomap
from jlpae._support.compat import enable_x64
from jlpae.lllvm._graph import Graph, edges_of, pieces_of

STARTS = ("isomap", "spectral", "layout", "random")
_LANDMARKS = 400
_DENSE_ROWS = 1000


def layout(
    kind: str, rows: np.ndarray, graph: Graph, n_components: int, seed: int = 0
) -> np.ndarray:
    """The auto-encoder's layout, or Isomap or Laplacian eigenmaps of each piece of this graph."""
    if kind == "layout":
        return _free_points(rows, n_components, seed)
    pieces, result = pieces_of(graph), np.zeros((len(rows), n_components))
    for piece in np.flatnonzero(np.bincount(pieces) > 1):
        members = np.flatnonzero(pieces == piece)
        part, d = graph[members][:, members], min(n_components, len(members) - 1)
        found = _isomap(rows[members], part, d) if kind == "isomap" else _eigenmaps(part, d)
        result[members, :d] = fix_signs(found)
    return result


def fix_signs(columns: np.ndarray) -> np.ndarray:
    """An eigenvector's sign is arbitrary; fixing it lets equal data give equal maps."""
    largest = columns[np.abs(columns).argmax(axis=0), np.arange(columns.shape[1])]
    return columns * np.where(largest < 0, -1, 1)


def _free_points(rows: np.ndarray, d: int, seed: int) -> np.ndarray:
    from jlpae.layout._embed import embed  # brings Flax, which is slow to load

    with enable_x64(False):
        return np.asarray(embed(jax.random.key(seed), rows, n_components=d), float)


def _isomap(rows: np.ndarray, graph: Graph, d: int) -> np.ndarray:
    """Classical scaling of path lengths; beyond 400 rows, of those to landmarks."""
    n, edges = len(rows), edges_of(graph)
    landmarks = np.sort(np.random.default_rng(0).permutation(n)[: max(_LANDMARKS, 2 * d)])
    return isomap(length_matrix(edges, edge_lengths(rows, edges), n), landmarks, d)


def _eigenmaps(graph: Graph, d: int) -> np.ndarray:
    n, root = graph.shape[0], sparse.diags_array(graph.sum(axis=1) ** -0.5)
    laplacian = sparse.eye_array(n) - root @ graph @ root
    if n <= _DENSE_ROWS:
        values, vectors = linalg.eigh(laplacian.toarray())
    else:
        guess = np.random.default_rng(0).normal(size=n)
        values, vectors = eigsh(laplacian.tocsc(), d + 1, sigma=-1e-6, v0=guess)
    return root @ vectors[:, np.argsort(values)[1 : d + 1]]
