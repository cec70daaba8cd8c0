"""PyTorch's own samples. A seeded slice runs with the other tests, and every operator and module in `make sweep`."""

import random

import pytest
import torch

import torch_samples as samples
from support import NPU


def cases(names, quick_count, most):
    """(name, how many samples): a few of some, and up to `most` of each in the sweep."""
    quick = random.Random(0).sample(sorted(names), quick_count)
    return [
        *((name, min(most, 8)) for name in quick),
        *(pytest.param(name, most, marks=pytest.mark.sweep) for name in names),
    ]


def assert_no_faults(given, target):
    if not given:
        pytest.skip("PyTorch has no dense, repeatable samples of it")
    assert samples.run_samples(given, target).faults == []


@pytest.mark.parametrize(("name", "most"), cases(samples.OPERATORS, 12, 10000))
def test_operator_on_the_cpu(name, most):
    counts = {**dict.fromkeys(samples.DTYPES, 1), torch.float32: most}
    assert_no_faults(
        [s for dtype, count in counts.items() for s in samples.operator_samples(name, dtype, count)], "cpu"
    )


@pytest.mark.parametrize(("name", "most"), cases(samples.OPERATORS, 8, 8))
def test_operator_on_the_npu(name, most):
    counts = {torch.float32: most, torch.int64: 1, torch.bool: 1}
    assert_no_faults([s for dtype, count in counts.items() for s in samples.operator_samples(name, dtype, count)], NPU)


@pytest.mark.parametrize(("name", "most"), cases(samples.MODULES, 3, 30))
def test_module_on_the_cpu(name, most):
    assert_no_faults(samples.module_samples(name, torch.float32, most), "cpu")


@pytest.mark.parametrize(("name", "most"), cases(samples.MODULES, 2, 4))
def test_module_on_the_npu(name, most):
    assert_no_faults(samples.module_samples(name, torch.float32, most), NPU)
