"""PyTorch's own operator and module samples, as modules with tensor inputs."""

import collections
import copy
import dataclasses
import random
import re
import warnings

import torch
from torch import nn
from torch.utils import _pytree as pytree

import dragonet
from dragonet.frontends.torch.export import quietly
from support import MatmulChain, as_doubles, compile_quietly, leaves, sqnr

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    from torch.testing._internal.common_methods_invocations import op_db
    from torch.testing._internal.common_modules import module_db

# The fused Transformer path gives zeros at padded positions, which export does not trace.
torch.backends.mha.set_fastpath_enabled(False)

OPERATORS = {f"{op.name}.{op.variant_test_name}".rstrip("."): op for op in op_db}
MODULES = {info.name: info for info in module_db}
DTYPES = [
    torch.float32,
    torch.float64,
    torch.float16,
    torch.bfloat16,
    torch.bool,
    torch.uint8,
    torch.int8,
    torch.int16,
    torch.int32,
    torch.int64,
    torch.complex64,
    torch.complex128,
]

# Their results hold whatever was in memory.
UNINITIALISED = {
    "empty",
    "empty_like",
    "empty_strided",
    "empty_permuted",
    "new_empty",
    "new_empty_strided",
    "resize_",
    "resize_as_",
}
# Among equal values PyTorch promises no order, so only their first result has one right answer.
FIRST_RESULT_ONLY = {"topk", "sort", "kthvalue", "median", "mode", "nanmedian"}
# PyTorch's own decomposition of it gives another second result, which only serves the gradient.
FIRST_RESULT_ONLY.add("torch.ops.aten._scaled_dot_product_flash_attention_for_cpu")


class Sample(nn.Module):
    """One call, with its tensors as inputs and its other arguments fixed."""

    def __init__(self, function, args, kwargs, first_result_only=False):
        super().__init__()
        self.function, self.first_result_only = function, first_result_only
        self.arguments, self.spec = pytree.tree_flatten((args, kwargs))
        self.inputs = tuple(leaf.detach().clone() for leaf in self.arguments if isinstance(leaf, torch.Tensor))

    def forward(self, *tensors):
        given = iter(tensors)
        # Some operators write to their arguments.
        flat = [next(given).clone() if isinstance(leaf, torch.Tensor) else leaf for leaf in self.arguments]
        args, kwargs = pytree.tree_unflatten(flat, self.spec)
        results = pytree.tree_leaves(self.function(*args, **kwargs))
        return results[:1] if self.first_result_only else results

    def __str__(self):
        shown = [
            f"{str(leaf.dtype)[6:]}{list(leaf.shape)}" if isinstance(leaf, torch.Tensor) else leaf
            for leaf in self.arguments
        ]
        return str(pytree.tree_unflatten(shown, self.spec))


class Together(nn.Module):
    """Several samples in one export, which costs far less than one for each."""

    def __init__(self, samples):
        super().__init__()
        self.samples = nn.ModuleList(samples)

    def forward(self, *inputs):
        return [sample(*own) for sample, own in zip(self.samples, inputs, strict=True)]


def _is_plain(value):
    if not isinstance(value, torch.Tensor):
        return True
    return value.dtype in DTYPES and value.layout == torch.strided and value.ndim + value.is_complex() <= 8


def _usable(sample):
    """Whether eager PyTorch takes it, and gives plain values that do not change from call to call."""
    try:
        with quietly(), torch.no_grad():
            first, second = (copy.deepcopy(sample)(*sample.inputs) for _ in range(2))
        return (
            all(map(_is_plain, [*sample.arguments, *first]))
            and any(isinstance(leaf, torch.Tensor) for leaf in first)
            and sqnr(first, second) > 300
        )
    except Exception:
        return False


def operator_samples(name, dtype, most):
    op = OPERATORS[name]
    if dtype not in op.supported_dtypes("cpu") or op.name in UNINITIALISED:
        return []
    with quietly():
        given = list(op.sample_inputs("cpu", dtype))
    given = random.Random(name).sample(given, min(most, len(given)))
    ties = op.name in FIRST_RESULT_ONLY
    return list(
        filter(
            _usable,
            (
                Sample(op.op, (sample.input, *sample.args), sample.kwargs, ties and not sample.kwargs.get("stable"))
                for sample in given
            ),
        )
    )


def module_samples(name, dtype, most):
    info = MODULES[name]
    with quietly():
        given = [sample for sample in info.module_inputs_func(info, "cpu", dtype, False, False) if sample.forward_input]
        samples = []
        for sample in random.Random(name).sample(given, min(most, len(given))):
            module = info.module_cls(*sample.constructor_input.args, **sample.constructor_input.kwargs).to(dtype).eval()
            if not info.is_lazy:
                samples.append(Sample(module, sample.forward_input.args, sample.forward_input.kwargs))
    return list(filter(_usable, samples))


@dataclasses.dataclass
class Outcome:
    right: int = 0
    on_npu: int = 0  # Counts the right samples whose operators all ran on the NPU.
    unexportable: int = 0
    beyond_core: list = dataclasses.field(default_factory=list)  # Refused by name, and not reducible to Core ATen.
    too_sensitive: int = 0  # Refused because fp16 cannot give its result.
    faults: list = dataclasses.field(default_factory=list)


