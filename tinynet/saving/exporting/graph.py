"""An ONNX graph, node by node."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper

from tinynet import __version__, nests
from tinynet.saving.exporting.recording import Refusal, Slot, Step

OPSET, IR_VERSION = 18, 8
BOOL, INT64 = np.dtype(bool), np.dtype(np.int64)
MASKS = "Equal Less LessOrEqual Greater GreaterOrEqual And Or Xor Not IsNaN IsInf"
RESULT_TYPES: dict[str, np.dtype] = dict.fromkeys(MASKS.split(), BOOL)
RESULT_TYPES |= dict.fromkeys(["ArgMax", "ArgMin", "Shape"], INT64)


@dataclass(frozen=True)
class Length:
    """factor * the product of these axes' lengths + offset"""

    factor: int
    axes: list[tuple[Slot, int]]
    offset: int


@dataclass(eq=False)
class Value:
    name: str
    dtype: np.dtype
    shape: tuple[int | None, ...] = ()  # known of an op's arguments, but not inside a rule
    mask: "Value | None" = None  # that it was cast from

    @property
    def ndim(self) -> int:
        return len(self.shape)


class Writer:
    """A rule gets it, then its op's arguments. The op's inputs come in one type, `dtype`."""

    def __init__(self, rules: Mapping[str, Callable[..., Value]], steps: list[Step]) -> None:
        self.rules, self.steps = rules, steps
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, np.ndarray] = {}
        self.names: dict[int, str] = {}  # of the constants, by their ids
        self.results: list[Value] = []
        for step in steps:
            self.layer = step.layer
            try:
                self.results.append(self.write(step))
            except NotImplementedError as error:
                raise Refusal(f"Layer {step.layer!r} {error}.") from None

    def write(self, step: Step) -> Value:
        if step.op == "input":
            return Value(f"#{len(self.results)}", step.dtype, step.shape)
        arguments = nests.apply(self.argument, step.arguments)
        inputs = {key: x for key, x in arguments.items() if key != "key"}  # an index keeps its type
        types = [x.dtype for x in nests.flatten(inputs) if isinstance(x, Value)]
        is_float = step.dtype.kind == "f" and step.op != "cast"
        dtype = step.dtype if is_float or not types else np.result_type(*types)
        self.step = step
        self.dtype = np.promote_types(dtype, np.float32) if dtype.kind == "f" else INT64
        inputs = nests.apply(lambda x: self.cast(x) if isinstance(x, Value) else x, inputs)
        y = self.cast(self.rules[step.op](self, *(arguments | inputs).values()), step.dtype)
        return Value(y.name, step.dtype, step.shape)

    def argument(self, x: Any) -> Any:
        if isinstance(x, Slot):
            return self.results[x.number]
        if isinstance(x, Step):
            return self.write(x)
        return self.constant(x) if isinstance(x, np.ndarray) else x

    def __call__(self, kind: str, *inputs: Any, **attributes: Any) -> Value:
        return self.node(kind, 1, *inputs, **attributes)[0]

    def node(self, kind: str, count: int, *inputs: Any, **attributes: Any) -> list[Value]:
        """A number among the inputs takes the rule's type, and a list is of integers."""
        given = [x if x is None else self.value(x) for x in inputs]
        like = given[kind == "Where"]
        name = f"{self.layer}/{kind}_{len(self.nodes)}"
        dtype = RESULT_TYPES.get(kind) or (like and like.dtype) or self.dtype
        outputs = [Value(f"{name}:{i}", dtype) for i in range(count)]
        names = [x.name if x else "" for x in given], [y.name for y in outputs]
        self.nodes.append(helper.make_node(kind, *names, name, **attributes))
        return outputs

    def value(self, x: Any) -> Value:
        if isinstance(x, Value):
            return x
        if not isinstance(x, list | tuple):
            return self.constant(x if isinstance(x, np.ndarray) else np.array(x, self.dtype))
        if any(isinstance(each, Length) for each in x):
            parts = [self.length(each) if isinstance(each, Length) else [each] for each in x]
            return self("Concat", *parts, axis=0)
        return self.constant(np.array(x, INT64))

    def length(self, n: Length) -> Value:
        total = self.value([n.factor])
        for slot, axis in n.axes:
            total = self("Mul", total, self.length_of(self.results[slot.number], axis))
        return self("Add", total, [n.offset]) if n.offset else total

    def length_of(self, x: Value, axis: int) -> Value:
        return self("Shape", x, start=axis, end=axis + 1)

    def constant(self, array: np.ndarray) -> Value:
        name = self.names.setdefault(id(array), f"{self.layer}/constant_{len(self.names)}")
        self.constants[name] = array
        return Value(name, array.dtype, array.shape)

    def cast(self, x: Value, dtype: DTypeLike | None = None) -> Value:
        dtype = self.dtype if dtype is None else np.dtype(dtype)
        if x.dtype == dtype or (x.mask and dtype == BOOL):
            return x.mask if x.mask and dtype == BOOL else x
        y = self("Cast", x, to=helper.np_dtype_to_tensor_dtype(dtype))
        return Value(y.name, dtype, x.shape, x if x.dtype == BOOL else None)

    def model(self, name: str, inputs: Sequence[str], outputs: Sequence[str]) -> onnx.ModelProto:
        outputs = [f"{each}_output" if each in inputs else each for each in outputs]
        starts = dict(zip(inputs, self.results))
        ends = dict(zip(outputs, self.results[-len(outputs) :]))
        renamed = {x.name: key for key, x in (starts | ends).items()}
        needed, nodes = {y.name for y in ends.values()}, []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.output):
                needed.update(node.input)
                for names in (node.input, node.output):
                    names[:] = [renamed.get(each, each) for each in names]
                nodes.append(node)
        weights = [
            onnx.numpy_helper.from_array(np.array(array, order="C"), key)
            for key, array in self.constants.items()
            if key in needed
        ]
        both = described(inputs, self.steps), described(outputs, self.steps[-len(outputs) :])
        return helper.make_model(
            helper.make_graph(nodes[::-1], name, *both, weights),
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
            producer_name="tinynet",
            producer_version=__version__,
        )


def described(names: Sequence[str], steps: list[Step]) -> list[onnx.ValueInfoProto]:
    found = []
    for name, step in zip(names, steps):
        shape = [f"{name}_axis_{i}" if n is None else n for i, n in enumerate(step.shape)]
        shape[: step.has_rows] = ["batch"] * step.has_rows
        kind = helper.np_dtype_to_tensor_dtype(step.dtype)
        found.append(helper.make_tensor_value_info(name, kind, shape))
    return found
