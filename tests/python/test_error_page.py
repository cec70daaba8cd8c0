"""Compares docs/errors.md with the source, provokes the errors that are cheap to provoke, and tries each way out."""

import re

import huggingface_hub
import numpy as np
import pytest
import torch
from torch import nn

import dragonet
from devices import ROOT, SAVED
from dragonet import hub
from pages import blocks, run_python
from support import sqnr

ROWS = re.findall(r"^\| (`[^|]+) \|", (ROOT / "docs/errors.md").read_text(), re.MULTILINE)
MESSAGES = [message for row in ROWS for message in re.findall(r"`([^`]+)`", row)]
NPU = "SM8650"


def fragments(message):
    return [part.strip() for part in message.split("…") if part.strip()]


def pattern(words):
    """Returns a regex for the one message on the page that has these words."""
    (message,) = (message for message in MESSAGES if words in message)
    return "(?s)" + ".*".join(map(re.escape, fragments(message)))


def raises(words):
    return pytest.raises(dragonet.Error, match=pattern(words))


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.fixture(scope="module")
def sources():
    """The text of each source file, with adjacent string literals joined."""
    paths = [ROOT / "pyproject.toml", *(ROOT / "src").rglob("*.cpp"), *(ROOT / "python/dragonet").rglob("*.py")]
    return [re.sub(r'"\s+f?"', "", path.read_text()) for path in paths]


@pytest.fixture
def layer():
    return nn.Linear(16, 8).eval()


@pytest.fixture
def x():
    return torch.randn(4, 16)


@pytest.fixture
def calibration():
    return list(torch.randn(20, 4, 16))


def test_the_page_is_short():
    assert 20 <= len(ROWS) <= 25


@pytest.mark.parametrize("message", MESSAGES)
def test_the_source_has_the_message(sources, message):
    # The fragments must come in order, with only the code for the varying parts between them.
    in_order = re.compile(".{0,200}".join(map(re.escape, fragments(message))), re.DOTALL)
    assert any(map(in_order.search, sources))


def test_the_example(capsys):
    own = run_python(*blocks("errors.md", "python"))
    assert re.match(pattern("training mode"), capsys.readouterr().out)
    assert sqnr(own["model"](own["x"]), own["program"](own["x"])) > 100


def test_a_broken_qnn_library(tmp_path):
    (tmp_path / "libQnnHtp.so").touch()
    with raises("QNN library"):
        dragonet.load(SAVED / "stateful.dgn", backend="npu", qnn_path=tmp_path)
    assert dragonet.load(SAVED / "stateful.dgn", backend="npu").emulated


def test_a_branch_on_a_value(x):
    branching = Function(lambda x: x + 1 if x.sum() > 0 else x - 1)
    with raises("cannot trace"):
        dragonet.compile(branching, (x,))
    program = dragonet.compile(Function(lambda x: torch.where(x.sum() > 0, x + 1, x - 1)), (x,))
    assert all(torch.equal(program(own), branching(own)) for own in (x, -x))


def test_a_missing_operator():
    x = torch.randn(2, 2)
    with raises("cannot be compiled"):
        dragonet.compile(Function(torch.linalg.det), (x,))
    program = dragonet.compile(Function(lambda x: x[0, 0] * x[1, 1] - x[0, 1] * x[1, 0]), (x,))
    torch.testing.assert_close(program(x), torch.linalg.det(x))


def test_a_counter(x):
    class Counter(nn.Module):
        def forward(self, x):
            self.calls += 1
            return x * self.calls

    in_attribute, in_buffer = Counter(), Counter()
    in_attribute.calls = 0
    with raises("from call to call"):
        dragonet.compile(in_attribute, (x,))
    in_buffer.register_buffer("calls", torch.zeros(()))
    program = dragonet.compile(in_buffer, (x,))
    assert torch.equal(program(x), x) and torch.equal(program(x), 2 * x)


def test_an_unknown_target(layer, x):
    with raises("is unknown") as caught:
        dragonet.compile(layer, (x,), target="SM865O")
    suggested = re.search(r"did you mean (\w+)", str(caught.value))[1]
    assert dragonet.compile(layer, (x,), target=suggested, check=False).targets == [NPU]


def test_an_operator_on_the_cpu(layer, x):
    model = nn.Sequential(layer, Function(lambda x: x.cummax(1).values))
    with pytest.warns(dragonet.FallbackWarning, match=pattern("on the CPU")):
        program = dragonet.compile(model, (x,), target=NPU)
    assert sqnr(model(x), program(x)) > 40


