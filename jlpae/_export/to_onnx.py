"""Translating a traced JAX function into ONNX, whatever layers it was built from.

The rule of a primitive takes the graph, the equation and its inputs, and returns the outputs.
"""

import string
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import onnx
from jax.interpreters.partial_eval import dce_jaxpr
from onnx import NodeProto, TensorProto, helper, numpy_helper

from jlpae import __version__
from jlpae._support.compat import export
from jlpae._support.errors import InputError

_OPSET = 18
_IR_VERSION = 8  # the oldest that has this opset, so that old runtimes load the file
_CALLS = ("jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat2", "checkpoint")

Value = str | np.ndarray  # the name of a node's output, or a constant


class Graph:
    """A graph with one float32 input, whose first axis has the symbolic length `batch`."""

    def __init__(self, input_name: str, batch: Any) -> None:
        self.input_name, self.batch = input_name, batch
        self.nodes: list[NodeProto] = []
        self.constants: dict[tuple[Any, ...], TensorProto] = {}

    def node(self, op: str, *inputs: Value | Sequence[Any], count: int = 1, **options: Any) -> Any:
        """The name of its output, or a list of `count`. An input that is a list holds sizes."""
        given = [self._name(x if isinstance(x, Value) else self._sizes(x)) for x in inputs]
        names = [f"{op.lower()}_{len(self.nodes)}_{i}" for i in range(count)]
        self.nodes.append(helper.make_node(op, given, names, **options))
        return names[0] if count == 1 else names

    def _sizes(self, sizes: Sequence[Any]) -> Value:
        """A vector of integers, some of which may be multiples of the batch size."""
        per_row = [0 if isinstance(n, int | np.integer) else n // self.batch for n in sizes]
        fixed = [size - k * self.batch for size, k in zip(sizes, per_row, strict=True)]
        if not all(isinstance(size, int | np.integer) for size in [*per_row, *fixed]):
            raise NotImplementedError(f"a shape {tuple(sizes)} that mixes rows")
        if not any(per_row):
            return np.array(fixed, np.int64)
        n_rows = self.node("Shape", self.input_name, end=1)
        return self.node("Add", self.node("Mul", n_rows, per_row), fixed)

    def _name(self, value: Value) -> str:
        if isinstance(value, str):
            return value
        tensor = numpy_helper.from_array(value, f"constant_{len(self.constants)}")
        return self.constants.setdefault((value.dtype, value.shape, value.tobytes()), tensor).name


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
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *array.shape[1:]])]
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


def _same(op: str, **attributes: Any) -> Callable[..., Value]:
    return lambda graph, eqn, *inputs: graph.node(op, *inputs, **attributes)


def _reduction(op: str) -> Callable[..., Value]:
    return lambda g, e, x: g.node(op, x, e.params["axes"], keepdims=0, noop_with_empty_axes=1)


def _number(eqn: Any, value: float) -> np.ndarray:
    return np.array(value, eqn.invars[0].aval.dtype)


def _reshape(graph: Graph, eqn: Any, x: Value) -> Value:
    if eqn.primitive.name == "reshape" and eqn.params.get("dimensions"):
        x = graph.node("Transpose", x, perm=eqn.params["dimensions"])
    return graph.node("Reshape", x, eqn.outvars[0].aval.shape, allowzero=1)


def _broadcast(graph: Graph, eqn: Any, x: Value) -> Value:
    shape = eqn.outvars[0].aval.shape
    if new_axes := [i for i in range(len(shape)) if i not in eqn.params["broadcast_dimensions"]]:
        x = graph.node("Unsqueeze", x, new_axes)
    return graph.node("Expand", x, shape)


def _cast(graph: Graph, eqn: Any, x: Value) -> Value:
    return graph.node("Cast", x, to=helper.np_dtype_to_tensor_dtype(eqn.outvars[0].aval.dtype))


def _select(graph: Graph, eqn: Any, which: Value, *cases: Value) -> Value:
    if eqn.invars[0].aval.dtype != bool:
        raise NotImplementedError("a choice among more than two values")
    return graph.node("Where", which, cases[1], cases[0])


def _slice(graph: Graph, eqn: Any, x: Value) -> Value:
    starts, limits = eqn.params["start_indices"], eqn.params["limit_indices"]
    steps = eqn.params["strides"] or [1] * len(starts)
    return graph.node("Slice", x, starts, limits, range(len(starts)), steps)


def _split(graph: Graph, eqn: Any, x: Value) -> list[Value]:
    sizes = eqn.params["sizes"]
    return graph.node("Split", x, sizes, count=len(sizes), axis=eqn.params["axis"])


def _stack(graph: Graph, eqn: Any, *parts: Value) -> Value:
    layers = [graph.node("Unsqueeze", part, [eqn.params["axis"]]) for part in parts]
    return graph.node("Concat", *layers, axis=eqn.params["axis"])


def _gather(graph: Graph, eqn: Any, x: Value, indices: Value) -> Value:
    """Indexing by constants, which is also what slices become beside a symbolic axis."""
    numbers, sizes = eqn.params["dimension_numbers"], eqn.params["slice_sizes"]
    axes, shape = numbers.start_index_map, eqn.invars[0].aval.shape
    if isinstance(indices, np.ndarray) and indices.ndim == 1:
        starts = [int(indices[axes.index(i)]) if i in axes else 0 for i in range(len(shape))]
        limits = [start + size for start, size in zip(starts, sizes, strict=True)]
        return _reshape(graph, eqn, graph.node("Slice", x, starts, limits))
    indices = graph.node("Squeeze", indices, [-1])
    if numbers.operand_batching_dims == (0,) and axes == (1,) and len(shape) == 2:
        return graph.node("GatherElements", x, indices, axis=1)  # `take_along_axis`
    others = [i for i in range(len(shape)) if i not in axes]
    is_take = len(axes) == 1 and numbers.collapsed_slice_dims == axes
    if not (is_take and all(sizes[i] == shape[i] for i in others)):
        raise NotImplementedError("indexing along several axes")
    return graph.node("Gather", x, indices, axis=axes[0])


