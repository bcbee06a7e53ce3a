"""How each JAX primitive is written in ONNX.

A rule takes the graph, the equation and its inputs, and returns the output or a list of them.
"""

import itertools
import string
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from jlpae._export.graph import Graph, Value


def _same(op: str, **attributes: Any) -> Callable[..., Value]:
    return lambda graph, eqn, *inputs: graph.node(op, *inputs, **attributes)


def _reduction(op: str) -> Callable[..., Value]:
    return lambda graph, eqn, x: graph.node(
        op, x, graph.sizes(eqn.params["axes"]), keepdims=0, noop_with_empty_axes=1
    )


def _number(eqn: Any, value: float) -> np.ndarray:
    return np.array(value, eqn.invars[0].aval.dtype)


def _reshape(graph: Graph, eqn: Any, x: Value) -> Value:
    if eqn.primitive.name == "reshape" and eqn.params.get("dimensions"):
        x = graph.node("Transpose", x, perm=eqn.params["dimensions"])
    return graph.node("Reshape", x, graph.sizes(eqn.outvars[0].aval.shape), allowzero=1)


def _broadcast(graph: Graph, eqn: Any, x: Value) -> Value:
    shape = eqn.outvars[0].aval.shape
    if new_axes := [i for i in range(len(shape)) if i not in eqn.params["broadcast_dimensions"]]:
        x = graph.node("Unsqueeze", x, graph.sizes(new_axes))
    return graph.node("Expand", x, graph.sizes(shape))


def _cast(graph: Graph, eqn: Any, x: Value) -> Value:
    return graph.node("Cast", x, to=helper.np_dtype_to_tensor_dtype(eqn.outvars[0].aval.dtype))


def _select(graph: Graph, eqn: Any, which: Value, *cases: Value) -> Value:
    if eqn.invars[0].aval.dtype != bool:
        raise NotImplementedError("a choice among more than two values")
    return graph.node("Where", which, cases[1], cases[0])


def _slice(graph: Graph, eqn: Any, x: Value) -> Value:
    starts, limits = eqn.params["start_indices"], eqn.params["limit_indices"]
    steps = eqn.params["strides"] or [1] * len(starts)
    return graph.node("Slice", x, *map(graph.sizes, [starts, limits, range(len(starts)), steps]))


def _split(graph: Graph, eqn: Any, x: Value) -> list[Value]:
    edges = itertools.pairwise(itertools.accumulate(eqn.params["sizes"], initial=0))
    axis = graph.sizes([eqn.params["axis"]])
    return [graph.node("Slice", x, graph.sizes([a]), graph.sizes([b]), axis) for a, b in edges]


def _stack(graph: Graph, eqn: Any, *parts: Value) -> Value:
    axis = eqn.params["axis"]
    layers = [graph.node("Unsqueeze", part, graph.sizes([axis])) for part in parts]
    return graph.node("Concat", *layers, axis=axis)


def _gather(graph: Graph, eqn: Any, x: Value, indices: Value) -> Value:
    """Indexing by constants, which is also what slices become beside a symbolic axis."""
    numbers, sizes = eqn.params["dimension_numbers"], eqn.params["slice_sizes"]
    axes, shape = numbers.start_index_map, eqn.invars[0].aval.shape
    if isinstance(indices, np.ndarray) and indices.ndim == 1:
        starts = [int(indices[axes.index(i)]) if i in axes else 0 for i in range(len(shape))]
        limits = [start + size for start, size in zip(starts, sizes, strict=True)]
        return _reshape(graph, eqn, graph.node("Slice", x, *map(graph.sizes, [starts, limits])))
    if numbers.operand_batching_dims == (0,) and axes == (1,) and len(shape) == 2:
        columns = graph.node("Squeeze", indices, graph.sizes([-1]))
        return graph.node("GatherElements", x, columns, axis=1)  # `take_along_axis`
    others = [i for i in range(len(shape)) if i not in axes]
    is_take = len(axes) == 1 and numbers.collapsed_slice_dims == axes
    if not (is_take and all(sizes[i] == shape[i] for i in others)):
        raise NotImplementedError("indexing along several axes")
    return graph.node("Gather", x, graph.node("Squeeze", indices, graph.sizes([-1])), axis=axes[0])


def _top_k(graph: Graph, eqn: Any, x: Value) -> list[Value]:
    count, axis = graph.sizes([eqn.params["k"]]), eqn.params.get("axis", -1)
    values, indices = graph.outputs(2, "TopK", x, count, axis=axis)
    return [values, graph.node("Cast", indices, to=TensorProto.INT32)]


def _pad(graph: Graph, eqn: Any, x: Value, filler: Value) -> Value:
    before, after, between = zip(*eqn.params["padding_config"], strict=True)
    if any(between):
        raise NotImplementedError("padding between elements")
    return graph.node("Pad", x, graph.sizes([*before, *after]), filler)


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
    if not isinstance(kernel, np.ndarray) or params["batch_group_count"] != 1:
        raise NotImplementedError("a convolution with a computed kernel")
    x, kernel = graph.node("Transpose", x, perm=x_axes), kernel.transpose(kernel_axes)
    pads = [int(side[end]) for end in (0, 1) for side in params["padding"]]
    if max(params["lhs_dilation"]) > 1:
        y = _transposed_convolution(graph, params, x, kernel, pads)
    else:
        options = {"strides": params["window_strides"], "dilations": params["rhs_dilation"]}
        y = graph.node("Conv", x, kernel, pads=pads, group=params["feature_group_count"], **options)
    return graph.node("Transpose", y, perm=np.argsort(output_axes).tolist())


def _transposed_convolution(
    graph: Graph, params: dict[str, Any], x: Value, kernel: np.ndarray, pads: Sequence[int]
) -> Value:
    """JAX spreads the input out and convolves it. ONNX scatters a mirrored kernel instead."""
    if max(*params["window_strides"], *params["rhs_dilation"], params["feature_group_count"]) > 1:
        raise NotImplementedError("a transposed convolution with groups or dilation")
    mirrored = np.flip(kernel, tuple(range(2, kernel.ndim))).swapaxes(0, 1)
    full = graph.node("ConvTranspose", x, mirrored, strides=params["lhs_dilation"])
    # `full` is as if padded by the kernel's size less one. Negative padding crops.
    before, after = np.reshape(pads, (2, -1)) - np.subtract(kernel.shape[2:], 1)
    return graph.node("Pad", full, graph.sizes([0, 0, *before.tolist(), 0, 0, *after.tolist()]))


_SAME_NAME = (
    "abs add and ceil cos div erf exp floor max min mul neg not or pow sign sin sqrt sub tanh"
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
    "log": _same("Log"),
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
