"""Everything that an LL-LVM fit learns, and its place in the model file."""

import dataclasses
import numbers
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import check_is_fitted

from jlpae._storage.model_file import Arrays, Header, take_array
from jlpae._storage.upgrades import EARLIER_DEFAULTS
from jlpae._support.errors import InputError, check_choice, check_integer, check_number
from jlpae.lllvm._fitting.data import Scaling
from jlpae.lllvm._fitting.loop import Draws
from jlpae.lllvm._fitting.model import LocalModel
from jlpae.lllvm._fitting.shortcuts import Removed
from jlpae.lllvm._settings import Settings

# What the first release did not store. It gave error bars whether its chains agreed or not.
_ADDED_SINCE = {"counts": False, "most_replicates": 0, "has_error_bars": True}


class FittedLLLVM(NamedTuple):
    model: LocalModel
    scaling: Scaling
    inverse: np.ndarray  # which of the model's distinct rows each training row is
    row_shape: tuple[int, ...]
    removed: Removed
    elbo_history: np.ndarray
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


def variational_covariance(model: Any) -> np.ndarray:
    """Each row's covariance (n, d, d) under the variational posterior of a fitted `jlpae.LLLVM`.

    It is in the units of `embedding_`, about the centre of each piece of the graph. The published
    method reports it, but it is far too narrow for an error bar.
    """
    check_is_fitted(model)
    if model.solver_ == "gibbs":
        raise InputError("This map was sampled. Fit with solver='exact' for the variational one.")
    return model._fitted.covariances()  # noqa: SLF001


def pack(parameters: dict[str, Any], fitted: FittedLLLVM, names: Any) -> tuple[Header, Arrays]:
    parameters, values = dict(parameters), fitted._asdict()
    for part in ("model", "scaling"):
        values |= values.pop(part)._asdict()
    values["removed_edges"], values["removal_gains"] = values.pop("removed")
    values["draws"], values["r_hat"] = values["draws"] or (None, None)
    if not isinstance(parameters["init"], str):
        values["init"] = np.asarray(parameters.pop("init"), np.float64)
    if parameters["settings"] is not None:
        parameters["settings"] = dataclasses.asdict(parameters["settings"])
    if not isinstance(parameters["random_state"], numbers.Integral):
        parameters["random_state"] = None  # a generator's state is not worth a pickle
    arrays = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
    header = {name: value for name, value in values.items() if name not in arrays}
    return {"kind": "LLLVM", "parameters": parameters, "feature_names": names, **header}, arrays


def unpack(header: Header, arrays: Arrays) -> tuple[dict[str, Any], FittedLLLVM, Any]:
    """The constructor's arguments, the fit and the column names, all checked."""
    values: dict[str, Any] = _ADDED_SINCE | header | _checked_arrays(arrays)
    model = LocalModel(*(values[name] for name in LocalModel._fields))
    n, n_features = model.rows.shape
    for name in ("alpha", "gamma", "epsilon", "gain", "stretch", "unit", "data_scale"):
        check_number(name, values[name])
    check_integer("n_neighbors", model.n_neighbors)
    check_integer("most_replicates", model.most_replicates, minimum=0)
    check_number("n_neighbors", model.n_neighbors + model.most_replicates, high=n - 1)
    check_choice("solver", header["solver"], ("exact", "sparse", "gibbs"))
    names, draws = header["feature_names"], None
    row_shape = tuple(header["row_shape"])
    if np.prod(row_shape) != n_features or (names is not None and len(names) != n_features):
        raise InputError(f"its header does not describe {n_features} columns")
    if header["solver"] == "gibbs":
        chains = take_array(arrays, "draws", (None, None, *model.embedding.shape))
        draws = Draws(chains, float(header["r_hat"]))
    values |= {
        "model": model,
        "scaling": Scaling(*(values[name] for name in Scaling._fields)),
        "row_shape": row_shape,
        "removed": Removed(values["removed_edges"], values["removal_gains"]),
        "draws": draws,
        "has_error_bars": bool(draws and values["has_error_bars"]),
    }
    parameters = EARLIER_DEFAULTS | header["parameters"]
    if "init" in arrays:
        parameters["init"] = take_array(arrays, "init", (None, None))
    if parameters["settings"] is not None:
        parameters["settings"] = Settings(**parameters["settings"])
    fitted = FittedLLLVM(*(values[name] for name in FittedLLLVM._fields))
    return parameters, fitted, None if names is None else np.array(names, object)


def _checked_arrays(arrays: Arrays) -> dict[str, np.ndarray]:
    n, n_features, d = take_array(arrays, "maps", (None, None, None)).shape
    shapes: dict[str, tuple[int | None, ...]] = {
        "maps": (n, n_features, d),
        "rows": (n, n_features),
        "embedding": (n, d),
        "covariance": (n, d, d),
        "offsets": (None, d),
        "pieces": (n,),
        "edges": (None, 2),
        "removed_edges": (None, 2),
        "removal_gains": (len(arrays["removed_edges"]),),
        "shift": (n_features,),
        "scale": (n_features,),
        "inverse": (None,),
        "elbo_history": (None,),
    }
    found = {name: take_array(arrays, name, shape) for name, shape in shapes.items()}
    for name in ("edges", "removed_edges", "inverse", "pieces"):
        array, stop = found[name], len(found["offsets"]) if name == "pieces" else n
        if array.dtype.kind not in "iu" or ((array < 0) | (array >= stop)).any():
            raise InputError(f"the array {name} must hold whole numbers from 0 to {stop - 1}")
    if not (found["scale"] > 0).all():
        raise InputError("the array scale is not positive")
    return found
