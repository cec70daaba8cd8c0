"""Converts the nodes of one FX graph."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch
from torch.fx.node import Node, map_arg
from torch.utils import _pytree as pytree

from ... import _core
from ..._core import Error
from .builder import Builder, Size, UnsupportedError, Value
from .complex_values import ComplexBuilder
from .converters import call_converter, find_converter
from .converters.custom import convert_custom, is_custom
from .converters.numbers import convert_number_function
from .decisions import note_decision
from .draws import is_random
from .origins import describe, module_of, source_of
from .padded_rows import Rows
from .symbols import Symbols, example_number, expression

_CONTROL = (torch.ops.higher_order.cond, torch.ops.higher_order.while_loop)


class Host(Protocol):
    """What a `Walker` needs from the model that its graph belongs to."""

    kernel_libraries: Sequence[str]
    packaged: Sequence[str]
    problems: dict[str, None]  # An ordered set of the operators that could not be converted, with the reasons.
    modules: set[str]

    def convert_control(self, walker: "Walker", loops: bool, args: Sequence[Any]) -> list[Value]: ...


class _Missing:
    """Stands for the result of a node that could not be converted, and whose shape is unknown."""


def _name(target: Any) -> str:
    return (
        str(target.overloadpacket)
        if isinstance(target, torch._ops.OpOverload)
        else getattr(target, "__name__", str(target))
    )


class Walker:
    """Converts each node of a graph in turn. `examples` holds nodes' values for the example inputs, where needed."""

    def __init__(self, host: Host, module: torch.fx.GraphModule, examples: dict[Node, Any]) -> None:
        self.host = host
        self.module = module
        self.examples = examples
        self.g: Builder = ComplexBuilder()
        self.symbols = Symbols()
        self.values: dict[Node, Any] = {}
        self.padding: dict[Node, Rows] = {}  # The nodes that compute a padded, fixed number of rows.
        self._constants: dict[Node, Any] = {}
        self._padded: dict[Node, Any] = {}  # The padded form of values, with all those rows.

    def add_input(self, node: Node, dtype: torch.dtype, hints: Sequence[int], dynamic: bool) -> Value:
        """Makes a placeholder an input of the graph. A Python number is passed as a scalar tensor."""
        traced = node.meta.get("val")
        value = self.g.input(dtype, hints, dynamic)
        self.values[node] = value
        if isinstance(traced, torch.Tensor):
            value.example = self.examples.get(node)
            self.symbols.annotate(value, traced.shape)
        elif dtype == torch.int64:
            self.values[node] = Size(value, self.examples.get(node, example_number(traced)))
            self.symbols.bind(traced, self.values[node])
        return value

    def add_constant(self, node: Node, constant: Any) -> None:
        self._constants[node] = constant
        self.values[node] = self.g.constant(constant) if isinstance(constant, torch.Tensor) else constant

    def run(self) -> list[Any]:
        """Converts all nodes and returns the outputs. Every placeholder must have a value first."""
        for node in self.module.graph.nodes:
            if node.op == "get_attr":
                self.add_constant(node, operator.attrgetter(node.target)(self.module))
            elif node.op == "call_function":
                self.values[node] = self._visit(node)
        return pytree.tree_leaves(map_arg(self.module.graph.output_node().args[0], self.values.__getitem__))

    def _visit(self, node: Node) -> Any:
        g = self.g
        g.node, g.result, g.example = node, node.meta.get("val"), self.examples.get(node)
        g.module, g.source = module_of(node)[0], source_of(node)
        self.host.modules.add(g.module)
        args, kwargs = map_arg((node.args, node.kwargs), self.values.__getitem__)
        try:
            if any(isinstance(leaf, _Missing) for leaf in pytree.tree_leaves((args, kwargs))):
                self._expect_known(node.target)
                return self._stand_in(g.result)
            result = self._convert_padded(node) if node in self.padding else self._convert(node, args, kwargs)
            note_decision(node, result, self.examples)
            return self._conform(result, g.result, g.example)
        except (UnsupportedError, Error) as error:
            try:
                return pytree.tree_map_only(torch.Tensor, g.constant, self._evaluate_constant(node))
            except LookupError:
                self.host.problems[f"{describe(_name(node.target), g.module, g.source)}: {error}"] = None
                return self._stand_in(g.result)

    def _expect_known(self, target: Any) -> None:
        if is_custom(target):
            if target._schema.name not in self.host.packaged:
                _core.find_kernel(target._schema.name, self.host.kernel_libraries)
        elif isinstance(target, torch._ops.OperatorBase) and not find_converter(target) and target not in _CONTROL:
            raise UnsupportedError("Dragonet has no such operator, and PyTorch has no decomposition for it")

    def _convert(self, node: Node, args: Any, kwargs: Any) -> Any:
        target = node.target
        if target is operator.getitem:
            return args[0][args[1]]
        self._expect_known(target)
        if target in _CONTROL:
            return self.host.convert_control(self, target is torch.ops.higher_order.while_loop, args)
        if converter := find_converter(target):
            return call_converter(converter, self.g, target, args, kwargs)
        if is_custom(target):
            return convert_custom(self.g, self.symbols, target, args, kwargs)
        return convert_number_function(self.g, target, args)

    def _convert_padded(self, node: Node) -> Any:
        rows = self.padding[node]

        def padded(operand: Node) -> Any:
            value = self.values[operand]
            if operand not in self._padded and isinstance(value, Value) and value.dynamic:
                self._padded[operand] = rows.pad(value)
            return rows.most if isinstance(value, Size) else self._padded.get(operand, value)

        result = self._padded[node] = self._convert(node, *map_arg((node.args, node.kwargs), padded))
        if isinstance(result, Value):
            result = self._padded[node] = result.to(self.g.dtype)
        count = self.symbols.evaluate(rows.count)
        assert count is not None
        return rows.cut(result, count)

    def _conform(self, result: Any, traced: Any, example: Any) -> Any:
        """Casts a converter's result to the dtype that export recorded, and checks it against the recorded shape."""
        if isinstance(traced, tuple | list) and isinstance(result, tuple | list):
            examples = example if example is not None else [None] * len(traced)
            return [self._conform(*parts) for parts in zip(result, traced, examples, strict=True)]
        if isinstance(traced, torch.SymInt):
            if isinstance(result, Value):
                result = Size(result.to(torch.int64), example_number(traced) if example is None else example)
            self.symbols.bind(traced, result)
        if not isinstance(traced, torch.Tensor) or not isinstance(result, Value):
            return result
        if result.rank != traced.ndim or any(
            expression(size).is_Integer and size != item for size, item in zip(traced.shape, result.hints, strict=True)
        ):
            raise UnsupportedError(
                f"Dragonet computes the shape {result.hints} for it, but PyTorch computes {list(traced.shape)}; "
                "please report this"
            )
        result = result.to(traced.dtype)
        self.symbols.annotate(result, traced.shape)
        if result.example is None:
            result.example = example
        return result

    def _evaluate_constant(self, node: Node) -> Any:
        """Lets PyTorch compute a node that depends on no input, such as a rotary table.

        Raises LookupError if it cannot.
        """
        if node not in self._constants:
            if node.op != "call_function" or is_random(node.target) or not callable(node.target):
                raise LookupError(node.name)
            args, kwargs = map_arg((node.args, node.kwargs), self._constant_or_fail)
            function: Callable[..., Any] = node.target
            try:
                self._constants[node] = function(*args, **kwargs)
            except Exception as error:
                raise LookupError(node.name) from error
        return self._constants[node]

    def _constant_or_fail(self, node: Node) -> Any:
        try:
            return self._evaluate_constant(node)
        except RecursionError:
            raise LookupError(node.name) from None

    def _stand_in(self, traced: Any) -> Any:
        """Returns a dummy for a node that failed, so that the walk can go on and report every unsupported operator."""
        if isinstance(traced, tuple | list):
            return [self._stand_in(item) for item in traced]
        try:
            if isinstance(traced, torch.Tensor) and all(isinstance(size, int) for size in traced.shape):
                return self.g.input(traced.dtype, traced.shape)
        except UnsupportedError:
            pass
        return _Missing()
