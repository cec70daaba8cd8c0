"""Helpers that the tests share. The reference result is always eager PyTorch's."""

import contextlib
import copy
import math
import resource
import warnings

import numpy as np
import psutil
import pytest
import torch
from torch import nn
from torch.utils._pytree import tree_leaves

import dragonet

NPU = "SM8650"
LEAST_DECIBELS = {"cpu": 80, NPU: 30}
on_both_backends = pytest.mark.parametrize("target", ["cpu", NPU])


class Net(nn.Module):
    """Computes `body(*inputs)`, or `body(self, *inputs)` if it is given layers."""

    def __init__(self, body, **layers):
        super().__init__()
        self.body, self.has_layers = body, bool(layers)
        for name, layer in layers.items():
            is_buffer = isinstance(layer, torch.Tensor) and not isinstance(layer, nn.Parameter)
            self.register_buffer(name, layer) if is_buffer else setattr(self, name, layer)
        self.eval()

    def forward(self, *inputs):
        return self.body(self, *inputs) if self.has_layers else self.body(*inputs)


class MatmulChain(nn.Module):
    """Runs beside small operators, to keep them on the accelerator.

    A small partition between the CPU's operators moves to the CPU, unless it has a matmul. Here matmuls alternate with
    an operator that only the CPU has, so each of the first partitions gets one.
    """

    INPUT = torch.tensor([[0.1, 0.2, 0.3, 0.4]])

    def __init__(self):
        super().__init__()
        self.register_buffer("weight", torch.eye(4) / 2 + 0.1)

    def forward(self, x):
        for _ in range(3):
            x = (x @ self.weight).erfinv()
        return x


def leaves(value):
    if isinstance(value, dict):
        value = list(value.values())
    return [torch.as_tensor(leaf).detach() for leaf in tree_leaves(value) if leaf is not None]


def as_doubles(tensor):
    return (torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor).double().resolve_neg()


def sqnr(expected, actual):
    """Returns the worst output's SQNR in dB, or -inf if a count, shape, dtype, NaN or infinity differs."""
    want, got = leaves(expected), leaves(actual)
    if [(t.shape, t.dtype) for t in want] != [(t.shape, t.dtype) for t in got]:
        return -math.inf
    worst = math.inf
    for w, g in zip(want, got, strict=True):
        w, g = as_doubles(w).numpy(), as_doubles(g).numpy()
        finite = np.isfinite(w)
        if not np.array_equal(w[~finite], g[~finite], equal_nan=True) or not np.isfinite(g[finite]).all():
            return -math.inf
        if noise := np.square(w[finite] - g[finite]).sum():
            signal = np.square(w[finite]).sum()
            worst = min(worst, 10 * math.log10(signal / noise) if signal else -math.inf)
    return worst


def centred_sqnr(program, model, calls):
    """Returns the SQNR of a classifier's logits over all calls, less their mean, which says nothing of the class."""
    with torch.no_grad():
        want, got = (torch.cat([leaves(run(*call))[0] for call in calls]) for run in (model, program))
    return sqnr(want - want.mean(), got - want.mean())


def compile_quietly(*args, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dragonet.CompileWarning)
        return dragonet.compile(*args, **options)


def compile_for_npu(*args, **options):
    """Compiles with the defaults, and fails if every operator fell back to the CPU, where any test would pass."""
    program = compile_quietly(*args, target=NPU, **options)
    assert any(record.backend == "htp" for record in program.placement)
    return program


def assert_agrees(program, module, calls, least=None):
    """Compares the program with a copy of the module over successive calls, so that state is tested too."""
    module = copy.deepcopy(module)
    for args in calls:
        with torch.no_grad():
            expected = module(*copy.deepcopy(args))
        assert sqnr(expected, program(*args)) >= (least or LEAST_DECIBELS[program.target])


def assert_right(module, args, target, *, whole=True, least=None, check=False):
    """Compiles without the compiler's own check, which would hide a wrong lowering by rerouting it."""
    module = module.eval() if isinstance(module, nn.Module) else Net(module)
    program = compile_quietly(module, args, target=target, fallback=not whole, check=check)
    assert_agrees(program, module, [args] * 3, least)
    return program


@contextlib.contextmanager
def capped(more_bytes, cpu_seconds):
    """Limits the process: allocations fail beyond `more_bytes`, and it is killed after `cpu_seconds`."""
    process = psutil.Process()
    caps = {
        resource.RLIMIT_DATA: process.memory_info().data + more_bytes,
        resource.RLIMIT_CPU: math.ceil(sum(process.cpu_times()[:2])) + cpu_seconds,
    }
    before = {kind: resource.getrlimit(kind) for kind in caps}
    try:
        for kind, cap in caps.items():
            resource.setrlimit(kind, (cap, before[kind][1]))
        yield
    finally:
        for kind, limits in before.items():
            resource.setrlimit(kind, limits)


def distinct(*shape):
    """Returns shuffled values that stay distinct in fp16, so that argmax and sort have one right answer."""
    count = math.prod(shape)
    return ((torch.randperm(count) - count // 2) / 16).reshape(shape)


def on_cpu(program):
    return [record for record in program.placement if record.backend == "cpu"]


def side_by_side(cases):
    """Returns a model that gives each layer a separate input, and those inputs. A case is a layer and a shape."""
    model = Net(
        lambda m, *xs: [layer(x) for layer, x in zip(m.layers, xs, strict=True)],
        layers=nn.ModuleList(layer for layer, _ in cases),
    )
    return model, tuple(torch.randn(shape) for _, shape in cases)
