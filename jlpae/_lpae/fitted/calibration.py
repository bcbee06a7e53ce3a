"""What is measured after training: the map's unit of length, its density and its usual errors."""

import numpy as np
from sklearn.mixture import GaussianMixture

from jlpae._data import rows
from jlpae._data.preprocessing import Preprocessing, measured
from jlpae._data.sizes import measure_sizes
from jlpae._lpae.fitted.inference import FittedAutoEncoder, Mixture, encode_some
from jlpae._lpae.fitted.novelty import fit_novelty
from jlpae._lpae.prepare.pool import Pool
from jlpae._lpae.prepare.task import Task
from jlpae._math.distances import ANGULAR_METRICS, Metric
from jlpae.metrics._distances import pair_distances

_MIXTURE_SIZE = 64
_MIXTURE_ROWS = 3000
_ROWS_FOR_A_GAUSSIAN = 16
_EDGES, _EDGES_OF_A_ROW = 4096, 10
_NOVELTY_ROWS = 1024
_UNIT_SLACK = 1.08


def calibrate(
    task: Task, pool: Pool, fitted: FittedAutoEncoder
) -> tuple[FittedAutoEncoder, np.ndarray]:
    """And the pool's map in the latent space. An update's unit stays while it is true."""
    source, z = task.source, encode_some(fitted, task.source, pool.rows)
    found = _unit(fitted.preprocessing, pool, z, task.parameters.metric)
    unit = task.previous.unit if task.previous else found
    fitted = fitted._replace(
        unit=float(np.clip(unit, found / _UNIT_SLACK, found * _UNIT_SLACK)),
        mixture=None if fitted.model.prior else _fit_mixture(z[pool.typical(_MIXTURE_ROWS)]),
        held_out_scores=(),
        glimpse=rows.glimpse(source),
    )
    some = np.unique(pool.typical(rows.affordable_rows(source, _NOVELTY_ROWS)))
    block = rows.take(source, pool.rows[some])
    novelty = fit_novelty(fitted, block, z[some] * fitted.unit)
    return fitted._replace(novelty=novelty, sizes=measure_sizes(block)), z


def _unit(preprocessing: Preprocessing, pool: Pool, z: np.ndarray, metric: Metric) -> float:
    """The median, over some edges, of their length in the data over that in the latent space."""
    indices, distances = (part[:, :_EDGES_OF_A_ROW] for part in pool.neighbors)
    edges, source = rows.sample_indices(indices.size, _EDGES, 0), pool.reader.source
    ends = np.stack([edges // indices.shape[1], np.ravel(indices)[edges]])
    d_x, d_z = np.ravel(distances)[edges], np.linalg.norm(z[ends[0]] - z[ends[1]], axis=1)
    if pool.own_points is None:  # from the rows themselves, since the projection shortens distances
        d_x = d_x.astype(float)
        for part in rows.block_slices(source, 0, len(edges)):
            needed, places = np.unique(pool.rows[ends[:, part]], return_inverse=True)
            points = measured(preprocessing, rows.take(source, needed))
            points = points / preprocessing.row_length if metric in ANGULAR_METRICS else points
            starts, stops = places.reshape(2, -1)
            d_x[part] = pair_distances(points, starts, stops, metric)
    usable = (d_x > 0) & (d_z > 0)
    return float(np.median(d_x[usable] / d_z[usable])) if usable.any() else preprocessing.scale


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
