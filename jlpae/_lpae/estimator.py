"""The auto-encoder as a scikit-learn estimator."""

import dataclasses
import sys
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from jlpae._data import hosts, rows
from jlpae._data.cells import NOTE, gene_notes, is_anndata
from jlpae._data.inputs import as_names, as_seed, as_source, is_in_memory, shows_progress
from jlpae._data.preprocessing import from_features
from jlpae._data.units import explain_units
from jlpae._lpae.fit import fit
from jlpae._lpae.fitted import bridge, inference, model_file
from jlpae._lpae.fitted.inference import FitSummary
from jlpae._lpae.fitted.methods import FittedMethods
from jlpae._lpae.fitted.methods import Interpolation as Interpolation  # pickles name it here
from jlpae._lpae.parameters import as_parameters
from jlpae._lpae.prepare import task as tasks
from jlpae._lpae.prepare.correction import adapt
from jlpae._lpae.settings import Settings
from jlpae._math.distances import Metric
from jlpae._math.losses import GraphFn
from jlpae._models.autoencoder import AutoEncoder
from jlpae._models.priors.base import Prior
from jlpae._storage.checkpoints import stored_description
from jlpae._storage.model_file import Arrays, Header
from jlpae._support.atomic import PathLike
from jlpae._support.errors import InputError, warn
from jlpae._support.signals import refuse_forked_child, sigterm_as_ctrl_c

_CUT_SHORT = ("interrupted", "non-finite")
_NOT_SAVED = ("_embedding", "unfinished_")


