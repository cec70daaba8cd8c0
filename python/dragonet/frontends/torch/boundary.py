"""Describes a method's inputs and outputs: their names, their nesting, and the axes that vary."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree as pytree

from ..._core import Error
from ...runtime.structure import Nest, flatten_call
from .builder import Size, Value, dense, stored_type
from .export import Call
from .symbols import expression, linear_form

MAX_SIZE = 2**36
SYMBOLIC_NUMBERS = (torch.SymInt, torch.SymFloat, torch.SymBool)
_NUMBER_DTYPES = {bool: torch.bool, int: torch.int64, float: torch.float64}


def number_dtype(number: Any) -> torch.dtype:
    return _NUMBER_DTYPES[number.node.pytype if isinstance(number, SYMBOLIC_NUMBERS) else type(number)]


def as_tensor(value: Any) -> torch.Tensor:
    return dense(value) if isinstance(value, torch.Tensor) else torch.tensor(value, dtype=number_dtype(value))


def user_inputs(program: ExportedProgram) -> list[torch.fx.Node]:
    placeholders = program.graph.find_nodes(op="placeholder")
    specs = program.graph_signature.input_specs
    return [node for node, spec in zip(placeholders, specs, strict=True) if spec.kind == InputKind.USER_INPUT]


def user_outputs(program: ExportedProgram, outputs: Sequence[Any]) -> list[Any]:
    specs = program.graph_signature.output_specs
    return [output for output, spec in zip(outputs, specs, strict=True) if spec.kind == OutputKind.USER_OUTPUT]


def is_variable(traced: object) -> bool:
    """Whether an input is read on each call. Export froze every other input into the graph."""
    return isinstance(traced, (torch.Tensor, *SYMBOLIC_NUMBERS))


def _leaf(value: Any) -> Nest:
    if isinstance(value, torch.Tensor):
        return {"kind": "tensor", "complex": True} if value.is_complex() else {"kind": "tensor"}
    if isinstance(value, SYMBOLIC_NUMBERS):
        return {"kind": "number"}
    if not isinstance(value, bool | int | float | str | None):
        raise Error(f"a program cannot take or return a {type(value).__name__}; use tensors, numbers and strings")
    return {"kind": "constant", "value": value}


def _keys(spec: pytree.TreeSpec) -> list[Any]:
    instance = pytree.tree_unflatten([torch.empty(0)] * spec.num_leaves, spec)
    with_keys = pytree.SUPPORTED_NODES[spec.type].flatten_with_keys_fn
    if with_keys is None:
        return list(range(spec.num_children))
    entries = [entry for entry, _ in with_keys(instance)[0]]
    return [getattr(entry, "key", getattr(entry, "name", getattr(entry, "idx", None))) for entry in entries]


def _nesting(spec: pytree.TreeSpec, leaves: Iterator[Any]) -> Nest:
    if spec.is_leaf():
        return _leaf(next(leaves))
    children = spec.children() if hasattr(spec, "children") else spec.children_specs
    items = [_nesting(child, leaves) for child in children]
    kind = spec.type
    if kind in (list, tuple):
        return {"kind": kind.__name__, "items": items}
    if fields := getattr(spec.context, "_fields", None) or (
        issubclass(kind, tuple) and getattr(kind, "__match_args__", None)
    ):
        return {"kind": "tuple", "keys": list(fields), "items": items}
    keys = _keys(spec)
    if not all(isinstance(key, str | int) for key in keys):
        raise Error(f"the keys of a program's dicts must be strings or integers, not {keys}")
    return {"kind": "dict" if kind is dict else "record", "keys": keys, "items": items}


def input_nesting(program: ExportedProgram) -> Nest:
    """Returns the structure of the inputs, with one entry for each parameter of `forward` that the example gave."""
    traced = (node.meta.get("val") for node in user_inputs(program))
    positional, keywords = _nesting(program.call_spec.in_spec, traced)["items"]
    signature = program.module_call_graph[0].signature
    names = list(getattr(signature, "forward_arg_names", None) or [])[: len(positional["items"])]
    names += [f"arg{i}" for i in range(len(names), len(positional["items"]))]
    return {"kind": "dict", "keys": names + keywords["keys"], "items": positional["items"] + keywords["items"]}


def output_nesting(program: ExportedProgram) -> Nest:
    outputs = user_outputs(program, program.graph.output_node().args[0])
    traced = (output.meta.get("val") if isinstance(output, torch.fx.Node) else output for output in outputs)
    return _nesting(program.call_spec.out_spec, traced)


def leaf_names(spec: Nest, prefix: str) -> list[str]:
    """Returns the dotted name of each tensor or number in `spec`."""
    if "items" not in spec:
        return [] if spec["kind"] == "constant" else [prefix]
    keys = spec.get("keys", range(len(spec["items"])))
    names = [f"{prefix}.{key}" if prefix else str(key) for key in keys]
    return [leaf for name, item in zip(names, spec["items"], strict=True) for leaf in leaf_names(item, name)]


def flat_inputs(program: ExportedProgram, method: str, call: Call, role: str = "example") -> list[Any]:
    """Flattens a call to one value for each of `user_inputs`, and checks the dtypes and shapes that export assumed.

    `role` says what the call is, for errors.
    """
    given = iter(flatten_call(method, input_nesting(program), *call))
    inputs = []
    for node in user_inputs(program):
        traced = node.meta.get("val")
        value = next(given) if is_variable(traced) else traced
        if isinstance(traced, torch.Tensor) and not _fits(program, traced, value):
            found = f"{value.dtype} {list(value.shape)}" if isinstance(value, torch.Tensor) else type(value).__name__
            sizes = list(map(str, traced.shape))
            for extent in extents(program, traced):
                sizes[extent["axis"]] = f"{extent['least']}..{extent['most'] if extent['most'] < MAX_SIZE else ''}"
            raise Error(
                f"the {role}'s '{node.name}' is {found}, but the model was exported for {traced.dtype} "
                f"[{', '.join(sizes)}]; change the {role}, or export it with other dynamic_shapes"
            )
        inputs.append(value)
    return inputs


def _fits(program: ExportedProgram, traced: torch.Tensor, value: object) -> bool:
    if not isinstance(value, torch.Tensor) or value.dtype != traced.dtype or value.ndim != traced.ndim:
        return False
    bounds = {extent["axis"]: (extent["least"], extent["most"]) for extent in extents(program, traced)}
    ranges = [bounds.get(axis) or (int(size), int(size)) for axis, size in enumerate(traced.shape)]
    return all(least <= size <= most for size, (least, most) in zip(value.shape, ranges, strict=True))


def extents(program: ExportedProgram, traced: object, has_exact_bounds: bool = False) -> list[dict[str, Any]]:
    """Describes each axis of a traced tensor that varies.

    The axis's size is scale * symbol + offset, and lies between "least" and "most".
    """
    result = []
    for axis, size in enumerate(getattr(traced, "shape", [])):
        expr = expression(size)
        if expr.is_Integer:
            continue
        symbol, scale, offset = linear_form(expr) or ("", 1, 0)
        bounds = program.range_constraints.get(expr) or size.node.shape_env.bound_sympy(expr)
        # Export traces sizes as if they were 2 or more, and records that bound, but its own programs accept 0 and 1.
        least = 0 if bounds.lower == 2 and not has_exact_bounds else int(max(bounds.lower, 0))
        most = int(min(bounds.upper, MAX_SIZE))
        result.append(
            {"axis": axis, "symbol": str(symbol), "scale": scale, "offset": offset, "least": least, "most": most}
        )
    return result


def port(name: str, value: Value, varying: list[dict[str, Any]] | None = None) -> dict[str, Any]:
    """Describes one input or output of a signature. `varying` are its extents, by default those of its shape."""
    if varying is None:
        varying = [{"axis": axis} for axis, size in enumerate(value.shape) if isinstance(size, Size)]
    return {"name": name, "type": stored_type(value.dtype, value.hints), "extents": varying}


def part_signature(name: str, inputs: Sequence[Value], outputs: Sequence[Value]) -> dict[str, Any]:
    """Returns the signature of an internal method: a branch, or the condition or body of a loop."""
    return {
        "name": name,
        "inputs": [port(f"operand {i}", value) for i, value in enumerate(inputs)],
        "outputs": [port(f"result {i}", value) for i, value in enumerate(outputs)],
        "internal": True,
    }


def merged(signatures: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Returns the first signature, after marking as varying each axis on which another signature differs from it."""
    first = signatures[0]
    for other in signatures[1:]:
        pairs = [pair for side in ("inputs", "outputs") for pair in zip(first[side], other[side], strict=False)]
        kinds = [[(item["type"]["dtype"], len(item["type"]["shape"])) for item in pair] for pair in pairs]
        if other["structure"] != first["structure"] or any(a != b for a, b in kinds):
            raise Error(
                f"the inputs or outputs of {first['name']} differ in structure, dtype or rank between the entries of "
                "`shapes`; compile such an entry as a separate method"
            )
        for described, others in pairs:
            varying = {extent["axis"] for extent in described["extents"]}
            sizes = enumerate(zip(described["type"]["shape"], others["type"]["shape"], strict=True))
            described["extents"] += [{"axis": axis} for axis, (a, b) in sizes if a != b and axis not in varying]
    return first
