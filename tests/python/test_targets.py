"""Files for several methods, shards, other phones and the GPU, and the options of a run; on Qualcomm's emulator."""

import functools
import json
import os
import re
import signal
import subprocess
import zipfile
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn

import dragonet
from dragonet import settings
from dragonet.cli import main
from pages import blocks, run_python
from support import NPU, Net, assert_agrees, compile_quietly, on_cpu, sqnr

ROOT = Path(__file__).parents[2]
GPU = "SM8750:gpu"


def mlp(width, depth=2):
    return nn.Sequential(*(layer for _ in range(depth) for layer in (nn.Linear(width, width), nn.ReLU()))).eval()


def convnet():
    layers = nn.Conv2d(3, 8, 3, 2, 1), nn.Hardswish(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(72, 4)
    return nn.Sequential(*layers).eval(), (randn(1, 3, 12, 12),)


def summary(program):
    backends = program.executable.description.variants[0]["backends"]
    return next(backend["summary"] for backend in backends if backend["name"] != "cpu")


def saved(program, path):
    program.save(path)
    return path


@pytest.mark.parametrize("precision", ["fp16", "int8", "w4a16"])
def test_a_second_method_over_the_same_weights_barely_grows_the_file(precision, tmp_path):
    model, calls = mlp(1024), {"decode": (randn(1, 1024),), "prefill": (randn(32, 1024),)}

    def compiled(names):
        calibration = {name: [calls[name]] for name in names} if precision != "fp16" else None
        methods = {name: (model, calls[name]) for name in names}
        return compile_quietly(methods, target=NPU, precision=precision, calibration=calibration)

    both = compiled(list(calls))
    assert saved(both, tmp_path / "both.dgn").stat().st_size <= 1.15 * compiled(["prefill"]).executable.file.size()
    assert {plan["check"]["level"] for plan in both.executable.description.variants[0]["plans"]} == {"full"}
    for name, call in calls.items():
        assert sqnr(model(*call), both.run(call, method=name)) > {"fp16": 50, "int8": 25, "w4a16": 15}[precision]
    with pytest.raises(dragonet.Error, match=r"emulator cannot load .*share_weights=False"):
        dragonet.load(tmp_path / "both.dgn")


def test_shapes_share_weights_when_they_are_large_or_on_request(tmp_path):
    def compiled(width, **options):
        model, calls = mlp(width), [(randn(1, width),), (randn(8, width),)]
        return model, calls, dragonet.compile(model, calls[0], shapes=calls, **{"target": NPU, **options})

    assert not summary(compiled(16)[2])["shares_weights"]
    assert summary(compiled(16, share_weights=True)[2])["shares_weights"]
    assert not summary(compiled(256, target="SM8450")[2])["shares_weights"]
    for options in ({"share_weights": False}, {"online_prepare": True}):
        model, calls, program = compiled(256, **options)
        assert summary(program)["shares_weights"] == ("online_prepare" in options)
        assert_agrees(dragonet.load(saved(program, tmp_path / "net.dgn")), model, calls, least=50)


def test_at_most_64_graphs_share_a_context():
    model = Net(lambda m, x: functools.reduce(lambda y, _: m.fc(y).tanh().erfinv(), range(65), x), fc=nn.Linear(4, 4))
    program = compile_quietly(model, (randn(1, 4),), target=NPU, share_weights=True, check=False)
    assert summary(program)["contexts"] == 2


def test_a_large_model_is_sharded_and_its_methods_share_each_shard(tmp_path):
    model, one, many = mlp(256, depth=4), (randn(1, 256),), (randn(8, 256),)
    program = dragonet.compile(model, one, target=NPU, shard_bytes=300_000, fallback=False)
    assert summary(program)["contexts"] == 2
    assert_agrees(dragonet.load(saved(program, tmp_path / "net.dgn")), model, [one], least=50)
    both = dragonet.compile(model, one, shapes=[one, many], target=NPU, shard_bytes=300_000)
    assert (summary(both)["contexts"], summary(both)["shares_weights"]) == (2, True)
    assert_agrees(both, model, [one, many], least=50)


@pytest.mark.parametrize(("precision", "contexts"), [("w8a16", 4), ("w4a16", 2)])
def test_every_shape_is_sharded_at_the_same_weights_by_their_stored_size(precision, contexts):
    # Each shape has constants of its own, and those of the longest would tip a shard over its size.
    def forward(m, x):
        for index, layer in enumerate(m.layers):
            x = layer(x) * torch.arange(index, index + x.numel()).reshape(x.shape).cos()
        return x

    model = Net(forward, layers=nn.ModuleList(nn.Linear(1024, 1024) for _ in range(4)))
    calls = [(randn(rows, 1024),) for rows in (64, 8, 2)]
    options = {"precision": precision, "calibration": calls, "quick": True, "check": False, "fallback": False}
    program = compile_quietly(model, calls[0], shapes=calls, target=NPU, shard_bytes=1_200_000, **options)
    (variant,) = program.executable.description.variants
    assert [len(plan["steps"]) for plan in variant["plans"]] == [contexts] * 3
    assert summary(program)["contexts"] == contexts
    assert summary(program)["weight_bytes"] < contexts * 1_200_000 + 1_500_000


def test_the_stand_in_for_shared_weights_prepares_only_the_graphs_that_run(capfd, monkeypatch):
    model, calls = mlp(256), [(randn(rows, 256),) for rows in (1, 2, 3)]
    program = dragonet.compile(model, calls[0], shapes=calls, target=NPU, check=False)
    monkeypatch.setenv("DRAGONET_VERBOSE", "1")
    assert_agrees(program, model, [calls[2], calls[0], calls[2]], least=50)
    assert re.findall(r"Prepared the graph (\w+)", capfd.readouterr().err) == ["g2", "g0"]


def test_inspect_gives_the_npus_memory(tmp_path, capsys):
    model = Net(lambda m, x: m.last * 2 + m.last.copy_(m.fc(x)), fc=nn.Linear(512, 256))
    model.register_buffer("last", torch.zeros(1, 256))
    path = saved(dragonet.compile(model, (randn(1, 512),), target=[NPU, "cpu"]), tmp_path / "net.dgn")
    assert main(["inspect", str(path), "--json"]) == 0
    memory, on_the_cpu = (variant["npu_memory"] for variant in json.loads(capsys.readouterr().out)["variants"])
    assert on_the_cpu is None
    assert 2 * 512 * 256 < memory["weight_bytes"] < 2 * 512 * 256 + 100_000
    assert (memory["state_bytes"], memory["io_bytes"]) == (4 * 256, 2 * (512 + 256 + 256))
    assert memory.pop("total_bytes") == sum(memory.values())
    assert main(["inspect", str(path)]) == 0
    assert re.search(
        r"NPU memory: \S+ kB \(weights .*, spill buffer 0 B, state 1.0 kB, inputs", capsys.readouterr().out
    )


def test_shards_record_the_spill_buffer_that_they_need():
    # The image outgrows this NPU's 2 MB while its mean is taken.
    model = Net(lambda m, x: m.b((y := m.a(x)) * y.mean((2, 3), True)), a=nn.Conv2d(1, 32, 1), b=nn.Conv2d(32, 1, 1))
    x = (randn(1, 1, 400, 400),)
    program = compile_quietly(model, x, target="QCM6490", calibration=[x], shard_bytes=70, check=False, quick=True)
    assert summary(program)["contexts"] == 2
    assert summary(program)["spill_buffer_bytes"] > 1e6


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_online_and_offline_preparation_agree_and_a_damaged_cache_is_rebuilt(precision, tmp_path):
    model, inputs = convnet()
    options = {"calibration": [inputs]} if precision == "int8" else {}
    program = dragonet.compile(model, inputs, target=NPU, precision=precision, online_prepare=True, **options)
    path, cache = saved(program, tmp_path / "net.dgn"), tmp_path / "cache/dragonet"
    offline = dragonet.load(path)(*inputs)
    assert sqnr(model(*inputs), offline) >= (50 if precision == "fp16" else 25) and not cache.exists()

    def prepare():
        assert torch.equal(dragonet.load(path, online_prepare=True)(*inputs), offline)
        (entry,) = cache.iterdir()
        return entry, entry.stat().st_ino

    entry, first = prepare()
    assert prepare() == (entry, first)
    whole = entry.read_bytes()
    for damaged in (whole[:-64] + bytes(range(64)), whole[: len(whole) // 2], b""):
        entry.unlink()
        entry.write_bytes(damaged)
        prepare()
        assert entry.read_bytes() != damaged
    entry.unlink()
    dragonet.load(path, online_prepare=True, cache_dir=False)
    assert not list(cache.iterdir())


def test_online_preparation_needs_a_file_that_was_compiled_for_it(tmp_path):
    program = dragonet.compile(*convnet(), target=NPU, check=False)
    with pytest.raises(dragonet.Error, match="compiled with online_prepare=True"):
        dragonet.load(saved(program, tmp_path / "net.dgn"), online_prepare=True)
    with pytest.raises(dragonet.Error, match="online_prepare=True"):
        program.save_dlc(tmp_path)


@pytest.mark.parametrize(("precision", "least"), [("fp32", 90), ("fp16", 50), ("hybrid", 50)])
def test_the_gpus_operator_lists_are_right_on_the_emulator(precision, least, tmp_path):
    model, inputs = convnet()
    program = dragonet.compile(model, inputs, target=GPU, precision=precision, fallback=False)
    program = dragonet.load(saved(program, tmp_path / "net.dgn"))
    assert (program.target, program.emulated) == (GPU, True)
    assert {(p.backend, p.precision) for p in program.placement} == {("gpu", precision)}
    assert_agrees(program, model, [inputs], least=least)


def test_fp32_on_the_gpu_keeps_what_fp16_would_lose():
    def body(m, x):
        y = m.fc(x)
        attended = F.scaled_dot_product_attention(y, y, y, is_causal=True)
        return attended, (y * 8 + 20).exp().log(), (y * 1e6).clamp(min=-1e5), F.gelu(y, approximate="tanh")

    # The emulator has `where` and exact GELU only in fp16, and must go back to fp32 after them.
    rough = Net(lambda m, x: torch.where(x > 0, F.gelu(m.fc(x)), x), fc=nn.Linear(8, 8))
    exact, inputs = Net(body, fc=nn.Linear(8, 8)), (randn(1, 2, 5, 8),)
    for model, least in ((rough, 50), (exact, 80)):
        program = dragonet.compile(model, inputs, target=GPU, precision="fp32", fallback=False)
        assert_agrees(program, model, [inputs], least=least)


def test_operators_that_the_gpu_is_not_known_to_support_run_on_the_cpu():
    model = Net(lambda m, x: m.flat(m.deep(x)[:, :, 0]).erfinv(), deep=nn.Conv3d(2, 2, 2), flat=nn.Conv2d(2, 2, 1))
    program = compile_quietly(model, (x := randn(1, 2, 3, 3, 3) / 4,), target=GPU)
    assert {"the GPU has no 3-D convolution", "the GPU has no erfinv"} <= {p.reason for p in on_cpu(program)}
    assert_agrees(program, model, [(x,)], least=50)


def test_one_file_serves_many_targets(tmp_path):
    (model, inputs), targets = convnet(), ["SM8750", "SM8650", GPU, "cpu"]
    path = saved(dragonet.compile(model, inputs, target=targets), tmp_path / "net.dgn")
    program = dragonet.load(path)
    assert (program.target, program.skipped) == (
        "cpu",
        dict.fromkeys(targets[:3], "this machine could only emulate it"),
    )
    for program in [dragonet.load(path, target=target) for target in targets] * 2:
        assert_agrees(program, model, [inputs], least=50)


def test_programs_for_different_npus_alternate_on_the_emulator():
    model, inputs = convnet()
    for program in [dragonet.compile(model, inputs, target=soc, check=False) for soc in ("SM8850", "SA8295")] * 2:
        assert_agrees(program, model, [inputs], least=50)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_gets_an_error_and_does_not_hang():
    model, inputs = convnet()
    program = dragonet.compile(model, inputs, target=NPU, check=False)
    program.run(inputs, options={"performance": "burst"})
    if (child := os.fork()) == 0:
        signal.alarm(30)
        try:
            program(inputs[0].numpy())
        except dragonet.Error as error:
            del program
            os._exit(0 if "forked" in str(error) else 1)
        os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"target": "SM8650:"}, "is empty; use SM8650:gpu, or for the NPU SM8650"),
        ({"target": "SM8650:dsp"}, "is unknown; use SM8650:gpu, or for the NPU SM8650"),
        ({"target": ":gpu"}, "The targets are cpu, SM8350"),
        ({"target": "SM7735"}, "as in v73-2mb or v75-8mb-fp16; `dragonet doctor --device` gives that name"),
        ({"target": "SM8350", "precision": "fp16"}, "SM8350's NPU has no precision 'fp16'"),
        ({"target": "v73-2mb", "precision": "fp16"}, "v73-2mb's NPU has no precision 'fp16'"),
        ({"target": GPU, "precision": "int8"}, "use 'fp16', 'hybrid' or 'fp32'"),
        ({"target": NPU, "precision": "hybrid"}, "only a GPU target"),
        ({"share_weights": "no"}, "True or False"),
        ({"shard_bytes": 0}, "above 0"),
        ({"op_packages": ["libExample.so"]}, "dragonet.OpPackage"),
    ],
)
def test_an_invalid_option_lists_the_valid_choices(options, words):
    with pytest.raises(dragonet.Error, match=words):
        dragonet.compile(*convnet(), **options)