def _top_k(graph: Graph, eqn: Any, x: Value) -> list[Value]:
    k, axis = eqn.params["k"], eqn.params.get("axis", -1)
    values, indices = graph.node("TopK", x, [k], count=2, axis=axis)
    return [values, graph.node("Cast", indices, to=TensorProto.INT32)]


def _pad(graph: Graph, eqn: Any, x: Value, filler: Value) -> Value:
    before, after, between = zip(*eqn.params["padding_config"], strict=True)
    if any(between):
        raise NotImplementedError("padding between elements")
    return graph.node("Pad", x, [*before, *after], filler)


def _dot(graph: Graph, eqn: Any, a: Value, b: Value) -> Value:
    (a_summed, b_summed), (a_batch, b_batch) = eqn.params["dimension_numbers"]
    a_rank, b_rank = (var.aval.ndim for var in eqn.invars)
    if (list(a_summed), list(b_summed), b_rank) == ([a_rank - 1], [0], 2) and not a_batch:
        return graph.node("MatMul", a, b)
    left, right = string.ascii_lowercase[:a_rank], list(string.ascii_lowercase[a_rank:][:b_rank])
    for i, j in zip([*a_summed, *a_batch], [*b_summed, *b_batch], strict=True):
        right[j] = left[i]
    free = [axis for axis in [*left, *right] if (axis in left) != (axis in right)]
    output = [*(left[i] for i in a_batch), *free]
    return graph.node("Einsum", a, b, equation=f"{left},{''.join(right)}->{''.join(output)}")


def _convolution(graph: Graph, eqn: Any, x: Value, kernel: Value) -> Value:
    params = eqn.params
    x_axes, kernel_axes, output_axes = params["dimension_numbers"]
    x = graph.node("Transpose", x, perm=x_axes)
    kernel = graph.node("Transpose", kernel, perm=kernel_axes)
    if max(gaps := params["lhs_dilation"]) > 1:  # a transposed convolution first spreads x out
        n_channels = eqn.invars[0].aval.shape[x_axes[1]]
        ones = np.ones((n_channels, 1, *(1 for _ in gaps)), np.float32)
        x = graph.node("ConvTranspose", x, ones, strides=gaps, group=n_channels)
    before, after = zip(*params["padding"], strict=True)
    x = graph.node("Pad", x, [0, 0, *before, 0, 0, *after])  # which crops if they are negative
    options = {"strides": params["window_strides"], "dilations": params["rhs_dilation"]}
    y = graph.node("Conv", x, kernel, group=params["feature_group_count"], **options)
    return graph.node("Transpose", y, perm=np.argsort(output_axes).tolist())


_SAME_NAME = (
    "abs add and ceil cos div erf exp floor log max min mul neg not or pow sign sin sqrt sub tanh"
)

RULES: dict[str, Callable[..., Any]] = {
    **{name: _same(name.capitalize()) for name in _SAME_NAME.split()},
    **{f"reduce_{name}": _reduction(f"Reduce{name.title()}") for name in ["sum", "max", "min"]},
    **dict.fromkeys(["copy", "stop_gradient", "optimization_barrier"], lambda g, e, *xs: list(xs)),
    **dict.fromkeys(["reshape", "squeeze"], _reshape),
    "logistic": _same("Sigmoid"),
    "rem": _same("Mod", fmod=1),
    "eq": _same("Equal"),
    "lt": _same("Less"),
    "le": _same("LessOrEqual"),
    "gt": _same("Greater"),
    "ge": _same("GreaterOrEqual"),
    "ne": lambda g, e, x, y: g.node("Not", g.node("Equal", x, y)),
    "is_finite": lambda g, e, x: g.node("Less", g.node("Abs", x), _number(e, np.inf)),
    "square": lambda g, e, x: g.node("Mul", x, x),
    "integer_pow": lambda g, e, x: g.node("Pow", x, _number(e, e.params["y"])),
    "rsqrt": lambda g, e, x: g.node("Reciprocal", g.node("Sqrt", x)),
    "log1p": lambda g, e, x: g.node("Log", g.node("Add", x, _number(e, 1))),
    "expm1": lambda g, e, x: g.node("Sub", g.node("Exp", x), _number(e, 1)),
    "erfc": lambda g, e, x: g.node("Sub", _number(e, 1), g.node("Erf", x)),
    "clamp": lambda g, e, low, x, high: g.node("Min", g.node("Max", x, low), high),
    "transpose": lambda g, e, x: g.node("Transpose", x, perm=e.params["permutation"]),
    "concatenate": lambda g, e, *xs: g.node("Concat", *xs, axis=e.params["dimension"]),
    "broadcast_in_dim": _broadcast,
    "convert_element_type": _cast,
    "select_n": _select,
    "slice": _slice,
    "split": _split,
    "stack": _stack,
    "gather": _gather,
    "top_k": _top_k,
    "pad": _pad,
    "dot_general": _dot,
    "conv_general_dilated": _convolution,
}
