"""Translating a traced JAX function into ONNX, whatever layers it was built from."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import onnx

from jlpae._export.graph import Graph, Value
from jlpae._export.rules import RULES
from jlpae._support.compat import export
from jlpae._support.errors import InputError

_CALLS = (
    "jit",
    "pjit",
    "closed_call",
    "custom_jvp_call",
    "custom_vjp_call",
    "remat2",
    "checkpoint",
)


def to_onnx(
    fn: Callable[[jax.Array], jax.Array],
    rows: jax.ShapeDtypeStruct,
    names: tuple[str, str],
    metadata: Mapping[str, str],
) -> bytes:
    """`rows` has a symbolic first axis, and `names` are those of the input and the output."""
    traced = jax.make_jaxpr(fn)(rows)
    graph = Graph(names[0], rows.shape[0])
    try:
        [result] = _translate(graph, traced, [names[0]])
    except NotImplementedError as error:
        raise InputError(
            f"The model uses {error}, which the ONNX export lacks. Export it to a .jax file."
        ) from error
    model = graph.finish(result, names[1], [rows.shape[1:], traced.out_avals[0].shape[1:]])
    onnx.helper.set_model_props(model, dict(metadata))
    onnx.checker.check_model(model, full_check=True)
    return model.SerializeToString()


def _translate(graph: Graph, traced: Any, inputs: Sequence[Value]) -> list[Value]:
    jaxpr = getattr(traced, "jaxpr", traced)
    constants = map(np.asarray, getattr(traced, "consts", ()))
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *inputs], strict=True))

    def look_up(var: Any) -> Value:  # a literal carries its own value
        return np.asarray(var.val, var.aval.dtype) if hasattr(var, "val") else values[var]

    for eqn in _needed(jaxpr):
        outputs = _apply(graph, eqn, [look_up(var) for var in eqn.invars])
        values.update(zip(eqn.outvars, outputs, strict=True))
    return [look_up(var) for var in jaxpr.outvars]


def _needed(jaxpr: Any) -> list[Any]:
    """The equations that the outputs depend on; an encoder also traces its unused spread."""
    live, kept = set(map(id, jaxpr.outvars)), []
    for eqn in reversed(jaxpr.eqns):
        if live.intersection(map(id, eqn.outvars)):
            live.update(map(id, eqn.invars))
            kept.append(eqn)
    return kept[::-1]


def _apply(graph: Graph, eqn: Any, inputs: list[Value]) -> Sequence[Value]:
    name = eqn.primitive.name
    if name in _CALLS:
        return _translate(graph, eqn.params.get("jaxpr") or eqn.params["call_jaxpr"], inputs)
    if _is_constant(eqn, inputs):
        outputs = jax.tree.map(np.asarray, eqn.primitive.bind(*inputs, **eqn.params))
    elif name in RULES:
        outputs = RULES[name](graph, eqn, *inputs)
    else:
        raise NotImplementedError(f"the operation {name}")
    return outputs if isinstance(outputs, list | tuple) else [outputs]


def _is_constant(eqn: Any, inputs: list[Value]) -> bool:
    sizes = [size for var in eqn.outvars for size in var.aval.shape]
    is_symbolic = eqn.primitive.name == "dim_as_value" or any(map(export.is_symbolic_dim, sizes))
    return not is_symbolic and all(isinstance(value, np.ndarray) for value in inputs)