def test_options_are_given_at_load_or_for_one_call(tmp_path, capfd):
    model, inputs = convnet()
    path = saved(dragonet.compile(model, inputs, target=NPU, check=False), tmp_path / "net.dgn")
    program = dragonet.load(path, options={"performance": "low_power_saver", "priority": "low", "profiling": "basic"})
    result = program(*inputs)
    assert [step.name for step in program.last_profile.steps] == ["NPU partition 0"]
    assert capfd.readouterr() == ("", "")
    assert torch.equal(
        program.run(inputs, options={"priority": "high", "profiling": "off", "log_level": "info"}), result
    )
    assert program.last_profile is None and "dragonet: QNN:" in capfd.readouterr().err
    program(*inputs)
    assert capfd.readouterr() == ("", "")
    for options, words in [
        ({"priority": "top"}, "low, normal, normal_high, high"),
        ({"speed": 1}, "performance, priority"),
    ]:
        with pytest.raises(dragonet.Error, match=words):
            dragonet.load(path, options=options)


def test_a_profile_attributes_the_npus_time_to_modules(tmp_path, capsys):
    model = Net(lambda m, x: m.light(m.heavy(x)), heavy=nn.Conv2d(64, 64, 5, padding=2), light=nn.Conv2d(64, 2, 1))
    program = dragonet.compile(model, (x := randn(1, 64, 16, 16),), target=NPU, check=False)
    profile = program.profile((x,))
    modules = {timing.name: timing for timing in profile.by_module()}
    assert modules["heavy"].seconds > 0 and modules["light"].flops >= 2 * 64 * 2 * 16 * 16
    assert profile.emulated and "emulator" in str(profile)
    assert main(["profile", str(saved(program, tmp_path / "net.dgn")), "--option", "performance=burst"]) == 0
    assert {"heavy", "light", "emulator"} <= set(capsys.readouterr().out.split())


