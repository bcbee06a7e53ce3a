"""Variational EM for many rows: q is factorised over the rows as well.

The model is the same, and its ELBO is computed exactly for this smaller family, so it is still a
lower bound, but a looser one. The means solve the exact form's linear systems by conjugate
gradients. Started from the old means, every such iteration raises the ELBO, so stopping early
costs speed of convergence and nothing else. This runs in SciPy, which has the sparse products.

An arc is an edge with a direction. The arcs out of a row are its star, and what x_i or C_i alone
does to ⟨E, KE⟩ involves only its star, and hence K between rows at most two hops apart.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from jlpae.lllvm._graph import Graph, centred, laplacian_of, piece_means, pieces_of
from jlpae.lllvm._laplacian import Factor, factorise, find_levels, inverse_entries, solve

Operator = Callable[[np.ndarray], np.ndarray]

_CG_STEPS = 25
_CG_REDUCTION = 0.03  # of the residual; the other factor moves the target after this anyway
_COLUMNS_AT_ONCE = 16


class Problem(NamedTuple):
    y: np.ndarray
    laplacian: sparse.csr_array
    pieces: np.ndarray
    source: np.ndarray  # the row that each arc leaves
    difference: sparse.csr_array  # (arcs, n): source minus target
    total: sparse.csr_array  # (arcs, n): source plus target
    star_sum: sparse.csr_array  # (n, arcs)
    star_kernel: sparse.csr_array  # (arcs, arcs): difference K differenceᵀ within each star
    grounded: Factor  # of L with one row of each piece tied to 0
    alpha: float
    epsilon: float
    log_det_embedding_prior: float
    log_det_map_prior: float


class State(NamedTuple):
    embedding: np.ndarray  # (d_x, n, 1)
    embedding_covariance: np.ndarray  # (n, d_x, d_x)
    maps: np.ndarray  # (d_x, n, d_y)
    map_covariance: np.ndarray  # (n, d_x, d_x)
    gamma: float


def prepare(y: np.ndarray, graph: Graph, *, alpha: float, epsilon: float) -> Problem:
    n, laplacian, pieces, levels = len(y), laplacian_of(graph), pieces_of(graph), find_levels(graph)
    log_det_prior = factorise(2 * laplacian + alpha * sparse.eye_array(n), levels).log_det
    # Between vectors that sum to 0 on each piece, this matrix's inverse acts as K does. Its
    # determinant counts spanning trees: the product of L's eigenvalues over the pieces' sizes.
    ground = np.bincount(np.unique(pieces, return_index=True)[1], minlength=n).astype(float)
    grounded = factorise(laplacian + sparse.diags_array(ground), levels)
    sizes = np.bincount(pieces)
    log_det_maps = np.log(epsilon * sizes**2.0).sum() + (n - len(sizes)) * np.log(2)

    source, target = graph.nonzero()
    identity = sparse.eye_array(n, format="csr")
    leaves, enters = identity[source], identity[target]
    kernel = sparse.csr_array(leaves @ leaves.T)
    a, b = np.repeat(np.arange(len(source)), np.diff(kernel.indptr)), kernel.indices
    rows, columns = np.r_[np.arange(n), source, target[a]], np.r_[np.arange(n), target, target[b]]
    on_row, on_arc, between = np.split(
        inverse_entries(grounded, rows, columns), [n, n + len(source)]
    )
    kernel.data = on_row[source[a]] - on_arc[a] - on_arc[b] + between
    return Problem(
        y=y,
        laplacian=laplacian,
        pieces=pieces,
        source=source,
        difference=leaves - enters,
        total=leaves + enters,
        star_sum=sparse.csr_array(leaves.T),
        star_kernel=kernel,
        grounded=grounded,
        alpha=alpha,
        epsilon=epsilon,
        log_det_embedding_prior=log_det_prior,
        log_det_map_prior=log_det_maps + grounded.log_det,
    )


def init(
    problem: Problem,
    embedding: np.ndarray | None = None,
    *,
    maps: np.ndarray | None = None,
    gamma: float | None = None,
) -> State:
    """As `jlpae.lllvm.init`."""
    (n, n_features), laplacian = problem.y.shape, problem.laplacian
    if gamma is None:
        gamma = _best_gamma(problem, np.vdot(problem.y, laplacian @ problem.y))
    if maps is not None:
        d = maps.shape[2]
        identity = np.tile(np.eye(d), (n, 1, 1))
        return State(np.zeros((d, n, 1)), 0 * identity, maps.transpose(2, 0, 1), identity, gamma)
    assert embedding is not None
    x, d = centred(embedding, problem.pieces), embedding.shape[1]
    x *= np.sqrt(x.size / (2 * np.vdot(x, laplacian @ x) or 1))
    no_spread = np.zeros((n, d, d))
    state = State(x.T[..., None], no_spread, np.zeros((d, n, n_features)), no_spread, gamma)
    for _ in range(3):  # the maps start far from their solution
        state, _ = update_maps(state, problem)
    return state


def step(state: State, problem: Problem) -> tuple[State, float]:
    """Update q(x), q(C) and γ; return the new state and its ELBO."""
    state, misfit = update_maps(update_embedding(state, problem), problem)
    state = state._replace(gamma=_best_gamma(problem, misfit))
    return state, _elbo(state, problem, misfit)


def update_embedding(state: State, problem: Problem) -> State:
    laplacian, maps, n_features = problem.laplacian, state.maps, problem.y.shape[1]
    rough_maps = _each(laplacian, maps)

    def push(x: np.ndarray) -> np.ndarray:  # E as a function of x
        return laplacian @ (x * maps).sum(0) + (_each(laplacian, x) * maps - x * rough_maps).sum(0)

    def pull(e: np.ndarray) -> np.ndarray:  # its transpose
        direct = (maps * (laplacian @ e) - rough_maps * e).sum(2, keepdims=True)
        return direct + _each(laplacian, (maps * e).sum(2, keepdims=True))

    spread = n_features * state.map_covariance
    blur = _spread_operator(problem, problem.difference, spread)

    def precision(x: np.ndarray) -> np.ndarray:
        likelihood = pull(solve(problem.grounded, push(x))) + blur(x)
        return state.gamma / 2 * likelihood + problem.alpha * x + 2 * _each(laplacian, x)

    def precondition(x: np.ndarray) -> np.ndarray:  # for smooth maps the precision is a multiple
        columns = centred(x[..., 0].T, problem.pieces)  # of L; this also keeps the mean centred
        return centred(solve(problem.grounded, columns), problem.pieces).T[..., None]

    diagonal = _star_blocks(problem, problem.total, maps)
    diagonal += _spread_blocks(problem, problem.difference, spread)
    prior = problem.alpha + 2 * laplacian.diagonal()
    mean = _conjugate_gradients(
        precision, precondition, state.gamma * pull(problem.y), state.embedding
    )
    return state._replace(embedding=mean, embedding_covariance=_invert(state, diagonal, prior))


def update_maps(state: State, problem: Problem) -> tuple[State, float]:
    """Also returns the misfit Q that results."""
    x, spread, laplacian = state.embedding, state.embedding_covariance, problem.laplacian
    rough_x = _each(laplacian, x)
    diagonals = sparse.diags_array
    push = sparse.hstack(  # E as a function of the maps
        [
            laplacian @ diagonals(row) - diagonals(row) @ laplacian + diagonals(rough)
            for row, rough in zip(x[..., 0], rough_x[..., 0], strict=True)
        ],
        format="csr",
    )
    blur = _spread_operator(problem, problem.total, spread)

    def quadratic(maps: np.ndarray) -> np.ndarray:  # Φ₋(R)
        e = push @ maps.reshape(-1, maps.shape[2])
        return (push.T @ solve(problem.grounded, e)).reshape(maps.shape) + blur(maps)

    diagonal = _star_blocks(problem, problem.difference, x)
    diagonal += _spread_blocks(problem, problem.total, spread)
    covariance = _invert(state, diagonal, problem.epsilon + 2 * laplacian.diagonal())
    linear = (push.T @ problem.y).reshape(state.maps.shape)
    maps = _conjugate_gradients(
        lambda maps: state.gamma / 2 * quadratic(maps) + _map_prior(problem, maps),
        lambda maps: (covariance @ maps.swapaxes(0, 1)).swapaxes(0, 1),
        state.gamma * linear,
        state.maps,
    )
    second = np.vdot(maps, quadratic(maps)) + maps.shape[2] * np.vdot(diagonal, covariance)
    misfit = np.vdot(problem.y, laplacian @ problem.y) - np.vdot(maps, linear) + second / 4
    return state._replace(maps=maps, map_covariance=covariance), float(misfit)


def _elbo(state: State, problem: Problem, misfit: float) -> float:
    (n, n_features), x, degrees = problem.y.shape, state.embedding, problem.laplacian.diagonal()
    log_det_y = problem.log_det_map_prior + _rank(problem) * np.log(state.gamma)
    likelihood = (
        -state.gamma * misfit
        - problem.epsilon / 2 * np.vdot(problem.y, _piece_sums(problem, problem.y))
        + n_features / 2 * (log_det_y - n * np.log(2 * np.pi))
    )

    def spread_kl(covariance: np.ndarray, prior: np.ndarray, log_det_prior: float) -> float:
        trace = prior @ np.trace(covariance, axis1=1, axis2=2)
        return trace - np.linalg.slogdet(covariance)[1].sum() - len(x) * (n + log_det_prior)

    twice_kl = (
        np.vdot(x, problem.alpha * x + 2 * _each(problem.laplacian, x))
        + np.vdot(state.maps, _map_prior(problem, state.maps))
        + spread_kl(
            state.embedding_covariance, problem.alpha + 2 * degrees, problem.log_det_embedding_prior
        )
        + n_features
        * spread_kl(state.map_covariance, problem.epsilon + 2 * degrees, problem.log_det_map_prior)
    )
    return float(likelihood - twice_kl / 2)


def _star_blocks(problem: Problem, on_arcs: sparse.csr_array, mean: np.ndarray) -> np.ndarray:
    """Each row's (d_x, d_x) block of Φ(mean meanᵀ)."""
    blocks = np.zeros((len(problem.source), len(mean), len(mean)))
    for start in range(0, mean.shape[2], _COLUMNS_AT_ONCE):
        values = _each(on_arcs, mean[..., start : start + _COLUMNS_AT_ONCE])
        blocks += np.einsum("rac,sac->ars", values, _each(problem.star_kernel, values))
    return (problem.star_sum @ blocks.reshape(len(blocks), -1)).reshape(-1, *blocks.shape[1:])