@dataclasses.dataclass(eq=False, repr=False)
class LPAE(FittedMethods):
    """An auto-encoder whose map keeps the data's neighbours and local distances.

    Parameters
    ----------
    n_components : int
        The number of dimensions of the map.
    metric : str or callable
        "euclidean", "cosine", "correlation", "manhattan", "jaccard" or "hamming". A callable is a
        JAX function of two flat rows, which it gets after `standardize`.
    n_neighbors : int
        k of the graph.
    standardize : "auto" or bool
        Scale each column to unit variance. "auto" does so for named columns on unlike scales. A
        plain array keeps its geometry, and so do pixels, embeddings and coordinates.
    normalize_counts : "auto" or bool
        For raw counts: first scale each row to a sum of 10,000, and take log(1 + x). "auto" does
        so for the counts of an AnnData, or of a wide table with named columns.
    random_state : int, NumPy generator or None
    verbose : "auto" or bool
        Show a progress bar; by default, in a terminal or a notebook.

    Other Parameters
    ----------------
    **The shape of the map**

    encoder : "anchors", "network" or Flax module, optional
        Anchors follow a layout, and give the best pictures of clusters. A network is smooth, and
        keeps distances best. By default the data decides.
    neighbor_emphasis : "auto" or float in [0, 1]
        How far neighbours count over distances; 0 gives a network the paper's loss alone.
        "auto" is 0.75 for anchors. For a network it is 0.5 on curves and clusters, and 0 on flat
        data, in over three dimensions, or under any graph but CkNN. Labels, or a `density_weight`
        under 1, make it 0.75.
    label_weight : float in [0, 1]
        How far the labels `y` of `fit` shape the map. At 0 they are ignored.
    density_weight : float in [0, 1]
        1 keeps dense regions dense. 0 spreads the rows evenly, so that one can look inside them.
    init : "pca", "isomap", "layout", "random" or array (n, n_components), optional
        What the map starts from. An array is a map of the training rows, and is not saved. The
        default network has no random start, and then begins as PCA.
    warm_start : bool
        Let `fit` update a fitted model, given old and new rows together. The map keeps its
        orientation and the columns' scales, and its unit while that is true to 8%.

    **Generative models**

    prior : None, "normal", "realnvp", "vamp", "vhp" or Prior
        A prior makes the model variational, and able to `sample`.
    likelihood : "gaussian" or "bernoulli"
        The latter is for cells from 0 to 1, such as black and white pixels. Errors are then in
        nats, decoded rows and samples are probabilities, and the encoder is a network.
    decoder : Flax module, optional
        Your own networks are as in `AutoEncoder`, linen or NNX. They see centred cells of unit
        variance; within [-1, 1] if the decoder is convolutional; and under "bernoulli", as given.
    reconstruction_bound : "auto" or float
        ξ_rec: the reconstruction error allowed, as a share of what predicting the mean would lose.
    topology_bound : "auto" or float
        ξ_topo, with a prior: the topology loss allowed, as a share of the mean squared edge length.

    **The paper's method, and training**

    recipe : "auto" or "paper"
        Our best way to train, or the published method and nothing else.
    graph : "cknn", "knn", "vr", "sne", callable or None
        Whose distances the map keeps. A callable works like `cknn_graph`. None gives a plain
        auto-encoder.
    architecture : "auto", "swiss_roll", "mocap", "coil20" or "cifar10"
        The names are those of the paper's Table 14; "cifar10" is convolutional. Under
        ``recipe="paper"``, "auto" is "cifar10" for RGB images and "mocap" for all else.
    n_steps, batch_size : "auto" or int
    n_devices : int, optional
        Defaults to all accelerators, on all hosts.
    settings : Settings, optional

    Attributes
    ----------
    embedding_ : array (n, n_components)
        The map of the training rows, after a fit on rows in memory. It is not saved.
    constraints_ : dict
        For each constraint, its `value` over the last 50 batches, its `bound`, and whether it was
        `met`, to within 5%.
    history_ : dict of arrays
        The means over each 50 steps of the losses and multipliers, with the "step" they end at.
    stop_reason_ : "finished", "callback", "interrupted" or "non-finite"
    unfinished_ : LPAE
        Only after a fit that was cut short: the model as far as it came. It is not saved.
    standardize_, normalize_counts_ : bool
        Whether the model does so.
    batches_ : list of str
        Those that the model corrects.
    categories_ : dict
        The values of each column of categories, as text. None is a gap.
    held_out_scores_ : array
        `score_samples` of rows that training did not see, from which `novelty_threshold` comes.
        It is empty with under 20 rows, under ``recipe="paper"``, and after `from_flax`.
    encoder_kind_ : "anchors" or "network"
    neighbor_emphasis_ : float
    noise_variance_ : float
        σ_x²: the final reconstruction error of a cell (after `standardize`): squared, or in nats.
    mean_ : array
        The centre of the training rows.
    input_shape_ : tuple
        The shape of a row.
    n_devices_ : int
        How many devices the fit used.
    notes_ : dict
        What `save` was given to note in the file that this model was loaded from. After a fit on
        an AnnData, the IDs of any genes that share a name.

    Examples
    --------
    >>> x = np.random.default_rng(0).normal(size=(100, 5))
    >>> LPAE(n_steps=50, reconstruction_bound=1.0, random_state=0).fit_transform(x).shape
    (100, 2)
    """

    n_components: int = 2
    _: dataclasses.KW_ONLY
    graph: str | GraphFn | None = "cknn"
    prior: str | Prior | None = None
    likelihood: str = "gaussian"
    recipe: str = "auto"
    n_neighbors: int = 9
    metric: Metric = "euclidean"
    neighbor_emphasis: float | str = "auto"
    label_weight: float = 0.0
    density_weight: float = 1.0
    reconstruction_bound: float | str = "auto"
    topology_bound: float | str = "auto"
    standardize: bool | str = "auto"
    normalize_counts: bool | str = "auto"
    init: Any = None
    warm_start: bool = False
    architecture: str = "auto"
    encoder: Any = None
    decoder: Any = None
    settings: Settings | None = None
    n_steps: int | str = "auto"
    batch_size: int | str = "auto"
    n_devices: int | None = None
    random_state: Any = None
    verbose: bool | str = "auto"

    _PRIVATE_STATE = ("_fitted", "_fitted_with", "_summary", "constraints_", *_NOT_SAVED)

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        batch: Any = None,
        graph: Any = None,
        callbacks: Sequence[tasks.Callback] = (),
        checkpoint_dir: PathLike | None = None,
        feature_names: Sequence[str] | None = None,
    ) -> Self:
        """Train on the rows of `X`.

        Ctrl-C and SIGTERM save a checkpoint, if there is a folder for it, and then take their usual
        course. The half-trained model is in `unfinished_`, and this estimator becomes it too,
        unless it holds a finished model.

        Parameters
        ----------
        X : array (n, ...), data frame, sparse matrix, AnnData, memory map or HDF5 data set
            Large data is read a part at a time. On several hosts, each passes the same `X`.
            A data frame's `category` columns of text are features too.
        y : array (n,), optional
            Classes, as numbers or text, if `label_weight` is above 0. -1, None and NaN mark rows
            that have none.
        batch : array (n,) or str, optional
            Each row's batch, or the name of its column in `X` or in its ``obs``. What sets the
            batches apart is taken out of the rows. Each needs at least 10.
        graph : sparse matrix or array (n, n), optional
            Distances from each row to its neighbours, or to all rows. They take the place of
            `metric` in shaping the map, which then has their unit.
        callbacks : sequence of callables
            Each gets a dict with the newest entries of `history_`, every 50 steps. If one returns
            True, the fit stops.
        checkpoint_dir : str or path, optional
            Write checkpoints there, and resume from the newest if there is one. It must be a
            folder of this machine, or one that is mounted on it.
        feature_names : sequence of str, optional
            The columns' names, where `X` does not carry them.
        """
        refuse_forked_child()
        self.__dict__.pop("unfinished_", None)
        stored = (checkpoint_dir is not None and stored_description(checkpoint_dir)) or {}
        task, names = self._task(X, batch, feature_names, callbacks, stored)
        task = tasks.with_row_data(task, y, graph)
        task = tasks.with_units(task, names, stored, of_cells=is_anndata(rows.plain(X)))
        if task.verbose and not task.previous and hosts.is_first():
            for line in explain_units(self, task.units):
                print(line, file=sys.stderr)
        with sigterm_as_ctrl_c():
            fitted, summary, z = fit(task, checkpoint_dir)
        new = object.__new__(type(self))  # `copy` would go through the model file
        new.__dict__.update(vars(self))
        LPAE._adopt(new, fitted, summary, names, task.source.dtype)
        twins = {name: note for name, note in vars(self).get("notes_", {}).items() if name == NOTE}
        new.notes_ = twins if task.previous else gene_notes(X)
        if is_in_memory(source := task.source):
            embedding = z if len(z) == source.shape[0] else inference.encode(fitted, source)[0]
            new.__dict__.update(_embedding=embedding)
        return self._become(new)

    def fit_transform(self, X: Any, y: Any = None, **fit_params: Any) -> np.ndarray:
        """`fit`, and then `transform` of the same rows."""
        self.fit(X, y, **fit_params)
        if self._embedding is None:
            return self.transform(X, batch=fit_params.get("batch"))
        return self.embedding_.copy()

    def adapt(self, X: Any, *, batch: Any = None) -> Self:
        """Learn the correction of each batch in `X` that is new to the model. No other row moves.

        `batch` is as in `transform`. The model need not have been fitted with batches.
        """
        source = self._source(X, batch, learns=True)
        if not isinstance(source, rows.Batched):
            raise InputError("adapt needs the rows' batch: pass batch= (--batch).")
        if set(source.batch.categories) <= set(self.batches_):
            warn("The model knows every batch of X already, so nothing was adapted.")
        self._fitted = adapt(self._fitted, source)
        return self

    @property
    def batches_(self) -> list[str]:
        check_is_fitted(self)
        return list(batches.offsets) if (batches := self._fitted.preprocessing.batches) else []

    @property
    def embedding_(self) -> np.ndarray:
        check_is_fitted(self)
        if self._embedding is None:
            raise AttributeError(
                "embedding_ is kept only after a fit on rows in memory, and is not saved. "
                "Use transform(X), which gives the same map."
            )
        return self._embedding.astype(self._dtype, copy=False)

    @classmethod
    def from_flax(cls, module: AutoEncoder, params: Mapping[str, Any], X: Any) -> Self:
        """A fitted estimator from an `AutoEncoder` that you trained, and its training rows.

        The module must take the rows of `X` as they are. Its latent space is scaled by one factor
        to the data's distances, like any map, and `X` also calibrates the density and novelty.
        `params` may be Flax's whole variables, as it must be for networks with state. Entries
        that the module does not use, such as a classifier head, are left out.
        """
        model = cls()
        task, names = cls._task(model, X, learns=False)
        task = task._replace(seed=0, devices=(), verbose=False)
        defaults = cls._own_parameters(model)
        parameters, fitted, summary = bridge.from_flax(module, params, task, defaults)
        cls._adopt(model.set_params(**parameters), fitted, summary, names, task.source.dtype)
        return model

    def _become(self, new: Self) -> Self:
        """Take on a fit, unless it was cut short and would replace a finished one."""
        was_cut = new.stop_reason_ in _CUT_SHORT
        keeps = was_cut and hasattr(self, "_fitted") and self.stop_reason_ not in _CUT_SHORT
        if not keeps:
            self.__dict__ = dict(vars(new))
        if not was_cut:
            return self
        self.unfinished_ = new
        where = "The model is as it was, and its unfinished_" if keeps else "The model"
        note = f"{where} is that of step {max(new.history_['step'], default=0)}."
        if new.stop_reason_ == "interrupted":
            raise KeyboardInterrupt(note)
        if keeps:
            raise FloatingPointError(f"The loss became NaN or infinite. {note}")
        return self

    def _task(
        self,
        X: Any,
        batch: Any = None,
        feature_names: Sequence[str] | None = None,
        callbacks: Sequence[tasks.Callback] = (),
        stored: Mapping[str, Any] = {},
        learns: bool = True,
    ) -> tuple[tasks.Task, np.ndarray | None]:
        """And the columns' names. A `stored` checkpoint says if it is an update, and its seed."""
        parameters = as_parameters(self._own_parameters())
        if not isinstance(callbacks, Sequence) or not all(map(callable, callbacks)):
            raise InputError(f"callbacks must be a list of functions, not {callbacks!r}.")
        seed = int(hosts.stack(np.array([as_seed(self.random_state)]))[0, 0])  # the first host's
        seed = stored.get("random_state", seed) if self.random_state is None else seed
        run = seed, tasks.choose_devices(self.n_devices), callbacks, shows_progress(self.verbose)
        if (
            self.warm_start
            and hasattr(self, "_fitted")
            and (not stored or stored.get(tasks.UPDATED))
        ):
            tasks.check_same_model(self._fitted_with, self._own_parameters(), self._fitted)
            source = self._source(X, batch, learns=True)
            before = adapt(self._fitted, source), self._summary.neighbor_emphasis
            task = tasks.Task(parameters, source, self._fitted.row_shape, *run, *before)
            return task, getattr(self, "feature_names_in_", None)
        blank = clone(self)  # so that a failed fit leaves an earlier one whole
        source, row_shape = as_source(blank, X, fitting=True, batch=batch, learns=learns)
        names = as_names(feature_names, blank.n_features_in_)
        names = getattr(blank, "feature_names_in_", None) if names is None else names
        return tasks.Task(parameters, source, row_shape, *run), names

    def _pack(self) -> tuple[Header, Arrays]:
        header, arrays = model_file.pack(self._fitted_with, self._fitted, self._summary)
        return {**header, "dtype": self._dtype.name}, arrays

    def _unpack(self, header: Header, arrays: Arrays, code: Mapping[str, Any]) -> None:
        stored, fitted, summary = model_file.unpack(header, arrays, code)
        self.__dict__.update(LPAE(**stored).get_params(deep=False))
        as_parameters(self._own_parameters())
        names = as_names(header["feature_names"], fitted.preprocessing.n_columns)
        self._adopt(fitted, summary, names, np.dtype(header["dtype"]))

    def _adopt(
        self, fitted: inference.FittedAutoEncoder, summary: FitSummary, names: Any, dtype: np.dtype
    ) -> None:
        preprocessing, categories = fitted.preprocessing, fitted.preprocessing.categories
        self._fitted, self._summary = fitted._replace(n_devices=self.n_devices), summary
        self._fitted_with, self._embedding, self.notes_ = self._own_parameters(), None, {}
        self._dtype = self._result_type(dtype)
        self._n_features_out = fitted.architecture.n_components
        self.n_features_in_, self.input_shape_ = preprocessing.n_columns, fitted.row_shape
        self.encoder_kind_ = fitted.architecture.encoder_kind
        self.categories_ = dict(categories.levels) if categories else {}
        centre = from_features(preprocessing, 0 * preprocessing.center[None])
        self.mean_ = (centre if fitted.mean is None else fitted.mean).reshape(fitted.row_shape)
        self.standardize_, self.normalize_counts_ = preprocessing.units
        self.held_out_scores_ = np.array(fitted.held_out_scores)
        self.__dict__.update({f"{name}_": value for name, value in summary._asdict().items()})
        self.__dict__.pop("feature_names_in_", None)
        if names is not None:
            self.feature_names_in_ = names

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
