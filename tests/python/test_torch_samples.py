"""PyTorch's own samples. A seeded slice runs with the other tests, and all of them in `make sweep`."""

import random

import pytest
import torch

import torch_samples as samples
from support import NPU


def cases(names, count):
    quick = set(random.Random(0).sample(sorted(names), count))
    return [pytest.param(name, id=name, marks=[] if name in quick else [pytest.mark.sweep]) for name in names]


def assert_no_faults(given, target):
    if not given:
        pytest.skip("PyTorch has no real-valued, repeatable samples of it")
    assert samples.run_samples(given, target).faults == []


@pytest.mark.parametrize("name", cases(samples.OPERATORS, 40))
def test_operator_on_the_cpu(name):
    # Every sample in fp32, and a few in each other type.
    given = [
        sample
        for dtype in samples.DTYPES
        for sample in samples.operator_samples(name, dtype, 1000 if dtype == torch.float32 else 2)
    ]
    assert_no_faults(given, "cpu")


@pytest.mark.parametrize("name", cases(samples.OPERATORS, 20))
def test_operator_on_the_npu(name):
    counts = {torch.float32: 8, torch.int64: 1, torch.bool: 1}
    assert_no_faults(
        [sample for dtype, most in counts.items() for sample in samples.operator_samples(name, dtype, most)], NPU
    )


@pytest.mark.parametrize("target", ["cpu", NPU])
@pytest.mark.parametrize("name", cases(samples.MODULES, 6))
def test_module(name, target):
    assert_no_faults(samples.module_samples(name, torch.float32, 1000 if target == "cpu" else 6), target)