def _spread_blocks(problem: Problem, on_arcs: sparse.csr_array, spread: np.ndarray) -> np.ndarray:
    """Each row's (d_x, d_x) block of Φ(spread), for a `spread` that is independent over rows."""
    weights = problem.star_sum @ (on_arcs * (problem.star_kernel @ on_arcs))
    return (weights.T @ spread.reshape(len(spread), -1)).reshape(spread.shape)


def _spread_operator(problem: Problem, on_arcs: sparse.csr_array, spread: np.ndarray) -> Operator:
    """Multiplication by Φ(spread), which joins rows at most two hops apart."""
    d, right = spread.shape[1], problem.star_kernel @ on_arcs
    left = sparse.csr_array(on_arcs.T)
    upper = {
        (r, s): left @ sparse.diags_array(spread[problem.source, r, s]) @ right
        for r in range(d)
        for s in range(r, d)
    }
    return lambda values: np.stack(
        [sum(upper[min(r, s), max(r, s)] @ values[s] for s in range(d)) for r in range(d)]
    )


def _conjugate_gradients(
    multiply: Operator, precondition: Operator, right: np.ndarray, start: np.ndarray
) -> np.ndarray:
    """Solve for all columns of (d_x, n, m) at once; SciPy's solver takes one at a time."""

    def dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.einsum("ric,ric->c", a, b)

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


def _map_prior(problem: Problem, maps: np.ndarray) -> np.ndarray:
    sums = np.stack([_piece_sums(problem, block) for block in maps])
    return problem.epsilon * sums + 2 * _each(problem.laplacian, maps)


def _piece_sums(problem: Problem, values: np.ndarray) -> np.ndarray:
    """Z values."""
    sizes = np.bincount(problem.pieces)[:, None]
    return (sizes * piece_means(values, problem.pieces))[problem.pieces]


def _best_gamma(problem: Problem, misfit: float | np.floating) -> float:
    return float(problem.y.shape[1] * _rank(problem) / (2 * np.float64(misfit)))


def _rank(problem: Problem) -> int:
    return len(problem.pieces) - problem.pieces.max() - 1


def _each(matrix: sparse.csr_array, stacked: np.ndarray) -> np.ndarray:
    return np.stack([matrix @ block for block in stacked])
