"""Variational EM for many rows: q is factorised over the rows as well.

The model is the same, and its ELBO is computed exactly for this smaller family, so it is still a
lower bound, but a looser one. The means solve the exact form's linear systems by conjugate
gradients. Started from the old means, every such iteration raises the ELBO, so stopping early
costs speed of convergence and nothing else. This runs in SciPy, which has the sparse products.
Its `State` holds NumPy's arrays, and covariances (n, d_x, d_x).

An arc is an edge with a direction. The arcs out of a row are its star, and what x_i or C_i alone
does to ⟨E, KE⟩ involves only its star, and hence K between rows at most two hops apart.
"""

# mypy: disable-error-code="arg-type"
import functools
import itertools
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import aslinearoperator

from jlpae.lllvm import _problem as terms
from jlpae.lllvm._exact import State, StepInfo
from jlpae.lllvm._graph import Graph, centred, pieces_of
from jlpae.lllvm._problem import Operator, times

_CG_STEPS = 25
_CG_REDUCTION = 0.03  # of the residual; the other factor moves the target after this anyway
_COLUMNS_AT_ONCE = 16
_MIN_BLOCK = 48  # narrower levels are merged: Python's overhead would outweigh their arithmetic


class Prepared:
    """What stays fixed during a fit."""

    def __init__(self, y: np.ndarray, graph: Graph, *, alpha: float, epsilon: float) -> None:
        self.y, self.alpha, self.epsilon = y, alpha, epsilon
        self.laplacian, self.pieces = sparse.csr_array(csgraph.laplacian(graph)), pieces_of(graph)
        n, levels, identity = len(y), find_levels(graph), sparse.eye_array(len(y), format="csr")
        _, roots, sizes = np.unique(self.pieces, return_index=True, return_counts=True)
        members = aslinearoperator(identity[self.pieces])
        self.same_piece, self.rank = members @ members.T, n - len(sizes)
        # With one row of each piece tied to 0, L has an inverse, which acts as K does between
        # vectors that sum to 0 on each piece. Its determinant counts spanning trees: the product
        # of L's eigenvalues over the pieces' sizes.
        self.grounded = Factor(self.laplacian + identity[roots].T @ identity[roots], *levels)
        log_det_roughness = self.grounded.log_det + self.rank * np.log(2)
        self.log_det_map_prior = log_det_roughness + np.log(epsilon * sizes**2.0).sum()
        self.log_det_x_prior = Factor(2 * self.laplacian + alpha * identity, *levels).log_det

        source, target = graph.nonzero()
        leaves, enters = identity[source], identity[target]
        self.source, self.star_sum = source, sparse.csr_array(leaves.T)  # the sum is (n, arcs)
        self.difference, self.total = leaves - enters, leaves + enters  # (arcs, n)
        # (arcs, arcs): difference K differenceᵀ within each star
        self.star_kernel = kernel = sparse.csr_array(leaves @ leaves.T)
        a, b = np.repeat(np.arange(len(source)), np.diff(kernel.indptr)), kernel.indices
        pairs = np.r_[np.arange(n), source, target[a]], np.r_[np.arange(n), target, target[b]]
        entries = self.grounded.inverse_entries(*pairs)
        on_row, on_arc, between = np.split(entries, [n, n + len(source)])
        kernel.data = on_row[source[a]] - on_arc[a] - on_arc[b] + between


def init(problem: Prepared, embedding: Any = None, maps: Any = None, gamma: Any = None) -> State:
    """As `jlpae.lllvm.init`, but `maps` come with a `gamma`."""
    (n, n_features), d = problem.y.shape, (embedding if maps is None else maps).shape[-1]
    no_spread = np.zeros((n, d, d))
    if maps is not None:
        return State(np.zeros((n, d)), no_spread, maps, no_spread + np.eye(d), problem.alpha, gamma)
    x, maps = terms.scaled_start(problem, embedding), np.zeros((n, n_features, d))
    gamma = terms.best_gamma(problem, terms.roughness(problem, problem.y))
    state = State(x, no_spread, maps, no_spread, problem.alpha, gamma)
    for _ in range(3):  # the maps start far from their solution
        state, _ = update_maps(state, problem)
    return state


def step(state: State, problem: Prepared) -> tuple[State, StepInfo]:
    """Update q(x), q(C) and γ."""
    state, misfit = update_maps(update_embedding(state, problem), problem)
    state = state._replace(gamma=terms.best_gamma(problem, misfit))
    (x, maps), degrees = terms.stacked(state), problem.laplacian.diagonal()
    d, n, n_features = maps.shape

    def spread(covariance: np.ndarray, precision: float, log_det_prior: float) -> float:
        trace = (precision + 2 * degrees) @ np.trace(covariance, axis1=1, axis2=2)
        return (trace - np.linalg.slogdet(covariance)[1].sum() - d * (n + log_det_prior)) / 2

    kl_x = np.vdot(x, problem.alpha * x + 2 * times(problem.laplacian, x)) / 2
    kl_x += spread(state.embedding_covariance, problem.alpha, problem.log_det_x_prior)
    kl_c = n_features * spread(state.map_covariance, problem.epsilon, problem.log_det_map_prior)
    kl_c += np.vdot(maps, _map_prior(problem, maps)) / 2
    elbo = (likelihood := terms.log_likelihood(problem, state.gamma, misfit)) - kl_x - kl_c
    return state, StepInfo(elbo, likelihood, kl_x, kl_c, ~np.isfinite(elbo))


