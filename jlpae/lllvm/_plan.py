"""From the estimator's parameters and the user's rows to what a fit will do, if memory allows."""

import contextlib
import copy
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial import KDTree
from tqdm import tqdm

from jlpae._data.cells import is_anndata
from jlpae._data.inputs import as_names, as_seed, as_source, check_dimensions, shows_progress
from jlpae._data.rows import Source, check_finite, dense, n_columns, take
from jlpae._data.units import Units, choose_units, explain_units
from jlpae._support import limits
from jlpae._support.errors import InputError, check_choice, check_integer
from jlpae.lllvm._graph import GRAPHS, Graph, far_distance
from jlpae.lllvm._model import Scaling
from jlpae.lllvm._problem import DEFAULT_PRECISION, Settings
from jlpae.lllvm._sparse import find_levels

_STARTS = ("isomap", "spectral", "layout", "random")
SHRINK, _SCALES = 5, 3  # after a collapse, the data's scale is divided by the first
# The authors' priors work well on so many points of a Swiss roll, which lie about so far apart.
_AUTHORS_ROWS, _SPACING = 400, 0.25
N_SWEEPS = 1000  # of each chain, by default
_EXACT_UNKNOWNS = 2000  # rows × dimensions; the cost of an exact step is cubic in this
# With fewer columns for each dimension, annealing has no deep optima to escape, and only harms.
_ANNEALED_COLUMNS = 3
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class Plan:
    """Everything about a fit of `X` but its graph. Making it records the columns on `model`."""

    def __init__(self, model: Any, X: Any, names: Sequence[str] | None = None) -> None:
        check_parameters(model)
        self.asked, self.settings = model, model.settings or Settings()
        self._read_rows(X, names)
        (n, width), d, settings = self.rows.shape, model.n_components, self.settings
        if settings.learn_alpha and model.solver in ("sparse", "gibbs"):
            raise InputError(f"solver={model.solver!r} cannot learn α. Pass 'exact', or fix α.")
        if is_gibbs := model.solver == "gibbs":
            limits.GIBBS_UNKNOWNS.check(f"A map of {n:,} rows in {d} dimensions", n * d)
        # These three are of the variational fit, which the sampler also starts from.
        is_large = model.solver == "auto" and n * d > _EXACT_UNKNOWNS and not settings.learn_alpha
        self.solver = "sparse" if is_large or model.solver == "sparse" else "exact"
        self.n_steps = None if model.n_steps == "auto" or is_gibbs else int(model.n_steps)
        can_anneal = self.solver == "exact" and self.n_steps is None and not settings.learn_alpha
        self.anneal = settings.anneal and can_anneal and width >= _ANNEALED_COLUMNS * d
        self.n_sweeps = N_SWEEPS if model.n_steps == "auto" else int(model.n_steps)
        self.init = model.init if isinstance(model.init, str) else self._given_start()
        self.data_scale = float(settings.data_scale or _default_scale(self.rows))
        self.alpha = float(settings.alpha or DEFAULT_PRECISION * min(1, _AUTHORS_ROWS / n))
        self.epsilon = float(settings.epsilon or DEFAULT_PRECISION * min(1, _AUTHORS_ROWS / n) ** 2)
        # Who names nothing random gets the same map every time.
        is_random = is_gibbs or (isinstance(self.init, str) and self.init in ("random", "layout"))
        self.seed = as_seed(model.random_state) if is_random or model.random_state else 0
        self.check_memory()

    def _read_rows(self, X: Any, names: Sequence[str] | None) -> None:
        """`rows` are distinct and scaled, and `inverse` says which of them each row of X is."""
        model, k = self.asked, self.asked.n_neighbors
        source, self.row_shape = as_source(model, X, fitting=True)
        limits.LLLVM_ROWS.check(f"The data, with {source.shape[0]:,} rows,", source.shape[0])
        check_dimensions(model.n_components, n_columns(source))
        limits.NEIGHBORS.check(f"n_neighbors={k} (--neighbors)", min(k, source.shape[0]))
        x = dense_rows(source)
        if names is not None:
            model.feature_names_in_ = as_names(names, x.shape[1])
        asked = {name: getattr(model, name) for name in Units._fields}
        known = vars(model).get("feature_names_in_")
        units = choose_units(x, known, of_cells=is_anndata(X), **asked)
        if shows_progress(model.verbose):
            sys.stderr.writelines(f"{line}\n" for line in explain_units(model, units))
        self.scaling = _fit_scaling(x, units)
        x = self.scaling.apply(x) + 0.0  # turns -0 into 0
        # Copies of a row count once, or they would be each other's only neighbours.
        seen: dict[bytes, int] = {}
        self.inverse = np.array([seen.setdefault(row.tobytes(), len(seen)) for row in x])
        self.first = np.unique(self.inverse, return_index=True)[1]
        self.rows = x[self.first]

    def _given_start(self) -> np.ndarray:
        start, shape = np.asarray(self.asked.init), (len(self.inverse), self.asked.n_components)
        if start.shape != shape or start.dtype.kind not in "biuf" or not np.isfinite(start).all():
            raise InputError(f"init must be one of {_STARTS}, or finite numbers of shape {shape}.")
        if not (start := start[self.first].astype(np.float64) - start[0]).any():
            raise InputError("init puts all rows on one point, a collapse that EM can never leave.")
        return start / np.abs(start).max()

    def but(self, **changes: Any) -> "Plan":
        other = copy.copy(self)
        vars(other).update(changes)
        return other

    def progress(self, name: str, total: int | None) -> tqdm:
        is_shown = shows_progress(self.asked.verbose)
        return tqdm(desc=name, total=total, unit="step", disable=not is_shown)

    def at_each_scale(self) -> Iterator["Plan"]:
        """The map collapses at too large a scale of the data. One that the user set is kept."""
        for attempt in range(1 if self.settings.data_scale else _SCALES):
            yield self.but(data_scale=self.data_scale / SHRINK**attempt)

    def check_memory(self, graph: Graph | None = None) -> None:
        """Without the graph, as far as can be told before it is built."""
        (n, width), d = self.rows.shape, self.asked.n_components
        needed = 14 * n * d * width + 400 * n
        if self.solver == "exact":
            needed = 12 * (n * d) ** 2 + 12 * n**2 + 8 * n * d * width
        elif graph is not None:  # the factor, and each row's edge pairs
            squares = [(span.stop - span.start) ** 2 for span in find_levels(graph)[1]]
            needed += sum(squares) + 8 * max(squares) + (12 + d**2) * (graph.sum(1) ** 2).sum()
        what = f"The {self.solver} solver on {n:,} rows of {width:,} columns in {d} dimensions"
        _require_memory(needed, what, "solver='sparse', " if self.solver == "exact" else "")


