"""The paper's formulas in plain NumPy and SciPy, written without regard to speed."""

import numpy as np
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import pdist, squareform
from scipy.stats import entropy, spearmanr


def distances(x, metric="euclidean"):
    return squareform(pdist(np.reshape(x, (len(x), -1)).astype(float), metric))


def cknn(d, k=9, delta=1.0):
    radius = np.sort(d, axis=1)[:, k]
    return (d**2 <= delta**2 * np.outer(radius, radius) * (1 + 1e-12)) & ~np.eye(len(d), dtype=bool)


def knn(d, k=9):
    graph = np.zeros(d.shape, bool)
    for i, row in enumerate(d):
        graph[i, np.argsort(row)[1 : k + 1]] = True
    return graph | graph.T


def tree(d):
    # SciPy reads 0 as "no edge", and adding a constant to all edges keeps the tree.
    graph = minimum_spanning_tree(d + 1 - np.eye(len(d))).toarray() > 0
    return graph | graph.T


def equation_1(x, z, graph, scale=1.0):
    d_x, d_z = distances(x), distances(z)
    if graph is tree:
        edges = [*np.argwhere(graph(d_x)), *np.argwhere(graph(d_z))]
    else:
        edges = np.argwhere(graph(d_x) | graph(d_z))
    return np.mean([(d_x[i, j] - scale * d_z[i, j]) ** 2 for i, j in edges])


def sne(x, z, length):
    total = 0
    for i, (a, b) in enumerate(zip(distances(x), distances(z), strict=True)):
        p, q = (1 / (1 + np.delete(row, i) ** 2 / length**2) for row in (a, b))
        total += (entropy(p, q) + entropy(q, p)) / 2
    return total / len(x)


def scores(x, z, k=9):
    n = len(x)
    d_x, d_z = distances(x), distances(z)

    def others(d, i):
        return sorted((j for j in range(n) if j != i), key=lambda j: d[i, j])

    def rank_figures(d_near, d_rank):
        error = excess = kept = 0
        for i in range(n):
            ranking = others(d_rank, i)
            for place, j in enumerate(others(d_near, i)[:k], 1):
                rank = ranking.index(j) + 1
                error += abs(rank - place) / place
                excess += max(rank - k, 0)
                kept += rank <= k
        worst = n * sum(abs(n - 2 * j + 1) / j for j in range(1, k + 1))
        return error / worst, 1 - 2 * excess / (n * k * (2 * n - 3 * k - 1)), kept / (n * k)

    edges = tuple(np.transpose([(i, j) for i in range(n) for j in others(d_x, i)[:k]]))
    radii = [np.log(np.sort(d)[:, 1 : k + 1].mean(1) + 1e-9) for d in (d_x, d_z)]
    return {
        **dict(zip(["mrre_zx", "trustworthiness", "recall"], rank_figures(d_z, d_x), strict=True)),
        **dict(zip(["mrre_xz", "continuity"], rank_figures(d_x, d_z)[:2], strict=True)),
        "local": np.corrcoef(d_x[edges], d_z[edges])[0, 1],
        "density": np.corrcoef(*radii)[0, 1],
        "global": spearmanr(squareform(d_x)[::7], squareform(d_z)[::7])[0],
    }


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def wrapped(a, b):
    """The distance between two rows of angles in radians. Works in NumPy and in JAX."""
    return (((a - b + np.pi) % (2 * np.pi) - np.pi) ** 2).sum() ** 0.5
