"""What is measured after training: the map's unit of length, its density and its usual errors."""

import warnings
from typing import Any

import jax
import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture
from sklearn.preprocessing import normalize

from jlpae._data import rows
from jlpae._data.preprocessing import measured
from jlpae._lpae.inference import FittedAutoEncoder, Mixture, encode
from jlpae._lpae.novelty import fit_novelty
from jlpae._lpae.pools import Pools
from jlpae._math.distances import Metric

_MIXTURE_SIZE = 64
_MIXTURE_ROWS = 3000
_ROWS_FOR_A_GAUSSIAN = 16
_EDGES = 4096
_NOVELTY_ROWS = 1024


def calibrate(
    fitted: FittedAutoEncoder, source: rows.Source, pools: Pools, metric: Metric
) -> FittedAutoEncoder:
    fitted = fitted._replace(params=jax.device_put(fitted.params))
    chosen = pools.indices(0)
    z = np.concatenate(
        [
            encode(fitted, rows.take(source, chosen[part]))[0]
            for part in rows.block_slices(source, 0, len(chosen))
        ]
    )
    mixture = _fit_mixture(z) if fitted.model.prior is None else None
    fitted = fitted._replace(unit=_unit(fitted, source, pools, z, metric), mixture=mixture)
    some = rows.sample_indices(len(z), rows.affordable_rows(source, _NOVELTY_ROWS), 0)
    novelty = fit_novelty(fitted, rows.take(source, chosen[some]), z[some] * fitted.unit)
    return fitted._replace(novelty=novelty)


def _unit(
    fitted: FittedAutoEncoder, source: rows.Source, pools: Pools, z: np.ndarray, metric: Metric
) -> float:
    """The median, over neighbours, of their distance in the data over that in the latent space."""
    pool = pools.first().on_host()
    edges = rows.sample_indices(pool.neighbors.size, _EDGES, 0)
    ends = np.stack([edges // pool.neighbors.shape[1], np.ravel(pool.neighbors)[edges]])
    if pool.points is not None:
        d_x = np.ravel(pool.distances)[edges].astype(float)
    else:
        # From the rows themselves, since the projection shortens distances.
        parts = rows.block_slices(source, 0, len(edges))
        pairs = pools.indices(0)[ends]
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
    if metric == "cosine":
        points = normalize(points / fitted.preprocessing.row_length)
    first, second = places.reshape(2, -1)
    differences = points[first] - points[second]
    squares = (differences * differences).sum(axis=1)
    return squares / 2 if metric == "cosine" else np.sqrt(squares)


def _fit_mixture(z: np.ndarray) -> Mixture:
    """Always of one size, so that the model file does not grow with the rows."""
    z = z[rows.sample_indices(len(z), _MIXTURE_ROWS, 0)]
    size = int(np.clip(len(np.unique(z, axis=0)) // _ROWS_FOR_A_GAUSSIAN, 1, _MIXTURE_SIZE))
    floor = 1e-3 * np.median(((z - np.median(z, axis=0)) ** 2).mean(axis=1)) or 1e-6
    mixture = GaussianMixture(
        size,
        covariance_type="diag",
        reg_covar=floor + 1e-12 * (z**2).max(),
        max_iter=15,
        init_params="k-means++",
        random_state=0,
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # a rough density is enough
        mixture.fit(z)
    again = np.arange(_MIXTURE_SIZE) % size
    weights = mixture.weights_[again] / np.bincount(again)[again]
    parts = weights, mixture.means_[again], np.sqrt(mixture.covariances_[again])
    return Mixture(*(part.astype(np.float32) for part in parts))
