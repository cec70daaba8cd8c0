"""Converts the nodes of an ONNX graph, and those of the functions that define some operators."""

import collections
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import onnx
from onnx import GraphProto, NodeProto

from ..._core import Error
from ..torch.builder import UnsupportedError, Value, hint
from .builder import FoldingBuilder
from .nodes import CONVERTERS, Node, attributes_of, full_name
from .operators import stored_constant
from .reading import opsets_of, subgraphs_of
from .tensors import ELEMENT_TYPES

Tap = Callable[[NodeProto, str, str, Sequence[Any]], None]  # A node, its module and source, and its results.
# A file that breaks ONNX's rules, as a damaged one does, may stop a converter in any of these ways.
_FAILURES = (UnsupportedError, Error, ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)


class NodeError(Error):
    """An error that already names its node."""


def _outer_names(graph: GraphProto) -> list[str]:
    defined = {value.name for value in (*graph.input, *graph.initializer)}
    defined.update(name for node in graph.node for name in node.output)
    read = [*(name for node in graph.node for name in names_read(node)), *(value.name for value in graph.output)]
    return [name for name in dict.fromkeys(read) if name not in defined]


def _captures(node: NodeProto) -> list[str]:
    return [name for graph in subgraphs_of(node) for name in _outer_names(graph)]


def names_read(node: NodeProto) -> list[str]:
    return [name for name in (*node.input, *_captures(node)) if name]


def _live(nodes: Sequence[NodeProto], outputs: Iterable[str]) -> list[tuple[int, NodeProto]]:
    """Returns the nodes that the outputs depend on, with their indices. They are sorted, as a file may not be."""
    makers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    needs: dict[int, list[int]] = {}
    pending = [makers[name] for name in outputs if name in makers]
    while pending:
        index = pending.pop()
        if index not in needs:
            needs[index] = [makers[name] for name in names_read(nodes[index]) if name in makers]
            pending += needs[index]
    ordered: dict[int, None] = {}
    pending, entered = sorted(needs, reverse=True), set()
    while pending:
        index = pending[-1]
        if index in entered:
            ordered[pending.pop()] = None
        else:
            entered.add(index)
            pending += [other for other in needs[index] if other not in entered]
    return [(index, nodes[index]) for index in ordered]


def _module(node: NodeProto, index: int) -> str:
    return str(node.name or f"{node.op_type}_{index}")


def _bound(nodes: Iterable[NodeProto], attributes: Mapping[str, onnx.AttributeProto]) -> None:
    """Substitutes the attributes of a function's call into the function's nodes."""
    for node in nodes:
        for attribute in list(node.attribute):
            if attribute.HasField("g"):
                _bound(attribute.g.node, attributes)
            if attribute.ref_attr_name in attributes:
                name = attribute.name
                attribute.CopyFrom(attributes[attribute.ref_attr_name])
                attribute.name = name
            elif attribute.ref_attr_name:
                node.attribute.remove(attribute)


def _type_of(value: Any) -> onnx.TypeProto:
    if not isinstance(value, Value):
        return onnx.TypeProto()
    shape = [size if isinstance(size, int) else None for size in value.shape]
    return onnx.helper.make_tensor_type_proto(ELEMENT_TYPES[value.dtype], shape)