def update_embedding(state: State, problem: Prepared) -> State:
    laplacian, (start, maps) = problem.laplacian, terms.stacked(state)
    push, pull = terms.edge_sums(laplacian, maps)
    blur, diagonal = _quadratic(problem, maps, state.map_covariance, +1)

    def precision(x: np.ndarray) -> np.ndarray:
        likelihood = pull(problem.grounded.solve(push(x))) + blur(x)
        return state.gamma / 2 * likelihood + problem.alpha * x + 2 * times(laplacian, x)

    def precondition(x: np.ndarray) -> np.ndarray:  # for smooth maps the precision is a multiple
        columns = centred(x[..., 0].T, problem.pieces)  # of L; this also keeps the mean centred
        return centred(problem.grounded.solve(columns), problem.pieces).T[..., None]

    linear = state.gamma * pull(problem.y)
    mean = _conjugate_gradients(precision, precondition, linear, start)
    covariance = _invert(state, diagonal, problem.alpha + 2 * laplacian.diagonal())
    return state._replace(embedding=mean[..., 0].T, embedding_covariance=covariance)


def update_maps(state: State, problem: Prepared) -> tuple[State, float]:
    """Also returns the misfit Q that results."""
    (x, start), laplacian, diag = terms.stacked(state), problem.laplacian, sparse.diags_array
    blocks = [laplacian @ diag(r) - diag(r) @ laplacian + diag(laplacian @ r) for r in x[..., 0]]
    push = sparse.hstack(blocks, format="csr")  # E as a function of the maps
    blur, diagonal = _quadratic(problem, x, state.embedding_covariance, -1)

    def quadratic(maps: np.ndarray) -> np.ndarray:  # Φ₋(R)
        e = push @ maps.reshape(-1, maps.shape[2])
        return (push.T @ problem.grounded.solve(e)).reshape(maps.shape) + blur(maps)

    covariance = _invert(state, diagonal, problem.epsilon + 2 * laplacian.diagonal())
    linear = (push.T @ problem.y).reshape(start.shape)
    maps = _conjugate_gradients(
        lambda maps: state.gamma / 2 * quadratic(maps) + _map_prior(problem, maps),
        lambda maps: (covariance @ maps.swapaxes(0, 1)).swapaxes(0, 1),
        state.gamma * linear,
        start,
    )
    second = np.vdot(maps, quadratic(maps)) + maps.shape[2] * np.vdot(diagonal, covariance)
    misfit = terms.roughness(problem, problem.y) - np.vdot(maps, linear) + second / 4
    return state._replace(maps=maps.transpose(1, 2, 0), map_covariance=covariance), misfit


def _quadratic(
    problem: Prepared, mean: np.ndarray, covariance: np.ndarray, sign: int
) -> tuple[Operator, np.ndarray]:
    """Of a factor of q: the product with Φ± of its spread, and each row's block of Φ± of it all."""
    (d, n, n_columns), kernel = mean.shape, problem.star_kernel
    own, other = (problem.total, problem.difference)[::sign]
    on_arcs = np.zeros((len(problem.source), d, d))
    for start in range(0, n_columns, _COLUMNS_AT_ONCE):
        values = times(own, mean[..., start : start + _COLUMNS_AT_ONCE])
        on_arcs += np.einsum("rac,sac->ars", values, times(kernel, values))
    spread, left, right = n_columns * covariance, sparse.csr_array(other.T), kernel @ other
    blocks = problem.star_sum @ on_arcs.reshape(-1, d * d)
    blocks += (problem.star_sum @ (other * right)).T @ spread.reshape(n, -1)
    phi = {  # its upper blocks, which join rows at most two hops apart
        (r, s): left @ sparse.diags_array(spread[problem.source, r, s]) @ right
        for r, s in itertools.combinations_with_replacement(range(d), 2)
    }

    def blur(v: np.ndarray) -> np.ndarray:
        return np.stack([sum(phi[min(r, s), max(r, s)] @ v[s] for s in range(d)) for r in range(d)])

    return blur, blocks.reshape(n, d, d)


def _conjugate_gradients(
    multiply: Operator, precondition: Operator, right: np.ndarray, start: np.ndarray
) -> np.ndarray:
    """Solve for all columns of (d_x, n, m) at once; SciPy's solver takes one at a time."""

    dot = functools.partial(np.einsum, "ric,ric->c")

    def ratio(a: np.ndarray, b: np.ndarray) -> np.ndarray:  # a solved column stays where it is
        return np.divide(a, b, out=np.zeros_like(a), where=b > 0)

    solution, residual = start, right - multiply(start)
    direction = precondition(residual)
    size = dot(residual, direction)
    goal = _CG_REDUCTION**2 * size.sum()
    for _ in range(_CG_STEPS):
        image = multiply(direction)
        length = ratio(dot(residual, direction), dot(direction, image))
        solution, residual = solution + length * direction, residual - length * image
        smoothed = precondition(residual)
        size, last_size = dot(residual, smoothed), size
        if size.sum() <= goal:
            break
        direction = smoothed + ratio(size, last_size) * direction
    return solution


def _invert(state: State, likelihood: np.ndarray, prior: np.ndarray) -> np.ndarray:
    precision = state.gamma / 2 * likelihood + prior[:, None, None] * np.eye(likelihood.shape[1])
    root = np.linalg.inv(np.linalg.cholesky(precision))
    return root.swapaxes(1, 2) @ root


def _map_prior(problem: Prepared, maps: np.ndarray) -> np.ndarray:
    return problem.epsilon * times(problem.same_piece, maps) + 2 * times(problem.laplacian, maps)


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
    """Of a positive definite matrix whose off-diagonal entries lie on the graph's edges.

    A level touches only the levels next to it, so the matrix is block tridiagonal, and on a sheet
    a level holds about √n rows. Unlike a general sparse factorisation, this tells its memory in
    advance, and gives the inverse's entries between rows up to two hops apart exactly.
    """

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
