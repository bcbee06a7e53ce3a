"""The inverse of a positive definite matrix, which is half the cost of an exact step."""

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve

_SMALL = 512


def inverse_and_log_det(matrix: Array) -> tuple[Array, Array]:
    """The inverse and its log-determinant, which is NaN if `matrix` is not positive definite."""
    half = len(matrix) if len(matrix) <= _SMALL else len(matrix) // 2
    root = lax.linalg.cholesky(matrix[:half, :half], symmetrize_input=False)
    top = cho_solve((root, True), jnp.eye(half))
    log_det = -2 * jnp.log(jnp.diagonal(root)).sum()
    if half == len(matrix):
        return top, log_det
    # Solving against the whole identity would spend a third of its time on zeros.
    coupling = lax.linalg.triangular_solve(root, matrix[half:, :half], lower=True, transpose_a=True)
    bottom, rest = inverse_and_log_det(matrix[half:, half:] - coupling @ coupling.T)
    gain = lax.linalg.triangular_solve(root, coupling, lower=True)
    cross = -bottom @ gain
    return jnp.block([[top - gain.T @ cross, cross.T], [cross, bottom]]), log_det + rest
