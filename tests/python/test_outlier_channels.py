"""A transformer keeps its accuracy in the NPU's int8 though a few of its channels are huge in a few tokens."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn

from support import NPU, Net, compile_quietly, sqnr

WIDTH, TOKENS = 64, 24


def transformer(outliers):
    """Returns a transformer whose first MLP gives a marked token outlier channels, by its `neurons` or `weights`."""

    def body(m, x):
        for norm, up, down in zip(m.norms, m.ups, m.downs, strict=True):
            x = x + down(F.gelu(up(norm(x))))
        return m.head(m.last(x))

    model = Net(
        body,
        norms=nn.ModuleList(nn.LayerNorm(WIDTH) for _ in range(3)),
        ups=nn.ModuleList(nn.Linear(WIDTH, 4 * WIDTH) for _ in range(3)),
        downs=nn.ModuleList(nn.Linear(4 * WIDTH, WIDTH) for _ in range(3)),
        last=nn.LayerNorm(WIDTH),
        head=nn.Linear(WIDTH, 16),
    )
    if outliers:
        up, down = model.ups[0], model.downs[0]
        gain = 12 if outliers == "neurons" else 1
        with torch.no_grad():
            up.weight[5], up.bias[5] = gain * 4 * torch.eye(WIDTH)[0], gain * -24
            down.weight[[7, 30], 5] = torch.tensor([100.0, -40.0]) / gain
    return model


def marked_tokens(tokens=TOKENS):
    x = randn(1, tokens, WIDTH)
    x[0, 3, 0] = 12
    return (x,)


def compiled(model, **options):
    calibration = [marked_tokens() for _ in range(8)]
    return compile_quietly(
        model, marked_tokens(), target=NPU, precision="int8", calibration=calibration, min_sqnr=0, **options
    )


def precisions_of(op, program):
    return [record.precision for record in program.placement if record.op == op]


@pytest.mark.parametrize(("outliers", "quick", "added_layers"), [("neurons", False, 2), ("weights", True, 0)])
def test_outliers_do_not_cost_the_other_channels_their_precision(outliers, quick, added_layers):
    model, inputs = transformer(outliers), marked_tokens()
    program = compiled(model, quick=quick, fallback=False)
    with torch.no_grad():
        assert sqnr(model(*inputs), program(*inputs)) > 22
    assert sorted(precisions_of("linear", program)) == ["int8"] * 7 + ["w8a16"] * added_layers
    assert precisions_of("layer_norm", program) == ["int8", "int16", "int16", "int16"]


def test_a_transformer_without_outliers_has_8_bits_throughout():
    assert {record.precision for record in compiled(transformer(None), quick=True, check=False).placement} == {"int8"}


def test_an_override_keeps_its_precision_beside_outliers():
    program = compiled(transformer("weights"), quick=True, check=False, precision_overrides={"last": "int8"})
    assert precisions_of("layer_norm", program)[2:] == ["int16", "int8"]
