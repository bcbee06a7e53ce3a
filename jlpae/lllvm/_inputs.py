"""Checking the LL-LVM's parameters, rows and graphs, and turning them into a plan."""

import functools
import numbers
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from jlpae._data.cells import is_anndata
from jlpae._data.inputs import as_names, as_seed, as_source, check_dimensions, shows_progress
from jlpae._data.rows import check_finite, dense, n_columns, take
from jlpae._data.units import Units, choose_units, explain_units
from jlpae._support import limits
from jlpae._support.errors import InputError, check_choice, check_integer, warn
from jlpae.lllvm._fitting.data import DistinctRows, data_scale, prepare_data
from jlpae.lllvm._fitting.graphs import GRAPHS, given_graph, neighbor_graph
from jlpae.lllvm._fitting.loop import ANNEALED_COLUMNS, EMPlan
from jlpae.lllvm._fitting.memory import SOLVERS, check_data_memory, choose_solver
from jlpae.lllvm._fitting.sampling import N_SWEEPS
from jlpae.lllvm._fitting.start import STARTS
from jlpae.lllvm._graph import Graph
from jlpae.lllvm._settings import Settings, prior_precisions


class Candidate(NamedTuple):
    kind: str
    n_neighbors: int | None
    graph: Graph


def check_parameters(model: Any) -> None:
    check_integer("n_components", model.n_components)
    check_integer("n_neighbors", model.n_neighbors)
    if hasattr(model.graph, "shape") and not isinstance(model.graph, str):
        raise InputError("graph must be 'knn' or 'cknn'. Pass a matrix as fit(X, graph=...).")
    check_choice("graph", model.graph, GRAPHS)
    check_choice("solver", model.solver, SOLVERS)
    for name in ("learn_graph", "standardize", "normalize_counts"):
        if not isinstance(value := getattr(model, name), np.bool_):
            check_choice(name, value, ("auto", False, True))
    if not isinstance(model.verbose, int | np.bool_):
        check_choice("verbose", model.verbose, ("auto", False, True))
    if not (isinstance(model.n_steps, str) and model.n_steps == "auto"):
        check_integer("n_steps", model.n_steps)
    if isinstance(model.init, str) or not hasattr(model.init, "__len__"):
        check_choice("init", model.init, STARTS)
    if not isinstance(model.settings, Settings | None):
        raise InputError(f"settings must be a jlpae.lllvm.Settings, not {model.settings!r}.")


def read_training_data(
    model: Any, X: Any, names: Sequence[str] | None = None
) -> tuple[EMPlan, DistinctRows, tuple[int, ...]]:
    """Also records the columns of X on `model`. The last result is the shape of a row."""
    check_parameters(model)
    settings, d = model.settings or Settings(), int(model.n_components)
    x, row_shape = _read(model, X, fitting=True)
    if names is not None:
        model.feature_names_in_ = as_names(names, x.shape[1])
    data = prepare_data(x, _units(model, x, of_cells=is_anndata(X)))
    alpha, epsilon = prior_precisions(settings, len(data.rows))
    solver = choose_solver(model.solver, data.rows.shape, d, learn_alpha=settings.learn_alpha)
    given_steps = None if model.n_steps == "auto" else int(model.n_steps)
    is_gibbs = model.solver == "gibbs"
    n_steps = None if is_gibbs else given_steps
    is_open_ended = n_steps is None and not settings.learn_alpha
    is_default = is_open_ended and model.solver == "auto"
    # Who names nothing random gets the same map every time.
    is_random = is_gibbs or (isinstance(model.init, str) and model.init in ("random", "layout"))
    is_repeatable = model.random_state is None and not is_random
    is_wide = data.rows.shape[1] >= ANNEALED_COLUMNS * d
    plan = EMPlan(
        rows=data.rows,
        n_components=d,
        init=model.init if isinstance(model.init, str) else _given_start(model.init, data, d),
        solver=solver,
        n_steps=n_steps,
        anneal=settings.anneal and is_open_ended and is_wide and solver == "exact",
        sampling="always" if is_gibbs else "if sound" if is_default else "never",
        n_sweeps=given_steps or N_SWEEPS,
        n_chains=settings.n_chains,
        is_scale_given=settings.data_scale is not None,
        data_scale=data_scale(data.rows, settings),
        alpha=alpha,
        epsilon=epsilon,
        learn_alpha=settings.learn_alpha,
        seed=0 if is_repeatable else as_seed(model.random_state),
        progress_fn=functools.partial(_progress_bar, model.verbose),
    )
    return plan, data, row_shape


