"""Has ExecuTorch write .pte files, and saves beside each some calls and ExecuTorch's own results.

It runs in a process of its own, with ExecuTorch on its path: write_pte_files.py FOLDER NAME...
"""

import copy
import dataclasses
import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from executorch import exir
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer import xnnpack_quantizer
from executorch.exir.passes import MemoryPlanningPass, _quant_patterns_and_replacements  # noqa: F401
from executorch.exir.passes.external_constants_pass import delegate_external_constants_pass_unlifted
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from executorch.extension.pybindings import portable_lib
from executorch.kernels import quantized as quantized_kernels  # noqa: F401
from torch import nn
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan
from torch.export import Dim
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

import quick_export
import zoo
from support import Net


@dataclasses.dataclass
class Case:
    """The first call is the example. A quantized case is calibrated on all."""

    module: nn.Module
    calls: list
    dynamic_shapes: object = None
    more_methods: dict = dataclasses.field(default_factory=dict)
    constant_methods: dict | None = None


def noise(*shapes, count=2):
    return [tuple(torch.randn(shape) for shape in shapes) for _ in range(count)]


def vision():
    def body(m, x):
        y = F.hardswish(m.norm(m.stem(x)))
        y = y + F.relu6(m.depthwise(y)) * torch.sigmoid(F.adaptive_avg_pool2d(y, 1))
        y = torch.cat([F.max_pool2d(y, 3, 2, ceil_mode=True), m.grouped(y).relu()], 1)
        mask = F.interpolate(m.prelu(m.up(y)), scale_factor=2, mode="bilinear")
        pooled = F.avg_pool2d(F.pad(F.leaky_relu(y), (1, 0, 0, 1)), 2, count_include_pad=False)
        return {"scores": m.head(pooled[:, 2:10].flatten(1)), "masks": [mask]}

    layers = {"stem": nn.Conv2d(3, 8, 3, padding=(1, 0)), "norm": nn.BatchNorm2d(8), "head": nn.Linear(72, 5)}
    layers |= {"depthwise": nn.Conv2d(8, 8, 3, padding=2, dilation=2, groups=8), "prelu": nn.PReLU(2)}
    layers |= {"grouped": nn.Conv2d(8, 4, 3, 2, 1, groups=2), "up": nn.ConvTranspose2d(12, 2, 3, 2, 1, 1)}
    return Case(Net(body, **layers), noise((1, 3, 12, 14)))


def text():
    def body(m, ids, mask):
        x = m.words(ids) + m.places[: ids.shape[1]]
        q, k, v = m.qkv(m.norm(x)).unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4)
        x = x + F.scaled_dot_product_attention(q, k, v, mask[:, None, None].bool()).transpose(1, 2).flatten(2)
        return m.out(F.gelu(x) + F.gelu(x, approximate="tanh"))

    layers = {"words": nn.Embedding(30, 16), "places": torch.randn(12, 16), "norm": nn.LayerNorm(16)}
    calls = [(torch.randint(30, (1, n)), (torch.arange(n) < 4).long()[None]) for n in (5, 12, 2)]
    return Case(Net(body, **layers, qkv=nn.Linear(16, 48), out=nn.Linear(16, 7)), calls)


def varying():
    case, length = text(), {1: Dim("length", max=12)}
    return dataclasses.replace(case, dynamic_shapes=((length, length),))


def fixed_text():
    case = text()
    return dataclasses.replace(case, calls=[case.calls[0], (case.calls[0][0].flip(1), case.calls[0][1])])


def control(rows=3):
    def body(m, x):
        chosen = torch.cond(x.sum() > 0, lambda z: m.fc(z), lambda z: z.cos(), (x,))
        total, steps = scan(lambda h, row: ((h + row).tanh(), h * row), torch.ones(4), x)
        return chosen * 2, map_rows(lambda row, shift: row.sin() + shift, x, total), steps

    return Case(Net(body, fc=nn.Linear(4, 4)), [(sign * torch.rand(rows, 4),) for sign in (1, -1)])


def varying_control():
    model = Net(lambda x: scan(lambda h, row: ((h + row).tanh(), h * row), torch.ones(4), x))
    return Case(model, [(torch.randn(n, 4),) for n in (6, 3)], (({0: Dim("rows", max=6)},),))


def varying_image():
    layers = [nn.Conv2d(3, 8, 3, 2, 1), nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 3)]
    sizes = {0: Dim("batch", max=4), 2: Dim("height", min=16, max=64), 3: Dim("width", min=16, max=64)}
    calls = [(torch.randn(shape),) for shape in ((2, 3, 20, 24), (1, 3, 33, 17), (4, 3, 64, 64))]
    return Case(nn.Sequential(*layers).eval(), calls, (sizes,))


def channels_last():
    layout = {"memory_format": torch.channels_last}
    return Case(nn.Conv2d(3, 4, 3).eval().to(**layout), [(torch.randn(1, 3, 5, 6).to(**layout),)])


def assorted():
    def body(x, factor):
        first, rest = x.split([1, 3], 1)
        return *x.topk(2), first * factor, rest.cumsum(1), x[x.argmax(0)], x.std(1), F.elu(x)[:, ::2], x.int(), x, 3

    return Case(Net(body), [(torch.randn(3, 4), 2.5)])


