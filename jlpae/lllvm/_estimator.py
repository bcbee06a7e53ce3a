"""The LL-LVM as a scikit-learn estimator."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin, clone
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from jlpae._data.cells import gene_notes
from jlpae._data.inputs import as_latents, as_seed, as_source
from jlpae._data.rows import dense
from jlpae._reading import Readable
from jlpae._storage.estimators import StoredEstimator
from jlpae._storage.model_file import Arrays, Header
from jlpae._support import limits
from jlpae._support.atomic import PathLike
from jlpae._support.errors import InputError, check_integer
from jlpae.lllvm import Settings, _inputs, _model_file, _warnings
from jlpae.lllvm._checking import Coverage, check_error_bars
from jlpae.lllvm._fitting import model as predictions
from jlpae.lllvm._fitting.compare import score_graphs
from jlpae.lllvm._fitting.loop import check_memory
from jlpae.lllvm._fitting.solve import solve
from jlpae.lllvm._graph import from_edges
from jlpae.metrics import Distortion
from jlpae.metrics import _judging as judging

if TYPE_CHECKING:
    import pandas as pd

_ERROR_BARS = "from Gibbs sampling, which hold if the model suits the data"


class LLLVM(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Readable, StoredEstimator):
    """The locally linear latent variable model (Park et al. 2015): a map with error bars.

    Each row has coordinates x and a local linear map C, such that its neighbours in a graph obey
    y_j - y_i ≈ C_i (x_j - x_i). Variational EM gives a map, and a lower bound on the evidence
    (ELBO) that scores the graph. Gibbs sampling gives the error bars. The noise precision V⁻¹ is
    γI. Copies of a row count as one row, and share its results.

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
        "gibbs" samples the posterior. The next two are variational, and give no error bars.
        "exact" keeps full covariances, at a cubic cost. "sparse" treats the rows as independent
        under the posterior, and its ELBO is a looser bound. "auto" is exact while rows ×
        n_components is at most 2,000. Up to 600 it then samples, and takes the result if the
        chains agree and the map keeps neighbours as well.
    n_steps : int or "auto"
        EM iterations. "auto" does 50, and up to 200 while the ELBO is still rising. With a number,
        ``solver="auto"`` does not sample. For "gibbs", the sweeps of each chain; "auto" is 1,000.
    standardize : bool or "auto"
        Scale each column to variance 1 first. "auto" does so for named columns on unlike scales.
    normalize_counts : bool or "auto"
        Before that, scale each row to a sum of 10,000 and take log(1 + x). "auto" does so for raw
        counts of named genes.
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
        that agree; NaN for a row with no edges. Otherwise None: ``solver="gibbs"`` samples larger
        data, and `n_steps` for longer. Test them on your data with `check_error_bars`.
    error_bars_ : str or None
        Which kind of error bars those are, in a few words.
    embedding_draws_ : array (n_chains, n_draws, n, n_components)
        If `solver_` is "gibbs": the draws, rotated onto each other.
    r_hat_ : float
        Likewise: how far the chains disagree on γ and on distances between rows. 1 is best.
    local_maps_ : array (n, n_features, n_components)
        The change in the data, in its own units, per unit of `embedding_`. Of normalised counts,
        it is that of their logarithms.
    elbo_ : float
        In nats. Comparable between fits of the same rows, settings, solver, pieces and
        `data_scale_`. A sampler has none, so with "gibbs" it is that of the exact variational fit
        that comes first: it scores the graph, and says nothing of the draws.
    elbo_history_ : array
        The ELBO after each step.
    n_iter_ : int
    converged_ : bool
        Whether the last step gained less than 0.0001 nats for each number in the data. With
        "gibbs", whether `r_hat_` is at most 1.3.
    graph_ : sparse array (n, n)
        The graph that was fitted. A repeated row has its edges at its first copy.
    removed_edges_ : array (m, 2)
        The pairs of rows that `learn_graph` parted.
    removal_gains_ : array (m,)
        How much the ELBO of a short fit rose without these edges, which are tested together.
    data_scale_, alpha_, gamma_ : float
        The largest magnitude of the data as the model saw it, and α and γ in those units.
    embedding_scale_ : float
        `embedding_` is the model's own x times this.
    solver_ : str
        The one whose map this is.
    standardize_, normalize_counts_ : bool
        What was done to the rows.
    mean_ : array
        The centre of the training rows.
    input_shape_ : tuple
        The shape of a row.
    notes_ : dict
        What `save` was given to note in the file that this model was loaded from.

    Examples
    --------
    >>> import jlpae
    >>> roll = jlpae.datasets.swiss_roll(150, random_state=0)
    >>> model = jlpae.LLLVM(n_steps=10).fit(roll.data)
    >>> model.embedding_.shape, model.local_maps_.shape
    ((150, 2), (150, 3, 2))
    >>> bool(abs(np.corrcoef(model.embedding_[:, 0], roll.coordinates[:, 0])[0, 1]) > 0.99)
    True
    """

    _PRIVATE_STATE = ("_fitted", "_fitted_with")

    def __init__(
        self,
        n_components: int = 2,
        *,
        n_neighbors: int = 9,
        graph: str = "knn",
        learn_graph: bool | str = "auto",
        init: Any = "isomap",
        solver: str = "auto",
        n_steps: int | str = "auto",
        standardize: bool | str = "auto",
        normalize_counts: bool | str = "auto",
        settings: Settings | None = None,
        verbose: bool | str = "auto",
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.n_neighbors = n_neighbors
        self.graph = graph
        self.learn_graph = learn_graph
        self.init = init
        self.solver = solver
        self.n_steps = n_steps
        self.standardize = standardize
        self.normalize_counts = normalize_counts
        self.settings = settings
        self.verbose = verbose
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        graph: Any = None,
        feature_names: Sequence[str] | None = None,
    ) -> Self:
        """Fit the posterior.

        Parameters
        ----------
        X : array, DataFrame, AnnData or sparse matrix (n, ...)
        y : ignored
        graph : array or sparse matrix (n, n), optional
            A symmetric adjacency matrix of 0 and 1, used in place of the built-in graph.
        feature_names : sequence of str, optional
            The columns' names, where `X` does not carry them.
        """
        self.__dict__.pop("_fitted", None)  # a failed fit must not leave the last one half in place
        plan, data, row_shape = _inputs.read_training_data(self, X, feature_names)
        graph = self.graph if graph is None else graph
        learn_graph = _inputs.learns_graph(self, is_given=not isinstance(graph, str))
        graph = _inputs.make_graph(graph, data, self)
        check_memory(plan, graph)
        _warnings.warn_about_graph(graph, data)
        found = solve(plan, graph, learn_graph=learn_graph)
        _warnings.warn_about_fit(found, plan)
        _warnings.warn_about_error_bars(found)
        model = predictions.make_model(
            found.fit, data.rows, epsilon=plan.epsilon, n_neighbors=int(self.n_neighbors)
        )
        self._adopt(
            _model_file.FittedLLLVM(
                model=model,
                scaling=data.scaling,
                inverse=data.inverse,
                row_shape=row_shape,
                removed=found.removed,
                history=found.fit.history,
                converged=found.fit.converged,
                solver="gibbs" if found.draws else plan.solver,
                data_scale=found.plan.data_scale,
                draws=found.draws,
                has_error_bars=bool(found.draws and found.draws.have_mixed),
            )
        )
        self.notes_ = gene_notes(X)
        return self

    def fit_transform(
        self, X: Any, y: Any = None, *, graph: Any = None, **options: Any
    ) -> np.ndarray:
        """Fit, and return a copy of `embedding_`."""
        return self.fit(X, graph=graph, **options).embedding_.copy()

    def transform(self, X: Any) -> np.ndarray:
        """Place each row by the local maps of its nearest training rows.

        A training row gets its own `embedding_`.

        Returns
        -------
        array (m, n_components)
        """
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

        Returns
        -------
        array (m,)
        """
        rows = self._rows(X)
        return -predictions.misfit(self._fitted.model, rows)

    def score(self, X: Any, y: Any = None) -> float:
        """The mean of trustworthiness and continuity, for scikit-learn's model selection."""
        return judging.one_score(self.evaluate(X))

    def evaluate(self, X: Any, y: Any = None) -> dict[str, float]:
        """The figures of `metrics.evaluate`, as `LPAE.evaluate` gives them."""
        check_is_fitted(self)
        model, scaling = self._fitted.model, self._fitted.scaling
        source = as_source(self, X, fitting=False)[0]
        sample = judging.judged_sample(source)
        rows = scaling.apply(dense(sample))
        points = predictions.embed(model, rows)
        error = ((rows - predictions.decode(model, points)) ** 2).sum()
        figures = judging.judge(rows, points, error, "euclidean")
        return (
            figures if y is None else figures | judging.judge_labels(self, source, y, "euclidean")
        )

    def check_error_bars(self, n_refits: int = 5, random_state: Any = 0) -> Coverage:
        """Refit on random nine tenths of the training rows, and see whether the rows stay put.

        Leaving out a few rows should move the others by less than their error bars. So bars that
        fail this check are too narrow, while bars that pass it may still be.

        Returns
        -------
        coverage : float
            The share of the rows that a refit leaves within their 95% ellipses.
        widening : float
            The factor on the ellipses' axes that would make that 95%. Multiply
            `embedding_covariance_` by its square.
        """
        check_is_fitted(self)
        check_integer("n_refits", n_refits)
        if self.embedding_covariance_ is None:
            raise InputError("This map has no error bars. LLLVM(solver='gibbs') samples them.")
        as_fitted = LLLVM(**self._fitted_with)
        return check_error_bars(as_fitted, self._fitted, n_refits, as_seed(random_state))

    def distortion(self, X: Any) -> Distortion:
        """`metrics.distortion` of each row, among the rows of `X`."""
        rows = self._rows(X)
        model = self._fitted.model
        return judging.judge_each_row(
            rows, predictions.embed(model, rows) * model.stretch, "euclidean"
        )

    def standardized(self, X: Any) -> np.ndarray:
        """Flat rows in the units in which the model takes distances: after `standardize`."""
        return self._rows(X) * self._fitted.scaling.unit

    def sample(self, n: int, random_state: Any = None, *, row: int | None = None) -> np.ndarray:
        """Draw from p(y_i | C, x, the other y), with C and x at their posterior means.

        Parameters
        ----------
        n : int
            The number of draws.
        random_state : int, NumPy generator or None
        row : int, optional
            The training row i. By default, each draw picks one at random.

        Returns
        -------
        array (n, ...)
            In the data's units and shape.
        """
        check_is_fitted(self)
        check_integer("n", n)
        limits.check_made_rows("n", n, self.n_features_in_)
        rng, index = np.random.default_rng(as_seed(random_state)), self._fitted.inverse
        if row is not None:
            check_integer("row", row, minimum=0)
            if row >= len(index):
                raise InputError(f"row must be below {len(index)}, the number of training rows.")
        chosen = rng.choice(index, n) if row is None else np.full(n, index[row])
        means, deviations = predictions.conditionals(self._fitted.model)
        noise = rng.normal(size=(n, means.shape[1]))
        return self._as_data(means[chosen] + deviations[chosen, None] * noise)

    def compare_graphs(
        self, X: Any, graphs: Iterable[Any] | Mapping[str, Any], *, plot: Any = False
    ) -> "pd.DataFrame":
        """Fit each graph from one shared start, and compare the ELBOs. This model is not changed.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix (n, ...)
        graphs : sequence, or mapping from names
            Each is a number of neighbours (for this model's kind of graph), a pair such as
            ``("cknn", 12)``, a kind (with this model's `n_neighbors`) or an adjacency matrix.
        plot : bool or matplotlib Axes
            Also draw the scores, with `jlpae.plot.graph_scores`.

        Returns
        -------
        DataFrame
            A row for each graph: ``kind``, ``n_neighbors``, ``elbo``, ``gamma``, ``n_edges``,
            ``n_pieces``, ``collapsed``, ``comparable`` (false if it falls into other pieces than
            the best connected one) and ``best``.
        """
        import pandas as pd

        plan, data, _ = _inputs.read_training_data(clone(self), X)
        candidates = _inputs.read_candidates(graphs, data, self)
        scores = score_graphs(
            plan,
            {name: candidate.graph for name, candidate in candidates.items()},
            _inputs.make_graph(self.graph, data, self),
        )
        kinds, sizes, _ = zip(*candidates.values(), strict=True)
        table = pd.DataFrame(
            {"kind": kinds, "n_neighbors": pd.array(sizes, "Int64"), **scores},
            index=pd.Index(candidates, name="graph"),
        )
        _warnings.warn_about_scores(table)
        if plot:
            from jlpae.plot._lllvm import graph_scores

            graph_scores(table, ax=None if plot is True else plot)
        return table

    def save(self, path: PathLike, *, notes: Mapping[str, Any] | None = None) -> None:
        """Write a model file for `jlpae.load`. It holds the training rows, and no pickle.

        `notes` are stored as JSON, beside those of `notes_`.
        """
        check_is_fitted(self)
        self._write(path, notes)

    def _pack(self) -> tuple[Header, Arrays]:
        names = getattr(self, "feature_names_in_", None)
        return _model_file.pack(self._fitted_with, self._fitted, names)

    def _unpack(self, header: Header, arrays: Arrays, code: Mapping[str, Any]) -> None:
        parameters, fitted, names = _model_file.unpack(header, arrays)
        self.__dict__.update(LLLVM(**parameters).get_params())
        self._adopt(fitted)
        _inputs.check_parameters(self)
        if names is not None:
            self.feature_names_in_ = names

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if self.__sklearn_is_fitted__():  # earlier releases pickled variational covariances
            self._adopt_error_bars(self._fitted)

    def _adopt_error_bars(self, fitted: _model_file.FittedLLLVM) -> None:
        self.embedding_covariance_ = fitted.covariances() if fitted.has_error_bars else None
        self.error_bars_ = _ERROR_BARS if fitted.has_error_bars else None

    def _adopt(self, fitted: _model_file.FittedLLLVM) -> Self:
        model, scaling, index = fitted.model, fitted.scaling, fitted.inverse
        first = np.unique(index, return_index=True)[1]
        self.embedding_scale_ = scale = model.stretch * scaling.unit
        self.embedding_ = model.placed[index] * scale
        self._adopt_error_bars(fitted)
        self.local_maps_ = model.maps[index] * (scaling.scale[:, None] / model.gain / scale)
        self.elbo_history_ = fitted.history.copy()
        self.elbo_ = float(fitted.history[-1])
        self.n_iter_ = len(fitted.history)
        self.converged_ = fitted.converged
        self.graph_ = from_edges(first[model.edges], len(index))
        self.removed_edges_ = first[fitted.removed.edges]
        self.removal_gains_ = fitted.removed.gains.copy()
        self.alpha_, self.gamma_ = model.alpha, model.gamma
        self.data_scale_ = fitted.data_scale
        self.solver_ = fitted.solver
        for name in ("embedding_draws_", "r_hat_"):
            self.__dict__.pop(name, None)
        if fitted.draws:
            placed = fitted.draws.embedding + model.offsets[model.pieces]
            self.embedding_draws_, self.r_hat_ = placed[:, :, index] * scale, fitted.draws.r_hat
        self.standardize_, self.normalize_counts_ = scaling.units
        self.input_shape_ = fitted.row_shape
        self.mean_ = scaling.undo(model.rows[index].mean(axis=0)).reshape(fitted.row_shape)
        self.n_features_in_ = model.rows.shape[1]
        self._n_features_out = model.embedding.shape[1]
        self._fitted = fitted
        self._fitted_with = self._own_parameters()
        self.notes_ = {}
        return self

    def _rows(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self._fitted.scaling.apply(_inputs.read_new_rows(self, X))

    def _as_data(self, rows: np.ndarray) -> np.ndarray:
        return self._fitted.scaling.undo(rows).reshape(-1, *self.input_shape_)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
