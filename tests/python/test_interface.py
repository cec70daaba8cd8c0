"""What `compile`, `load` and a call accept, and what they say about anything else."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn, randn

import dragonet
from support import NPU, Net, assert_agrees

ROOT = Path(__file__).parents[2]
X = torch.linspace(-1, 1, 8).reshape(2, 4)


def small():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 3), nn.ReLU()).eval()


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("programs") / "small.dgn"
    dragonet.compile(small(), (X,), target=[NPU, "cpu"], metadata={"name": "naïve 模型"}).save(path)
    return path


def python(code, *args):
    return subprocess.run([sys.executable, "-c", code, *args], capture_output=True, text=True, check=False)


def test_takes_an_exported_program_or_a_pt2_of_any_name(tmp_path):
    exported = torch.export.export(small(), (X,))
    torch.export.save(exported, tmp_path / "a.pt2")
    path = (tmp_path / "a.pt2").rename(tmp_path / "my modèle (1).PT2")
    for model in (exported, exported.run_decompositions(), path, str(path)):
        assert_agrees(dragonet.compile(model), small(), [(X,)])


def test_loading_and_running_import_no_torch_and_print_nothing(saved):
    code = """if True:
        import sys, numpy, dragonet
        for target in ("cpu", "SM8650"):
            assert dragonet.load(sys.argv[1], target=target)(numpy.ones((2, 4), "f4")).shape == (2, 3)
        assert not {"torch", "onnxruntime"} & set(sys.modules)
    """
    result = python(code, saved)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_compiling_prints_nothing_and_gives_the_same_bytes_in_any_process(tmp_path):
    code = """if True:
        import sys, torch, dragonet
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.BatchNorm2d(8)).eval()
        x = torch.randn(1, 3, 9, 9)
        for path in sys.argv[1:]:
            dragonet.compile(model, (x,), target=["SM8650", "cpu"]).save(path)
    """
    for paths in (["a", "b"], ["c"]):
        result = python(code, *(tmp_path / path for path in paths))
        assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
    assert len({path.read_bytes() for path in tmp_path.iterdir()}) == 1
    assert sys.prefix.encode() not in (tmp_path / "a").read_bytes()


def test_loading_prefers_hardware_and_says_what_it_skipped(saved):
    program = dragonet.load(saved)
    assert (program.target, program.emulated, list(program.skipped)) == ("cpu", False, [NPU])
    assert program.metadata == {"name": "naïve 模型"}
    assert dragonet.load(saved, target="sm8650").emulated


@pytest.mark.parametrize(
    ("args", "kwargs", "words"),
    [
        ((randn(3, 4),), {}, r"'input' has shape \[3, 4\] but the program was compiled for \[2, 4\]"),
        ((randn(8),), {}, r"has shape \[8\]"),
        ((X.double(),), {}, "has dtype float64 but the program was compiled for float32"),
        ((np.zeros((2, 4), complex),), {}, "has dtype complex128"),
        ((X.tolist(),), {}, "must be a tensor or a NumPy array, not list"),
        ((X.to("meta"),), {}, "dense tensor on the CPU"),
        ((), {}, r"takes 1 input \(input\) but was given 0"),
        ((X, X), {}, "but was given 2"),
        ((X,), {"mask": X}, "the unknown 'mask'"),
    ],
)
def test_an_invalid_call_names_its_cause(saved, args, kwargs, words):
    with pytest.raises(dragonet.Error, match=words):
        dragonet.load(saved)(*args, **kwargs)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"target": "SM865O"}, r"did you mean SM8650\?"),
        ({"target": "SM8560"}, "did you mean .*SM8650"),
        ({"target": ""}, r"empty; did you mean SM8650\?"),
        ({"target": []}, "empty"),
        ({"target": 8650}, "must be a name"),
        ({"target": ["cpu", "CPU"]}, "twice"),
        ({"target": "QCM6490"}, "has no fp16"),
        ({"target": NPU, "precision": "fp32"}, "use 'fp16'"),
        ({"precision": {NPU: "fp16"}}, "not among the targets"),
        ({"precision_overrides": {"head": "fp32"}}, "matches no module"),
        ({"check": "yes"}, "check must be"),
        ({"metadata": {"x": X}}, "is not a number, text"),
        ({"shapes": [(randn(2, 5),)]}, "cannot trace"),
    ],
)
def test_an_invalid_compile_option_names_its_cause(options, words):
    with pytest.raises(dragonet.Error, match=words):
        dragonet.compile(small(), (X,), **options)


@pytest.mark.parametrize(
    ("model", "args", "words"),
    [
        (small(), None, "needs example inputs"),
        (small(), (randn(2, 5),), "cannot trace the model"),
        (Net(lambda x: x if x.sum() > 0 else -x), (X,), r"(?s)test_interface.py:\d+.*torch\.cond"),
        (nn.BatchNorm1d(4), (X,), r"call model\.eval\(\)"),
        (nn.Sequential(nn.Dropout()), (X,), r"Dropout \(in 0"),
        (nn.Identity(), (X.to(torch.uint32),), "no uint32"),
        (small().state_dict(), None, "must be an nn.Module"),
        (torch.relu, (X,), "must be an nn.Module"),
        ("missing.pt2", None, "no such file"),
        (__file__, None, "not a whole .pt2"),
    ],
)
def test_an_invalid_model_names_its_cause(model, args, words):
    with pytest.raises(dragonet.Error, match=words):
        dragonet.compile(model, args)


def test_every_operator_that_cannot_be_compiled_is_named_at_once():
    def body(x):
        y = torch.linalg.eigvalsh(x)
        z = torch.special.bessel_j0(y + 1)
        return torch.special.airy_ai(z)

    first = body.__code__.co_firstlineno
    with pytest.raises(dragonet.Error) as caught:
        dragonet.compile(Net(body), (torch.eye(4),))
    for line, name in enumerate(["eigh", "bessel_j0", "airy_ai"], first + 1):
        assert any(name in text and f"test_interface.py:{line})" in text for text in str(caught.value).splitlines())


def test_a_constant_expression_may_use_any_operator():
    model = Net(lambda x: x * torch.view_as_real(torch.polar(torch.ones(2), torch.arange(2.0))).flatten())
    assert_agrees(dragonet.compile(model, (X,)), model, [(X,)])


def test_integer_division_by_zero_is_an_error():
    program = dragonet.compile(Net(torch.floor_divide), (torch.tensor([4]), torch.tensor([2])))
    with pytest.raises(dragonet.Error, match="division by zero"):
        program(torch.tensor([4]), torch.tensor([0]))


def flipped(data, at):
    changed = bytearray(data)
    changed[at] ^= 1
    return changed


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda data: b"", "empty"),
        (lambda data: data[:50], "truncated"),
        (lambda data: data[:-1], "truncated"),
        (lambda data: data + b"\n", "were written"),
        (lambda data: flipped(data, 200), "checksum"),
        (lambda data: flipped(data, -100), "checksum"),
        (lambda data: b"PK\3\4" + data, r"not a \.dgn|not a Dragonet"),
    ],
)
def test_a_damaged_file_is_refused(saved, tmp_path, damage, words):
    (tmp_path / "bad.dgn").write_bytes(damage(saved.read_bytes()))
    with pytest.raises(dragonet.Error, match=rf"cannot load .*bad\.dgn: .*({words})"):
        dragonet.load(tmp_path / "bad.dgn")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"target": "SM8750"}, "did you mean SM8650 or cpu"),
        ({"target": ""}, "did you mean"),
        ({"threads": 0}, "threads must be"),
        ({"threads": 1.5}, "threads must be"),
    ],
)
def test_an_invalid_load_option_names_its_cause(saved, options, words):
    with pytest.raises(dragonet.Error, match=words):
        dragonet.load(saved, **options)


def test_saving_replaces_a_loaded_file_safely_and_leaves_nothing_behind(saved, tmp_path):
    path = tmp_path / "model.dgn"
    dragonet.load(saved).save(path)
    running = dragonet.load(path)
    dragonet.compile(nn.Identity(), (X,)).save(path)
    assert_agrees(running, small(), [(X,)])
    for bad in (tmp_path / "no folder" / "model.dgn", tmp_path):
        with pytest.raises(dragonet.Error, match="cannot save"):
            running.save(bad)
    assert list(tmp_path.iterdir()) == [path]


def test_a_program_does_not_follow_later_changes_to_the_model():
    model = small()
    program = dragonet.compile(model, (X,))
    nn.init.zeros_(model[0].bias)
    assert_agrees(program, small(), [(X,)])


def test_the_custom_operator_example_runs():
    result = subprocess.run(
        [sys.executable, ROOT / "examples/custom_operator/run.py"], capture_output=True, text=True, check=False
    )
    assert "linear on htp\nexample::scale on cpu\nlinear on htp" in result.stdout, result.stderr


def test_a_custom_kernel_takes_dynamic_shapes_and_is_checked(tmp_path):
    library = tmp_path / "libscale.so"
    source = ROOT / "examples/custom_operator/scale.cpp"
    subprocess.run(["c++", "-shared", "-fPIC", "-I", ROOT / "include", source, "-o", library], check=True)

    # This matches the C++ kernel only for positive factors.
    @torch.library.custom_op("example::scale", mutates_args=())
    def scale(x: torch.Tensor, factor: float) -> torch.Tensor:
        return x * abs(factor)

    scale.register_fake(lambda x, factor: torch.empty_like(x))
    model = Net(lambda x: scale(x, 2.0))
    with pytest.raises(
        dragonet.Error, match=r"test_interface.py:\d+\): the custom operator example::scale has no kernel"
    ):
        dragonet.compile(model, (X,))
    program = dragonet.compile(model, (X,), dynamic_shapes=(({0: torch.export.Dim("n")},),), kernel_libraries=library)
    assert_agrees(program, model, [(randn(7, 4),)])
    with pytest.raises(dragonet.Error, match="differs from PyTorch"):
        dragonet.compile(Net(lambda x: scale(x, -2.0)), (X,), kernel_libraries=[library])
    with pytest.raises(dragonet.Error, match="takes only float32"):
        dragonet.compile(model, (X.double(),), kernel_libraries=[library])


def test_the_operator_table_is_up_to_date():
    result = subprocess.run(
        [sys.executable, ROOT / "tools/operator_table.py"], capture_output=True, text=True, check=True
    )
    assert result.stdout == (ROOT / "docs/operators.md").read_text(), "run `make operators`"
