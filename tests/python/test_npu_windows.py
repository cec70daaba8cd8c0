"""Convolutions, pools and data movement on small and thin images, where HTP has the most faults, in each precision.

workarounds.py has a reproducer for each known fault. These cases cover the neighbouring shapes and precisions.
"""

import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from support import NPU, compile_quietly, side_by_side, sqnr
from workarounds import then_linear

PRECISIONS = {"fp16": 35, "int8": 18, "w8a16": 18}


def assert_each_is_right(cases, precision):
    """The compiler's check is off, since it would hide a wrong lowering by moving the operator to the CPU."""
    model, inputs = side_by_side(cases)
    options = {} if precision == "fp16" else {"calibration": [inputs], "quick": True}
    program = compile_quietly(model, inputs, target=NPU, precision=precision, fallback=False, check=False, **options)
    assert precision in {record.precision for record in program.placement}
    with torch.no_grad():
        results = zip(cases, model(*inputs), program(*inputs), strict=True)
    assert [case for case, want, got in results if sqnr(want, got) < PRECISIONS[precision]] == []


@pytest.mark.parametrize("precision", PRECISIONS)
def test_windows_that_htp_gets_wrong(precision):
    cases = [
        (nn.Conv2d(8, 8, (1, 3), (2, 1), (0, 1)), (1, 8, 1, 32)),
        (nn.Conv2d(40, 40, (3, 1), (2, 1), (4, 0), (4, 1), 40), (1, 40, 2, 4)),
        (nn.Conv2d(40, 40, 1, (2, 1), groups=40), (1, 40, 9, 16)),
        (nn.Conv2d(8, 8, (1, 3), 2, (3, 0), groups=8), (2, 8, 3, 7)),
        (nn.Conv2d(32, 32, 1, (3, 1), (3, 0), groups=32), (2, 32, 3, 7)),
        (nn.Conv2d(32, 32, 1, (1, 2), (1, 2), groups=32), (1, 32, 5, 17)),
        (nn.Conv2d(3, 3, (9, 1), 2, (4, 0), (1, 2), 3), (1, 3, 24, 3)),
        (nn.Conv2d(8, 8, (9, 7), 1, (8, 6), 2, 8), (1, 8, 20, 20)),
        (nn.Conv2d(3, 3, 9, (1, 2), 4, groups=3), (1, 3, 16, 16)),
        (nn.Conv2d(32, 32, 9, 2, 4, groups=32), (1, 32, 16, 16)),
        (nn.ConvTranspose2d(8, 8, 2, 2, groups=8), (1, 8, 2, 24)),
        (nn.Sequential(nn.Conv2d(8, 8, 1), nn.Conv2d(8, 8, 3, padding=1, padding_mode="reflect")), (2, 8, 48, 33)),
        (nn.Conv1d(8, 8, 5, padding=2), (1, 8, 8)),
        (nn.MaxPool2d((9, 1), 2, (4, 0)), (1, 1, 8, 5)),
        (nn.MaxPool2d((3, 1), 2, (1, 0)), (1, 1, 2, 128)),
        (nn.MaxPool2d((3, 7), 2, 1), (2, 40, 1, 24)),
        (nn.AvgPool1d(3, 1, 1), (1, 8, 128)),
        (nn.AvgPool2d((5, 1), 1, (2, 0), count_include_pad=False), (1, 8, 16, 14)),
        (nn.AvgPool2d(9, 1, 4), (1, 8, 7, 7)),
        (nn.AvgPool2d(17, 1, 8, count_include_pad=False), (1, 8, 18, 19)),
        (nn.AvgPool2d(9), (1, 8, 9, 9)),
        (nn.AvgPool1d(20), (1, 8, 200)),
        (nn.AvgPool1d(300, 100), (1, 2, 4000)),
        (nn.AdaptiveAvgPool2d(3), (1, 8, 24, 27)),
        (nn.AdaptiveAvgPool2d(2), (1, 40, 28, 28)),
        (nn.AvgPool2d((2, 7), 1), (1, 8, 16, 14)),
        (nn.AvgPool2d(3, 1, 1, count_include_pad=False), (1, 8, 4, 2)),
        (nn.AvgPool2d(3, 2, (1, 0)), (2, 8, 4, 4)),
        (nn.AvgPool2d((1, 2), (2, 1), (0, 1)), (1, 8, 1, 8)),
    ]
    assert_each_is_right(cases, precision)


@pytest.mark.parametrize("precision", ["int8", "w8a16"])
def test_moves_that_htp_gets_wrong_on_integers(precision):
    rows = torch.arange(33) * 5 % 8
    cases = [
        then_linear(lambda x: F.pad(x, (0, 1)), (1, 7, 9, 4)),
        then_linear(lambda x: F.pad(x, (0, 3)), (1, 7, 9, 4)),
        then_linear(lambda x: F.pad(x, (0, 2, 1, 1)), (3, 16, 16)),
        then_linear(lambda x: torch.cat([x, torch.full((1, 7, 9, 2), 0.5)], -1), (1, 7, 9, 4)),
        then_linear(lambda x: x.flip(0), (64, 16)),
        then_linear(lambda x: x.flip(0), (64, 3, 8)),
        then_linear(lambda x: x.flip(0), (64, 3, 2, 8)),
        then_linear(lambda x: x.roll(4, 0), (40, 16)),
        then_linear(lambda x: x.index_select(0, rows), (64, 8)),
    ]
    assert_each_is_right(cases, precision)


def any_case(rng):
    while True:
        size = [rng.choice([1, 1, 1, 2, 2, 3, 4, 8, 16]), rng.choice([2, 4, 5, 8, 8, 9, 12, 16, 16, 24, 32, 64, 128])]
        size = size[::-1] if rng.random() < 0.3 else size
        kernel = [rng.choice([1, 1, 3] if side == 1 else [1, 2, 3, 3, 5, 7, 9]) for side in size]
        stride, dilation = (rng.choices(among, k=2) for among in ([1, 1, 1, 2], [1, 1, 1, 2, 4]))
        reach = [(taps - 1) * step for taps, step in zip(kernel, dilation, strict=True)]
        padding = [own // 2 if rng.random() < 0.75 else rng.randint(0, own) for own in reach]
        channels = rng.choice([1, 3, 8, 32, 40])
        groups = rng.choice([1, 1, 1, channels])
        outputs = channels if groups > 1 else rng.choice([1, 8, 32])
        layer = rng.choices(
            [
                nn.Conv2d(channels, outputs, kernel, stride, padding, dilation, groups),
                nn.ConvTranspose2d(channels, outputs, kernel, stride, padding, 0, groups),
                nn.MaxPool2d(kernel, stride, padding),
                nn.AvgPool2d(kernel, stride, padding, count_include_pad=rng.random() < 0.5),
            ],
            weights=[4, 1, 1, 1],
        )[0]
        shape = (rng.choice([1, 1, 2]), channels, *size)
        try:
            if layer(torch.zeros(shape)).numel() >= 8:
                return layer, shape
        except RuntimeError:
            continue  # The window does not suit the image.


@pytest.mark.sweep
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("precision", PRECISIONS)
def test_random_windows(precision, seed):
    rng = random.Random(f"{precision} {seed}")
    assert_each_is_right([any_case(rng) for _ in range(300)], precision)
