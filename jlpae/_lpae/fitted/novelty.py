"""How typical a row is, by its reconstruction error and the latent density at its encoding."""

import numpy as np
from scipy.special import entr

from jlpae._data import rows
from jlpae._data.preprocessing import to_features, unproject
from jlpae._data.sizes import scale_mismatch
from jlpae._lpae.fitted import inference
from jlpae._lpae.fitted.inference import FittedAutoEncoder
from jlpae._models.likelihoods import check_range
from jlpae._support.errors import warn

# The error tells novel rows apart far better than the density does.
_DENSITY_WEIGHT = 0.25
_SIZE_ROWS = 256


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
