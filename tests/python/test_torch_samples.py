"""PyTorch's own samples. A seeded slice runs with the other tests, and every operator and module in `make sweep`.

Refusing a sample, or leaving it to the CPU, is no fault. So torch_sample_counts.csv holds how many of each case's
samples are right, and how many of those run on the NPU. To record a gain, or the samples of another PyTorch, run these
tests with DRAGONET_TEST_RECORD_COUNTS set to a file, and merge that file's rows into the table.
"""

import csv
import os
import random
from pathlib import Path

import pytest
import torch

import torch_samples as samples
from support import NPU

with Path(__file__).with_name("torch_sample_counts.csv").open() as table:
    COUNTS = {(row["name"], row["target"], int(row["most"])): row for row in csv.DictReader(table)}


def cases(names, quick_count, most):
    """Returns pairs of a name and a number of samples: a few samples of some names, and in the sweep `most` of each."""
    quick = [(name, min(most, 8)) for name in random.Random(0).sample(sorted(names), quick_count)]
    return [*quick, *(pytest.param(name, most, marks=pytest.mark.sweep) for name in names if (name, most) not in quick)]


def assert_as_recorded(given, name, target, most):
    if not given:
        assert (name, target, most) not in COUNTS
        pytest.skip("PyTorch has no dense, repeatable samples of it")
    outcome = samples.run_samples(given, target)
    if path := os.environ.get("DRAGONET_TEST_RECORD_COUNTS"):
        with Path(path).open("a") as rows:
            print(name, target, most, len(given), outcome.right, outcome.on_npu, sep=",", file=rows)
    assert outcome.faults == []
    recorded = COUNTS[name, target, most]
    assert outcome.right >= int(recorded["right"])
    assert outcome.on_npu >= int(recorded["on_npu"])


@pytest.mark.parametrize(("name", "most"), cases(samples.OPERATORS, 12, 10000))
def test_operator_on_the_cpu(name, most):
    counts = {**dict.fromkeys(samples.DTYPES, 1), torch.float32: most}
    given = [sample for dtype, count in counts.items() for sample in samples.operator_samples(name, dtype, count)]
    assert_as_recorded(given, name, "cpu", most)


@pytest.mark.parametrize(("name", "most"), cases(samples.OPERATORS, 8, 8))
def test_operator_on_the_npu(name, most):
    counts = {torch.float32: most, torch.int64: 1, torch.bool: 1}
    given = [sample for dtype, count in counts.items() for sample in samples.operator_samples(name, dtype, count)]
    assert_as_recorded(given, name, NPU, most)


@pytest.mark.parametrize(("name", "most"), cases(samples.MODULES, 3, 30))
def test_module_on_the_cpu(name, most):
    assert_as_recorded(samples.module_samples(name, torch.float32, most), name, "cpu", most)


@pytest.mark.parametrize(("name", "most"), cases(samples.MODULES, 2, 4))
def test_module_on_the_npu(name, most):
    assert_as_recorded(samples.module_samples(name, torch.float32, most), name, NPU, most)
