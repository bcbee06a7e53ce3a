"""The LL-LVM's place in the model file."""

import dataclasses
import numbers
from typing import Any

import numpy as np

from jlpae._storage.model_file import Arrays, Header, take_array
from jlpae._storage.upgrades import EARLIER_DEFAULTS
from jlpae._support.errors import InputError, check_choice, check_integer, check_number
from jlpae.lllvm._model import FittedLLLVM, LocalModel, Removed, Scaling
from jlpae.lllvm._problem import Settings

# What earlier releases did not store. They gave error bars whether their chains agreed or not.
_ADDED_SINCE = {"counts": False, "most_replicates": 0, "has_error_bars": True}


def pack(parameters: dict[str, Any], fitted: FittedLLLVM) -> tuple[Header, Arrays]:
    parameters, values = dict(parameters), fitted._asdict()
    for part in ("model", "scaling"):
        values |= values.pop(part)._asdict()
    values["removed_edges"], values["removal_gains"] = values.pop("removed")
    if not isinstance(parameters["init"], str):
        values["init"] = np.asarray(parameters.pop("init"), np.float64)
    if parameters["settings"] is not None:
        parameters["settings"] = dataclasses.asdict(parameters["settings"])
    if not isinstance(parameters["random_state"], numbers.Integral):
        parameters["random_state"] = None  # a generator's state is not worth a pickle
    arrays = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
    header = {name: value for name, value in values.items() if name not in arrays}
    return {"kind": "LLLVM", "parameters": parameters, **header}, arrays


def unpack(header: Header, arrays: Arrays) -> tuple[dict[str, Any], FittedLLLVM]:
    """The constructor's arguments and the fit, both checked."""
    values: dict[str, Any] = _ADDED_SINCE | header | _checked_arrays(arrays)
    model = LocalModel(*(values[name] for name in LocalModel._fields))
    n, n_features = model.rows.shape
    for name in ("alpha", "gamma", "epsilon", "gain", "stretch", "unit", "data_scale"):
        check_number(name, values[name])
    check_integer("n_neighbors", model.n_neighbors)
    check_integer("most_replicates", model.most_replicates, minimum=0)
    check_number("n_neighbors", model.n_neighbors + model.most_replicates, high=n - 1)
    check_choice("solver", header["solver"], ("exact", "sparse", "gibbs"))
    if np.prod(header["row_shape"]) != n_features:
        raise InputError(f"its header does not describe {n_features} columns")
    if header["solver"] == "gibbs":
        values["draws"] = take_array(arrays, "draws", (None, None, *model.embedding.shape))
        values["r_hat"] = float(header["r_hat"])
    else:
        values |= FittedLLLVM._field_defaults
    values |= {
        "model": model,
        "scaling": Scaling(*(values[name] for name in Scaling._fields)),
        "row_shape": tuple(header["row_shape"]),
        "removed": Removed(values["removed_edges"], values["removal_gains"]),
    }
    parameters = EARLIER_DEFAULTS | header["parameters"]
    if "init" in arrays:
        parameters["init"] = take_array(arrays, "init", (None, None))
    if parameters["settings"] is not None:
        parameters["settings"] = Settings(**parameters["settings"])
    return parameters, FittedLLLVM(*(values[name] for name in FittedLLLVM._fields))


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
    check_number("the least of the array scale", found["scale"].min())
    return found