def read_new_rows(model: Any, X: Any) -> np.ndarray:
    return _read(model, X, fitting=False)[0]


def make_graph(graph: Any, data: DistinctRows, model: Any, n_neighbors: int | None = None) -> Graph:
    """A graph of the distinct rows, from the name of its kind or an adjacency matrix."""
    if not isinstance(graph, str):
        return given_graph(graph, data)
    check_choice("graph", graph, GRAPHS)
    k, n = int(n_neighbors or model.n_neighbors), len(data.rows)
    if k >= n:
        warn(f"n_neighbors={k}, but there are only {n} distinct rows: using {n - 1} neighbours.")
    return neighbor_graph(data.rows, graph, k)


def learns_graph(model: Any, *, is_given: bool) -> bool:
    return not is_given if isinstance(model.learn_graph, str) else bool(model.learn_graph)


def read_candidates(graphs: Any, data: DistinctRows, model: Any) -> dict[str, Candidate]:
    if (
        isinstance(graphs, str)
        or not isinstance(graphs, Iterable)
        or getattr(graphs, "ndim", 1) == 2
    ):
        raise InputError("graphs must be a list of candidates, such as [5, 9, ('cknn', 12)].")
    named = graphs.items() if isinstance(graphs, Mapping) else ((None, g) for g in graphs)
    candidates = {}
    for position, (name, graph) in enumerate(named):
        candidate = _candidate(graph, data, model)
        built_in = f"{candidate.kind} {candidate.n_neighbors}"
        default = built_in if candidate.n_neighbors else f"graph {position}"
        candidates[default if name is None else str(name)] = candidate
    if not candidates:
        raise InputError("graphs is empty: give at least one candidate.")
    return candidates


def _candidate(graph: Any, data: DistinctRows, model: Any) -> Candidate:
    k: Any
    if isinstance(graph, numbers.Number):
        kind, k = model.graph, graph
    elif isinstance(graph, str):
        kind, k = graph, model.n_neighbors
    elif isinstance(graph, tuple | list) and len(graph) == 2 and isinstance(graph[0], str):
        kind, k = graph
    else:
        return Candidate("given", None, make_graph(graph, data, model))
    check_integer("A candidate's number of neighbours", k)
    return Candidate(kind, int(k), make_graph(kind, data, model, k))


def _read(model: Any, X: Any, *, fitting: bool) -> tuple[np.ndarray, tuple[int, ...]]:
    """Flat, dense, finite rows in float64, and the shape that they had."""
    source, row_shape = as_source(model, X, fitting=fitting)
    if fitting:
        limits.LLLVM_ROWS.check(f"The data, with {source.shape[0]:,} rows,", source.shape[0])
        check_dimensions(model.n_components, n_columns(source))
        k = model.n_neighbors
        limits.NEIGHBORS.check(f"n_neighbors={k} (--neighbors)", min(k, source.shape[0]))
    check_data_memory((source.shape[0], n_columns(source)))
    x = np.ascontiguousarray(dense(take(source, slice(None))))
    check_finite(x, slice(0, len(x)))
    return x, row_shape


def _units(model: Any, x: np.ndarray, *, of_cells: bool) -> Units:
    asked = {name: getattr(model, name) for name in Units._fields}
    units = choose_units(x, getattr(model, "feature_names_in_", None), of_cells=of_cells, **asked)
    if shows_progress(model.verbose):
        for line in explain_units(model, units):
            print(line, file=sys.stderr)
    return units


def _given_start(init: Any, data: DistinctRows, d: int) -> np.ndarray:
    try:
        start = np.asarray(init, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"init must be one of {STARTS} or an array of numbers.") from error
    if start.shape != (len(data.inverse), d):
        raise InputError(f"init must have shape {(len(data.inverse), d)}, not {start.shape}.")
    if not np.isfinite(start).all():
        raise InputError("init holds NaN or infinity.")
    start = start[data.first] - start[0]
    if not start.any():
        raise InputError("init puts all rows on one point, a collapse that EM can never leave.")
    return start / np.abs(start).max()


def _progress_bar(verbose: bool | str, name: str, length: int | None) -> Any:
    return tqdm(desc=name, total=length, unit="step", disable=not shows_progress(verbose))