def _is_beyond_core(line):
    """Whether a line of a compile error refuses an operator on complex numbers, or one outside Core ATen."""
    namespace, _, name = line.split()[0].partition(".")
    if "complex" in line or "only real numbers" in line or "Dragonet has no uint" in line:
        return True
    packet = getattr(torch.ops.aten, name, None) if namespace == "aten" else None
    return packet is None or not any(
        torch.Tag.core in getattr(packet, overload).tags for overload in packet.overloads()
    )


def _agrees(sample, expected, actual, target):
    narrowest = max(
        (torch.finfo(t.dtype).eps for t in [*sample.inputs, *leaves(expected)] if t.is_floating_point()), default=0
    )
    # About 8 roundings of the narrowest type, or 80 dB; the NPU's bar is 30 dB.
    least = {2**-7: 24, 2**-10: 42}.get(narrowest, 80)
    if sqnr(expected, actual) >= (least if target == "cpu" else min(least, 30)):
        return True
    # A result that is zero in theory holds only rounding errors, to which no ratio applies.
    pairs = list(zip(leaves(expected), leaves(actual), strict=True))
    return all(
        w.shape == g.shape
        and w.dtype == g.dtype
        and torch.allclose(as_doubles(w), as_doubles(g), 0, 1e-5, equal_nan=True)
        for w, g in pairs
    )


def _refused(error):
    """The positions of the samples that a compile error rightly refuses."""
    lines = [line for line in str(error).splitlines()[1:-1] if _is_beyond_core(line)]
    return {int(found[1]) for line in lines if (found := re.search(r"in samples\.(\d+)", line))}


def _compile(exported, module, inputs, target):
    try:
        # On the NPU the check is part of what is tested: it must reroute or refuse whatever fp16 gets wrong.
        return compile_quietly(exported, target=target, check=target != "cpu")
    except dragonet.Error as error:
        if "exported in training mode" not in str(error):
            raise
    # Only a module can show that it means its dropout. The samples seed theirs, which the check would refuse.
    return compile_quietly(module.eval(), inputs, target=target, check=False)


def _try(samples, target, outcome):
    """Counts what it can settle, and returns the groups that are left to try."""
    together = samples if target == "cpu" else [*samples, Sample(MatmulChain(), (MatmulChain.INPUT,), {})]
    module, inputs = Together(together), tuple(sample.inputs for sample in together)
    halves = [samples[: len(samples) // 2], samples[len(samples) // 2 :]] if len(samples) > 1 else []
    try:
        with quietly(), torch.no_grad():
            exported = torch.export.export(module, inputs)
            expected = copy.deepcopy(module)(*inputs)[: len(samples)]
    except Exception:
        outcome.unexportable += not halves
        return halves
    try:
        program = _compile(exported, module, inputs, target)
        results = program(*inputs)[: len(samples)]
    except dragonet.Error as error:
        if "cannot be compiled" in str(error) and (refused := _refused(error)):
            outcome.beyond_core += [str(error).splitlines()[1].split()[0]] * len(refused)
            rest = [sample for i, sample in enumerate(samples) if i not in refused]
            return [rest] if rest else []
        if halves:
            return halves
        if "PyTorch" in str(error) and not _works_in_pytorch(exported, inputs):
            outcome.unexportable += 1
        elif "no one operator is at fault" in str(error):
            outcome.too_sensitive += 1
        else:
            outcome.faults.append(f"{samples[0]}: {error}")
        return []
    # PyTorch's samples seed its own generator, which a program does not share.
    drawing = {record.module.split(".")[1] for record in program.placement if record.op == "random"}
    backends = collections.defaultdict(set)
    for record in program.placement:
        if found := re.match(r"samples\.(\d+)", record.module):
            backends[int(found[1])].add(record.backend)
    again = []
    for i, (sample, want, got) in enumerate(zip(samples, expected, results, strict=True)):
        is_random = str(i) in drawing and [t.shape for t in leaves(want)] == [t.shape for t in leaves(got)]
        if is_random or _agrees(sample, want, got, target):
            outcome.right += 1
            outcome.on_npu += backends[i] == {"htp"}
        elif drawing and halves:
            again.append([sample])  # A random neighbour has kept the check from seeing it.
        elif _decomposition_is_another_function(sample, want):
            outcome.unexportable += 1
        else:
            outcome.faults.append(f"{sample}: {sqnr(want, got):.0f} dB")
    return again


def _decomposition_is_another_function(sample, expected):
    """A few of PyTorch's own differ from its kernels in where float16 overflows, or give a scalar an axis."""
    with quietly(), torch.no_grad():
        results = torch.export.export(sample, sample.inputs).run_decompositions().module()(*sample.inputs)
    pairs = zip(leaves(expected), leaves(results), strict=True)
    return any(
        got.shape != want.shape or (got.dtype == torch.float16 and (got.isinf() != want.isinf()).any())
        for want, got in pairs
    )


def _works_in_pytorch(program, inputs):
    try:
        with quietly():
            program.run_decompositions().module()(*inputs)
    except Exception:
        return False
    return True


def run_samples(samples, target):
    outcome = Outcome()
    pending = [samples[i : i + 32] for i in range(0, len(samples), 32)]
    while pending:
        pending += _try(pending.pop(), target, outcome)
    return outcome
