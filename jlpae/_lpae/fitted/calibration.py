"""What is measured after training: the map's unit and density, and so how typical a row is."""

import numpy as np
from scipy.special import entr
from sklearn.mixture import GaussianMixture

from jlpae._data import rows
from jlpae._data.preprocessing import Preprocessing, measured, to_features, unproject
from jlpae._data.units import measure_sizes, scale_mismatch
from jlpae._lpae.fitted import inference
from jlpae._lpae.fitted.inference import FittedAutoEncoder, Mixture, encode_some
from jlpae._lpae.prepare.pool import Pool
from jlpae._lpae.prepare.task import Task
from jlpae._math.distances import ANGULAR_METRICS, Metric
from jlpae._models.likelihoods import check_range
from jlpae._support.errors import warn
from jlpae.metrics._distances import pair_distances

_MIXTURE_SIZE = 64
_MIXTURE_ROWS = 3000
_ROWS_FOR_A_GAUSSIAN = 16
_EDGES, _EDGES_OF_A_ROW = 4096, 10
_NOVELTY_ROWS = 1024
_UNIT_SLACK = 1.08
# The error tells novel rows apart far better than the density does.
_DENSITY_WEIGHT = 0.25
_SIZE_ROWS = 256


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


def errors_of(
    fitted: FittedAutoEncoder, source: rows.Source, z: np.ndarray, *, squared: bool = False
) -> np.ndarray:
    """Each row's error in normalised units: as the likelihood has it in training, or `squared`."""
    preprocessing, errors = fitted.preprocessing, []
    in_nats = fitted.model.likelihood == "bernoulli" and not squared
    for part in rows.block_slices(source):
        x = to_features(preprocessing._replace(axes=None), rows.take(source, part))
        y = unproject(preprocessing, inference.decode_features(fitted, z[part], logits=in_nats))
        if in_nats:
            check_range("bernoulli", x)
        cells = np.logaddexp(0, y) - x * y - entr(x) - entr(1 - x) if in_nats else (x - y) ** 2
        errors.append(cells.sum(axis=1))
    return np.concatenate(errors)


def fit_novelty(fitted: FittedAutoEncoder, source: rows.Source, z: np.ndarray) -> tuple[float, ...]:
    """The usual error and log density of the training rows, and the spread of the latter."""
    errors, densities = errors_of(fitted, source, z), inference.log_density(fitted, z)
    low, middle, high = np.quantile(densities, [0.16, 0.5, 0.84])
    return max(float(np.median(errors)), 1e-12), float(middle), max(float(high - low) / 2, 0.5)


def typicality(fitted: FittedAutoEncoder, source: rows.Source) -> np.ndarray:
    """About 0 for a usual row, and 1 lower for each factor of e in its error."""
    usual_error, usual_density, spread = fitted.novelty
    z = inference.encode(fitted, source)[0]
    # The added part keeps an exact reconstruction from making up for an empty place on the map.
    error = np.log((errors_of(fitted, source, z) / usual_error + 0.5) / 1.5)
    if fitted.architecture.n_anchors:
        # Anchors put even a strange row inside a cluster, so the density there would only mislead.
        return -error
    density = np.nan_to_num(inference.log_density(fitted, z), nan=-1e38, neginf=-1e38)
    # A density falls off with the square of the distance, and arcsinh tames that.
    return _DENSITY_WEIGHT * np.arcsinh((density - usual_density) / spread) - error


def score_some(
    fitted: FittedAutoEncoder, source: rows.Source, indices: np.ndarray
) -> tuple[float, ...]:
    """The scores of some rows, sorted and rounded so that none can be traced to its row."""
    parts = rows.block_slices(source, 0, len(indices))
    scores = [s for part in parts for s in typicality(fitted, rows.take(source, indices[part]))]
    return tuple(np.sort(scores).round(2).tolist())


def warn_if_on_another_scale(fitted: FittedAutoEncoder, source: rows.Source) -> None:
    batches = fitted.preprocessing.batches
    is_adapted = batches and isinstance(source, rows.Batched)  # its scale is its batch's own
    if fitted.sizes is None or (is_adapted and not fitted.preprocessing.counts):
        return
    preprocessing, sizes = fitted.preprocessing, fitted.sizes
    if preprocessing.counts or (preprocessing.row_length and not preprocessing.shift.any()):
        sizes = sizes._replace(usual=0.0)  # the model ignores a row's length
    some = rows.sample_indices(source.shape[0], rows.affordable_rows(source, _SIZE_ROWS), 0)
    block = rows.take(rows.plain(source), some)
    if cause := scale_mismatch(sizes, block, takes_counts=preprocessing.counts):
        warn(f"X seems to be on another scale: {cause}. Was it prepared in the same way?")
