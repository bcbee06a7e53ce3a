"""What a fitted `LPAE` can do: the half of the estimator that changes nothing."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import optax
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from jlpae._data import rows
from jlpae._data.categories import as_classes, as_table
from jlpae._data.inputs import as_latents, as_seed
from jlpae._data.preprocessing import from_features, measured
from jlpae._estimator import Estimator
from jlpae._geometry.edges import NoPathError, find_row, shortest_path, spread_along
from jlpae._lpae.fitted import bridge, calibration, inference
from jlpae._lpae.fitted.functions import Functions, pure_functions
from jlpae._lpae.fitted.inference import FitSummary
from jlpae._lpae.parameters import as_parameters
from jlpae._lpae.settings import given_or
from jlpae._math.constraints import Bound, Constraint
from jlpae._models.autoencoder import AutoEncoder
from jlpae._models.priors.base import Prior
from jlpae._support import limits
from jlpae._support.atomic import PathLike
from jlpae._support.errors import InputError, check_integer, check_number, warn
from jlpae._support.thresholds import check_enough, is_rough, thresholds, uncertainty
from jlpae._training.state import TrainState
from jlpae._training.terms import TermFn
from jlpae._training.trainer import Trainer
from jlpae.metrics import Distortion
from jlpae.metrics import _judging as judging


class Interpolation(NamedTuple):
    rows: np.ndarray
    latents: np.ndarray
    path: np.ndarray


class FittedMethods(Estimator):
    # `LPAE` sets these.
    _fitted: inference.FittedAutoEncoder
    _summary: FitSummary
    _dtype: np.dtype
    _n_features_out: int
    n_features_in_: int
    held_out_scores_: np.ndarray
    prior: str | Prior | None
    stop_reason_: str
    history_: dict[str, np.ndarray]
    _embedding: np.ndarray | None

    def transform(self, X: Any, *, batch: Any = None) -> np.ndarray:
        """Map rows to (n, n_components), in the units of the data's distances.

        With a prior, this is the posterior's mean. Float64 rows give float64, others float32.

        Here and in the other methods, `batch` is a value for each row, one for all, or the name of
        a column. A column that `fit` or `adapt` was given by name is found without it.
        """
        source = self._source(X, batch)
        z = inference.encode(self._fitted, source)[0]
        calibration.warn_if_on_another_scale(self._fitted, source)
        return z.astype(self._result_type(source.dtype))

    def inverse_transform(self, Z: Any) -> Any:
        """Decode points of the map to rows, in the data's own units and shape.

        A column that was never negative stays so, and counts sum to 10,000. A model of categories
        gives a data frame. Under the Bernoulli likelihood, each cell is the probability of a 1.
        """
        check_is_fitted(self)
        return self._decoded(as_latents(Z, self._n_features_out))

    def posterior_std(self, X: Any, *, batch: Any = None) -> np.ndarray:
        """The posterior's standard deviation for each row, in the map's units. Needs a prior."""
        self._require_prior("posterior_std")
        source = self._source(X, batch)
        return inference.encode(self._fitted, source)[1].astype(self._result_type(source.dtype))

    def sample(self, n: int, random_state: Any = None, *, latent: bool = False) -> Any:
        """Draw `n` points from the prior and decode them, with no noise added. Needs a prior.

        With `latent`, return the points of the map themselves.
        """
        self._require_prior("sample")
        check_integer("n", n)
        limits.check_made_rows("n", n, self._n_features_out if latent else self.n_features_in_)
        z = inference.sample_latents(self._fitted, as_seed(random_state), n)
        return z.astype(self._dtype) if latent else self._decoded(z)

    def latent_log_density(self, Z: Any) -> np.ndarray:
        """The log density at points of the map.

        It is the prior's (for "vhp", an importance-sampled estimate) or, with no prior, that of a
        Gaussian mixture fitted to the map of the training rows.
        """
        check_is_fitted(self)
        z = as_latents(Z, self._n_features_out)
        return inference.log_density(self._fitted, z.astype(float))

    def log_likelihood(
        self,
        X: Any,
        n_samples: int = 128,
        random_state: Any = 0,
        *,
        noise_variance: float | None = None,
        batch: Any = None,
    ) -> np.ndarray:
        """Each row's log p(x) in nats, by importance weights on `n_samples` draws. Needs a prior.

        On average it is a lower bound, which rises with `n_samples`. Under the Gaussian likelihood
        it is a density in the data's own units, and `noise_variance` defaults to `noise_variance_`.
        """
        self._require_prior("log_likelihood")
        check_integer("n_samples", n_samples)
        noise, seed = given_or(noise_variance, self._summary.noise_variance), as_seed(random_state)
        check_number("noise_variance", noise)
        source = self._source(X, batch)
        return inference.log_likelihood(self._fitted, source, noise, seed, n_samples)

    def score_samples(self, X: Any, *, batch: Any = None) -> np.ndarray:
        """How typical each row is, mainly by its reconstruction error. Low is novel."""
        source = self._source(X, batch)
        return calibration.typicality(self._fitted, source)

    def score(self, X: Any, y: Any = None, *, batch: Any = None) -> float:
        """The mean of trustworthiness and continuity, for scikit-learn's model selection."""
        return judging.one_score(self.evaluate(X, batch=batch))

    def novelty_threshold(
        self, X: Any = None, *, false_alarm_rate: float = 0.05, batch: Any = None
    ) -> float:
        """The score that this share of ordinary new rows falls below.

        It comes from `held_out_scores_`, or from `X`: ordinary rows that the model was not trained
        on. Training rows score too well, so the fit's own data stands for its held-out rows.
        """
        check_number("false_alarm_rate", false_alarm_rate, high=1)
        check_is_fitted(self)
        source = None if X is None else self._source(X, batch)
        is_new = source is not None and rows.glimpse(source) != self._fitted.glimpse
        scores = calibration.typicality(self._fitted, source) if is_new else self.held_out_scores_
        check_enough(len(scores), false_alarm_rate, "Pass more rows that are new to the model.")
        if is_rough(len(scores), false_alarm_rate):
            warn(uncertainty(len(scores), false_alarm_rate))
        return thresholds(scores, [false_alarm_rate])[0]

    def interpolate(
        self,
        X: Any,
        start: Any,
        end: Any,
        *,
        n_points: int = 16,
        straight: bool = False,
        labels: Any = None,
        cross_gaps: bool | None = None,
        batch: Any = None,
    ) -> Interpolation:
        """Go from row `start` of `X` to row `end`, along the latent CkNN graph of `X`.

        The two are positions from 0, or text in the index of a data frame or an AnnData. With
        `labels`, they are two of those classes, and the path joins their centres.

        If the graph does not join them, the path crosses the shortest gaps between the graph's
        parts, with a warning. `cross_gaps=True` leaves the warning out, and False raises a
        ValueError instead. `straight` takes the straight line, wherever that leads.

        Returns
        -------
        rows, latents : arrays with `n_points` rows
            Equally spaced points of the shortest path, decoded and on the map.
        path : array of int
            The rows of `X` that the path passes through.
        """
        check_integer("n_points", n_points, minimum=2)
        source = self._source(X, batch)
        limits.check_made_rows("n_points", n_points, self.n_features_in_)
        z = inference.encode(self._fitted, source)[0]
        labels = None if labels is None else as_classes(labels, len(z), "labels")
        names = X.index if hasattr(X, "iloc") else getattr(X, "obs_names", None)
        ends = find_row("start", start, z, names, labels), find_row("end", end, z, names, labels)
        used = as_parameters(self._fitted_with)
        graph = used.n_neighbors, used.settings.delta
        path, n_gaps = (np.array(ends), 0) if straight else shortest_path(z, *ends, *graph)
        first = f"{'rows' if labels is None else 'the classes'} {start}"
        if n_gaps and cross_gaps is None:
            warn(
                f"The path between {first} and {end} crosses {n_gaps} gap(s) of the map, where "
                "the decoder has seen no data."
            )
        elif n_gaps and not cross_gaps:
            raise NoPathError(first, end)
        latents = spread_along(z[path], n_points)
        return Interpolation(self._decoded(latents), latents, path)

    def evaluate(self, X: Any, y: Any = None, *, batch: Any = None) -> dict[str, float]:
        """The figures of `metrics.evaluate`, on a seeded sample of at most 3,000 rows.

        "n_rows" is the sample's size, and "reconstruction" the squared error as a share of its
        variance. Distances are the model's: after `standardize`, and under `metric`. With labels
        `y`, "accuracy" and "accuracy_in_data" are `metrics.label_accuracy` of up to 20,000 rows.
        """
        source, metric = self._source(X, batch), self._fitted_with["metric"]
        z = inference.encode(self._fitted, sample := judging.judged_sample(source))[0]
        figures = self._judge(sample, z)
        return figures if y is None else figures | judging.judge_labels(self, source, y, metric)

    def evaluate_draws(
        self, X: Any, n_draws: int = 50, *, batch: Any = None
    ) -> dict[str, tuple[float, float]]:
        """The mean and standard deviation of `evaluate` over seeded draws from the posterior."""
        self._require_prior("evaluate_draws")
        check_integer("n_draws", n_draws, minimum=2)
        sample = judging.judged_sample(self._source(X, batch))
        (mean, std), rng = inference.encode(self._fitted, sample), np.random.default_rng(0)
        maps = (rng.normal(mean, std) for _ in range(n_draws))
        draws = [self._judge(sample, z) for z in maps]
        columns = {name: np.array([draw[name] for draw in draws]) for name in draws[0]}
        return {name: (float(v.mean()), float(v.std(ddof=1))) for name, v in columns.items()}

    def distortion(self, X: Any, *, batch: Any = None) -> Distortion:
        """`metrics.distortion` of each row, among the rows of `X`."""
        source = self._source(X, batch)
        z, block = inference.encode(self._fitted, source)[0], rows.take(source, slice(None))
        return judging.judge_each_row(self._standardized(block), z, self._fitted_with["metric"])

    def standardized(self, X: Any, *, batch: Any = None) -> Any:
        """Flat rows in the units in which the model takes distances: after `standardize`.

        Sparse rows stay sparse under the Euclidean metric: they are scaled, but not centred.
        Rows of batches are corrected, and dense. Categories are coded, after the numbers.
        """
        return self._standardized(rows.take(self._source(X, batch), slice(None)))

    def functions(self) -> Functions:
        """`encode`, `decode` and `log_density` as pure JAX functions, for your `jit` and `grad`.

        They are `transform`, `inverse_transform` and `latent_log_density`, but all in float32, so
        data that is far from 0 for its spread loses precision. Each takes rows or a single row,
        so ``jax.vmap(jax.jacfwd(decode))`` gives the decoder's Jacobians. The result, and each
        function, is a pytree: as an argument of `jit`, its weights are not compiled in.
        """
        return pure_functions(self._of_plain_rows())

    def export(self, path: PathLike) -> dict[Path, float]:
        """Write encoder and decoder, preprocessing included, as ONNX or for `jax.export`.

        `path` ends in ``.onnx`` or ``.jax`` and gets the encoder; the decoder goes beside it.
        Returns each file with its largest error, as a share of the largest output.
        """
        from jlpae._export import export_model

        check_is_fitted(self)
        spread = self._fitted.unit / np.sqrt(self._n_features_out)
        return export_model(self, path, spread=spread, left_out=self._fitted.preprocessing.left_out)

    def to_flax(self) -> tuple[AutoEncoder, dict[str, Any]]:
        """The model as ``(module, params)``, to train further or to embed in a larger one.

        The module is an `AutoEncoder` that takes and gives raw rows, and whose latent space is the
        map: ``module.apply({"params": params}, X, method="encode").mean`` is `transform(X)`, in
        float32. The preprocessing is a fixed part of it. If your own networks hold state, such as
        BatchNorm's, Flax's whole variables come in place of `params`.
        """
        fit = self._of_plain_rows(), self._fitted_with, self._summary.neighbor_emphasis
        return bridge.to_flax(bridge.Origin(*fit))

    def to_trainer(
        self,
        optimizer: optax.GradientTransformation | None = None,
        constraints: Mapping[str, Constraint | Bound] | None = None,
        *,
        terms: Mapping[str, TermFn] | None = None,
        hold: bool | None = None,
    ) -> tuple[Trainer, TrainState]:
        """A trainer for raw rows, and the state in which the fit ended: weights, γ and multipliers.

        Batches of the fit's size keep its losses comparable. To come back, call
        ``LPAE.from_flax(model.to_flax()[0], state.variables, X)``.

        Parameters
        ----------
        optimizer : optax transformation, optional
            It starts afresh. The default is Adam, at a rate that rises to 2e-4 in 50 steps.
        constraints, terms : mappings, optional
            As in `make_trainer`. They join the fit's, or replace those of the same name; a bare
            bound keeps its multiplier. A term sees raw rows and the map's units, except that
            `distances` and `scale` are those of the networks' inputs.
        hold : bool, optional
            Add the term "layout", which holds rows to the fitted map. By default, this is done if
            a layout or neighbours shaped the map, since equation 1 alone would undo that.
        """
        fit = self._of_plain_rows(), as_parameters(self._fitted_with), self._summary
        return bridge.to_trainer(*fit, optimizer, constraints or {}, terms or {}, hold)

    def _standardized(self, block: rows.Block) -> rows.Block:
        preprocessing, metric = self._fitted.preprocessing, self._fitted_with["metric"]
        if metric in ("euclidean", "manhattan", "hamming") and sparse.issparse(block):
            # Centring changes no distance, and would make the rows dense.
            preprocessing = preprocessing._replace(shift=np.zeros(1))
        return measured(preprocessing, block)

    def _judge(self, sample: rows.Block, z: np.ndarray) -> dict[str, float]:
        errors = calibration.errors_of(self._fitted, sample, z, squared=True)
        error = errors.sum() * self._fitted.preprocessing.scale**2
        return judging.judge(self._standardized(sample), z, error, self._fitted_with["metric"])

    def _of_plain_rows(self) -> inference.FittedAutoEncoder:
        """For what takes only arrays. It says what that leaves out."""
        check_is_fitted(self)
        if left_out := self._fitted.preprocessing.left_out:
            warn(left_out)
        preprocessing = self._fitted.preprocessing._replace(batches=None, categories=None)
        return self._fitted._replace(preprocessing=preprocessing)

    def _decoded(self, z: np.ndarray) -> Any:
        features = inference.decode_features(self._fitted, z.astype(float))
        rows = from_features(self._fitted.preprocessing, features)
        if categories := self._fitted.preprocessing.categories:
            return as_table(categories, rows)
        return rows.reshape(len(z), *self._fitted.row_shape).astype(self._dtype)

    def _result_type(self, dtype: Any) -> np.dtype:
        return np.dtype(np.float64 if dtype == np.float64 else np.float32)

    def _require_prior(self, method: str) -> None:
        if (self._fitted.model.prior if hasattr(self, "_fitted") else self.prior) is None:
            raise InputError(
                f"{method} needs a prior, and this model has none. "
                "Fit one with prior='realnvp' (--prior realnvp), 'vamp', 'vhp' or 'normal'."
            )
        check_is_fitted(self)
