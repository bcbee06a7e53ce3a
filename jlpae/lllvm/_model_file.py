"""Everything that an LL-LVM fit learns, and its place in the model file."""

import dataclasses
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jlpae._storage.model_file import take_array
from jlpae._storage.upgrades import EARLIER_DEFAULTS
from jlpae._support.errors import InputError, check_choice, check_integer, check_number
from jlpae.lllvm import Settings
from jlpae.lllvm._fitting.data import Scaling
from jlpae.lllvm._fitting.model import LocalModel
from jlpae.lllvm._fitting.sampling import Draws
from jlpae.lllvm._fitting.shortcuts import Removed

_NUMBERS = ("alpha", "gamma", "epsilon", "gain", "stretch")
_ARRAYS = ("rows", "edges", "pieces", "embedding", "covariance", "offsets", "maps")


class FittedLLLVM(NamedTuple):
    model: LocalModel
    scaling: Scaling
    inverse: np.ndarray  # which of the model's distinct rows each training row is
    row_shape: tuple[int, ...]
    removed: Removed
    history: np.ndarray
    converged: bool
    solver: str
    data_scale: float
    draws: Draws | None = None  # of the Gibbs solver
    has_error_bars: bool = False

    def covariances(self) -> np.ndarray:
        """Of each training row, in the units of the map. Nothing is known of a row on its own."""
        model = self.model
        is_alone = np.bincount(model.pieces)[model.pieces, None, None] == 1
        scale = model.stretch * self.scaling.unit
        return np.where(is_alone, np.nan, model.covariance)[self.inverse] * scale**2


def pack(
    parameters: dict[str, Any], fitted: FittedLLLVM, names: np.ndarray | None
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    model, scaling = fitted.model, fitted.scaling
    arrays = {name: getattr(model, name) for name in _ARRAYS} | {
        "shift": scaling.shift,
        "scale": scaling.scale,
        "inverse": fitted.inverse,
        "removed_edges": fitted.removed.edges,
        "removal_gains": fitted.removed.gains,
        "elbo_history": fitted.history,
    }
    if fitted.draws:
        arrays["draws"] = fitted.draws.embedding
    parameters = dict(parameters)
    if not isinstance(parameters["init"], str):
        arrays["init"] = np.asarray(parameters.pop("init"), np.float64)
    if parameters["settings"] is not None:
        parameters["settings"] = dataclasses.asdict(parameters["settings"])
    if not isinstance(parameters["random_state"], numbers.Integral):
        parameters["random_state"] = None  # a generator's state is not worth a pickle
    header = {
        "kind": "LLLVM",
        "parameters": parameters,
        "feature_names": names,
        "row_shape": fitted.row_shape,
        "unit": scaling.unit,
        "counts": scaling.counts,
        "converged": fitted.converged,
        "solver": fitted.solver,
        "data_scale": fitted.data_scale,
        "has_error_bars": fitted.has_error_bars,
        "r_hat": fitted.draws and fitted.draws.r_hat,
        **{name: getattr(model, name) for name in (*_NUMBERS, "n_neighbors", "most_replicates")},
    }
    return header, arrays


def unpack(
    header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
) -> tuple[dict[str, Any], FittedLLLVM, np.ndarray | None]:
    """The constructor's arguments, the fit and the column names, all checked."""
    model = _read_model(header, arrays)
    n, n_features = model.rows.shape
    parameters = EARLIER_DEFAULTS | header["parameters"]
    if "init" in arrays:
        parameters["init"] = take_array(arrays, "init", (None, None))
    if parameters["settings"] is not None:
        parameters["settings"] = Settings(**parameters["settings"])
    for name in ("unit", "data_scale"):
        check_number(name, header[name])
    check_choice("solver", header["solver"], ("exact", "sparse", "gibbs"))
    shift, scale = (take_array(arrays, name, (n_features,)) for name in ("shift", "scale"))
    removed = _take_indices(arrays, "removed_edges", (None, 2), n)
    fitted = FittedLLLVM(
        model=model,
        scaling=Scaling(shift, scale, header["unit"], bool(header.get("counts"))),
        inverse=_take_indices(arrays, "inverse", (None,), n),
        row_shape=tuple(header["row_shape"]),
        removed=Removed(removed, take_array(arrays, "removal_gains", (len(removed),))),
        history=take_array(arrays, "elbo_history", (None,)),
        converged=bool(header["converged"]),
        solver=header["solver"],
        data_scale=header["data_scale"],
    )
    if fitted.solver == "gibbs":
        draws = take_array(arrays, "draws", (None, None, *model.embedding.shape))
        fitted = fitted._replace(
            draws=Draws(draws, float(header["r_hat"])),
            has_error_bars=bool(header.get("has_error_bars", True)),  # as it always had at first
        )
    names = header["feature_names"]
    if np.prod(fitted.row_shape) != n_features or (names is not None and len(names) != n_features):
        raise InputError(f"its header does not describe {n_features} columns")
    if not (scale > 0).all():
        raise InputError("the array scale is not positive")
    return parameters, fitted, None if names is None else np.array(names, object)


def _read_model(header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> LocalModel:
    maps = take_array(arrays, "maps", (None, None, None))
    n, n_features, d = maps.shape
    offsets = take_array(arrays, "offsets", (None, d))
    for name in _NUMBERS:
        check_number(name, header[name])
    check_integer("n_neighbors", header["n_neighbors"])
    check_number("n_neighbors", header["n_neighbors"], high=n - 1)
    replicates = header.get("most_replicates", 0)
    check_integer("most_replicates", replicates, minimum=0)
    check_number("most_replicates", replicates, high=n - 1 - header["n_neighbors"], closed=True)
    return LocalModel(
        most_replicates=replicates,
        rows=take_array(arrays, "rows", (n, n_features)),
        edges=_take_indices(arrays, "edges", (None, 2), n),
        pieces=_take_indices(arrays, "pieces", (n,), len(offsets)),
        embedding=take_array(arrays, "embedding", (n, d)),
        covariance=take_array(arrays, "covariance", (n, d, d)),
        offsets=offsets,
        maps=maps,
        **{name: header[name] for name in (*_NUMBERS, "n_neighbors")},
    )


def _take_indices(
    arrays: Mapping[str, np.ndarray], name: str, shape: tuple[int | None, ...], stop: int
) -> np.ndarray:
    array = take_array(arrays, name, shape)
    if array.dtype.kind not in "iu" or ((array < 0) | (array >= stop)).any():
        raise InputError(f"the array {name} must hold whole numbers from 0 to {stop - 1}")
    return array
