"""An `LPAE` as the header and arrays of a model file."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jlpae._data.batches import Batches, Offsets
from jlpae._data.categories import Categories
from jlpae._data.preprocessing import Preprocessing
from jlpae._data.sizes import Sizes
from jlpae._lpae.fitted.inference import Ending, FittedAutoEncoder, Mixture, variable_shapes
from jlpae._lpae.parameters import is_code
from jlpae._lpae.settings import Settings
from jlpae._lpae.summary import ConstraintResult, FitSummary
from jlpae._math.correction import Correction
from jlpae._math.trees import PyTree, Variables, state_of
from jlpae._models.architectures import Architecture, build_model
from jlpae._models.autoencoder import AutoEncoder
from jlpae._storage.model_file import Arrays, describe_parts, rebuild_parts, take_array
from jlpae._support.compat import versions
from jlpae._support.errors import InputError


def pack(
    parameters: Mapping[str, Any], fitted: FittedAutoEncoder, summary: FitSummary
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    given = {name: value for name, value in parameters.items() if is_code(value)}
    parts = describe_parts(given)
    plain = {name: value for name, value in parameters.items() if name not in given}
    plain["settings"] = plain["settings"] and dataclasses.asdict(plain["settings"])
    if not isinstance(plain["init"], str):
        plain["init"] = None  # it has a point for every training row
    if isinstance(plain["random_state"], np.random.RandomState | np.random.Generator):
        plain["random_state"] = None
    preprocessing = fitted.preprocessing
    header = {
        "kind": "LPAE",
        "code": [name for name in given if name not in parts],
        "parts": parts,
        "parameters": plain,
        "architecture": dataclasses.asdict(fitted.architecture),
        "row_shape": fitted.row_shape,
        "preprocessing": {
            name: getattr(preprocessing, name)
            for name in ("row_length", "scale", "reach", "row_mean", "counts", "categories")
        },
        "unit": fitted.unit,
        "novelty": fitted.novelty,
        "sizes": fitted.sizes,
        "held_out_scores": fitted.held_out_scores,
        "glimpse": fitted.glimpse,
        "ending": fitted.ending,
        "report": {**summary._asdict(), "history": list(summary.history)},
    }
    groups: dict[str, Any] = {
        "weights": _by_name(fitted.params),
        "state": _by_name(fitted.model_state),
        "preprocessing": {
            n: getattr(preprocessing, n) for n in ("shift", "column_scale", "center")
        },
        "mixture": fitted.mixture._asdict() if fitted.mixture else {},
        "history": summary.history,
    }
    if preprocessing.axes is not None:
        groups["preprocessing"]["axes"] = preprocessing.axes.astype(np.float32)
    if preprocessing.floor is not None:
        groups["preprocessing"]["never_negative"] = (preprocessing.floor == 0).astype(np.float32)
    if batches := preprocessing.batches:
        header["batches"] = [batches.column, batches.n_fitted, list(batches.offsets)]
        each = [
            {**o.correction._asdict(), "mix": o.mix, "directions": o.directions}
            for o in batches.offsets.values()
        ]
        groups["batches"] = {name: np.stack([one[name] for one in each]) for name in each[0]}
        groups["batches"] |= {"axes": batches.axes, "origin": batches.origin}
    arrays = {f"{group}/{name}": a for group, items in groups.items() for name, a in items.items()}
    if fitted.mean is not None:
        arrays["mean"] = fitted.mean
    return header, {name: np.asarray(array) for name, array in arrays.items()}


def unpack(
    header: Mapping[str, Any], arrays: Arrays, code: Mapping[str, Any]
) -> tuple[dict[str, Any], FittedAutoEncoder, FitSummary]:
    own = {**rebuild_parts(header.get("parts", {})), **code}
    parameters = {**header["parameters"], **own}
    parameters["settings"] = parameters["settings"] and Settings(**parameters["settings"])
    architecture = Architecture.from_json(header["architecture"])
    model = build_model(
        architecture, **{name: own.get(name) for name in ("encoder", "decoder", "prior")}
    )
    row_shape = tuple(header["row_shape"])
    mixture = None
    if model.prior is None:
        weights = take_array(arrays, "mixture/weights", (None,))
        shape = (len(weights), architecture.n_components)
        mixture = Mixture(
            weights, *(take_array(arrays, f"mixture/{name}", shape) for name in ("means", "stds"))
        )
    usual_error, usual_density, spread = map(float, header["novelty"])
    shapes, ending = _shapes(model, architecture, is_ours=not code), header.get("ending")
    fitted = FittedAutoEncoder(
        architecture,
        model,
        _take_tree(arrays, "weights", shapes["params"]),
        _preprocessing(header, arrays, architecture, math.prod(row_shape)),
        row_shape,
        _positive("unit", header["unit"]),
        mixture,
        (_positive("usual error", usual_error), usual_density, _positive("spread", spread)),
        take_array(arrays, "mean", (math.prod(row_shape),)) if "mean" in arrays else None,
        Sizes(*map(float, header["sizes"])) if header.get("sizes") else None,
        tuple(map(float, header.get("held_out_scores", ()))),
        str(header.get("glimpse", "")),
        model_state=_take_tree(arrays, "state", state_of(shapes)),
        ending=ending and Ending(_positive("γ", ending[0]), bool(ending[1])),
    )
    summary = FitSummary(**header["report"])
    n_records = len(take_array(arrays, "history/step", (None,)))
    summary = summary._replace(
        constraints={name: ConstraintResult(*value) for name, value in summary.constraints.items()},
        history={n: take_array(arrays, f"history/{n}", (n_records,)) for n in summary.history},
    )
    return parameters, fitted, summary


def _shapes(model: AutoEncoder, architecture: Architecture, *, is_ours: bool) -> Variables:
    try:
        return variable_shapes(model, architecture)
    except (TypeError, AttributeError) as error:
        if not is_ours:
            raise
        # Our networks work for every checked architecture, so the file is not to blame.
        raise ImportError(
            f"The networks cannot be built with {versions()} ({error}). Install versions that "
            "work together: pip install --upgrade jax flax distrax."
        ) from error


def _by_name(tree: PyTree) -> dict[str, Any]:
    named = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in named}


def _take_tree(arrays: Arrays, group: str, like: PyTree) -> PyTree:
    shapes = {f"{group}/{name}": leaf.shape for name, leaf in _by_name(like).items()}
    for name in arrays:
        if name.startswith(f"{group}/") and name not in shapes:
            raise InputError(f"the networks have no place for the array {name}")
    found = [take_array(arrays, name, shape) for name, shape in shapes.items()]
    return jax.device_put(jax.tree.unflatten(jax.tree.structure(like), found))


def _preprocessing(
    header: Mapping[str, Any], arrays: Arrays, architecture: Architecture, d: int
) -> Preprocessing:
    numbers, axes, floor = header["preprocessing"], None, None
    if "preprocessing/never_negative" in arrays:
        floor = np.where(take_array(arrays, "preprocessing/never_negative", (d,)), 0, -np.inf)
    categories = Categories(*numbers["categories"]) if numbers.get("categories") else None
    if categories and len(categories.coded_names) != d:
        raise InputError("its categories do not match its columns")
    if architecture.is_projected:
        axes = take_array(arrays, "preprocessing/axes", (d, architecture.n_axes)).astype(float)
    return Preprocessing(
        shift=take_array(arrays, "preprocessing/shift", (d,)),
        column_scale=take_array(arrays, "preprocessing/column_scale", (d,)),
        row_length=float(numbers["row_length"]),
        center=take_array(arrays, "preprocessing/center", (d,)),
        scale=_positive("scale", numbers["scale"]),
        axes=axes,
        reach=float(numbers["reach"]),
        row_mean=None if numbers.get("row_mean") is None else float(numbers["row_mean"]),
        counts=bool(numbers.get("counts")),
        floor=floor,
        categories=categories,
        batches=_batches(arrays, d, *header["batches"]) if "batches" in header else None,
    )


def _batches(arrays: Arrays, d: int, column: str | None, n_fitted: int, names: list) -> Batches:
    def take(name: str, *shape: int | None) -> np.ndarray:
        return take_array(arrays, f"batches/{name}", shape)

    a, (n, k, rank) = take("axes", d, None).shape[1], take("mix", len(names), None, None).shape
    shapes = (a,), (), (k, a + 1), (1, a), (1, k, a), (1,), (k, rank), (rank, d)
    fields = zip([*Correction._fields, "mix", "directions"], shapes, strict=True)
    each = zip(names, *(take(field, n, *shape) for field, shape in fields), strict=True)
    offsets = {name: Offsets(Correction(*one[:-2]), *one[-2:]) for name, *one in each}
    return Batches(column, int(n_fitted), take("axes", d, a), take("origin", a), offsets)


def _positive(name: str, value: float) -> float:
    if not 0 < value < math.inf:
        raise InputError(f"its {name} is {value}")
    return float(value)
