"""ExecuTorch's and Qualcomm's files. ExecuTorch itself writes them, and gives the right results."""

import math
import os
import random
import shutil
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import dragonet
from devices import output_of
from dragonet import Error
from dragonet.frontends.executorch import pte_data, pte_plan
from dragonet.frontends.executorch.nesting import nest
from dragonet.settings import packaged_qnn_folder
from pages import blocks, run_commands
from support import NPU, compile_quietly, leaves, sqnr

# Grouping the tests makes only one worker write the files.
pytestmark = pytest.mark.xdist_group("importers")

QUICK = ["vision", "vision-xnnpack", "mixed-xnnpack-int8", "varying-xnnpack", "control", "stateful", "sharing"]
QUICK += ["methods-xnnpack-ptd", "methods-qnn", "mixed-qnn-int8-hybrid", "mixed-qnn-online"]
SLOW = ["varying", "varying_image-xnnpack", "long_control", "varying_control", "stateful-xnnpack", "methods-ptd"]
SLOW += ["channels_last", "assorted", "cached", "packed", "own_llama-xnnpack", "quantized_cache"]
SLOW += ["vision-xnnpack-int8", "vision-xnnpack-int8-tensorwise", "mixed-xnnpack-dynamic-w4", "grouped-xnnpack-blocks"]
SLOW += ["pointwise-xnnpack-dynamic", "vision-qnn", "vision-qnn-int8", "accumulating-qnn", "mixed-qnn-hybrid-xnnpack"]
SLOW += ["varying_minilm", "varying_minilm-xnnpack", "deeplabv3_mobilenet_v3_large-xnnpack"]
SLOW += [
    model + way
    for model in ("mobilenet_v2", "minilm")
    for way in ("", "-xnnpack", "-xnnpack-int8", "-qnn", "-qnn-int8")
]


def write_files(folder, names):
    libraries = folder / "sdk/lib/x86_64-linux-clang"
    libraries.parent.mkdir(parents=True)
    libraries.symlink_to(packaged_qnn_folder())
    environment = {"QNN_SDK_ROOT": str(folder / "sdk"), "LD_LIBRARY_PATH": str(libraries)}
    environment["PYTHONPATH"] = os.environ["DRAGONET_TEST_EXECUTORCH"]
    script = Path(__file__).with_name("write_pte_files.py")
    # ExecuTorch leaves a DLC in its working folder.
    output_of(sys.executable, script, folder, *names, cwd=folder, env={**os.environ, **environment})
    return {name: folder / name / "model.pte" for name in names}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return write_files(tmp_path_factory.mktemp("executorch"), [*QUICK, "methods-qnn-shared"])


def calls_of(path):
    return torch.load(path.with_suffix(".results"))


def worst(path, program):
    return min(sqnr(expected, program[method](*call)) for method, call, expected in calls_of(path))


def imported(path, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dragonet.FallbackWarning)
        return dragonet.compile(path, **options)


def expect_executorchs_results(path, name):
    imported(path).save(path.with_suffix(".dgn"))
    program = dragonet.load(path.with_suffix(".dgn"))
    assert program.target == (NPU if "qnn" in name else "cpu")
    if "xnnpack-int8" not in name:
        assert worst(path, program) >= (50 if "online" in name else 60)
        return
    # Two int8 implementations differ from each other by less than either differs from the float model.
    floats = name.partition("-int8")[0]
    exact = calls_of(write_files(path.parent, [floats])[floats]) if worst(path, program) < 60 else []
    for (method, call, expected), (*_, unrounded) in zip(calls_of(path), exact, strict=False):
        assert sqnr(expected, program[method](*call)) > sqnr(unrounded, expected)


@pytest.mark.parametrize("name", QUICK)
def test_gives_executorchs_results(files, name):
    expect_executorchs_results(files[name], name)


@pytest.mark.sweep
@pytest.mark.parametrize("name", SLOW)
def test_gives_executorchs_results_for_slower_models(tmp_path, name):
    expect_executorchs_results(write_files(tmp_path, [name])[name], name)


def test_state_without_an_initial_value_gives_a_warning(files):
    with pytest.warns(dragonet.CompileWarning, match="starts as zeros"):
        dragonet.compile(files["sharing"])


def test_a_file_for_the_cpu_moves_to_the_npu(files):
    for name, precision in (("vision-xnnpack", "fp16"), ("mixed-xnnpack-int8", "int8")):
        program = imported(files[name], target=NPU)
        assert worst(files[name], program) > 30
        assert {(p.backend, p.precision) for p in program.placement if p.op in ("conv", "linear")} == {
            ("htp", precision)
        }
    _, call, expected = calls_of(files["varying-xnnpack"])[0]
    assert sqnr(expected, imported(files["varying-xnnpack"], target=NPU, shapes=[call])(*call)) > 30