def check_parameters(model: Any) -> None:
    check_integer("n_components", model.n_components)
    check_integer("n_neighbors", model.n_neighbors)
    if hasattr(model.graph, "shape") and not isinstance(model.graph, str):
        raise InputError("graph must be 'knn' or 'cknn'. Pass a matrix as fit(X, graph=...).")
    check_choice("graph", model.graph, GRAPHS)
    check_choice("solver", model.solver, ("auto", "exact", "sparse", "gibbs"))
    for name in ("learn_graph", "standardize", "normalize_counts"):
        if not isinstance(value := getattr(model, name), np.bool_):
            check_choice(name, value, ("auto", False, True))
    if not isinstance(model.verbose, int | np.bool_):
        check_choice("verbose", model.verbose, ("auto", False, True))
    if not (isinstance(model.n_steps, str) and model.n_steps == "auto"):
        check_integer("n_steps", model.n_steps)
    if isinstance(model.init, str) or not hasattr(model.init, "__len__"):
        check_choice("init", model.init, _STARTS)
    if not isinstance(model.settings, Settings | None):
        raise InputError(f"settings must be a jlpae.lllvm.Settings, not {model.settings!r}.")


def dense_rows(source: Source) -> np.ndarray:
    """Flat and finite, in float64."""
    n, width = source.shape[0], n_columns(source)
    _require_memory(3 * n * width, f"A dense copy of {n:,} rows of {width:,} columns")
    x = np.ascontiguousarray(dense(take(source, slice(None))))
    check_finite(x, slice(0, n))
    return x


def _fit_scaling(x: np.ndarray, units: Units) -> Scaling:
    unscaled = Scaling(np.zeros(1), np.ones(1), 1.0, units.normalize_counts)
    x = unscaled.apply(x)
    shift = np.median(x, axis=0)
    reach = np.abs(x - shift).max(axis=0)
    if not (unit := float(reach.max())):
        raise InputError(f"All {len(x)} rows of X are equal, so there is nothing to map.")
    if units.standardize:
        reach = np.where(reach > 0, reach, 1)
        spread = ((x - shift) / reach).std(axis=0)
        return unscaled._replace(shift=shift, scale=reach * np.where(spread > 0, spread, 1))
    if not 1e-140 < unit < 1e140:
        raise InputError(
            f"X varies by {unit:.0e}, so the variances of its map would not fit into float64. "
            "Rescale it, or pass standardize=True."
        )
    return unscaled._replace(shift=shift, scale=np.full_like(reach, unit), unit=unit)


def _default_scale(rows: np.ndarray) -> float:
    """The largest magnitude that the model sees. It never depends on the graph."""
    if len(rows) <= _AUTHORS_ROWS:
        return 1.0
    # More rows on the same sheet lie closer, and the priors then bend the map. Magnify them.
    rows = rows[np.linalg.norm(rows - np.median(rows, axis=0), axis=1) <= far_distance(rows)]
    distances = KDTree(rows).query(rows[:: max(len(rows) // 200, 1)], 10)[0][:, 1:]
    spacing = np.median(distances.mean(axis=1)) / np.abs(rows - rows.mean(axis=0)).max()
    return float(np.clip(_SPACING / max(spacing, 1e-12), 1, len(rows) / _AUTHORS_ROWS))


def _require_memory(n_numbers: float, what: str, remedy: str = "") -> None:
    needed, limit = 8 * n_numbers, 0.8 * memory_limit()
    if needed > limit:
        raise InputError(
            f"{what} needs about {needed / 1e9:,.1f} GB of memory, and the limit here is "
            f"{limit / 1e9:,.1f} GB (80% of what there is). Use {remedy}fewer rows, columns (PCA) "
            "or neighbours, or jlpae.LPAE, which trains in batches."
        )


def memory_limit() -> float:
    """This machine's memory in bytes, or its container's."""
    sizes = []
    with contextlib.suppress(AttributeError, ValueError, OSError):  # Windows has no sysconf
        sizes.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(ValueError, OSError):
            sizes.append(int(Path(path).read_text()))
    return min(sizes, default=16e9)