def own_llama(cache="replace_kv_cache_with_custom_kv_cache"):
    from executorch.examples.models.llama import llama_transformer, model_args
    from executorch.examples.models.llama.source_transformation import custom_kv_cache, sdpa

    sizes = {"dim": 32, "n_layers": 1, "n_heads": 4, "n_kv_heads": 2, "vocab_size": 50, "max_context_len": 16}
    settings = model_args.ModelArgs(**sizes, max_seq_len=16, use_kv_cache=True, enable_dynamic_shape=True)
    llama = getattr(custom_kv_cache, cache)(llama_transformer.construct_transformer(settings))
    model = Net(lambda m, ids, at: m.llama(ids, {"input_pos": at}), llama=sdpa.replace_sdpa_with_custom_op(llama))
    calls = [(torch.randint(50, (1, count)), torch.tensor([at])) for count, at in ((3, 0), (1, 3), (4, 4))]
    return Case(model, calls, (({1: Dim("count", max=15)}, None),))


def stateful():
    def body(m, x, position):
        start = position.item()
        torch._check(start >= 0)
        torch._check(start < 6)
        m.cache[position] = m.fc(x) * m.table.narrow(0, start, 1)
        return m.cache.view(-1) + m.total.add_(x.sum())

    layers = {"fc": nn.Linear(4, 4), "table": torch.randn(6, 4), "cache": torch.ones(6, 4), "total": torch.ones(1)}
    return Case(Net(body, **layers), [(torch.randn(1, 4), torch.tensor([i])) for i in range(3)])


def accumulating():
    layers = {"fc": nn.Linear(4, 4), "total": torch.zeros(2, 4)}
    return Case(Net(lambda m, x: m.total.add_(m.fc(x)) * 2, **layers), noise((2, 4), count=3))


def sharing():
    def put(m, x):
        m.total.copy_(x * 2)
        return x + 1

    total = torch.zeros(3)
    get = Case(Net(lambda m, x: m.total.add_(x) * 1, total=total), noise((3,)))
    return Case(Net(put, total=total), noise((3,)), more_methods={"get": get})


def methods():
    constants = {"get_size": 7, "get_names": ["a", 2.5, True], "get_table": torch.arange(3.0)}
    second = Case(Net(lambda m, a, b: (m.fc(a) - b, b * 2), fc=nn.Linear(3, 4)), noise((2, 3), (2, 4)))
    return Case(nn.Linear(4, 6).eval(), noise((1, 4)), more_methods={"second": second}, constant_methods=constants)


def mixed():
    layers = {"first": nn.Linear(6, 8), "second": nn.Linear(8, 3)}
    return Case(Net(lambda m, x: m.second(m.first(x).erf().relu()), **layers), noise((4, 6), count=4))


def cached():
    import executorch.extension.llm.custom_ops.custom_ops  # noqa: F401

    def body(m, q, k, position):
        start = position.item()
        torch._check(start >= 0)
        torch.ops.llama.update_cache(k, m.keys, start)
        torch.ops.llama.update_cache_with_indices(k * 2, m.values, start, position + torch.tensor([[1, 0]]))
        return torch.ops.llama.custom_sdpa(q, m.keys, m.values, start, None, 0.0, True)

    calls = [(torch.randn(1, 2, 4, 8), torch.randn(1, 2, 2, 8), torch.tensor([i])) for i in (0, 2, 4)]
    return Case(Net(body, keys=torch.zeros(1, 8, 2, 8), values=torch.zeros(1, 8, 2, 8)), calls)


def packed():
    def body(m, ids):
        kinds = torch.ops.quantized_decomposed
        rows = kinds.embedding_byte.dtype(m.codes.to(torch.int8), m.scales, None, -128, 127, ids, dtype=torch.float)
        nibbles = kinds.embedding_4bit.dtype(m.codes, m.scales, m.scales * 0 + 1, -8, 7, ids, dtype=torch.float)
        return rows, nibbles, kinds.embedding_2bit.dtype(m.codes, m.scales, None, -2, 1, ids, dtype=torch.float)

    return Case(Net(body, codes=torch.randint(256, (9, 8)).byte(), scales=torch.rand(9, 2)), [(torch.tensor([1, 8]),)])


def from_zoo(name):
    module, inputs = zoo.load(name)
    is_photo = inputs[0].is_floating_point()
    return Case(module, [inputs, *(zoo.crops(zoo.CALIBRATION_PHOTOS, 1, inputs[0].shape[-1]) if is_photo else [])])


def varying_minilm():
    case, length = from_zoo("minilm"), {1: Dim("length", max=128)}
    calls = [tuple(x[:, :count].clone() for x in case.calls[0]) for count in (17, 128, 5)]
    return Case(case.module, calls, ((length, length),))