def test_keeps_nesting_constant_methods_and_bounds(files):
    result = dragonet.compile(files["vision"])(torch.zeros(1, 3, 12, 14))
    assert (result["scores"].shape, type(result["masks"])) == ((1, 5), list)
    assert nest("T2#1#2($,D1#2('a':L2#1#1($,$)))", [1, 2, 3]) == (1, {"a": [2, 3]})
    assert nest("$", [1, 2]) == (1, 2)
    program = dragonet.compile(files["methods-xnnpack-ptd"])
    assert (program["get_size"](), program["get_names"]()) == (7, ["a", 2.5, True])
    assert program["get_table"]().tolist() == [0, 1, 2]
    program = dragonet.compile(files["varying-xnnpack"])
    assert program(*[torch.ones(1, 1).long()] * 2).shape == (1, 1, 7)
    with pytest.raises(Error, match="12"):
        program(*[torch.ones(1, 13).long()] * 2)


def test_the_commands_take_a_pte_without_importing_executorch(dragonet, files):
    path = files["vision-xnnpack"]
    _, (x,), expected = calls_of(path)[0]
    Path("photos").mkdir()
    np.save("photos/x.npy", x)
    dragonet("run", path, "photos/x.npy", "-o", "y.npz")
    assert sqnr(expected, list(np.load("y.npz").values())) > 60
    report = dragonet("inspect", files["methods-qnn"], "--json")
    assert (report["path"], report["variants"][0]["target"]) == (str(files["methods-qnn"]), NPU)
    assert dragonet("bench", path, "--runs=2", "--json")["runs"] == 2
    assert "cpu in int8" in dragonet("compile", path, "--precision=int8", "--calibration=photos")
    assert "would replace an input" in dragonet("run", path, "photos/x.npy", "-o", path, status=1)
    assert "executorch" not in sys.modules


def test_finds_the_matching_ptd_file_beside_a_pte(files, tmp_path):
    source = files["methods-xnnpack-ptd"]
    (weights,) = source.parent.glob("*.ptd")
    path = Path(shutil.copy(source, tmp_path / "é 1.PTE"))
    with pytest.raises(Error, match=r"in no \.ptd file beside it"):
        dragonet.compile(path)
    content = weights.read_bytes()
    (tmp_path / "a.ptd").write_bytes(content[:-9])
    with pytest.raises(Error, match=r"a\.ptd are cut short"):
        dragonet.compile(path)
    (tmp_path / "a.ptd").write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    (tmp_path / "b.ptd").write_bytes(content)
    with pytest.raises(Error, match=r"a\.ptd and b\.ptd both have"):
        dragonet.compile(path)
    (tmp_path / "b.ptd").rename(tmp_path / "é 1.ptd")
    assert worst(source, dragonet.compile(path)) > 60


def context_in(path):
    plan = pte_plan.read_plans(pte_data.Data(path))[0]
    return bytes(next(own for own in plan.instructions if isinstance(own, pte_plan.Delegate)).data[256:])


def test_wraps_a_context_binary(files, tmp_path):
    path = tmp_path / "model.serialized.bin"
    path.write_bytes(context_in(files["methods-qnn"]))
    program = dragonet.compile(path)
    assert (program.target, sorted(program.methods)) == (NPU, ["forward", "second"])
    _, call, expected = calls_of(files["methods-qnn"])[0]
    assert sqnr(expected, program(*call)) == math.inf
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(Error, match="may be damaged"):
        dragonet.compile(path)


@pytest.mark.parametrize(("precision", "oldest"), [("fp16", False), ("w8a16", True)])
def test_composes_a_dlc_for_any_soc(tmp_path, precision, oldest):
    model, x = nn.Linear(8, 4).eval(), torch.randn(2, 8)
    options = {"qnn_path": os.environ["DRAGONET_TEST_OLDEST_QNN"] if oldest else None}
    calibration = None if precision == "fp16" else [(x,)]
    whole = dragonet.compile(
        model, (x,), target=NPU, precision=precision, calibration=calibration, online_prepare=True, **options
    )
    (path,) = whole.save_dlc(tmp_path)
    with pytest.raises(Error, match="give a target"):
        dragonet.compile(path)
    dragonet.compile(path, target="SM8750", **options).save(tmp_path / "m.dgn")
    y = dragonet.load(tmp_path / "m.dgn")(x.half() if precision == "fp16" else x)
    assert sqnr(model(x), y.float()) > 35


