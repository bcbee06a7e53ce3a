"""What is measured after training: the map's unit of length, its density and its usual errors."""

from typing import Any

import numpy as np
from sklearn.mixture import GaussianMixture

from jlpae._data import rows
from jlpae._data.preprocessing import measured
from jlpae._data.sizes import measure_sizes
from jlpae._lpae.fitted.inference import FittedAutoEncoder, Mixture, encode_some
from jlpae._lpae.fitted.novelty import fit_novelty
from jlpae._lpae.prepare.pool import Pool
from jlpae._math.distances import ANGULAR_METRICS, Metric
from jlpae.metrics._distances import pair_distances

_MIXTURE_SIZE = 64
_MIXTURE_ROWS = 3000
_ROWS_FOR_A_GAUSSIAN = 16
_EDGES, _EDGES_OF_A_ROW = 4096, 10
_NOVELTY_ROWS = 1024
_UNIT_SLACK = 1.08


def calibrate(
    fitted: FittedAutoEncoder,
    source: rows.Source,
    pool: Pool,
    metric: Metric,
    unit: float | None = None,
) -> tuple[FittedAutoEncoder, np.ndarray]:
    """Also returns the pool's map. An update gives its `unit`, which stays while it is true."""
    indices, distances = (part[:, :_EDGES_OF_A_ROW] for part in pool.neighbors)
    edges = rows.sample_indices(indices.size, _EDGES, 0)
    ends = np.stack([edges // indices.shape[1], np.ravel(indices)[edges]])
    typical = pool.typical(_MIXTURE_ROWS)
    some = np.unique(pool.typical(rows.affordable_rows(source, _NOVELTY_ROWS)))
    z = encode_some(fitted, source, pool.rows)

    found = _unit(fitted, source, pool, z, metric, ends, np.ravel(distances)[edges])
    unit = float(np.clip(unit or found, found / _UNIT_SLACK, found * _UNIT_SLACK))
    mixture = _fit_mixture(z[typical]) if fitted.model.prior is None else None
    fitted, block = fitted._replace(unit=unit, mixture=mixture), rows.take(source, pool.rows[some])
    novelty = fit_novelty(fitted, block, z[some] * unit)
    fitted = fitted._replace(held_out_scores=(), glimpse=rows.glimpse(source))
    return fitted._replace(novelty=novelty, sizes=measure_sizes(block)), z * unit


def _unit(
    fitted: FittedAutoEncoder,
    source: rows.Source,
    pool: Pool,
    z: np.ndarray,
    metric: Metric,
    ends: np.ndarray,
    d_x: np.ndarray,
) -> float:
    """The median, over some edges, of their length in the data over that in the latent space."""
    if pool.own_points is None:
        # From the rows themselves, since the projection shortens distances.
        parts, pairs = rows.block_slices(source, 0, len(d_x)), pool.rows[ends]
        d_x = np.concatenate([_lengths(fitted, source, pairs[:, part], metric) for part in parts])
    d_z = np.linalg.norm(z[ends[0]] - z[ends[1]], axis=1)
    usable = (d_x > 0) & (d_z > 0)
    return (
        float(np.median(d_x[usable] / d_z[usable])) if usable.any() else fitted.preprocessing.scale
    )


def _lengths(
    fitted: FittedAutoEncoder, source: rows.Source, pairs: np.ndarray, metric: Metric
) -> Any:
    needed, places = np.unique(pairs, return_inverse=True)
    points = measured(fitted.preprocessing, rows.take(source, needed))
    if metric in ANGULAR_METRICS:
        points = points / fitted.preprocessing.row_length
    starts, ends = places.reshape(2, -1)
    return pair_distances(points, starts, ends, metric)


def _fit_mixture(z: np.ndarray) -> Mixture:
    """Always of one size, so that the model file does not grow with the rows."""
    size = int(np.clip(len(np.unique(z, axis=0)) // _ROWS_FOR_A_GAUSSIAN, 1, _MIXTURE_SIZE))
    floor = 1e-3 * np.median(((z - np.median(z, axis=0)) ** 2).mean(axis=1)) or 1e-6
    mixture = GaussianMixture(
        size,
        covariance_type="diag",
        reg_covar=floor + 1e-12 * (z**2).max(),
        tol=0.01,  # a rough density is enough
        max_iter=1000,
        init_params="k-means++",
        random_state=0,
    )
    mixture.fit(z)
    again = np.arange(_MIXTURE_SIZE) % size
    weights = mixture.weights_[again] / np.bincount(again)[again]
    parts = weights, mixture.means_[again], np.sqrt(mixture.covariances_[again])
    return Mixture(*(part.astype(np.float32) for part in parts))
