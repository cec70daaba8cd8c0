import collections
import html.parser
import math

import pytest
import torch
from torch import nn, randn

import dragonet
from dragonet.compiler.comparing import Layer
from support import NPU, Net, compile_quietly, on_both_backends


def stack(middle):
    return Net(
        lambda m, x: m.head(m.middle(m.stem(x).tanh())), stem=nn.Linear(8, 8), middle=Net(middle), head=nn.Linear(8, 4)
    )


def test_an_index_that_is_off_by_one_does_not_agree():
    x = torch.arange(1000.0)
    program = dragonet.compile(Net(lambda x: x[1:].argmax()), (x,))
    assert dragonet.compare(Net(torch.argmax), (x,), program=program).output_sqnr_db == 0


def loses_digits(x):
    return (x + 2000) - 2000


@on_both_backends
def test_a_right_program_agrees_in_every_layer(target):
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)).eval()
    result = dragonet.compare(model, (randn(1, 3, 8, 8),), target=target)
    assert [layer.module for layer in result.layers] == ["0", "1", "2", "3"]
    assert result.agrees and result.first_divergence is None


def test_names_the_first_module_that_diverges():
    model, x = stack(loses_digits), randn(4, 8)
    assert dragonet.compare(model, (x,), target=NPU).agrees
    program = dragonet.compile(model, (x,), target=NPU, fallback=False, check=False)
    result = dragonet.compare(model, (x,), program=program)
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


@on_both_backends
def test_shows_the_layer_where_quantization_loses_accuracy(target, tmp_path):
    model = Net(
        lambda m, x: m.head(m.middle(m.stem(x))),
        stem=nn.Linear(8, 8),
        middle=Net(lambda x: x + 500),
        head=nn.Linear(8, 4),
    )
    model.head.weight.data = torch.eye(4, 8) - torch.eye(4, 8).roll(1, 1)
    model.head.bias.data.zero_()
    calibration = [(randn(16, 8),) for _ in range(4)]
    options = {"target": target, "precision": "int8", "calibration": calibration}
    compile_quietly(model, calibration[0], min_sqnr=0, **options).save(tmp_path / "int8.dgn")
    for result in (
        dragonet.compare(model, calibration[1], **options),
        dragonet.compare(model, calibration[1], program=tmp_path / "int8.dgn"),
    ):
        assert (result.first_divergence.module, result.first_divergence.precision) == ("head", "int8")
        assert result.layers[0].sqnr_db > 30 and not result.agrees
        assert abs(result.layers[-1].sqnr_db - result.output_sqnr_db) < 4


def test_the_html_report_is_self_contained_and_escapes_names(tmp_path):
    class Tags(html.parser.HTMLParser):
        def __init__(self):
            super().__init__()
            self.tags, self.links, self.text = collections.Counter(), [], ""

        def handle_starttag(self, tag, attributes):
            self.tags[tag] += 1
            self.links += [value for name, value in attributes if name in ("href", "src")]

        def handle_data(self, data):
            self.text += data

    name = "<script>alert('é')</script>"
    layers = [
        Layer(name, "linear", name, "htp", 31.0, 0.1, "int8"),
        Layer("b", "add", "", "cpu", -math.inf, math.inf, "fp32"),
        Layer("c", "add", "", "", math.inf, 0),
    ]
    dragonet.Comparison(NPU, 35, layers, 20).save_html(tmp_path / "page.html")
    page = Tags()
    page.feed((tmp_path / "page.html").read_text(encoding="utf-8"))
    assert (page.tags["script"], page.tags["link"], page.tags["circle"], page.tags["tr"]) == (0, 0, 3, 4)
    assert all(link.startswith("#") for link in page.links)
    assert name in page.text and "NPU int8" in page.text
