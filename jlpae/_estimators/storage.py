"""An `LPAE` as the header and arrays of a model file."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from jlpae._fitting.fitted import Fitted, Mixture
from jlpae._fitting.model_file import take_array
from jlpae._fitting.preprocessing import Preprocessing
from jlpae._fitting.recipes import is_code
from jlpae._fitting.report import ConstraintResult, Report
from jlpae._fitting.settings import Settings
from jlpae._models.architectures import Architecture, build_model

Arrays = Mapping[str, np.ndarray]


def pack(
    parameters: Mapping[str, Any], fitted: Fitted, report: Report
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    code = [name for name, value in parameters.items() if is_code(value)]
    plain = {name: value for name, value in parameters.items() if name not in code}
    plain["settings"] = plain["settings"] and dataclasses.asdict(plain["settings"])
    if isinstance(plain["random_state"], np.random.RandomState | np.random.Generator):
        plain["random_state"] = None
    steps = fitted.preprocessing
    header = {
        "kind": "LPAE",
        "code": code,
        "parameters": plain,
        "architecture": dataclasses.asdict(fitted.sizes),
        "row_shape": fitted.row_shape,
        "preprocessing": {name: getattr(steps, name) for name in ("row_length", "scale", "reach")},
        "unit": fitted.unit,
        "novelty": fitted.novelty,
        "report": {**report._asdict(), "history": list(report.history)},
    }
    groups: dict[str, Any] = {
        "weights": flatten_dict(fitted.params, sep="/"),
        "preprocessing": {n: getattr(steps, n) for n in ("shift", "column_scale", "center")},
        "mixture": fitted.mixture._asdict() if fitted.mixture else {},
        "history": report.history,
    }
    if steps.axes is not None:
        groups["preprocessing"]["axes"] = steps.axes.astype(np.float32)
    arrays = {f"{group}/{name}": a for group, items in groups.items() for name, a in items.items()}
    return header, {name: np.asarray(array) for name, array in arrays.items()}


def unpack(
    header: Mapping[str, Any], arrays: Arrays, code: Mapping[str, Any]
) -> tuple[dict[str, Any], Fitted, Report]:
    parameters = {**header["parameters"], **code}
    parameters["settings"] = parameters["settings"] and Settings(**parameters["settings"])
    sizes = Architecture.from_json(header["architecture"])
    model = build_model(sizes, **{k: code[k] for k in ("encoder", "decoder", "prior") if k in code})
    row_shape = tuple(header["row_shape"])
    mixture = None
    if model.prior is None:
        weights = take_array(arrays, "mixture/weights", (None,))
        shape = (len(weights), sizes.n_components)
        mixture = Mixture(
            weights, *(take_array(arrays, f"mixture/{name}", shape) for name in ("means", "stds"))
        )
    usual_error, usual_density, spread = map(float, header["novelty"])
    fitted = Fitted(
        sizes,
        model,
        _weights(model, sizes, arrays),
        _preprocessing(header["preprocessing"], arrays, sizes, math.prod(row_shape)),
        row_shape,
        _positive("unit", header["unit"]),
        mixture,
        (_positive("usual error", usual_error), usual_density, _positive("spread", spread)),
    )
    report = Report(**header["report"])
    n_records = len(take_array(arrays, "history/step", (None,)))
    report = report._replace(
        constraints={name: ConstraintResult(*value) for name, value in report.constraints.items()},
        history={n: take_array(arrays, f"history/{n}", (n_records,)) for n in report.history},
    )
    return parameters, fitted, report


def _weights(model: Any, sizes: Architecture, arrays: Arrays) -> Any:
    def init(x: jax.Array) -> Any:
        key = jax.random.key(0)
        return model.init(key, key[None], x).get("params", {})

    wanted = jax.eval_shape(init, jax.ShapeDtypeStruct((1, *sizes.feature_shape), np.float32))
    shapes = flatten_dict(wanted, sep="/")
    for name in arrays:
        if name.startswith("weights/") and name.removeprefix("weights/") not in shapes:
            raise ValueError(f"the networks have no place for the array {name}")
    found = {name: take_array(arrays, f"weights/{name}", s.shape) for name, s in shapes.items()}
    return jax.device_put(unflatten_dict(found, sep="/"))


def _preprocessing(
    numbers: Mapping[str, float], arrays: Arrays, sizes: Architecture, d: int
) -> Preprocessing:
    axes = None
    if sizes.networks == "projected":
        axes = take_array(arrays, "preprocessing/axes", (d, sizes.n_axes)).astype(float)
    return Preprocessing(
        shift=take_array(arrays, "preprocessing/shift", (d,)),
        column_scale=take_array(arrays, "preprocessing/column_scale", (d,)),
        row_length=float(numbers["row_length"]),
        center=take_array(arrays, "preprocessing/center", (d,)),
        scale=_positive("scale", numbers["scale"]),
        axes=axes,
        reach=float(numbers["reach"]),
    )


def _positive(name: str, value: float) -> float:
    if not 0 < value < math.inf:
        raise ValueError(f"its {name} is {value}")
    return float(value)
