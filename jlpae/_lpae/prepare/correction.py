"""Learning batches' offsets: on a few axes by `fit_correction`, and from that over all columns."""

import jax
import numpy as np
from scipy import linalg, sparse

from jlpae._data import rows
from jlpae._data.categories import RANK, Batches, Offsets
from jlpae._data.preprocessing import Preprocessing, check_counts, leading_axes, measured
from jlpae._lpae.fitted import inference
from jlpae._math.correction import Correction, assign, batch_offsets, evidence, fit_correction
from jlpae._math.programs import is_real, padded, program
from jlpae._support import limits
from jlpae._support.errors import InputError

_LEAST_ROWS, _SAMPLED_ROWS, _LEAST_SAMPLED_ROWS = 10, 2**14, 256
_REFERENCE_ROWS = 2048
_fit = program(fit_correction, static=("n_batches", "hold_first"), runs_once=True)


def fit_batches(preprocessing: Preprocessing, source: rows.Batched, seed: int) -> Batches:
    """All batches meet in the middle."""
    names = list(source.batch.categories)
    parts = _samples(preprocessing, source, names)
    axes, origin = _axes((sparse.vstack if sparse.issparse(parts[0]) else np.vstack)(parts))
    offsets = dict(zip(names, _offsets(parts, axes, origin, seed, hold_first=False), strict=True))
    return Batches(source.column, len(names), axes, origin, offsets)


def adapt(fitted: inference.FittedAutoEncoder, source: rows.Source) -> inference.FittedAutoEncoder:
    """Each new batch is moved to the model's rows. It keeps none, so decoded ones stand in."""
    preprocessing, known = fitted.preprocessing, fitted.preprocessing.batches
    given = source.batch.categories if isinstance(source, rows.Batched) else ()
    names = [n for n in given if not (known and n in known.offsets)]
    if not names:
        return fitted
    check_likelihood(fitted.model.likelihood, source)
    reference = inference.typical_rows(fitted, rows.affordable_rows(source, _REFERENCE_ROWS))
    known = known or Batches(None, 0, *_axes(reference), {})
    offsets = dict(known.offsets)
    for name, part in zip(names, _samples(preprocessing, source, names), strict=True):
        offsets[name] = _offsets([reference, part], known.axes, known.origin, 0, hold_first=True)[1]
    batches = known._replace(column=known.column or source.column, offsets=offsets)
    return fitted._replace(preprocessing=preprocessing._replace(batches=batches))


def check_likelihood(likelihood: str, source: rows.Source) -> None:
    if likelihood != "gaussian" and isinstance(source, rows.Batched):
        raise InputError("Corrected rows are not 0 or 1, so batches need likelihood='gaussian'.")


def _samples(preprocessing: Preprocessing, source: rows.Batched, names: list[str]) -> list:
    """Measured rows of each batch. Sparse ones stay sparse, unless they must be centred."""
    limits.BATCHES.check(f"batch, with {len(names):,} values,", len(names))
    size = rows.affordable_rows(source.values, _SAMPLED_ROWS) // len(names)
    parts = []
    for name in names:
        if len(own := np.flatnonzero(source.batch == name)) < _LEAST_ROWS:
            raise InputError(
                f"A batch needs at least {_LEAST_ROWS} rows to be corrected, but {name} has "
                f"{len(own)}. Join it to another, or drop it."
            )
        own = own[rows.sample_indices(len(own), max(size, _LEAST_SAMPLED_ROWS), 0)]
        rows.check_finite(block := rows.take(source.values, own), own)
        check_counts(preprocessing, block)
        parts.append(measured(preprocessing, block))
    return parts


def _axes(x: rows.Block) -> tuple[np.ndarray, np.ndarray]:
    """Scaled so that rows of any size fit into float32."""
    axes = leading_axes(x)
    axes /= (x @ axes).std(axis=0).max() or 1
    return axes, x.mean(axis=0) @ axes


def _offsets(
    parts: list[rows.Block], axes: np.ndarray, origin: np.ndarray, seed: int, *, hold_first: bool
) -> list[Offsets]:
    points = np.vstack([part @ axes - origin for part in parts])
    batch, n = np.arange(len(parts)).repeat([part.shape[0] for part in parts]), len(parts)
    inputs = padded(points), np.where(is_real(len(batch)), padded(batch), -1)
    with inference.full_precision():
        found = _fit(jax.random.key(seed), *inputs, n_batches=n, hold_first=hold_first)
    found, members = jax.device_get(found), np.eye(n)[batch]
    weights = evidence(found.centroids, assign(found, points, members)[1], members)
    masses, mean = members.T @ weights, parts[0].mean(axis=0)
    sums = np.stack([weights[batch == b].T @ part for b, part in enumerate(parts)])
    sums -= masses[..., None] * mean
    offsets, leads = [], np.eye(n)[0] if hold_first else np.ones(n)
    for b, (shift, deviations) in enumerate(zip(*batch_offsets(sums, masses, leads), strict=True)):
        full = shift + found.strengths[b] * deviations
        directions = linalg.svd(np.sqrt(masses[b, :, None]) * full, full_matrices=False)[2]
        directions = directions[:RANK].astype(np.float32)
        own = Correction(*found[:3], *(by_batch[b : b + 1] for by_batch in found[3:]))
        offsets.append(Offsets(own, full @ directions.T, directions))
    return offsets