def test_inspect_shows_qualcomms_estimates(tmp_path, capsys):
    path = saved(dragonet.compile(*convnet(), target=NPU), tmp_path / "net.dgn")
    main(["inspect", str(path), "--json"])
    (cost,) = json.loads(capsys.readouterr().out)["variants"][0]["costs"]
    assert cost["cycles"] > 1000 and cost["ddr_bytes"] > 1000 and cost["spill_bytes"] == 0
    main(["inspect", str(path)])
    assert f"Qualcomm's estimate: {cost['cycles']:,} cycles on SA8255" in capsys.readouterr().out


def test_a_dlc_is_written_for_each_operator_list(tmp_path):
    program = dragonet.compile(*convnet(), target=[NPU, GPU, "cpu"], online_prepare=True, check=False)
    paths = program.save_dlc(tmp_path / "for tools")
    assert sorted(paths) == sorted((tmp_path / "for tools").iterdir())
    assert [path.name for path in paths] == ["SM8650-g0.dlc", "SM8750-gpu-g0.dlc"]
    for path in paths:
        assert zipfile.is_zipfile(path) and b"Conv2d" in path.read_bytes()


def test_a_build_with_the_sdks_headers_gives_the_gpu_a_hint(tmp_path):
    # No SDK is to be had, so this header has just the names that Qualcomm's open client uses.
    (tmp_path / "GPU").mkdir()
    (tmp_path / "GPU/QnnGpuContext.h").write_text("""
        enum QnnGpuContext_PerfHint_t : int {};
        enum { QNN_GPU_CONTEXT_CONFIG_OPTION_PERF_HINT = 7 };
        struct QnnGpuContext_CustomConfig_t { int option; QnnGpuContext_PerfHint_t perfHint; };
    """)
    (tmp_path / "main.cpp").write_text("""
        #include <cstdio>
        #include "backends/qnn/run/gpu_hint.cpp"
        int main() {
          for (int i = 0; i < 5; ++i) {
            const auto* hint = static_cast<const int*>(dragonet::qnn::gpu_hint(dragonet::Performance(i)));
            hint ? std::printf("%d:%d ", hint[0], hint[1]) : std::printf("none ");
          }
        }
    """)
    subprocess.run(["c++", "-std=c++20", "-I.", "-I", ROOT / "src", "main.cpp"], cwd=tmp_path, check=True)
    assert subprocess.check_output(tmp_path / "a.out", text=True).split() == ["none", "7:0", "7:0", "7:1", "7:2"]