MODELS = {make.__name__: make for make in (vision, varying, fixed_text, control, varying_control, stateful)}
MODELS |= {make.__name__: make for make in (accumulating, sharing, methods, mixed, cached, packed)}
MODELS |= {make.__name__: make for make in (varying_image, varying_minilm, channels_last, assorted, own_llama)}
MODELS["grouped"] = lambda: Case(nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 8)).eval(), noise((3, 64)))
MODELS["pointwise"] = lambda: Case(nn.Sequential(nn.Conv2d(4, 6, 1), nn.Conv2d(6, 2, 3)).eval(), noise((1, 4, 5, 5)))
MODELS["quantized_cache"] = lambda: own_llama("replace_kv_cache_with_quantized_kv_cache")
MODELS["long_control"] = lambda: control(20)


def quantized(case, quantizer):
    exported = torch.export.export(case.module, case.calls[0], dynamic_shapes=case.dynamic_shapes)
    prepared = prepare_pt2e(exported.module(), quantizer)
    for call in case.calls:
        prepared(*call)
    return convert_pt2e(prepared)


def for_cpu(cases, traits):
    programs = {}
    for name, case in cases.items():
        module = case.module
        if traits & {"int8", "dynamic"}:
            more = {"weight_qmin": -8, "weight_qmax": 7} if "w4" in traits else {}
            config = xnnpack_quantizer.get_symmetric_quantization_config(
                is_per_channel="tensorwise" not in traits, is_dynamic="dynamic" in traits, **more
            )
            module = quantized(case, xnnpack_quantizer.XNNPACKQuantizer().set_global(config))
        if "blocks" in traits:
            from torchao import quantization

            config = quantization.Int8DynamicActivationIntxWeightConfig(torch.int4, quantization.PerGroup(32))
            quantization.quantize_(module, config)
        if {"ptd", "xnnpack"} <= traits:
            module = torch.export.export(module, case.calls[0]).module()
            delegate_external_constants_pass_unlifted(module, lambda node: "weights")
        programs[name] = torch.export.export(module, case.calls[0], dynamic_shapes=case.dynamic_shapes)
    partitioners = [XnnpackPartitioner()] if "xnnpack" in traits else None
    constants = cases["forward"].constant_methods
    return exir.to_edge_transform_and_lower(programs, partitioner=partitioners, constant_methods=constants)


def for_npu(cases, traits):
    from executorch.backends.qualcomm.quantizer.quantizer import QnnQuantizer, QuantDtype
    from executorch.backends.qualcomm.serialization.qc_schema import QcomChipset
    from executorch.backends.qualcomm.utils import utils

    modules = {name: case.module for name, case in cases.items()}
    if "int8" in traits:
        quantizer = QnnQuantizer(soc_model=QcomChipset.SM8650)
        quantizer.set_default_quant_config(QuantDtype.use_8a8w, is_conv_per_channel=True)
        modules = {name: quantized(case, quantizer) for name, case in cases.items()}
    options = utils.generate_htp_compiler_spec(use_fp16="int8" not in traits, use_weight_sharing="shared" in traits)
    specs = utils.generate_qnn_executorch_compiler_spec(QcomChipset.SM8650, options, online_prepare="online" in traits)
    inputs = {name: case.calls[0] for name, case in cases.items()}
    left_out = {"aten.erf.default"} if "hybrid" in traits else None
    return utils.to_edge_transform_and_lower_to_qnn(
        modules, inputs, dict.fromkeys(cases, specs), skip_node_op_set=left_out
    )


def write(folder, name):
    """Writes one case. Its name is a model and its traits, such as vision-xnnpack-int8."""
    torch.manual_seed(0)
    model, *traits = name.split("-")
    first = MODELS[model]() if model in MODELS else from_zoo(model)
    cases = {"forward": first, **first.more_methods}
    edge = (for_npu if "qnn" in traits else for_cpu)(cases, set(traits))
    if "qnn" in traits and "xnnpack" in traits:
        edge = edge.to_backend(XnnpackPartitioner())
    settings = exir.ExecutorchBackendConfig(external_constants=traits == ["ptd"])
    if model == "sharing":
        settings.memory_planning_pass = MemoryPlanningPass(share_mutable_buffers=True)
        settings.emit_mutable_buffer_names = True
    else:
        settings.passes = [InitializedMutableBufferPass(["cache", "total", "keys", "values"])]
    program = edge.to_executorch(settings)
    path = folder / name / "model.pte"
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(program.buffer)
    program.write_tensor_data_to_file(str(path.parent))
    results = []
    # PyTorch is the reference if ExecuTorch's runtime fails, overwrites a branch's result in a loop, or leaves a state
    # unset.
    if "online" in traits or model.endswith(("control", "accumulating", "sharing")):
        results = [(method, call, case.module(*call)) for method, case in cases.items() for call in case.calls]
    elif "shared" not in traits:
        loaded = portable_lib._load_for_executorch(str(path), *map(str, path.parent.glob("*.ptd")))
        for method, case in cases.items():
            results += [(method, call, copy.deepcopy(loaded.run_method(method, call))) for call in case.calls]
    torch.save(results, path.with_suffix(".results"))


if __name__ == "__main__":
    quick_export.speed_up()
    with torch.no_grad():
        for name in sys.argv[2:]:
            write(Path(sys.argv[1]), name)
