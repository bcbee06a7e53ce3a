"""Correcting rows for their batch: the run, donor or instrument that they came from.

As in Harmony (Korsunsky et al. 2019), rows belong softly to clusters on a sphere, and a batch has
an offset in each cluster. As in Symphony (Kang et al. 2021), a reference can be held still.
Harmony's penalty on clusters of one batch would erase a kind of row that only one batch has. So
here the batches meet by annealing: the clusters are wide at first, and then narrow.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jlpae._math.arguments import as_points, by_row, check_key

N_CLUSTERS = 64
_WIDE, _NARROW = 0.4, 0.06  # Harmony's σ
_ANNEALING_ROUNDS, _ROUNDS, _CENTROID_STEPS, _ROW_STEPS = 7, 12, 4, 3
_LIFT = 0.5  # a constant coordinate, by which a direction also tells a row's length
_FAIR_SHARE = 0.2  # with less of its due in a cluster, a batch has only strays there
_PROVING_ROUNDS, _CHANCE_TO_PROOF = 3, (1.3, 2.0)
_PROBES, _LEAST_ROWS = 512, 3
_TINY = 1e-9


class Correction(NamedTuple):
    centre: Array  # (d,)
    unit: Array  # the rows' spread, in which the rest is measured
    centroids: Array  # (N_CLUSTERS, d + 1), of length 1
    shifts: Array  # (n_batches, d), of each batch as a whole
    offsets: Array  # (n_batches, N_CLUSTERS, d), the shift included
    strengths: Array  # (n_batches,), 0 where the clusters' offsets differ only by chance


def fit_correction(
    key: Array, x: ArrayLike, batch: ArrayLike, *, n_batches: int, hold_first: bool = False
) -> Correction:
    """Learn what sets batches apart, for `correct`. It is pure, and works under `jit` and `vmap`.

    Parameters
    ----------
    key : random key
    x : array (n, d)
        Of wide rows, pass about 30 principal components.
    batch : int array (n,)
        From 0. -1 marks padding.
    n_batches : int, static
    hold_first : bool, static
        Batch 0 is a reference, which the others are moved to. Otherwise all meet in the middle.

    Examples
    --------
    >>> batch = jnp.arange(600) % 2
    >>> x = jax.random.normal(jax.random.key(1), (600, 8)) + 5 * batch[:, None]
    >>> y = correct(fit_correction(jax.random.key(0), x, batch, n_batches=2), x, batch)
    >>> bool(abs(y[::2].mean() - y[1::2].mean()) < 0.1)
    True
    """
    check_key(key)
    x = as_points(x)[0]
    members = jax.nn.one_hot(by_row("batch", batch, (len(x),), int, -1, n_batches - 1), n_batches)
    leads = jnp.eye(n_batches)[0] if hold_first else jnp.ones(n_batches)
    say = members @ leads / (members @ leads).sum()
    centre = say @ x
    unit = jnp.sqrt(say @ ((x - centre) ** 2).sum(axis=1)) + jnp.finfo(x.dtype).tiny
    x, probes = (x - centre) / unit, jax.random.choice(key, len(x), (_PROBES,), p=say)

    def one_round(number: Array, last: tuple[Array, Correction]) -> tuple[Array, Correction]:
        directions = _directions(last[0])
        centroids = _centroids(directions, directions[probes[:N_CLUSTERS]], say > 0)
        width = _NARROW * (_WIDE / _NARROW) ** jnp.maximum(1 - number / _ANNEALING_ROUNDS, 0)
        weights = evidence(centroids, last[0], members, width)
        sums = jnp.einsum("nb,nk,nd->bkd", members, weights, x)
        shifts, deviations = batch_offsets(sums, members.T @ weights, leads)
        # Only wide clusters can prove an effect: later, rows have moved to suit their offsets.
        proof = _strengths(deviations, last[0], weights, members) * (number < _PROVING_ROUNDS)
        strengths = jnp.maximum(last[1].strengths, proof)
        shares = _softmax(directions, centroids, width)
        moved = _moved(x, shares, members, shifts[:, None] + deviations)
        offsets = shifts[:, None] + strengths[:, None, None] * deviations
        return moved, Correction(centre, unit, centroids, shifts, offsets, strengths)

    start, n, k, d = _start(x, members, probes), n_batches, N_CLUSTERS, x.shape[1]
    blank = Correction(centre, unit, *map(jnp.zeros, [(k, d + 1), (n, d), (n, k, d), (n,)]))
    return jax.lax.fori_loop(0, _ROUNDS, one_round, (start, blank))[1]


def correct(correction: Correction, x: ArrayLike, batch: ArrayLike) -> Array:
    """The rows less their batch's offsets. No row's result depends on another row."""
    x, n_batches = as_points(x)[0], len(correction.shifts)
    members = jax.nn.one_hot(by_row("batch", batch, (len(x),), int, -1, n_batches - 1), n_batches)
    return assign(correction, x, members)[1] * correction.unit + correction.centre


def assign(correction: Correction, x: Any, members: Any) -> tuple[Any, Any]:
    """Each row's shares of the clusters, and where they move it. Also for NumPy arrays."""
    x = (x - correction.centre) / correction.unit
    moved = x - members @ correction.shifts
    for _ in range(_ROW_STEPS):
        shares = _softmax(_directions(moved), correction.centroids, _NARROW)
        moved = _moved(x, shares, members, correction.offsets)
    return shares, moved


