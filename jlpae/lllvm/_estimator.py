"""The LL-LVM as a scikit-learn estimator."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from jlpae._data.cells import gene_notes
from jlpae._data.inputs import as_latents, as_names, as_seed
from jlpae._data.rows import dense
from jlpae._estimator import Estimator
from jlpae._storage.model_file import Arrays, Header
from jlpae._support import limits
from jlpae._support.errors import InputError, check_integer
from jlpae.lllvm import Settings, _model_file, _plan
from jlpae.lllvm import _model as predictions
from jlpae.lllvm._fit import Coverage, check_error_bars, fit_with_warnings
from jlpae.lllvm._graph import from_edges
from jlpae.lllvm._graph_choice import compare_graphs
from jlpae.metrics import Distortion
from jlpae.metrics import _judging as judging

if TYPE_CHECKING:
    import pandas as pd

_ERROR_BARS = {  # by whether the chains agree; only files of the first release have bars if not
    True: "from Gibbs sampling, which hold if the model suits the data",
    False: "from Gibbs chains that disagree, which may not hold",
}


@dataclasses.dataclass(eq=False, repr=False)
class LLLVM(Estimator):
    """The locally linear latent variable model (Park et al. 2015): a map with error bars.

    Each row has coordinates x and a local linear map C, such that its neighbours in a graph obey
    y_j - y_i ≈ C_i (x_j - x_i). Variational EM gives a map, and a lower bound on the evidence
    (ELBO) that scores the graph. Gibbs sampling gives the error bars. Copies of a row count as one.

    Parameters
    ----------
    n_components : int
        The dimension of the map.
    n_neighbors : int
        k of the graph, and the number of training rows that place a new one.
    graph : "knn" or "cknn"
        `fit` also takes an adjacency matrix.
    learn_graph : bool or "auto"
        Look for shortcuts in the graph, and remove them if that raises the ELBO. "auto" does so
        unless the graph is your own.
    init : "isomap", "spectral", "layout", "random" or array (n, n_components)
        The first two run on the model's graph, and "layout" is that of `jlpae.layout`.
    solver : "auto", "exact", "sparse" or "gibbs"
        Only "gibbs" gives error bars. "auto" is exact while rows × n_components is at most 2,000,
        and sparse beyond. Up to 600 it then samples, and takes the result if that proves sound.
    n_steps : int or "auto"
        EM iterations. "auto" does 50, and up to 200 while the ELBO is still rising. With a number,
        ``solver="auto"`` does not sample. For "gibbs", the sweeps of each chain; "auto" is 1,000.
    standardize, normalize_counts : bool or "auto"
        As in `LPAE`.
    settings : jlpae.lllvm.Settings, optional
        The priors.
    verbose : bool or "auto"
        A progress bar on standard error; "auto" shows it in a terminal or a notebook.
    random_state : int, NumPy generator or None
        For the sampler, and for the starts "random" and "layout". Unless one of these is asked
        for by name, None gives the same map every time.

    Attributes
    ----------
    embedding_ : array (n, n_components)
        Posterior means, in the units of the data's distances.
    embedding_covariance_ : array (n, n_components, n_components) or None
        Each row's posterior covariance about the centre of its piece of the graph, from chains
        that agree; NaN for a row with no edges. `check_error_bars` tests them on your data.
    error_bars_ : str or None
        Which kind of error bars those are, in a few words.
    embedding_draws_, r_hat_ : array (n_chains, n_draws, n, n_components), float
        If `solver_` is "gibbs": the draws, and how far the chains disagree. 1 is best.
    local_maps_ : array (n, n_features, n_components)
        The change in the data, in its own units, per unit of `embedding_`. Of normalised counts,
        it is that of their logarithms.
    elbo_, elbo_history_ : float, array
        In nats, at the end and after each step of the variational fit, which precedes any sampling.
    n_iter_, converged_ : int, bool
        The steps, and whether the last gained under 0.0001 nats for each number in the data. With
        "gibbs", whether `r_hat_` is at most 1.3.
    graph_ : sparse array (n, n)
        The graph that was fitted. A repeated row has its edges at its first copy.
    removed_edges_, removal_gains_ : array (m, 2), array (m,)
        The pairs of rows that `learn_graph` parted, and the rise in the ELBO without them all.
    data_scale_, alpha_, gamma_ : float
        The largest magnitude of the data as the model saw it, and α and γ in those units.
    embedding_scale_ : float
        `embedding_` is the model's own x times this.
    solver_, standardize_, normalize_counts_ : str, bool, bool
        Whose map this is, and what was done to the rows.
    mean_, input_shape_ : array, tuple
        The centre of the training rows, and the shape of a row.
    notes_ : dict
        What `save` was given to note in the file that this model was loaded from.

    Examples
    --------
    >>> import jlpae
    >>> roll = jlpae.datasets.swiss_roll(150, random_state=0)
    >>> model = jlpae.LLLVM(n_steps=10).fit(roll.data)
    >>> model.embedding_.shape, model.local_maps_.shape
    ((150, 2), (150, 3, 2))
    """

    n_components: int = 2
    _: dataclasses.KW_ONLY
    n_neighbors: int = 9
    graph: str = "knn"
    learn_graph: bool | str = "auto"
    init: Any = "isomap"
    solver: str = "auto"
    n_steps: int | str = "auto"
    standardize: bool | str = "auto"
    normalize_counts: bool | str = "auto"
    settings: Settings | None = None
    verbose: bool | str = "auto"
    random_state: Any = None

    _PRIVATE_STATE = ("_fitted", "_fitted_with")

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        graph: Any = None,
        feature_names: Sequence[str] | None = None,
    ) -> Self:
        """Fit to an array, DataFrame, AnnData or sparse matrix (n, ...). `y` is ignored.

        `graph` is a symmetric (n, n) matrix of 0 and 1, dense or sparse, in place of the built-in
        graph. `feature_names` names the columns, where `X` does not.
        """
        self.__dict__.pop("_fitted", None)  # a failed fit must not leave the last one half in place
        plan = _plan.Plan(self, X, feature_names)
        self._adopt(fit_with_warnings(plan, self.graph if graph is None else graph))
        self.notes_ = gene_notes(X)
        return self

    def fit_transform(self, X: Any, y: Any = None, **fit_params: Any) -> np.ndarray:
        """Fit, and return a copy of `embedding_`."""
        return self.fit(X, **fit_params).embedding_.copy()

    def transform(self, X: Any) -> np.ndarray:
        """Place each row by the local maps of its nearest training rows; those keep their place."""
        rows = self._rows(X)
        return predictions.embed(self._fitted.model, rows) * self.embedding_scale_

    def inverse_transform(self, Z: Any) -> np.ndarray:
        """Predict rows, in the data's units and shape, for points (m, n_components) of the map."""
        check_is_fitted(self)
        points = as_latents(Z, self._n_features_out).astype(np.float64)
        return self._as_data(predictions.decode(self._fitted.model, points / self.embedding_scale_))

    def score_samples(self, X: Any) -> np.ndarray:
        """How well each row fits among its nearest training rows; higher is more typical.

        This is minus the model's energy per edge at the row's best coordinates, not a normalised
        density. A training row is scored without itself and its replicates, so the scores of
        the training rows can set a threshold for new ones.
        """
        rows = self._rows(X)
        return -predictions.misfit(self._fitted.model, rows)

    def score(self, X: Any, y: Any = None) -> float:
        """The mean of trustworthiness and continuity, for scikit-learn's model selection."""
        return judging.one_score(self.evaluate(X))

    def evaluate(self, X: Any, y: Any = None) -> dict[str, float]:
        """The figures of `metrics.evaluate`, as `LPAE.evaluate` gives them."""
        source, model, scaling = self._source(X), self._fitted.model, self._fitted.scaling
        rows = scaling.apply(dense(judging.judged_sample(source)))
        points = predictions.embed(model, rows)
        error = ((rows - predictions.decode(model, points)) ** 2).sum()
        figures = judging.judge(rows, points, error, "euclidean")
        return figures | ({} if y is None else judging.judge_labels(self, source, y, "euclidean"))

    def check_error_bars(self, n_refits: int = 5, random_state: Any = 0) -> Coverage:
        """Refit on random nine tenths of the training rows, and see whether the rows stay put.

        Returns `coverage`, the share of the rows that stay within their 95% ellipses, and
        `widening`, the factor on the ellipses' axes that would make that 95%.
        """
        check_is_fitted(self)
        check_integer("n_refits", n_refits)
        if self.embedding_covariance_ is None:
            raise InputError("This map has no error bars. LLLVM(solver='gibbs') samples them.")
        as_fitted = LLLVM(**self._fitted_with)
        return check_error_bars(as_fitted, self._fitted, n_refits, as_seed(random_state))

    def distortion(self, X: Any) -> Distortion:
        """`metrics.distortion` of each row, among the rows of `X`."""
        rows, model = self._rows(X), self._fitted.model
        points = predictions.embed(model, rows) * model.stretch
        return judging.judge_each_row(rows, points, "euclidean")

    def standardized(self, X: Any) -> np.ndarray:
        """Flat rows in the units in which the model takes distances: after `standardize`."""
        return self._rows(X) * self._fitted.scaling.unit

    def sample(self, n: int, random_state: Any = None, *, row: int | None = None) -> np.ndarray:
        """Draw from p(y_i | C, x, the other y), with C and x at their posterior means.

        Gives `n` rows, in the data's units and shape. `row` is the training row i; by default, each
        draw picks one at random.
        """
        check_is_fitted(self)
        check_integer("n", n)
        limits.check_made_rows("n", n, self.n_features_in_)
        rng, index = np.random.default_rng(as_seed(random_state)), self._fitted.inverse
        if row is not None and not (isinstance(row, int | np.integer) and 0 <= row < len(index)):
            raise InputError(f"row must be a training row's position: from 0, below {len(index)}.")
        chosen = rng.choice(index, n) if row is None else np.full(n, index[row])
        means, deviations = predictions.conditionals(self._fitted.model)
        noise = rng.normal(size=(n, means.shape[1]))
        return self._as_data(means[chosen] + deviations[chosen, None] * noise)

    def compare_graphs(
        self, X: Any, graphs: Iterable[Any] | Mapping[str, Any], *, plot: Any = False
    ) -> "pd.DataFrame":
        """Fit each graph from one shared start, and compare the ELBOs. This model is not changed.

        `graphs` is a sequence, or a mapping from names. Each is a number of neighbours, a kind, a
        pair such as ``("cknn", 12)`` or an adjacency matrix. `plot` is true, or the Axes on which
        `jlpae.plot.graph_scores` is to draw. The table has the columns ``kind``, ``n_neighbors``,
        ``elbo``, ``gamma``, ``n_edges``, ``n_pieces``, ``collapsed``, ``comparable`` and ``best``.
        """
        table = compare_graphs(_plan.Plan(clone(self), X), graphs)
        if plot:
            from jlpae.plot import graph_scores

            graph_scores(table, ax=None if plot is True else plot)
        return table

    def _pack(self) -> tuple[Header, Arrays]:
        return _model_file.pack(self._fitted_with, self._fitted)

    def _unpack(self, header: Header, arrays: Arrays, code: Mapping[str, Any]) -> None:
        parameters, fitted = _model_file.unpack(header, arrays)
        self.__dict__.update(LLLVM(**parameters).get_params())
        self._adopt(fitted)
        _plan.check_parameters(self)
        if header["feature_names"] is not None:
            self.feature_names_in_ = as_names(header["feature_names"], self.n_features_in_)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # `_adopt` sets these anew, since earlier releases pickled variational covariances in them.
        bars = ("embedding_covariance_", "error_bars_")
        super().__setstate__({name: value for name, value in state.items() if name not in bars})

    def _adopt(self, fitted: predictions.FittedLLLVM) -> Self:
        model, scaling, index, first = fitted.model, fitted.scaling, fitted.inverse, fitted.first
        self.embedding_scale_ = scale = model.stretch * scaling.unit
        self.embedding_ = model.placed[index] * scale
        self.embedding_covariance_ = fitted.covariances() if fitted.has_error_bars else None
        self.error_bars_ = _ERROR_BARS[fitted.converged] if fitted.has_error_bars else None
        self.local_maps_ = model.maps[index] * (scaling.scale[:, None] / model.gain / scale)
        self.elbo_history_ = fitted.elbo_history.copy()
        self.elbo_ = float(fitted.elbo_history[-1])
        self.n_iter_ = len(fitted.elbo_history)
        self.converged_ = fitted.converged
        self.graph_ = from_edges(first[model.edges], len(index))
        self.removed_edges_ = first[fitted.removed.edges]
        self.removal_gains_ = fitted.removed.gains.copy()
        self.alpha_, self.gamma_ = model.alpha, model.gamma
        self.data_scale_ = fitted.data_scale
        self.solver_ = fitted.solver
        for name in ("embedding_draws_", "r_hat_"):
            self.__dict__.pop(name, None)
        if fitted.draws is not None:
            placed = fitted.draws + model.offsets[model.pieces]
            self.embedding_draws_, self.r_hat_ = placed[:, :, index] * scale, fitted.r_hat
        self.standardize_ = bool((scaling.scale != scaling.unit).any())
        self.normalize_counts_ = scaling.counts
        self.input_shape_ = fitted.row_shape
        self.mean_ = scaling.undo(model.rows[index].mean(axis=0)).reshape(fitted.row_shape)
        self.n_features_in_ = model.rows.shape[1]
        self._n_features_out = model.embedding.shape[1]
        self._fitted = fitted
        self._fitted_with = self._own_parameters()
        self.notes_ = {}
        return self

    def _rows(self, X: Any) -> np.ndarray:
        rows = _plan.dense_rows(self._source(X))
        return self._fitted.scaling.apply(rows)

    def _as_data(self, rows: np.ndarray) -> np.ndarray:
        return self._fitted.scaling.undo(rows).reshape(-1, *self.input_shape_)
