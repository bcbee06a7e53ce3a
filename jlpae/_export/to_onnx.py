"""Translating a traced JAX function into ONNX, whatever layers it was built from."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import onnx
from jax.interpreters.partial_eval import dce_jaxpr
from onnx import helper

from jlpae import __version__
from jlpae._export.rules import RULES, Graph, Value
from jlpae._support.compat import export
from jlpae._support.errors import InputError

_OPSET = 18
_IR_VERSION = 8  # the oldest that has this opset, so that old runtimes load the file
_CALLS = ("jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat2", "checkpoint")


def to_onnx(fn: Callable, rows: Any, names: Sequence[str], metadata: dict[str, str]) -> bytes:
    """`rows` has a symbolic first axis, and `names` are those of the input and the output."""
    traced, graph = jax.make_jaxpr(fn)(rows), Graph(names[0], rows.shape[0])
    try:
        graph.node("Identity", *_translate(graph, traced, names[:1]))
    except NotImplementedError as error:
        raise InputError(
            f"The model uses {error}, which the ONNX export lacks. Export it to a .jax file."
        ) from error
    inputs, outputs = [
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", *array.shape[1:]])]
        for name, array in zip(names, [rows, *traced.out_avals], strict=True)
    ]
    graph.nodes[-1].output[0] = names[1]
    model = helper.make_model(
        helper.make_graph(graph.nodes, "jlpae", inputs, outputs, [*graph.constants.values()]),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="jlpae",
        producer_version=__version__,
    )
    helper.set_model_props(model, metadata)
    onnx.checker.check_model(model, full_check=True)
    return model.SerializeToString()


def _translate(graph: Graph, traced: Any, inputs: Sequence[Value]) -> list[Value]:
    # Only what the outputs depend on: an encoder also traces its unused spread.
    whole = getattr(traced, "jaxpr", traced)
    jaxpr, _ = dce_jaxpr(whole, [True] * len(whole.outvars), instantiate=True)
    constants = map(np.asarray, getattr(traced, "consts", ()))
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *inputs], strict=True))

    def look_up(var: Any) -> Value:  # a literal carries its own value
        return np.asarray(var.val, var.aval.dtype) if hasattr(var, "val") else values[var]

    for eqn in jaxpr.eqns:
        outputs = _apply(graph, eqn, [look_up(var) for var in eqn.invars])
        values.update(zip(eqn.outvars, jax.tree.leaves(outputs), strict=True))
    return [look_up(var) for var in jaxpr.outvars]


def _apply(graph: Graph, eqn: Any, inputs: list[Value]) -> Any:
    name, sizes = eqn.primitive.name, [size for var in eqn.outvars for size in var.aval.shape]
    if name in _CALLS:
        return _translate(graph, eqn.params.get("jaxpr") or eqn.params["call_jaxpr"], inputs)
    is_symbolic = name == "dim_as_value" or any(map(export.is_symbolic_dim, sizes))
    if not is_symbolic and all(isinstance(value, np.ndarray) for value in inputs):
        return jax.tree.map(np.asarray, eqn.primitive.bind(*inputs, **eqn.params))
    if name not in RULES:
        raise NotImplementedError(f"the operation {name}")
    return RULES[name](graph, eqn, *inputs)
