"""ONNX's own tests of each operator, from the installed package.

All of them take under a minute. `pytest -m sweep tests/python/test_onnx_nodes.py -k Resize` runs one operator's.
"""

import collections
import functools
import warnings

import numpy as np
import onnx
import pytest
import torch

import dragonet
from dragonet.frontends.onnx.tensors import DTYPES, from_array

pytestmark = pytest.mark.sweep

# The tests that Dragonet refuses, by operator. Every other must be right.
REFUSED = {
    # There is no converter, or the operator's definition needs uint32.
    "BitCast": 9,
    "DeformConv": 4,
    "DequantizePacked": 5,
    "Det": 2,
    "ImageDecoder": 9,
    "MelWeightMatrix": 1,
    "Pack": 5,
    "TfIdfVectorizer": 7,
    # One form of each of these operators has no converter.
    "BatchNormalization": 2,
    "RoiAlign": 1,
    "Scan": 1,
    "ScatterElements": 1,
    "ScatterND": 1,
    # ONNX Runtime and the test's own result disagree.
    "Attention": 2,
    "AveragePool": 3,
    "MaxUnpool": 1,
    "Resize": 2,
}
OPERATORS = sorted({own.name for own in onnx.defs.get_all_schemas() if own.domain in ("", "ai.onnx.preview")})


def _counts(case):
    graph = case.model.graph
    ports = [own.type.tensor_type.elem_type for own in (*graph.input, *graph.output)]
    is_random = "training_dropout" in case.name or "bernoulli" in case.name
    is_standard = all(node.domain in ("", "ai.onnx.preview") for node in graph.node)
    return all(code in DTYPES for code in ports) and is_standard and not is_random and "_expanded" not in case.name


@functools.cache
def cases_by_operator():
    from onnx.backend.test.case.node import collect_testcases

    cases = collections.defaultdict(list)
    with warnings.catch_warnings(action="ignore"):
        for case in filter(_counts, collect_testcases(None)):
            cases[case.model.graph.node[-1].op_type].append(case)
    return cases


def _tensor(value):
    return from_array(onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value))


@pytest.mark.filterwarnings("ignore::dragonet.CompileWarning")
@pytest.mark.parametrize("operator", OPERATORS)
def test_an_operator_is_right_or_refused(operator, tmp_path):
    if operator not in cases_by_operator():
        pytest.skip("it has no test on plain tensors")
    refused = {}
    for case in cases_by_operator()[operator]:
        onnx.save(case.model, tmp_path / "model.onnx")
        inputs, expected = ([_tensor(value) for value in side] for side in case.data_sets[0])
        try:
            results = dragonet.compile(tmp_path / "model.onnx", inputs)(*inputs)
        except dragonet.Error as error:
            refused[case.name] = str(error)
            continue
        for got, want in zip(results if len(expected) > 1 else [results], expected, strict=True):
            # ONNX's own runner allows bfloat16 an error of two units in the last place.
            rtol = max(case.rtol, 2**-6) if want.dtype == torch.bfloat16 else case.rtol
            # NumPy's transforms in float32 leave noise where the result is 0.
            atol = 1e-5 if operator == "DFT" else case.atol
            torch.testing.assert_close(
                got, want, rtol=rtol, atol=atol, equal_nan=True, msg=lambda text, name=case.name: f"{name}: {text}"
            )
    assert len(refused) == REFUSED.get(operator, 0), refused


def test_at_least_95_percent_are_right():
    cases = cases_by_operator()
    assert set(cases) <= set(OPERATORS)
    assert sum(REFUSED.values()) <= 0.05 * sum(map(len, cases.values()))