def test_the_executorch_pages_examples_run(dragonet, files):
    _, (x,), expected = calls_of(files["vision"])[0]
    shutil.copy(files["vision"], "model.pte")
    np.save("x.npy", x)
    Path("input_list.txt").write_text("x.npy\n")
    converting, running = blocks("from-executorch.md", "sh")
    run_commands(dragonet, "\n".join(converting.splitlines()[:2]))
    run_commands(dragonet, running)
    assert sqnr(leaves(expected)[0].flatten(), np.fromfile("outputs/output_0_0.raw", np.float32)) > 60
    Path("model.serialized.bin").write_bytes(context_in(files["methods-qnn"]))
    compile_quietly(nn.Linear(8, 4).eval(), (torch.ones(8),), target=f"{NPU}:gpu").save_dlc(".")[0].rename("model.dlc")
    assert all(NPU in printed for printed in run_commands(dragonet, "\n".join(converting.splitlines()[2:])))


def test_unsupported_options_and_files_are_refused_by_name(files, tmp_path):
    for options, message in (
        ({"target": "cpu"}, f"give the target {NPU}"),
        ({"target": "SM8750"}, f"code for {NPU}, which does not run on SM8750"),
        ({"precision": "int8"}, "precision does not apply to code that is already compiled"),
        ({"fallback": False}, "erf runs on the CPU"),
    ):
        with pytest.raises(Error, match=message):
            dragonet.compile(files["mixed-qnn-int8-hybrid"], **options)
    with pytest.raises(Error, match="emulator cannot load such code"):
        dragonet.compile(files["methods-qnn-shared"])(torch.ones(1, 4))
    with pytest.raises(Error, match="convert it with `dragonet compile`"):
        dragonet.load(files["vision"])
    for name, old, new, message in (
        ("vision-xnnpack", b"XnnpackBackend", b"VulkanBackend2", "the delegate VulkanBackend2"),
        ("vision", b"aten::sigmoid", b"mine::sigmoid", "the operator mine::sigmoid.out"),
        ("vision", b"ET12", b"ET13", "its format is ET13"),
    ):
        (tmp_path / "m.pte").write_bytes(files[name].read_bytes().replace(old, new))
        with pytest.raises(Error, match=message):
            dragonet.compile(tmp_path / "m.pte")


@pytest.mark.parametrize("name", ["mixed-xnnpack-int8", "control", "stateful", "methods-qnn"])
@pytest.mark.parametrize("count", [6, pytest.param(150, marks=pytest.mark.sweep)])
def test_a_damaged_file_is_an_error_and_no_crash(files, tmp_path, name, count):
    """A .pte has no checksum, so one whose weights have changed still compiles."""
    content, path, generator = files[name].read_bytes(), tmp_path / "m.pte", random.Random(0)
    refused = 0
    for _ in range(count):
        path.write_bytes(content[: generator.randrange(len(content) - 256)])
        with pytest.raises(Error, match="cut short"):
            dragonet.compile(path)
        changed = bytearray(content)
        for place in generator.sample([i for i, byte in enumerate(content) if byte], 2):
            changed[place] ^= 1 << generator.randrange(8)
        path.write_bytes(changed)
        try:
            with warnings.catch_warnings(action="ignore"):
                dragonet.compile(path)
        except Error:
            refused += 1
    assert refused > 0


@pytest.mark.sweep
@pytest.mark.skipif(not os.environ.get("DRAGONET_TEST_STORIES"), reason="make sweep-executorch STORIES=...")
def test_executorchs_own_llama_gives_one_next_token_through_either_method():
    program = dragonet.compile(os.environ["DRAGONET_TEST_STORIES"])
    context, layers = program["get_max_seq_len"](), program["get_n_layers"]()

    def run(method, width, tokens, start, caches):
        """Runs a method. The quantized mask is 65535 for a visible token. The new tokens follow the cache's slots."""
        slots, mask = context - width, np.zeros((1, 1, width, context), np.uint16)
        mask[..., :start] = 65535
        mask[..., slots:] = np.tri(width) * 65535
        ids = np.pad(np.array([tokens], np.int32), ((0, 0), (0, width - len(tokens))))
        keys, values = (
            [cache[..., :slots] for cache in caches[:layers]],
            [cache[:, :, :slots] for cache in caches[layers:]],
        )
        logits, keys, values = program[method](
            ids, mask, np.arange(start, start + width, dtype=np.int32)[None], *keys, *values
        )
        return logits[0, : len(tokens)].argmax(-1).tolist(), [*keys, *values]

    def empty():
        return [
            np.full(shape, 128, np.uint8) for shape in [(1, 4, 8, context)] * layers + [(1, 4, context, 8)] * layers
        ]

    tokens, caches = [program["get_bos_id"]()], empty()
    for place in range(12):
        following, rows = run("kv_forward", 1, tokens[-1:], place, caches)
        for cache, row in zip(caches, rows, strict=True):
            (cache[..., place : place + 1] if row.shape[-1] == 1 else cache[:, :, place : place + 1])[...] = row
        tokens += following
    assert len(set(tokens)) > 8
    assert run("prefill_forward", 32, tokens[:-1], 0, empty())[0] == tokens[1:]
