"""Checking the LL-LVM's parameters and rows."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from jlpae._data.cells import is_anndata
from jlpae._data.inputs import as_names, as_source, check_dimensions, shows_progress
from jlpae._data.rows import Source, check_finite, dense, n_columns, take
from jlpae._data.units import Units, choose_units, explain_units
from jlpae._support import limits
from jlpae._support.errors import InputError, check_choice, check_integer
from jlpae.lllvm._fitting.data import GRAPHS, DistinctRows, prepare_data
from jlpae.lllvm._fitting.plan import STARTS, Plan, make_plan, require_memory
from jlpae.lllvm._settings import Settings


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
        check_choice("init", model.init, STARTS)
    if not isinstance(model.settings, Settings | None):
        raise InputError(f"settings must be a jlpae.lllvm.Settings, not {model.settings!r}.")


def read_training_data(
    model: Any, X: Any, names: Sequence[str] | None = None
) -> tuple[Plan, DistinctRows, tuple[int, ...]]:
    """Also records the columns of X on `model`. The last result is the shape of a row."""
    check_parameters(model)
    source, row_shape = as_source(model, X, fitting=True)
    n, k = source.shape[0], model.n_neighbors
    limits.LLLVM_ROWS.check(f"The data, with {n:,} rows,", n)
    check_dimensions(model.n_components, n_columns(source))
    limits.NEIGHBORS.check(f"n_neighbors={k} (--neighbors)", min(k, n))
    x = dense_rows(source)
    if names is not None:
        model.feature_names_in_ = as_names(names, x.shape[1])
    asked = {name: getattr(model, name) for name in Units._fields}
    units = choose_units(x, vars(model).get("feature_names_in_"), of_cells=is_anndata(X), **asked)
    if shows_progress(model.verbose):
        for line in explain_units(model, units):
            print(line, file=sys.stderr)
    data = prepare_data(x, units)
    plan = make_plan(model, data.rows, data.first, n)
    plan.check_memory()
    return plan, data, row_shape


def dense_rows(source: Source) -> np.ndarray:
    """Flat and finite, in float64."""
    n, width = source.shape[0], n_columns(source)
    require_memory(3 * n * width, f"A dense copy of {n:,} rows of {width:,} columns")
    x = np.ascontiguousarray(dense(take(source, slice(None))))
    check_finite(x, slice(0, n))
    return x
