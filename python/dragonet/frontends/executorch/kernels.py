"""Maps ExecuTorch's kernels to PyTorch's functions. A .pte stores each kernel in its out variant."""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.ao.quantization.fx._decomposed  # PyTorch registers its quantized operators only when asked.
import torch.nn.functional as F
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols

from .flatbuffer import expect
from .pte_plan import DTYPES

_DESCRIPTIVE = ("dtype", "layout", "device", "pin_memory", "memory_format")


@dataclasses.dataclass(frozen=True)
class Form:
    """How a kernel is called: its first arguments are its inputs, and the following ones receive its results."""

    function: Callable[..., Any]  # Takes the first result's dtype, and then the inputs.
    inputs: int
    results: int = 1
    # The inputs that it changes in place. `function` returns their new values last.
    changes: tuple[int, ...] = ()


def _plain(function: Callable[..., Any], inputs: int, results: int = 1, changes: tuple[int, ...] = ()) -> Form:
    return Form(lambda dtype, *given: function(*given), inputs, results, changes)


def _select(x: torch.Tensor, axis: int, index: Any) -> torch.Tensor:
    if isinstance(index, torch.Tensor) or has_free_unbacked_symbols(index):
        return x.index_select(axis, (torch.zeros(1, dtype=torch.int64) + index) % x.shape[axis]).squeeze(axis)
    return x.select(axis, index)


def _slice(x: torch.Tensor, axis: int, start: Any, end: Any, step: int) -> torch.Tensor:
    # The file has lost export's bounds on a data-dependent start, but index_select does not need them.
    if (
        isinstance(start, torch.SymInt)
        and end is not None
        and has_free_unbacked_symbols(start)
        and not has_free_unbacked_symbols(end - start)
    ):
        return x.index_select(axis, torch.arange(0, end - start, step) + start)
    result: torch.Tensor = torch.ops.aten.slice(x, axis, start, end, step)
    return result


def _copy(target: torch.Tensor, source: torch.Tensor, non_blocking: bool) -> torch.Tensor:
    return source.to(target.dtype).expand(target.shape)


