"""The model written out with dense matrices and double sums, for tests to compare with."""

import functools

import jax
import numpy as np
from scipy.sparse.csgraph import connected_components
from sklearn.neighbors import kneighbors_graph

# Small cases spend their time compiling, not running.
quick_jit = functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


def random_case(n, n_features, n_pieces, seed, k=3):
    """Rows near a curve, centred and of magnitude 1, and a graph with this many components."""
    rng = np.random.default_rng(seed)
    t = rng.uniform(-1, 1, (n, 1))
    y = np.sin(t * rng.normal(size=n_features) + rng.normal(size=n_features))
    y += 0.05 * rng.normal(size=y.shape)
    graph = np.zeros((n, n))
    for piece in np.array_split(rng.permutation(n), n_pieces):
        piece = piece[np.argsort(t[piece, 0])]
        graph[np.ix_(piece, piece)] = kneighbors_graph(y[piece], min(k, len(piece) - 1)).toarray()
        graph[piece[:-1], piece[1:]] = 1
    y -= y.mean(axis=0)
    return y / np.abs(y).max(), np.maximum(graph, graph.T)


def laplacian(graph):
    return np.diag(graph.sum(axis=1)) - graph


def same_piece(graph):
    labels = connected_components(graph)[1]
    return (labels[:, None] == labels).astype(float)


def edge_phi(graph, moment, sign):
    """Φ in its edge form, block by block."""
    n, (i, j) = len(graph), np.nonzero(np.triu(graph))
    signed = np.eye(n)[i] - np.eye(n)[j]
    projection = signed @ np.linalg.pinv(laplacian(graph), hermitian=True, rtol=1e-10) @ signed.T
    outer, inner = (signed, abs(signed)) if sign > 0 else (abs(signed), signed)
    starts = range(0, len(moment), n)
    blocks = [[moment[r : r + n, s : s + n] for s in starts] for r in starts]
    return np.block(
        [[outer.T @ (projection * (inner @ w @ inner.T)) @ outer for w in row] for row in blocks]
    )


def elbo(graph, y, q, epsilon):
    """The closed form, for an exact state `q`."""
    (n, d), n_features = q.embedding.shape, y.shape[1]
    lap, together = laplacian(graph), same_piece(graph)
    m, maps = q.embedding.T.reshape(-1, 1), q.maps.transpose(2, 0, 1).reshape(n * d, -1)
    r, s = q.embedding_covariance + m @ m.T, n_features * q.map_covariance + maps @ maps.T
    steps = q.embedding[:, None] - q.embedding
    e = np.einsum("ij,ijyr,ijr->iy", graph, q.maps[:, None] + q.maps, steps)
    misfit = np.vdot(y, lap @ y - e) + np.vdot(edge_phi(graph, r, -1), s) / 4
    result = -q.gamma * misfit - epsilon / 2 * np.vdot(y, together @ y)
    result -= n_features * log_normaliser(epsilon * together + 2 * q.gamma * lap)
    for prior, moment, covariance, count in [
        (q.alpha * np.eye(n) + 2 * lap, r, q.embedding_covariance, 1),
        (epsilon * together + 2 * lap, s, q.map_covariance, n_features),
    ]:
        prior = np.kron(np.eye(d), prior)
        log_det = np.linalg.slogdet(prior)[1] + np.linalg.slogdet(covariance)[1]
        result -= (np.vdot(prior, moment) - count * (n * d + log_det)) / 2
    return result


def data_energy(graph, y, maps, x, gamma, epsilon):
    """Minus the unnormalised log p(y | C, x). Each argument may have leading axes."""
    i, j = np.nonzero(graph)
    predicted = np.einsum("...eyr,...er->...ey", maps[..., i, :, :], x[..., j, :] - x[..., i, :])
    errors = y[..., j, :] - y[..., i, :] - predicted
    sums = np.einsum("...iy,ij,...jy->...", y, same_piece(graph), y)
    return epsilon / 2 * sums + gamma / 2 * (errors**2).sum(axis=(-1, -2))


def embedding_energy(graph, x, alpha):
    i, j = np.nonzero(graph)
    roughness = ((x[..., i, :] - x[..., j, :]) ** 2).sum(axis=(-1, -2))
    return alpha / 2 * (x**2).sum(axis=(-1, -2)) + roughness / 2


def map_energy(graph, maps, epsilon):
    flat = maps.reshape(*maps.shape[:-2], -1)
    sums = np.einsum("...ik,...ik->...", flat, same_piece(graph) @ flat)
    return epsilon / 2 * sums + embedding_energy(graph, flat, 0)


def gradient_at_zero(energy, shape):
    """Central differences, which are exact for a quadratic."""
    steps = np.eye(np.prod(shape)).reshape(-1, *shape)
    return np.stack([(energy(step) - energy(-step)) / 2 for step in steps], axis=-1)


def hessian(energy, shape):
    steps = np.eye(np.prod(shape)).reshape(-1, *shape)
    single = energy(steps)
    return energy(steps[:, None] + steps) - single[:, None] - single + energy(np.zeros(shape))


def log_normaliser(curvature, value_at_zero=0.0, gradient=None):
    """log ∫ exp(-f) for a quadratic f."""
    result = (len(curvature) * np.log(2 * np.pi) - np.linalg.slogdet(curvature)[1]) / 2
    if gradient is not None:
        result += (gradient * (gradient @ np.linalg.inv(curvature))).sum(axis=-1) / 2
    return result - value_at_zero