def evidence(centroids: Any, moved: Any, members: Any, width: Any = _NARROW) -> Any:
    """How much each row tells of each cluster. One that fits none may be of another kind."""
    xp, directions = moved.__array_namespace__(), _directions(moved)
    gaps = 1.001 - (directions @ centroids.T).max(axis=1)
    averages = members / (members.sum(axis=0) + _TINY)
    usual = members @ (xp.log(gaps) @ averages)
    scores = xp.log(gaps) - usual
    scores = scores / xp.sqrt(members @ (scores**2 @ averages) + _TINY)
    # A large new kind widens its batch's spread, so a gap is also held against the clusters' width.
    excess = xp.maximum(1.5 * scores, (gaps - xp.exp(usual)) / width)
    fits = (1 - xp.tanh(excess - 2)) / 2
    return _softmax(directions, centroids, width / 2) * fits[:, None]


def batch_offsets(sums: Any, masses: Any, leads: Any) -> tuple[Any, Any]:
    """Each batch's shift, and each cluster's deviation from it.

    `sums` (n_batches, N_CLUSTERS, d) are of the rows under their `evidence`, and `masses` of 1.
    In each cluster the batches that lead agree on a mean. Where a batch has too few rows, or is
    alone, it is only shifted as a whole.
    """
    trust = _trust(masses)
    votes = (trust + _TINY) * leads[:, None]
    shares, means = votes / votes.sum(axis=0), sums / (masses + _TINY)[..., None]

    def deviations(means: Any) -> Any:
        return means - (shares[..., None] * means).sum(axis=0)

    trust = trust * votes.sum(axis=0).clip(0, 1)  # the reference may have only strays there
    overlaps = masses * trust * (1 - shares)
    overlaps = overlaps / (overlaps.sum(axis=1, keepdims=True) + _TINY**0.5)
    shifts = (overlaps[..., None] * deviations(means)).sum(axis=1)
    shifts = shifts - leads @ shifts / leads.sum()
    return shifts, trust[..., None] * deviations(means - shifts[:, None])


def _trust(masses: Any) -> Any:
    due = masses.sum(axis=0) * masses.sum(axis=1, keepdims=True) / masses.sum()
    return masses**3 / (masses**3 + (1 + _FAIR_SHARE * due) ** 3)


def _strengths(deviations: Array, x: Array, weights: Array, members: Array) -> Array:
    """By an F ratio: the deviations' squares over the variances of the clusters' means."""
    masses, means = members.T @ weights + _TINY, weights.T @ x / (weights.sum(0)[:, None] + _TINY)
    errors = members.T @ (weights**2 * _squared_distances(x, means)) / masses
    noise = (errors * _trust(masses) ** 2).sum(axis=1)
    ratios = (masses * (deviations**2).sum(axis=2)).sum(axis=1) / (noise + _TINY)
    return jnp.interp(ratios, jnp.array(_CHANCE_TO_PROOF), jnp.arange(2.0))


def _squared_distances(x: Array, y: Array) -> Array:
    return jnp.maximum((x**2).sum(axis=1)[:, None] - 2 * x @ y.T + (y**2).sum(axis=1), 0)


def _start(x: Array, members: Array, probes: Array) -> Array:
    """A batch is centred, unless it is nearer to the others as it is: it may hold few kinds."""
    centred = x - members @ (members.T @ x / (members.sum(axis=0)[:, None] + _TINY))
    others, is_own = centred[probes], members @ members[probes].T > 0

    def gaps(x: Array) -> Array:
        return jnp.where(is_own, 1 / _TINY, _squared_distances(x, others)).min(axis=1)

    stays = members.T @ (gaps(x) - gaps(centred)) < 0
    return jnp.where((members @ stays)[:, None] > 0, x, centred)


def _centroids(directions: Array, centroids: Array, used: Array) -> Array:
    """Soft k-means. A centroid of few rows would give them away, and yields to the nearest."""
    for _ in range(_CENTROID_STEPS):
        weights = _softmax(directions, centroids, _NARROW) * used[:, None]
        sums = weights.T @ directions
        centroids = sums / (jnp.linalg.norm(sums, axis=1, keepdims=True) + _TINY)
    is_large = weights.sum(axis=0) > _LEAST_ROWS * weights.max(axis=0)
    nearest = jnp.where(is_large, centroids @ centroids.T, -2).argmax(axis=1)
    return centroids[nearest] * is_large.any()


def _moved(x: Any, shares: Any, members: Any, offsets: Any) -> Any:
    return x - (members.T[..., None] * (shares @ offsets)).sum(axis=0)


def _directions(x: Any) -> Any:
    x = x.__array_namespace__().concat([x, 0 * x[:, :1] + _LIFT], axis=1)
    return x / (x**2).sum(axis=1, keepdims=True) ** 0.5


def _softmax(directions: Any, centroids: Any, width: Any) -> Any:
    logits = 2 * directions @ centroids.T / width
    weights = logits.__array_namespace__().exp(logits - logits.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)