def _embedding(bits: int) -> Form:
    def look_up(dtype: torch.dtype, integers: Any, scales: Any, zeros: Any, least: int, most: int, ids: Any) -> Any:
        rows = F.embedding(ids, integers).float()
        if bits < 8:
            # A byte holds two 4-bit values with the first in the high bits, or four 2-bit ones with the first low.
            weights = torch.tensor([16.0, 1] if bits == 4 else [1.0, 4, 16, 64])
            rows = ((rows[..., None] / weights).floor() % 2**bits - 2 ** (bits - 1)).flatten(-2)

        def by_group(table: torch.Tensor) -> torch.Tensor:
            return F.embedding(ids, table.reshape(len(integers), -1)).float()[..., None]

        groups = rows.unflatten(-1, (scales.numel() // len(integers), -1))
        return ((groups if zeros is None else groups - by_group(zeros)) * by_group(scales)).flatten(-2)

    return Form(look_up, 6)


def _with_rows(cache: torch.Tensor, rows: torch.Tensor, start: Any) -> torch.Tensor:
    return cache.index_copy(1, torch.arange(rows.shape[1]) + start, rows)


def _with_rows_at(
    rows: torch.Tensor, cache: torch.Tensor, start: Any, places: torch.Tensor
) -> tuple[None, torch.Tensor]:
    return None, cache.index_put((torch.arange(len(cache))[:, None], places), rows)


def _quantize_tokens(x: torch.Tensor, scales: Any, zeros: Any, least: int, most: int, dtype: int) -> Any:
    return (x * (1 / scales.float()) + zeros.float()).round().clamp(least, most)


def _attend(q: Any, k: Any, v: Any, start: Any, mask: Any, dropout: float, is_causal: bool, scale: Any) -> Any:
    """The tensors are [batch, tokens, heads, size]."""
    if is_causal:
        mask = torch.arange(k.shape[1]) <= torch.arange(q.shape[1])[:, None] + start
    q, k, v = (tensor.transpose(1, 2) for tensor in (q, k, v))
    return F.scaled_dot_product_attention(q, k, v, mask, scale=scale, enable_gqa=True).transpose(1, 2)


def _attend_with_cache(q: Any, k: Any, v: Any, keys: Any, values: Any, start: Any, count: Any, *rest: Any) -> Any:
    keys, values = _with_rows(keys, k, start), _with_rows(values, v, start)
    return _attend(q, keys, values, start, *rest), keys, values


_ON_NUMBERS: dict[str, Callable[..., Any]] = {
    name: getattr(operator, name)
    for name in ("add", "sub", "mul", "floordiv", "truediv", "mod", "eq", "gt", "lt", "ge", "le")
}
_ON_NUMBERS |= {"sym_max": torch.sym_max, "sym_min": torch.sym_min}
_ON_A_NUMBER: dict[str, Callable[..., Any]] = {
    function.__name__: function
    for function in (operator.neg, round, math.ceil, math.trunc, torch.sym_float, torch.sym_int, torch.sym_not)
}
_FORMS = {
    **{f"executorch_prim::{name}": _plain(function, 2) for name, function in _ON_NUMBERS.items()},
    **{f"executorch_prim::{name}": _plain(function, 1) for name, function in _ON_A_NUMBER.items()},
    "executorch_prim::sym_ite": _plain(torch.sym_ite, 3),
    "executorch_prim::et_view": _plain(torch.reshape, 2),
    "aten::sym_size": _plain(torch.Tensor.size, 2),
    "aten::sym_numel": _plain(torch.Tensor.numel, 1),
    "aten::_local_scalar_dense": _plain(torch.Tensor.item, 1),
    "aten::select_copy": _plain(_select, 3),
    "aten::slice_copy": _plain(_slice, 5),
    "aten::as_strided_copy": _plain(lambda x, *view: x.contiguous().as_strided(*view), 4),
    "aten::copy_": _plain(lambda *given: [_copy(*given)] * 2, 3, changes=(0,)),
    "dim_order_ops::_to_dim_order_copy": _plain(lambda x, non_blocking, order: x, 3),
    "dim_order_ops::_clone_dim_order": _plain(lambda x, non_blocking, order: x, 3),
    "dim_order_ops::_empty_dim_order": Form(lambda dtype, shape, order: torch.zeros(shape, dtype=dtype), 2),
    **{
        f"quantized_decomposed::embedding_{name}": _embedding(bits)
        for name, bits in (("byte", 8), ("4bit", 4), ("2bit", 2))
    },
    "quantized_decomposed::choose_qparams_per_token_asymmetric": _plain(
        lambda x, dtype: torch.ops.quantized_decomposed._choose_qparams_per_token_asymmetric_impl(x, DTYPES[dtype]),
        2,
        results=2,
    ),
    "quantized_decomposed::quantize_per_token": _plain(_quantize_tokens, 6),
    "quantized_decomposed::dequantize_per_token": _plain(
        lambda x, scales, zeros, *rest: (x.float() - zeros.float()) * scales.float(), 7
    ),
    "llama::update_cache_with_indices": _plain(_with_rows_at, 4, changes=(1,)),
    "llama::custom_sdpa": _plain(_attend, 8),
    "llama::sdpa_with_kv_cache": _plain(_attend_with_cache, 11, changes=(3, 4)),
    # This kernel's result is a placeholder, which nothing reads.
    "llama::update_cache": _plain(lambda rows, cache, start: (None, _with_rows(cache, rows, start)), 3, changes=(1,)),
}


def _kinds(arguments: Sequence[Any]) -> list[tuple[str, str]]:
    return [(a.name, str(a.type)) for a in arguments if not a.is_out and a.name not in _DESCRIPTIVE]


def _overloads(name: str) -> dict[str, Any]:
    space, _, short_name = name.partition("::")
    is_name = space.isidentifier() and short_name.isidentifier() and not name.startswith("_")
    packet = getattr(getattr(torch.ops, space), short_name, None) if is_name else None
    names = packet.overloads() if isinstance(packet, torch._ops.OpOverloadPacket) else []
    return {overload: getattr(packet, overload) for overload in names}


def _through(target: Any, stored: Sequence[Any]) -> Callable[..., Any]:
    """Wraps `target` to take the `stored` arguments. Those that only describe the result may differ between the two."""

    def call(dtype: torch.dtype, *given: Any) -> Any:
        named = {argument.name: value for argument, value in zip(stored, given, strict=True)}
        args, kwargs = [], {}
        for argument in target._schema.arguments:
            value = named.get(argument.name)
            if "ScalarType" in str(argument.real_type):
                value = dtype if argument.name not in named else None if value is None else DTYPES[value]
            elif argument.name in _DESCRIPTIVE:
                continue
            if argument.kwarg_only:
                kwargs[argument.name] = value
            else:
                args.append(value)
        return target(*args, **kwargs)

    return call


@functools.cache
def _aten_form(name: str, overload: str) -> Form | None:
    stored = _overloads(name).get(overload or "default")
    if stored is None:
        return None
    inputs = [argument for argument in stored._schema.arguments if not argument.is_out]
    results = len(stored._schema.arguments) - len(inputs)
    in_place = not results and name.endswith("_")
    for target in _overloads(name.removesuffix("_") if in_place else name).values():
        if not target._schema.is_mutable and _kinds(target._schema.arguments) == _kinds(inputs):
            call = _through(target, inputs)
            if in_place:
                return Form(lambda *given, call=call: [call(*given)] * 2, len(inputs), changes=(0,))
            return Form(call, len(inputs), max(results, 1))
    return None


def _other_form(name: str, overload: str) -> Form | None:
    """Finds an operator outside ATen by its overload's name, since only ExecuTorch defines its out variant."""
    wanted = overload.removesuffix("out").removesuffix("_").lower() or "default"
    target = next((op for item, op in _overloads(name).items() if item.lower() == wanted), None)
    if target is None or target._schema.is_mutable:
        return None
    arguments = target._schema.arguments
    return Form(_through(target, arguments), len(arguments), len(target._schema.returns))


def find_form(name: str, overload: str, argument_count: int) -> Form | None:
    form = _FORMS.get(name) or (_aten_form if name.startswith("aten::") else _other_form)(name, overload)
    if form is not None and name.startswith("quantized_decomposed::embedding") and overload == "dtype_out":
        function = form.function
        form = Form(lambda *given: function(*given[:-1]), form.inputs + 1)
    expect(form is None or argument_count >= form.inputs + form.results, f"{name} lacks an argument")
    return form