@torch.library.custom_op("packaged::elu", mutates_args=())
def packaged_elu(x: torch.Tensor, alpha: float) -> torch.Tensor:
    return F.elu(x, alpha)


packaged_elu.register_fake(lambda x, alpha: torch.empty_like(x))


def test_an_op_package_keeps_a_custom_operator_on_the_npu(tmp_path):
    real = f'-DREAL_LIBRARY="{settings.packaged_qnn_folder()}/libQnnHtp.so"'
    source = ROOT / "tests/cpp/op_package_shim.cpp"
    subprocess.run(
        ["c++", "-std=c++20", "-shared", "-fPIC", "-I", ROOT / "src", real, source, "-o", tmp_path / "libQnnHtp.so"],
        check=True,
    )
    model, x = Net(lambda m, x: packaged_elu(m.fc(x), 0.3), fc=nn.Linear(8, 8)), randn(4, 8)
    package = run_python(blocks("devices.md", "python")[1])["package"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("QNN_SDK_ROOT", str(tmp_path))
        program = dragonet.compile(model, (x,), target=NPU, op_packages=[package])
    assert [(p.op, p.backend) for p in program.placement] == [("linear", "htp"), ("packaged::elu", "htp")]
    assert program.executable.description.variants[0]["plans"][0]["check"]["sqnr_db"] > 50
    with pytest.raises(dragonet.Error, match=r"could not register the op package libExample\.so"):
        dragonet.compile(model, (x,), target=NPU, op_packages=[package])
