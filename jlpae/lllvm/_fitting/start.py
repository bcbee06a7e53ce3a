"""Layouts to start from. EM keeps a good start, and does not find one by itself."""

from typing import Any

import jax
import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import eigsh
from sklearn.utils.extmath import svd_flip

import jlpae
from jlpae._geometry.edges import edge_lengths, length_matrix
from jlpae._geometry.scaling import isomap
from jlpae._math.programs import program
from jlpae._support.compat import enable_x64
from jlpae.lllvm._fitting.plan import Plan
from jlpae.lllvm._graph import Graph, edges_of, pieces_of

_LANDMARKS = 400
_DENSE_ROWS = 1000

Start = dict[str, Any]  # the arguments of either solver's `init`

# `jlpae.embed` is looked up late, since it is slow to load.
_embed = program(lambda key, rows, d: jlpae.embed(key, rows, n_components=d), static=("d",))


def make_start(plan: Plan, graph: Graph) -> Start:
    rows, d = plan.rows, plan.n_components
    if isinstance(plan.init, np.ndarray):
        return {"embedding": plan.init}
    if plan.init == "random":
        maps = np.random.default_rng(plan.seed).normal(size=(*rows.shape, d))
        return {"maps": maps, "gamma": 1.0}
    if plan.init == "layout":
        with enable_x64(False):
            return {"embedding": np.asarray(_embed(jax.random.key(plan.seed), rows, d=d), float)}
    return {"embedding": graph_layout(plan.init, rows, graph, d)}


def graph_layout(kind: str, rows: np.ndarray, graph: Graph, n_components: int) -> np.ndarray:
    """Isomap or Laplacian eigenmaps of each piece of this graph."""
    pieces, result = pieces_of(graph), np.zeros((len(rows), n_components))
    for piece in np.flatnonzero(np.bincount(pieces) > 1):
        members = np.flatnonzero(pieces == piece)
        part, d = graph[members][:, members], min(n_components, len(members) - 1)
        found = _isomap(rows[members], part, d) if kind == "isomap" else _eigenmaps(part, d)
        result[members, :d] = svd_flip(found, None)[0]  # so that equal data gives equal maps
    return result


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
