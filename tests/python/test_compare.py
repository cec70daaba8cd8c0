import pytest
import torch
from torch import nn, randn

import dragonet
from support import NPU, Net, compile_quietly, on_both_backends


def stack(middle):
    return Net(
        lambda m, x: m.head(m.middle(m.stem(x).tanh())), stem=nn.Linear(8, 8), middle=Net(middle), head=nn.Linear(8, 4)
    )


def loses_digits(x):
    return (x + 2000) - 2000


@on_both_backends
def test_a_right_program_agrees_in_every_layer(target):
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)).eval()
    result = dragonet.compare(model, (randn(1, 3, 8, 8),), target=target)
    assert [layer.module for layer in result.layers] == ["0", "1", "2", "3"]
    assert result.agrees and result.first_divergence is None


def test_names_the_first_module_that_diverges():
    result = dragonet.compare(stack(loses_digits), (randn(4, 8),), target=NPU)
    assert result.first_divergence.module == "middle" and not result.agrees
    assert [line.split()[1] for line in str(result).splitlines() if line.startswith(">")] == ["middle"]


def test_follows_a_partly_delegated_programs_placement(tmp_path):
    model, x = stack(loses_digits), randn(4, 8)
    compile_quietly(model, (x,), target=NPU, precision_overrides={"middle": "fp32"}).save(tmp_path / "hybrid.dgn")
    result = dragonet.compare(model, (x,), program=tmp_path / "hybrid.dgn")
    assert {layer.module: layer.backend for layer in result.layers if layer.module} == {
        "stem": "htp",
        "middle": "cpu",
        "head": "htp",
    }
    assert result.agrees


def test_notices_a_program_of_other_weights():
    x = randn(4, 8)
    assert not dragonet.compare(stack(torch.relu), (x,), program=dragonet.compile(stack(torch.relu), (x,))).agrees
    with pytest.raises(dragonet.Error, match="no option 'fallback'"):
        dragonet.compare(stack(torch.relu), (x,), fallback=False)
