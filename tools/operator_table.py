"""Prints docs/operators.md. It compiles a sample of each operator for the NPU, and reads the limits from the source."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from dragonet import _core, settings
from dragonet.frontends.torch.boundary import port
from dragonet.frontends.torch.builder import Builder, Value
from dragonet.frontends.torch.converters import CONVERTERS

ROOT = Path(__file__).parents[1]
DTYPES = {"floats": torch.float32, "integers": torch.int32, "bool": torch.bool}
WINDOW = {"stride": [1, 1], "dilation": [1, 1], "pad_before": [0, 0], "pad_after": [0, 0]}
IMAGE = [1, 4, 4, 4]
# The inputs and attributes of each operator that none of DEFAULT_SAMPLES fits. An input is a shape or a letter: "i" for
# indices, "p" for a position, "c" for a choice of experts, "?" for a condition, and "w" for a constant window.
SAMPLES: dict[str, tuple[list[Any], dict[str, Any]]] = {
    "argsort": ([IMAGE], {"count": 2}),
    "attention": ([IMAGE] * 3, {}),
    "batch_norm": ([IMAGE, *[[4]] * 4], {}),
    "cached_attention": ([*[IMAGE] * 5, "p"], {}),
    "cast": ([IMAGE], {"dtype": "float16"}),
    "clamp": ([IMAGE], {"beta": 1}),
    "concat": ([IMAGE] * 2, {}),
    "cross_attention": ([*[IMAGE] * 3, "p"], {}),
    "expand": ([IMAGE], {"shape": [2, 4, 4, 4]}),
    "fft": ([IMAGE], {"axis": 3, "length": 2}),
    "grid_sample": ([IMAGE, [1, 4, 4, 2]], {}),
    "linear": ([IMAGE, [4, 4], [4]], {}),
    "nms": ([[4, 4], [4]], {}),
    "nonzero": ([IMAGE], {"count": 1}),
    "overlap_add": ([[1, 4, 4]], {"hop": 2}),
    "pad": ([IMAGE], {"before": [0, 0, 1, 1], "after": [0] * 4}),
    "reshape": ([IMAGE], {"shape": [64]}),
    "resize": ([IMAGE], {"size": [8, 8]}),
    "routed_linear": ([[4, 4], [8, 4], [8], "c"], {"experts": 2}),
    "slice": ([IMAGE], {"axis": 1, "length": 2}),
    "softplus": ([IMAGE], {"alpha": 1, "beta": 20}),
    "stft": ([[1, 16], "w"], {"hop": 2}),
    "transpose": ([IMAGE], {"order": [0, 2, 3, 1]}),
    "where": (["?", IMAGE, IMAGE], {}),
    "write_slice": ([IMAGE, [1, 2, 4, 4]], {"axis": 1}),
    "gather": ([[4], "i"], {}),
    **dict.fromkeys(["roi_align", "roi_pool"], ([IMAGE, [2, 5]], {})),
    **dict.fromkeys(["gather_elements", "gather_points"], ([[4], "i"], {})),
    **dict.fromkeys(["scatter_elements", "scatter_points"], ([[4], [4], "i"], {})),
    **dict.fromkeys(["conv", "conv_transpose"], ([IMAGE, [4, 4, 3, 3], [4]], WINDOW)),
    **dict.fromkeys(["layer_norm", "rms_norm"], ([IMAGE, [4], [4]], {})),
    **dict.fromkeys(["argmax", "argmin", "cumsum", "softmax", "log_softmax"], ([IMAGE], {"axis": 1})),
    **{f"{kind}_pool": ([IMAGE], {"kernel": [2, 2], **WINDOW}) for kind in ("avg", "max", "argmax")},
    **{f"adaptive_{kind}_pool": ([IMAGE], {"size": [2, 2]}) for kind in ("avg", "max", "argmax")},
}
# Every other operator is a reduction, or an elementwise function of one or two tensors.
DEFAULT_SAMPLES = [([IMAGE], {"axes": [1]}), ([IMAGE], {}), ([IMAGE] * 2, {})]
# The table leaves out the operators that only quantization adds, which docs/quantization.md covers.
QUANTIZATION_OPERATORS = {
    "block_linear",
    "cache_codes",
    "code_pool",
    "fake_quantize",
    "integer_conv",
    "integer_depthwise",
    "integer_linear",
    "panel_rows",
    "recode",
    "routed_block_linear",
}
# These operators have no sample, because they match no single PyTorch operator or take no tensor.
CPU_ONLY = {
    "assert",
    "cache_mask",
    "cache_update",
    "custom",
    "if",
    "iota",
    "random",
    "resized_argmax",
    "rotary",
    "scale_channels",
    "size",
    "sized",
    "strided_attention",
    "while",
}


def sample(g: Builder, name: str, dtype: torch.dtype, inputs: list[Value]) -> Value | None:
    """Emits a sample of the operator, and adds its inputs to `inputs`. Returns None if it does not take the dtype."""
    special = {"i": (torch.int32, [4]), "p": (torch.int64, []), "c": (torch.int64, [4]), "?": (torch.bool, [4])}
    for shapes, attributes in [SAMPLES[name]] if name in SAMPLES else DEFAULT_SAMPLES:
        operands = [
            g.constant(torch.ones(4, dtype=dtype))
            if shape == "w"
            else g.input(*(special[shape] if isinstance(shape, str) else (dtype, shape)))
            for shape in shapes
        ]
        inputs += [operand for operand in operands if operand.constant is None]
        try:
            result = g.emit(name, *operands, **attributes)
        except _core.Error:
            continue
        if name not in ("fft", "stft"):
            return result
        # A spectrum that is an output would stay on the CPU, so the sample feeds it into a matmul.
        return result.apply("matmul", g.constant(torch.full([result.hints[-1], 2], -1.0)))
    return None


def support(names: list[str]) -> dict[tuple[str, str], bool]:
    """Returns whether the NPU runs each operator, for each kind of dtype that the operator takes."""
    g, model = Builder(), _core.Model()
    inputs: list[Value] = []
    outputs = {}
    for name in names:
        for kind, dtype in DTYPES.items():
            g.module = f"{name} {kind}"
            if (result := sample(g, name, dtype, inputs)) is not None:
                outputs[name, kind] = result
    model.add_method(g.graph, [value.index for value in outputs.values()], {}, [], [], [])
    ports = {
        "inputs": [port("", value) for value in inputs],
        "outputs": [port("", value) for value in outputs.values()],
    }
    model.describe([{"name": "forward", **ports}], {})
    file, _ = model.compile(
        [("SM8650", "")],
        {"check": "none"},
        settings.backend_settings(),
        settings.HELPER,
        lambda stage, done: None,
        [],
        0,
    )
    refused = {
        record["module"] for record in file.describe()["variants"][0]["plans"][0]["placement"] if record["reason"]
    }
    return {key: " ".join(key) not in refused for key in outputs}


def limits(pattern: str, files: str, keep: Callable[[str], bool] = lambda text: True) -> str:
    """Returns a Markdown list of the distinct messages that `pattern` finds in the source files."""
    found = [text for path in sorted(ROOT.glob(files)) for text in re.findall(pattern, path.read_text())]
    return "\n".join(f"- {text}" for text in dict.fromkeys(filter(keep, found)))


def paragraph(names: list[str]) -> str:
    """Returns the names as a comma-separated paragraph, wrapped to the line length."""
    lines = [""]
    for name in names:
        lines += [""] * (len(lines[-1]) + len(name) > 114)
        lines[-1] += f" `{name}`,"
    return "\n".join(line.strip() for line in lines).removesuffix(",")


def main() -> None:
    names = sorted(set(_core.operator_names()) - CPU_ONLY - QUANTIZATION_OPERATORS)
    on_npu = support(names)
    rows = []
    for name in names:
        kinds = [kind for kind in DTYPES if (name, kind) in on_npu]
        assert kinds, f"SAMPLES needs an entry for {name}"
        rows.append(
            f"| `{name}` | {', '.join(kinds)} | {', '.join(kind for kind in kinds if on_npu[name, kind]) or 'no'} |"
        )
    converted = sorted(
        {name.removeprefix("aten::").partition(".")[0] for name in CONVERTERS if name.startswith("aten::")}
    )
    npu_limits = r'(?:refuse\(|return |k[A-Z]\w+ = )\s*"([a-z][^"]+ [^"]+)"'
    print(
        (ROOT / "tools/operators.md.in")
        .read_text()
        .format(
            rows="\n".join(rows),
            cpu_only=paragraph(sorted(CPU_ONLY)),
            converted=paragraph(converted),
            cpu_limits=limits(r'raise UnsupportedError\(\s*"([^"]+)"', "python/dragonet/frontends/torch/**/*.py"),
            fixed=limits(
                r'fixed\([^"\n]+"([^"]+)"\)',
                "python/dragonet/frontends/torch/converters/*.py",
                lambda text: text not in ("a size", "an offset"),
            ),
            npu_limits=limits(npu_limits, "src/backends/qnn/compile/[ltw]*.cpp"),
        ),
        end="",
    )


if __name__ == "__main__":
    main()