class Walker:
    def __init__(self, opsets: Mapping[str, int], is_function: bool = False) -> None:
        self._opsets = opsets
        # A function's nodes are reported under the name of the node that calls it.
        self._is_function = is_function

    def _opset(self, node: NodeProto) -> int:
        return self._opsets.get("" if node.domain == "ai.onnx" else node.domain, 1)

    def _definition(self, node: NodeProto) -> Any:
        """Returns the operator's schema if ONNX defines it as a function of other operators, and otherwise None."""
        try:
            schema: Any = onnx.defs.get_schema(node.op_type, self._opset(node), node.domain)
        except onnx.defs.SchemaError:
            return None
        return schema if schema.has_function or schema.has_context_dependent_function else None

    def unsupported(self, graph: GraphProto) -> dict[str, list[str]]:
        """Returns the names of the nodes that have no converter, by operator."""
        found = collections.defaultdict(list)
        for index, node in _live(graph.node, (output.name for output in graph.output)):
            if full_name(node) not in CONVERTERS and self._definition(node) is None:
                found[full_name(node)].append(_module(node, index))
            for subgraph in subgraphs_of(node):
                for op, modules in self.unsupported(subgraph).items():
                    found[op] += modules
        return found

    def run(
        self,
        g: FoldingBuilder,
        graph: GraphProto,
        inputs: Sequence[Any],
        outer: Mapping[str, Any],
        tap: Tap | None = None,
    ) -> list[Any]:
        values = {**outer, **dict(zip((item.name for item in graph.input), inputs, strict=True))}
        live = _live(graph.node, (output.name for output in graph.output))
        needed = {name for _, node in live for name in names_read(node)} | {output.name for output in graph.output}
        for tensor in graph.initializer:
            try:
                values.update({tensor.name: stored_constant(g, tensor)} if tensor.name in needed else {})
            except _FAILURES as error:
                raise NodeError(f"the initializer '{tensor.name}': {error}") from error
        place = g.module, g.source
        self._visit_all(g, live, values, tap)
        g.module, g.source = place
        if missing := [output.name for output in graph.output if output.name not in values]:
            raise NodeError(f"nothing computes the output '{missing[0]}', so the file is damaged")
        return [values[output.name] for output in graph.output]

    def _visit_all(
        self, g: FoldingBuilder, nodes: Sequence[tuple[int, NodeProto]], values: dict[str, Any], tap: Tap | None = None
    ) -> None:
        for index, node in nodes:
            if not self._is_function:
                g.module, g.source = _module(node, index), f"{node.op_type} node"
                g.findings.modules.add(g.module)
            module, source = g.module, g.source
            try:
                results = self._visit(g, node, values)
            except _FAILURES as error:
                if self._is_function or isinstance(error, NodeError):
                    raise
                given = (values.get(name) for name in node.input)
                shapes = [str(list(map(hint, value.shape))) for value in given if isinstance(value, Value)]
                operands = f" on {', '.join(shapes)}" if shapes else ""
                raise NodeError(f"the {full_name(node)} node '{module}'{operands}: {error}") from error
            values.update((name, result) for name, result in zip(node.output, results, strict=False) if name)
            if tap:
                tap(node, module, source, results)

    def _visit(self, g: FoldingBuilder, proto: NodeProto, values: Mapping[str, Any]) -> Sequence[Any]:
        if missing := [name for name in names_read(proto) if name not in values]:
            raise UnsupportedError(f"nothing computes its input '{missing[0]}', so the file is damaged")
        inputs = [values[name] if name else None for name in proto.input]
        results: Any = NotImplemented
        if converter := CONVERTERS.get(full_name(proto)):
            captured = {name: values[name] for name in _captures(proto)}
            node = Node(proto.op_type, self._opset(proto), attributes_of(proto), proto.output, captured, self.run)
            results = converter(g, node, *inputs)
        if results is NotImplemented:
            results = self._expand(g, proto, inputs)
        # A tuple is one result: a sequence.
        results = results if isinstance(results, list) else [results]
        if any(proto.output[len(results) :]):
            raise UnsupportedError(f"Dragonet computes only its first {len(results)} outputs")
        return list(results)

    def _expand(self, g: FoldingBuilder, node: NodeProto, inputs: Sequence[Any]) -> list[Any]:
        schema = self._definition(node)
        if schema is None:
            raise UnsupportedError(f"it needs {full_name(node)}, which Dragonet does not have")
        attributes = {name: item.default_value for name, item in schema.attributes.items() if item.default_value.type}
        attributes.update({item.name: item for item in node.attribute})

        def version(available: Sequence[int]) -> int:
            return max((item for item in available if item <= self._opset(node)), default=min(available))

        if schema.has_context_dependent_function:
            types = [_type_of(value).SerializeToString() for value in inputs]
            stored = schema.get_context_dependent_function_with_opset_version(
                version(schema.context_dependent_function_opset_versions), node.SerializeToString(), types
            )
        else:
            stored = schema.get_function_with_opset_version(version(schema.function_opset_versions))
        function = onnx.FunctionProto.FromString(stored)
        if not function.node:
            raise UnsupportedError("ONNX has no definition of it for these attributes and inputs")
        _bound(function.node, attributes)
        values = {name: inputs[i] if i < len(inputs) else None for i, name in enumerate(function.input)}
        wanted = [item if name else "" for item, name in zip(function.output, node.output, strict=False)]
        walker = Walker({**self._opsets, **opsets_of(function.opset_import)}, is_function=True)
        walker._visit_all(g, _live(function.node, wanted), values)
        return [values[name] if name else None for name in wanted]