def test_the_hub(monkeypatch, tmp_path):
    class Gated(huggingface_hub.errors.GatedRepoError):
        def __init__(self):
            """Skips the base class, which needs an HTTP response."""

    def stand_in(name, file, revision):
        if name != "owner/model":
            raise Gated() if name == "owner/gated" else LookupError(name)
        return tmp_path / file

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", stand_in)
    with raises("is gated"):
        hub.download("owner/gated", "config.json")
    with raises("hub gave no"):
        hub.download("owner/modle", "config.json")
    assert hub.download("owner/model", "config.json") == tmp_path / "config.json"


def test_integers_without_calibration(layer, x, calibration):
    with raises("integers on the NPU"):
        dragonet.compile(layer, (x,), target=NPU, precision="int8")
    program = dragonet.compile(layer, (x,), target=NPU, precision="int8", calibration=calibration)
    assert sqnr(layer(x), program(x)) > 25


def test_an_accuracy_out_of_reach(layer, x, calibration):
    model = nn.Sequential(layer)
    options = {"precision": "int8", "calibration": calibration}
    with raises("min_sqnr"):
        dragonet.compile(model, (x,), min_sqnr=55, precision_overrides={"0": "int8"}, **options)
    assert dragonet.compile(model, (x,), min_sqnr=25, precision_overrides={"0": "int8"}, **options).sqnr_db >= 25
    assert sqnr(model(x), dragonet.compile(model, (x,), min_sqnr=55, **options)(x)) > 55


def test_calibration_without_a_precision(layer, x, calibration):
    with pytest.warns(dragonet.CompileWarning, match=pattern("went unused")):
        assert dragonet.compile(layer, (x,), calibration=calibration).sqnr_db is None
    assert dragonet.compile(layer, (x,), calibration=calibration, precision="int8").sqnr_db > 25


def test_a_bad_copy(tmp_path):
    whole, copy = (SAVED / "stateful.dgn").read_bytes(), tmp_path / "copy.dgn"
    for words, contents in ("truncated", whole[:-64]), ("damaged", whole[:200] + bytes([whole[200] ^ 1]) + whole[201:]):
        copy.write_bytes(contents)
        with raises(words):
            dragonet.load(copy)
    copy.write_bytes(whole)
    assert dragonet.load(copy).methods


def test_shared_weights(layer, x, tmp_path):
    path, shapes = tmp_path / "model.dgn", [(x,), (x[:2],)]
    dragonet.compile(layer, (x,), target=[NPU, "cpu"], shapes=shapes, share_weights=True, check=False).save(path)
    with raises("share their weights"):
        dragonet.load(path, target=NPU)
    assert dragonet.load(path).target == "cpu"
    dragonet.compile(layer, (x,), target=NPU, shapes=shapes, share_weights=False, check=False).save(path)
    assert sqnr(layer(x), dragonet.load(path)(x)) > 40


def test_another_shape_or_dtype(layer, x):
    program, doubles = dragonet.compile(layer, (x,)), np.ones((4, 16))
    with raises("has dtype"):
        program(doubles)
    assert sqnr(layer(torch.ones(4, 16)), program(doubles.astype("float32"))) > 100
    with raises("has shape"):
        program(x[:3])
    program = dragonet.compile(layer, (x,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    assert sqnr(layer(x[:3]), program(x[:3])) > 100


def test_an_input_out_of_range(layer, x, tmp_path):
    huge = x * 1e6
    with raises("out of range"):
        dragonet.compile(layer, (x,), target=NPU, check=False)(huge)
    dragonet.compile(layer, (x,), target=[NPU, "cpu"], check=False).save(tmp_path / "model.dgn")
    assert sqnr(layer(huge), dragonet.load(tmp_path / "model.dgn", target=NPU)(huge)) > 100


def test_a_full_context():
    model = dragonet.llm.load(SAVED / "llama.dgn")
    question = {"role": "user", "content": "the dragon"}
    chat = [question, {"role": "assistant", "content": "the dragon"}] * 20 + [question]
    with raises("the context holds"):
        list(model.generate(chat))
    list(model.generate(chat, when_full="drop_oldest", max_new_tokens=2))
    assert model.last_reply.dropped_messages > 0 and model.last_reply.new_tokens > 0
