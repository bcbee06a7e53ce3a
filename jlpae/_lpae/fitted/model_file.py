"""An `LPAE` as the header and arrays of a model file."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jlpae._data.categories import Batches, Categories, Offsets
from jlpae._data.preprocessing import Preprocessing
from jlpae._data.units import Sizes
from jlpae._lpae.fitted import inference
from jlpae._lpae.fitted.inference import ConstraintResult, FitSummary, FittedAutoEncoder, Mixture
from jlpae._lpae.parameters import is_code
from jlpae._lpae.settings import Settings
from jlpae._math.correction import Correction
from jlpae._math.trees import PyTree, Variables, state_of
from jlpae._models.architectures import Architecture, build_model
from jlpae._models.autoencoder import AutoEncoder
from jlpae._storage.model_file import Arrays, describe_parts, rebuild_parts, take_array
from jlpae._support.compat import versions
from jlpae._support.errors import InputError

_MEASURES = ("row_shape", "unit", "novelty", "sizes", "held_out_scores", "glimpse")
_NUMBERS = ("row_length", "scale", "reach", "row_mean", "counts", "categories")
_COLUMNS = ("shift", "column_scale", "center")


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
    preprocessing, batches = fitted.preprocessing, fitted.preprocessing.batches
    header = {
        "kind": "LPAE",
        "code": [name for name in given if name not in parts],
        "parts": parts,
        "parameters": plain,
        "architecture": dataclasses.asdict(fitted.architecture),
        "preprocessing": {name: getattr(preprocessing, name) for name in _NUMBERS},
        **{name: getattr(fitted, name) for name in (*_MEASURES, "scale", "is_shaped")},
        "batches": batches and [batches.column, batches.n_fitted, list(batches.offsets)],
        "report": {**summary._asdict(), "history": list(summary.history)},
    }
    axes, floor = preprocessing.axes, preprocessing.floor
    arrays = {
        "weights": fitted.params,
        "state": fitted.model_state,
        "preprocessing": {
            **{name: getattr(preprocessing, name) for name in _COLUMNS},
            "axes": None if axes is None else axes.astype(np.float32),
            "never_negative": None if floor is None else (floor == 0).astype(np.float32),
        },
        "batches": batches and _stacked(batches),
        "mixture": fitted.mixture,
        "mean": fitted.mean,
        "history": summary.history,
    }
    return header, _by_name(jax.tree.map(np.asarray, arrays))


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
    shapes = _shapes(model, architecture, is_ours=not code)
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
        scale=header.get("scale") and _positive("γ", header["scale"]),
        is_shaped=header.get("is_shaped"),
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
        return inference.variable_shapes(model, architecture)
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
        **{name: take_array(arrays, f"preprocessing/{name}", (d,)) for name in _COLUMNS},
        row_length=float(numbers["row_length"]),
        scale=_positive("scale", numbers["scale"]),
        axes=axes,
        reach=float(numbers["reach"]),
        row_mean=None if numbers.get("row_mean") is None else float(numbers["row_mean"]),
        counts=bool(numbers.get("counts")),
        floor=floor,
        categories=categories,
        batches=_batches(arrays, d, *header["batches"]) if header.get("batches") else None,
    )


def _stacked(batches: Batches) -> dict[str, np.ndarray]:
    offsets = jax.tree.map(lambda *each: np.stack(each), *batches.offsets.values())
    named = {**offsets.correction._asdict(), "mix": offsets.mix, "directions": offsets.directions}
    return {**named, "axes": batches.axes, "origin": batches.origin}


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
