"""An ONNX graph under construction."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from jlpae import __version__

Value = str | np.ndarray  # the name of a node's output, or a constant
OPSET = 18
_IR_VERSION = 8  # the oldest that has this opset, so that old runtimes load the file


class Graph:
    """A graph with one float32 input, whose first axis has the symbolic length `batch`."""

    def __init__(self, input_name: str, batch: Any) -> None:
        self.input_name, self.batch = input_name, batch
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[tuple[Any, ...], onnx.TensorProto] = {}

    def node(self, op: str, *inputs: Value, **attributes: Any) -> str:
        return self.outputs(1, op, *inputs, **attributes)[0]

    def outputs(self, count: int, op: str, *inputs: Value, **attributes: Any) -> list[str]:
        names = [f"{op.lower()}_{len(self._nodes)}_{i}" for i in range(count)]
        self._nodes.append(helper.make_node(op, [*map(self._name, inputs)], names, **attributes))
        return names

    def sizes(self, sizes: Sequence[Any]) -> Value:
        """A vector of integers, some of which may be multiples of the batch size."""
        per_row = [
            0 if isinstance(size, int | np.integer) else size // self.batch for size in sizes
        ]
        fixed = [size - k * self.batch for size, k in zip(sizes, per_row, strict=True)]
        if not all(isinstance(size, int | np.integer) for size in [*per_row, *fixed]):
            raise NotImplementedError(f"a shape {tuple(sizes)} that mixes rows")
        if not any(per_row):
            return np.array(fixed, np.int64)
        n_rows = self.node("Shape", self.input_name, end=1)
        scaled = self.node("Mul", n_rows, np.array(per_row, np.int64))
        return self.node("Add", scaled, np.array(fixed, np.int64))

    def finish(
        self, result: Value, output_name: str, row_shapes: Sequence[Sequence[int]]
    ) -> onnx.ModelProto:
        """The model that computes `result`. `row_shapes` are those of its input and output."""
        self._nodes.append(helper.make_node("Identity", [self._name(result)], [output_name]))
        inputs, outputs = [
            [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", *shape])]
            for name, shape in zip([self.input_name, output_name], row_shapes, strict=True)
        ]
        graph = helper.make_graph(
            self._nodes, "jlpae", inputs, outputs, [*self._constants.values()]
        )
        return helper.make_model(
            graph,
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=_IR_VERSION,
            producer_name="jlpae",
            producer_version=__version__,
        )

    def _name(self, value: Value) -> str:
        if isinstance(value, str):
            return value
        key = (value.dtype, value.shape, value.tobytes())
        if key not in self._constants:
            self._constants[key] = numpy_helper.from_array(
                value, f"constant_{len(self._constants)}"
            )
        return self._constants[key].name
